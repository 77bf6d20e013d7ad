"""Which of a scan's many losses are shown, at one false discovery rate, and which of those are blind spots.

Every embedding drops something. A blind spot is what this one loses, and plain PCA of the same cells keeps.
"""

from dataclasses import replace
from typing import NamedTuple

from ..measure.figures import Figure, Figures
from ..study.schema import Thresholds
from .shares import read_loss, with_discovery_intervals

LITTLE_OF_A_STATE = 0.25

Place = tuple[str, str, str]  # two labels, which are the same for a state, and a target


class ScannedLoss(NamedTuple):
    loss: Figure
    in_pca: Figure | None  # what PCA loses of the same; none for a head, or without RNA
    is_blind_spot: bool


def is_of_a_state(loss: Figure) -> bool:
    """Says whether a scan's row is of a state within one label, and not of the difference between two."""
    return loss.label == loss.versus


def read_scan(figures: Figures, unmeasured_pairs: int, limits: Thresholds) -> list[ScannedLoss]:
    """Gives every loss its interval and reading. Blind spots come first, and the worst of each kind."""
    shares = figures.where(name="share")

    # The same cells chose which pairs to measure, so the others count as tests that found nothing.
    of_pairs = Figures(share for share in shares if not is_of_a_state(share)).group_by(
        "label", "versus"
    )
    untested = unmeasured_pairs * max(map(len, of_pairs.values()), default=0)

    in_pca = _read_losses(figures.where(name="lost_in_pca"), untested, limits)
    beyond_pca = _read_losses(figures.where(name="beyond_pca"), untested, limits)
    scanned = []
    for loss in _read_losses(shares, untested, limits).values():
        key = (*_locate(loss), loss.part)
        is_blind_spot = loss.reading == "loses"
        if key in beyond_pca:
            scanned.append(
                ScannedLoss(loss, in_pca[key], is_blind_spot and beyond_pca[key].reading == "loses")
            )
        else:
            scanned.append(ScannedLoss(loss, None, is_blind_spot))

    squared_gaps = {_locate(row): row.value for row in figures.where(name="squared_gap")}

    def rank_by_severity(one: ScannedLoss) -> tuple[object, ...]:
        # By the squared difference that is surely lost, as a large share of a tiny gap is nothing.
        loss = one.loss
        surely_lost = loss.low * squared_gaps.get(_locate(loss), 1) if loss.low > 0 else loss.low
        pca_loses_some = bool(one.is_blind_spot and one.in_pca and one.in_pca.reading == "loses")
        kind = not one.is_blind_spot, loss.reading != "loses", pca_loses_some, is_of_a_state(loss)
        return *kind, -surely_lost, _locate(loss), loss.part

    return sorted(scanned, key=rank_by_severity)


def _locate(row: Figure) -> Place:
    return row.label, row.versus, row.target


def _find_limits(loss: Figure, limits: Thresholds) -> tuple[float, float]:
    """Gives the margin and what is little. A state's loss must be larger, as every embedding smooths some away."""
    if is_of_a_state(loss):
        return limits.little_loss, LITTLE_OF_A_STATE
    return limits.skill_margin, limits.little_loss


def _read_losses(
    losses: Figures, untested: int, limits: Thresholds
) -> dict[tuple[str, ...], Figure]:
    """Reads one family of tests, and gives each by its place and part."""
    margins = [_find_limits(loss, limits)[0] for loss in losses]
    read = {}
    for loss in with_discovery_intervals(losses, margins, untested):
        if loss.cells_needed:  # the embedding is too wide for these cells
            loss = replace(loss, low=min(loss.low, 0.0))
        reading = read_loss(loss, *_find_limits(loss, limits))
        genes = loss.note if reading == "loses" else ""
        read[*_locate(loss), loss.part] = replace(loss, reading=reading, note=genes)
    return read
