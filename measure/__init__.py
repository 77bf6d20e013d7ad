"""The pipeline from a study to its figures, and each of its steps. Start at `pipeline.py`."""
