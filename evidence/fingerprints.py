"""Digests of what decides an entry: files, settings and source code, never paths or times."""

import hashlib
import inspect
import json
import os
import re
import sys
import time
from contextlib import suppress
from functools import cache as remember
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from ..encoders.files import imported_beside
from ..study.errors import StudyError
from . import cache

RELATIVE_IMPORT = re.compile(r"^\s*from (\.+)([\w.]*) import (\w+)", re.MULTILINE)
SETTLED_NS = 3 * 10**9


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=_plain).encode()).hexdigest()[:32]


def _plain(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, BaseModel):
        return value.model_dump()
    if hasattr(value, "key"):
        return value.key
    if hasattr(value, "__dataclass_fields__"):
        return [type(value).__name__, {name: getattr(value, name) for name in value.__dataclass_fields__}]
    raise TypeError(f"{value!r} has no fingerprint")


class File:
    """A file or folder as an input, known by its content."""

    def __init__(self, path: Path, top_level_only: bool = False) -> None:
        self.path, self._levels = path, 1 if top_level_only else None
        self._stamps = self._stamp()
        self.key = self._content()

    def _stamp(self) -> dict[str, list[int]]:
        folders = islice(os.walk(self.path, followlinks=True), self._levels)
        files = sorted(Path(folder, name) for folder, _, names in folders for name in names) or [self.path]
        files = [file for file in files if file.is_file() and file.parent.name != "__pycache__"]
        found = {str(file.relative_to(self.path)): file.stat() for file in files}
        return {name: [s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino] for name, s in found.items()}

    def _content(self) -> str:
        """Remembered for as long as the change time stands, which no copy or `touch` can set back."""
        memo = cache.folder("digests") / digest([str(self.path.resolve()), self._stamps])
        with suppress(OSError):
            if len(known := memo.read_bytes().decode("ascii", "ignore")) == 32:
                return known
        settled = all(time.time_ns() - stamp[2] > SETTLED_NS for stamp in self._stamps.values())
        contents = {}
        for name in self._stamps:
            try:
                with (self.path / name).open("rb") as file:
                    contents[name] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise StudyError(f"Cannot read {self.path / name}: {error.strerror}.") from None
        if settled:
            with suppress(OSError):
                memo.write_text(digest(contents))
        return digest(contents)

    def require_unchanged(self) -> None:
        # Not the inode, which differs between the machines of a cluster.
        before, now = ({name: stamp[:3] for name, stamp in s.items()} for s in (self._stamps, self._stamp()))
        if before != now:
            raise StudyError(f"{self.path} changed during the run. Run again once it is written.")


@remember
def source_digest(module: Path) -> str:
    """Of a module of ours and all that it imports from us, within functions too."""
    seen, waiting = set(), [module.resolve()]
    while waiting:
        if (path := waiting.pop()) not in seen and path.is_file():
            seen.add(path)
            waiting += _imports(path)
    return digest(sorted(_source(path) for path in seen))


@remember
def _source(path: Path) -> str:
    return path.read_text("utf-8")


@remember
def _imports(path: Path) -> list[Path]:
    found = RELATIVE_IMPORT.findall(_source(path))
    return [
        path.parents[len(dots) - 1].joinpath(*(module or name).split(".")).with_suffix(".py")
        for dots, module, name in found
    ]


def estimator_digest(value: Any) -> str:
    """Of a scikit-learn estimator's parameters, and the source of every class and function among them."""
    import joblib

    if isinstance(value, list | tuple):
        return digest([estimator_digest(item) for item in value])
    if isinstance(value, partial):
        return estimator_digest([value.func, value.args, sorted(value.keywords.items())])
    if inspect.isclass(value) or inspect.isfunction(value):
        captured = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        line = getattr(getattr(value, "__code__", None), "co_firstlineno", 0)
        sources = [_source_of(own) for own in getattr(value, "__mro__", [value])]
        return digest([value.__qualname__, line, sources, estimator_digest(captured)])
    if hasattr(value, "get_params"):
        return estimator_digest([type(value), sorted(value.get_params(deep=False).items())])
    return str(joblib.hash(value))


def _source_of(value: Any) -> list[str]:
    if value.__module__ == "builtins":
        return []
    try:
        path = Path(inspect.getfile(value))
        beside = [] if path.is_relative_to(sys.base_prefix) or "site-packages" in path.parts else imported_beside(path)
        return [hashlib.sha256(own.read_bytes()).hexdigest() for own in (path, *beside)]
    except (OSError, TypeError):
        return [str(time.time_ns())]  # defined at a prompt, so never reused
