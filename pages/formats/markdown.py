"""Blocks as Markdown in which users' text stays text."""

import re
import textwrap

from .blocks import (
    Bar,
    Block,
    Bold,
    Bullets,
    Caution,
    Code,
    Heading,
    Image,
    Legend,
    Line,
    Link,
    Page,
    Paragraph,
    Span,
    Table,
)

# An underscore inside a word is harmless, and escaping it would make the source hard to read.
MARKUP = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def markdown(page: Page, images_in: str = "") -> str:
    return "\n\n".join(filter(None, (_block(block, images_in) for block in page))) + "\n"


def _block(block: Block, images_in: str) -> str:  # noqa: C901 (a case for each kind of block)
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_text(text)}"
        case Paragraph(spans):
            return _line(spans)
        case Caution(text):
            return f"> **Caution:** {_text(text)}"
        case Bullets(lines):
            return "\n".join(f"- {_line(line)}" for line in lines)
        case Table(header, rows):
            lines = ["| " + " | ".join(map(_cell, row)) + " |" for row in (header, *rows)]
            return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
        case Image(title, name):
            return f"![{_text(title)}]({images_in}{name}.svg)"
        case Code(text):
            return textwrap.indent(text, "    ")  # unlike a fence, no text can end it
        case Bar() | Legend():
            return ""


def _line(spans: Line) -> str:
    return "".join(map(_span, spans))


def _span(span: Span) -> str:
    match span:
        case Bold(text):
            return f"**{_text(text).strip()}**"
        case Link(text, target):
            return f"[{_text(text)}]({target})"
        case _:
            return _text(span)


def _text(value: object) -> str:
    return MARKUP.sub(lambda found: f"\\{found[0]}", re.sub(r"\s+", " ", str(value)))


def _cell(value: object) -> str:
    # An interval is no link, so its brackets need no escape.
    return re.sub(r"\\\[([-+\d., ]+)\\\](?![(\[:])", r"[\1]", _text(value).strip())
