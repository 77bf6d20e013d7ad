"""The pieces that several claims share, and that a claim of your own can use.

First come conditions, which a claim joins with `&`, `|` and `~`. The rest are functions of the
evidence for the markers: `over` takes the values of an argument from one, `only_if` asks whether
the study has the claim, and `needs` asks what the study lacks for it.
"""

from collections.abc import Callable

from ..evidence.evidence import Evidence
from ..judge.claims import NO_HEAD
from ..judge.conditions import Condition, Verdict
from ..study.schema import ALL

# Conditions


def part_loses(part: str, evidence: Evidence, protein: str, pair_set: str) -> Condition:
    """Gives the condition that the "head" or the "encoder" loses some of what it is given."""
    margin = evidence.thresholds.skill_margin
    little = evidence.thresholds.little_loss
    overall = evidence.overall(part, protein, pair_set).above(margin, refuted_below=little)
    among_lookalikes = evidence.share(part, protein, pair_set).above(margin, refuted_below=little)
    return in_either(overall, among_lookalikes)


def in_either(overall: Condition, among_lookalikes: Condition) -> Condition:
    """Gives the condition that there is a loss over all the cells or among the look-alike pairs.

    Where the pairs cannot be evaluated, as when they are too few, all the cells decide.
    """
    if among_lookalikes.verdict == Verdict.NOT_EVALUABLE:
        return overall
    return overall | among_lookalikes


def head_compresses(evidence: Evidence, protein: str, pair_set: str) -> Condition:
    """Gives the condition that the head predicts much smaller gaps than were measured."""
    gap_ratio = evidence.gap_ratio("head", evidence.z, protein, pair_set)
    return gap_ratio.below(evidence.thresholds.compressed)


def no_probe_beats_head(evidence: Evidence, depth: str, protein: str, pair_set: str) -> Condition:
    """Gives the condition that neither ridge regression nor the MLP is better than the head."""
    linear_gain = evidence.compare("linear", "head", depth, protein, pair_set)
    mlp_gain = evidence.compare("mlp", "head", depth, protein, pair_set)
    return linear_gain.is_not_better() & mlp_gain.is_not_better()


# For the marker `over`


def nonlinear_depths(evidence: Evidence) -> list[str]:
    """Lists the depths at which the study runs the MLP and kNN."""
    return evidence.nonlinear_depths


def at_z(evidence: Evidence) -> list[str]:
    """Lists only z, the final embedding."""
    return [evidence.z]


def at_z_if_published(evidence: Evidence) -> list[str]:
    """Lists z under the published method, and otherwise no depth, which leaves the claim out."""
    return [evidence.z] if evidence.method.name == "published" else []


def labels_with(fewest_cells: int) -> Callable[[Evidence], list[str]]:
    """Gives a function that lists the labels with at least this many cells.

    A smaller label has no figure, and would only add a claim that cannot be evaluated.
    """

    def list_labels(evidence: Evidence) -> list[str]:
        return [label for label, size in evidence.label_sizes.items() if size >= fewest_cells]

    return list_labels


# For the markers `only_if` and `needs`


def has_pairs(evidence: Evidence) -> bool:
    """Says whether the study has two groups, between which there can be look-alike pairs."""
    return evidence.study.has_pairs


def has_encoder(evidence: Evidence) -> bool:
    """Says whether anything comes before z, against which a loss could show: RNA or a layer."""
    return evidence.loaded.cells.has_rna or len(evidence.depths) > 1


def has_own_head(evidence: Evidence) -> bool:
    """Says whether the study has predictions of the model's own head, and not of a stand-in."""
    return evidence.inputs.has_head


def reports_all_targets(evidence: Evidence) -> bool:
    """Says whether the study has figures over all its targets together, as an atlas does."""
    return ALL in evidence.proteins


def transfers_labels(evidence: Evidence) -> bool:
    """Says whether the study is of an atlas and names a column of labels."""
    return reports_all_targets(evidence) and bool(evidence.study.data.label)


def lacks_head(evidence: Evidence) -> str | None:
    """Gives the reason if the study has no head, or else None. A stand-in head will do."""
    return None if evidence.fitting.has_head else NO_HEAD
