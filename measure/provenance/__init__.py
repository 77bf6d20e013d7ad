"""What a report says of the study itself, as opposed to the model's figures.

`setup.py` gathers it all. `cautions.py` has the warnings about the data, and `identity.py` has the
digests that tell whether two runs used the same cells.
"""
