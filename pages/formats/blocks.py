"""What a page is made of. Text in a block is always text: each renderer escapes it."""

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
    title: str
    name: str
    panels: Sequence[str] = ()  # pictures that an HTML page shows in its place


class Segment(NamedTuple):
    part: str
    width: float
    text: str
    is_unsure: bool


@dataclass(frozen=True)
class Bar:
    """A stacked bar. Only HTML draws it and its `Legend`; Markdown has only the figure of the shares."""

    segments: Sequence[Segment]
    title: str = ""


@dataclass(frozen=True)
class Legend:
    parts: Sequence[str]
    has_unsure: bool


@dataclass(frozen=True)
class Code:
    text: str


Block = Code | Heading | Paragraph | Caution | Bullets | Table | Image | Bar | Legend
Page = list[Block]


def paragraph(*spans: Span) -> Page:
    """Like the helpers below, it gives nothing where it has no content."""
    return [Paragraph(spans)] if any(spans) else []


def bullets(lines: Iterable[Line]) -> Page:
    return [Bullets(kept)] if (kept := list(lines)) else []


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Page:
    return [Table(header, kept)] if (kept := list(rows)) else []


def section(title: str, content: Page, note: str = "", level: int = 2) -> Page:
    return [Heading(title, level), *paragraph(note), *content] if content else []


class Style(NamedTuple):
    label: str
    colour: str
    ink: str  # for text on it


# How each part of a budget is drawn. The colours are Okabe and Ito's, and differ in lightness as well as hue.
PARTS = {
    "kept": Style("kept", "#0072B2", "#ffffff"),
    "head": Style("lost in the head", "#F0E442", "#000000"),
    "encoder": Style("lost in the encoder", "#D55E00", "#000000"),
    "unread": Style("cannot be read", "#b0b0b0", "#000000"),
    "noise": Style("counting noise", "#e6e6e6", "#000000"),
}
