"""Reading the shares: which part of a model loses a target, and at which step."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ..measure.figures import CELLS, DONORS, PAIRS, READABLE, Figure, Figures
from ..measure.genes import NAMED_GENES
from ..probes.significance import NARROWEST, discovery_thresholds
from ..study.schema import ALL, Thresholds

Part = Literal["kept", "head", "encoder", "unread", "noise"]

LOOKS = 2  # a part is judged over all cells, and again among look-alikes
LOSING = {
    "head": {"head"},
    "representation": {"encoder"},
    "both": {"head", "encoder"},
}  # the parts, by diagnosis
FAR_BEYOND = 0.05  # a lead over our readers of the RNA that is hard to get without the answers
ALL_BUT_EXACT = 0.9
TOO_WIDE = "the embedding has too many columns for these cells"
NO_PAIRS_ASKED = "look-alike pairs need two groups, and their proteins or labels as the target"


def read_loss(loss: Figure, margin: float, little: float) -> str:
    """Reads an interval as "loses" if it is above the margin, "little" if it is below `little`, or else "unsure"."""
    if loss.low > margin:
        return "loses"
    if loss.high < little:
        return "little"
    return "unsure"


def join_readings(looks: Iterable[Figure | None]) -> str:
    """A part loses if either look shows it, and loses little only if all that there are say so."""
    readings = {share.reading for share in looks if share}
    if "loses" in readings:
        return "loses"
    if readings == {"little"}:
        return "little"
    return "unsure"


class BestDepth(NamedTuple):
    """The depth whose own readers do best, and the `earliest` that is not shown to be worse, which is `within` this."""

    depth: str
    skill: float
    skill_at_z: float
    earliest: str
    within: float
    beats_z: bool
    gain_over_first: float  # 0 unless that gain is shown


@dataclass(frozen=True, kw_only=True)
class Decomposition:
    """One target's shares over all cells, or among look-alikes, each with its interval and reading."""

    shares: Figures = field(default_factory=Figures)  # each part, followed by its steps
    so_far: Figures = field(
        default_factory=Figures
    )  # what the encoder has lost by each depth before z
    falls: Figures = field(
        default_factory=Figures
    )  # at each step: the best level before it, less the best from it on
    given_back: Figures = field(
        default_factory=Figures
    )  # by the first gene, the first two and so on
    leads: dict[str, float] = field(
        default_factory=dict
    )  # of the embedding or head over our readers of the RNA
    problem: str | None = None  # why there are no shares
    count: int = 0  # of the cells or pairs


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Where one target's variation goes in one pair set, and the diagnosis that follows."""

    protein: str
    pair_set: str
    cells: Decomposition
    pairs: Decomposition
    lacks_pairs: bool = False  # the problem of the pairs is that they are too few
    population: Figures = field(
        default_factory=Figures
    )  # each part's interval for donors like these
    best_depth: BestDepth | None = None
    is_from_rna: bool = (
        False  # a target that is no antibody, and that the RNA gives all but exactly
    )
    without: dict[str, "Budget"] = field(
        default_factory=dict
    )  # by the label or donor that is left out

    def total(self, part: str, step: str = "") -> Figure | None:
        """Finds a share over all cells."""
        return self.cells.shares.first(part=part, step=step)

    def share(self, part: str, step: str = "") -> Figure | None:
        """Finds a share among look-alikes."""
        return self.pairs.shares.first(part=part, step=step)

    def reading(self, part: str, step: str = "") -> str:
        return join_readings([self.total(part, step), self.share(part, step)])

    @property
    def is_answered(self) -> bool:
        return bool(self.cells.shares)

    @property
    def diagnosis(self) -> str:
        if not self.is_answered:
            return "not_evaluable"
        readings = {part: self.reading(part) for part in ("head", "encoder") if self.total(part)}
        losing_parts = {part for part, reading in readings.items() if reading == "loses"}
        for diagnosis, parts in LOSING.items():
            if parts == losing_parts:
                return diagnosis
        unread = self.total("unread")
        if unread and unread.low > 0.5:
            return "unread"
        if set(readings.values()) == {"little"}:
            return "no_loss"
        return "undecided"

    @property
    def rests_on(self) -> dict[str, str]:
        """The diagnosis without a label or donor, where that is another."""
        if not self.is_answered:
            return {}
        return {
            name: fewer.diagnosis
            for name, fewer in self.without.items()
            if fewer.diagnosis != self.diagnosis
        }

    def contradicts(self, diagnosis: str) -> bool:
        """Says whether another diagnosis, on fewer pairs, says more than that those are too few."""
        if diagnosis in ("no_loss", self.diagnosis):
            return diagnosis != self.diagnosis
        newly_losing = LOSING.get(diagnosis, set()) - LOSING.get(self.diagnosis, set())
        return bool(newly_losing) and self.diagnosis != "unread"

    @property
    def beyond_rna(self) -> dict[str, float]:
        """By how much the "embedding" or the "head" is shown to outdo our readers of the RNA."""
        return self.pairs.leads | self.cells.leads

    @property
    def genes(self) -> list[str]:
        """The first genes that carry the encoder's loss, if they give some back in cells that did not choose them."""
        gains = [gain.value for gain in self.given_back if gain]
        if self.reading("encoder") != "loses" or max(gains, default=0) <= 0:
            return []
        return [row.note for row in self.cells.given_back[:NAMED_GENES]]

    @property
    def given_back(self) -> tuple[Figure | None, Figure | None]:
        """What the first genes give back together: over all cells, and among look-alikes."""
        overall, mixed = (look.given_back[:NAMED_GENES] for look in (self.cells, self.pairs))
        return overall[-1] if overall else None, mixed[-1] if mixed else None

    @property
    def refitted_r_squared(self) -> float | None:
        """The R² of a head that is refitted on z: what the model's own keeps, and what it loses."""
        kept, head = self.total("kept"), self.total("head")
        return kept.value + head.value if kept and head else None


class _Rules(NamedTuple):
    """How one target's shares are read. Intervals allow for a `family` of figures."""

    limits: Thresholds
    family: int
    cells: int  # in the study
    may_know_answers: bool


def read_budgets(figures: Figures, limits: Thresholds) -> list[Budget]:
    """Reads one model's rows as a budget for each pair set and target. That of ALL comes first in its pair set."""
    study = figures.first(name="cells")
    assert study
    targets = {row.target for row in figures} - {"", ALL}
    may_know_answers = bool(figures.first(name="may_know_answers"))

    budgets = []
    for pair_set, in_set in figures.group_by("pair_set").items():
        for target, rows in in_set.group_by("target").items():
            if target:
                family = 1 if target == ALL else LOOKS * len(targets)
                rules = _Rules(limits, family, study.count, may_know_answers)
                budgets.append(_read_budget(rows, target, pair_set, rules))
    return budgets


def _read_budget(figures: Figures, target: str, pair_set: str, rules: _Rules) -> Budget:
    by_subset = figures.group_by("without")
    whole = by_subset.pop("")
    budget = _read_looks(whole, target, pair_set, rules)
    rna_alone = whole.first(name="rna_alone")
    return replace(
        budget,
        population=_read_population(whole, budget),
        best_depth=_find_best_depth(whole),
        is_from_rna=bool(rna_alone and rna_alone.value > ALL_BUT_EXACT),
        without={
            name: _read_looks(rows, target, pair_set, rules) for name, rows in by_subset.items()
        },
    )


def _read_looks(figures: Figures, target: str, pair_set: str, rules: _Rules) -> Budget:
    on_cells = _read_look(figures.where(among=CELLS), rules)
    on_pairs = _read_look(figures.where(among=PAIRS), rules)
    if on_cells.problem:
        on_pairs = on_cells
    elif not (on_pairs.shares or on_pairs.problem):
        on_pairs = Decomposition(problem=NO_PAIRS_ASKED)
    lacks_pairs = bool(figures.first(name="too_few_pairs"))
    return Budget(
        protein=target, pair_set=pair_set, cells=on_cells, pairs=on_pairs, lacks_pairs=lacks_pairs
    )


def _read_look(figures: Figures, rules: _Rules) -> Decomposition:
    if obstacle := figures.first(name="no_answer") or figures.first(name="too_few_pairs"):
        return Decomposition(problem=obstacle.note, count=obstacle.count)

    # A step is blamed only if its depth and all later ones are shown to have less than an earlier one.
    steps = figures.where(name="share", part="encoder")[1:]
    falls = [_read_share(fall, rules, len(steps)) for fall in figures.where(name="lasting_fall")]
    blamed = {fall.step for fall in falls if fall.reading == "loses"}

    shares = Figures()
    for whole, *its_steps in figures.where(name="share").group_by("part").values():
        shares.append(_read_share(whole, rules))
        for step in its_steps:
            may_lose = step.part == "head" or step.step in blamed
            shares.append(_read_share(step, rules, len(its_steps), may_lose))

    return Decomposition(
        shares=shares,
        so_far=Figures(
            _read_share(lost, rules, len(steps)) for lost in figures.where(name="lost_so_far")
        ),
        falls=Figures(falls),
        given_back=Figures(_read_share(gain, rules) for gain in figures.where(name="given_back")),
        leads=_read_leads(figures.where(name="lead"), rules),
        count=shares[0].count if shares else 0,
    )


def _read_share(share: Figure, rules: _Rules, steps: int = 1, may_lose: bool = True) -> Figure:
    """Gives a share its interval, which allows for its part's other `steps` too, and a loss its reading."""
    if share.part not in ("head", "encoder"):
        share = share.with_interval(rules.family, most=max(share.value, 1.0))
        return replace(share, low=max(share.low, 0.0)) if share.part == "noise" else share

    share = share.with_interval(rules.family * steps)
    margin, little = rules.limits.skill_margin, rules.limits.little_loss
    reading = read_loss(share, margin, little)
    if reading != "little" and share.cells_needed:
        # With so few cells for its width, a lossless map of the RNA could look like this.
        return replace(share, reading="unsure", low=min(share.low, 0.0), note=TOO_WIDE)
    if reading == "unsure":
        distance = max(share.value - margin, little - share.value)
        cells_needed = estimate_cells_needed(share.high - share.value, distance, rules.cells)
        return replace(share, reading=reading, cells_needed=cells_needed)
    if reading == "loses" and not may_lose:
        reading = "unsure"
    return replace(share, reading=reading, cells_needed=0)


def estimate_cells_needed(half_width: float, wanted_half_width: float, cells: int) -> int:
    """An interval narrows with the square root of the number of cells. The result is rounded up to two figures."""
    needed = cells * (half_width / max(wanted_half_width, 1e-3)) ** 2
    unit = 10 ** max(math.floor(math.log10(max(needed, 1))) - 1, 0)
    return math.ceil(needed / unit) * unit


def _read_leads(leads: Figures, rules: _Rules) -> dict[str, float]:
    """A model that we feed RNA alone cannot know the answers, so its embedding may lead by any amount."""
    found = {}
    for part, contrasts in leads.group_by("part").items():
        is_far_ahead = all(lead.with_interval(rules.family).low > FAR_BEYOND for lead in contrasts)
        if is_far_ahead and (part == "head" or rules.may_know_answers):
            found[part] = contrasts[0].value
    return found


def _read_population(figures: Figures, budget: Budget) -> Figures:
    """What is unsure of these donors is unsure of others too, so each interval includes the one for these."""
    population = Figures()
    for share in figures.where(name="share", among=DONORS):
        here, elsewhere = budget.total(share.part), share.with_interval(most=1.0)
        assert here
        population.append(
            replace(share, low=min(elsewhere.low, here.low), high=max(elsewhere.high, here.high))
        )
    return population


def _find_best_depth(figures: Figures) -> BestDepth | None:
    rows = figures.where(name="behind_best")
    if not rows:
        return None
    # The best of many is partly luck, so the intervals allow for all the others.
    behind = [row.with_interval(family=len(rows) - 1) for row in rows]
    first, z, best = behind[0], behind[-1], behind[0].versus
    earliest = next(row for row in behind if row.low <= 0)
    skills = {row.depth: row.value for row in figures.where(name=READABLE, label="")}
    return BestDepth(
        depth=best,
        skill=skills[best],
        skill_at_z=skills[z.step],
        earliest=earliest.step,
        within=earliest.high,
        beats_z=z.low > 0,
        gain_over_first=first.value if first.low > 0 else 0.0,
    )


def with_discovery_intervals(
    losses: list[Figure], margins: list[float], untested: int = 0
) -> list[Figure]:
    """Sets intervals so that, of those which lie above their margins, at most 1 in 20 is expected to be false.

    So many `untested` losses count as tests that found nothing.
    """
    excesses = np.array([loss.value for loss in losses]) - margins
    errors = np.array([loss.standard_error for loss in losses])
    freedoms = np.array([loss.degrees_of_freedom for loss in losses])
    half_widths = np.maximum(
        discovery_thresholds(excesses, errors, freedoms, untested) * errors, NARROWEST
    )
    return [
        replace(loss, low=loss.value - half_width, high=loss.value + half_width)
        for loss, half_width in zip(losses, half_widths.tolist(), strict=True)
    ]
