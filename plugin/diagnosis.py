"""Where each protein's gap is lost, read off the verdicts and nothing else."""

from collections.abc import Mapping

from ..evidence.evidence import Evidence
from ..probes.verdicts import Verdict
from .findings import Diagnosis, Finding, Key

# The first claim that is supported at z gives the diagnosis.
DIAGNOSES = {
    "loss_in_head": "head",
    "mlp_beats_head": "head_nonlinear",
    "loss_in_representation": "representation",
    "head_inaccurate": "head_inaccurate",
    "no_loss": "no_loss",
    "loss_unlocated": "unlocated",
}
Found = Mapping[Key, Finding]


def diagnose(found: Found, evidence: Evidence) -> list[Diagnosis]:
    """A protein has none where a claim that could decide it was not run."""
    cases = [(protein, pair_set) for pair_set in evidence.pair_sets for protein in evidence.proteins]
    return [own for case in cases if (own := _diagnose(found, evidence, *case))]


def _diagnose(found: Found, evidence: Evidence, protein: str, pair_set: str) -> Diagnosis | None:
    def verdicts(claim: str, depths: list[str]) -> list[Verdict | None]:
        keys = [Key(claim, None, depth, protein, pair_set) for depth in depths]
        return [found[key].verdict if key in found else None for key in keys]

    name = "undecided"
    for claim, diagnosis in DIAGNOSES.items():
        if not (finding := found.get(Key(claim, None, evidence.z, protein, pair_set))):
            return None
        if finding.verdict == Verdict.NOT_EVALUABLE:
            name, detail = "not_evaluable", f"{finding.reason[0].upper()}{finding.reason[1:]}."
            break
        if finding.verdict == Verdict.SUPPORTED:
            name, detail = diagnosis, DETAILS[diagnosis].format(compressed=evidence.thresholds.compressed)
            break
    else:
        located = ("loss_in_head", "loss_in_representation")
        refuted = [claim for claim in located if verdicts(claim, [evidence.z]) == [Verdict.REFUTED]]
        detail = "No rule is supported" + (f" (refuted: {', '.join(refuted)})." if refuted else ".")
    if name == "head_nonlinear":
        linear_fails = verdicts("loss_in_head", [evidence.z]) == [Verdict.REFUTED]
        detail += " The rule for a linear read-out is " + ("refuted." if linear_fails else "inconclusive.")
    if name == "representation":
        depths = evidence.nonlinear_depths
        detail += " " + _where(
            depths, verdicts("depth_keeps_gap", depths[:-1]), verdicts("loss_in_representation", depths)
        )
    return Diagnosis(protein=protein, pair_set=pair_set, diagnosis=name, detail=detail)


DETAILS = {
    "head": "A linear probe on z keeps a gap that the head loses.",
    "head_nonlinear": "An MLP on z keeps a gap that the head loses.",
    "representation": "No probe on z beats the head, and the groups' order in a pair is near chance.",
    "head_inaccurate": "A probe on z predicts the gaps more accurately than the head.",
    "no_loss": "The head keeps over {compressed:.0%} of the gap.",
    "unlocated": "The head compresses the gap, and no probe on z does better.",
}


def _where(depths: list[str], keeps: list[Verdict | None], lost: list[Verdict | None]) -> str:
    if not keeps or None in keeps or None in lost:
        return "No earlier depth was read." if not keeps else "A run over all depths says where it is lost."
    if Verdict.SUPPORTED not in keeps:
        return "No depth kept it." if set(keeps) == {Verdict.REFUTED} else "No depth is shown to keep it."
    last = max(place for place, verdict in enumerate(keeps) if verdict == Verdict.SUPPORTED)
    gone = lost.index(Verdict.SUPPORTED, last + 1)
    return f"It is lost between depths {depths[last]} and {depths[gone]}."
