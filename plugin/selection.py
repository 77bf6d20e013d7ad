"""Whether a run's options would have selected a claim that no longer exists."""

import ast
import re
from collections.abc import Callable, Collection

import pytest

from ..judge.findings import Key
from .parameters import AXES

OPERATORS = ("and", "or", "not")
NUMBERS = {True: 1, None: 0.5, False: 0}
WORD = re.compile(r"[^\s()]+")
MARKER_ARGUMENTS = re.compile(r"\(\s*\w+\s*=[^()]*\)")  # as in -m "slow(level=2)"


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
    """Evaluates an expression of -m or -k, in which the `truth` of a word may be unknown.

    Its operators are Python's. With each word as a number, Kleene's logic is the minimum, maximum and complement.
    """

    def to_number(word: re.Match[str]) -> str:
        return word[0] if word[0] in OPERATORS else str(NUMBERS[truth(word[0])])

    without_arguments = MARKER_ARGUMENTS.sub("", expression)
    numeric = WORD.sub(to_number, without_arguments).strip()
    return not numeric or _evaluate(ast.parse(numeric, mode="eval").body) > 0


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.BoolOp(op=ast.And(), values=operands):
            return min(map(_evaluate, operands))
        case ast.BoolOp(op=ast.Or(), values=operands):
            return max(map(_evaluate, operands))
        case ast.UnaryOp(operand=operand):
            return 1 - _evaluate(operand)
        case _:
            return ast.literal_eval(node)
