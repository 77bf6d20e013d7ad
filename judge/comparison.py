"""The one rule by which `compare`, the gate, the claims and `rank` tell two models apart.

A model leads another in a figure if the paired interval of their gap lies wholly beyond that figure's margin. A new
model is worse if it trails in any figure, unless it leads in one of a higher priority. It is better if it is not
worse and leads in one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ..measure.catalogue import AMONG_OWN_LABEL, FIGURES
from ..measure.figures import READABLE, RNA, Figure, Figures, Priority
from ..measure.unjudged import UnjudgedColumn
from ..study.schema import Thresholds
from .pooling import WHOLE, select_whole, with_spread_of

# What a model would lead in by repeating a column that it was given.
WON_BY_SEEING = {
    "labels": (Priority.BIOLOGY, Priority.LABELS, Priority.NAMED, Priority.NONE),
    "conditions": (Priority.RESPONSE, Priority.BIOLOGY, Priority.NAMED, Priority.NONE),
}


@dataclass(frozen=True)
class Outcome:
    """The paired differences of two models, new less old.

    Each reads "worse", "not worse", "better" or "undecided"; or "outweighed", if a lead in another makes up for it.
    """

    changes: Figures  # with one error rate for all data sets, the whole first
    limits: Thresholds
    seen: dict[
        str, str
    ]  # the "labels" or "conditions" that "old" or "new" has seen, and the other has not
    is_incomplete: bool  # a column was not judged, in which the new model could be worse

    @property
    def verdict(self) -> str:
        """A model that is worse in any one data set is worse."""
        if self.changes.first(reading="worse"):
            return "worse"
        if self.is_incomplete:
            return "undecided"
        verdict = join_changes(select_whole(self.changes), self.limits)
        if verdict == "better" and "new" in self.seen:
            return "not worse"  # were it accepted, no honest model could be held against it
        return verdict


def compare_models(
    old: Figures,
    new: Figures,
    limits: Thresholds,
    unjudged: Sequence[UnjudgedColumn] = (),
    studies: int = 1,
) -> Outcome:
    """Compares two models in every figure that both have. Each is given at one depth, with its seeds pooled.

    A loss in any data set fails a build. So the intervals allow for their number, and for that of the `studies`.
    """
    new_by_dataset = new.group_by("dataset")
    datasets = max(len(new_by_dataset) - 1, 1)  # the whole is none of them
    changes, seen = Figures(), {}
    for dataset, after in new_by_dataset.items():
        before = old.where(dataset=dataset)
        seen_here = _find_unequal_knowledge(before, after)
        compared = after.where(is_compared=True)
        if "labels" not in seen_here.values():
            compared = Figures(row for row in compared if row.name != AMONG_OWN_LABEL)
        if dataset == WHOLE and datasets > 1:
            compared = compared.where(label="")  # each data set has its own labels

        differences = read_changes(before, compared, limits, datasets * studies)
        for in_pair_set in differences.group_by("pair_set").values():
            changes += _outweigh_losses(_doubt_leads(in_pair_set, seen_here), limits)
        seen |= seen_here
    return Outcome(
        changes, limits, seen, is_incomplete=any(column.could_decide for column in unjudged)
    )


def read_changes(old: Figures, new: Figures, limits: Thresholds, repeats: int = 1) -> Figures:
    """Subtracts each figure from its match in `new`, and reads the difference.

    The few figures of all cells and targets each get a 95% interval. The many others are one family, whose intervals
    all hold at once. `repeats` is the number of comparisons, this one included, that must hold at once.
    """
    before = {row.key: row for row in old if row.buckets}
    shared = [row for row in new if row.key in before]
    others = sum(map(_is_one_of_many, shared))
    changes = Figures()
    for row in shared:
        family = repeats * others if _is_one_of_many(row) else repeats
        change = _read_change(row.minus(before[row.key], family), limits)
        if change.reading == "undecided" and row.by_seed and before[row.key].by_seed:
            # Runs that collapse would widen the very interval that judges them. So a loss is also held against
            # the spread of the old model's seeds alone.
            steady = with_spread_of(row, before[row.key].by_seed)
            as_steady = _read_change(steady.minus(before[row.key], family), limits)
            change = as_steady if as_steady.reading == "worse" else change
        changes.append(change)
    return changes


def is_deciding(figure: Figure) -> bool:
    """Says whether a lead in this figure puts a model ahead in a ranking, and can outweigh a loss."""
    return not figure.label and figure.priority != Priority.NONE


def _is_one_of_many(figure: Figure) -> bool:
    return figure.is_asked_by_name or not is_deciding(figure)


def find_margin(figure: Figure, limits: Thresholds) -> float:
    """Finds the gap by which a model leads in this figure."""
    margin = _find_least_loss(figure, limits)
    if figure.is_of_programmes and figure.target:
        # Each target that is made of the RNA favours the PCA of its own normalisation by a few points.
        return max(margin, limits.programme_margin)
    return margin


def _find_least_loss(figure: Figure, limits: Thresholds) -> float:
    """A label has fewer cells than the whole, and two seeds differ more in it."""
    margin = getattr(limits, FIGURES[figure.name].margin)
    if not figure.label:
        return margin
    return max(
        margin, limits.little_loss if figure.name == "label_transfer" else limits.mixing_margin
    )


def as_gain(change: Figure) -> Figure:
    """Turns a difference so that more is better."""
    if FIGURES[change.name].is_higher_better:
        return change
    return replace(change, value=-change.value, low=-change.high, high=-change.low)


def _read_change(change: Figure, limits: Thresholds) -> Figure:
    gain, least_loss = as_gain(change), _find_least_loss(change, limits)
    if gain.high < -least_loss:
        reading = "worse"
    elif gain.low > find_margin(change, limits):
        reading = "better"
    elif gain.low > -least_loss:
        reading = "not worse"
    else:
        reading = "undecided"
    return replace(change, reading=reading)


def _find_unequal_knowledge(old: Figures, new: Figures) -> dict[str, str]:
    seen = {
        side: row.note
        for side, rows in (("old", old), ("new", new))
        if (row := rows.first(name="has_seen"))
    }
    return {} if seen.get("old") == seen.get("new") else seen


def _doubt_leads(changes: Figures, seen: dict[str, str]) -> Figures:
    """A lead that a model could owe to a column that it has seen proves nothing either way.

    One that has seen the labels lifts that doubt if it also leads among the neighbours of a cell's own label.
    """
    for side, column in seen.items():
        its_lead, doubted = ("better", "not worse") if side == "new" else ("worse", "undecided")
        if column == "labels" and changes.first(name=AMONG_OWN_LABEL, reading=its_lead):
            continue
        changes = Figures(
            replace(change, reading=doubted)
            if change.reading == its_lead and change.priority in WON_BY_SEEING[column]
            else change
            for change in changes
        )
    return changes


def find_leads(changes: Figures) -> Figures:
    """Finds the deciding figures in which the new model leads, the highest priority first."""
    leads = filter(is_deciding, changes.where(reading="better"))
    return Figures(sorted(leads, key=lambda lead: lead.priority))


def _outweigh_losses(changes: Figures, limits: Thresholds) -> Figures:
    leads = find_leads(changes)
    if not leads:
        return changes
    weighed = Figures()
    for change in changes:
        if change.reading == "worse" and leads[0].priority < _find_priority(change, limits):
            change = replace(change, reading="outweighed")
        weighed.append(change)
    return weighed


def _find_priority(loss: Figure, limits: Thresholds) -> int:
    if loss.is_asked_by_name:  # the study cares for just that, so nothing outweighs it
        return min(Priority)
    if as_gain(loss).high >= -find_margin(
        loss, limits
    ):  # a few points of programmes, by which neither model leads
        return Priority.NONE
    if (
        loss.name == "label_transfer" and loss.note
    ):  # no gain elsewhere makes up for a type that is taken for another
        return Priority.BIOLOGY
    return loss.priority


def join_changes(changes: Figures, limits: Thresholds) -> str:
    """Joins several figures' readings. A label can only make it worse, as some label is always too small to tell."""
    if changes.first(reading="worse"):
        return "worse"
    overall = changes.where(label="")
    undecided = overall.where(reading="undecided")
    leads = find_leads(overall)
    if not leads:
        return "undecided" if undecided else "not worse"

    # A loss that is likely, though not shown, stands in the way if it would come before the lead.
    for change in undecided:
        comes_first = change.is_asked_by_name or change.priority < leads[0].priority
        if comes_first and as_gain(change).value < -find_margin(change, limits):
            return "undecided"
    return "better"


def find_first_difference(old: Figures, new: Figures, limits: Thresholds) -> Figure | None:
    """Finds the shallowest depth at which two models are shown to differ in what can be read of a compared target.

    Each is given with all its rows, of one seed and data set. Models with other depths cannot be compared so.
    """
    compared = {row.key for row in new.where(name=READABLE, label="", is_compared=True)}
    before, after = (
        [row for row in rows if row.key in compared and row.depth != RNA] for rows in (old, new)
    )
    by_depth = Figures(after).group_by("depth")
    matches = {(row.depth, row.key): row for row in before}
    if len(by_depth) < 2 or matches.keys() != {(row.depth, row.key) for row in after}:
        return None

    for row in chain.from_iterable(by_depth.values()):
        change = _read_change(row.minus(matches[row.depth, row.key], family=len(after)), limits)
        if change.reading in ("worse", "better"):
            return change
    return None
