"""What a reader must know before trusting this run's answer, as plain text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..measure.asking import AS_COPIES
from ..measure.cell_guards import apart_in_words, labels_apart
from ..measure.diagnosis import Diagnosed
from ..measure.question import Question
from ..measure.unjudged import Unjudged
from ..probes.sample import batch_sizes
from ..reading.cells import Cells
from ..study.errors import listed
from .atlas import seen_in_words
from .sentences import COMPUTED_FROM_RNA, percent, points
from .setup import cells_in_use, missing_cells

if TYPE_CHECKING:
    from .results import Results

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


def cautions(found: Diagnosed, results: "Results") -> list[str]:
    doublets = found.lookalikes and found.lookalikes.doublet_problem
    # A diagnosis gives each protein a line of its own.
    unjudged = [one for one in found.scores.unjudged if one.key != "protein"]
    return [
        *_fragile(results),
        *_odd_cells(found, results),
        *([f"Look-alike cells are not judged: {doublets}."] if doublets else []),
        *about_the_cells(found.opened.cells, found.opened.question, unjudged),
        *_model_and_proteins(found, results),
    ]


def _odd_cells(found: Diagnosed, results: "Results") -> Iterator[str]:
    """Of the cells' neighbours of the other group: in how many cases either cell is odd."""
    if not (found.lookalikes and found.scores.in_z):
        return
    question, in_z = found.opened.question, found.scores.in_z.neighbours
    marks = {
        "like doublets": results.by_cell["looks_like_doublet"],
        "mislabelled": results.by_cell["looks_mislabelled"],
    }
    is_odd = np.zeros(len(question.groups), bool)
    is_odd[np.sort(question.tested)] = np.any(list(marks.values()), 0)
    are_other = in_z.are_other(question.groups)
    share = (are_other & (is_odd[in_z.nearest] | is_odd[in_z.rows, None])).sum() / max(are_other.sum(), 1)
    mixed = results.mixing_of(results.setup.pair_sets[0]).get(results.setup.z)
    if share > MUCH_OF_MIXING and mixed and points(mixed.value):
        cells = " and ".join(f"{sum(marked):,} that look {how}" for how, marked in marks.items() if any(marked))
        yield (
            f"Odd cells explain {percent(share)} of the confusion: {cells}. The table of cells marks them. "
            "If they are what they seem, leave them out with data.exclude."
        )


def _fragile(results: "Results") -> Iterator[str]:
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


def about_the_cells(cells: Cells, question: Question, unjudged: list[Unjudged]) -> list[str]:
    """What every call says of the data, whatever the model."""
    layout, kind = question.layout, question.kind
    found = [one.sentence for one in unjudged]
    if kind.caution:
        found.append(kind.caution)
    if copies := question.left_out.get(AS_COPIES, 0):
        found.append(f"{copies:,} cells are there twice, with identical counts. Each is counted once.")
    if len(cells) - sum(question.left_out.values()) + copies < MOST_CELLS * (len(cells) - cells.excluded):
        found.append(f"Many cells are left out. In use are {cells_in_use(cells, question)}.")
    if layout.has_donors and np.median(batch_sizes(layout.batches[layout.tested])) < SMALL_DONOR:
        found.append(
            f"Most donors have under {SMALL_DONOR} test cells, so a cell's neighbours are less alike than usual."
        )
    if not question.group_names and (apart := labels_apart(cells, layout, question.fewest_cells)):
        found.append(f"{apart_in_words(apart, cells)}. What tells those from the rest is not judged.")
    return found + _about_the_rna(cells) + _lacking(cells, question)


def _about_the_rna(cells: Cells) -> list[str]:
    """Says what was read where that is not counts of molecules, and which donors have no RNA at all."""
    rna, found = cells.rna, []
    if not cells.has_rna:
        return []
    coarser = "Gene programmes found in it are fewer and coarser, and flatter PCA."
    if rna.fault:
        found.append(
            f"The RNA in {rna.place} is not counts, and none can be worked back, so it is used as it is. {coarser} "
            "If it was corrected for batches, what that removed cannot be missed: store the counts."
        )
    elif not rna.has_umis:
        found.append(f"The RNA in {rna.place} counts no single molecules, as with reads without UMIs or TPM. {coarser}")
    if not rna.has_genes.all():
        measured = cells.splits.order
        without_rna = set(cells.donors[measured].tolist()) - set(cells.donors[rna.has_genes].tolist()) - {""}
        if without_rna:
            found.append(
                f"All cells of {listed(sorted(without_rna), 8)} are left out, as {rna.place} is empty for them."
            )
    return found


def _lacking(cells: Cells, question: Question) -> list[str]:
    kind, found = question.kind, []
    if cells.columns["condition"] and not cells.columns["donor"]:
        found.append("No donors are named, so a response to the condition cannot be told from a batch effect.")
    if not cells.has_rna:
        found.append("The data has no RNA, so what is lost before the first layer that you gave cannot be seen.")
    if kind.may_be_a_score:
        found.append(f"If a target was computed from this RNA, as gene scores are, {COMPUTED_FROM_RNA}")
    return found


def _model_and_proteins(found: Diagnosed, results: "Results") -> Iterator[str]:
    if column := results.has_seen:
        yield f"The embedding {seen_in_words(column)}"
    if constant := found.embedded.constant_depths:
        yield f"Layer {', '.join(constant)} is the same for every cell, and is left out."
    counts = zip(found.opened.study.proteins, missing_cells(found.opened), strict=True)
    if missing := [f"{results.setup.display_names[name]} in {count:,}" for name, count in counts if count]:
        yield f"Cells that lack a protein are left out for it: {', '.join(missing)}."
