"""What a read-out scores without the model, and what it could score at best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....probes.arrays import Array, Features, Fold, blocks
from ....probes.ceiling import noise_ceiling
from ....probes.metrics import explained_variance
from ....probes.ridge import fit_ridge
from ....probes.targets import clr, scale_to_bounds
from ....reading.cells import Counts
from .values import Fit, PairList, Task


def library_size(rna: Counts) -> Array:
    """The log of each cell's total count and of its number of genes."""
    parts = map(rna.rows, blocks(np.arange(len(rna))))
    return np.log1p(
        np.vstack([np.c_[part.sum(1), np.diff(part.indptr)] for part in parts]), dtype=np.float32
    )


def group_mean(task: Task, groups: Array) -> Fit:
    """Each cell gets its group's training mean: what knowing the labels alone is worth."""
    train = task.fold.train
    means = [
        np.ma.masked_invalid(task.targets[train[groups[train] == group]]).mean(0)
        for group in (0, 1)
    ]
    by_group = np.vstack(
        [np.ma.stack(means).filled(np.nan), np.full(task.targets.shape[1], np.nan)]
    )
    return Fit(task.rows, by_group[groups[task.rows]])


def shuffled(task: Task, seed: int) -> Task:
    """With its training and validation targets dealt to other cells."""
    rng, targets = np.random.default_rng(seed), np.array(task.targets)
    for rows in (task.fold.train, task.fold.validation):
        targets[rows] = targets[rng.permutation(rows)]
    return replace(task, targets=targets)


def panel_features(by_seed: Sequence[Array], fold: Fold) -> Iterator[Array]:
    """Antibody values as features, averaged over seeds. A missing one stands at its training mean."""

    def averaged(rows: Array) -> Iterator[Array]:
        return (np.mean([values[part] for values in by_seed], 0) for part in blocks(rows))

    total, known = np.sum(
        [(np.nansum(block, 0), np.isfinite(block).sum(0)) for block in averaged(fold.train)], 0
    )
    for block in averaged(np.arange(len(by_seed[0]))):
        yield np.where(np.isfinite(block), block, total / np.maximum(known, 1)).astype(np.float32)


def rna_explained(z: Array, components: Array, fold: Fold) -> float:
    """The best explained variance among the first components. Rows out of order explain none."""
    scores = components[:, :5]
    targets = 0.5 + scores / (8 * np.maximum(scores[fold.train].std(0), 1e-9))
    fit = fit_ridge(Features.standardised(z, fold.train), targets, fold, True)
    shares = [
        explained_variance(*pair) for pair in zip(fit.test.T, targets[fold.test].T, strict=True)
    ]
    return float(np.max(np.nan_to_num(shares)))


def ceiling(
    counts: Array, columns: Array, tasks: Sequence[Task], pairs: PairList, seed: int
) -> dict[str, Array]:
    """By metric, for each protein."""
    # Cells are numbered as they appear in the pairs, so that their order in the file does not matter.
    rows = np.array(list(dict.fromkeys(pairs.rows.ravel().tolist())), int)
    place = np.zeros(len(counts), int)
    place[rows] = np.arange(len(rows))
    first, second = place[pairs.rows].T
    bounds = np.array([task.bounds for task in tasks])[pairs.folds]

    def to_gaps(panel: Array) -> Array:
        values = clr(panel)[:, columns]
        return scale_to_bounds(values[first], bounds) - scale_to_bounds(values[second], bounds)

    gap_ratio, skill = noise_ceiling(counts[rows], to_gaps, seed)
    return {"gap_ratio": gap_ratio, "skill": skill}
