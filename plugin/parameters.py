"""The parameters of a claim, and which of them a run's options select."""

import ast
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pytest

from ..evidence.evidence import Evidence
from ..judge.findings import Key
from ..study.schema import ALL

AXES = ("variant", "depth", "protein", "pair_set")

OPERATORS = ("and", "or", "not")
NUMBERS = {True: 1, None: 0.5, False: 0}
WORD = re.compile(r"[^\s()]+")
MARKER_ARGUMENTS = re.compile(r"\(\s*\w+\s*=[^()]*\)")  # as in -m "slow(level=2)"


def list_members(metafunc: pytest.Metafunc, evidence: Evidence | None) -> list[dict[str, Any]]:
    """Gives a set of arguments for each value of the axes that a test takes, and does not parametrise itself.

    The marker `over` has lists, or functions of the evidence. A fixture's study is not known yet.
    """
    over = metafunc.definition.get_closest_marker("over")
    ranges: dict[str, Any] = dict(over.kwargs) if over else {}
    if evidence:
        of_study = {
            "depth": evidence.depths,
            "protein": evidence.proteins,
            "pair_set": evidence.pair_sets,
        }
        if ALL in evidence.proteins or evidence.study.data.condition:
            of_study["label"] = evidence.labels
        ranges = of_study | ranges
        ranges |= {axis: given(evidence) for axis, given in ranges.items() if callable(given)}

    taken = set(metafunc.fixturenames) - _list_parametrised(metafunc)
    axes = [
        axis
        for axis in ("label", *AXES)
        if axis in taken and axis in ranges and not callable(ranges[axis])
    ]
    return [
        dict(zip(axes, row, strict=True))
        for row in itertools.product(*(ranges[axis] for axis in axes))
    ]


def _list_parametrised(metafunc: pytest.Metafunc) -> set[str]:
    names = set()
    for mark in metafunc.definition.iter_markers("parametrize"):
        written = mark.args[0] if mark.args else mark.kwargs["argnames"]
        names.update(map(str.strip, written.split(",") if isinstance(written, str) else written))
    return names


def has_own_evidence(metafunc: pytest.Metafunc) -> bool:
    """Says whether the test's own file or class gives it `evidence`, beside any study that is named."""
    is_defined = any(hasattr(owner, "evidence") for owner in (metafunc.module, metafunc.cls))
    return is_defined or "evidence" in _list_parametrised(metafunc)


def name_parameter(value: object) -> str:
    """The same in every process."""
    return (
        re.sub(r" at 0x\w+", "", " ".join(str(value).split()))
        if not isinstance(value, str)
        else value
    )


def make_key(name: str, parameters: Mapping[str, Any]) -> Key:
    """Parameters of the claim's own make up its variant."""
    variant = [
        name_parameter(value)
        for axis, value in parameters.items()
        if axis not in (*AXES[1:], "evidence")
    ]
    depth, protein, pair_set = (
        name_parameter(parameters[axis]) if parameters.get(axis) is not None else None
        for axis in AXES[1:]
    )
    return Key(name.removeprefix("test_"), "-".join(variant) or None, depth, protein, pair_set)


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
