"""A budget as a stacked bar."""

from ..measure.budget import Share
from .formats.blocks import PARTS, Bar, Legend, Page, Segment
from .sentences import percent


def bar_of(shares: list[Share], title: str = "") -> Bar:
    """A share below nothing is drawn as nothing, and the rest still fill the bar."""
    shares = [share for share in shares if not share.step and share.value > 0]
    total = sum(share.value for share in shares)
    return Bar(
        [Segment(share.part, share.value / total, percent(share.value), share.reading == "unsure") for share in shares],
        title,
    )


def legend_of(page: Page) -> Legend:
    segments = [segment for block in page if isinstance(block, Bar) for segment in block.segments]
    parts = [part for part in PARTS if any(segment.part == part for segment in segments)]
    return Legend(parts, any(segment.is_unsure for segment in segments))
