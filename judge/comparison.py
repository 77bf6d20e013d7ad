"""Whether a new model is worse than an old one. `compare`, the gate, the claims and `rank` all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ..measure.catalogue import FIGURES
from ..measure.figures import RNA, Figure, Figures
from ..measure.unjudged import Unjudged
from ..study.schema import Thresholds
from .pooling import WHOLE, select_whole

# Noise mixes batches. So for each point of biology that a model gains, it may lose this many of batch mixing.
MIXING_FOR_BIOLOGY = 10


@dataclass(frozen=True)
class Outcome:
    """The paired differences of two models, new less old. Each reads "worse", "not worse", "better", and so on."""

    changes: Figures  # with one error rate for all data sets, the whole first
    newly_seen: str  # the "labels" or "conditions", if the new model has seen them and the old one has not
    is_incomplete: bool  # a column was not judged, in which the new model could be worse

    @property
    def verdict(self) -> str:
        """A model that is worse in any one data set is worse."""
        if self.changes.first(reading="worse"):
            return "worse"
        if self.is_incomplete:
            return "undecided"
        return join_changes(select_whole(self.changes))

    @property
    def is_no_worse_outright(self) -> bool:
        """Whether the new model is better, or is not worse without having traded batch mixing away."""
        return self.verdict == "better" or (self.verdict == "not worse" and not _has_traded_away(self.changes))


def compare_models(
    old: Figures, new: Figures, limits: Thresholds, unjudged: Sequence[Unjudged] = (), studies: int = 1
) -> Outcome:
    """Compares two models in every figure that both have. Each is given at one depth, with its seeds pooled.

    Any figure that is worse fails a build. So they are all one family, with those of the other data sets and `studies`.
    """
    new_by_dataset = new.group_by("dataset")
    datasets = max(len(new_by_dataset) - 1, 1)  # the whole is none of them
    changes, newly_seen = Figures(), ""
    for dataset, after in new_by_dataset.items():
        before = old.where(dataset=dataset)
        in_dataset = read_changes(before, after.where(is_compared=True), limits, datasets * studies)
        if dataset == WHOLE and datasets > 1:
            in_dataset = in_dataset.where(label="")  # each data set has its own labels
        changes += [_excuse_trade(change, in_dataset, limits) for change in in_dataset]
        newly_seen = max(newly_seen, _find_newly_seen(before, after))

    if newly_seen:
        # It would win by repeating what it was given.
        changes = Figures(replace(row, reading="not worse") if row.reading == "better" else row for row in changes)
    return Outcome(changes, newly_seen, is_incomplete=any(column.could_decide for column in unjudged))


def read_changes(old: Figures, new: Figures, limits: Thresholds, other_families: int = 1) -> Figures:
    """Subtracts each figure from its match in `new`, and reads the difference. All the intervals hold at once."""
    before = {row.key: row for row in old if row.buckets}
    shared = [row for row in new if row.key in before]
    family = other_families * len(shared)
    return Figures(_read_change(row.minus(before[row.key], family), limits) for row in shared)


def find_margin(figure: Figure, limits: Thresholds) -> float:
    """Finds the change that counts. A label has fewer cells than the whole, and two seeds differ more in it."""
    margin = getattr(limits, FIGURES[figure.name].margin)
    return max(margin, limits.mixing_margin) if figure.label else margin


def _read_change(change: Figure, limits: Thresholds) -> Figure:
    least_gain, most_gain = change.low, change.high
    if not FIGURES[change.name].is_higher_better:
        least_gain, most_gain = -change.high, -change.low

    margin = find_margin(change, limits)
    if most_gain < -margin:
        reading = "worse"
    elif least_gain > margin:
        reading = "better"
    elif least_gain > -margin:
        reading = "not worse"
    else:
        reading = "undecided"
    return replace(change, reading=reading)


def _excuse_trade(change: Figure, changes: Figures, limits: Thresholds) -> Figure:
    """A change in batch mixing that only more or less noise would make is neither worse nor better."""
    if change.name != "batch_mixing" or change.reading not in ("worse", "better"):
        return change
    biology = [row.value for row in changes if row.name in ("embedding", "shown") and not row.label]
    explained = -MIXING_FOR_BIOLOGY * max(biology, key=abs, default=0)
    is_traded = change.value * explained > 0 and abs(change.value) < abs(explained) + limits.mixing_margin
    return replace(change, reading="traded") if is_traded else change


def _has_traded_away(changes: Figures) -> bool:
    return any(change.value < 0 for change in changes.where(reading="traded", label=""))


def _find_newly_seen(old: Figures, new: Figures) -> str:
    seen = new.first(name="has_seen")
    if not seen or old.first(name="has_seen", note=seen.note):
        return ""
    return seen.note


def join_changes(changes: Figures) -> str:
    """Joins several figures' readings. A label can only make it worse, as some label is always too small to tell."""
    if changes.first(reading="worse"):
        return "worse"
    overall = changes.where(label="")
    is_better = bool(overall.first(reading="better"))
    if _has_traded_away(overall) and (shown := overall.find("shown")):
        is_better = shown.reading == "better"  # as in a ranking, nothing else outweighs batch mixing
    for change in overall.where(reading="undecided"):
        # Biology comes first, so a gain in it need not wait for batch mixing to be decided.
        if not (is_better and change.name == "batch_mixing"):
            return "undecided"
    return "better" if is_better else "not worse"


def find_first_difference(old: Figures, new: Figures, limits: Thresholds) -> Figure | None:
    """Finds the shallowest depth at which two models are shown to differ in what can be read of a compared target.

    Each is given with all its rows, of one seed and data set. Models with other depths cannot be compared so.
    """
    compared = {row.key for row in new.where(name="embedding", label="", is_compared=True)}
    before, after = ([row for row in rows if row.key in compared and row.depth != RNA] for rows in (old, new))
    by_depth = Figures(after).group_by("depth")
    matches = {(row.depth, row.key): row for row in before}
    if len(by_depth) < 2 or matches.keys() != {(row.depth, row.key) for row in after}:
        return None

    for row in chain.from_iterable(by_depth.values()):
        change = _read_change(row.minus(matches[row.depth, row.key], family=len(after)), limits)
        if change.reading in ("worse", "better"):
            return change
    return None
