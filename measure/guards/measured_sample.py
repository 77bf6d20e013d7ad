"""A small sample of the cells as they were measured, against which a model's outputs are checked.

The checks ask how well one table predicts another in these cells: too badly if its rows are in the
wrong order, and too well if the model has seen the answers. `predict_leave_one_out` is the
regression that they share.
"""

from dataclasses import dataclass

import numpy as np

from ...probes.arrays import Array, subsample
from ...probes.components import find_variable_genes
from ...probes.feature_maps import find_principal_axes, reduce_columns, standardise
from ...probes.readers import fit_ridge_model
from ...probes.sample import Sample, centre_within
from ...reading.cells import Cells, Targets
from ..levels import read_dense

MOST_CELLS_CHECKED = 1500
FEWEST_CELLS_CHECKED = 60  # in fewer, nothing can be shown either way
COMPONENTS_PER_MODALITY = 5


@dataclass(frozen=True)
class MeasuredSample:
    """What was measured of some cells. The tables have a row for each of the `rows`."""

    rows: Array  # in the data
    donors: Array  # each cell's position among the donor names
    donor_names: Array
    # The leading principal components within donors: those of the panel, then those of the RNA.
    components: Array
    panel: Targets  # all the targets, which are usually antibodies
    noise_variances: Array | None  # of counting noise in each value of the panel, if it is known


def sample_measurements(cells: Cells, rows: Array) -> MeasuredSample:
    """Subsamples the cells in `rows`, and sums up their RNA and their panel of targets."""
    rows = subsample(rows, MOST_CELLS_CHECKED)
    donor_names, donors = np.unique(cells.donors[rows], return_inverse=True)

    targets = cells.targets
    counts = None if targets.counts is None else targets.counts[rows]
    panel = Targets(targets.names, targets.values[rows], counts, targets.kind, targets.offsets)

    modalities = []
    if panel.names:
        modalities.append(standardise(fill_with_column_means(panel.values)))
    if cells.has_rna:
        genes, _ = find_variable_genes(cells.rna.read_logs, rows)
        modalities.append(read_dense(cells.rna.read_logs, rows, genes))
    modalities = [centre_within(table, donors) for table in modalities]

    components = []
    for table in modalities:
        components.append(table @ find_principal_axes(table, COMPONENTS_PER_MODALITY))

    return MeasuredSample(
        rows=rows,
        donors=donors,
        donor_names=donor_names,
        components=np.hstack(components),
        panel=panel,
        noise_variances=targets.estimate_noise(rows),
    )


def fill_with_column_means(values: Array) -> Array:
    """Replaces each NaN by the mean of its column, or by 0 if the column has no value."""
    means = np.ma.masked_invalid(values).mean(axis=0).filled(0)
    return np.where(np.isnan(values), means, values)


def predict_leave_one_out(features: Array, targets: Array, batches: Array) -> tuple[Array, Array]:
    """Predicts each cell's targets from its features, by a ridge regression on the other cells.

    All arguments have a row for each cell. The predictions are of deviations from the mean of the
    cell's batch, so cells in very small batches get none. Gives the (cells, targets) predictions,
    and the positions of the cells that have one. Both are empty if those cells are too few.
    """
    sample = Sample.from_all_cells(batches)
    if len(sample.test) < FEWEST_CELLS_CHECKED:
        return np.empty((0, targets.shape[1])), sample.test[:0]

    model = fit_ridge_model(reduce_columns(features), targets.astype(np.float64), sample)
    return model.predictions[sample.test], sample.test
