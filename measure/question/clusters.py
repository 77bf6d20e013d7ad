"""Clusters of the RNA, which stand in for labels where a study has none."""

import numpy as np

from ...probes.arrays import Array
from ...probes.feature_maps import RNA_COMPONENTS
from ...probes.sample import centre_within

CELLS_A_CLUSTER = 300
MOST_CLUSTERS = 15


def cluster_cells(components: Array, rows: Array, settings: Array) -> Array:
    """By row of the data, from 0 for the largest; -1 outside `rows`.

    `settings` has each of those cells' donor, batch and condition as one code. No cluster should be one of those.
    """
    count = int(np.clip(len(rows) // CELLS_A_CLUSTER, 2, MOST_CLUSTERS))
    found = k_means(centre_within(components[rows, :RNA_COMPONENTS], settings), count)
    clusters = np.full(len(components), -1)
    clusters[rows] = np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]
    return clusters


def k_means(table: Array, count: int) -> Array:
    from sklearn.cluster import KMeans

    return KMeans(count, random_state=0).fit_predict(table)
