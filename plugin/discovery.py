"""Whether a pytest run has claims, and on which study. Standard library only: this runs in every pytest run."""

import ast
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import pytest

INSTALLED = Path(__file__).resolve().parents[1] / "claims"
FIXTURES = ("claim", "evidence")
FUNCTION = "<claims_study>"  # in place of a study's path, where a conftest.py makes it in Python
GATE_OPTIONS = ("claims_accept", "claims_check", "claims_strict")


@dataclass
class Scope:
    """What the controller decides, and sends to its workers."""

    study: str  # empty where all come from the tests' own fixtures
    conftest_folder: str  # of the conftest.py that names it
    home: str  # a relative `study` starts here, and a shipped study's report goes here
    added: list[str]  # installed claim files that pytest would not collect by itself
    names: list[str]  # of all claims; each is a marker
    whole: bool  # no path on the command line narrows the run
    arguments: (
        list[str] | None
    )  # in place of the command line's paths, where those span several studies
    of_others: list[str]  # folders below, which have studies of their own
    studies: int  # in the whole command, which share one error rate
    found_model: Any = None

    def dump(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        return cls(**json.loads(text)) if text else None


class Target(NamedTuple):
    """A study that a command names, and those of the command's paths that are its."""

    study: str
    home: str
    folder: Path  # of its conftest.py
    arguments: list[str]


def list_conftests(config: pytest.Config) -> dict[Path, ModuleType]:
    """Gives those that pytest has loaded so far, by their folders."""
    modules = [
        plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, ModuleType)
    ]
    files = {Path(vars(module).get("__file__") or "").resolve(): module for module in modules}
    return {file.parent: module for file, module in files.items() if file.name == "conftest.py"}


def find_targets(config: pytest.Config) -> list[Target]:
    """Each --study; else that of the conftest.py nearest to each path, and of any below it."""
    here = config.invocation_params.dir
    studies = {}
    for folder, conftest in list_conftests(config).items():
        if hasattr(conftest, "claims_study"):
            is_a_path = isinstance(conftest.claims_study, str | os.PathLike)
            studies[folder] = str(conftest.claims_study) if is_a_path else FUNCTION
    deepest = max(studies, key=lambda folder: len(folder.parts), default=here)
    if named := config.getoption("study"):
        return [Target(study, str(here), deepest, config.args) for study in dict.fromkeys(named)]
    arguments: dict[Path, list[str]] = {}
    for argument in config.args:
        path = (here / argument.split("::")[0]).resolve()
        above = [folder for folder in studies if path.is_relative_to(folder)]
        nearest = max(
            above, key=lambda folder: len(folder.parts), default=deepest if studies else None
        )
        below = (
            _studies_below(path, config)
            if studies or any(map(config.getoption, GATE_OPTIONS))
            else {}
        )
        if nearest and (above or not below):
            arguments.setdefault(nearest, []).append(argument)
        for folder in below.keys() - {path}:
            arguments.setdefault(folder, []).append(str(folder))
        studies = below | studies
    return [
        Target(studies[folder], str(folder), folder, paths)
        for folder, paths in sorted(arguments.items())
    ]


def _studies_below(path: Path, config: pytest.Config) -> dict[Path, str]:
    """pytest has not loaded these conftest.py files yet, so they are read and not run."""
    found = {}
    for file in _python_files(path):
        if file.name == "conftest.py" and not _is_ignored(file, config):
            with suppress(OSError):
                if named := re.search(
                    r"""(?m)^(?:def claims_study\b|claims_study\b[^=]*=(?:\s*["']([^"']+)["'])?)""",
                    file.read_text("utf-8", "ignore"),
                ):
                    found[file.parent] = named[1] or ""
    return found


def find_scope(config: pytest.Config) -> Scope | None:
    targets = find_targets(config)
    if not targets:
        return _find_scope_of_fixtures(config)
    target = targets[config.getoption("claims_only_study") or 0]
    if not target.study:
        raise pytest.UsageError(
            f"{target.folder} has a study of its own. Name that folder on the command line."
        )
    others = [other.folder for other in targets if not target.folder.is_relative_to(other.folder)]
    paths = [
        (config.invocation_params.dir / argument.split("::")[0]).resolve()
        for argument in target.arguments
    ]
    installed = sorted(path.name for path in INSTALLED.glob("test_*.py"))
    uncollected = _not_under(paths, installed)
    own_claims = _own_claims(paths, others)
    is_whole = not uncollected or _covers(config, paths, target.folder)
    if not (is_whole or own_claims):
        return _refuse_to_gate(
            config, f"There are no claims in {' '.join(config.args)}, so there is nothing to gate."
        )
    return Scope(
        study=target.study,
        conftest_folder=str(target.folder),
        home=target.home,
        added=uncollected if is_whole else [],
        names=sorted(
            {Path(file).stem.removeprefix("test_") for file in installed}.union(
                *own_claims.values()
            )
        ),
        whole=is_whole and not any(_is_ignored(file, config) for file in own_claims),
        arguments=None if target.arguments == config.args else target.arguments,
        of_others=list(map(str, others)),
        studies=len(targets),
    )


def _find_scope_of_fixtures(config: pytest.Config) -> Scope | None:
    """Where no study is named, tests may still make claims on an `evidence` fixture of their own."""
    home = config.rootpath.resolve()
    paths = [
        (config.invocation_params.dir / argument.split("::")[0]).resolve()
        for argument in config.args
    ]
    # Another project may well have a fixture called evidence. That is ours only beside `claim`, or under the gate.
    is_gated = any(map(config.getoption, GATE_OPTIONS))
    has_claims = any(claims_under(path, FIXTURES if is_gated else ("claim",)) for path in paths)
    if not has_claims or (not is_gated and _defines_claim(config, paths)):
        return _refuse_to_gate(
            config,
            "No study is named, and no test here takes a fixture `evidence`, so there is nothing to gate. "
            "Pass --study FILE, set claims_study in conftest.py, or run the tests that take that fixture.",
        )

    own_claims = _own_claims(paths, [])
    names_tests = any("::" in argument for argument in config.args)
    has_all_files = _covers(config, paths, home) or claims_under(home).keys() <= own_claims.keys()
    return Scope(
        study="",
        conftest_folder=str(home),
        home=str(home),
        added=[],
        names=sorted(set().union(*own_claims.values())),
        whole=has_all_files
        and not names_tests
        and not any(_is_ignored(file, config) for file in own_claims),
        arguments=None,
        of_others=[],
        studies=1,
    )


def _defines_claim(config: pytest.Config, paths: list[Path]) -> bool:
    """Says whether the project has a fixture called claim of its own, in which case its tests are none of ours."""
    conftests = [folder / "conftest.py" for folder in list_conftests(config)]
    for file in (*conftests, *(file for path in paths for file in _python_files(path))):
        with suppress(OSError):
            if b"def claim(" in file.read_bytes():
                return True
    return False


def _refuse_to_gate(config: pytest.Config, why: str) -> None:
    """A run without claims is none of our business, unless it asks for the gate."""
    if any(map(config.getoption, GATE_OPTIONS)):
        raise pytest.UsageError(why)


def _not_under(paths: list[Path], files: list[str]) -> list[str]:
    folders = [path / below for path in paths for below in ("", "claims")]
    return [file for file in files if not any((folder / file).is_file() for folder in folders)]


def _own_claims(paths: list[Path], other_studies: list[Path]) -> dict[Path, list[str]]:
    found = {file: names for path in paths for file, names in claims_under(path).items()}
    return {
        file: names
        for file, names in found.items()
        if not any(map(file.is_relative_to, other_studies))
    }


def _covers(config: pytest.Config, paths: list[Path], folder: Path) -> bool:
    """Whether the command line names no path, or one that holds the study's whole folder."""
    names_paths = config.args_source == pytest.Config.ArgsSource.ARGS
    return not names_paths or any(folder.resolve().is_relative_to(path) for path in paths)


def _is_ignored(file: Path, config: pytest.Config) -> bool:
    here = config.invocation_params.dir.resolve()
    patterns = [str(here / glob) for glob in config.getoption("ignore_glob") or ()]
    by_pattern = any(
        fnmatch(str(place), pattern) for place in (file, *file.parents) for pattern in patterns
    )
    return by_pattern or any(
        file.is_relative_to((here / path).resolve()) for path in config.getoption("ignore") or ()
    )


def claims_under(path: Path, fixtures: tuple[str, ...] = FIXTURES) -> dict[Path, list[str]]:
    """By file, the names of the tests that take any of these fixtures."""
    found = {}
    for file in _python_files(path):
        with suppress(OSError, SyntaxError, ValueError):
            source = file.read_bytes()
            if not any(
                fixture.encode() in source for fixture in fixtures
            ):  # most files need not be parsed
                continue
            functions = [
                node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)
            ]
            claims = [
                node
                for node in functions
                if any(argument.arg in fixtures for argument in node.args.args)
            ]
            if names := [
                node.name.removeprefix("test_") for node in claims if node.name.startswith("test")
            ]:
                found[file] = names
    return found


def _python_files(path: Path) -> Iterator[Path]:
    """Those that pytest could collect, and conftest.py files."""
    is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    if not path.is_dir():
        yield from [path] if path.suffix == ".py" else []
    elif not (
        is_environment or path.suffix == ".zarr" or path.name in ("node_modules", "build", "dist")
    ):
        with suppress(OSError):
            for entry in sorted(path.iterdir()):
                if entry.name[0] != "." and (
                    "test" in entry.name or (entry.is_dir() and not entry.is_symlink())
                ):
                    yield from _python_files(entry)
