"""What a model gave: its depths, its head's predictions, and which genes reached it."""

from dataclasses import dataclass, field

from ..probes.arrays import Array
from ..reading.cells import Cells, Counts, Predictions
from .levels import Top


@dataclass(frozen=True)
class Embedded:
    """Arrays have a row for each cell of the data. `depths` go from shallow to deep, and the last plays z."""

    depths: dict[str, Array]
    head: Predictions | None = None
    tokens: Counts | None = None
    constant_depths: list[str] = field(default_factory=list)  # first ones, which are left out
    negative_control: str = ""  # why it would have been refused, were it not perhaps one

    @property
    def z(self) -> str:
        return list(self.depths)[-1]


def top_of(cells: Cells, embedded: Embedded | None) -> Top:
    return cells.rna if cells.has_rna or not embedded else next(iter(embedded.depths.values()))
