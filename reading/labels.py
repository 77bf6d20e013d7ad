"""The labels, sites and donors that a study names, checked against those that the cells have."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from ..probes.arrays import Array
from ..study.errors import StudyError, quote_all

# What astype(str) makes of a missing value, and what data sets say where they have no label.
PLACEHOLDER = re.compile(
    r"\W*(nan|<?na>?|n/a|none|null|missing|un(known|assigned|label+ed|annotated|classified|determined|defined))?\W*",
    re.IGNORECASE,
)

UNKNOWN = "unknown"  # the condition of a cell that is said to have none that is known
BLANK = re.compile(r"\s*(nan|<?na>?|n/a)?\s*", re.IGNORECASE)


def mark_unknown_conditions(column: Array) -> Array:
    """Gives "" where the condition is blank, and UNKNOWN where a word says that it is not known.

    A blank may stand for the controls. As a treatment or a genotype, "none", "null" and "-/-" are real values.
    """
    present = _present(column)
    blank = [value for value in present if BLANK.fullmatch(value)]
    unknown = [
        value
        for value in present
        if _is_placeholder(value) and re.search("un|missing", value, re.IGNORECASE)
    ]
    return np.where(np.isin(column, blank), "", np.where(np.isin(column, unknown), UNKNOWN, column))


def without_placeholders(column: Array, named: list[str]) -> Array:
    """A value that stands for no label becomes none, unless the study has `named` it."""
    placeholders = [
        value for value in _present(column) if value not in named and _is_placeholder(value)
    ]
    return np.where(np.isin(column, placeholders), "", column) if placeholders else column


def _is_placeholder(value: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(value)) and value not in ("+", "-")


def require_values(wanted: list[str], column: Array, key: str) -> None:
    present = _present(column)
    if absent := [value for value in wanted if value not in present]:
        raise StudyError(
            f"{key} names {quote_all(absent)}, which no cell has. Present: {quote_all(present, 100)}."
        )


def require_one_spelling(column: Array, key: str, named: list[str] | None = None) -> None:
    """A stray `nk` would leave its group, and a stray `d1` would train a fit that is tested on `D1`.

    With `named`, only those values matter, and naming every spelling of one settles it.
    """
    alike: dict[str, list[str]] = defaultdict(list)
    for value in _present(column):
        folded = unicodedata.normalize("NFKC", value).casefold()
        alike["".join(filter(str.isprintable, folded)).replace(" ", "")].append(value)
    for spellings in alike.values():
        if len(spellings) > 1 and (
            named is None or 0 < len(set(spellings) & set(named)) < len(spellings)
        ):
            fix = "list them all in the study" if named else "give them clearly different names"
            raise StudyError(
                f"{key}: the cells have {quote_all(spellings)}, which differ only in case, spacing or the form of a "
                f"character. Spell them one way in the data, or {fix}."
            )


def _present(column: Array) -> list[str]:
    return sorted(set(column.tolist()) - {""})
