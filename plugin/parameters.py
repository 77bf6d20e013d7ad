"""The parameters of a claim: a set for each variant, depth, protein and pair set that it takes."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import pytest

from ..evidence.evidence import Evidence
from ..judge.findings import Key
from ..study.schema import ALL

AXES = ("variant", "depth", "protein", "pair_set")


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
