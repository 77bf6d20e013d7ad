"""A user's own model: a Python file with `load(genes, weights)`, which returns an Encoder."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from ..engine.sources import imported_beside
from ..reading.genes import Genes
from ..study.errors import StudyError
from .adapter import EncodingModel, Files, Variant, named_files
from .protocol import Encoder


class Custom(EncodingModel):
    path: str
    weights: str | None = None
    incidental_keys: ClassVar[tuple[str, ...]] = ("path", "weights")
    may_read_anything: ClassVar[bool] = True

    def files(self, home: Path) -> Files:
        files = named_files(home, weights=self.weights, path=self.path)
        script = files["path"]
        return files | {f"source {path.relative_to(script.parent)}": path for path in imported_beside(script)}

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        with _apart_from_other_models(files["path"]):
            module = _run(files["path"])
            if not hasattr(module, "load"):
                raise StudyError(f"{files['path']} has no function load(genes, weights). See docs/models.md.")
            return module.load(genes, files.get("weights"))


def _run(script: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("cellclaims_own_model", script)
    if not spec or script.suffix != ".py":
        raise StudyError(f"A python model's path must be a .py file, not {script}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(script.read_bytes(), script, "exec"), module.__dict__)
    return module


_modules_of_last: set[str] = set()
_folders_of_last: list[str] = []


@contextmanager
def _apart_from_other_models(script: Path) -> Iterator[None]:
    """The last model's modules may have the same names as this one's, or may have been edited since."""
    beside = {path.relative_to(script.parent).parts[0].removesuffix(".py") for path in imported_beside(script)}
    for name, module in list(sys.modules.items()):
        is_of_last = name in _modules_of_last or any(map(_file_of(module).is_relative_to, _folders_of_last))
        if name.partition(".")[0] in beside or (is_of_last and _is_the_users(name, module)):
            del sys.modules[name]
    sys.path[:] = [folder for folder in sys.path if folder not in _folders_of_last]
    modules, folders, writes_bytecode = set(sys.modules), set(sys.path), not sys.dont_write_bytecode
    sys.path[:] = dict.fromkeys([str(script.parent), *sys.path])
    sys.dont_write_bytecode = True  # which can outlive an edit made within the same second
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = not writes_bytecode
        _modules_of_last.clear()
        _modules_of_last.update(sys.modules.keys() - modules)
        _folders_of_last[:] = [folder for folder in sys.path if folder not in folders]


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
    is_installed = file.is_relative_to(sys.base_prefix) or {"site-packages", "dist-packages"} & set(file.parts)
    return file.is_absolute() and not is_installed and not name.startswith(("cellclaims.", "__"))
