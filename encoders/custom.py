"""A user's own model: a Python file with `load(genes, weights)`, which returns an Encoder."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import ClassVar, cast

from ..engine.fingerprints import is_installed
from ..engine.threads import users_code
from ..reading.genes import Genes
from ..study.errors import StudyError
from .encoding import EncodingModel
from .model import Files, resolve_files
from .protocol import Encoder
from .steps import Variant

MODULE = "cellclaims_own_model"
OFFERED = ("embed", "known_genes", "summarise_tokens", "predict")  # see protocol.py


class Custom(EncodingModel):
    path: str
    weights: str | None = None
    reads: list[str] | None = (
        None  # every other file or folder that the code reads, if the user vouches for that
    )
    incidental_keys: ClassVar[tuple[str, ...]] = ("path", "weights")
    is_users_code: ClassVar[bool] = True

    @property
    def is_reusable(self) -> bool:
        return self.reads is not None

    def files(self, home: Path) -> Files:
        files = resolve_files(home, weights=self.weights, path=self.path)
        files |= resolve_files(
            home, **{f"reads {number}": path for number, path in enumerate(self.reads or ())}
        )
        script = files["path"]
        return files | {
            f"source {path.relative_to(script.parent)}": path for path in list_local_imports(script)
        }

    def choices(self, files: Files) -> dict[str, str]:
        if self.is_reusable:
            return {}
        return {
            "Cache": "the model runs afresh each time, until model.reads lists the other files that it reads"
        }

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        script = files["path"]
        beside = {
            path.relative_to(script.parent).parts[0].removesuffix(".py")
            for path in list_local_imports(script)
        }
        imports = OwnImports([str(script.parent)], {MODULE, *beside})
        with imports.in_place():
            module = _run(script)
            if not hasattr(module, "load"):
                raise StudyError(
                    f"{script} has no function load(genes, weights). See docs/models.md."
                )
            encoder = module.load(genes, files.get("weights"))
            offered = {name: getattr(encoder, name) for name in OFFERED if hasattr(encoder, name)}
        wrapped = {
            name: imports.in_place()(part) if callable(part) else part
            for name, part in offered.items()
        }
        return cast(Encoder, SimpleNamespace(**wrapped))


def _run(script: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(MODULE, script)
    if not spec or script.suffix != ".py":
        raise StudyError(f"A python model's path must be a .py file, not {script}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(script.read_bytes(), script, "exec"), module.__dict__)
    return module


@dataclass
class OwnImports:
    """A model's folders and modules. They are in the process only while its code runs, by one thread at a time.

    So another model's modules, and the caller's own, may have the same `names`.
    """

    folders: list[str]
    names: set[str]
    modules: dict[str, ModuleType] = field(default_factory=dict)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with users_code:
            hidden = {
                name: sys.modules.pop(name) for name in list(sys.modules) if self._is_own(name)
            }
            callers_modules, callers_path, callers_setting = (
                set(sys.modules),
                sys.path[:],
                sys.dont_write_bytecode,
            )
            sys.modules.update(self.modules)
            sys.path[:0] = self.folders
            sys.dont_write_bytecode = True  # which can outlive an edit made within the same second
            importlib.invalidate_caches()
            try:
                yield
            finally:
                sys.dont_write_bytecode = callers_setting
                added = [
                    name
                    for name in sys.modules.keys() - callers_modules
                    if _is_the_users(name, sys.modules[name])
                ]
                self.modules = {name: sys.modules.pop(name) for name in added}
                self.folders = list(
                    dict.fromkeys(
                        [*self.folders, *(one for one in sys.path if one not in callers_path)]
                    )
                )
                sys.path[:] = callers_path
                sys.modules.update(hidden)

    def _is_own(self, name: str) -> bool:
        return name.partition(".")[0] in self.names or name in self.modules


def _file_of(module: object) -> Path:
    """Without asking the module, as some import on any attribute."""
    about = getattr(module, "__dict__", {})
    return Path(
        about.get("__file__")
        or next(iter(getattr(about.get("__spec__"), "submodule_search_locations", None) or ()), "")
    )


def _is_the_users(name: str, module: object) -> bool:
    """Installed libraries stay, as many cannot be imported twice."""
    file = _file_of(module)
    return (
        file.is_absolute() and not is_installed(file) and not name.startswith(("cellclaims.", "__"))
    )


def list_local_imports(script: Path) -> list[Path]:
    """Lists the files under a script's folder that it imports, directly or not. An edit there changes it too."""
    found, waiting = set(), [script]
    while waiting:
        path = waiting.pop()
        if path in found or not path.is_file():
            continue
        found.add(path)
        for dots, parts in _list_imports(path):
            folder = path.parents[dots - 1] if dots else script.parent
            waiting += _list_candidates(folder, parts)
    return sorted(found - {script})


def _list_imports(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Gives each import's leading dots, and the parts of its dotted name."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # running it will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = node.module.split(".") if node.module else []
            yield from ((node.level, [*above, alias.name]) for alias in node.names)


def _list_candidates(folder: Path, parts: list[str]) -> Iterator[Path]:
    """Each part of a dotted name may be a module, a package, or a name inside the one before."""
    for part in parts:
        if not ((folder / part).is_dir() or (folder / f"{part}.py").is_file()):
            yield folder / "__init__.py"
            return
        folder /= part
        yield from (folder.with_name(f"{part}.py"), folder / "__init__.py")
