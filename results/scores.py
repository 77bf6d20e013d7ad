"""A model's figures over all cells, in a form that can be paired with another model's without either's cells."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from ..probes.arrays import Array
from ..probes.significance import half_width
from ..probes.verdicts import Estimate

LOTS = 400  # cells are dealt into these by their ids
UNIT = 1e-6


class Score(BaseModel):
    """A fraction, and what each lot of cells adds to its error, in millionths."""

    value: float
    lots: list[int]

    @classmethod
    def of(cls, value: float, by_lot: Array) -> Self:
        return cls(value=round(float(value), 6), lots=np.round(by_lot / UNIT).astype(int).tolist())

    def minus(self, other: "Score", name: str, family: int) -> Estimate:
        """A cell is in the same lot for both, so what is hard for both cancels."""
        by_lot, value = np.subtract(self.lots, other.lots) * UNIT, self.value - other.value
        used = max(int(np.count_nonzero(np.abs(self.lots) + np.abs(other.lots))), 2)
        half = half_width(float(np.sqrt(by_lot @ by_lot * used / (used - 1))), used - 1, family)
        return Estimate(name, value, value - half, value + half)


class Scores(BaseModel):
    """Of one pair set: the mixing at z, and by protein what the embedding holds and what the head gets right."""

    mixing: Score | None = None
    embedding: dict[str, Score] = {}
    head: dict[str, Score] = {}
