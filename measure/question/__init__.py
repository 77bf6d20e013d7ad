"""What is asked of a model: which cells are tested, and which targets are predicted in them.

`question.py` has the record that holds all of that, and `layout.py` chooses its cells. Where the
data has no antibodies or no labels, `programmes.py` and `clusters.py` make substitutes from the
RNA. `count_split.py` tests whether a label or a programme is more than counting noise.
"""
