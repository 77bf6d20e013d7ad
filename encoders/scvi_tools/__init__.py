"""scVI, scANVI and totalVI, through scvi-tools.

Start at `models.py`. `training.py` trains a model and reads its outputs, and `saved_vae.py` runs a
model that the user has saved.
"""
