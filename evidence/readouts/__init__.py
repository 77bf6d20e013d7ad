"""The read-outs of the source study (docs/source-study.md). Only claims ask for them.

A read-out predicts proteins from an embedding or from other features. It is fitted on
cross-validation folds, and scored on look-alike pairs: cells of the study's two groups that are
neighbours. Its intervals come from bootstrap resamples.

Each of these modules builds on those before it:

- `inputs` has the cells, folds and embeddings, and `pairs` the pairs.
- `heads`, `tokens` and `features` have what a read-out can be or read, and `names` how it is named.
- `fits` fits read-outs, `figures` resamples their scores, and `estimates` gives those intervals.
- `measurements` and `pair_table` make the tables measurements.csv and pairs.csv.

They plan calls and remember results. The arithmetic is in `steps`, whose functions are cached.
"""
