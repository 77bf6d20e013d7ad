"""Doublets and mislabelled cells. Any good model puts them between or among other types, and would be blamed."""

from dataclasses import replace

import numpy as np

from ..probes.arrays import Array, blocks
from ..probes.blends import fit_blend
from ..probes.feature_maps import kernel_features, standardised
from ..probes.readers import fit_reader
from ..probes.sample import Holdout, Sample
from ..reading.cells import Cells
from .levels import Logs, dense, group_means
from .neighbours import Neighbours, find_neighbours
from .question import Question

MORE_COUNTS = 1.5  # times the median of the cell's label in its donor
CLEAR_MARKER = 2.0  # robust standard deviations between the groups
SIGNATURE_GENES = 20


def look_like_doublets(cells: Cells, question: Question) -> Array:
    """For each cell of the sample: whether it is large for its label and donor, and has both groups' markers."""
    rna, targets, rows = cells.rna, question.targets, question.sample.rows
    groups = question.groups[rows]
    if not (rna.is_empty or rna.fault):
        sizes = np.concatenate([np.empty(0), *(rna.counts.rows(some).sum(1) for some in blocks(rows))])
    elif targets.counts is not None:
        sizes = np.nansum(targets.counts[rows], 1)
    else:
        return np.zeros(len(rows), bool)
    if question.kind.are_labels:
        markers = _signatures(rna.logs, rows, groups)
    else:
        markers = targets.values[rows] if targets.counts is None else np.log1p(targets.counts[rows])
    kinds = np.unique(np.c_[cells.labels[rows], cells.donors[rows]], axis=0, return_inverse=True)[1].ravel()
    usual = np.array([np.median(sizes[kinds == kind]) for kind in range(kinds.max(initial=-1) + 1)])
    return (sizes > MORE_COUNTS * usual[kinds]) & _has_both_markers(markers, groups)


def look_mislabelled(cells: Cells, question: Question, components: Array | None) -> Array:
    """For each cell of the sample, by its RNA's `components` and its antibodies. No model has a say."""
    rows, found = question.sample.rows, np.zeros(len(cells), bool)
    tables = [] if components is None else [components[rows]]
    panel = question.targets.values[rows]
    is_known = np.isfinite(panel).all(0)
    if is_known.any() and not question.kind.may_come_from_rna:
        tables.append(panel[:, is_known])
    if tables:
        found[rows] = _look_like_other_group(tables, question.groups[rows], question.sample)
    if components is not None:
        in_rna = find_neighbours(components, question.layout.batches, question.tested, question.layout.tested)
        found[_look_like_neither_group(in_rna, question.groups, cells.labels)] = True
    return found[rows]


def _signatures(logs: Logs, rows: Array, groups: Array) -> Array:
    """Markers for cells without antibodies: the mean expression of the genes that are highest in each group."""
    order = np.argsort(np.subtract(*group_means(logs, rows, groups)), kind="stable")
    return np.stack(
        [dense(logs, rows, genes).mean(1) for genes in (order[:SIGNATURE_GENES], order[-SIGNATURE_GENES:])], 1
    )


def _has_both_markers(panel: Array, groups: Array) -> Array:
    panel = panel[:, np.isfinite(panel).all(0)]
    if not (panel.shape[1] and (groups == 0).any() and (groups == 1).any()):
        return np.zeros(len(panel), bool)
    first, second = (np.quantile(panel[groups == group], [0.25, 0.5, 0.75], axis=0) for group in (0, 1))
    spread = np.maximum((first[2] - first[0] + second[2] - second[0]) / 2.7, 1e-9)
    apart, middle = (first[1] - second[1]) / spread, (first[1] + second[1]) / 2
    markers = [apart.argmax(), apart.argmin()]
    if apart.max() < CLEAR_MARKER or apart.min() > -CLEAR_MARKER:
        return np.zeros(len(panel), bool)
    return np.asarray((panel[:, markers] > middle[markers]).all(1))


FAR = 3.0  # robust standard deviations from the cell's own group
SURELY_OTHER = 0.75  # of the way from its own group's usual cell to the other's
AMONG_STRANGERS, USUAL_STRANGERS = 0.9, 0.3  # shares of a cell's neighbours that are in neither group


def _look_like_other_group(tables: list[Array], groups: Array, sample: Sample) -> Array:
    """For each cell of the sample, by readers of the `tables` that did not see it."""
    cells, found = sample.test, np.zeros(len(groups), bool)
    if len(np.unique(groups[cells])) < 2:
        return found
    sample, values = replace(sample, holdouts=[Holdout(cells, cells)], pairs=sample.pairs[:0]), groups.astype(float)
    maps = [standardised(np.hstack(tables)), *(kernel_features(table, 1) for table in tables)]
    readers = [fit_reader(table, values[:, None], sample) for table in maps]
    scores = fit_blend([reader.predictors(values[:, None], sample)[0] for reader in readers], values, sample).cells
    for group in (0, 1):
        is_ours = groups[cells] == group
        low, usual, high = np.quantile(scores[is_ours], [0.25, 0.5, 0.75])
        apart = np.median(scores[~is_ours]) - usual
        strayed = (scores[is_ours] - usual) * np.sign(apart)
        found[cells[is_ours]] = strayed > max(FAR * (high - low) / 1.35, SURELY_OTHER * abs(apart))
    return found


def _look_like_neither_group(in_rna: Neighbours, groups: Array, labels: Array) -> Array:
    """Rows of the cells that lie among other labels in the RNA, though the usual cell of their label does not."""
    is_there = in_rna.nearest >= 0
    is_stranger = (groups[in_rna.nearest] < 0) & (labels[in_rna.nearest] != "") & is_there
    shares = is_stranger.sum(1) / is_there.sum(1)
    kinds = np.unique(labels[in_rna.rows], return_inverse=True)[1]
    usual = np.array([np.median(shares[kinds == kind]) for kind in range(kinds.max(initial=-1) + 1)])
    return in_rna.rows[(shares >= AMONG_STRANGERS) & (usual[kinds] <= USUAL_STRANGERS)]
