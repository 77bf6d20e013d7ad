"""Models in order: by biology first, and among those that are level in it, by batch mixing. Nothing is weighted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from ..engine.memo import remembered
from ..measure.catalogue import FIGURES
from ..measure.figures import Figure, Figures, bounds
from ..measure.unjudged import Unjudged
from ..study.schema import Thresholds
from .comparison import Outcome, compare_models, find_margin, read_changes
from .pooling import pool_figures, select_whole

# In turn, each leaves the models that are not behind the best in it: by its margin, or else by any gap that is shown.
BY_LABEL = "shown by label"
TIERS = [
    ("condition_kept", True),
    ("shown", True),
    (BY_LABEL, True),
    ("batch_mixing", True),
    ("shown", False),
    (BY_LABEL, False),
    ("embedding", False),
]
SMALL_COST = 0.05


@dataclass(frozen=True)
class Order:
    """The verdict of a ranking, in one data set or over several."""

    ranks: dict[str, int]  # by model, the best first; models that are level share a rank
    figures: dict[str, Figures]  # by model: those of z in the first pair set, pooled, and the facts about it
    rivals: list[str]  # the models after the first that have no caution
    gaps: Figures  # the first model's "embedding" and "shown", less those of the model that each is `versus`
    costs: Figures  # the clear leads that another model without a caution has over the first
    lead: Figure | None  # the first's gap in "shown" to the next without a caution, if that is shown
    obstacle: Unjudged | None  # a column that was not judged, and could have put another model first


def rank_models(figures: Figures, limits: Thresholds, unjudged: Sequence[Unjudged]) -> Order:
    """Orders the models of a table. Those that have seen the labels count for less, and negative controls come last."""
    contest = _Contest(figures.where(is_final=True), limits)
    controls = [model for model, rows in contest.figures.items() if rows.first(name="negative_control")]
    knowing = [model for model, rows in contest.figures.items() if rows.first(name="has_seen")]
    honest = [model for model in contest.figures if model not in (*controls, *knowing)]

    levels = contest.sort_into_levels(honest)
    for level in contest.sort_into_levels(knowing):
        for model in level:
            levels.insert(contest.count_levels_ahead(model, levels), [model])
    levels += contest.sort_into_levels(controls)

    ranks: dict[str, int] = {}
    for level in levels:
        ranks |= dict.fromkeys(level, len(ranks) + 1)
    first, *others = ranks
    rivals = [model for model in others if model in honest]

    gaps = contest.measure_gaps(first)
    lead = gaps.first(name="shown", versus=rivals[0]) if rivals else None
    return Order(
        ranks=ranks,
        figures=contest.figures,
        rivals=rivals,
        gaps=gaps,
        costs=contest.find_costs(first, rivals),
        lead=lead if lead and lead.low > 0 else None,
        obstacle=contest.find_obstacle(honest, unjudged),
    )


class _Contest:
    """Every model's figures at z, and the tests that tell two models apart."""

    def __init__(self, figures: Figures, limits: Thresholds) -> None:
        self.limits = limits
        self.pooled = pool_figures(figures).group_by("model")

        # The tiers read each data set's first pair set, whatever that is called.
        in_first_sets = Figures()
        for rows in figures.group_by("dataset").values():
            first_set = rows[0].pair_set
            in_first_sets += [row for row in rows if row.pair_set in (first_set, "")]
        self.figures = select_whole(pool_figures(in_first_sets.assign(pair_set=""))).group_by("model")
        self.family = math.comb(len(self.figures), 2)

        # Readers cannot see what a faint column hides from a map. So where `shown` is compared, it has the last word.
        self.tiers = TIERS[:-1] if figures.first(name="shown", is_compared=True) else TIERS

    def sort_into_levels(self, models: list[str]) -> list[list[str]]:
        levels = []
        while models:
            level = [model for model in models if not any(self._is_beaten(model, other) for other in models)] or models
            for name, by_margin in self.tiers:
                level = self._drop_those_behind(level, name, by_margin)
            levels.append(sorted(level, key=lambda model: -bounds(self.figures[model].find("shown"))[0]))
            models = [model for model in models if model not in level]
        return levels

    def count_levels_ahead(self, knowing: str, levels: list[list[str]]) -> int:
        """A model that was given labels or conditions passes another only by showing more within the labels."""
        for count in range(len(levels), 0, -1):
            if not all(self._passes(knowing, other) for other in levels[count - 1]):
                return count
        return 0

    def find_obstacle(self, models: list[str], unjudged: Sequence[Unjudged]) -> Unjudged | None:
        """Finds a column that was not judged, if several models are still level where its figure would have decided."""
        for name, by_margin in TIERS:
            if len(models) < 2:
                break
            key = "label" if name == BY_LABEL else FIGURES[name].judges
            for column in unjudged:
                if column.key == key and column.could_decide:
                    return column
            models = self._drop_those_behind(models, name, by_margin)
        return None

    def measure_gaps(self, first: str) -> Figures:
        gaps = Figures()
        for model, name in product(self.figures, ("embedding", "shown")):
            if model == first:
                gaps.append(Figure(name=name, model=first, versus=first, value=0.0, low=0.0, high=0.0))
            elif gap := self._subtract(first, model, name, self.family):
                gaps.append(gap)
        return gaps

    def find_costs(self, first: str, rivals: list[str]) -> Figures:
        costs = Figures()
        for name in ("shown", "condition_kept", "batch_mixing"):
            gaps = filter(None, (self._subtract(rival, first, name, family=1) for rival in rivals))
            largest = max(gaps, key=lambda gap: gap.value, default=None)
            if largest and largest.low > 0 and (name == "shown" or largest.value > SMALL_COST):
                costs.append(largest)
        return costs

    @remembered
    def _compare(self, old: str, new: str) -> Outcome:
        return compare_models(self.pooled[old], self.pooled[new], self.limits)

    def _is_beaten(self, model: str, other: str) -> bool:
        """Says whether `compare` finds the model worse than the other, and the other no worse than it.

        Such a model is never put ahead. Where each may be worse in something, the tiers say what matters more.
        """
        if model == other or self._compare(other, model).verdict != "worse":
            return False
        return self._compare(model, other).is_no_worse_outright

    def _passes(self, knowing: str, other: str) -> bool:
        if self.figures[other].first(name="has_seen") or self._is_beaten(knowing, other):
            return False
        gain = self._subtract(knowing, other, "shown_among_own_label", self.family)
        return bool(gain and gain.low > 0)

    def _subtract(self, model: str, other: str, name: str, family: int) -> Figure | None:
        ours, theirs = self.figures[model].find(name), self.figures[other].find(name)
        return ours.minus(theirs, family) if ours and theirs else None

    def _drop_those_behind(self, models: list[str], name: str, by_margin: bool) -> list[str]:
        if name == BY_LABEL:
            margin = self.limits.little_loss if by_margin else 0
            left = [model for model in models if not any(self._is_outdone(model, other, margin) for other in models)]
            return left or models

        rows = [row for model in models if (row := self.figures[model].find(name))]
        if len(rows) < len(models):
            return models
        best = max(rows, key=lambda row: row.value)
        margin = find_margin(best, self.limits) if by_margin else 0
        gaps = [best.minus(row, self.family) for row in rows]
        return [gap.versus for gap in gaps if gap.low <= 0 or gap.value <= margin]

    def _is_outdone(self, model: str, other: str, margin: float) -> bool:
        """Says whether it shows less than the other within some label, however rare, and more within none."""
        ours = Figures(row for row in self.figures[model].where(name="shown") if row.label)
        gains = read_changes(self.figures[other], ours, self.limits)
        return any(gain.high < -margin for gain in gains) and not any(gain.low > margin for gain in gains)
