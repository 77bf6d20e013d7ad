"""The parameters of a claim: a set for each variant, depth, protein and pair set that it takes."""

import itertools
import re
from collections.abc import Collection, Mapping
from typing import Any

from ..evidence.evidence import Evidence
from ..judge.findings import Key

AXES = ("variant", "depth", "protein", "pair_set")


def parameter_sets(names: Collection[str], over: Mapping[str, Any], evidence: Evidence) -> list[dict[str, Any]]:
    """`over` holds the arguments of the claim's marker of that name: lists, or functions of the evidence."""
    ranges = {"depth": evidence.depths, "protein": evidence.proteins, "pair_set": evidence.pair_sets}
    ranges |= {"label": evidence.labels, **over}
    axes = [axis for axis in ("label", *AXES) if axis in names and axis in ranges]
    values: list[Any] = [given(evidence) if callable(given) else given for given in map(ranges.__getitem__, axes)]
    return [dict(zip(axes, row, strict=True)) for row in itertools.product(*values)]


def label(value: object) -> str:
    """The same in every process."""
    return re.sub(r" at 0x\w+", "", " ".join(str(value).split())) if not isinstance(value, str) else value


def key_of(name: str, parameters: Mapping[str, Any]) -> Key:
    """Parameters of the claim's own make up its variant."""
    variant = [label(value) for axis, value in parameters.items() if axis not in AXES[1:]]
    depth, protein, pair_set = (
        label(parameters[axis]) if parameters.get(axis) is not None else None for axis in AXES[1:]
    )
    return Key(name.removeprefix("test_"), "-".join(variant) or None, depth, protein, pair_set)
