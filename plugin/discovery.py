"""Whether a pytest run has claims, and on which study. Standard library only: this runs in every pytest run."""

import ast
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

import pytest

INSTALLED = Path(__file__).resolve().parents[1] / "claims"
GATE_OPTIONS = ("claims_accept", "claims_check", "claims_strict")


@dataclass
class Scope:
    """What the controller decides, and sends to its workers."""

    study: str
    home: str  # a relative `study` starts here, and a shipped study's report goes here
    added: list[str]  # installed claim files that pytest would not collect by itself
    names: list[str]  # of all claims; each is a marker
    whole: bool  # no path on the command line narrows the run
    model_files: dict[str, str] = field(default_factory=dict)

    def dump(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        return cls(**json.loads(text)) if text else None


def find_scope(config: pytest.Config) -> Scope | None:
    here = config.invocation_params.dir
    conftests = [own for own in config.pluginmanager.get_plugins() if "claims_study" in getattr(own, "__dict__", ())]
    nearest = max((vars(own) for own in conftests), key=lambda own: len(own.get("__file__", "")), default=None)
    folder = Path(nearest["__file__"]).parent if nearest else here
    study = config.getoption("study") or (nearest and str(nearest["claims_study"]))
    if not study:
        if any(map(config.getoption, GATE_OPTIONS)):
            raise pytest.UsageError("No study is named. Pass --study FILE, or set claims_study in conftest.py.")
        return None
    paths = [(here / argument.split("::")[0]).resolve() for argument in config.args]
    files = sorted(own.name for own in INSTALLED.glob("test_*.py"))
    found = [name for name in files if any((path / at / name).is_file() for path in paths for at in ("", "claims"))]
    is_explicit = config.args_source == pytest.Config.ArgsSource.ARGS
    whole = not is_explicit or found == files or any(folder.resolve().is_relative_to(path) for path in paths)
    own = {file: names for path in paths for file, names in claims_under(path).items()}
    if not whole and not own:
        if any(map(config.getoption, GATE_OPTIONS)):
            raise pytest.UsageError(f"There are no claims in {' '.join(config.args)}, so there is nothing to gate.")
        return None
    names = sorted({name[5:-3] for name in files}.union(*own.values()))
    added = [name for name in files if name not in found] if whole else []
    whole = whole and not any(_is_ignored(file, config) for file in own)
    return Scope(study, str(here if config.getoption("study") else folder), added, names, whole)


def _is_ignored(file: Path, config: pytest.Config) -> bool:
    here = config.invocation_params.dir.resolve()
    patterns = [str(here / own) for own in config.getoption("ignore_glob") or ()]
    by_pattern = any(fnmatch(str(place), pattern) for place in (file, *file.parents) for pattern in patterns)
    return by_pattern or any(file.is_relative_to((here / own).resolve()) for own in config.getoption("ignore") or ())


def claims_under(path: Path) -> dict[Path, list[str]]:
    """By file, the names of the tests that take the `claim` fixture."""
    if path.is_dir():
        is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
        is_data = path.suffix == ".zarr" or path.name == "node_modules"
        with suppress(OSError):
            inside = [] if is_environment or is_data else [own for own in path.iterdir() if own.name[0] != "."]
            wanted = (own for own in inside if "test" in own.name or (own.is_dir() and not own.is_symlink()))
            return {file: names for own in wanted for file, names in claims_under(own).items()}
    elif path.suffix == ".py":
        with suppress(OSError, SyntaxError, ValueError):
            functions = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.FunctionDef)]
            claims = [own for own in functions if any(argument.arg == "claim" for argument in own.args.args)]
            if names := [own.name.removeprefix("test_") for own in claims if own.name.startswith("test")]:
                return {path: names}
    return {}
