"""Cleans and checks columns of text, such as the cells' labels, donors, sites and conditions.

Words that stand for a missing value are recognised, and the values that a study names are checked
against those that the cells have. In every column, "" means that a cell has no value.
"""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from ..probes.arrays import Array
from ..study.errors import StudyError, quote_all

# What astype(str) makes of a missing value, and what data sets say where they have no label.
PLACEHOLDER = re.compile(
    r"\W*(nan|<?na>?|n/a|none|null|missing"
    r"|un(known|assigned|label+ed|annotated|classified|determined|defined))?\W*",
    re.IGNORECASE,
)
BLANK = re.compile(r"\s*(nan|<?na>?|n/a)?\s*", re.IGNORECASE)

UNKNOWN = "unknown"  # the condition of a cell for which the data says that it is not known


def mark_unknown_conditions(column: Array) -> Array:
    """Gives "" where a condition is blank, and UNKNOWN where a word says that it is not known.

    The two are kept apart because a blank may stand for the controls. Fewer words are replaced than
    among labels: as a treatment or a genotype, "none", "null" and "-/-" are real values.
    """
    values = list_distinct_values(column)
    blank_values = [value for value in values if BLANK.fullmatch(value)]
    unknown_values = [value for value in values if _says_unknown(value)]

    conditions = np.where(np.isin(column, unknown_values), UNKNOWN, column)
    return np.where(np.isin(column, blank_values), "", conditions)


def clear_placeholders(column: Array, named: list[str]) -> Array:
    """Replaces words such as "nan" and "Unassigned" by "", unless the study has named them."""
    unnamed = [value for value in list_distinct_values(column) if value not in named]
    placeholders = [value for value in unnamed if _is_placeholder(value)]
    if not placeholders:
        return column
    return np.where(np.isin(column, placeholders), "", column)


def _is_placeholder(value: str) -> bool:
    # Punctuation alone is a placeholder, except for the signs of a positive and a negative cell.
    return bool(PLACEHOLDER.fullmatch(value)) and value not in ("+", "-")


def _says_unknown(value: str) -> bool:
    return _is_placeholder(value) and bool(re.search("un|missing", value, re.IGNORECASE))


def require_values(wanted: list[str], column: Array, key: str) -> None:
    """Stops if the study's `key` names a value that no cell has in this column."""
    present = list_distinct_values(column)
    absent = [value for value in wanted if value not in present]
    if absent:
        raise StudyError(
            f"{key} names {quote_all(absent)}, which no cell has. "
            f"Present: {quote_all(present, 100)}."
        )


def require_one_spelling(column: Array, key: str, named: list[str] | None = None) -> None:
    """Stops if two values of a column differ only in case, spacing or Unicode form.

    A stray `nk` would drop out of the group `NK`, and a stray `d1` would train a fit that is tested
    on `D1`. If the study has `named` some values, only those matter, and naming every spelling of
    a value settles it.
    """
    spellings_by_value: dict[str, list[str]] = defaultdict(list)
    for value in list_distinct_values(column):
        spellings_by_value[_normalise_spelling(value)].append(value)

    for spellings in spellings_by_value.values():
        if _is_ambiguous(spellings, named):
            fix = "list them all in the study" if named else "give them clearly different names"
            raise StudyError(
                f"{key}: the cells have {quote_all(spellings)}, which differ only in case, spacing "
                f"or the form of a character. Spell them one way in the data, or {fix}."
            )


def _normalise_spelling(value: str) -> str:
    folded = unicodedata.normalize("NFKC", value).casefold()
    printable = "".join(filter(str.isprintable, folded))
    return printable.replace(" ", "")


def _is_ambiguous(spellings: list[str], named: list[str] | None) -> bool:
    if named is None:
        return len(spellings) > 1

    named_spellings = set(spellings) & set(named)
    return 0 < len(named_spellings) < len(spellings)


def list_distinct_values(column: Array) -> list[str]:
    """Lists the values that occur in a column of text, sorted and without ""."""
    return sorted(set(column.tolist()) - {""})
