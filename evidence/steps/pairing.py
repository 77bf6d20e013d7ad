"""Look-alike pairs, random pairs, and how close they are."""

from dataclasses import dataclass

import numpy as np

from ...probes.arrays import Array, Features, blocks, seed_for, unit_rows
from ...probes.metrics import cosines, shared_share
from ...probes.pairs import RANDOM_SEEDS, cross_group, random_pairs
from .shared import Fits, Result, Values


@dataclass(frozen=True)
class Selection:
    """The cells whose pairs count."""

    without_labels: tuple[str, ...] = ()
    without_donor: str | None = None
    only_donor: str | None = None

    def mask(self, cells: Result) -> Array:
        kept = ~np.isin(cells["labels"], self.without_labels)
        if self.without_donor is not None:
            kept &= cells["donors"] != self.without_donor
        return kept if self.only_donor is None else kept & (cells["donors"] == self.only_donor)


def edges(features: Result, task: Result, k: int, cells: Result) -> Values:
    from ...probes.neighbours import neighbour_edges

    found = neighbour_edges(Features.raw(features["values"]), task["test"], k)
    labelled = int((cells["labels"][found] != "").all(1).sum())
    return {"pairs": cross_group(found, task["groups"]), "labelled": labelled}


def select(by_fold: list[Result], cells: Result, selection: Selection) -> Values:
    pairs = np.concatenate([fold["pairs"] for fold in by_fold])
    folds = np.repeat(np.arange(len(by_fold)), [len(fold["pairs"]) for fold in by_fold])
    kept = selection.mask(cells)[pairs].all(1)
    return {"pairs": pairs[kept], "folds": folds[kept]}


def draw_random(tasks: list[Result], pairs: Result, cells: Result, selection: Selection, seed: int) -> Values:
    """One list for each seed, by its number."""
    held_out, kept = [task["test"] for task in tasks], selection.mask(cells)
    drawn = [random_pairs(held_out, tasks[0]["groups"], pairs["pairs"], seed_for(seed, n)) for n in range(RANDOM_SEEDS)]
    return {str(n): own[kept[own].all(1)] for n, own in enumerate(drawn)}


def random_lists(random: Result) -> list[Array]:
    return [random[str(n)] for n in range(RANDOM_SEEDS)]


def median(values: object) -> float:
    known = np.asarray(values)[np.isfinite(np.asarray(values))]
    return float(np.median(known)) if known.size else np.nan


def _within(rows: Array, cells: int, pairs: Array) -> Array:
    """The pairs among `rows`, as places in `rows`."""
    place = np.full(cells, -1)
    place[rows] = np.arange(len(rows))
    return place[pairs][(place[pairs] >= 0).all(1)]


def geometry(features: Result, tasks: list[Result], pairs: Result, random: Result) -> Values:
    """Median cosines, raw and centred on each fold's training mean."""
    values, found = features["values"], {}
    centres = [Features.standardised(values, task["train"]).mean for task in tasks]
    for kind in ("raw", "centred"):
        by_list = [[] for _ in range(1 + RANDOM_SEEDS)]
        for task, centre in zip(tasks, centres, strict=True):
            rows = task["test"][task["groups"][task["test"]] >= 0]
            table = unit_rows(values[rows] - (centre if kind == "centred" else 0))
            for own, listed in zip(by_list, [pairs["pairs"], *random_lists(random)], strict=True):
                own += [cosines(table, part) for part in blocks(_within(rows, len(values), listed), 256)]
        near, *apart = (median(np.concatenate([[], *own])) for own in by_list)
        found[f"cosine_{kind}"], found[f"cosine_{kind}_random"] = near, median(apart)
        found[f"distance_ratio_{kind}"] = (1 - near) / (1 - median(apart)) if median(apart) < 1 else np.nan
    return {"figures": found}


def shared_neighbours(fits: Fits, tasks: list[Result], lists: Result, name: str) -> Values:
    """For each protein, at its chosen k."""
    total, count = np.zeros(len(fits[0][0]["chosen"])), 0
    for (fit,), task in zip(fits, tasks, strict=True):
        rows = task["test"][task["groups"][task["test"]] >= 0]
        if len(pairs := _within(rows, len(task["groups"]), lists[name])):
            shares = {k: shared_share(fit["neighbours"][:, : int(k)], pairs) for k in set(fit["chosen"])}
            total, count = (
                total + len(pairs) * np.array([shares[k] for k in fit["chosen"]]),
                count + len(pairs),
            )
    return {"share": total / (count or np.nan)}
