"""Renders blocks as Markdown.

Text from the user's data is escaped, so that it cannot become markup. Characters that are harmless
where they stand are left alone, so that the Markdown is also pleasant to read as it is.
"""

import re
import textwrap
from collections.abc import Sequence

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

# Matches each character that needs a backslash before it.
MARKUP = re.compile(
    r"[\\`*\[\]<>|$&~#]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore, unless it is inside a word
    r"|:(?=//)|(?<=www)\."  # what would turn an address into a link
)
# Matches an interval after it was escaped, as in "\[0.1, 0.3\]", unless what follows could make it
# the text of a link.
ESCAPED_INTERVAL = re.compile(r"\\\[([-+\d., ]+)\\\](?![(\[:])")


def render_markdown(page: Page, image_prefix: str = "") -> str:
    """Renders a page. `image_prefix` is the path from the page to its images, as in "figures/"."""
    paragraphs = [_render_block(block, image_prefix) for block in page]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph) + "\n"


def _render_block(block: Block, image_prefix: str) -> str:  # noqa: C901 (one case a block)
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_escape(text)}"
        case Paragraph(spans):
            return _render_line(spans)
        case Caution(text):
            return f"> **Caution:** {_escape(text)}"
        case Bullets(lines):
            return "\n".join(f"- {_render_line(line)}" for line in lines)
        case Table(header, rows):
            rule = "|" + "---|" * len(header)
            body = [_render_row(row) for row in rows]
            return "\n".join([_render_row(header), rule, *body])
        case Image(title, name):
            return f"![{_escape(title)}]({image_prefix}{name}.svg)"
        case Code(text):
            # Code is indented and not fenced, because its own text could close a fence.
            return textwrap.indent(text, "    ")
        case Bar() | Legend():
            return ""


def _render_line(spans: Line) -> str:
    return "".join(_render_span(span) for span in spans)


def _render_span(span: Span) -> str:
    match span:
        case Bold(text):
            return f"**{_escape(text).strip()}**"
        case Link(text, target):
            return f"[{_escape(text)}]({target})"
        case _:
            return _escape(span)


def _render_row(values: Sequence[object]) -> str:
    entries = [_render_table_entry(value) for value in values]
    return "| " + " | ".join(entries) + " |"


def _render_table_entry(value: object) -> str:
    """Escapes a value, except for the brackets of an interval, which is no link."""
    escaped = _escape(value).strip()
    return ESCAPED_INTERVAL.sub(r"[\1]", escaped)


def _escape(value: object) -> str:
    """Puts a value on one line, with a backslash before anything that would be read as markup."""
    single_line = re.sub(r"\s+", " ", str(value))
    return MARKUP.sub(lambda match: f"\\{match[0]}", single_line)
