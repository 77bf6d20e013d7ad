"""What a reader must know before trusting this run's answer, as plain text."""

from collections.abc import Iterator

import numpy as np

from ..measure.diagnosis import Diagnosed
from ..measure.neighbours import rarer_of
from ..probes.sample import batch_sizes
from .results import Results
from .sentences import COMPUTED_FROM_RNA, percent, points
from .setup import missing_cells

MUCH_OF_MIXING = 0.25
MOST_CELLS = 0.75
SMALL_DONOR = 50
FINDINGS = ("head", "representation", "both", "no_loss", "unread")
BECOMES = {
    "head": "only the head is shown to lose",
    "representation": "only the encoder is shown to lose",
    "both": "both parts lose",
    "no_loss": "little is lost",
    "unread": "no loss is shown",
    "undecided": "the answer is unsure",
    "not_evaluable": "there is no answer",
}


def cautions(found: Diagnosed, results: Results) -> list[str]:
    return [*_fragile(results), *_odd_cells(found, results), *_data(found, results)]


def _odd_cells(found: Diagnosed, results: Results) -> Iterator[str]:
    """Of the rarer group's neighbours of the other group: in how many cases either cell is odd."""
    question, in_z = found.opened.question, found.scores.neighbours
    marks = {
        "like doublets": results.by_cell["looks_like_doublet"],
        "mislabelled": results.by_cell["looks_mislabelled"],
    }
    is_odd = np.zeros(len(question.groups), bool)
    is_odd[np.sort(question.tested)] = np.any(list(marks.values()), 0)
    rarer = in_z.of(question.groups[in_z.rows] == rarer_of(question.groups, in_z.rows))
    are_other = rarer.are_other(question.groups)
    share = (are_other & (is_odd[rarer.nearest] | is_odd[rarer.rows, None])).sum() / max(are_other.sum(), 1)
    mixed = results.mixing_of(results.setup.pair_sets[0]).get(results.setup.z)
    if share > MUCH_OF_MIXING and mixed and points(mixed.value):
        cells = " and ".join(f"{sum(marked):,} that look {how}" for how, marked in marks.items() if any(marked))
        yield (
            f"Odd cells explain {percent(share)} of the mixing: {cells}. The table of cells marks them. "
            "If they are what they seem, leave them out with data.exclude."
        )


def _fragile(results: Results) -> Iterator[str]:
    """Of the first pair set. A finding that only turns unsure, or unanswerable, for want of pairs is no surprise."""
    changes: dict[str, list[str]] = {}
    for budget in results.budgets:
        if budget.pair_set == results.setup.pair_sets[0] and budget.diagnosis in FINDINGS:
            for left_out, diagnosis in budget.rests_on.items():
                if budget.contradicts(diagnosis):
                    name = results.setup.display_names[budget.protein]
                    changes.setdefault(left_out, []).append(f"for {name} {BECOMES[diagnosis]}")
    for left_out in list(changes)[:3]:
        yield f"Without the cells of {left_out}, {'; '.join(changes[left_out][:4])}."


def _data(found: Diagnosed, results: Results) -> Iterator[str]:
    cells, question, setup = found.opened.cells, found.opened.question, results.setup
    layout = question.layout
    if len(layout.order) < MOST_CELLS * (len(cells) - cells.excluded):
        yield f"Many cells are left out. In use are {setup.choices['Cells']}."
    if (
        results.mixing_shares
        and layout.has_donors
        and np.median(batch_sizes(layout.batches[layout.tested])) < SMALL_DONOR
    ):
        yield f"Most donors have under {SMALL_DONOR} test cells. Neighbours are then less alike, so mixing reads high."
    if constant := found.embedded.constant_depths:
        yield f"Layer {', '.join(constant)} is the same for every cell, and is left out."
    if not cells.has_rna:
        yield "The data has no RNA, so what is lost before the first layer that you gave cannot be seen."
    if question.kind.may_be_a_score and not all(budget.is_from_rna for budget in results.budgets):
        yield f"If a target was computed from this RNA, as gene scores are, {COMPUTED_FROM_RNA}"
    counts = zip(setup.proteins, missing_cells(found.opened), strict=True)
    if missing := [f"{setup.display_names[name]} in {count:,}" for name, count in counts if count]:
        yield f"Cells that lack a protein are left out for it: {', '.join(missing)}."
