"""A model's figures over all cells, in a form that can be paired with another model's without either's cells."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, field_validator

from ..probes.arrays import Array
from ..probes.significance import half_width
from ..probes.verdicts import Estimate
from ..study.section import require

Figure = Literal["embedding", "head", "mixing"]
LOTS = 400  # cells are dealt into these by their ids
ACCEPTED_LOTS = 40  # few enough to review, and enough for an interval
UNIT = 1e-6


class Score(BaseModel):
    """A fraction, and what each lot of cells adds to its error, in millionths."""

    value: float
    lots: list[int]

    @field_validator("lots")
    @classmethod
    def _can_be_paired(cls, lots: list[int]) -> list[int]:
        require(len(lots) in (LOTS, ACCEPTED_LOTS), f"there must be {ACCEPTED_LOTS} lots")
        return lots

    @classmethod
    def of(cls, value: float, by_lot: Array) -> Self:
        return cls(value=round(float(value), 6), lots=np.round(by_lot / UNIT).astype(int).tolist())

    def named(self, pair_set: str, protein: str, figure: Figure) -> "NamedScore":
        return NamedScore(pair_set=pair_set, protein=protein, figure=figure, value=self.value, lots=self.lots)

    def in_lots(self, count: int) -> "Score":
        """With fewer lots, each of which joins several."""
        return Score(value=self.value, lots=np.reshape(self.lots, (-1, count)).sum(0).tolist())

    def minus(self, other: "Score", name: str, family: int) -> Estimate:
        """A cell is in the same lot for both, so what is hard for both cancels."""
        ours, theirs = (score.in_lots(min(len(self.lots), len(other.lots))).lots for score in (self, other))
        by_lot, value = np.subtract(ours, theirs) * UNIT, self.value - other.value
        used = max(int(np.count_nonzero(np.abs(ours) + np.abs(theirs))), 2)
        half = half_width(float(np.sqrt(by_lot @ by_lot * used / (used - 1))), used - 1, family)
        return Estimate(name, value, value - half, value + half)


class NamedScore(Score):
    """What the embedding holds of a protein, what the head gets right of it, or the mixing at z, which has none."""

    pair_set: str
    protein: str
    figure: Figure

    @property
    def key(self) -> tuple[str, str, Figure]:
        return self.pair_set, self.protein, self.figure

    def as_accepted(self) -> Self:
        return self.model_copy(update={"lots": self.in_lots(ACCEPTED_LOTS).lots})
