"""Turns a call's result into a JSON tree and a list of arrays, and back.

Unlike a pickle, a stored result can run no code of its choosing when it is read. Each node of the
tree is a dict in one of four forms:

    {"array": 3}                a NumPy array, by its number in the list
    {"plain": value}            a string, number, boolean or None, or a list of those
    {"items": [node, ...]}      any other list
    {"parts": {name: node}}     a dict

The last two have a "class" too, as [module, name], for a subclass of list and for a dataclass.
"""

import importlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

Tree = dict[str, Any]

# Each array with its number. They are keyed by id, so one that occurs twice is stored once.
NumberedArrays = dict[int, tuple[int, np.ndarray]]

PLAIN_TYPES = (str, int, float, bool, type(None))


def flatten(value: Any, arrays: NumberedArrays) -> Tree:
    """Turns a value into a tree, and adds the arrays in it to `arrays`."""
    if isinstance(value, np.ndarray):
        number, _ = arrays.setdefault(id(value), (len(arrays), value))
        return {"array": number}
    if isinstance(value, np.generic):
        return {"plain": value.item()}
    if _is_plain(value):
        return {"plain": value}
    if isinstance(value, list):
        return _flatten_list(value, arrays)
    if isinstance(value, dict):
        return {"parts": {name: flatten(item, arrays) for name, item in value.items()}}
    if is_dataclass(value):
        return _flatten_dataclass(value, arrays)
    raise TypeError(f"A cached function cannot give a {type(value).__name__}.")


def rebuild(tree: Tree, get_array: Callable[[int], Any]) -> Any:
    """Turns a tree back into its value. `get_array` gives the array that has a number."""
    if "array" in tree:
        return get_array(tree["array"])
    if "plain" in tree:
        return tree["plain"]

    if "items" in tree:
        items = [rebuild(item, get_array) for item in tree["items"]]
        if "class" not in tree:
            return items
        list_class = _find_class(*tree["class"])
        return list_class(items)

    parts = {name: rebuild(part, get_array) for name, part in tree["parts"].items()}
    if "class" not in tree:
        return parts
    record_class = _find_class(*tree["class"])
    return record_class(**parts)


def join_pieces(pieces: Iterable[Any]) -> Any:
    """Joins values of the same form into one, as if they had been stored in the cache and read.

    Their arrays are concatenated on the first axis, and are read-only. Everything else is taken
    from the last piece.
    """
    tree: Tree = {}
    blocks_by_number: dict[int, list[np.ndarray]] = {}
    for piece in pieces:
        arrays: NumberedArrays = {}
        tree = flatten(piece, arrays)
        for number, array in arrays.values():
            blocks_by_number.setdefault(number, []).append(array)

    joined = []
    for number in sorted(blocks_by_number):
        # Popping the blocks frees them as soon as they are joined.
        array = np.concatenate(blocks_by_number.pop(number))
        array.flags.writeable = False
        joined.append(array)
    return rebuild(tree, joined.__getitem__)


def _is_plain(value: object) -> bool:
    """Says whether JSON can hold the value as it is."""
    if type(value) is list:
        return set(map(type, value)) <= set(PLAIN_TYPES)
    return isinstance(value, PLAIN_TYPES)


def _flatten_list(value: list[Any], arrays: NumberedArrays) -> Tree:
    tree: Tree = {"items": [flatten(item, arrays) for item in value]}
    if type(value) is not list:
        tree["class"] = _name_class(value)
    return tree


def _flatten_dataclass(value: Any, arrays: NumberedArrays) -> Tree:
    parts = {}
    for field in fields(value):
        part = getattr(value, field.name)
        # A field that has its default is left out, which keeps a table of many rows small.
        if part is not field.default:
            parts[field.name] = flatten(part, arrays)
    return {"class": _name_class(value), "parts": parts}


def _name_class(value: object) -> list[str]:
    return [type(value).__module__, type(value).__name__]


def _find_class(module_name: str, class_name: str) -> type:
    """Finds a dataclass or a subclass of list, and refuses anything else.

    Only modules of cellclaims are imported for it. Any other must have been imported already.
    """
    if module_name.startswith("cellclaims."):
        module = importlib.import_module(module_name)
    else:
        module = sys.modules[module_name]

    candidate = getattr(module, class_name)
    if isinstance(candidate, type) and (is_dataclass(candidate) or issubclass(candidate, list)):
        return candidate
    raise TypeError(f"{module_name}.{class_name} is no dataclass or list.")
