"""Chooses the cells of the token-level probes, and summarises those cells' tokens.

A transformer has a state for each gene of a cell, which the cell's embedding averages away. The
token probes read those states, on one small split of the study's test cells: the cells of the
look-alike pairs are predicted, and cells outside all pairs are trained and validated on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....encoders.protocol import Encoder, HasTokens
from ....encoders.steps import EncoderDescription
from ....engine.runner import Call
from ....probes.arrays import Array, Fold
from ....reading.cells import Counts
from .values import PairList, Task

CELLS_IN_ALL = 1500  # paired and unpaired cells together
WANTED_A_GROUP = 250  # unpaired cells, even where the paired ones nearly fill CELLS_IN_ALL
FEWEST_A_GROUP = 50  # with fewer unpaired cells, the token probes give no verdict
QUINTILE_EDGES = [0.2, 0.4, 0.6, 0.8]
NORMALISED_TOTAL = 1e4  # counts of a cell

Summaries = dict[str, dict[str, Array]]  # by depth, then by name; each is (cells, any width)


@dataclass(frozen=True)
class TokenCells:
    """The task of the token probes and its cells, or else the reason why there is none."""

    task: Task | None = None
    rows: Array | None = None  # the row in the data of each of the task's cells
    problem: str | None = None


def choose_cells(
    tested_pairs: PairList,
    all_pair_lists: Sequence[PairList],
    is_counted: Array,
    groups: Array,
    folds: Sequence[Fold],
    measured: Array,
    description: EncoderDescription,
    seed: int,
) -> TokenCells:
    """Makes the task of the token probes, whose test cells are the cells of `tested_pairs`.

    It trains and validates on cells that are in no pair of any list. Both groups give equally many
    of them, matched to that group's paired cells in their number of genes.
    """
    rng = np.random.default_rng(seed)
    held_out = np.concatenate([fold.test for fold in folds])
    paired = held_out[np.isin(held_out, tested_pairs.rows)]
    is_in_any_pair = np.isin(held_out, np.concatenate([pairs.rows for pairs in all_pair_lists]))
    unpaired = held_out[is_counted[held_out] & ~is_in_any_pair]

    n_available = min(int((groups[unpaired] == group).sum()) for group in (0, 1))
    n_wanted = max((CELLS_IN_ALL - len(paired)) // 2, WANTED_A_GROUP)
    n_per_group = min(n_available, n_wanted)
    if n_per_group < FEWEST_A_GROUP or not len(paired):
        problem = (
            f"token probes need pairs and {FEWEST_A_GROUP} cells of each group outside them, "
            f"not {n_per_group}"
        )
        return TokenCells(problem=problem)

    matched = []
    for group in (0, 1):
        candidates = rng.permutation(unpaired[groups[unpaired] == group])
        reference = paired[groups[paired] == group]
        matched.append(
            _match_by_size(candidates, reference, description.known_genes_per_cell, n_per_group)
        )
    rows = np.concatenate([paired, rng.permutation(np.concatenate(matched))])

    n_validation = 2 * n_per_group // 5  # a fifth of the unpaired cells
    boundaries = [len(paired), len(paired) + n_validation]
    test, validation, train = np.split(np.arange(len(rows)), boundaries)

    bounds = np.ones(measured.shape[1])  # the measured values are scaled already
    task = Task(Fold(train, validation, test), measured[rows], bounds, rows=paired)
    return TokenCells(task, rows)


def _match_by_size(candidates: Array, reference: Array, sizes: Array, n_wanted: int) -> Array:
    """Takes candidates evenly from the quintiles of the reference cells' sizes.

    The quintiles take turns. When one runs out of candidates, the others go on.
    """
    edges = np.quantile(sizes[reference], QUINTILE_EDGES)
    quintiles = np.searchsorted(edges, sizes[candidates])

    ranks_in_quintile = np.zeros(len(candidates), int)
    for quintile in range(len(QUINTILE_EDGES) + 1):
        is_member = quintiles == quintile
        ranks_in_quintile[is_member] = np.arange(is_member.sum())
    return candidates[np.argsort(ranks_in_quintile, kind="stable")[:n_wanted]]


def summarise_shard(
    encoder: Encoder, rna: Counts, rows: Array, markers: list[list[int]], depths: list[str]
) -> Summaries:
    """Runs the model on one shard of the cells, and gives its summaries of their tokens.

    `markers` holds the columns of each marker gene in the RNA matrix.
    """
    assert isinstance(encoder, HasTokens)
    outputs = encoder.summarise_tokens(rna.read_rows(rows), markers, depths)

    summaries = {}
    for depth in depths:
        arrays = outputs[depth].items()
        summaries[depth] = {name: np.asarray(values, np.float32) for name, values in arrays}
    return summaries


def join_summaries(
    shards: Sequence[Call[Summaries]], names: list[str], depth: str
) -> Iterator[Array]:
    """Yields the named summaries of one depth side by side, a shard at a time."""
    for shard in shards:
        summaries = shard.result[depth]
        yield np.hstack([summaries[name] for name in names])


def compute_marker_expression(rna: Counts, rows: Array, markers: list[list[int]]) -> Array:
    """Gives the markers' log counts per 10,000 as (cells, markers), a baseline with no model."""
    counts = rna.read_rows(rows)
    marker_counts = np.stack([counts[:, columns].sum(axis=1) for columns in markers], axis=1)
    library_sizes = counts.sum(axis=1)[:, np.newaxis]
    return np.log1p(NORMALISED_TOTAL * marker_counts / library_sizes).astype(np.float32)
