"""Means over data sets and over seeds. Every call pools them here, in the same order."""

from dataclasses import replace

import numpy as np

from ..measure.figures import BUCKET_UNIT, Figure, FigureKey, Figures, bucket_error, seed_error
from ..probes.significance import welch_satterthwaite

WHOLE = ""  # in place of a data set: the mean of several


def pool_figures(figures: Figures) -> Figures:
    """Gives each model one row for each figure and data set. The `figures` are each model's at one depth.

    With several data sets, their mean comes first, under the name WHOLE. Each counts alike, whatever its size.
    """
    pairable = Figures(row for row in figures if row.buckets)
    by_dataset = figures.group_by("dataset")

    pooled = Figures()
    if len(by_dataset) > 1:
        # A seed is the same model in every data set, so the sets are pooled first.
        by_seed = pairable.group_by("model", "seed", *FigureKey._fields).values()
        pooled += _pool_seeds(Figures(map(_average, by_seed)).assign(dataset=WHOLE))
        pooled += _pool_facts(figures).assign(dataset=WHOLE)
    for dataset, rows in by_dataset.items():
        pooled += _pool_seeds(pairable.where(dataset=dataset))
        pooled += _pool_facts(rows)
    return pooled


def select_whole(pooled: Figures) -> Figures:
    """Selects the only data set, or the mean of several. That has no labels, as each set has its own."""
    by_dataset = pooled.group_by("dataset")
    return by_dataset[WHOLE].where(label="") if len(by_dataset) > 1 else pooled


def _pool_seeds(figures: Figures) -> Figures:
    return Figures(
        _average(seeds, are_seeds=True)
        for seeds in figures.group_by("model", *FigureKey._fields).values()
    )


def _average(rows: Figures, are_seeds: bool = False) -> Figure:
    """Averages one figure. Its error is that of the cells and, for seeds, that of their spread."""
    if len(rows) == 1:
        return rows[0]
    values = [row.value for row in rows]
    by_seed = values if are_seeds else []
    buckets = np.mean([row.buckets for row in rows], 0)
    error, freedom = welch_satterthwaite(
        [bucket_error(buckets * BUCKET_UNIT, sizes=buckets), seed_error(by_seed)]
    )
    mean = replace(
        rows[0],
        value=float(np.mean(values)),
        standard_error=error,
        degrees_of_freedom=freedom,
        buckets=np.round(buckets).astype(int).tolist(),
        by_seed=by_seed,
        is_of_programmes=any(row.is_of_programmes for row in rows),
    )
    return mean.with_interval(most=1.0)


def _pool_facts(figures: Figures) -> Figures:
    """A model has seen a column if any of its runs has, and is a negative control only if all are."""
    facts = Figures()
    for rows in figures.group_by("model").values():
        if seen := rows.where(name="has_seen"):
            facts.append(max(seen, key=lambda row: row.note))
        facts += rows.where(name="is_a_graph")[:1]
        controls = rows.where(name="negative_control")
        if len(controls) == len(rows.group_by("dataset", "seed")):
            facts.append(controls[0])
    return facts


def with_spread_of(row: Figure, seeds: list[float]) -> Figure:
    """Gives a row the standard error that its runs would have, if they varied as these `seeds` do."""
    runs = max(len(row.by_seed), 1)
    deviations = (np.array(seeds) - np.mean(seeds)) * np.sqrt(len(seeds) / runs)
    return replace(row, by_seed=(row.value + deviations).tolist())


def lend_seed_spread(figures: Figures, of_same_model: Figures) -> Figures:
    """Gives rows of one training run the spread that other runs of the same model have shown.

    One run shows no spread, but is as much a draw as the others were.
    """
    spreads = {row.key: row.by_seed for row in of_same_model if row.by_seed}
    return Figures(
        with_spread_of(row, spreads[row.key]) if row.key in spreads and not row.by_seed else row
        for row in figures
    )
