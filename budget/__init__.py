"""The loss budget, from arrays alone: no study and no cache. `measure.py` is its core."""
