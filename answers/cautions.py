"""What a reader must know before trusting this run's answer, as plain text."""

from collections.abc import Iterator

import numpy as np

from ..inputs.inputs import Inputs
from ..probes.sample import batch_sizes
from ..results.answer import Answer
from ..results.sentences import COMPUTED_FROM_RNA, percent, points
from .cells import OddCells
from .levels import layout_of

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


def cautions(inputs: Inputs, odd: OddCells, answer: Answer) -> list[str]:
    return [*_fragile(answer), *_odd_cells(odd, answer), *_data(inputs, answer)]


def _odd_cells(odd: OddCells, answer: Answer) -> Iterator[str]:
    share, mixed = odd.share_of_mixing(), answer.mixing_of(answer.setup.pair_sets[0]).get(answer.setup.z)
    if share > MUCH_OF_MIXING and mixed and points(mixed.value):
        counts = {
            "like doublets": odd.is_doublet[odd.tested].sum(),
            "mislabelled": odd.is_mislabelled[odd.tested].sum(),
        }
        cells = " and ".join(f"{count:,} that look {how}" for how, count in counts.items() if count)
        yield (
            f"A few cells explain {percent(share)} of the mixing: {cells}. The table of cells marks them. "
            "If they are what they seem, leave them out with data.exclude."
        )


def _fragile(answer: Answer) -> Iterator[str]:
    """Of the first pair set. A finding that only turns unsure, or unanswerable, for want of pairs is no surprise."""
    changes: dict[str, list[str]] = {}
    for budget in answer.budgets:
        if budget.pair_set == answer.setup.pair_sets[0] and budget.diagnosis in FINDINGS:
            for left_out, diagnosis in budget.rests_on.items():
                if budget.contradicts(diagnosis):
                    name = answer.setup.display_names[budget.protein]
                    changes.setdefault(left_out, []).append(f"for {name} {BECOMES[diagnosis]}")
    for left_out in list(changes)[:3]:
        yield f"Without the cells of {left_out}, {'; '.join(changes[left_out][:4])}."


def _data(inputs: Inputs, answer: Answer) -> Iterator[str]:
    study = inputs.study
    if len(inputs.used) < MOST_CELLS * (len(inputs.cells) - inputs.data.dataset.read("excluded")):
        yield f"Many cells are left out. In use are {answer.setup.choices['Cells']}."
    layout = layout_of(inputs).result
    batches = layout.batches[layout.tested]
    if answer.mixing_shares and inputs.has_donors and np.median(batch_sizes(batches)) < SMALL_DONOR:
        yield f"Most donors have under {SMALL_DONOR} test cells. Neighbours are then less alike, so mixing reads high."
    if inputs.constant_depths:
        yield f"Layer {', '.join(inputs.constant_depths)} is the same for every cell, and is left out."
    if not inputs.data.has_rna:
        yield "The data has no RNA, so what is lost before the first layer that you gave cannot be seen."
    if inputs.data.kind.may_be_a_score and not all(budget.is_from_rna for budget in answer.budgets):
        yield f"If a target was computed from this RNA, as gene scores are, {COMPUTED_FROM_RNA}"
    counts = zip(study.proteins, inputs.proteins.result.missing, strict=True)
    if missing := [f"{answer.setup.display_names[name]} in {count:,}" for name, count in counts if count]:
        yield f"Cells that lack a protein are left out for it: {', '.join(missing)}."
