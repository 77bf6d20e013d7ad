"""Which source files a piece of code depends on, read from its syntax."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
DISTRIBUTIONS = {"sklearn": "scikit-learn", "scvi": "scvi-tools"}


@cache
def source_digest(module: Path, package: Path = PACKAGE) -> str:
    """Of a module of ours, all that it imports from us, within functions too, and the versions of their libraries."""
    sources = sorted(path.read_bytes() for path in imported_files(module.resolve(), package, "cellclaims"))
    versions = [(name, _version(name)) for name in sorted(libraries_of(module))]
    return hashlib.sha256(b"\0".join([*sources, repr(versions).encode()])).hexdigest()


@cache
def _version(library: str) -> str | None:
    try:
        return metadata.version(DISTRIBUTIONS.get(library, library))
    except metadata.PackageNotFoundError:
        return None


@cache
def libraries_of(module: Path) -> frozenset[str]:
    """The top-level names of what a module of ours imports from elsewhere, directly or not."""
    files = imported_files(module.resolve(), PACKAGE, "cellclaims")
    files = [path for path in files if not path.is_relative_to(PACKAGE / "engine")]  # which computes no result
    names = {parts[0] for path in files for dots, parts in _imports(path.read_bytes()) if not dots}
    return frozenset(names - {"cellclaims", *sys.stdlib_module_names})


def is_installed(file: Path) -> bool:
    """Whether it is part of Python or of a library, and not the user's own."""
    return file.is_relative_to(sys.base_prefix) or bool({"site-packages", "dist-packages"} & set(file.parts))


def imported_beside(script: Path) -> list[Path]:
    """The files under a user's script's folder that it imports, since an edit there changes it too."""
    return [path for path in imported_files(script, script.parent) if path != script]


def imported_files(module: Path, root: Path, root_name: str = "") -> list[Path]:
    """`module` and every file under `root` that it imports, directly or not.

    `root` is the package called `root_name` or, without a name, a folder on the import path.
    """
    found, waiting = set(), [module]
    while waiting:
        if (path := waiting.pop()) not in found and path.is_file():
            found.add(path)
            waiting += _imported_by_ours(path) if root == PACKAGE else _imported_by(path, root, root_name)
    return sorted(found)


@cache
def _imported_by_ours(module: Path) -> set[Path]:
    """What the engine imports runs jobs, and is part of none."""
    return set() if module.parent == PACKAGE / "engine" else _imported_by(module, PACKAGE, "cellclaims")


def _imported_by(module: Path, root: Path, root_name: str) -> set[Path]:
    """The files that it may import itself."""
    found = set()
    for dots, parts in _imports(module.read_bytes()):
        if dots:
            found.update(_candidates(module.parents[dots - 1], parts))
        elif not root_name:
            found.update(_candidates(root, parts))
        elif parts[0] == root_name:
            found.update(_candidates(root, parts[1:]))
    return found


def _candidates(folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Each part of a dotted name may be a module, a package, or a name inside the one before."""
    for part in parts:
        if not ((folder / part).is_dir() or (folder / f"{part}.py").is_file()):
            yield folder / "__init__.py"
            return
        folder /= part
        yield from (folder.with_name(f"{part}.py"), folder / "__init__.py")


@cache
def _imports(source: bytes) -> list[tuple[int, tuple[str, ...]]]:
    """Each import's leading dots and dotted name. Those made only for type checkers run nothing, and are left out."""
    try:
        waiting: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError):
        return []  # importing it will say what is wrong
    found = []
    while waiting:
        match node := waiting.pop():
            case ast.Import(names=names):
                found += [(0, tuple(alias.name.split("."))) for alias in names]
            case ast.ImportFrom(module=module, names=names, level=dots):
                above = module.split(".") if module else []
                found += [(dots, (*above, alias.name)) for alias in names]
            case ast.If(test=ast.Name(id="TYPE_CHECKING")):
                waiting += node.orelse
            case _:
                waiting += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return found
