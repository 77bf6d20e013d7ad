"""The blocks that a page is made of: headings, paragraphs, tables, images and bars.

A page is a plain list of blocks, so pages are joined with `+`. The builders `paragraph`, `bullets`,
`table` and `section` give an empty page when they have no content, so callers need not check.

Text in a block is never markup. Each renderer escapes it, as much of it comes from users' data.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Bold:
    text: str


@dataclass(frozen=True)
class Link:
    text: str
    target: str


Span = str | Bold | Link
Line = Sequence[Span]


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    spans: Line


@dataclass(frozen=True)
class Caution:
    text: str


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Table:
    header: Sequence[object]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Image:
    """Refers to a plot by its name, which is also the stem of its file."""

    title: str
    name: str
    panels: Sequence[str] = ()  # the names of smaller plots that an HTML page shows instead


class Segment(NamedTuple):
    """One stretch of a `Bar`."""

    part: str  # a key of PARTS
    width: float  # as a fraction of the bar
    text: str
    is_unsure: bool  # if so, it is striped


@dataclass(frozen=True)
class Bar:
    """A stacked bar of where a target's variation goes.

    Only HTML draws it and its `Legend`. In Markdown, the plot of the shares has to do.
    """

    segments: Sequence[Segment]
    title: str = ""


@dataclass(frozen=True)
class Legend:
    """The key to the colours and stripes of a page's bars."""

    parts: Sequence[str]  # keys of PARTS
    has_unsure: bool


@dataclass(frozen=True)
class Code:
    text: str


Block = Code | Heading | Paragraph | Caution | Bullets | Table | Image | Bar | Legend
Page = list[Block]


def paragraph(*spans: Span) -> Page:
    """Builds a paragraph, or nothing if every span is an empty string."""
    if not any(spans):
        return []
    return [Paragraph(spans)]


def bullets(lines: Iterable[Line]) -> Page:
    """Builds a bulleted list, or nothing if there are no lines."""
    lines = list(lines)
    if not lines:
        return []
    return [Bullets(lines)]


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Page:
    """Builds a table, or nothing if there are no rows."""
    rows = list(rows)
    if not rows:
        return []
    return [Table(header, rows)]


def section(title: str, content: Page, note: str = "", level: int = 2) -> Page:
    """Puts a heading and an introductory note above the content, if there is any content."""
    if not content:
        return []
    return [Heading(title, level), *paragraph(note), *content]


class PartStyle(NamedTuple):
    """How one part of a target's variation is named and drawn."""

    label: str
    colour: str
    text_colour: str


# The colours are Okabe and Ito's for colour-blind readers, and differ in lightness as well as hue.
PARTS = {
    "kept": PartStyle("kept", "#0072B2", "#ffffff"),
    "head": PartStyle("lost in the head", "#F0E442", "#000000"),
    "encoder": PartStyle("lost in the embedding", "#D55E00", "#000000"),
    "unread": PartStyle("not predictable", "#b0b0b0", "#000000"),
    "noise": PartStyle("counting noise", "#e6e6e6", "#000000"),
}
