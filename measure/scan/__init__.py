"""The search for a model's blind spots: what its embedding loses, and plain PCA keeps.

`label_pairs.py` is the way in, and looks between the labels that the embedding mixes. Where those
are too many, `screening.py` says which to measure first. `states.py` looks within each label.
"""
