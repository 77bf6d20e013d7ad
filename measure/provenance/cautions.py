"""Writes the warnings about the data that the user should read before trusting any result.

These are weaknesses that do not stop a study, such as many cells left out, or RNA that is not
counts. They hold whatever the model, and every report gives them as plain sentences.
"""

import numpy as np

from ...probes.sample import count_batch_sizes
from ...reading.cells import Cells
from ...study.errors import quote_all
from ..asking import AS_COPIES
from ..guards.cells import describe_confounded_labels, find_confounded_labels
from ..neighbours.search import REACH
from ..question.question import Question
from ..unjudged import UnjudgedColumn

# The end of any sentence that begins "If a target was computed from this RNA, ...".
COMPUTED_FROM_RNA = (
    "then this shows how much of that computation the model keeps, and is no independent test of "
    "it."
)
LEAST_SHARE_IN_USE = 0.75  # of the cells that the study does not exclude on purpose
SMALL_DONOR = 50  # test cells


def list_data_cautions(
    cells: Cells, question: Question, unjudged: list[UnjudgedColumn]
) -> list[str]:
    """Lists every warning about the data, as sentences.

    Those about the `unjudged` columns come first. They are columns that the user named, and that
    could not be judged in full.
    """
    cautions = [column.sentence for column in unjudged]
    if question.kind.caution:
        cautions.append(question.kind.caution)
    if question.listed_neighbours:
        count = question.listed_neighbours
        cautions.append(
            f"One model is a graph of {count} neighbours for each cell, where we would use "
            f"{REACH}. To be fair, the biology shown and label transfer of every model were found "
            f"through a graph of its nearest {count}."
        )

    cautions += _warn_of_left_out_cells(cells, question)
    cautions += _warn_of_donors(cells, question)
    cautions += _warn_of_rna(cells)
    cautions += _warn_of_limits(cells, question)
    return cautions


def describe_cells_in_use(cells: Cells, question: Question) -> str:
    """Says how many cells are in use and why not all, as "900 of 1,000; 100 dropped ..."."""
    parts = [f"{len(question.layout.order):,} of {len(cells):,}"]
    for reason, count in question.left_out.items():
        parts.append(f"{count:,} dropped {reason}")
    if question.is_subsampled:
        parts.append("the atlas is subsampled, keeping its rare labels")
    return "; ".join(parts)


def _warn_of_left_out_cells(cells: Cells, question: Question) -> list[str]:
    cautions = []
    copy_count = question.left_out.get(AS_COPIES, 0)
    if copy_count:
        cautions.append(
            f"{copy_count:,} cells are there twice, with identical counts. Each is counted once."
        )

    # Copies have their own warning, so they do not count as left out here.
    used_count = len(cells) - sum(question.left_out.values()) + copy_count
    wanted_count = len(cells) - cells.excluded_count
    if used_count < LEAST_SHARE_IN_USE * wanted_count:
        cautions.append(
            f"Many cells are left out. In use are {describe_cells_in_use(cells, question)}."
        )
    return cautions


def _warn_of_donors(cells: Cells, question: Question) -> list[str]:
    """Warns of small donors, and of labels that have donors to themselves.

    Both matter because cells are compared only within their own donor or batch.
    """
    layout = question.layout
    cautions = []
    if layout.has_donors:
        donor_sizes = count_batch_sizes(layout.batches[layout.test_rows])  # by cell
        if np.median(donor_sizes) < SMALL_DONOR:
            cautions.append(
                f"Most donors have under {SMALL_DONOR} test cells, so a cell's neighbours are "
                "less alike than usual."
            )

    if not question.group_names:
        confounded_labels = find_confounded_labels(cells, layout, question.fewest_cells)
        if confounded_labels:
            cautions.append(
                f"{describe_confounded_labels(confounded_labels, cells)}. "
                "What tells those from the rest is not judged."
            )
    return cautions


def _warn_of_rna(cells: Cells) -> list[str]:
    """Warns if the RNA is not counts of single molecules, or is empty for whole donors."""
    if not cells.has_rna:
        return []

    rna = cells.rna
    cautions = []
    effect_on_programmes = "Gene programmes found in it are fewer and coarser, and favour PCA."
    if rna.why_not_counts:
        cautions.append(
            f"The RNA in {rna.matrix_name} is not counts, and none can be worked back, so it is "
            f"used as it is. {effect_on_programmes} If it was corrected for batches, we cannot "
            "see what that removed, so store the counts."
        )
    elif not rna.has_umis:
        cautions.append(
            f"The RNA in {rna.matrix_name} counts no single molecules, as with reads without UMIs "
            f"or TPM. {effect_on_programmes}"
        )

    empty_donors = _find_donors_without_rna(cells)
    if empty_donors:
        cautions.append(
            f"All cells of {quote_all(empty_donors, 8)} are left out, as {rna.matrix_name} is "
            "empty for them."
        )
    return cautions


def _find_donors_without_rna(cells: Cells) -> list[str]:
    has_genes = cells.rna.has_genes
    if has_genes.all():
        return []

    donors_in_study = set(cells.donors[cells.splits.order].tolist())
    donors_with_rna = set(cells.donors[has_genes].tolist())
    return sorted(donors_in_study - donors_with_rna - {""})


def _warn_of_limits(cells: Cells, question: Question) -> list[str]:
    """Says what the study cannot show for want of donors, of RNA or of independent targets."""
    cautions = []
    if cells.columns["condition"] and not cells.columns["donor"]:
        cautions.append(
            "No donors are named, so a response to the condition cannot be told from a batch "
            "effect."
        )
    if not cells.has_rna:
        cautions.append(
            "The data has no RNA, so what is lost before the first layer that you gave cannot be "
            "seen."
        )
    if question.kind.may_be_a_score:
        cautions.append(
            f"If a target was computed from this RNA, as gene scores are, {COMPUTED_FROM_RNA}"
        )
    return cautions
