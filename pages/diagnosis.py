"""From what the pipeline measured of one model to its `Results`."""

import numpy as np

from ..engine.steps import cached
from ..judge.ranking import weak_labels
from ..measure.budget import Budget
from ..measure.diagnosis import (
    POPULATION_DONORS,
    Diagnosed,
    budget_of,
    donors_with_each_group,
    gene_lines,
    pooled_budget,
)
from ..measure.levels import components_of
from ..measure.lookalikes import Lookalikes
from ..measure.odd_cells import look_mislabelled
from ..measure.pipeline import has_seen
from ..measure.scores import compared
from ..probes.arrays import Array
from .cautions import cautions
from .cell_map import cell_map
from .formats.writing import Columns
from .results import Results
from .setup import setup_of

MOST_OF_THE_PAIRS = 0.75


def results_of_diagnosis(found: Diagnosed) -> Results:
    study, question, z = found.opened.study, found.opened.question, found.embedded.z
    places = range(len(question.names))
    budgets = []
    for pair_set in question.pair_sets:
        budgets += [pooled_budget(found.opened, found.embedded, found.scores, pair_set)] if study.is_of_an_atlas else []
        budgets += [budget_of(found, place, pair_set) for place in places]
    results = Results(
        setup=setup_of(found.opened, list(found.embedded.depths)),
        budgets=budgets,
        figures=found.scores.figures,
        scores=compared(found.scores, z, study),
        responses=found.scores.responses,
        unjudged=found.scores.unjudged,
        has_seen=has_seen(found.opened, found.embedded) if study.is_of_an_atlas else "",
        weak_labels=[one.label for one in weak_labels(found.scores, z, study.thresholds)],
        gene_lines=list(gene_lines(found, budgets)),
        donors=_donors(found, has_population=any(share.population for one in budgets for share in one.overall)),
        by_cell=_by_cell(found),
        cell_map=cell_map(found),
        budget_pairs=_pairs(found, found.lookalikes) if found.lookalikes else {},
        mended_head=_mended_head(found, budgets),
    )
    for pair_set in question.pair_sets:
        for place, protein in enumerate(question.names):
            gaps = found.scores.of(place, pair_set).gaps
            if gaps and results.budget_of(protein, pair_set).shares:
                results.gaps[pair_set, protein] = gaps
    results.cautions = cautions(found, results)
    return results


def _donors(found: Diagnosed, has_population: bool) -> str:
    cells = found.opened.cells
    if not found.lookalikes or not (names := donors_with_each_group(cells, found.opened.question)):
        return ""
    text = f"{len(names)} donors have both groups" if len(names) > 1 else "One donor has both groups"
    counts = np.sort(np.unique(cells.donors[found.lookalikes.rows[:, 0]], return_counts=True)[1])
    if 0 < len(counts) < len(names):
        text += f", and the look-alike cells come from {len(counts)}"
    if len(counts) > 3 and counts[-2:].sum() > MOST_OF_THE_PAIRS * counts.sum():
        text += f"; two donors give {counts[-2:].sum() / counts.sum():.0%} of the look-alike pairs"
    if has_population:
        return f"{text}."
    return f"{text}. There is no interval for other donors, as that takes {POPULATION_DONORS}."


def _by_cell(found: Diagnosed) -> Columns:
    """The test cells, in the order of the data. `lost` is by how much their neighbours show less than in the RNA."""
    cells, question, in_z = found.opened.cells, found.opened.question, found.scores.in_z
    assert in_z
    mixing, neighbours = np.full(len(cells), np.nan), in_z.neighbours
    mixing[neighbours.rows] = neighbours.mixing(question.groups if question.group_names else question.labels)
    if not found.lookalikes:
        rows = np.sort(neighbours.rows)
        labels = question.label_of_row[rows]
        return _as_lists(cell=cells.ids[rows], group=labels, mixing=mixing[rows], lost=found.scores.lost[rows])
    components = components_of(cells.rna, question.layout) if cells.has_rna else None
    is_doublet = found.lookalikes.is_doublet
    is_mislabelled = cached("Checking the labels", look_mislabelled, cells, question, components) & ~is_doublet
    places = question.sample.test[np.argsort(question.tested)]
    rows = question.sample.rows[places]
    return _as_lists(
        cell=cells.ids[rows],
        group=np.array(question.group_names)[question.groups[rows]],
        mixing=mixing[rows],
        looks_like_doublet=is_doublet[places],
        looks_mislabelled=is_mislabelled[places],
        lost=found.scores.lost[rows],
    )


def _pairs(found: Diagnosed, every: Lookalikes) -> Columns:
    cells, pair_sets = found.opened.cells, found.opened.question.pair_sets
    by_set = [every.among(selection.mask(cells)) for selection in pair_sets.values()]
    first, second = np.concatenate([lookalikes.rows for lookalikes in by_set]).T
    return _as_lists(
        pair_set=np.repeat(list(pair_sets), [len(lookalikes.rows) for lookalikes in by_set]),
        first=cells.ids[first],
        second=cells.ids[second],
        first_label=cells.labels[first],
        second_label=cells.labels[second],
        donor=cells.donors[first],
        looks_like_doublet=np.concatenate([lookalikes.has_doublet for lookalikes in by_set]),
    )


def _mended_head(found: Diagnosed, budgets: list[Budget]) -> Columns:
    """For the proteins that the head loses."""
    question = found.opened.question
    losing = {budget.protein for budget in budgets if budget.diagnosis in ("head", "both")}
    values = found.scores.mended[question.sample.test] + question.targets.offsets[question.columns]
    table = {name: column.tolist() for name, column in zip(question.names, values.T, strict=True) if name in losing}
    return {"cell": found.opened.cells.ids[question.tested].tolist()} | table if table else {}


def _as_lists(**columns: Array) -> Columns:
    return {name: column.tolist() for name, column in columns.items()}
