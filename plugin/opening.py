"""The studies that a run has before it collects a test: a file, or what the function `claims_study` gives."""

from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from ..encoders.kinds import FoundModel
from ..engine.runner import Runner
from ..evidence.evidence import Evidence
from ..measure.measurements import read_reference
from ..pages.formats.folders import require_replaceable
from ..study.errors import StudyError, quote_all
from ..study.loading import find_study, load_study, report_folder
from .cases import GatedStudy
from .discovery import FUNCTION, Scope, list_conftests
from .parameters import AXES

OUR_FIXTURES = ("evidence", "study", "pairs", "embeddings", "claim")


def open_named_cases(
    config: pytest.Config, scope: Scope, is_writing: bool
) -> dict[str, GatedStudy]:
    """Gives them by name. A run whose studies all come from fixtures has none."""
    if not scope.study:
        return {}
    _require_no_override(config, scope)
    home, cases = Path(scope.home), {}
    is_from_python = scope.study == FUNCTION
    for evidence in _call_function(config, home) if is_from_python else [_read_file(config, scope)]:
        name = evidence.study.name
        if name in cases:
            raise StudyError(
                f"claims_study gives two studies the name {name!r}. Give each Evidence its own name=."
            )
        folder = home / "reports" / name if is_from_python else report_folder(evidence.study, home)
        if is_writing:
            require_replaceable(folder, "report", ["report.md", "report.html", "findings.json"])
        cases[name] = GatedStudy.open(evidence, folder, config, scope.studies, is_from_python)
    _require_known_axes(config, [case.evidence for case in cases.values() if case.evidence])
    return cases


def _read_file(config: pytest.Config, scope: Scope) -> Evidence:
    option = config.option
    study = load_study(
        find_study(scope.study, Path(scope.home)), option.study_data, option.study_model
    )
    read_reference(study)  # a wrong table is told now, not after hours of work
    found = FoundModel(*scope.found_model) if scope.found_model else None
    evidence = Evidence(study, found_model=found, runner=Runner(option.claims_scheduler))
    scope.found_model = FoundModel.from_model(evidence.loaded.model)
    return evidence


def _call_function(config: pytest.Config, home: Path) -> list[Evidence]:
    if config.option.study_data or config.option.study_model:
        raise StudyError(
            "--study-data and --study-model replace the paths of a study file, and this study has none."
        )
    given: Any = list_conftests(config)[home].claims_study
    if callable(given) and not _is_a_fixture(given):
        given = given()
    studies: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not (studies and all(isinstance(study, Evidence) for study in studies)):
        raise StudyError(
            "claims_study must be the name of a study file, or a plain function that returns a cellclaims.Evidence or "
            f"a list of them. It gives {given!r}."
        )
    return studies


def _is_a_fixture(value: object) -> bool:
    return type(value).__name__ == "FixtureFunctionDefinition"  # pytest exports no name for it


def _require_no_override(config: pytest.Config, scope: Scope) -> None:
    """The shipped claims get their parameters from the study, and the report and the gate are of it too.

    A fixture that took the place of one of ours would reach some tests and none of those.
    """
    for folder, conftest in list_conftests(config).items():
        if Path(scope.conftest_folder).is_relative_to(folder):
            for name in _list_fixtures(conftest):
                if name in OUR_FIXTURES:
                    raise StudyError(
                        f"{folder / 'conftest.py'} has a fixture {name!r}, which would not reach the study's claims, "
                        "report and gate alike. To study your own model, make claims_study a function that returns "
                        "its cellclaims.Evidence. If the fixture is for other tests, rename it or move it to them."
                    )


def _list_fixtures(module: ModuleType) -> list[str]:
    return [value.name for value in vars(module).values() if _is_a_fixture(value)]


def _require_known_axes(config: pytest.Config, studies: list[Evidence]) -> None:
    for axis in AXES[1:]:
        known = dict.fromkeys(
            value for evidence in studies for value in getattr(evidence, f"{axis}s")
        )
        if unknown := [value for value in config.getoption(axis) or () if value not in known]:
            raise StudyError(
                f"--{axis.replace('_', '-')} names {quote_all(unknown)}; the study has {quote_all(known)}."
            )
