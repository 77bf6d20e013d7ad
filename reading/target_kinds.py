"""The kinds of target on which an embedding can be judged.

A target is a number for each cell that an embedding should keep: an antibody, a gene programme,
membership of a label, or any other column. Each kind says how its values are transformed, how
noisy they are, and in which words a report speaks of them.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..probes.arrays import Array
from ..probes.ceiling import estimate_counting_variance
from ..probes.targets import compute_clr
from .features import explain_non_antibody


@dataclass(frozen=True)
class TargetKind:
    """Any numbers about the cells, used as they are. The other kinds derive from this one."""

    # Tells the kinds apart in the cache's keys.
    name: str = "numbers"

    are_counts: ClassVar[bool] = False
    are_labels: ClassVar[bool] = False
    are_programmes: ClassVar[bool] = False

    # The scale on which a head's predictions are taken to be, unless the study declares one.
    head_scale: ClassVar[str] = "as_is"

    # If a target may come from the RNA, an honest model can reproduce it exactly. If it cannot, a
    # model that reproduces it exactly must have seen the answer.
    may_come_from_rna: ClassVar[bool] = True

    # A score that was computed from this same RNA is no independent test of a model.
    may_be_a_score: ClassVar[bool] = True

    # The rest is wording for messages and reports.
    singular: ClassVar[str] = "target"
    plural: ClassVar[str] = "targets"
    treatment: ClassVar[str] = "used as they are"
    answers: ClassVar[str] = "proteins"  # what a head predicts, and a model must not have seen
    seen_by: ClassVar[str] = "the proteins (as totalVI is by default)"  # follows "it was given"
    caution: ClassVar[str] = ""  # goes with every result

    @property
    def is_measured(self) -> bool:
        """Says whether the targets exist beside the RNA, so that a head may predict them."""
        return not (self.are_labels or self.are_programmes)

    def describe_variation(self, cells: str, target: str) -> str:
        """Describes the variation of which a reported R² is a share."""
        return f"how {cells} vary in {target}"

    def describe_count(self, count: int) -> str:
        """Puts a number of these targets in words, such as "12 antibodies"."""
        noun = self.singular if count == 1 else self.plural
        return f"{count:,} {noun}"

    def explain_exclusion(self, *names: str) -> str:
        """Says why a feature with these names is no target, or gives "" if it is one."""
        return ""

    def is_detected(self, values: Array) -> Array:
        """Marks the values which show that their target was measured in that cell."""
        return np.isfinite(values)

    def transform(self, values: Array) -> Array:
        """Takes stored values, (cells, targets), to the scale on which they are scored."""
        return values

    def estimate_noise(self, counts: Array) -> Array | None:
        """Gives the variance of each transformed value that no model can predict, if known."""
        return None

    def compute_unit(self, values: Array) -> float:
        """Gives the squared difference that counts as 1 when targets are pooled.

        Arbitrary numbers share no scale, so each target is measured against its own variance.
        """
        return float(np.nanvar(values))


@dataclass(frozen=True)
class Labels(TargetKind):
    """Indicators: 1 for the cells of a group or label, and 0 for all others."""

    name: str = "labels"
    are_labels: ClassVar[bool] = True
    may_be_a_score: ClassVar[bool] = False

    singular: ClassVar[str] = "label"
    plural: ClassVar[str] = "labels"
    answers: ClassVar[str] = "labels"
    seen_by: ClassVar[str] = "these labels (as scANVI is)"
    caution: ClassVar[str] = (
        "Between labels, this result is about the labels themselves, and not about measured "
        "proteins. If the labels came from clustering an embedding, they favour that embedding "
        "and others like it."
    )

    def describe_variation(self, cells: str, target: str) -> str:
        return f"what tells {cells} apart"

    def compute_unit(self, values: Array) -> float:
        return 1


@dataclass(frozen=True)
class Programmes(TargetKind):
    """Scores of gene programmes: sets of genes that vary together in the cells' own RNA."""

    name: str = "programmes"
    are_programmes: ClassVar[bool] = True
    may_be_a_score: ClassVar[bool] = False

    singular: ClassVar[str] = "gene programme"
    plural: ClassVar[str] = "gene programmes"

    def compute_unit(self, values: Array) -> float:
        return 1  # the scores were weighted when the programmes were found


@dataclass(frozen=True)
class AntibodyValues(TargetKind):
    """Antibodies that the user has already normalised."""

    name: str = "antibody values"
    may_come_from_rna: ClassVar[bool] = False
    may_be_a_score: ClassVar[bool] = False

    singular: ClassVar[str] = "antibody"
    plural: ClassVar[str] = "antibodies"

    def explain_exclusion(self, *names: str) -> str:
        return explain_non_antibody(*names)

    def is_detected(self, values: Array) -> Array:
        return np.abs(values) > 0  # merged data sets fill in 0 for what was not stained

    def compute_unit(self, values: Array) -> float:
        return 1  # the antibodies of a panel share one scale


@dataclass(frozen=True)
class AntibodyCounts(AntibodyValues):
    """Raw antibody counts, which are scored as centred log ratios (CLR) within each cell."""

    name: str = "antibody counts"
    are_counts: ClassVar[bool] = True
    head_scale: ClassVar[str] = "counts"

    treatment: ClassVar[str] = "counts, which get CLR"

    def transform(self, values: Array) -> Array:
        return compute_clr(values)

    def estimate_noise(self, counts: Array) -> Array:
        return estimate_counting_variance(counts)
