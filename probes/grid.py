"""Grid search for one hyper-parameter, by its loss on the validation cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from .arrays import Array

# Past the edge of a grid, a step must lower the loss by this share to be taken.
LEAST_IMPROVEMENT = 1e-5


@dataclass(frozen=True)
class Grid:
    """The values that a hyper-parameter may take, and the range of them that is always searched."""

    values: tuple[float, ...]  # in rising order
    low: float
    high: float

    def choose(self, loss: Callable[[float], float], extend: bool) -> tuple[float, bool]:
        """Gives the value with the least loss, and whether it is at an edge of those tried.

        Every value from `low` to `high` is tried. If the best is at an edge and `extend` is set,
        the search goes on past that edge for as long as the loss falls.
        """

        @cache
        def compute_loss(index: int) -> float:
            return loss(self.values[index])

        tried = [index for index, value in enumerate(self.values) if self.low <= value <= self.high]
        best = min(tried, key=compute_loss)

        for edge, direction in ((tried[0], -1), (tried[-1], 1)):
            if not extend or best != edge:
                continue
            while 0 <= best + direction < len(self.values):
                candidate = best + direction
                tried.append(candidate)
                is_better = compute_loss(candidate) < compute_loss(best) * (1 - LEAST_IMPROVEMENT)
                if not is_better:
                    break
                best = candidate

        is_at_edge = best in (min(tried), max(tried))
        return self.values[best], is_at_edge


@dataclass(frozen=True)
class TunedPredictions:
    """A read-out's predictions under the hyper-parameter that was chosen for each protein."""

    validation: Array  # (validation cells, proteins), not clipped to [0, 1]
    test: Array  # (test cells, proteins), not clipped to [0, 1]
    chosen: Array  # each protein's hyper-parameter
    at_edge: Array  # for each protein, whether that is at an edge of the values tried


def list_powers_of_ten(first: int, last: int) -> tuple[float, ...]:
    """Lists the powers of ten for the exponents from `first` to `last`, both included.

    They are parsed from text, so that each is exactly equal to a literal such as 1e-5.
    """
    return tuple(float(f"1e{power}") for power in range(first, last + 1))
