"""The cautions that apply to this run, as plain text."""

from collections.abc import Iterator

import numpy as np

from ...evidence.readouts import Readout
from ...evidence.steps.shared import pooled
from ...probes.verdicts import Verdict
from ...study.errors import listed
from ..outcome import Outcome

CONTROLS = {"beats_baseline": "RNA principal components", "beats_random_weights": "the untrained model"}
LOW_LEVEL = 0.6
MANY_TIES = 0.25
EXPLAINS_NOTHING = 0.05
NO_FINDING = ("undecided", "not_evaluable")


def cautions(outcome: Outcome) -> list[str]:
    checks = (_scrambled, _controls, _fragile, _level, _ties, _data)
    return [] if outcome.broke else [caution for check in checks for caution in check(outcome)]


def _scrambled(outcome: Outcome) -> Iterator[str]:
    evidence = outcome.evidence
    if not any(finding.claim in ("loss_in_representation", "loss_unlocated") for finding in outcome.findings):
        return
    if evidence.inputs.counts and (share := evidence.plan.rna_explained["share"]) < EXPLAINS_NOTHING:
        yield (
            f"The embedding predicts next to nothing of the RNA ({max(share, 0):.0%} of a leading component at "
            "best). Its rows may not be in the cells' order, which would read as a loss in the representation."
        )
    elif not evidence.inputs.counts:
        yield "The data has no RNA, so nothing checks that the embedding's rows are in the cells' order."


def _controls(outcome: Outcome) -> Iterator[str]:
    beaten = []
    for claim, control in CONTROLS.items():
        at_z = [own for own in outcome.findings if own.claim == claim and own.depth == outcome.evidence.z]
        if refuted := [f"{own.protein} ({own.pair_set})" for own in at_z if own.verdict == Verdict.REFUTED]:
            is_all = len(refuted) == len(outcome.evidence.proteins) * len(outcome.evidence.pair_sets)
            beaten.append(f"{control} for {'any protein' if is_all else ', '.join(refuted)}")
    if beaten:
        yield f"On these pairs, ridge on z is no better than on {', nor than on '.join(beaten)}."


def _fragile(outcome: Outcome) -> Iterator[str]:
    rests: dict[str, list[str]] = {}
    for other in outcome.alternatives:
        for old, new in other.diagnoses if other.kind != "method" else ():
            is_reversed = any(
                (own.protein, own.pair_set) == (old.protein, old.pair_set)
                and {own.verdict, then.verdict} == {"supported", "refuted"}
                for own, then in other.verdicts
            )
            if old.diagnosis not in NO_FINDING or is_reversed:
                change = f"{old.protein} ({old.pair_set}) becomes {new.diagnosis.replace('_', ' ')}"
                rests.setdefault(f"{other.kind} {other.name!r}", []).append(change)
    for left_out in list(rests)[:3]:
        yield f"Without the pairs of {left_out}, {'; '.join(rests[left_out])}."
    if len(rests) > 3:
        yield f"A diagnosis also changes without {', '.join(list(rests)[3:])}; see robustness.md."


def _level(outcome: Outcome) -> Iterator[str]:
    """A head on too small a scale compresses every gap."""
    evidence, low = outcome.evidence, []
    if not (evidence.study.head.predictions and outcome.diagnoses):
        return
    measured = evidence.plan.measured["values"]
    predicted = pooled(evidence.plan.readouts.fits(Readout("head")), len(measured))[0]
    for protein, ours, theirs in zip(evidence.proteins, measured.T, predicted.T, strict=True):
        known = np.isfinite(ours + theirs)
        if theirs[known].sum() < LOW_LEVEL * ours[known].sum():
            low.append(f"{protein} {theirs[known].sum() / ours[known].sum():.0%}")
    if low:
        yield f"The head's mean is far below the measured one ({', '.join(low)}). Is it on the scale of head.scale?"


def _ties(outcome: Outcome) -> Iterator[str]:
    evidence, tied = outcome.evidence, []
    for own in outcome.diagnoses:
        scored = evidence.plan.on_pairs(Readout("head"), evidence.selections[own.pair_set])
        if (share := scored["tied"][evidence.proteins.index(own.protein)]) >= MANY_TIES:
            tied.append(f"{own.protein} ({own.pair_set}) {share:.0%}")
    if tied:
        yield f"The head's predictions tie at the clip in many pairs, which counts as no gap: {', '.join(tied)}."


def _data(outcome: Outcome) -> Iterator[str]:
    inputs, tokens = outcome.evidence.inputs, outcome.evidence.plan.tokens
    donors = inputs.cells["donors"]
    shared = {donor for task in inputs.tasks for donor in np.intersect1d(donors[task["train"]], donors[task["test"]])}
    if shared - {""}:
        yield f"Training and test cells share donors ({listed(sorted(shared - {''}), 4)}), which flatters the fits."
    if not inputs.study.data.donor and inputs.study.split.folds:
        yield "No donor column is named, so training and test cells may share donors."
    missing = [f"{name} in {n:,}" for name, n in zip(inputs.study.proteins, inputs.cells["missing"], strict=True) if n]
    if missing:
        yield f"Cells that lack a protein are left out for it: {', '.join(missing)}."
    if tokens and tokens.absent:
        yield f"The data lacks the marker genes {listed(tokens.absent)}."
