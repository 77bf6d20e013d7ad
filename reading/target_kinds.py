"""The kinds of target. Each owns its transform, its noise and its words."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..probes.arrays import Array
from ..probes.ceiling import counting_variance
from ..probes.targets import clr
from .features import explain_non_antibody


@dataclass(frozen=True)
class TargetKind:
    """Any numbers about the cells, used as they are. `name` tells the kinds apart in the cache's keys."""

    name: str = "numbers"
    singular: ClassVar[str] = "target"
    plural: ClassVar[str] = "targets"
    treatment: ClassVar[str] = "used as they are"
    are_counts: ClassVar[bool] = False
    head_scale: ClassVar[str] = "as_is"  # unless the study says
    # If so, an honest model can give it exactly. If not, a model that does has seen the answer.
    may_come_from_rna: ClassVar[bool] = True
    may_be_a_score: ClassVar[bool] = (
        True  # computed from this same RNA, and so no independent test of a model
    )
    are_labels: ClassVar[bool] = False
    are_programmes: ClassVar[bool] = False
    answers: ClassVar[str] = "proteins"  # what a head predicts, and a model must not have seen
    seen_by: ClassVar[str] = "the proteins (as totalVI is by default)"
    caution: ClassVar[str] = ""  # that goes with every result

    @property
    def is_measured(self) -> bool:
        """Beside the RNA, so that a model's own head may predict it."""
        return not (self.are_labels or self.are_programmes)

    def variation(self, cells: str, target: str) -> str:
        """In words, what a skill is a share of."""
        return f"how {cells} vary in {target}"

    def counted(self, count: int) -> str:
        return f"{count:,} {self.singular if count == 1 else self.plural}"

    def why_set_aside(self, *names: str) -> str:
        """Why a feature with these names is no target; empty if it is one."""
        return ""

    def is_seen(self, values: Array) -> Array:
        """Where a value shows that the target was measured."""
        return np.isfinite(values)

    def transform(self, values: Array) -> Array:
        """From (cells, targets) as stored, to the scale on which they are scored."""
        return values

    def noise(self, counts: Array) -> Array | None:
        """The variance of each transformed value that no model can predict, if that is known."""
        return None

    def unit(self, values: Array) -> float:
        """The squared difference that counts as 1 when targets are weighed against each other."""
        return float(np.nanvar(values))


@dataclass(frozen=True)
class Labels(TargetKind):
    """1 for the cells of a group or label, and 0 for all others."""

    name: str = "labels"
    singular: ClassVar[str] = "label"
    plural: ClassVar[str] = "labels"
    may_be_a_score: ClassVar[bool] = False
    are_labels: ClassVar[bool] = True
    answers: ClassVar[str] = "labels"
    seen_by: ClassVar[str] = "these labels (as scANVI is)"
    caution: ClassVar[str] = (
        "This result is about the labels, not about measured proteins, and labels that were clustered on an embedding "
        "flatter that embedding and its like."
    )

    def variation(self, cells: str, target: str) -> str:
        return f"what tells {cells} apart"

    def unit(self, values: Array) -> float:
        return 1


@dataclass(frozen=True)
class Programmes(TargetKind):
    """Sets of genes that vary together, found in the cells' own RNA."""

    name: str = "programmes"
    singular: ClassVar[str] = "gene programme"
    plural: ClassVar[str] = "gene programmes"
    may_be_a_score: ClassVar[bool] = False
    are_programmes: ClassVar[bool] = True

    def unit(self, values: Array) -> float:
        return 1  # they come weighted


@dataclass(frozen=True)
class AntibodyValues(TargetKind):
    name: str = "antibody values"
    singular: ClassVar[str] = "antibody"
    plural: ClassVar[str] = "antibodies"
    may_come_from_rna: ClassVar[bool] = False
    may_be_a_score: ClassVar[bool] = False

    def why_set_aside(self, *names: str) -> str:
        return explain_non_antibody(*names)

    def is_seen(self, values: Array) -> Array:
        return np.abs(values) > 0  # merged data sets fill in 0 for what was not stained

    def unit(self, values: Array) -> float:
        return 1  # a panel shares one scale


@dataclass(frozen=True)
class AntibodyCounts(AntibodyValues):
    name: str = "antibody counts"
    treatment: ClassVar[str] = "counts, which get CLR"
    are_counts: ClassVar[bool] = True
    head_scale: ClassVar[str] = "counts"

    def transform(self, values: Array) -> Array:
        return clr(values)

    def noise(self, counts: Array) -> Array:
        return counting_variance(counts)
