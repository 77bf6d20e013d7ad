"""A user's text file as text, and the numbers in it."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from .errors import StudyError
from .limits import check_size

TEXT_TABLES = (".csv", ".tsv", ".txt")
MISSING = {"", "NA", "NaN", "nan", "#N/A"}
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")


def read_text(path: Path, limit: str = "bytes in a text table") -> str:
    try:
        check_size(path.stat().st_size, limit, path)
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise StudyError(
            f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding."
        ) from None
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def as_numbers(texts: Sequence[str], place_of: Callable[[int], str]) -> list[float]:
    """A comma is the decimal mark, as in R's write.csv2, if no text has a point and it cannot be parting thousands."""
    is_decimal = any("," in text and not THOUSANDS.fullmatch(text) for text in texts)
    comma = "." if is_decimal and not any("." in text for text in texts) else ","
    numbers = []
    for place, text in enumerate(texts):
        plain = (
            unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").replace(",", comma)
        )
        try:
            numbers.append(math.nan if plain in MISSING or plain.lower() == "n/a" else float(plain))
        except ValueError:
            is_word = any(map(str.isalpha, plain))
            fix = (
                "Give a number."
                if is_word
                else "Use one decimal mark throughout, and nothing between thousands."
            )
            raise StudyError(f"{place_of(place)} is {text!r}. {fix}") from None
    return numbers


def as_toml(value: object) -> str:
    """TOML reads JSON's strings and lists. What cannot be printed is escaped, so that a page shows it unchanged."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in text)
