"""Digests of what decides a result: content, settings and source code, never paths or times."""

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

# Each folder may import from those before it, and computes with these libraries. So a change to a page embeds nothing
# again, and a change to a probe does.
LIBRARIES = {
    "probes": ["numpy", "scipy", "scikit-learn", "torch"],
    "study": ["pydantic"],
    "engine": [],
    "reading": ["anndata", "h5py", "mudata", "pandas", "pyarrow", "zarr"],
    "encoders": ["safetensors", "scvi-tools", "transformers"],
    "measure": [],
    "judge": [],
    "pages": ["matplotlib"],
    "evidence": [],
}

# It guards against accidents, not forgery, and reads gigabytes ten times as fast as SHA-256.
Checksum: Any = xxh3_128

_known_checksums: dict[int, str] = {}  # by the id of a living array


@cache
def digest_source(file: Path) -> str:
    """Digests all that a function in this file may run. A file from elsewhere may run all of ours."""
    file = file.resolve()
    folders = list(LIBRARIES)
    parts = file.relative_to(PACKAGE).parts if file.is_relative_to(PACKAGE) else [""]
    if parts[0] in folders:
        pieces = list(map(_digest_folder, folders[: folders.index(parts[0]) + 1]))
    else:
        pieces = [*map(_digest_folder, folders), file.read_bytes()]
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()


@cache
def _digest_folder(folder: str) -> bytes:
    sources = [path.read_bytes() for path in sorted((PACKAGE / folder).rglob("*.py"))]
    versions = [(library, _find_version(library)) for library in LIBRARIES[folder]]
    return hashlib.sha256(b"\0".join([*sources, repr(versions).encode()])).digest()


def _find_version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def is_installed(file: Path) -> bool:
    """Says whether it is part of Python or of a library, and not the user's own."""
    return file.is_relative_to(sys.base_prefix) or bool(
        {"site-packages", "dist-packages"} & set(file.parts)
    )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=_plain).encode()).hexdigest()[:32]


def find_checksum(array: np.ndarray) -> str:
    """An array that nothing can change is read only once."""
    if id(array) in _known_checksums:
        return _known_checksums[id(array)]
    checksum = Checksum(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()
    if array.flags.owndata and not array.flags.writeable:
        remember_checksum(array, checksum)
    return checksum


def remember_checksum(array: np.ndarray, checksum: str) -> None:
    _known_checksums[id(array)] = checksum
    weakref.finalize(array, _known_checksums.pop, id(array), None)


def _plain(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, find_checksum(value)]
    if isinstance(value, BaseModel):
        return [_code(type(value)), value.model_dump()]
    if inspect.isfunction(value):
        return _code(value)
    if is_dataclass(value):
        compared = [field.name for field in fields(value) if field.compare]
        return [type(value).__name__, {name: getattr(value, name) for name in compared}]
    if hasattr(value, "key"):
        return value.key
    raise TypeError(f"{value!r} has no fingerprint")


def _code(value: Any) -> list[str]:
    return [value.__module__, value.__qualname__, digest_source(Path(inspect.getfile(value)))]


def digest_estimator(value: Any, run: str = "") -> str:
    """Of a scikit-learn estimator's parameters, and the source of every class and function among them.

    The user's own code may read anything, so it is known by the name of this `run`, and no other run reuses its fits.
    """
    import joblib

    if isinstance(value, list | tuple):
        return digest([digest_estimator(item, run) for item in value])
    if isinstance(value, partial):
        return digest_estimator([value.func, value.args, sorted(value.keywords.items())], run)
    if inspect.isclass(value) or inspect.isfunction(value):
        captured = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        line = getattr(getattr(value, "__code__", None), "co_firstlineno", 0)
        sources = [_library_source(base) or run for base in getattr(value, "__mro__", [value])]
        return digest([value.__qualname__, line, sources, digest_estimator(captured, run)])
    if hasattr(value, "get_params"):
        return digest_estimator([type(value), sorted(value.get_params(deep=False).items())], run)
    return digest([joblib.hash(value), _library_source(type(value)) or run])


def _library_source(value: Any) -> str | None:
    """Digests the file that defines a class or function, unless that is the user's own."""
    if value.__module__ == "builtins":
        return "builtins"
    with suppress(OSError, TypeError):
        if is_installed(path := Path(inspect.getfile(value))):
            return hashlib.sha256(path.read_bytes()).hexdigest()
    return None
