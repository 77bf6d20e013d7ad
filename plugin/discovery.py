"""Deciding whether a pytest run has claims, and on which study.

A study is "named" if --study or the variable `claims_study` of a conftest.py gives it. Then the
shipped claims run on it, beside the user's own. Otherwise tests may still make claims on a fixture
`evidence` of their own.

All this is decided before pytest collects anything, so test files are read and parsed, but never
imported. It happens in every pytest run, so this file imports only the standard library and pytest.
"""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import pytest

# The folder of the shipped claims.
SHIPPED_CLAIMS = Path(__file__).resolve().parents[1] / "claims"
# A test that takes one of these fixtures is about a study.
STUDY_FIXTURES = ("claim", "evidence")
# This stands in for a study's path where a conftest.py makes the study in Python.
MADE_IN_PYTHON = "<claims_study>"

GATE_OPTIONS = ("claims_accept", "claims_check", "claims_strict")
SKIPPED_FOLDERS = ("node_modules", "build", "dist")

# A line that defines `claims_study`. The group is its value, if that is a string literal.
CLAIMS_STUDY_DEFINITION = (
    r"""(?m)^(?:def claims_study\b|claims_study\b[^=]*=(?:\s*["']([^"']+)["'])?)"""
)


@dataclass
class Scope:
    """What a run covers. The controlling process decides it, and sends it to any workers."""

    # The named study: a path, a shipped study's name or MADE_IN_PYTHON. It is empty where all the
    # studies come from the tests' own fixtures.
    study: str
    conftest_folder: str  # of the conftest.py that names the study
    home: str  # a relative `study` starts here, and a shipped study's report goes here
    added_claim_files: list[str]  # the shipped ones that pytest would not collect by itself
    claim_names: list[str]  # of all claims; each is also a marker
    has_all_files: bool  # no path on the command line narrows the run
    arguments: list[str] | None  # this study's paths, where they are not just the command line's
    other_study_folders: list[str]  # they have studies of their own, and are not collected
    study_count: int  # in the whole command; the studies share one error rate
    found_model: Any = None  # a `FoundModel`, so that the workers use the controller's files

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | None) -> Self | None:
        if not text:
            return None
        return cls(**json.loads(text))


class NamedStudy(NamedTuple):
    """A study that a command names, with those of the command's paths that belong to it."""

    study: str  # as in `Scope`; empty if it cannot be known without running its conftest.py
    home: str
    conftest_folder: Path
    arguments: list[str]


def find_scope(config: pytest.Config) -> Scope | None:
    """Finds what this run covers, or gives None if it has no claims."""
    studies = find_named_studies(config)
    if not studies:
        return _find_scope_of_fixtures(config)

    index = config.getoption("claims_only_study") or 0
    return _find_scope_of_named_study(config, studies[index], studies)


def find_named_studies(config: pytest.Config) -> list[NamedStudy]:
    """Finds the studies that the command names.

    Those are the values of --study, if it is given. Otherwise each path on the command line names
    the study of the nearest conftest.py above it, and those of any below it.
    """
    start = config.invocation_params.dir
    studies = _read_loaded_studies(config)
    deepest_folder = _find_deepest(studies)

    study_options = config.getoption("study")
    if study_options:
        return [
            NamedStudy(study, str(start), deepest_folder or start, config.args)
            for study in dict.fromkeys(study_options)
        ]

    arguments_by_folder: dict[Path, list[str]] = {}
    for argument in config.args:
        path = _resolve_argument(config, argument)

        # Searching folders takes time, so a project that shows no sign of claims is spared it.
        studies_below = {}
        if studies or asks_for_gate(config):
            studies_below = _read_studies_below(path, config)

        folder_above = _find_deepest(folder for folder in studies if path.is_relative_to(folder))
        if folder_above:
            arguments_by_folder.setdefault(folder_above, []).append(argument)
        elif deepest_folder and not studies_below:
            # The path is outside every study's folder, so it joins the deepest study.
            arguments_by_folder.setdefault(deepest_folder, []).append(argument)

        for folder in studies_below.keys() - {path}:
            arguments_by_folder.setdefault(folder, []).append(str(folder))
        studies = studies_below | studies
        deepest_folder = deepest_folder or _find_deepest(studies)

    return [
        NamedStudy(studies[folder], str(folder), folder, arguments)
        for folder, arguments in sorted(arguments_by_folder.items())
    ]


def find_claims(path: Path, fixtures: tuple[str, ...] = STUDY_FIXTURES) -> dict[Path, list[str]]:
    """Finds the tests under a path that take any of these fixtures.

    Gives their names without "test_", by file. A file that cannot be read or parsed is left for
    pytest to report.
    """
    names_by_file = {}
    for file in _walk_test_files(path):
        with suppress(OSError, SyntaxError, ValueError):
            names = _parse_claim_names(file.read_bytes(), fixtures)
            if names:
                names_by_file[file] = names
    return names_by_file


def has_files_without_claims(config: pytest.Config) -> bool:
    """Says whether the command also takes in test files that have nothing to do with a study."""
    for argument in config.args:
        for file in _walk_test_files(_resolve_argument(config, argument)):
            if file.name != "conftest.py" and not find_claims(file):
                return True
    return False


def list_conftests(config: pytest.Config) -> dict[Path, ModuleType]:
    """Gives the conftest.py modules that pytest has loaded so far, by their folders."""
    conftests = {}
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, ModuleType):
            file = Path(vars(plugin).get("__file__") or "").resolve()
            if file.name == "conftest.py":
                conftests[file.parent] = plugin
    return conftests


def asks_for_gate(config: pytest.Config) -> bool:
    """Says whether the command has --claims-accept, --claims-check or --claims-strict."""
    return any(config.getoption(option) for option in GATE_OPTIONS)


def is_worker(config: pytest.Config) -> bool:
    """Says whether this process is a worker of pytest-xdist."""
    return hasattr(config, "workerinput")


def _find_scope_of_named_study(
    config: pytest.Config, named: NamedStudy, all_studies: list[NamedStudy]
) -> Scope | None:
    folder = named.conftest_folder
    if not named.study:
        raise pytest.UsageError(
            f"{folder} has a study of its own. Name that folder on the command line."
        )

    # A study whose folder holds this one's is not left out, as this one would go with it.
    study_folders = [study.conftest_folder for study in all_studies]
    other_folders = [other for other in study_folders if not folder.is_relative_to(other)]

    paths = [_resolve_argument(config, argument) for argument in named.arguments]
    shipped_files = sorted(path.name for path in SHIPPED_CLAIMS.glob("test_*.py"))
    uncollected_files = _list_uncollected(shipped_files, paths)
    own_claims = _find_own_claims(paths, excluded_folders=other_folders)

    has_shipped_claims = not uncollected_files or _covers_folder(config, paths, folder)
    if not (has_shipped_claims or own_claims):
        _refuse_if_gated(
            config, f"There are no claims in {' '.join(config.args)}, so there is nothing to gate."
        )
        return None

    shipped_names = {Path(file).stem.removeprefix("test_") for file in shipped_files}
    return Scope(
        study=named.study,
        conftest_folder=str(folder),
        home=named.home,
        added_claim_files=uncollected_files if has_shipped_claims else [],
        claim_names=sorted(shipped_names.union(*own_claims.values())),
        has_all_files=has_shipped_claims and not _is_any_ignored(own_claims, config),
        arguments=None if named.arguments == config.args else named.arguments,
        other_study_folders=[str(other) for other in other_folders],
        study_count=len(all_studies),
    )


def _find_scope_of_fixtures(config: pytest.Config) -> Scope | None:
    """Finds the scope where no study is named, but tests may have their own `evidence` fixture."""
    home = config.rootpath.resolve()
    paths = [_resolve_argument(config, argument) for argument in config.args]
    if not _has_claims_on_fixtures(config, paths):
        _refuse_if_gated(
            config,
            "No study is named, and no test here takes a fixture `evidence`, so there is nothing "
            "to gate. Pass --study FILE, set claims_study in conftest.py, or run the tests that "
            "take that fixture.",
        )
        return None

    own_claims = _find_own_claims(paths, excluded_folders=[])
    reaches_all_claims = (
        _covers_folder(config, paths, home) or find_claims(home).keys() <= own_claims.keys()
    )
    names_single_tests = any("::" in argument for argument in config.args)
    has_all_files = (
        reaches_all_claims and not names_single_tests and not _is_any_ignored(own_claims, config)
    )
    return Scope(
        study="",
        conftest_folder=str(home),
        home=str(home),
        added_claim_files=[],
        claim_names=sorted(set().union(*own_claims.values())),
        has_all_files=has_all_files,
        arguments=None,
        other_study_folders=[],
        study_count=1,
    )


def _has_claims_on_fixtures(config: pytest.Config, paths: list[Path]) -> bool:
    """Says whether tests under these paths are ours, although no study is named.

    Another project may well have a fixture called `evidence`, so that name counts only if the
    command asks for the gate. `claim` counts unless the project defines its own.
    """
    if asks_for_gate(config):
        return any(find_claims(path) for path in paths)

    takes_claim = any(find_claims(path, fixtures=("claim",)) for path in paths)
    return takes_claim and not _defines_own_claim_fixture(config, paths)


def _defines_own_claim_fixture(config: pytest.Config, paths: list[Path]) -> bool:
    files = [folder / "conftest.py" for folder in list_conftests(config)]
    for path in paths:
        files.extend(_walk_test_files(path))

    for file in files:
        with suppress(OSError):
            if b"def claim(" in file.read_bytes():
                return True
    return False


def _refuse_if_gated(config: pytest.Config, reason: str) -> None:
    """Stops a run without claims that asks for the gate. Any other such run is left alone."""
    if asks_for_gate(config):
        raise pytest.UsageError(reason)


def _read_loaded_studies(config: pytest.Config) -> dict[Path, str]:
    """Gives the study of each conftest.py that is loaded and has `claims_study`, by folder."""
    studies = {}
    for folder, conftest in list_conftests(config).items():
        if hasattr(conftest, "claims_study"):
            is_path = isinstance(conftest.claims_study, str | os.PathLike)
            studies[folder] = str(conftest.claims_study) if is_path else MADE_IN_PYTHON
    return studies


def _read_studies_below(path: Path, config: pytest.Config) -> dict[Path, str]:
    """Gives the study of each conftest.py under a path, by folder.

    pytest has not loaded these files yet, so they are read and not run. A study that is not given
    by a string literal is therefore unknown, and is given as "".
    """
    studies = {}
    for file in _walk_test_files(path):
        if file.name != "conftest.py" or _is_ignored(file, config):
            continue
        with suppress(OSError):
            source = file.read_text("utf-8", errors="ignore")
            definition = re.search(CLAIMS_STUDY_DEFINITION, source)
            if definition:
                studies[file.parent] = definition[1] or ""
    return studies


def _find_deepest(folders: Iterable[Path]) -> Path | None:
    return max(folders, key=lambda folder: len(folder.parts), default=None)


def _resolve_argument(config: pytest.Config, argument: str) -> Path:
    """Gives the file or folder of an argument such as "tests/test_a.py::test_b"."""
    path = argument.split("::")[0]
    return (config.invocation_params.dir / path).resolve()


def _list_uncollected(shipped_files: list[str], paths: list[Path]) -> list[str]:
    """Lists the shipped claim files that are in none of these folders, nor in their claims/."""
    folders = paths + [path / "claims" for path in paths]

    def is_collected(file: str) -> bool:
        return any((folder / file).is_file() for folder in folders)

    return [file for file in shipped_files if not is_collected(file)]


def _find_own_claims(paths: list[Path], excluded_folders: list[Path]) -> dict[Path, list[str]]:
    """Finds the names of the claims under these paths, by file."""
    names_by_file = {}
    for path in paths:
        for file, names in find_claims(path).items():
            if not any(file.is_relative_to(folder) for folder in excluded_folders):
                names_by_file[file] = names
    return names_by_file


def _covers_folder(config: pytest.Config, paths: list[Path], folder: Path) -> bool:
    """Says whether the command line names no path, or one that holds this whole folder."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        return True
    return any(folder.resolve().is_relative_to(path) for path in paths)


def _is_any_ignored(files: Iterable[Path], config: pytest.Config) -> bool:
    return any(_is_ignored(file, config) for file in files)


def _is_ignored(file: Path, config: pytest.Config) -> bool:
    """Says whether --ignore-glob or --ignore leaves out this file, or a folder above it."""
    start = config.invocation_params.dir.resolve()
    for glob in config.getoption("ignore_glob") or ():
        pattern = str(start / glob)
        if any(fnmatch(str(path), pattern) for path in (file, *file.parents)):
            return True

    ignored_paths = config.getoption("ignore") or ()
    return any(file.is_relative_to((start / path).resolve()) for path in ignored_paths)


def _parse_claim_names(source: bytes, fixtures: tuple[str, ...]) -> list[str]:
    # Most files mention none of the fixtures, and need not be parsed.
    if not any(fixture.encode() in source for fixture in fixtures):
        return []

    names = []
    for node in ast.walk(ast.parse(source)):
        if not (isinstance(node, ast.FunctionDef) and node.name.startswith("test")):
            continue
        if any(argument.arg in fixtures for argument in node.args.args):
            names.append(node.name.removeprefix("test_"))
    return names


def _walk_test_files(path: Path) -> Iterator[Path]:
    """Yields the Python files that pytest could collect under a path, and the conftest.py files."""
    if not path.is_dir():
        if path.suffix == ".py":
            yield path
        return
    if _is_skipped_folder(path):
        return

    with suppress(OSError):
        for entry in sorted(path.iterdir()):
            if entry.name.startswith("."):
                continue
            # "conftest.py" has "test" in its name too.
            if "test" in entry.name or (entry.is_dir() and not entry.is_symlink()):
                yield from _walk_test_files(entry)


def _is_skipped_folder(folder: Path) -> bool:
    """Says whether this is a Python environment, a Zarr store or a build, which have many files."""
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return is_environment or folder.suffix == ".zarr" or folder.name in SKIPPED_FOLDERS
