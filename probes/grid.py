"""Choice of one hyper-parameter by validation loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from .arrays import Array


@dataclass(frozen=True)
class Grid:
    """`ladder` holds every value allowed, rising; the search covers those from `low` to `high`."""

    ladder: tuple[float, ...]
    low: float
    high: float

    def choose(self, loss: Callable[[float], float], extend: bool) -> tuple[float, bool]:
        """The best value, and whether it is at an edge. `extend` goes past an edge while the loss falls."""
        loss_at = cache(lambda step: loss(self.ladder[step]))
        tried = [step for step, value in enumerate(self.ladder) if self.low <= value <= self.high]
        best = min(tried, key=loss_at)
        for edge, direction in ((tried[0], -1), (tried[-1], 1)):
            if extend and best == edge:
                while 0 <= best + direction < len(self.ladder):
                    tried.append(best + direction)
                    if not loss_at(best + direction) < loss_at(best) * (1 - 1e-5):
                        break
                    best += direction
        return self.ladder[best], best in (min(tried), max(tried))


def powers_of_ten(first: int, last: int) -> tuple[float, ...]:
    return tuple(float(f"1e{power}") for power in range(first, last + 1))


@dataclass(frozen=True)
class Tuned:
    """Unclipped predictions (cells, proteins), with each protein's chosen value and edge flag."""

    validation: Array
    test: Array
    chosen: Array
    at_edge: Array
