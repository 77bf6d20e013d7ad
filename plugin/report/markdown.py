"""Markdown in which users' text stays text."""

import math
import re
from collections.abc import Iterable, Sequence

from ...evidence.scores import Row

# An underscore inside a word is harmless, and escaping it would make the source hard to read.
MARKUP = re.compile(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
WHOLE_NUMBERS = ("knn_k", "ridge_alpha", "classifier_c", "effective_cells")


def text(value: object) -> str:
    return MARKUP.sub(lambda found: f"\\{found[0]}", " ".join(str(value).split()))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Every cell is escaped. A table without rows is nothing."""
    lines = ["| " + " | ".join(map(_cell, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) if lines[1:] else ""


def _cell(value: object) -> str:
    # An interval is no link, so its brackets need no escape.
    return re.sub(r"\\\[([-\d., ]+)\\\](?![(\[:])", r"[\1]", text(value))


def figure(row: Row | None) -> str:
    if row is None or not math.isfinite(row.value):
        return "" if row is None else "undefined"
    if row.metric in WHOLE_NUMBERS:
        return f"{row.value:.3g}" if row.metric != "knn_k" else f"{row.value:.0f}"
    return f"{row.value:.3f}" + (f" [{row.low:.3f}, {row.high:.3f}]" if math.isfinite(row.low) else "")


def section(title: str, *parts: str, level: int = 2) -> str:
    """Nothing if its last part, the content, is empty."""
    return page(f"{'#' * level} {title}", *parts).rstrip() if parts[-1] else ""


def page(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n" if any(parts) else ""


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
