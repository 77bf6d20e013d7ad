"""Which of a scan's many losses are shown, at one false discovery rate."""

from dataclasses import replace

import numpy as np

from ..measure.figures import Figure, Figures
from ..probes.significance import NARROWEST, discovery_criticals
from ..study.schema import Thresholds
from .shares import read_loss

LITTLE_OF_A_STATE = 0.25


def is_of_a_state(loss: Figure) -> bool:
    """Says whether a scan's row is of a state within one label, and not of the difference between two."""
    return loss.label == loss.versus


def read_blind_spots(figures: Figures, unmeasured_pairs: int, limits: Thresholds) -> Figures:
    """Gives every loss its interval and reading, the worst first. After them comes what PCA loses of each state."""
    losses = figures.where(name="share")

    # The same cells chose which pairs to measure, so the others count as tests that found nothing.
    of_pairs = Figures(loss for loss in losses if not is_of_a_state(loss)).group_by("label", "versus")
    untested = unmeasured_pairs * max(map(len, of_pairs.values()), default=0)

    excesses = np.array([loss.value - _find_limits(loss, limits)[0] for loss in losses])
    errors = np.array([loss.error for loss in losses])
    freedoms = np.array([loss.freedom for loss in losses])
    half_widths = np.maximum(discovery_criticals(excesses, errors, freedoms, untested) * errors, NARROWEST)

    in_pca = {_place(row): row for row in figures.where(name="lost_in_pca")}
    spots, of_pca = [], []
    for loss, half_width in zip(losses, half_widths.tolist(), strict=True):
        spots.append(_read_spot(loss, half_width, limits))
        if _place(loss) in in_pca:
            of_pca.append(_read_spot(replace(in_pca[_place(loss)], cells_needed=0), half_width, limits))

    squared_gaps = {_place(row): row.value for row in figures.where(name="squared_gap")}

    def severity(spot: Figure) -> tuple[object, ...]:
        # By the squared difference that is surely lost, as a large share of a tiny gap is nothing.
        surely_lost = spot.low * squared_gaps.get(_place(spot), 1) if spot.low > 0 else spot.low
        return spot.reading != "loses", is_of_a_state(spot), -surely_lost, _place(spot), spot.part

    return Figures([*sorted(spots, key=severity), *of_pca])


def _place(row: Figure) -> tuple[str, str, str]:
    return row.label, row.versus, row.target


def _find_limits(loss: Figure, limits: Thresholds) -> tuple[float, float]:
    """Gives the margin and what is little. A state's loss must be larger, as every embedding smooths some away."""
    if is_of_a_state(loss):
        return limits.little_loss, LITTLE_OF_A_STATE
    return limits.skill_margin, limits.little_loss


def _read_spot(loss: Figure, half_width: float, limits: Thresholds) -> Figure:
    loss = replace(loss, low=loss.value - half_width, high=loss.value + half_width)
    if loss.cells_needed:  # the embedding is too wide for these cells
        loss = replace(loss, low=min(loss.low, 0.0))
    reading = read_loss(loss, *_find_limits(loss, limits))
    genes = loss.note if reading == "loses" else ""
    return replace(loss, reading=reading, note=genes)
