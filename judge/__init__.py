"""Every verdict is made here, from the table of figures alone and without the cells.

- `shares` and `diagnosis` judge one model: what it loses, and in which part.
- `comparison` tells two models apart, and `ranking` orders several, after `pooling` has averaged
  over seeds and data sets.
- `scan` finds which of very many losses are real.
- `conditions` has the three-valued logic in which claims are stated, `claims` gives the verdicts in
  that form, and `findings` is the record of a run.
- `methods` and `readouts` judge the predictors of the study that docs/source-study.md describes.
"""
