"""Whether a run's options would have selected a claim that no longer exists."""

import itertools
import re
from collections.abc import Callable, Collection

import pytest
from _pytest.mark.expression import Expression  # pytest has no public way to read -m and -k

from ..judge.findings import Key
from .parameters import AXES

MOST_UNKNOWN_WORDS = 10


def would_select(config: pytest.Config, key: Key, z: str, claims: Collection[str]) -> bool:
    """Its file's name and its markers went with it, so a word that could have meant those counts as matching."""

    def has_marker(word: str) -> bool | None:
        if word == "primary":
            return key.depth in (None, z)
        return word == key.claim if word in (key.claim, *claims) else None

    def has_keyword(word: str) -> bool | None:
        if word.lower() in f"test_{key}".lower():
            return True
        return False if any(word.lower() in f"test_{claim}".lower() for claim in claims) else None

    chosen = {axis: config.getoption(axis) for axis in AXES[1:]}
    return (
        all(not values or getattr(key, axis) in values for axis, values in chosen.items())
        and _may_hold(config.option.markexpr, has_marker)
        and _may_hold(config.option.keyword, has_keyword)
    )


def _may_hold(expression: str, truth: Callable[[str], bool | None]) -> bool:
    words = {word: truth(word) for word in re.findall(r"[^\s()]+", expression) if word not in ("and", "or", "not")}
    unknown = [word for word, value in words.items() if value is None]
    if not words or len(unknown) > MOST_UNKNOWN_WORDS:
        return True
    compiled = Expression.compile(expression)
    guesses = (
        words | dict(zip(unknown, row, strict=True)) for row in itertools.product((True, False), repeat=len(unknown))
    )
    return any(compiled.evaluate(lambda word, /, guess=guess, **_: bool(guess.get(word, True))) for guess in guesses)  # pyright: ignore
