"""A user's own model: a Python file whose `load(genes, weights)` returns an `Encoder`.

Two things make this more than an import:

- The script may import modules that lie beside it. An edit there changes the model, so those files
  are found by parsing the imports, and join the cache's keys.
- Two models, or a model and the program that calls cellclaims, may have modules of the same name.
  So a model's modules are in `sys.modules` only while its code runs.
"""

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
from ..engine.threads import user_code_lock
from ..reading.genes import Genes
from ..study.errors import StudyError
from .encoding import EncodingModel
from .model import Files, resolve_files
from .protocol import Encoder
from .steps import Variant

SCRIPT_MODULE = "cellclaims_own_model"  # the name that the user's script is imported under
# All that an encoder may offer; see protocol.py.
ENCODER_MEMBERS = ("embed", "known_genes", "summarise_tokens", "predict")


class Custom(EncodingModel):
    """The model that a user's Python file loads."""

    path: str
    weights: str | None = None
    # Every other file or folder that the code reads. By giving it, the user vouches for that.
    reads: list[str] | None = None

    incidental_keys: ClassVar[tuple[str, ...]] = ("path", "weights")
    is_users_code: ClassVar[bool] = True

    @property
    def is_reusable(self) -> bool:
        return self.reads is not None

    def files(self, home: Path) -> Files:
        files = resolve_files(home, weights=self.weights, path=self.path)

        listed_paths = {f"reads {number}": path for number, path in enumerate(self.reads or ())}
        files |= resolve_files(home, **listed_paths)

        script = files["path"]
        for path in _list_local_imports(script):
            files[f"source {path.relative_to(script.parent)}"] = path
        return files

    def describe_files(self, files: Files) -> dict[str, str]:
        if self.is_reusable:
            return {}
        caution = (
            "the model runs afresh each time, until model.reads lists the other files that it reads"
        )
        return {"Cache": caution}

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        script = files["path"]
        imports = IsolatedImports.from_script(script)

        with imports.activate():
            module = _run_script(script)
            if not hasattr(module, "load"):
                raise StudyError(
                    f"{script} has no function load(genes, weights). See docs/models.md."
                )
            encoder = module.load(genes, files.get("weights"))
            offered_names = [name for name in ENCODER_MEMBERS if hasattr(encoder, name)]
            members = {name: getattr(encoder, name) for name in offered_names}

        # The user's methods may import too, so each of them runs with the model's modules active.
        isolate = imports.activate()
        methods = {name: isolate(member) for name, member in members.items() if callable(member)}
        return cast(Encoder, SimpleNamespace(**(members | methods)))


def _run_script(script: Path) -> ModuleType:
    """Runs a script as a module, from its source and never from cached bytecode."""
    spec = importlib.util.spec_from_file_location(SCRIPT_MODULE, script)
    if not spec or script.suffix != ".py":
        raise StudyError(f"A python model's path must be a .py file, not {script}.")

    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    code = compile(script.read_bytes(), script, "exec")
    exec(code, module.__dict__)
    return module


@dataclass
class IsolatedImports:
    """A model's own folders and modules, which are in the process only while its code runs.

    So another model's modules, and the caller's own, may have the same names.
    """

    folders: list[str]  # put at the start of sys.path
    top_level_names: set[str]  # of the script, and of the modules and packages beside it
    modules: dict[str, ModuleType] = field(default_factory=dict)  # those it has imported so far

    @classmethod
    def from_script(cls, script: Path) -> "IsolatedImports":
        top_level_names = {SCRIPT_MODULE}
        for path in _list_local_imports(script):
            file_or_package = path.relative_to(script.parent).parts[0]
            top_level_names.add(file_or_package.removesuffix(".py"))
        return cls([str(script.parent)], top_level_names)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Puts the model's modules and folders into the process, for one thread at a time.

        Any of the caller's modules with the same names are hidden meanwhile. On leaving, whatever
        the model has added is taken out again, and kept for the next time.
        """
        with user_code_lock:
            clashing_names = [name for name in list(sys.modules) if self._is_own(name)]
            hidden_modules = {name: sys.modules.pop(name) for name in clashing_names}
            callers_modules = set(sys.modules)
            callers_path = list(sys.path)
            callers_bytecode_setting = sys.dont_write_bytecode

            sys.modules.update(self.modules)
            sys.path[:0] = self.folders
            # Cached bytecode can outlive an edit that is made within the same second.
            sys.dont_write_bytecode = True
            importlib.invalidate_caches()
            try:
                yield
            finally:
                sys.dont_write_bytecode = callers_bytecode_setting
                self._take_out_modules(callers_modules)
                self._take_out_folders(callers_path)
                sys.modules.update(hidden_modules)

    def _is_own(self, name: str) -> bool:
        top_level_name = name.partition(".")[0]
        return top_level_name in self.top_level_names or name in self.modules

    def _take_out_modules(self, callers_modules: set[str]) -> None:
        added_names = sys.modules.keys() - callers_modules
        own_names = [name for name in added_names if _is_users_module(name, sys.modules[name])]
        self.modules = {name: sys.modules.pop(name) for name in own_names}

    def _take_out_folders(self, callers_path: list[str]) -> None:
        added_folders = [folder for folder in sys.path if folder not in callers_path]
        self.folders = list(dict.fromkeys(self.folders + added_folders))
        sys.path[:] = callers_path


def _is_users_module(name: str, module: object) -> bool:
    """Says whether a module is the user's own, and so is to be taken out of the process.

    Installed libraries stay, as many of them cannot be imported twice.
    """
    file = _find_module_file(module)
    if not file.is_absolute() or is_installed(file):
        return False
    return not name.startswith(("cellclaims.", "__"))


def _find_module_file(module: object) -> Path:
    """Gives a module's file, a namespace package's first folder, or else an empty path.

    It looks in the module's `__dict__`, as some modules import when asked for any attribute.
    """
    attributes = getattr(module, "__dict__", {})
    if attributes.get("__file__"):
        return Path(attributes["__file__"])

    folders = getattr(attributes.get("__spec__"), "submodule_search_locations", None) or ()
    first_folder = next(iter(folders), "")
    return Path(first_folder)


def _list_local_imports(script: Path) -> list[Path]:
    """Lists the files in a script's folder that it imports, directly or through one another."""
    visited = set()
    pending = [script]
    while pending:
        path = pending.pop()
        if path in visited or not path.is_file():
            continue
        visited.add(path)

        for n_dots, name_parts in _parse_imports(path):
            # A relative import starts from the importing file, and any other from the script.
            folder = path.parents[n_dots - 1] if n_dots else script.parent
            pending += _list_candidate_files(folder, name_parts)
    return sorted(visited - {script})


def _parse_imports(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields each import in a file as its number of leading dots, and the parts of its name.

    So `from ..a.b import c` gives (2, ["a", "b", "c"]).
    """
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # running the file will say what is wrong with it

    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield 0, alias.name.split(".")
        elif isinstance(node, ast.ImportFrom):
            module_parts = node.module.split(".") if node.module else []
            for alias in node.names:
                yield node.level, [*module_parts, alias.name]


def _list_candidate_files(folder: Path, name_parts: list[str]) -> Iterator[Path]:
    """Yields the files that importing a dotted name from `folder` may run. Some will not exist.

    Each part of the name may be a module, a package, or a name inside the part before it.
    """
    for part in name_parts:
        module_file = folder / f"{part}.py"
        package = folder / part
        if not package.is_dir() and not module_file.is_file():
            yield folder / "__init__.py"
            return

        yield module_file
        yield package / "__init__.py"
        folder = package
