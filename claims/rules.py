"""Conditions that several claims share, and that a claim of your own can use."""

from ..evidence.evidence import Evidence
from ..judge.claims import NO_HEAD
from ..judge.conditions import Condition
from ..study.schema import ALL


def nonlinear_depths(evidence: Evidence) -> list[str]:
    return evidence.nonlinear_depths


def at_z(evidence: Evidence) -> list[str]:
    return [evidence.z]


def head_compresses(evidence: Evidence, protein: str, pair_set: str) -> Condition:
    return evidence.gap_ratio("head", evidence.z, protein, pair_set).below(evidence.thresholds.compressed)


def no_probe_beats_head(evidence: Evidence, depth: str, protein: str, pair_set: str) -> Condition:
    linear, mlp = (evidence.compare(probe, "head", depth, protein, pair_set) for probe in ("linear", "mlp"))
    return linear.is_not_better() & mlp.is_not_better()


def at_z_if_published(evidence: Evidence) -> list[str]:
    return [evidence.z] if evidence.method.name == "published" else []


def lacks_head(evidence: Evidence) -> str | None:
    """A stand-in that the study asks for will do."""
    return None if evidence.fitting.has_head else NO_HEAD


def as_the_headline_allows(found: Condition, evidence: Evidence, part: str, protein: str, pair_set: str) -> Condition:
    """Under `calibrated`, a read-out that blames a part holds only where the diagnosis blames it too."""
    if evidence.method.name == "published" or (part == "head" and not evidence.material.has_head):
        return found
    return found & evidence.loses(part, protein, pair_set)


def has_pairs(evidence: Evidence) -> bool:
    return evidence.study.has_pairs


def reports_all_targets(evidence: Evidence) -> bool:
    return ALL in evidence.proteins


def transfers_labels(evidence: Evidence) -> bool:
    return reports_all_targets(evidence) and bool(evidence.study.data.label)
