"""Digests of all that decides a call's result, which are the keys of the cache.

A digest follows content, settings, source code and the versions of libraries. It never follows
paths or times.
"""

import hashlib
import inspect
import json
import sys
import weakref
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from xxhash import xxh3_128

PACKAGE = Path(__file__).resolve().parents[1]

# The package's folders, each with the libraries that it computes with. A folder may import only
# from those before it, so its results do not depend on those after it. For example, a change in
# `pages` makes no model embed its cells again, and a change in `probes` does.
LIBRARIES = {
    "study": ["pydantic"],
    "engine": ["numpy", "scipy", "torch"],
    "probes": ["scikit-learn"],
    "reading": ["anndata", "h5py", "mudata", "pandas", "pyarrow", "zarr"],
    "encoders": ["safetensors", "scvi-tools", "transformers"],
    "measure": [],
    "judge": [],
    "pages": ["matplotlib"],
    "evidence": [],
}

DIGEST_LENGTH = 32  # hexadecimal digits

# The hash for arrays and files. It guards against accidents and not against forgery, and reads
# gigabytes ten times as fast as SHA-256.
Checksum: Any = xxh3_128

_known_checksums: dict[int, str] = {}  # by the id of an array that is still alive


def digest(value: object) -> str:
    """Digests a value by its content.

    It may hold whatever JSON can, and arrays, pydantic models, functions, dataclasses, and objects
    that have a `key`.
    """
    text = json.dumps(value, default=_make_serialisable)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def _make_serialisable(value: Any) -> object:
    """Gives what stands for a value that JSON cannot hold."""
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, _compute_checksum(value)]
    if isinstance(value, BaseModel):
        return [_identify_code(type(value)), value.model_dump()]
    if inspect.isfunction(value):
        return _identify_code(value)
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.compare]
        return [type(value).__name__, {name: getattr(value, name) for name in names}]
    if hasattr(value, "key"):
        return value.key
    raise TypeError(f"{value!r} has no fingerprint")


def _identify_code(definition: Any) -> list[str]:
    """Identifies a function or a class by its name, and by all the source that it may run."""
    file = Path(inspect.getfile(definition))
    return [definition.__module__, definition.__qualname__, digest_source(file)]


def _compute_checksum(array: np.ndarray) -> str:
    """Hashes an array's bytes. An array that nothing can change is hashed only once."""
    if id(array) in _known_checksums:
        return _known_checksums[id(array)]

    checksum = Checksum(view_as_bytes(array)).hexdigest()
    if array.flags.owndata and not array.flags.writeable:
        remember_checksum(array, checksum)
    return checksum


def remember_checksum(array: np.ndarray, checksum: str) -> None:
    """Records the checksum of an array that cannot change, for as long as the array lives."""
    _known_checksums[id(array)] = checksum
    weakref.finalize(array, _known_checksums.pop, id(array), None)


def view_as_bytes(array: np.ndarray) -> memoryview:
    """Gives an array's bytes in row order, without a copy if they are stored in that order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@cache
def digest_source(file: Path) -> str:
    """Digests all the code that a function in this file may run.

    That is the file's folder and those before it in LIBRARIES. A file from anywhere else may run
    any of those folders, as well as its own code.
    """
    file = file.resolve()
    folders = list(LIBRARIES)
    own_folder = None
    if file.is_relative_to(PACKAGE):
        own_folder = file.relative_to(PACKAGE).parts[0]

    if own_folder in folders:
        importable = folders[: folders.index(own_folder) + 1]
        pieces = [_digest_folder(folder) for folder in importable]
    else:
        pieces = [_digest_folder(folder) for folder in folders]
        pieces.append(file.read_bytes())
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()


@cache
def _digest_folder(folder: str) -> bytes:
    """Digests the source in one of the package's folders, and the versions of its libraries."""
    sources = [path.read_bytes() for path in sorted((PACKAGE / folder).rglob("*.py"))]
    versions = [(library, _find_version(library)) for library in LIBRARIES[folder]]
    return hashlib.sha256(b"\0".join([*sources, repr(versions).encode()])).digest()


def _find_version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def is_installed(file: Path) -> bool:
    """Says whether a file is part of Python or of a library, and so is not the user's own."""
    if file.is_relative_to(sys.base_prefix):
        return True
    return "site-packages" in file.parts or "dist-packages" in file.parts


def digest_estimator(value: Any, run_key: str = "") -> str:
    """Digests a scikit-learn estimator: its parameters, and the source of all code among them.

    The user's own code may read anything, so its source does not decide its result. It is known by
    `run_key` instead, which names this run, and so no other run reuses its fits.
    """
    import joblib

    if isinstance(value, list | tuple):
        return digest([digest_estimator(item, run_key) for item in value])
    if isinstance(value, partial):
        keywords = sorted(value.keywords.items())
        return digest_estimator([value.func, value.args, keywords], run_key)
    if inspect.isclass(value) or inspect.isfunction(value):
        return _digest_definition(value, run_key)
    if hasattr(value, "get_params"):
        parameters = sorted(value.get_params(deep=False).items())
        return digest_estimator([type(value), parameters], run_key)
    return digest([joblib.hash(value), _digest_library_source(type(value)) or run_key])


def _digest_definition(definition: Any, run_key: str) -> str:
    """Digests a class with its base classes, or a function with the values that it captures."""
    closure = getattr(definition, "__closure__", None) or ()
    captured = [cell.cell_contents for cell in closure]

    # The line tells apart functions of one name, such as lambdas. A class has none.
    code = getattr(definition, "__code__", None)
    first_line = getattr(code, "co_firstlineno", 0)

    with_bases = getattr(definition, "__mro__", [definition])
    sources = [_digest_library_source(base) or run_key for base in with_bases]
    captured_digest = digest_estimator(captured, run_key)
    return digest([definition.__qualname__, first_line, sources, captured_digest])


def _digest_library_source(definition: Any) -> str | None:
    """Digests the file that defines a class or function. It gives None if no library has it."""
    if definition.__module__ == "builtins":
        return "builtins"

    with suppress(OSError, TypeError):
        file = Path(inspect.getfile(definition))
        if is_installed(file):
            return hashlib.sha256(file.read_bytes()).hexdigest()
    return None
