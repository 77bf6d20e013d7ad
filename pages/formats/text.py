"""Blocks as plain lines, for a terminal."""

import textwrap
from collections.abc import Iterator

from .blocks import Bold, Bullets, Caution, Heading, Line, Link, Page, Paragraph, Table


def plain_text(page: Page, width: int = 100) -> str:
    """Bars and pictures are left out. Control characters in users' text become spaces."""
    lines = []
    for block in page:
        for line in _lines([block]):
            line = "".join(letter if letter.isprintable() else " " for letter in line).rstrip()
            lines.append(
                line
                if isinstance(block, Table)
                else textwrap.fill(line, width, subsequent_indent="  ")
            )
    return "\n".join(lines)


def _lines(page: Page) -> Iterator[str]:
    for block in page:
        match block:
            case Heading(text):
                yield f"{text}:"
            case Paragraph(spans):
                yield _line(spans)
            case Caution(text):
                yield f"Caution: {text}"
            case Bullets(lines):
                yield from map(_line, lines)
            case Table(header, rows):
                cells = [list(map(str, row)) for row in (header, *rows)]
                widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
                yield from ("  ".join(map(str.ljust, row, widths)) for row in cells)


def _line(spans: Line) -> str:
    return "".join(span.text if isinstance(span, Bold | Link) else span for span in spans)
