"""Token-level probes: which cells take part, and what is kept of their tokens."""

from collections.abc import Iterator

import numpy as np

from ...probes.arrays import Array
from .embedding import Encoding
from .pairing import Selection
from .shared import Result, Values, count_rows

CELLS_IN_ALL = 1500
WANTED_A_GROUP = 250  # even where the pairs alone nearly fill CELLS_IN_ALL
FEWEST_A_GROUP = 50


def token_task(
    chosen: Result,
    every_set: list[Result],
    selection: Selection,
    cells: Result,
    tasks: list[Result],
    measured: Result,
    description: Result,
    seed: int,
) -> Values:
    """The pair cells are the test cells. Others, matched to them in number of genes, train and validate."""
    rng, groups, genes = np.random.default_rng(seed), cells["groups"], description["genes"]
    test = np.concatenate([task["test"] for task in tasks])
    paired = test[np.isin(test, chosen["pairs"])]
    free = test[selection.mask(cells)[test] & ~np.isin(test, np.concatenate([own["pairs"] for own in every_set]))]
    spare = [int((groups[free] == group).sum()) for group in (0, 1)]
    count = min(*spare, max((CELLS_IN_ALL - len(paired)) // 2, WANTED_A_GROUP))
    if count < FEWEST_A_GROUP or not len(paired):
        return {"lacks": f"token probes need pairs and {FEWEST_A_GROUP} cells of each group outside them, not {count}"}
    others = [
        _matched(rng.permutation(free[groups[free] == g]), paired[groups[paired] == g], genes, count) for g in (0, 1)
    ]
    rows = np.concatenate([paired, rng.permutation(np.concatenate(others))])
    test, validation, train = np.split(np.arange(len(rows)), [len(paired), len(paired) + 2 * count // 5])
    parts = {"train": train, "validation": validation, "test": test, "rows": paired, "cells": rows}
    return parts | {"targets": measured["values"][rows], "groups": groups[rows], "lacks": ""}


def _matched(candidates: Array, like: Array, sizes: Array, count: int) -> Array:
    """`count` of the candidates, evenly over the quintiles of `like` as far as they reach."""
    quintile = np.searchsorted(np.quantile(sizes[like], [0.2, 0.4, 0.6, 0.8]), sizes[candidates])
    turn = np.zeros(len(candidates), int)
    for number in range(5):
        turn[quintile == number] = np.arange((quintile == number).sum())
    return candidates[np.argsort(turn, kind="stable")[:count]]


def summarise(encoding: Encoding, rows: Array, markers: list[list[int]], depths: list[str]) -> Values:
    found = encoding.encoder().summarise_tokens(count_rows(encoding.rna, rows), markers, depths)
    return {
        f"{name} {depth}": np.asarray(values, np.float32) for depth in depths for name, values in found[depth].items()
    }


def join(shards: list[Result], summary: str, depth: str) -> Iterator[Values]:
    names = ["tokens", "gene_mean"] if summary == "tokens+mean" else [summary]
    for shard in shards:
        yield {"values": np.hstack([shard[f"{name} {depth}"] for name in names])}


def expression(rna: Result, rows: Array, markers: list[list[int]]) -> Values:
    """The markers' log counts per 10,000, with no model."""
    counts = count_rows(rna, rows)
    summed = np.stack([counts[:, columns].sum(1) for columns in markers], 1)
    return {"values": np.log1p(1e4 * summed / counts.sum(1)[:, None]).astype(np.float32)}
