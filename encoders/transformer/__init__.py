"""What the models that read a cell as tokens have in common.

`pooling.py` batches the cells and averages their tokens, `stack.py` runs the transformer's layers,
and `pretrained.py` loads models through Hugging Face's transformers.
"""
