"""A protein's loss budget: the shares of its look-alike gap, and what they say."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from ..probes.arrays import Array

Part = Literal["kept", "head", "encoder", "unread", "noise"]
Reading = Literal["loses", "little", "unsure", ""]
COLUMNS = ("pair_set", "protein", "part", "depth", "value", "low", "high", "reading")
LOSING = {"head": {"head"}, "representation": {"encoder"}, "both": {"head", "encoder"}}


class Share(BaseModel):
    """A fraction of the squared gap. With a `depth`, it is the encoder's step that ends there.

    `population` is its interval for donors like these, where there are enough of them.
    """

    part: Part
    depth: str = ""
    value: float
    low: float
    high: float
    reading: Reading = ""
    cells_to_settle: int | None = None
    population: tuple[float, float] | None = None


class BestDepth(BaseModel):
    """The depth whose own readers do best, and the `earliest` that is not shown to be worse, which is `within` this."""

    depth: str
    skill: float
    skill_at_z: float
    earliest: str
    within: float
    beats_z: bool


class Mending(BaseModel):
    """R² over cells of the mended head, and of the model's own."""

    r_squared: float
    r_squared_before: float


class Budget(BaseModel):
    """Without shares, `problem` says why. `rests_on` has the diagnosis without a label or donor, if other."""

    protein: str
    pair_set: str
    pairs: int = 0
    problem: str | None = None
    shares: list[Share] = []
    best_depth: BestDepth | None = None
    mending: Mending | None = None
    beyond_rna: dict[str, float] = {}  # by how much the embedding or the head outdoes our readers of the RNA
    is_from_rna: bool = False  # a target that is no antibody, and that the RNA gives all but exactly
    rests_on: dict[str, str] = {}
    # For claims: what the encoder has lost by each depth before z, and the budget without each label or donor.
    so_far: list[Share] = Field(default=[], exclude=True)
    without: dict[str, "Budget"] = Field(default={}, exclude=True)

    def share(self, part: Part) -> Share | None:
        return next((share for share in self.shares if share.part == part and not share.depth), None)

    @property
    def steps(self) -> list[Share]:
        return [share for share in self.shares if share.depth]

    @property
    def diagnosis(self) -> str:
        if self.problem:
            return "not_evaluable"
        readings = {part: share.reading for part in ("head", "encoder") if (share := self.share(part))}
        if losing := {part for part, reading in readings.items() if reading == "loses"}:
            return next(name for name, parts in LOSING.items() if parts == losing)
        if (unread := self.share("unread")) and unread.low > 0.5:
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
        ]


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
