"""Renders blocks as plain text, for a terminal or a result's `repr`."""

import textwrap

from .blocks import Block, Bold, Bullets, Caution, Heading, Line, Link, Page, Paragraph, Span, Table


def render_plain_text(page: Page, width: int = 100) -> str:
    """Renders a page as lines of at most `width` characters, except that tables are not wrapped.

    Bars, images and code are left out. Control characters in the user's text become spaces.
    """
    lines = []
    for block in page:
        for raw_line in _render_block(block):
            line = make_printable(raw_line).rstrip()
            if not isinstance(block, Table):
                line = textwrap.fill(line, width, subsequent_indent="  ")
            lines.append(line)
    return "\n".join(lines)


def make_printable(text: str) -> str:
    """Replaces each character that cannot be printed, such as a line break, with a space."""
    characters = [character if character.isprintable() else " " for character in text]
    return "".join(characters)


def _render_block(block: Block) -> list[str]:
    match block:
        case Heading(text):
            return [f"{text}:"]
        case Paragraph(spans):
            return [_render_line(spans)]
        case Caution(text):
            return [f"Caution: {text}"]
        case Bullets(lines):
            return [_render_line(line) for line in lines]
        case Table():
            return _render_table(block)
        case _:
            return []


def _render_table(table: Table) -> list[str]:
    """Pads each entry to the width of its column."""
    rows = []
    for row in (table.header, *table.rows):
        rows.append([str(value) for value in row])

    columns = zip(*rows, strict=True)
    widths = [max(map(len, column)) for column in columns]

    lines = []
    for row in rows:
        padded = [entry.ljust(width) for entry, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded))
    return lines


def _render_line(spans: Line) -> str:
    return "".join(_render_span(span) for span in spans)


def _render_span(span: Span) -> str:
    if isinstance(span, Bold | Link):
        return span.text
    return span
