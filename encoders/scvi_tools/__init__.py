"""scVI, scANVI and totalVI, through scvi-tools. Start at `models.py`."""
