"""The two methods of judging read-outs: "published", and the stricter "calibrated".

A read-out, such as ridge regression or the model's own head, predicts proteins from a layer of the
model. It is scored on look-alikes, which are pairs of neighbouring cells from different groups. A
pair's gap is the difference between its two cells in a protein. There are two scores:

- the gap ratio is the median predicted gap over the median measured one, both unsigned;
- the skill is the R² of the predicted gaps.

"published" follows the study from which these scores come, so that its results can be reproduced.
"calibrated" is the default. docs/source-study.md describes both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..measure.pairs import MOST_PAIRS
from ..probes.intervals import (
    Interval,
    Statistic,
    compute_calibrated_interval,
    compute_published_interval,
)
from ..study.schema import Study, Thresholds
from .conditions import Condition, Estimate, Verdict


@dataclass(frozen=True)
class Comparison:
    """One read-out's scores less another's, on the same pairs of cells."""

    gap_ratio: Estimate
    skill: Estimate
    method: "Method"
    margins: Thresholds
    is_on_random_pairs: bool = False  # and not on look-alikes

    def is_better(self) -> Condition:
        """Makes the condition that the first read-out is better than the second."""
        return self.method.is_better(self)

    def is_not_better(self) -> Condition:
        """Makes the condition that the first read-out is no better than the second."""
        return self.method.is_not_better(self)


class Method(ABC):
    """Every choice in which the two methods differ."""

    name: str
    # A search for a hyperparameter goes past the edge of its grid, as long as the loss falls.
    extends_grids: bool
    # The order rate, which is how often a classifier puts a pair's cells in the right order, is
    # judged by its value and not by its interval.
    reads_order_by_point: bool
    # A protein gets a verdict only if the look-alikes are shown to differ in it.
    needs_groups_to_differ: bool
    # Both cells of a pair are of the same donor.
    pairs_within_donors: bool
    # Look-alikes that are mostly doublets give no verdict.
    rejects_doublets: bool
    # Two embeddings or layers are compared on random pairs, because the look-alikes that one of
    # them chose are the hardest pairs for that one.
    compares_on_random_pairs: bool
    # More pairs than these are subsampled. None sets no limit.
    most_pairs: int | None

    @abstractmethod
    def compute_interval(self, statistic: Statistic) -> Interval:
        """Computes the 95% interval of one figure by itself."""

    @abstractmethod
    def compute_verdict_interval(
        self, statistic: Statistic, critical: Callable[[], float]
    ) -> Interval:
        """Computes the interval by which a claim judges a figure.

        `critical` gives the critical value with which all the claim's intervals hold at once. It
        is a function because that is costly to compute, and only one method needs it.
        """

    @abstractmethod
    def is_better(self, gain: Comparison) -> Condition:
        """Makes the condition that one read-out is better than another."""

    def is_not_better(self, gain: Comparison) -> Condition:
        """Makes the condition that one read-out is no better than another."""
        return ~self.is_better(gain)

    def count_head_seeds(self, study: Study) -> int:
        """Gives the number of seeds with which a stand-in for the model's head is trained."""
        return study.probes.seeds


class Calibrated(Method):
    """The default method, whose intervals are simultaneous and whose gains must pass a margin."""

    name = "calibrated"
    extends_grids = True
    reads_order_by_point = False
    needs_groups_to_differ = True
    pairs_within_donors = True
    rejects_doublets = True
    compares_on_random_pairs = True
    most_pairs = MOST_PAIRS

    def compute_interval(self, statistic: Statistic) -> Interval:
        return compute_calibrated_interval(statistic)

    def compute_verdict_interval(
        self, statistic: Statistic, critical: Callable[[], float]
    ) -> Interval:
        return compute_calibrated_interval(statistic, critical())

    def is_better(self, gain: Comparison) -> Condition:
        has_more_skill = gain.skill.above(gain.margins.skill_margin)
        if gain.is_on_random_pairs:
            # Any fair read-out predicts the gaps of random pairs at about their full size, so the
            # gap ratio tells nothing there.
            return has_more_skill

        # The gap ratio alone would reward noise.
        has_larger_gaps = gain.gap_ratio.above(gain.margins.gap_margin)
        return has_larger_gaps & has_more_skill


class Published(Method):
    """The source study's own method, with pointwise intervals and no margins."""

    name = "published"
    extends_grids = False
    reads_order_by_point = True
    needs_groups_to_differ = False
    pairs_within_donors = False
    rejects_doublets = False
    compares_on_random_pairs = False
    most_pairs = None

    def compute_interval(self, statistic: Statistic) -> Interval:
        return compute_published_interval(statistic)

    def compute_verdict_interval(
        self, statistic: Statistic, critical: Callable[[], float]
    ) -> Interval:
        return compute_published_interval(statistic)

    def is_better(self, gain: Comparison) -> Condition:
        return gain.gap_ratio.above(0)

    def is_not_better(self, gain: Comparison) -> Condition:
        """Takes an interval around 0 for the absence of a gain, as the source study does."""
        has_no_gain = ~self.is_better(gain)
        if has_no_gain.verdict == Verdict.INCONCLUSIVE:
            return replace(has_no_gain, verdict=Verdict.SUPPORTED)
        return has_no_gain

    def count_head_seeds(self, study: Study) -> int:
        return 1 if study.head.recipe == "source" else study.probes.seeds


METHODS: dict[str, Method] = {method.name: method for method in (Calibrated(), Published())}
