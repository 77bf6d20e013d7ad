"""A protein's loss budget: its shares over all cells and among look-alikes, and what they say."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from ..probes.arrays import Array

Part = Literal["kept", "head", "encoder", "unread", "noise"]
Aspect = Literal["scale", "information", ""]
Reading = Literal["loses", "little", "unsure", ""]
COLUMNS = ("pair_set", "protein", "part", "depth", "value", "low", "high", "reading")
OVERALL_COLUMNS = ("pair_set", "protein", "part", "step", "value", "low", "high", "reading")
TOKENS = "tokens"  # the step of the encoder in which we turn a cell into the model's input
NAMED_GENES = 3
LOSING = {"head": {"head"}, "representation": {"encoder"}, "both": {"head", "encoder"}}


class Share(BaseModel):
    """A fraction. A `depth` marks the encoder's step that ends there, and an `aspect` a step of the head's.

    `population` is its interval for donors like these, where there are enough of them.
    """

    part: Part
    depth: str = ""
    aspect: Aspect = ""
    value: float
    low: float
    high: float
    reading: Reading = ""
    cells_to_settle: int | None = None
    is_too_wide: bool = False  # the embedding has too many columns for the cells to settle it
    population: tuple[float, float] | None = None

    @property
    def step(self) -> str:
        return self.depth or self.aspect


class BestDepth(BaseModel):
    """The depth whose own readers do best, and the `earliest` that is not shown to be worse, which is `within` this."""

    depth: str
    skill: float
    skill_at_z: float
    earliest: str
    within: float
    beats_z: bool
    gain_over_first: float = 0  # if that is shown


class Mending(BaseModel):
    """R² over cells of the mended head, and of the model's own."""

    r_squared: float
    r_squared_before: float


class GivenBack(BaseModel):
    """The first genes that carry what the embedding lacks, and what they add to it together."""

    genes: list[str]
    overall: Share
    mixed: Share | None = None


class Budget(BaseModel):
    """`overall` is over all cells, and `shares` on look-alike pairs. Where either is empty, its problem says why.

    `rests_on` has the diagnosis without a label or donor, where that is another.
    """

    protein: str
    pair_set: str
    overall: list[Share] = []
    overall_problem: str | None = None
    pairs: int = 0
    problem: str | None = None
    lacks_pairs: bool = False  # the problem is that there are too few
    shares: list[Share] = []
    best_depth: BestDepth | None = None
    mending: Mending | None = None
    given_back: GivenBack | None = None  # where the encoder loses
    beyond_rna: dict[str, float] = {}  # by how much the embedding or the head outdoes our readers of the RNA
    cells: int = 0  # that were tested
    is_from_rna: bool = False  # a target that is no antibody, and that the RNA gives all but exactly
    rests_on: dict[str, str] = {}
    # For claims: what the encoder has lost by each depth before z, and the budget without each label or donor.
    so_far: list[Share] = Field(default=[], exclude=True)
    overall_so_far: list[Share] = Field(default=[], exclude=True)
    without: dict[str, "Budget"] = Field(default={}, exclude=True)

    def share(self, part: Part, step: str = "") -> Share | None:
        """On look-alikes."""
        return find_share(self.shares, part, step)

    def total(self, part: Part, step: str = "") -> Share | None:
        """Over all cells."""
        return find_share(self.overall, part, step)

    def reading(self, part: Part, step: str = "") -> Reading:
        return joint_reading([self.total(part, step), self.share(part, step)])

    @property
    def diagnosis(self) -> str:
        if not self.overall:
            return "not_evaluable"
        readings = {part: self.reading(part) for part in ("head", "encoder") if self.total(part)}
        if losing := {part for part, reading in readings.items() if reading == "loses"}:
            return next(name for name, parts in LOSING.items() if parts == losing)
        if (unread := self.total("unread")) and unread.low > 0.5:
            return "unread"
        return "no_loss" if set(readings.values()) == {"little"} else "undecided"

    def contradicts(self, diagnosis: str) -> bool:
        """Whether another diagnosis, on fewer pairs, says more than that those are too few."""
        if diagnosis in ("no_loss", self.diagnosis):
            return diagnosis != self.diagnosis
        return bool(LOSING.get(diagnosis, set()) - LOSING.get(self.diagnosis, set())) and self.diagnosis != "unread"

    @property
    def rows(self) -> list[tuple[object, ...]]:
        """As in budget.csv."""
        return [
            (self.pair_set, self.protein, share.part, share.depth, share.value, share.low, share.high, share.reading)
            for share in self.shares
            if not share.aspect
        ]

    @property
    def overall_rows(self) -> list[tuple[object, ...]]:
        """As in overall.csv."""
        return [
            (self.pair_set, self.protein, share.part, share.step, share.value, share.low, share.high, share.reading)
            for share in self.overall
        ]


class Gene(NamedTuple):
    """A line of genes.csv. It `gives_back` so much together with those above it; the last two need tokens."""

    pair_set: str
    protein: str
    gene: str
    higher_in: str
    evidence: float
    false_discovery_rate: float
    gives_back: float
    low: float
    high: float
    in_vocabulary: bool | None
    share_among_tokens: float


def find_share(shares: list[Share], part: str, step: str = "") -> Share | None:
    return next((share for share in shares if (share.part, share.step) == (part, step)), None)


def joint_reading(looks: Iterable[Share | None]) -> Reading:
    """A part loses if either budget shows it, and loses little only if all that there are say so."""
    readings = {share.reading for share in looks if share}
    if "loses" in readings:
        return "loses"
    return "little" if readings == {"little"} else "unsure"


def reading_of(low: float, high: float, margin: float, little: float) -> Reading:
    if low > margin:
        return "loses"
    return "little" if high < little else "unsure"


def cells_for(half_width: float, target: float, cells: int) -> int:
    """About how many cells would narrow an interval to the `target` half-width, rounded up to two figures."""
    needed = cells * (half_width / max(target, 1e-3)) ** 2
    unit = 10 ** max(math.floor(math.log10(max(needed, 1))) - 1, 0)
    return math.ceil(needed / unit) * unit


@dataclass(frozen=True)
class Gaps:
    """Some pairs' differences, to draw: as measured, as the model has them, and as the top level does."""

    measured: Array
    model: Array
    top: Array
