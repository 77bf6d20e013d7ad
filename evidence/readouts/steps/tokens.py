"""Token-level probes: which cells take part, and what is kept of their tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....encoders.protocol import Encoder, HasTokens
from ....encoders.steps import Description
from ....engine.runner import Call
from ....probes.arrays import Array, Fold
from ....reading.cells import Counts
from .values import PairList, Task

CELLS_IN_ALL = 1500
WANTED_A_GROUP = 250  # even where the pairs alone nearly fill CELLS_IN_ALL
FEWEST_A_GROUP = 50
Summaries = dict[str, dict[str, Array]]  # by depth, then by name


@dataclass(frozen=True)
class TokenCells:
    """The `rows` in the data of the task's cells; or what it `lacks`."""

    task: Task | None = None
    rows: Array | None = None
    lacks: str | None = None


def choose_cells(
    chosen: PairList,
    every_set: Sequence[PairList],
    is_counted: Array,
    groups: Array,
    folds: Sequence[Fold],
    measured: Array,
    description: Description,
    seed: int,
) -> TokenCells:
    """The pair cells are the test cells. Others, matched to them in number of genes, train and validate."""
    rng, test = np.random.default_rng(seed), np.concatenate([fold.test for fold in folds])
    paired = test[np.isin(test, chosen.rows)]
    free = test[
        is_counted[test] & ~np.isin(test, np.concatenate([pairs.rows for pairs in every_set]))
    ]
    spare = [int((groups[free] == group).sum()) for group in (0, 1)]
    count = min(*spare, max((CELLS_IN_ALL - len(paired)) // 2, WANTED_A_GROUP))
    if count < FEWEST_A_GROUP or not len(paired):
        needs = f"token probes need pairs and {FEWEST_A_GROUP} cells of each group outside them, not {count}"
        return TokenCells(lacks=needs)
    others = []
    for group in (0, 1):
        candidates = rng.permutation(free[groups[free] == group])
        others.append(
            _matched(candidates, paired[groups[paired] == group], description.genes_a_cell, count)
        )
    rows = np.concatenate([paired, rng.permutation(np.concatenate(others))])
    test, validation, train = np.split(
        np.arange(len(rows)), [len(paired), len(paired) + 2 * count // 5]
    )
    return TokenCells(
        Task(Fold(train, validation, test), measured[rows], np.ones(measured.shape[1]), paired),
        rows,
    )


def _matched(candidates: Array, like: Array, sizes: Array, count: int) -> Array:
    """`count` of the candidates, evenly over the quintiles of `like` as far as they reach."""
    quintile = np.searchsorted(np.quantile(sizes[like], [0.2, 0.4, 0.6, 0.8]), sizes[candidates])
    turn = np.zeros(len(candidates), int)
    for number in range(5):
        turn[quintile == number] = np.arange((quintile == number).sum())
    return candidates[np.argsort(turn, kind="stable")[:count]]


def summarise(
    encoder: Encoder, rna: Counts, rows: Array, markers: list[list[int]], depths: list[str]
) -> Summaries:
    assert isinstance(encoder, HasTokens)
    found = encoder.summarise_tokens(rna.rows(rows), markers, depths)
    return {
        depth: {name: np.asarray(values, np.float32) for name, values in found[depth].items()}
        for depth in depths
    }


def join(shards: Sequence[Call[Summaries]], names: list[str], depth: str) -> Iterator[Array]:
    for shard in shards:
        summaries = shard.result[depth]
        yield np.hstack([summaries[name] for name in names])


def expression(rna: Counts, rows: Array, markers: list[list[int]]) -> Array:
    """The markers' log counts per 10,000, with no model."""
    counts = rna.rows(rows)
    summed = np.stack([counts[:, columns].sum(1) for columns in markers], 1)
    return np.log1p(1e4 * summed / counts.sum(1)[:, None]).astype(np.float32)
