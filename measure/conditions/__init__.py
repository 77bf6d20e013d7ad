"""Responses to a condition, such as a treatment, a disease or a perturbation in a screen.

`in_rna.py` finds the responses that the RNA shows, and `in_embedding.py` measures how much of each
a model keeps. `signatures.py` catches an embedding that only seems to keep one.
"""
