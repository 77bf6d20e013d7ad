"""All that is said of one model by itself: its budgets, its responses, and where it falls behind plain PCA."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..measure.conditions.in_embedding import NO_RESPONSE, NO_VERDICT
from ..measure.figures import CELLS, DONORS, RNA, Figure, Figures
from ..study.schema import Thresholds
from .comparison import read_changes
from .shares import Budget, read_budgets, read_loss, with_discovery_intervals

WELL_MIXED = 0.7
LITTLE_OF_A_RESPONSE = 0.25
NO_READINGS = {
    NO_RESPONSE: "the RNA shows no response",
    NO_VERDICT: "too few donors or cells have two conditions",
}


@dataclass(frozen=True)
class Assessment:
    """The verdicts on one model in one data set. All but the budgets are of the first pair set."""

    budgets: list[Budget] = field(default_factory=list)  # none for a model with several seeds
    responses: Figures = field(
        default_factory=Figures
    )  # the share of each label's response that is lost
    weak_labels: list[str] = field(
        default_factory=list
    )  # where z shows clearly less than PCA; the worst first
    gain_over_pca: Figure | None = (
        None  # in the biology shown; it reads "more", "less" or "as much"
    )
    keeps_batches_apart: bool = False
    has_seen: str = ""  # the "labels" or "conditions", if it gives them too exactly

    def find_budget(self, protein: str, pair_set: str) -> Budget:
        return next(
            budget
            for budget in self.budgets
            if (budget.protein, budget.pair_set) == (protein, pair_set)
        )


def assess_model(figures: Figures, limits: Thresholds) -> Assessment:
    """Reads one model's rows. A model with several seeds gets a verdict only where they all do."""
    seeds = [_assess_seed(rows, limits) for rows in figures.group_by("seed").values()]
    first = seeds[0]
    if len(seeds) == 1:
        return first
    by_label = zip(*(seed.responses for seed in seeds), strict=True)
    return Assessment(
        responses=Figures(map(_join_responses, by_label)),
        weak_labels=[
            label for label in first.weak_labels if all(label in seed.weak_labels for seed in seeds)
        ],
        keeps_batches_apart=all(seed.keeps_batches_apart for seed in seeds),
        has_seen=max(seed.has_seen for seed in seeds),
    )


def _assess_seed(figures: Figures, limits: Thresholds) -> Assessment:
    in_first_set = figures.where(pair_set=figures[0].pair_set)
    in_z, in_rna = in_first_set.where(is_final=True), in_first_set.where(depth=RNA)
    mixing, seen = in_z.find("batch_mixing"), figures.first(name="has_seen")
    return Assessment(
        budgets=read_budgets(figures, limits),
        responses=_read_responses(in_z.where(name="response_lost"), limits),
        weak_labels=_find_weak_labels(in_z, in_rna, limits),
        gain_over_pca=_read_gain(in_z.find("shown"), in_rna.find("shown")),
        keeps_batches_apart=bool(mixing and mixing.high < WELL_MIXED),
        has_seen=seen.note if seen else "",
    )


def _read_responses(losses: Figures, limits: Thresholds) -> Figures:
    """The donor is the unit, so a response is lost only if it is in the median donor too."""
    median_losses = {(row.label, row.condition): row.value for row in losses.where(among=DONORS)}
    measured = [loss for loss in losses.where(among=CELLS) if loss.reading not in NO_READINGS]
    with_intervals = {
        (loss.label, loss.condition): loss for loss in _set_intervals(measured, limits)
    }

    responses = Figures()
    for row in losses.where(among=CELLS):
        if loss := with_intervals.get((row.label, row.condition)):
            reading = read_loss(loss, limits.little_loss, LITTLE_OF_A_RESPONSE)
            if reading == "loses" and median_losses[row.label, row.condition] <= 0:
                reading = "unsure"
            genes = loss.note if reading == "loses" else ""
            row = replace(loss, reading=reading, note=genes)
        responses.append(row)
    return responses


def _set_intervals(losses: list[Figure], limits: Thresholds) -> list[Figure]:
    """Those of a few labels all hold at once. Those of a screen hold one false discovery rate."""
    if not (losses and losses[0].condition):
        return [loss.with_interval(family=len(losses)) for loss in losses]
    return with_discovery_intervals(losses, [limits.little_loss] * len(losses))


def _join_responses(seeds: tuple[Figure, ...]) -> Figure:
    """The interval spans those of the seeds, and it reads as they all do."""
    joined = replace(
        seeds[0],
        value=float(np.mean([seed.value for seed in seeds])),
        low=min(seed.low for seed in seeds),
        high=max(seed.high for seed in seeds),
    )
    if any(seed.reading != joined.reading for seed in seeds):
        return replace(joined, reading="unsure", note="")
    return joined


def _find_weak_labels(in_z: Figures, in_rna: Figures, limits: Thresholds) -> list[str]:
    within_labels = Figures(row for row in in_z.where(name="shown") if row.label)
    worse = read_changes(in_rna, within_labels, limits).where(reading="worse")
    return [change.label for change in sorted(worse, key=lambda change: change.high)]


def _read_gain(ours: Figure | None, theirs: Figure | None) -> Figure | None:
    if not (ours and theirs):
        return None
    gain = ours.minus(theirs)
    if gain.low > 0:
        return replace(gain, reading="more")
    if gain.high < 0:
        return replace(gain, reading="less")
    return replace(gain, reading="as much")
