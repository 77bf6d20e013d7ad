"""Conditions that several claims share, and that a claim of your own can use."""

from ..evidence.evidence import Evidence
from ..probes.verdicts import Condition


def nonlinear_depths(evidence: Evidence) -> list[str]:
    return evidence.nonlinear_depths


def at_z(evidence: Evidence) -> list[str]:
    return [evidence.z]


def head_compresses(evidence: Evidence, protein: str, pair_set: str) -> Condition:
    return evidence.gap_ratio("head", evidence.z, protein, pair_set).below(evidence.thresholds.compressed)


def no_probe_beats_head(evidence: Evidence, depth: str, protein: str, pair_set: str) -> Condition:
    linear, mlp = (evidence.compare(probe, "head", depth, protein, pair_set) for probe in ("linear", "mlp"))
    return linear.is_not_better() & mlp.is_not_better()
