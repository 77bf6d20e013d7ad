"""The source study's read-outs on folds, with their heads, tokens and resamples. Only claims ask for them."""
