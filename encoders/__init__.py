"""Adapters that get embeddings from each kind of model.

`kinds.py` lists the kinds, and `model.py` says what each must offer. There are three families:

- embeddings that the user already has (`precomputed.py`);
- models that take all the cells at once, such as PCA and scVI (`fitted.py`);
- models that embed each cell by itself, such as Geneformer (`encoding.py`).

`live/` is apart from these. It takes embeddings from a PyTorch module that the user holds.
"""
