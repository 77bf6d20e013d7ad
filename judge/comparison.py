"""The one rule by which `compare`, the CI gate, the claims and `rank` tell two models apart.

A figure is one statistic of a model, such as label transfer. Each has a margin, below which a
difference does not matter, and a priority (see `Priority`; a smaller number comes first).

A model leads another in a figure if the paired 95% interval of their difference lies wholly beyond
the margin. A new model is worse if it trails in any figure, unless it leads in one of an earlier
priority, which outweighs that loss. It is better if it is not worse and leads in some figure.

A model that gives the labels or the conditions far more exactly than the RNA does is said to have
seen them. Its leads in whatever that knowledge would win do not count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ..measure.catalogue import AMONG_OWN_LABEL, FIGURES
from ..measure.figures import READABLE, RNA, Figure, Figures, Priority
from ..measure.unjudged import UnjudgedColumn
from ..study.schema import Thresholds
from .pooling import WHOLE, borrow_seed_spread, select_whole

# By the column that a model has seen: the figures in which it could lead by merely repeating that.
WON_BY_SEEING = {
    "labels": (Priority.BIOLOGY, Priority.LABELS, Priority.NAMED, Priority.NONE),
    "conditions": (Priority.RESPONSE, Priority.BIOLOGY, Priority.NAMED, Priority.NONE),
}


@dataclass(frozen=True)
class Outcome:
    """The paired differences of two models, new less old, and the verdict that follows.

    Each difference reads "worse", "not worse", "better" or "undecided". A loss reads "outweighed"
    instead if a lead in another figure makes up for it.
    """

    # With several data sets, their mean comes first, and all share one error rate.
    changes: Figures
    thresholds: Thresholds
    # By "old" or "new": the "labels" or "conditions" that this model has seen, and the other not.
    seen_columns: dict[str, str]
    is_incomplete: bool  # a column was not judged, in which the new model could be worse

    @property
    def verdict(self) -> str:
        """The verdict on the new model. One that is worse in any single data set is worse."""
        if self.changes.first(reading="worse"):
            return "worse"
        if self.is_incomplete:
            return "undecided"

        verdict = join_changes(select_whole(self.changes), self.thresholds)
        if verdict == "better" and "new" in self.seen_columns:
            # If it were accepted as the new baseline, no honest model could be held against it.
            return "not worse"
        return verdict


def compare_models(
    old: Figures,
    new: Figures,
    thresholds: Thresholds,
    unjudged: Sequence[UnjudgedColumn] = (),
    studies: int = 1,
) -> Outcome:
    """Compares two models in every figure that both have.

    Each model's rows are of one layer, with its seeds pooled. `unjudged` are the study's columns
    for which no figure could be measured. A loss in any data set fails a build, so the intervals
    are corrected for the number of data sets, and for that of the `studies` in the same run.
    """
    new_by_dataset = new.group_by("dataset")
    # Several data sets come with their mean, which is not counted as one more.
    dataset_count = max(len(new_by_dataset) - 1, 1)

    changes = Figures()
    seen = {}
    for dataset, new_rows in new_by_dataset.items():
        old_rows = old.where(dataset=dataset)
        seen_in_dataset = _find_seen_columns(old_rows, new_rows)
        seen |= seen_in_dataset

        compared = new_rows.where(is_compared=True)
        if "labels" not in seen_in_dataset.values():
            compared = Figures(row for row in compared if row.name != AMONG_OWN_LABEL)
        if dataset == WHOLE and dataset_count > 1:
            compared = compared.where(label="")  # each data set has its own labels

        differences = read_changes(old_rows, compared, thresholds, repeats=dataset_count * studies)
        for in_pair_set in differences.group_by("pair_set").values():
            discounted = _discount_leads(in_pair_set, seen_in_dataset)
            changes += _outweigh_losses(discounted, thresholds)

    is_incomplete = any(column.could_decide for column in unjudged)
    return Outcome(changes, thresholds, seen, is_incomplete)


def read_changes(old: Figures, new: Figures, thresholds: Thresholds, repeats: int = 1) -> Figures:
    """Subtracts each old figure from its match in `new`, and gives the difference its reading.

    The few main figures, which are of all cells and targets, each get a 95% interval. The many
    others are one family, whose intervals all hold at once. `repeats` is the number of such
    comparisons, this one included, that must hold at once.
    """
    # Only a row with buckets, which hold its cells' influences, can be paired.
    old_by_key = {row.key: row for row in old if row.buckets}
    matched = [row for row in new if row.key in old_by_key]
    minor_count = sum(_is_minor(row) for row in matched)

    changes = Figures()
    for row in matched:
        family = repeats * minor_count if _is_minor(row) else repeats
        changes.append(_compare_figure(old_by_key[row.key], row, family, thresholds))
    return changes


def join_changes(changes: Figures, thresholds: Thresholds) -> str:
    """Joins the readings of several differences into one verdict.

    The figures of a single label can only make it "worse". They cannot leave it "undecided",
    because some label is always too small to tell.
    """
    if changes.first(reading="worse"):
        return "worse"

    overall = changes.where(label="")
    undecided = overall.where(reading="undecided")
    leads = find_leads(overall)
    if not leads:
        return "undecided" if undecided else "not worse"

    # A loss that is likely, though not shown, stands in the way if the lead would not outweigh it.
    for change in undecided:
        comes_first = change.is_asked_by_name or change.priority < leads[0].priority
        if comes_first and orient_as_gain(change).value < -find_margin(change, thresholds):
            return "undecided"
    return "better"


def find_first_difference(old: Figures, new: Figures, thresholds: Thresholds) -> Figure | None:
    """Finds the shallowest layer at which two models are shown to differ.

    They are compared in how well a regression on the layer predicts each compared target. Each
    model is given with all its rows, of one seed and data set. There is no answer unless both
    have the same layers, and more than one.
    """
    compared_keys = {row.key for row in new.where(name=READABLE, label="", is_compared=True)}
    old_rows = [row for row in old if row.key in compared_keys and row.depth != RNA]
    new_rows = [row for row in new if row.key in compared_keys and row.depth != RNA]

    new_by_depth = Figures(new_rows).group_by("depth")
    old_by_depth_and_key = {(row.depth, row.key): row for row in old_rows}
    have_same_rows = old_by_depth_and_key.keys() == {(row.depth, row.key) for row in new_rows}
    if len(new_by_depth) < 2 or not have_same_rows:
        return None

    for row in chain.from_iterable(new_by_depth.values()):
        difference = row.minus(old_by_depth_and_key[row.depth, row.key], family=len(new_rows))
        change = _read_change(difference, thresholds)
        if change.reading in ("worse", "better"):
            return change
    return None


def find_leads(changes: Figures) -> Figures:
    """Finds the deciding figures in which the new model leads, in order of priority."""
    leads = [change for change in changes.where(reading="better") if is_deciding(change)]
    return Figures(sorted(leads, key=lambda lead: lead.priority))


def is_deciding(figure: Figure) -> bool:
    """Says whether a lead in this figure can put a model ahead in a ranking, or outweigh a loss."""
    return not figure.label and figure.priority != Priority.NONE


def find_margin(figure: Figure, thresholds: Thresholds) -> float:
    """Finds the difference that a model must exceed to lead in this figure."""
    margin = _find_loss_margin(figure, thresholds)
    if figure.is_of_programmes and figure.target:
        # Gene programmes are made of the RNA. Each such target favours the PCA of its own
        # normalisation by a few percentage points.
        return max(margin, thresholds.programme_margin)
    return margin


def orient_as_gain(change: Figure) -> Figure:
    """Gives a difference the sign with which more is better."""
    if FIGURES[change.name].is_higher_better:
        return change
    return replace(change, value=-change.value, low=-change.high, high=-change.low)


def _find_loss_margin(figure: Figure, thresholds: Thresholds) -> float:
    """Finds the loss that a new model must exceed to be worse in this figure."""
    margin = getattr(thresholds, FIGURES[figure.name].margin_name)
    if not figure.label:
        return margin

    # A label has fewer cells than the whole, and two seeds of one model differ more in it.
    if figure.name == "label_transfer":
        return max(margin, thresholds.little_loss)
    return max(margin, thresholds.mixing_margin)


def _is_minor(figure: Figure) -> bool:
    """Says whether a figure is one of the many that share an error rate, such as one label's."""
    return figure.is_asked_by_name or not is_deciding(figure)


def _compare_figure(old: Figure, new: Figure, family: int, thresholds: Thresholds) -> Figure:
    """Gives the difference in one figure, with its interval and reading."""
    change = _read_change(new.minus(old, family), thresholds)
    if change.reading == "undecided" and new.by_seed and old.by_seed:
        # Training runs that collapse would widen the very interval that judges them. So the loss
        # is tested again, as if the new model's seeds varied only as the old one's do.
        steady_new = borrow_seed_spread(new, old.by_seed)
        steady_change = _read_change(steady_new.minus(old, family), thresholds)
        if steady_change.reading == "worse":
            return steady_change
    return change


def _read_change(change: Figure, thresholds: Thresholds) -> Figure:
    """Gives a difference its reading, by where its interval lies against the margins."""
    gain = orient_as_gain(change)
    loss_margin = _find_loss_margin(change, thresholds)
    if gain.high < -loss_margin:
        reading = "worse"
    elif gain.low > find_margin(change, thresholds):
        reading = "better"
    elif gain.low > -loss_margin:
        reading = "not worse"
    else:
        reading = "undecided"
    return replace(change, reading=reading)


def _find_seen_columns(old: Figures, new: Figures) -> dict[str, str]:
    """Finds the column that "old" or "new" has seen. If both saw the same, neither has an edge."""
    seen = {}
    for side, rows in (("old", old), ("new", new)):
        fact = rows.first(name="has_seen")
        if fact:
            seen[side] = fact.note

    if seen.get("old") == seen.get("new"):
        return {}
    return seen


def _discount_leads(changes: Figures, seen: dict[str, str]) -> Figures:
    """Withdraws the leads that either model could owe to a column that it has seen.

    Such a lead proves nothing either way. But a model that has seen the labels keeps its leads if
    it also leads among the neighbours of a cell's own label, where the labels cannot help it.
    """
    for side, column in seen.items():
        # The differences are new less old, so a lead of the old model reads "worse".
        if side == "new":
            lead_reading = "better"
            discounted_reading = "not worse"
        else:
            lead_reading = "worse"
            discounted_reading = "undecided"

        if column == "labels" and changes.first(name=AMONG_OWN_LABEL, reading=lead_reading):
            continue

        discounted = Figures()
        for change in changes:
            if change.reading == lead_reading and change.priority in WON_BY_SEEING[column]:
                change = replace(change, reading=discounted_reading)
            discounted.append(change)
        changes = discounted
    return changes


def _outweigh_losses(changes: Figures, thresholds: Thresholds) -> Figures:
    """Marks as "outweighed" each loss that comes after the new model's first lead in priority."""
    leads = find_leads(changes)
    if not leads:
        return changes
    lead_priority = leads[0].priority

    weighed = Figures()
    for change in changes:
        if change.reading == "worse" and lead_priority < _find_loss_priority(change, thresholds):
            change = replace(change, reading="outweighed")
        weighed.append(change)
    return weighed


def _find_loss_priority(loss: Figure, thresholds: Thresholds) -> int:
    """Finds the priority that a lead must come before, to outweigh this loss."""
    if loss.is_asked_by_name:
        # The study cares for just this protein or head, so nothing outweighs it.
        return min(Priority)
    if orient_as_gain(loss).high >= -find_margin(loss, thresholds):
        # This is a few percentage points of gene programmes: enough for a loss, but too little
        # for the other model to lead by. Any lead outweighs it.
        return Priority.NONE
    if loss.name == "label_transfer" and loss.note:
        # The note names the cell type that this one is mistaken for. No gain in the biology shown
        # makes up for that.
        return Priority.BIOLOGY
    return loss.priority
