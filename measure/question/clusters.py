"""k-means clusters of the RNA, which stand in for cell-type labels where a study names none."""

import numpy as np

from ...probes.arrays import Array
from ...probes.feature_maps import RNA_COMPONENTS
from ...probes.sample import centre_within

CELLS_PER_CLUSTER = 300  # on average, until there are MOST_CLUSTERS
MOST_CLUSTERS = 15


def cluster_cells(components: Array, rows: Array, samples: Array) -> Array:
    """Clusters the cells in `rows` by k-means on the RNA's leading principal components.

    `components` has a row for each cell of the data, and so has the result. Clusters are numbered
    from 0 for the largest, and a cell outside `rows` gets -1.

    `samples` codes the donor, batch and condition of each of the `rows` as one integer. Each
    sample's mean is subtracted first, so that no cluster is merely a donor, batch or condition.
    """
    from sklearn.cluster import KMeans  # slow to import, and most studies have labels

    cluster_count = int(np.clip(len(rows) // CELLS_PER_CLUSTER, 2, MOST_CLUSTERS))
    centred = centre_within(components[rows, :RNA_COMPONENTS], samples)
    assignments = KMeans(cluster_count, random_state=0).fit_predict(centred)

    largest_first = np.argsort(-np.bincount(assignments), kind="stable")
    size_ranks = np.argsort(largest_first)

    clusters = np.full(len(components), -1)
    clusters[rows] = size_ranks[assignments]
    return clusters
