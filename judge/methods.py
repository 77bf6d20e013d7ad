"""The two ways of reading the same figures. docs/method.md describes both."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..measure.pairs import MOST_PAIRS
from ..probes.intervals import Interval, Statistic, calibrated_interval, published_interval
from ..study.schema import Study, Thresholds
from .conditions import Condition, Estimate, Verdict


class Method(ABC):
    name: str
    extends_grids: bool  # goes past the edge of a grid of settings while the loss falls
    reads_order_by_point: bool
    needs_groups_to_differ: bool
    pairs_within_donors: bool
    heeds_doublets: bool
    pits_on_random_pairs: (
        bool  # two embeddings or depths, as pairs that one of them chose are hardest for that one
    )
    most_pairs: int | None  # beyond these, they are thinned

    @abstractmethod
    def interval(self, statistic: Statistic) -> Interval:
        """Of one figure by itself."""

    @abstractmethod
    def verdict_interval(self, statistic: Statistic, critical: Callable[[], float]) -> Interval:
        """Of a figure in a claim. `critical` gives the critical value of its family, at the cost of computing it."""

    @abstractmethod
    def is_better(self, gain: "Comparison") -> Condition: ...

    def is_not_better(self, gain: "Comparison") -> Condition:
        return ~self.is_better(gain)

    def head_seeds(self, study: Study) -> int:
        return study.probes.seeds


class Calibrated(Method):
    name = "calibrated"
    extends_grids = True
    reads_order_by_point = False
    needs_groups_to_differ = True
    pairs_within_donors = True
    heeds_doublets = True
    pits_on_random_pairs = True
    most_pairs = MOST_PAIRS

    def interval(self, statistic: Statistic) -> Interval:
        return calibrated_interval(statistic)

    def verdict_interval(self, statistic: Statistic, critical: Callable[[], float]) -> Interval:
        return calibrated_interval(statistic, critical())

    def is_better(self, gain: "Comparison") -> Condition:
        by_skill = gain.skill.above(gain.margins.skill_margin)
        if gain.is_on_random_pairs:  # whose gaps any fair read-out has about in full
            return by_skill
        return (
            gain.gap_ratio.above(gain.margins.gap_margin) & by_skill
        )  # the gap ratio alone rewards noise


class Published(Method):
    name = "published"
    extends_grids = False
    reads_order_by_point = True
    needs_groups_to_differ = False
    pairs_within_donors = False
    heeds_doublets = False
    pits_on_random_pairs = False
    most_pairs = None

    def interval(self, statistic: Statistic) -> Interval:
        return published_interval(statistic)

    def verdict_interval(self, statistic: Statistic, critical: Callable[[], float]) -> Interval:
        return published_interval(statistic)

    def is_better(self, gain: "Comparison") -> Condition:
        return gain.gap_ratio.above(0)

    def is_not_better(self, gain: "Comparison") -> Condition:
        """An interval around 0 is taken for the absence of a gain."""
        absent = ~self.is_better(gain)
        return (
            replace(absent, verdict=Verdict.SUPPORTED)
            if absent.verdict == Verdict.INCONCLUSIVE
            else absent
        )

    def head_seeds(self, study: Study) -> int:
        return 1 if study.head.recipe == "source" else study.probes.seeds


METHODS: dict[str, Method] = {method.name: method for method in (Calibrated(), Published())}


@dataclass(frozen=True)
class Comparison:
    """One read-out minus another on the same pairs, in gap ratio and in skill."""

    gap_ratio: Estimate
    skill: Estimate
    method: Method
    margins: Thresholds
    is_on_random_pairs: bool = False

    def is_better(self) -> Condition:
        return self.method.is_better(self)

    def is_not_better(self) -> Condition:
        return self.method.is_not_better(self)
