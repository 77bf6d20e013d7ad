"""A call's result as a JSON tree and a list of arrays. Unlike a pickle, reading one runs no code of its choosing."""

import importlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

Tree = dict[str, Any]
Numbered = dict[
    int, tuple[int, np.ndarray]
]  # by id, so that an array in several places is stored once
PLAIN = (str, int, float, bool, type(None))


def flatten(value: Any, arrays: Numbered) -> Tree:
    """Dataclasses, dicts, lists and plain values. Each array is added to `arrays`, and stands as its number."""
    if isinstance(value, np.ndarray):
        if id(value) not in arrays:
            arrays[id(value)] = len(arrays), value
        return {"array": arrays[id(value)][0]}
    if isinstance(value, np.generic):
        return {"plain": value.item()}
    if isinstance(value, PLAIN) or (type(value) is list and set(map(type, value)) <= set(PLAIN)):
        return {"plain": value}
    if isinstance(value, list):
        items = {"items": [flatten(item, arrays) for item in value]}
        return items if type(value) is list else items | {"class": _name_class(value)}
    if isinstance(value, dict):
        return {"parts": {name: flatten(item, arrays) for name, item in value.items()}}
    if is_dataclass(value):
        # A field that has its default is left out, which keeps a table of many rows small.
        given = [
            field.name for field in fields(value) if getattr(value, field.name) is not field.default
        ]
        return {
            "class": _name_class(value),
            "parts": {name: flatten(getattr(value, name), arrays) for name in given},
        }
    raise TypeError(f"A cached function cannot give a {type(value).__name__}.")


def rebuild(tree: Tree, array: Callable[[int], Any]) -> Any:
    """The value, with `array` giving what stands for each array's number."""
    if "array" in tree:
        return array(tree["array"])
    if "plain" in tree:
        return tree["plain"]
    if "items" in tree:
        items = [rebuild(item, array) for item in tree["items"]]
        return _find_class(*tree["class"])(items) if "class" in tree else items
    parts = {name: rebuild(part, array) for name, part in tree["parts"].items()}
    return _find_class(*tree["class"])(**parts) if "class" in tree else parts


def _name_class(value: object) -> list[str]:
    return [type(value).__module__, type(value).__name__]


def _find_class(module: str, name: str) -> type:
    found = getattr(
        importlib.import_module(module)
        if module.startswith("cellclaims.")
        else sys.modules[module],
        name,
    )
    if not (isinstance(found, type) and (is_dataclass(found) or issubclass(found, list))):
        raise TypeError(f"{module}.{name} is no dataclass or list.")
    return found


def join_pieces(pieces: Iterable[Any]) -> Any:
    """Pieces of one form as one value: their arrays are joined on the first axis, and the last gives the rest."""
    tree: Tree = {}
    parts: dict[int, list[np.ndarray]] = {}
    for piece in pieces:
        tree = flatten(piece, arrays := {})
        for number, array in arrays.values():
            parts.setdefault(number, []).append(array)
    whole = [np.concatenate(parts.pop(number)) for number in sorted(parts)]
    for array in whole:
        array.flags.writeable = False
    return rebuild(tree, whole.__getitem__)
