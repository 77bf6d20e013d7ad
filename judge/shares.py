"""Which part of a model loses a target, such as a protein, and at which step.

The target is predicted at each level of the model: by its head, and by regressions on the final
embedding z, on each earlier layer (depth), and on the RNA. The differences in R² between the levels
are shares of the target's variance, and add up to 1. Each belongs to a part:

- kept: what the head predicts or, without a head, what z does;
- head: what can be predicted from z, and the head does not. Its step "scale" is what a curve fitted
  through the head's predictions gives back, and its step "information" is the rest;
- encoder: what can be predicted from the RNA, and not from z. It has a step for each depth;
- unread: what lies beyond the counting noise, but our regressions do not predict even from the RNA;
- noise: the counting noise of the target itself.

A study of two groups gets all the shares twice: over all its cells, and among look-alikes, which
are pairs of neighbouring cells from different groups. A pair set is a selection of cells that gets
its own answer, such as "all", or "no_gdT" for all but the cells labelled gdT.

`measure` gives the shares with their standard errors. This file adds their intervals, and gathers
them in a `Budget` for each target. To "read" is here to interpret, and a loss's reading is "loses",
"little" or "unsure". Only in "unread" and READABLE does the word mean to predict by regression.
`add_discovery_intervals` serves scans and screens, which test many losses at once.

The input is `Figure` rows with these names. Only three have a `note`:

    share             a part or a step; a part's whole share must come before its steps
    lost_so_far       see `Decomposition`, also for lasting_fall
    given_back        up to 30 lost genes, the strongest first; `note` is the gene's name
    lead              R² of z or the head (`part`) less the RNA's; then the head's less z's
    behind_best       the best depth's R² less each depth's, in the order of depths, with z last
    embedding         (READABLE) the R² at one `depth`
    rna_alone         the R² from the RNA alone, among look-alikes
    no_answer         stands in for the shares, as does too_few_pairs; `note` says why
    cells             `count` is the number of cells that the study uses
    may_know_answers  is present if the targets may have leaked into the embedding
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ..measure.figures import CELLS, DONORS, PAIRS, READABLE, Figure, Figures
from ..measure.genes import NAMED_GENES
from ..probes.significance import SMALLEST_HALF_WIDTH, compute_discovery_thresholds
from ..study.schema import ALL, Thresholds

Part = Literal["kept", "head", "encoder", "unread", "noise"]

# The diagnoses that blame the model, each with the parts that it says are losing. The
# diagnosis "representation" is the name for a loss in the part "encoder".
LOSING_PARTS = {
    "head": {"head"},
    "representation": {"encoder"},
    "both": {"head", "encoder"},
}

TESTS_PER_TARGET = 2  # a part is judged over all cells, and again among look-alikes
# The next three are rules of thumb.
MOSTLY_UNREAD = 0.5  # with more unread than this, finding no loss says little about the model
# A lead in R² over our own regressions on the RNA that suggests leakage of the target.
FAR_BEYOND = 0.05
NEARLY_EXACT = 0.9  # an R² from the RNA alone that suggests that the target was computed from it
NARROWEST_WANTED = 1e-3  # of a half-width, so that the number of cells needed stays finite

TOO_WIDE = "the embedding has too many columns for these cells"
# Stands in for the shares among look-alikes where none were sought, as in an atlas or for ALL.
NO_PAIRS_ASKED = "look-alike pairs need two groups, and their proteins or labels as the target"


class BestDepth(NamedTuple):
    """The depth from which a target is predicted best, and how the others compare with it."""

    depth: str
    skill: float  # the R² at that depth
    skill_at_z: float
    earliest: str  # the first depth that is not shown to be worse than the best
    within: float  # the earliest's R² is within this much of the best's, by its upper bound
    beats_z: bool  # the best depth is shown to be better than z
    gain_over_first: float  # of the best depth over the first; 0 unless that gain is shown


@dataclass(frozen=True, kw_only=True)
class Decomposition:
    """One target's shares over all cells or among look-alikes, with intervals and readings.

    R² can rise again at a later depth, so a step's own share may overstate a loss. `lost_so_far`
    says how much is gone for good by a depth, and `falls` says which step can be blamed:

                     RNA   layer 1   layer 2      z
        R²           0.8       0.7       0.4    0.6
        share                  0.1       0.3   -0.2
        lost_so_far            0.1       0.2
        falls                            0.1    0.1

    Layer 1 has no fall, as we regress on the mean of its tokens, which may hold less than they do.
    """

    # Each part's share, followed by those of its steps.
    shares: Figures = field(default_factory=Figures)
    # For each depth before z: the RNA's R², less the best at that depth or any later one.
    lost_so_far: Figures = field(default_factory=Figures)
    # For each step of the encoder: the best R² before it, less the best from it on.
    falls: Figures = field(default_factory=Figures)
    # The rise in R² from adding lost genes to z: the first gene, the first two, and so on. Genes
    # are ranked by the t-statistic of their covariance with the target, given z.
    given_back: Figures = field(default_factory=Figures)
    # By how much the "embedding" or the "head" outdoes our regressions on the RNA, if suspiciously.
    leads_over_rna: dict[str, float] = field(default_factory=dict)
    problem: str | None = None  # why there are no shares
    count: int = 0  # of the cells or pairs


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Where one target's variance goes in one pair set, and the diagnosis that follows."""

    protein: str  # the name of any kind of target, or ALL for all targets pooled
    pair_set: str
    cells: Decomposition  # over all cells
    pairs: Decomposition  # among look-alikes
    lacks_pairs: bool = False  # there are too few look-alikes for `pairs` to have shares
    # Each part's share, with an interval for the population from which the donors come.
    population: Figures = field(default_factory=Figures)
    best_depth: BestDepth | None = None
    # The RNA predicts the target nearly exactly, as it would a gene score. `measure` checks this
    # only among look-alikes, and never for antibodies, labels or gene programmes.
    is_from_rna: bool = False
    # The same budget again, by the label or donor whose cells were left out.
    without: dict[str, "Budget"] = field(default_factory=dict)

    def find_overall_share(self, part: str, step: str = "") -> Figure | None:
        """Finds a part's whole share, or that of one `step`. It is None if there is none."""
        return self.cells.shares.first(part=part, step=step)

    def find_lookalike_share(self, part: str, step: str = "") -> Figure | None:
        """Finds the same among look-alikes. It is always None if `pairs` has a `problem`."""
        return self.pairs.shares.first(part=part, step=step)

    def read_part(self, part: str, step: str = "") -> str:
        """Reads a loss as "loses", "little" or "unsure", from both of its shares."""
        return _join_readings(
            [self.find_overall_share(part, step), self.find_lookalike_share(part, step)]
        )

    @property
    def is_answered(self) -> bool:
        """Whether a diagnosis can be made. Shares over all cells are enough for that."""
        return bool(self.cells.shares)

    @property
    def diagnosis(self) -> str:
        """A key of LOSING_PARTS, or else "unread", "no_loss", "undecided" or "not_evaluable"."""
        if not self.is_answered:
            return "not_evaluable"

        readings = {
            part: self.read_part(part)
            for part in ("head", "encoder")
            if self.find_overall_share(part)
        }
        losing_parts = {part for part, reading in readings.items() if reading == "loses"}
        for diagnosis, parts in LOSING_PARTS.items():
            if parts == losing_parts:
                return diagnosis

        unread = self.find_overall_share("unread")
        if unread and unread.low > MOSTLY_UNREAD:
            return "unread"
        if set(readings.values()) == {"little"}:
            return "no_loss"
        return "undecided"

    @property
    def changed_diagnoses(self) -> dict[str, str]:
        """The labels and donors without which the diagnosis changes, and what it becomes."""
        if not self.is_answered:
            return {}

        changed = {}
        for left_out, budget in self.without.items():
            if budget.diagnosis != self.diagnosis:
                changed[left_out] = budget.diagnosis
        return changed

    def contradicts(self, diagnosis: str) -> bool:
        """Says whether a diagnosis that was made on fewer cells really disagrees with this one.

        With fewer cells a loss may merely cease to be shown, and that is no disagreement. A
        different diagnosis disagrees if it is "no_loss", or if it blames a part that this one does
        not, unless this one is "unread". So "head" never contradicts "both", even if the encoder
        is then shown to lose little.
        """
        if diagnosis == self.diagnosis:
            return False
        if diagnosis == "no_loss":
            return True

        newly_losing = LOSING_PARTS.get(diagnosis, set()) - LOSING_PARTS.get(self.diagnosis, set())
        return bool(newly_losing) and self.diagnosis != "unread"

    @property
    def leads_over_rna(self) -> dict[str, float]:
        """By how much the "embedding" or "head" outdoes the RNA in R², where that suggests leakage.

        A lead that is found both over all cells and among look-alikes has the former's value.
        """
        return self.pairs.leads_over_rna | self.cells.leads_over_rna

    @property
    def genes(self) -> list[str]:
        """The first genes that carry the encoder's loss.

        They are named only if they give some of it back, in cells that were not used to choose
        them.
        """
        gains = [gain.value for gain in self.given_back if gain]
        if self.read_part("encoder") != "loses" or max(gains, default=0) <= 0:
            return []
        return [row.note for row in self.cells.given_back[:NAMED_GENES]]

    @property
    def given_back(self) -> tuple[Figure | None, Figure | None]:
        """The joint gain in R² of the first NAMED_GENES genes: over all cells, among look-alikes.

        Each is a single row of that decomposition's `given_back`, which has all the running gains.
        """
        return _get_joint_gain(self.cells), _get_joint_gain(self.pairs)

    @property
    def refitted_r_squared(self) -> float | None:
        """The R² that a new head fitted on z would get: the sum of the shares "kept" and "head"."""
        kept = self.find_overall_share("kept")
        lost_in_head = self.find_overall_share("head")
        if not (kept and lost_in_head):
            return None
        return kept.value + lost_in_head.value


def _get_joint_gain(decomposition: Decomposition) -> Figure | None:
    """Gives what the named genes give back together, which is the last of their running sums."""
    gains = decomposition.given_back[:NAMED_GENES]
    return gains[-1] if gains else None


def _join_readings(shares: Iterable[Figure | None]) -> str:
    """Gives "loses" if any share reads so, and "little" only if all that exist read so."""
    readings = {share.reading for share in shares if share}
    if "loses" in readings:
        return "loses"
    if readings == {"little"}:
        return "little"
    return "unsure"


class _Rules(NamedTuple):
    """How one target's shares are read."""

    thresholds: Thresholds
    family: int  # how many intervals must all hold at once, by Šidák's correction
    cell_count: int  # in the study
    may_have_leakage: bool  # the model was made elsewhere, and may have been given the targets


def read_budgets(figures: Figures, thresholds: Thresholds) -> list[Budget]:
    """Reads one model's rows as a budget for each pair set and target.

    The budgets are not sorted: pair sets and targets keep the order of their first rows.
    """
    cells_row = figures.first(name="cells")
    assert cells_row
    single_targets = {row.target for row in figures} - {"", ALL}
    may_have_leakage = bool(figures.first(name="may_know_answers"))

    budgets = []
    for pair_set, in_pair_set in figures.group_by("pair_set").items():
        for target, rows in in_pair_set.group_by("target").items():
            if target:
                # ALL is a single test: there is one such target, and it has no look-alike shares.
                family = 1 if target == ALL else TESTS_PER_TARGET * len(single_targets)
                rules = _Rules(thresholds, family, cells_row.count, may_have_leakage)
                budgets.append(_read_budget(rows, target, pair_set, rules))
    return budgets


def _read_budget(figures: Figures, target: str, pair_set: str, rules: _Rules) -> Budget:
    """Reads all the rows of one target in one pair set."""
    by_left_out = figures.group_by("without")
    with_all_cells = by_left_out.pop("")
    budget = _read_basic_budget(with_all_cells, target, pair_set, rules)

    without = {}
    for left_out, rows in by_left_out.items():
        without[left_out] = _read_basic_budget(rows, target, pair_set, rules)

    rna_alone = with_all_cells.first(name="rna_alone")
    return replace(
        budget,
        population=_read_population(with_all_cells, budget),
        best_depth=_find_best_depth(with_all_cells),
        is_from_rna=bool(rna_alone and rna_alone.value > NEARLY_EXACT),
        without=without,
    )


def _read_basic_budget(figures: Figures, target: str, pair_set: str, rules: _Rules) -> Budget:
    """Reads a budget that has only its two decompositions, which are enough for a diagnosis."""
    on_cells = _read_decomposition(figures.where(among=CELLS), rules)
    on_pairs = _read_decomposition(figures.where(among=PAIRS), rules)
    if on_cells.problem:
        on_pairs = on_cells  # the look-alikes then have no rows, so they share this refusal
    elif not (on_pairs.shares or on_pairs.problem):
        on_pairs = Decomposition(problem=NO_PAIRS_ASKED)

    lacks_pairs = bool(figures.first(name="too_few_pairs"))
    return Budget(
        protein=target, pair_set=pair_set, cells=on_cells, pairs=on_pairs, lacks_pairs=lacks_pairs
    )


def _read_decomposition(figures: Figures, rules: _Rules) -> Decomposition:
    """Reads one target's rows over all cells, or those among look-alikes."""
    refusal = figures.first(name="no_answer") or figures.first(name="too_few_pairs")
    if refusal:
        return Decomposition(problem=refusal.note, count=refusal.count)

    # A part's first row is its whole share, and the rest are its steps.
    step_count = len(figures.where(name="share", part="encoder")[1:])
    falls = _read_shares(figures.where(name="lasting_fall"), rules, step_count)
    lost_so_far = _read_shares(figures.where(name="lost_so_far"), rules, step_count)

    # A step of the encoder is blamed only if its depth and all later ones are shown to hold less
    # than an earlier one. What a later layer gets back was never lost.
    blamed_steps = {fall.step for fall in falls if fall.reading == "loses"}

    shares = Figures()
    for whole, *steps in figures.where(name="share").group_by("part").values():
        shares.append(_read_share(whole, rules))
        for share in steps:
            may_lose = share.part == "head" or share.step in blamed_steps
            shares.append(_read_share(share, rules, step_count=len(steps), may_lose=may_lose))

    return Decomposition(
        shares=shares,
        lost_so_far=lost_so_far,
        falls=falls,
        given_back=_read_shares(figures.where(name="given_back"), rules),
        leads_over_rna=_read_leads_over_rna(figures.where(name="lead"), rules),
        count=shares[0].count if shares else 0,
    )


def _read_shares(shares: Figures, rules: _Rules, step_count: int = 1) -> Figures:
    return Figures(_read_share(share, rules, step_count) for share in shares)


def _read_share(share: Figure, rules: _Rules, step_count: int = 1, may_lose: bool = True) -> Figure:
    """Gives a share its interval and, if it is a loss of the head or encoder, its reading.

    The interval of a step is also corrected for the number of steps in its part. Unless the share
    `may_lose`, it reads "unsure" where it would read "loses".

    In the result, `cells_needed` is about how many cells would settle an "unsure". An "unsure" with
    0 is a step whose own loss is shown, but not that it lasts, and for which we make no estimate.
    """
    if share.part not in ("head", "encoder"):
        # The interval ends at 1, or at the value if that is higher. Only noise cannot be negative:
        # the rest are out-of-sample R² or differences of them.
        share = share.with_interval(rules.family, ceiling=max(share.value, 1.0))
        if share.part == "noise":
            return replace(share, low=max(share.low, 0.0))
        return share

    share = share.with_interval(rules.family * step_count)
    margin = rules.thresholds.skill_margin  # 0.02 by default
    little = rules.thresholds.little_loss  # 0.1 by default
    reading = read_loss(share, margin, little)

    # A share arrives with `cells_needed` only if the embedding has too many columns for the cells,
    # and it is then the number that would do. Even a lossless map of the RNA could seem to lose.
    is_too_wide = share.cells_needed > 0
    if reading != "little" and is_too_wide:
        return replace(share, reading="unsure", low=min(share.low, 0.0), note=TOO_WIDE)

    if reading == "unsure":
        # The reading is settled once the interval clears whichever threshold leaves it more room.
        half_width = share.high - share.value
        wanted_half_width = max(share.value - margin, little - share.value)
        cells_needed = estimate_cells_needed(half_width, wanted_half_width, rules.cell_count)
        return replace(share, reading=reading, cells_needed=cells_needed)

    if reading == "loses" and not may_lose:
        reading = "unsure"
    return replace(share, reading=reading, cells_needed=0)


def _read_leads_over_rna(leads: Figures, rules: _Rules) -> dict[str, float]:
    """Finds whether the embedding or the head is so far ahead as to suggest leakage.

    The embedding is held against our regressions on the RNA, and the head against both those and
    the embedding. The lead that is given is that over the RNA. An embedding into which the target
    cannot have leaked, as when we ourselves feed the model RNA alone, may lead by any amount.
    """
    suspicious_leads = {}
    for part, contrasts in leads.group_by("part").items():
        is_far_ahead = all(lead.with_interval(rules.family).low > FAR_BEYOND for lead in contrasts)
        if is_far_ahead and (part == "head" or rules.may_have_leakage):
            suspicious_leads[part] = contrasts[0].value
    return suspicious_leads


def _read_population(figures: Figures, budget: Budget) -> Figures:
    """Gives each part's share an interval for other donors like these.

    What is unsure in these donors is unsure in others too, so each interval is widened to include
    the one for these.
    """
    population = Figures()
    for share in figures.where(name="share", among=DONORS):
        in_these_donors = budget.find_overall_share(share.part)
        assert in_these_donors
        in_other_donors = share.with_interval(ceiling=1.0)

        low = min(in_other_donors.low, in_these_donors.low)
        high = max(in_other_donors.high, in_these_donors.high)
        population.append(replace(share, low=low, high=high))
    return population


def _find_best_depth(figures: Figures) -> BestDepth | None:
    """Finds the depth that predicts the target best, if the model has more than one."""
    # Each of these rows is the R² of the best depth (`versus`), less that of one depth (`step`).
    rows = figures.where(name="behind_best")
    if not rows:
        return None

    # The best of many is partly luck, so the intervals are corrected for all the other depths.
    deficits = [row.with_interval(family=len(rows) - 1) for row in rows]
    at_first = deficits[0]
    at_z = deficits[-1]
    at_earliest_equal = next(deficit for deficit in deficits if deficit.low <= 0)

    best_depth = at_first.versus
    r_squared_by_depth = {row.depth: row.value for row in figures.where(name=READABLE, label="")}
    return BestDepth(
        depth=best_depth,
        skill=r_squared_by_depth[best_depth],
        skill_at_z=r_squared_by_depth[at_z.step],
        earliest=at_earliest_equal.step,
        within=at_earliest_equal.high,
        beats_z=at_z.low > 0,
        gain_over_first=at_first.value if at_first.low > 0 else 0.0,
    )


def read_loss(loss: Figure, margin: float, little: float) -> str:
    """Reads a loss by its interval.

    It is "loses" if the whole interval is above the `margin`. Otherwise it is "little" if the whole
    interval is below `little`, and else "unsure".
    """
    if loss.low > margin:
        return "loses"
    if loss.high < little:
        return "little"
    return "unsure"


def estimate_cells_needed(half_width: float, wanted_half_width: float, cells: int) -> int:
    """Estimates how many cells would narrow an interval to the wanted half-width.

    An interval narrows with the square root of the number of cells. The result is rounded up to
    two significant digits.
    """
    needed = cells * (half_width / max(wanted_half_width, NARROWEST_WANTED)) ** 2
    magnitude = math.floor(math.log10(max(needed, 1)))
    unit = 10 ** max(magnitude - 1, 0)
    return math.ceil(needed / unit) * unit


def add_discovery_intervals(
    losses: list[Figure], margins: list[float], untested_count: int = 0
) -> list[Figure]:
    """Gives many losses intervals that control the false discovery rate (Benjamini-Hochberg).

    Of the intervals that lie above their margins, at most 1 in 20 is expected to do so falsely.
    Another `untested_count` losses count as tests that found nothing.
    """
    excesses = np.array([loss.value for loss in losses]) - margins
    standard_errors = np.array([loss.standard_error for loss in losses])
    degrees_of_freedom = np.array([loss.degrees_of_freedom for loss in losses])

    critical_t = compute_discovery_thresholds(
        excesses, standard_errors, degrees_of_freedom, untested_count
    )
    half_widths = np.maximum(critical_t * standard_errors, SMALLEST_HALF_WIDTH)
    return [
        replace(loss, low=loss.value - half_width, high=loss.value + half_width)
        for loss, half_width in zip(losses, half_widths.tolist(), strict=True)
    ]
