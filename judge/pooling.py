"""Averaging a model's figures over data sets and over training seeds.

Every call pools them here, in the same order, so that all give the same numbers.

A row that can be averaged has buckets: the influence that each of 200 fixed groups of cells has on
its value. The buckets are averaged with the values, so the mean has a standard error, and can
still be paired with another model's. Facts, such as that a model is a graph, are rows without a
value, and have their own rules.
"""

from dataclasses import replace

import numpy as np

from ..measure.catalogue import FIGURES
from ..measure.figures import (
    BUCKET_UNIT,
    Figure,
    FigureKey,
    Figures,
    compute_bucket_error,
    compute_seed_error,
)
from ..probes.significance import combine_standard_errors

WHOLE = ""  # in place of a data set's name: the mean of several


def pool_figures(figures: Figures) -> Figures:
    """Gives each model one row for each figure and data set, by averaging over its seeds.

    The `figures` must be of one layer of each model. With several data sets, their mean comes
    first, under the name WHOLE. Each data set counts alike in it, whatever its size.
    """
    pairable = Figures(row for row in figures if row.buckets)
    by_dataset = figures.group_by("dataset")

    pooled = Figures()
    if len(by_dataset) > 1:
        # A seed is the same trained model in every data set, so the data sets are pooled first.
        pooled += _pool_seeds(_pool_datasets(pairable))
        pooled += _pool_facts(figures).assign(dataset=WHOLE)
    for dataset, rows in by_dataset.items():
        pooled += _pool_seeds(pairable.where(dataset=dataset))
        pooled += _pool_facts(rows)
    return pooled


def select_whole(pooled: Figures) -> Figures:
    """Selects the rows of the only data set, or those of the mean of several.

    The mean has no rows for single labels, because each data set has its own labels.
    """
    by_dataset = pooled.group_by("dataset")
    if len(by_dataset) > 1:
        return by_dataset[WHOLE].where(label="")
    return pooled


def lend_seed_spread(figures: Figures, lender: Figures) -> Figures:
    """Gives the rows of a single training run the spread that the `lender`'s seeds have shown.

    The lender is other runs of the same model. One run shows no spread by itself, but is as much
    a random draw as those were. A row that has several seeds of its own is left as it is.
    """
    seeds_by_key = {row.key: row.by_seed for row in lender if row.by_seed}

    with_spread = Figures()
    for row in figures:
        if row.key in seeds_by_key and not row.by_seed:
            row = borrow_seed_spread(row, seeds_by_key[row.key])
        with_spread.append(row)
    return with_spread


def borrow_seed_spread(row: Figure, seed_values: list[float]) -> Figure:
    """Gives a row the error that it would have if its training runs varied as `seed_values` do.

    The row gets made-up values by seed around its own value. They are scaled so that the standard
    error of their mean is that of as many runs as the row really has.
    """
    run_count = max(len(row.by_seed), 1)
    deviations = np.array(seed_values) - np.mean(seed_values)
    scaled_deviations = deviations * np.sqrt(len(seed_values) / run_count)
    return replace(row, by_seed=(row.value + scaled_deviations).tolist())


def _pool_datasets(figures: Figures) -> Figures:
    groups = figures.group_by("model", "seed", *FigureKey._fields)
    means = Figures(_average_rows(rows, are_seeds=False) for rows in groups.values())
    return means.assign(dataset=WHOLE)


def _pool_seeds(figures: Figures) -> Figures:
    groups = figures.group_by("model", *FigureKey._fields)
    return Figures(_average_rows(rows, are_seeds=True) for rows in groups.values())


def _average_rows(rows: Figures, are_seeds: bool) -> Figure:
    """Averages several rows of one figure.

    The standard error is that of sampling the cells. If the rows are seeds, the error of their
    spread is added by the Welch-Satterthwaite equation.
    """
    if len(rows) == 1:
        return rows[0]

    values = [row.value for row in rows]
    by_seed = values if are_seeds else []
    buckets = np.mean([row.buckets for row in rows], axis=0)

    cell_error = compute_bucket_error(buckets * BUCKET_UNIT, sizes=buckets)
    seed_error = compute_seed_error(by_seed)
    standard_error, degrees_of_freedom = combine_standard_errors([cell_error, seed_error])

    mean = replace(
        rows[0],
        value=float(np.mean(values)),
        standard_error=standard_error,
        degrees_of_freedom=degrees_of_freedom,
        buckets=np.round(buckets).astype(int).tolist(),
        by_seed=by_seed,
        is_of_programmes=any(row.is_of_programmes for row in rows),
        note=_choose_note(rows),
    )
    mean = mean.with_interval(ceiling=1.0)
    return replace(mean, low=max(mean.low, FIGURES[mean.name].floor))


def _choose_note(rows: Figures) -> str:
    """Chooses the commonest note, such as the label that another is mistaken for.

    A verdict can rest on it. So a tie goes by the alphabet, and not by the order of the seeds.
    """
    notes = sorted(row.note for row in rows if row.note)
    return max(notes, key=notes.count, default="")


def _pool_facts(figures: Figures) -> Figures:
    """Gives each model one row for each fact about it.

    A model has seen the labels or conditions if any of its runs has, and is a graph if any is. It
    is a negative control only if all its runs are.
    """
    facts = Figures()
    for rows in figures.group_by("model").values():
        seen = rows.where(name="has_seen")
        if seen:
            # If the runs differ, "labels" is chosen, as it sorts after "conditions".
            facts.append(max(seen, key=lambda row: row.note))

        graph = rows.first(name="is_a_graph")
        if graph:
            facts.append(graph)

        negative_controls = rows.where(name="negative_control")
        run_count = len(rows.group_by("dataset", "seed"))
        if len(negative_controls) == run_count:
            facts.append(negative_controls[0])
    return facts
