"""A PyTorch module that the user holds, perhaps in the middle of its training. Start at `capture.py`."""
