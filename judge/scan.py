"""Which of a scan's many losses are real, and which of those are blind spots.

A scan measures what a model loses in many places at once: in each target, such as a protein, that
differs between two similar labels, and in each state, which is a gene programme that varies within
one label. A loss is a share of that variance, lost either by the encoder or by the head. The losses
are tested together, at one false discovery rate (Benjamini-Hochberg).

Every embedding drops something. So a loss of the encoder is a blind spot only if it is also shown
to be larger than that of a plain PCA of the same cells. Any loss in a head is one.
"""

from dataclasses import replace
from typing import NamedTuple

from ..measure.figures import Figure, Figures
from ..study.schema import Thresholds
from .shares import add_discovery_intervals, read_loss

LITTLE_OF_A_STATE = 0.25  # a state's loss that is shown to be below this share reads "little"

Subject = tuple[str, str, str]  # two labels, which are the same for a state, and a target
LossKey = tuple[Subject, str]  # and the part that loses: "encoder" or "head"


class ScannedLoss(NamedTuple):
    """One loss of a scan, with its interval and reading."""

    loss: Figure
    in_pca: Figure | None  # what PCA loses of the same; None for a head, or without RNA
    is_blind_spot: bool


def read_scan(figures: Figures, unmeasured_pairs: int, thresholds: Thresholds) -> list[ScannedLoss]:
    """Gives every loss of a scan its interval and reading, with the worst blind spots first.

    `unmeasured_pairs` is the number of pairs of labels that the scan skipped to save time.
    """
    shares = figures.where(name="share")
    untested_count = _count_untested(shares, unmeasured_pairs)
    losses = _read_losses(shares, untested_count, thresholds)
    pca_losses = _read_losses(figures.where(name="lost_in_pca"), untested_count, thresholds)
    beyond_pca = _read_losses(figures.where(name="beyond_pca"), untested_count, thresholds)

    scanned_losses = []
    for key, loss in losses.items():
        is_lost = loss.reading == "loses"
        if key in beyond_pca:
            is_blind_spot = is_lost and beyond_pca[key].reading == "loses"
            scanned_losses.append(ScannedLoss(loss, pca_losses[key], is_blind_spot))
        else:
            scanned_losses.append(ScannedLoss(loss, in_pca=None, is_blind_spot=is_lost))

    squared_gaps = {_get_subject(row): row.value for row in figures.where(name="squared_gap")}
    return sorted(scanned_losses, key=lambda scanned: _make_sort_key(scanned, squared_gaps))


def is_within_one_label(loss: Figure) -> bool:
    """Says whether a row is of a state within one label, and not of the difference between two."""
    return loss.label == loss.versus


def _get_subject(row: Figure) -> Subject:
    return row.label, row.versus, row.target


def _count_untested(shares: Figures, unmeasured_pairs: int) -> int:
    """Counts the tests that the skipped pairs of labels might have had.

    The same cells chose which pairs to measure, so the others must count as tests that found
    nothing. Each is taken to have as many tests as the measured pair that has the most.
    """
    between_labels = Figures(share for share in shares if not is_within_one_label(share))
    by_pair = between_labels.group_by("label", "versus")
    most_tests_per_pair = max((len(rows) for rows in by_pair.values()), default=0)
    return unmeasured_pairs * most_tests_per_pair


def _read_losses(
    losses: Figures, untested_count: int, thresholds: Thresholds
) -> dict[LossKey, Figure]:
    """Reads one family of tests, at one false discovery rate."""
    margins = []
    for loss in losses:
        margin, _ = _choose_thresholds(loss, thresholds)
        margins.append(margin)

    by_key = {}
    for loss in add_discovery_intervals(losses, margins, untested_count):
        if loss.cells_needed:
            # The embedding has too many columns for these cells, so no loss can be shown.
            loss = replace(loss, low=min(loss.low, 0.0))

        margin, little = _choose_thresholds(loss, thresholds)
        reading = read_loss(loss, margin, little)
        genes = loss.note if reading == "loses" else ""
        by_key[_get_subject(loss), loss.part] = replace(loss, reading=reading, note=genes)
    return by_key


def _choose_thresholds(loss: Figure, thresholds: Thresholds) -> tuple[float, float]:
    """Gives the margin above which a loss reads "loses", and the share below which it is little.

    Both are higher for a state, because every embedding smooths some of those away.
    """
    if is_within_one_label(loss):
        return thresholds.little_loss, LITTLE_OF_A_STATE
    return thresholds.skill_margin, thresholds.little_loss


def _make_sort_key(scanned: ScannedLoss, squared_gaps: dict[Subject, float]) -> tuple[object, ...]:
    """Makes the key by which the most severe loss sorts first.

    `squared_gaps` are the mean squared differences in each target between two labels' cells.
    """
    loss = scanned.loss
    subject = _get_subject(loss)

    # A large share of a tiny difference is nothing, so a sure loss is weighted by that difference.
    surely_lost = loss.low
    if loss.low > 0:
        surely_lost = loss.low * squared_gaps.get(subject, 1)

    pca_loses_too = scanned.in_pca is not None and scanned.in_pca.reading == "loses"
    return (
        not scanned.is_blind_spot,  # blind spots come first,
        loss.reading != "loses",  # and then the other losses that are shown
        scanned.is_blind_spot and pca_loses_too,  # a blind spot is worse where PCA has none
        is_within_one_label(loss),  # differences between labels come before states
        -surely_lost,
        subject,
        loss.part,
    )
