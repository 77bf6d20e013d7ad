"""The usual transformations of counts, written apart from the package's own."""

import numpy as np
from scipy.sparse import csr_array


def clr(counts):
    """The centred log ratio within each cell, as Seurat defines it."""
    geometric_means = np.exp(np.nanmean(np.log1p(counts), axis=1, keepdims=True))
    return np.log1p(counts / geometric_means)


def log_normalised(counts):
    """log(1 + counts per 10,000), as a sparse matrix."""
    dense = csr_array(counts).toarray().astype(np.float32)
    totals = np.maximum(dense.sum(axis=1, keepdims=True), 1e-30)
    return csr_array(np.log1p(1e4 * dense / totals))
