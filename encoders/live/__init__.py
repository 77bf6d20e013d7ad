"""Embeddings from a live PyTorch module: one that the user holds, perhaps in mid-training.

Start at `capture.py`. It is helped by `batches.py` for the user's loader, `modules.py` for the
module's layers and modes, `masks.py` for padding, and `pooling.py` for the mean over tokens.
"""
