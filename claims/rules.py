"""Conditions that several claims share, and that a claim of your own can use."""

from collections.abc import Callable

from ..evidence.evidence import Evidence
from ..judge.claims import NO_HEAD
from ..judge.conditions import Condition, Verdict
from ..study.schema import ALL


def nonlinear_depths(evidence: Evidence) -> list[str]:
    return evidence.nonlinear_depths


def at_z(evidence: Evidence) -> list[str]:
    return [evidence.z]


def head_compresses(evidence: Evidence, protein: str, pair_set: str) -> Condition:
    return evidence.gap_ratio("head", evidence.z, protein, pair_set).below(
        evidence.thresholds.compressed
    )


def no_probe_beats_head(evidence: Evidence, depth: str, protein: str, pair_set: str) -> Condition:
    linear, mlp = (
        evidence.compare(probe, "head", depth, protein, pair_set) for probe in ("linear", "mlp")
    )
    return linear.is_not_better() & mlp.is_not_better()


def at_z_if_published(evidence: Evidence) -> list[str]:
    return [evidence.z] if evidence.method.name == "published" else []


def lacks_head(evidence: Evidence) -> str | None:
    """A stand-in that the study asks for will do."""
    return None if evidence.fitting.has_head else NO_HEAD


def in_either(overall: Condition, among_lookalikes: Condition) -> Condition:
    """A loss counts over all the cells or among the look-alikes. Where those are too few, all the cells decide."""
    return (
        overall if among_lookalikes.verdict == Verdict.NOT_EVALUABLE else overall | among_lookalikes
    )


def part_loses(part: str, evidence: Evidence, protein: str, pair_set: str) -> Condition:
    """The "head" or the "encoder" loses a part of what it is given."""
    margin, little = evidence.thresholds.skill_margin, evidence.thresholds.little_loss
    overall = evidence.overall(part, protein, pair_set).above(margin, refuted_below=little)
    among_lookalikes = evidence.share(part, protein, pair_set).above(margin, refuted_below=little)
    return in_either(overall, among_lookalikes)


def has_encoder(evidence: Evidence) -> bool:
    """Without RNA, nothing comes before the first depth."""
    return evidence.loaded.cells.has_rna or len(evidence.depths) > 1


def has_pairs(evidence: Evidence) -> bool:
    return evidence.study.has_pairs


def reports_all_targets(evidence: Evidence) -> bool:
    return ALL in evidence.proteins


def transfers_labels(evidence: Evidence) -> bool:
    return reports_all_targets(evidence) and bool(evidence.study.data.label)


def labels_with(fewest_cells: int) -> Callable[[Evidence], list[str]]:
    """For `over`: a label with fewer cells has no figure, and would only add a claim that cannot be evaluated."""
    return lambda evidence: [
        label for label, cells in evidence.label_sizes.items() if cells >= fewest_cells
    ]
