"""The numerical methods: regressions, nearest neighbours, metrics and intervals.

Everything here takes arrays and gives arrays, and knows nothing of studies or files. Two
families of predictors measure how much an embedding holds of a target, such as a protein:

- A reader is a ridge regression that is cross-validated in closed form (`readers.py`). Readers take
  their features from `feature_maps.py` and `decoding.py`, and are combined in `blends.py`.
- A read-out is one of the predictors of the source study (see docs/source-study.md): `ridge.py`,
  `knn.py`, `network.py`, `classifier.py` and `head.py`. It is fitted on training cells, tuned on
  validation cells and scored on test cells, and gets its intervals by the bootstrap
  (`resamples.py`, `intervals.py`).
"""
