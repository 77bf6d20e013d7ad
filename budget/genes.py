"""Which genes tell something of a target that the embedding does not: the generalised covariance measure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from ..probes.arrays import Array, blocks
from ..probes.significance import false_discovery_rates
from .expression import Remainders

FOLDS = 5
RATE = 0.05  # of false discoveries
MEASURED = 30  # the first genes, for which we say what they give back
VALUES_AT_ONCE = 1 << 21
TARGETS_AT_ONCE = 16


@dataclass(frozen=True)
class Carriers:
    """The discoveries, the strongest first. `evidence` is in standard errors, and `rates` are of false discoveries.

    `gains` has for each level (test cells, genes): what its first gene, its first two and so on add to z's
    prediction. For each cell, those genes were chosen and fitted on other cells.
    """

    genes: Array
    evidence: Array
    rates: Array
    gains: dict[str, Array]


def find_carriers(remainders: Remainders, errors: Sequence[Array]) -> Iterator[Carriers]:
    """For each of `errors`: what z leaves of a target in the test cells, and 0 in those that do not count."""
    table, genes = np.stack(errors, 1).astype(np.float32), remainders.expressed
    sums = _sums_by_fold(remainders, table)
    for targets in blocks(np.arange(len(errors)), TARGETS_AT_ONCE):
        discoveries, chosen = [], []
        for target in targets:
            by_fold, cells = sums[:, target], int(np.count_nonzero(table[:, target]))
            evidence = _evidence(by_fold.sum(0), cells)
            rates, order = false_discovery_rates(evidence, cells - 1), np.argsort(-evidence, kind="stable")
            order = order[rates[order] <= RATE]
            discoveries.append((genes[order], evidence[order], rates[order]))
            without_fold = _evidence(by_fold.sum(0) - by_fold, cells * (1 - 1 / FOLDS))
            chosen.append(genes[np.argsort(-without_fold, 1, kind="stable")[:, : min(len(order), MEASURED)]])
        needed, gains = np.unique(np.hstack(chosen)), [dict[str, Array]() for _ in targets]
        for level in remainders.levels if len(needed) else ():
            values = remainders.of(needed, level)
            for target, by_fold, of_target in zip(targets, chosen, gains, strict=True):
                if by_fold.size:
                    of_target[level] = _gains(values, np.searchsorted(needed, by_fold), table[:, target])
        for (columns, evidence, rates), gain in zip(discoveries, gains, strict=True):
            yield Carriers(columns, evidence, rates, gain)


def _sums_by_fold(remainders: Remainders, errors: Array) -> Array:
    """Of each target's error times each gene's remainder, and of its square: (folds, targets, genes, 2)."""
    genes, squared = remainders.expressed, np.square(errors)
    sums = np.zeros((FOLDS, errors.shape[1], len(genes), 2), np.float32)
    for places in blocks(np.arange(len(genes)), max(VALUES_AT_ONCE // len(errors), 64)):
        values = remainders.of(genes[places], remainders.levels[0])
        for fold in range(FOLDS):
            ours = slice(fold, None, FOLDS)
            sums[fold, ..., 0][:, places] = errors[ours].T @ values[ours]
            sums[fold, ..., 1][:, places] = squared[ours].T @ np.square(values[ours])
    return sums


def _evidence(sums: Array, cells: float) -> Array:
    """The size of the mean product, in standard errors."""
    products, squares = sums[..., 0], sums[..., 1]
    return np.abs(products) / np.sqrt(np.maximum(squares - products**2 / max(cells, 1), 1e-20))


def _gains(values: Array, columns_by_fold: Array, errors: Array) -> Array:
    """Least squares on the first column, the first two and so on, all from one Cholesky factor."""
    gains, folds = np.zeros((len(errors), columns_by_fold.shape[1]), np.float32), np.arange(len(errors)) % FOLDS
    for fold, columns in enumerate(columns_by_fold):
        table, is_training = values[:, columns].astype(np.float64), (folds != fold) & (errors != 0)
        products = table[is_training].T @ table[is_training]
        # As if each gene had one more usual cell, which steadies a gene that repeats another.
        steadying = np.diag(np.square(table).mean(0) + 1e-12)
        factor = cholesky(products + steadying, lower=True)
        slopes = solve_triangular(factor, table[is_training].T @ errors[is_training], lower=True)
        gains[folds == fold] = np.cumsum(solve_triangular(factor, table[folds == fold].T, lower=True).T * slopes, 1)
    return gains
