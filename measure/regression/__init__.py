"""What regressions can read of each target at each level of a model. `fitting.py` is the way in."""
