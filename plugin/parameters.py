"""The parameters of a claim, and which of them a run's options select.

A claim is asked once for each combination of the axes that its test takes as arguments: the depth
(a layer of the model), the protein, the pair set (a selection of the cells), and so on. Each such
combination is a member of the claim, and a `Key` names it in the report and in accepted.json.
"""

import ast
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pytest

from ..evidence.evidence import Evidence
from ..judge.findings import Key
from ..study.schema import ALL

# The axes whose values every study has, and which the command line can select.
STUDY_AXES = ("depth", "protein", "pair_set")
# The axes that a `Key` has. Any other parameter of a claim becomes part of its variant.
KEY_AXES = ("variant", *STUDY_AXES)

# For the expressions of -m and -k.
OPERATORS = ("and", "or", "not")
TRUTH_VALUES = {True: 1, None: 0.5, False: 0}  # None is "unknown"
WORD = re.compile(r"[^\s()]+")
MARKER_ARGUMENTS = re.compile(r"\(\s*\w+\s*=[^()]*\)")  # as in -m "slow(level=2)"


def list_members(metafunc: pytest.Metafunc, evidence: Evidence | None) -> list[dict[str, Any]]:
    """Lists a test's arguments for each combination of the axes that it takes.

    An axis that the test parametrises itself is left to it. `evidence` is None for a study from a
    fixture, which is not known yet; then only the lists in the marker `over` give values.
    """
    values_by_axis = _collect_axis_values(metafunc, evidence)
    free_arguments = set(metafunc.fixturenames) - _list_parametrised(metafunc)
    axes = [
        axis for axis in ("label", *KEY_AXES) if axis in free_arguments and axis in values_by_axis
    ]

    combinations = itertools.product(*(values_by_axis[axis] for axis in axes))
    return [dict(zip(axes, combination, strict=True)) for combination in combinations]


def has_own_evidence(metafunc: pytest.Metafunc) -> bool:
    """Says whether the test gets `evidence` from its own file, class or parameters."""
    is_defined = hasattr(metafunc.module, "evidence") or hasattr(metafunc.cls, "evidence")
    return is_defined or "evidence" in _list_parametrised(metafunc)


def name_parameter(value: object) -> str:
    """Names a parameter on one line and without memory addresses, so alike in every process."""
    if isinstance(value, str):
        return value
    one_line = " ".join(str(value).split())
    return re.sub(r" at 0x\w+", "", one_line)


def make_key(test_name: str, parameters: Mapping[str, Any]) -> Key:
    """Makes the key of one member of a claim. The claim's own parameters make up its variant."""

    def name_axis(axis: str) -> str | None:
        value = parameters.get(axis)
        return None if value is None else name_parameter(value)

    variant_parts = [
        name_parameter(value)
        for argument, value in parameters.items()
        if argument not in (*STUDY_AXES, "evidence")
    ]
    return Key(
        claim=test_name.removeprefix("test_"),
        variant="-".join(variant_parts) or None,
        depth=name_axis("depth"),
        protein=name_axis("protein"),
        pair_set=name_axis("pair_set"),
    )


def matches_axis_options(config: pytest.Config, key: Key) -> bool:
    """Says whether --depth, --protein and --pair-set all let this member through."""
    for axis in STUDY_AXES:
        selected_values = config.getoption(axis)
        if selected_values and getattr(key, axis) not in selected_values:
            return False
    return True


def would_select(
    config: pytest.Config, key: Key, final_depth: str, claim_names: Collection[str]
) -> bool:
    """Says whether the run's options might have selected a claim that no longer exists.

    Only its key is left: its file's name and its markers went with it. So a word of -m or -k that
    could have meant those is unknown, and an expression that may be true counts as selecting it.
    A word that names some other claim is taken to mean just that claim.
    """

    def has_marker(word: str) -> bool | None:
        if word == "primary":
            return key.depth in (None, final_depth)
        if word == key.claim:
            return True
        if word in claim_names:
            return False
        return None

    def has_keyword(word: str) -> bool | None:
        word = word.lower()
        if word in f"test_{key}".lower():
            return True
        if any(word in f"test_{claim}".lower() for claim in claim_names):
            return False
        return None

    return (
        matches_axis_options(config, key)
        and _may_be_true(config.option.markexpr, has_marker)
        and _may_be_true(config.option.keyword, has_keyword)
    )


def _collect_axis_values(metafunc: pytest.Metafunc, evidence: Evidence | None) -> dict[str, Any]:
    """Gives the values of each axis: those of the marker `over`, or else all of the study's.

    The marker has lists, or functions that take the evidence and give a list.
    """
    values_by_axis: dict[str, Any] = {}
    if evidence:
        values_by_axis["depth"] = evidence.depths
        values_by_axis["protein"] = evidence.proteins
        values_by_axis["pair_set"] = evidence.pair_sets
        if ALL in evidence.proteins or evidence.study.data.condition:
            values_by_axis["label"] = evidence.labels

    over = metafunc.definition.get_closest_marker("over")
    if over:
        values_by_axis.update(over.kwargs)

    if evidence:
        for axis, values in values_by_axis.items():
            if callable(values):
                values_by_axis[axis] = values(evidence)
    return {axis: values for axis, values in values_by_axis.items() if not callable(values)}


def _list_parametrised(metafunc: pytest.Metafunc) -> set[str]:
    """Lists the arguments that the test's own `parametrize` marks give."""
    names = set()
    for mark in metafunc.definition.iter_markers("parametrize"):
        argnames = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if isinstance(argnames, str):
            argnames = argnames.split(",")
        names.update(name.strip() for name in argnames)
    return names


def _may_be_true(expression: str, evaluate_word: Callable[[str], bool | None]) -> bool:
    """Says whether an expression of -m or -k may be true, when some of its words are unknown.

    This is Kleene's three-valued logic. With false, unknown and true as 0, 0.5 and 1, "and" is the
    minimum, "or" the maximum and "not" the complement. The operators are Python's, so Python can
    parse the expression once each word is a number. An empty expression selects everything.
    """

    def replace_word(match: re.Match[str]) -> str:
        word = match[0]
        if word in OPERATORS:
            return word
        return str(TRUTH_VALUES[evaluate_word(word)])

    without_arguments = MARKER_ARGUMENTS.sub("", expression)
    numeric_expression = WORD.sub(replace_word, without_arguments).strip()
    if not numeric_expression:
        return True

    tree = ast.parse(numeric_expression, mode="eval")
    return _evaluate_kleene(tree.body) > 0


def _evaluate_kleene(node: ast.expr) -> float:
    match node:
        case ast.BoolOp(op=ast.And(), values=operands):
            return min(map(_evaluate_kleene, operands))
        case ast.BoolOp(op=ast.Or(), values=operands):
            return max(map(_evaluate_kleene, operands))
        case ast.UnaryOp(operand=operand):
            return 1 - _evaluate_kleene(operand)
        case _:
            return ast.literal_eval(node)
