"""Guards: checks that stop a study which would otherwise get a confident and wrong answer.

`cells.py` checks the data before any model is run. `model.py` decides which checks a model's
embeddings and predictions need, and `sanity.py` makes them. Those rest on two kinds of test:
`row_order.py` finds rows that belong to other cells, and `leaks.py` finds a model that has seen
the answers. Both work on the small sample of cells of `measured_sample.py`.
"""
