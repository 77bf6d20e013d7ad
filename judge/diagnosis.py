"""The verdicts on one model by itself, without another to compare it with.

They say where each target's variance is lost (its budget, from `shares.py`), which responses are
lost, and where the model falls behind a plain PCA of the RNA.

A response is how a label's cells differ between conditions, such as treated and control. The
biology shown is the R² with which a cell's neighbours from other batches predict its targets, such
as its proteins. z is the model's final embedding, and a pair set is a named selection of the cells.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ..measure.conditions.in_embedding import NO_RESPONSE, NO_VERDICT
from ..measure.figures import CELLS, DONORS, RNA, Figure, Figures
from ..study.schema import Thresholds
from .comparison import read_changes
from .shares import Budget, add_discovery_intervals, read_budgets, read_loss

WELL_MIXED = 0.7  # of batch mixing, where 1 is as good as chance
LITTLE_OF_A_RESPONSE = 0.25  # a loss that is shown to be below this share reads "little"
# The readings of a response whose loss cannot be measured, and the reason for each.
NO_READINGS = {
    NO_RESPONSE: "the RNA shows no response",
    NO_VERDICT: "too few donors or cells have two conditions",
}


@dataclass(frozen=True)
class Assessment:
    """The verdicts on one model in one data set. All but the budgets are of the first pair set."""

    budgets: list[Budget] = field(default_factory=list)  # none for a model with several seeds
    # The share of each response that is lost, with its reading.
    responses: Figures = field(default_factory=Figures)
    # The labels in which z shows clearly less of the biology than PCA does, the worst first.
    weak_labels: list[str] = field(default_factory=list)
    # The biology shown by z, less that by PCA. It reads "more", "less" or "as much".
    gain_over_pca: Figure | None = None
    keeps_batches_apart: bool = False
    # "labels" or "conditions", if the model gives them so exactly that it must have seen them.
    has_seen: str = ""

    def find_budget(self, protein: str, pair_set: str) -> Budget:
        """Finds the budget of a target in a pair set, which must be there."""
        in_pair_set = [budget for budget in self.budgets if budget.pair_set == pair_set]
        return next(budget for budget in in_pair_set if budget.protein == protein)


def assess_model(figures: Figures, thresholds: Thresholds) -> Assessment:
    """Draws the verdicts from one model's rows in the table of figures.

    A model with several training seeds gets a verdict only where all its seeds do. But it has
    seen the labels or conditions if any seed has.
    """
    seeds = [_assess_seed(rows, thresholds) for rows in figures.group_by("seed").values()]
    if len(seeds) == 1:
        return seeds[0]

    weak_labels = seeds[0].weak_labels
    for seed in seeds[1:]:
        weak_labels = [label for label in weak_labels if label in seed.weak_labels]

    # Every seed has the same responses, in the same order.
    losses_by_response = zip(*(seed.responses for seed in seeds), strict=True)
    return Assessment(
        responses=Figures(_join_seeds(losses) for losses in losses_by_response),
        weak_labels=weak_labels,
        keeps_batches_apart=all(seed.keeps_batches_apart for seed in seeds),
        has_seen=max(seed.has_seen for seed in seeds),
    )


def _assess_seed(figures: Figures, thresholds: Thresholds) -> Assessment:
    in_first_set = figures.where(pair_set=figures[0].pair_set)
    in_z = in_first_set.where(is_final=True)
    in_pca = in_first_set.where(depth=RNA)  # the RNA's neighbours are those of its PCA

    batch_mixing = in_z.find("batch_mixing")
    seen = figures.first(name="has_seen")
    return Assessment(
        budgets=read_budgets(figures, thresholds),
        responses=_read_responses(in_z.where(name="response_lost"), thresholds),
        weak_labels=_find_weak_labels(in_z, in_pca, thresholds),
        gain_over_pca=_read_gain(in_z.find("shown"), in_pca.find("shown")),
        keeps_batches_apart=bool(batch_mixing and batch_mixing.high < WELL_MIXED),
        has_seen=seen.note if seen else "",
    )


def _read_responses(losses: Figures, thresholds: Thresholds) -> Figures:
    """Gives each response's loss its interval and reading.

    A response that was measured has two rows: its loss over all cells, and that in the median
    donor. The donor is the unit of replication, so it reads "loses" only if that donor loses some
    too. Only such a row keeps its note, which names the genes that are erased.
    """
    overall_losses = losses.where(among=CELLS)
    median_losses = {(row.label, row.condition): row.value for row in losses.where(among=DONORS)}

    measured = [loss for loss in overall_losses if loss.reading not in NO_READINGS]
    measured = _add_intervals(measured, thresholds)
    measured_by_key = {(loss.label, loss.condition): loss for loss in measured}

    responses = Figures()
    for row in overall_losses:
        key = (row.label, row.condition)
        if key not in measured_by_key:
            responses.append(row)
            continue

        loss = measured_by_key[key]
        reading = read_loss(loss, margin=thresholds.little_loss, little=LITTLE_OF_A_RESPONSE)
        if reading == "loses" and median_losses[key] <= 0:
            reading = "unsure"
        genes = loss.note if reading == "loses" else ""
        responses.append(replace(loss, reading=reading, note=genes))
    return responses


def _add_intervals(losses: list[Figure], thresholds: Thresholds) -> list[Figure]:
    """Gives the responses' losses intervals that allow for their number.

    Those of a few labels all hold at once. A screen has too many perturbations for that, so its
    intervals control the false discovery rate instead.
    """
    is_screen = losses and losses[0].condition
    if is_screen:
        return add_discovery_intervals(losses, margins=[thresholds.little_loss] * len(losses))
    return [loss.with_interval(family=len(losses)) for loss in losses]


def _join_seeds(losses: tuple[Figure, ...]) -> Figure:
    """Joins the seeds' losses of one response.

    The interval spans all of theirs. The result reads as they all do, or else "unsure".
    """
    joined = replace(
        losses[0],
        value=float(np.mean([loss.value for loss in losses])),
        low=min(loss.low for loss in losses),
        high=max(loss.high for loss in losses),
    )
    if any(loss.reading != joined.reading for loss in losses):
        return replace(joined, reading="unsure", note="")
    return joined


def _find_weak_labels(in_z: Figures, in_pca: Figures, thresholds: Thresholds) -> list[str]:
    """Finds the labels in which z shows less than PCA, by the rule that compares two models."""
    shown_within_labels = Figures(row for row in in_z.where(name="shown") if row.label)
    changes = read_changes(old=in_pca, new=shown_within_labels, thresholds=thresholds)
    worst_first = sorted(changes.where(reading="worse"), key=lambda change: change.high)
    return [change.label for change in worst_first]


def _read_gain(figure: Figure | None, baseline: Figure | None) -> Figure | None:
    """Gives the paired difference from the baseline, read by the sign of its interval."""
    if not (figure and baseline):
        return None

    gain = figure.minus(baseline)
    if gain.low > 0:
        return replace(gain, reading="more")
    if gain.high < 0:
        return replace(gain, reading="less")
    return replace(gain, reading="as much")
