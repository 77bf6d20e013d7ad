"""The controls of the read-outs: what one scores without the model, and what it could at best.

The functions here make the features or targets of the baselines, check that an embedding's rows
belong to the cells' RNA, and find the ceiling that counting noise sets on any score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....probes.arrays import Array, Features, Fold, split_into_blocks
from ....probes.ceiling import estimate_noise_ceiling
from ....probes.metrics import compute_explained_variance
from ....probes.ridge import fit_ridge
from ....probes.targets import compute_clr, scale_to_bounds
from ....reading.cells import Counts
from .values import Fit, PairList, Task

CHECKED_COMPONENTS = 5  # the RNA's leading principal components, which z is asked to predict
DEVIATIONS_IN_RANGE = 8  # standard deviations of a component that span the targets' range, [0, 1]


def compute_library_size(rna: Counts) -> Array:
    """Gives log1p of each cell's total count and of its number of detected genes, as (cells, 2)."""
    sizes = []
    for rows in split_into_blocks(np.arange(len(rna))):
        counts = rna.read_rows(rows)
        detected_genes = np.diff(counts.indptr)
        sizes.append(np.c_[counts.sum(axis=1), detected_genes])
    return np.log1p(np.vstack(sizes), dtype=np.float32)


def fit_group_means(task: Task, groups: Array) -> Fit:
    """Predicts each cell by its group's training mean, to show what the labels alone are worth."""
    train = task.fold.train
    means = []
    for group in (0, 1):
        group_rows = train[groups[train] == group]
        means.append(np.ma.masked_invalid(task.targets[group_rows]).mean(axis=0))

    # A cell of neither group has the code -1, and so takes the last row.
    no_prediction = np.full(task.targets.shape[1], np.nan)
    by_group = np.vstack([np.ma.stack(means).filled(np.nan), no_prediction])
    return Fit(task.rows, by_group[groups[task.rows]])


def shuffle_targets(task: Task, seed: int) -> Task:
    """Permutes the targets among the training cells, and among the validation cells.

    A read-out that is fitted to this task is a negative control.
    """
    rng = np.random.default_rng(seed)
    targets = np.array(task.targets)
    for rows in (task.fold.train, task.fold.validation):
        targets[rows] = targets[rng.permutation(rows)]
    return replace(task, targets=targets)


def make_panel_features(panels_by_seed: Sequence[Array], fold: Fold) -> Iterator[Array]:
    """Yields antibody values as features, averaged over training seeds, in blocks of rows.

    A missing value is imputed by that antibody's mean in the training cells.
    """

    def average_over_seeds(rows: Array) -> Array:
        return np.mean([panel[rows] for panel in panels_by_seed], axis=0)

    sums_and_counts = []
    for rows in split_into_blocks(fold.train):
        values = average_over_seeds(rows)
        sums_and_counts.append((np.nansum(values, axis=0), np.isfinite(values).sum(axis=0)))
    sums, n_measured = np.sum(sums_and_counts, axis=0)
    training_means = sums / np.maximum(n_measured, 1)

    n_cells = len(panels_by_seed[0])
    for rows in split_into_blocks(np.arange(n_cells)):
        values = average_over_seeds(rows)
        yield np.where(np.isfinite(values), values, training_means).astype(np.float32)


def score_rna_prediction(z: Array, components: Array, fold: Fold) -> float:
    """Gives the most variance that ridge regression on z explains in a leading RNA component.

    An embedding whose rows are not in the order of the cells explains none.
    """
    leading = components[:, :CHECKED_COMPONENTS]
    standard_deviations = np.maximum(leading[fold.train].std(axis=0), 1e-9)
    # The penalty is tuned on predictions that are clipped to [0, 1], so the targets are put there.
    targets = 0.5 + leading / (DEVIATIONS_IN_RANGE * standard_deviations)

    extends_grid = True
    fit = fit_ridge(Features.standardise(z, fold.train), targets, fold, extends_grid)

    by_component = zip(fit.test.T, targets[fold.test].T, strict=True)
    scores = [compute_explained_variance(predicted, actual) for predicted, actual in by_component]
    return float(np.max(np.nan_to_num(scores)))


def score_noise_ceiling(
    counts: Array, columns: Array, tasks: Sequence[Task], pairs: PairList, seed: int
) -> dict[str, Array]:
    """Estimates the gap ratio and skill of a perfect read-out, by splitting the antibody counts.

    `counts` is the whole panel, and `columns` are the study's proteins in it. Each metric gets an
    array of (proteins,).
    """
    # Cells are numbered as they appear in the pairs, so their order in the file does not matter.
    paired_rows = np.array(list(dict.fromkeys(pairs.rows.ravel().tolist())), int)
    positions = np.zeros(len(counts), int)
    positions[paired_rows] = np.arange(len(paired_rows))
    first, second = positions[pairs.rows].T

    bounds_by_fold = np.array([task.bounds for task in tasks])
    bounds = bounds_by_fold[pairs.folds]

    def compute_gaps(panel_counts: Array) -> Array:
        values = compute_clr(panel_counts)[:, columns]
        return scale_to_bounds(values[first], bounds) - scale_to_bounds(values[second], bounds)

    gap_ratio, skill = estimate_noise_ceiling(counts[paired_rows], compute_gaps, seed)
    return {"gap_ratio": gap_ratio, "skill": skill}
