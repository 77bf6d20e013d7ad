"""What a reader must know of the cells before trusting any answer, whatever the model."""

import numpy as np

from ...probes.sample import batch_sizes
from ...reading.cells import Cells
from ...study.errors import quote_all
from ..asking import AS_COPIES
from ..guards.cells import describe_confounded_labels, find_confounded_labels
from ..neighbours.search import REACH
from ..question.question import Question
from ..unjudged import UnjudgedColumn

COMPUTED_FROM_RNA = "then this shows how much of that computation the model keeps, and is no independent test of it."
MOST_CELLS = 0.75
SMALL_DONOR = 50


def list_data_cautions(
    cells: Cells, question: Question, unjudged: list[UnjudgedColumn]
) -> list[str]:
    """What every call says of the data, whatever the model."""
    layout, kind = question.layout, question.kind
    found = [one.sentence for one in unjudged]
    if kind.caution:
        found.append(kind.caution)
    if count := question.listed_neighbours:
        found.append(
            f"One model is a graph of {count} neighbours, where we look at {REACH}. To be fair, the biology shown and "
            f"label transfer of every model were found through a graph of its nearest {count}."
        )
    if copies := question.left_out.get(AS_COPIES, 0):
        found.append(
            f"{copies:,} cells are there twice, with identical counts. Each is counted once."
        )
    if len(cells) - sum(question.left_out.values()) + copies < MOST_CELLS * (
        len(cells) - cells.excluded
    ):
        found.append(
            f"Many cells are left out. In use are {describe_cells_in_use(cells, question)}."
        )
    if layout.has_donors and np.median(batch_sizes(layout.batches[layout.tested])) < SMALL_DONOR:
        found.append(
            f"Most donors have under {SMALL_DONOR} test cells, so a cell's neighbours are less alike than usual."
        )
    if not question.group_names and (
        apart := find_confounded_labels(cells, layout, question.fewest_cells)
    ):
        found.append(
            f"{describe_confounded_labels(apart, cells)}. What tells those from the rest is not judged."
        )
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
        found.append(
            f"The RNA in {rna.place} counts no single molecules, as with reads without UMIs or TPM. {coarser}"
        )
    if not rna.has_genes.all():
        measured = cells.splits.order
        without_rna = (
            set(cells.donors[measured].tolist()) - set(cells.donors[rna.has_genes].tolist()) - {""}
        )
        if without_rna:
            found.append(
                f"All cells of {quote_all(sorted(without_rna), 8)} are left out, as {rna.place} is empty for them."
            )
    return found


def _lacking(cells: Cells, question: Question) -> list[str]:
    kind, found = question.kind, []
    if cells.columns["condition"] and not cells.columns["donor"]:
        found.append(
            "No donors are named, so a response to the condition cannot be told from a batch effect."
        )
    if not cells.has_rna:
        found.append(
            "The data has no RNA, so what is lost before the first layer that you gave cannot be seen."
        )
    if kind.may_be_a_score:
        found.append(
            f"If a target was computed from this RNA, as gene scores are, {COMPUTED_FROM_RNA}"
        )
    return found


def describe_cells_in_use(cells: Cells, question: Question) -> str:
    notes = [f"{count:,} dropped {reason}" for reason, count in question.left_out.items()]
    notes += ["the atlas is thinned, sparing its rare labels"] if question.is_subsampled else []
    return "; ".join([f"{len(question.layout.order):,} of {len(cells):,}", *notes])
