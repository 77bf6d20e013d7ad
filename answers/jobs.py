"""The functions that the answers' jobs run. They take a study's data apart into the arrays that `budget` reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..budget import doublets
from ..budget.lookalikes import CELLS_OF_A_RARE_GROUP, batches_of, choose_sample, close_pairs
from ..budget.measure import GAP, RNA, Measured, Observed, Subset, at_depth, measure
from ..budget.skills import Skill, Skills, critical, mean_of
from ..data.cells import Cells, Predictions, Rna, Selection, Targets
from ..probes.arrays import Array, blocks, thinned
from ..probes.components import variable_logs
from ..probes.feature_maps import feature_maps, rna_maps
from ..probes.sample import Holdout, Sample


def sample(
    embeddings: Sequence[Array],
    cells: Cells,
    order: Array,
    groups: Array,
    holdouts: list[Holdout],
    neighbours: int | None,
    fewest: float,
) -> Sample:
    return choose_sample(embeddings, cells.donors, order, groups, holdouts, neighbours, fewest)


def rna_level(rna: Rna, rows: Array) -> list[Array]:
    return rna_maps(variable_logs(rna.logs, rows))


def embedding_level(embedding: Array, rows: Array) -> list[Array]:
    return feature_maps(np.asarray(embedding[rows], np.float32))


def observed(targets: Targets, predictions: Predictions | None, rows: Array, columns: Array) -> Observed:
    head, noise = predictions and predictions.of(rows, columns), targets.noise(rows)
    return Observed(targets.values[rows][:, columns], head, None if noise is None else noise[:, columns])


def measure_without(
    sample: Sample, levels: dict[str, list[Array]], targets: Observed, subsets: list[Subset], is_left_out: Array
) -> list[Measured]:
    """With some cells in neither the fits nor the scores."""
    values = np.where(is_left_out[:, None], np.nan, targets.values)
    return measure(sample, levels, replace(targets, values=values), subsets)


def measure_model(
    sample: Sample,
    rna: Rna,
    depths: dict[str, Array],
    targets: Targets,
    predictions: Predictions | None,
    columns: Array,
    subsets: list[Subset],
) -> list[Measured]:
    """In one job, where no other would use the levels again."""
    levels = {} if rna.is_empty else {RNA: rna_level(rna, sample.rows)}
    levels |= {at_depth(depth): embedding_level(values, sample.rows) for depth, values in depths.items()}
    return measure(sample, levels, observed(targets, predictions, sample.rows, columns), subsets)


def look_like_doublets(rna: Rna, targets: Targets, cells: Cells, groups: Array, sample: Sample) -> Array:
    """For each cell of the sample. Its size is its count of RNA or, failing that, of antibodies."""
    rows = sample.rows
    if not (rna.is_empty or rna.fault):
        sizes = np.concatenate([np.empty(0), *(rna.counts.rows(some).sum(1) for some in blocks(rows))])
    elif targets.counts is not None:
        sizes = np.nansum(targets.counts[rows], 1)
    else:
        return np.zeros(len(rows), bool)
    markers = targets.values[rows] if targets.counts is None else np.log1p(targets.counts[rows])
    kinds = np.unique(np.c_[cells.labels[rows], cells.donors[rows]], axis=0, return_inverse=True)[1].ravel()
    return doublets.look_like_doublets(sizes, markers, kinds, groups[rows])


@dataclass(frozen=True)
class MixedLabels:
    """Two labels, and the effective cells behind their look-alike pairs."""

    first: str
    second: str
    cells: float


def mixed_labels(
    embeddings: Sequence[Array],
    cells: Cells,
    order: Array,
    holdouts: list[Holdout],
    neighbours: int | None,
    fewest: float,
) -> list[MixedLabels]:
    """The pairs of labels that any of the embeddings mixes enough for a verdict, the most mixed first."""
    names, labels = np.unique(cells.labels, return_inverse=True)
    tested = order[np.isin(order, np.concatenate([holdout.test for holdout in holdouts]))]
    of_labels = [
        thinned(tested[labels[tested] == code], CELLS_OF_A_RARE_GROUP) for code, name in enumerate(names) if name
    ]
    anchors = np.sort(np.concatenate([np.empty(0, int), *of_labels]))
    batches = batches_of(cells.donors, holdouts)[tested]
    effective = np.zeros((len(names), len(names)))
    for embedding in embeddings:
        degrees = np.zeros((len(anchors), len(names)))  # each cell's look-alikes, by their label
        for batch in np.flatnonzero(np.bincount(batches) > 1):
            candidates = tested[batches == batch]
            chosen = candidates[np.isin(candidates, anchors)]
            for pairs in close_pairs(embedding, chosen, chosen, candidates, neighbours):
                np.add.at(degrees, (np.searchsorted(anchors, pairs[:, 0]), labels[pairs[:, 1]]), 1)
        sums, squares = np.zeros((2, len(names), len(names)))
        np.add.at(sums, labels[anchors], degrees)
        np.add.at(squares, labels[anchors], degrees**2)
        of_side = sums**2 / np.maximum(squares, 1)
        effective = np.maximum(effective, np.minimum(of_side, of_side.T))
    found = [
        MixedLabels(str(names[a]), str(names[b]), effective[a, b])
        for a, b in np.argwhere(np.triu(effective >= fewest, 1)).tolist()
    ]
    return sorted(found, key=lambda mixed: -mixed.cells)


def groups_of(cells: Cells, first: str, second: str) -> Array:
    return np.select([cells.labels == first, cells.labels == second], [0, 1], -1).astype(np.int8)


@dataclass(frozen=True)
class Differences:
    """What the measurements alone say of some pairs. `columns` are the targets that are shown to differ.

    For each of those, `sizes` is the mean squared gap, and `clarity` the mean gap over its spread.
    """

    columns: Array
    sizes: Array
    clarity: Array
    doublet_share: float


def differences(sample: Sample, targets: Targets, columns: Array, is_doublet: Array, fewest: float) -> Differences:
    found, values = [], targets.values[sample.rows]
    for column in columns:
        gaps = sample.gaps(values[:, column])
        is_known = np.isfinite(gaps)
        if not is_known.any():
            continue
        skills = Skills.of({GAP: mean_of(gaps, sample, is_known)}, sample.pairs[is_known])
        gap, error = skills.difference(GAP)
        if skills.cells >= fewest and abs(gap) > critical(skills.cells - 1, len(columns)) * error:
            size = np.mean(gaps[is_known] ** 2) / targets.kind.unit(values[:, column])
            found.append((column, size, abs(gap) / max(gaps[is_known].std(), 1e-9)))
    kept, sizes, clarity = np.array(found).reshape(-1, 3).T
    doublet_share = float(is_doublet[sample.pairs].any(1).mean()) if len(sample.pairs) else 0.0
    return Differences(kept.astype(int), sizes, clarity, doublet_share)


@dataclass(frozen=True)
class Pooled:
    """Every model's skills, as a weighted mean over targets. `by_cell` lets label pairs that share cells be pooled."""

    skills: Skills
    rows: Array
    by_cell: Array


def of_model(model: int, level: str) -> str:
    return f"model {model}: {level}"


def pool_models(
    sample: Sample,
    cells: Cells,
    selections: list[Selection],
    targets: Targets,
    columns: Array,
    weights: Array,
    rna: Rna,
    models: Sequence[dict[str, Array]],
    heads: Sequence[Predictions | None],
) -> list[list[Pooled | None]]:
    """By selection of pairs, then by row of `weights`, which has a column for each of `columns`."""
    subsets = [Subset(selection.mask(cells)[sample.rows], is_pooled=True) for selection in selections]
    by_model = []
    for depths, head in zip(models, heads, strict=True):
        is_whole = head and np.isfinite(head.of(sample.rows[sample.test], columns)).all()  # or shares would not add up
        by_model.append(measure_model(sample, rna, depths, targets, head if is_whole else None, columns, subsets))
    is_known = np.isfinite(sample.gaps(targets.values[sample.rows][:, columns]))

    def pooled(subset: int, of_pool: Array) -> Pooled | None:
        places = [place for place in np.flatnonzero(of_pool) if by_model[0][place].by_subset[subset].on_pairs]
        if not places:
            return None
        sums: dict[str, Skill] = {}
        every = np.ones(len(sample.pairs), bool)
        for model, measured in enumerate(by_model):
            for place in places:
                for level, skill in measured[place].by_subset[subset].to_pool.items():
                    name, weighted = (
                        of_model(model, level),
                        skill.weighted(of_pool[place] / of_pool[places].sum(), every),
                    )
                    sums[name] = sums[name] + weighted if name in sums else weighted
        is_counted = subsets[subset].is_counted[sample.pairs].all(1) & is_known[:, places].any(1)
        by_cell = np.array([skill.by_cell for skill in sums.values()], np.float32)
        return Pooled(Skills.of(sums, sample.pairs[is_counted]), sample.rows, by_cell)

    return [[pooled(subset, of_pool) for of_pool in weights] for subset in range(len(subsets))]


def in_order(values: Array, rows: Array) -> Array:
    """Another file's rows, in the order of ours."""
    return values[np.maximum(rows, 0)]


def predictions_in_order(predictions: Predictions, rows: Array, columns: Array) -> Predictions:
    """`columns` has the place in our panel of each of theirs."""
    ours = np.where(predictions.columns >= 0, columns[predictions.columns], -1)
    return Predictions(in_order(predictions.panel, rows), ours, in_order(predictions.chosen, rows))
