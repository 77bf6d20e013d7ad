"""Turns a study into a table of figures. `pipeline.py` has the steps in order, so start there.

A study names some cells, a model that embeds them, and what is to be asked of the embedding. A
figure is one measured number with its standard error, such as the R² with which a cell's
neighbours predict its antibodies. This folder only measures: `judge/` gives the verdicts.

The steps, and where to find them:

1. Decide which cells are tested and what is predicted of them (`asking.py`, `question/`).
2. Refuse input that would get a confident and wrong answer (`guards/`).
3. Measure the figures (`measuring.py`), from nearest neighbours (`neighbours/`), from ridge
   regressions (`regression/`) and from responses to a condition (`conditions/`).
4. Record what was studied, and which choices were made for the user (`provenance/`).

`model_sets.py` takes several models through these steps, `monitor.py` takes one checkpoint after
another, and `scan/` asks many questions of one model.
"""
