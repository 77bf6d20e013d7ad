"""Reading a user's text files and the numbers in them, and writing values as TOML."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from .errors import StudyError
from .limits import check_size

# The suffixes of the files that are read as delimited text.
TEXT_TABLES = (".csv", ".tsv", ".txt")
# How R, pandas and spreadsheets write a missing value.
MISSING = {"", "NA", "NaN", "nan", "#N/A"}
# A whole number whose commas may separate thousands, such as 12,345.
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")


def read_text(path: Path, limit: str = "bytes in a text table") -> str:
    """Reads a UTF-8 file, without any byte order mark. `limit` is a key of `limits.LIMITS`."""
    try:
        check_size(path.stat().st_size, limit, path)
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise StudyError(
            f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding."
        ) from None
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def parse_numbers(texts: Sequence[str], name_position: Callable[[int], str]) -> list[float]:
    """Parses texts as numbers, with NaN for a missing value.

    They may have decimal commas, as R's write.csv2 gives. The second argument takes the index of a
    text that is no number, and names that text for the error message.
    """
    comma_replacement = "." if _has_decimal_commas(texts) else ","

    numbers = []
    for index, text in enumerate(texts):
        normalised = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
        normalised = normalised.replace(",", comma_replacement)
        if normalised in MISSING or normalised.lower() == "n/a":
            numbers.append(math.nan)
            continue
        try:
            numbers.append(float(normalised))
        except ValueError:
            raise StudyError(
                f"{name_position(index)} is {text!r}. {_suggest_fix(normalised)}"
            ) from None
    return numbers


def _has_decimal_commas(texts: Sequence[str]) -> bool:
    """Says whether some comma cannot be separating thousands, and no text has a decimal point."""
    has_other_comma = any("," in text and not THOUSANDS.fullmatch(text) for text in texts)
    return has_other_comma and not any("." in text for text in texts)


def _suggest_fix(text: str) -> str:
    if any(character.isalpha() for character in text):
        return "Give a number."
    return "Use one decimal mark throughout, and nothing between thousands."


def format_toml(value: object) -> str:
    """Formats a string or a list as a TOML value.

    TOML reads JSON's strings and lists. Characters that cannot be printed are escaped, so that a
    report can show the text unchanged.
    """
    text = json.dumps(value, ensure_ascii=False)
    return "".join(map(_escape_unprintable, text))


def _escape_unprintable(character: str) -> str:
    if character.isprintable():
        return character
    return f"\\U{ord(character):08x}"
