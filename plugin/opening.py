"""Opening the named studies, which a run has before it collects any test.

They are either one study file, or the `Evidence` that the function `claims_study` of a conftest.py
returns. Whatever can be checked is checked here, so that a mistake is reported before any work.
"""

from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from ..encoders.kinds import ResolvedModel
from ..engine.runner import Runner
from ..evidence.evidence import Evidence
from ..measure.measurements import read_reference
from ..pages.formats.folders import require_replaceable
from ..study.errors import StudyError, quote_all
from ..study.loading import find_report_folder, find_study, load_study
from .discovery import MADE_IN_PYTHON, Scope, list_conftests
from .gated_study import GatedStudy
from .parameters import STUDY_AXES

RESERVED_FIXTURES = ("evidence", "study", "pairs", "embeddings", "claim")


def open_named_studies(
    config: pytest.Config, scope: Scope, will_write: bool
) -> dict[str, GatedStudy]:
    """Opens the named studies, by name. A run whose studies all come from fixtures has none.

    If this process `will_write` the reports, it also checks that they would replace no user's file.
    """
    if not scope.study:
        return {}
    _require_no_overridden_fixture(config, scope)

    home = Path(scope.home)
    is_from_python = scope.study == MADE_IN_PYTHON
    if is_from_python:
        all_evidence = _call_claims_study(config, home)
    else:
        all_evidence = [_open_study_file(config, scope)]

    studies = {}
    for evidence in all_evidence:
        name = evidence.study.name
        if name in studies:
            raise StudyError(
                f"claims_study gives two studies the name {name!r}. "
                "Give each Evidence its own name=."
            )

        if is_from_python:
            folder = home / "reports" / name
        else:
            folder = find_report_folder(evidence.study, home)
        if will_write:
            require_replaceable(folder, "report", ["report.md", "report.html", "findings.json"])

        studies[name] = GatedStudy.from_evidence(
            evidence, folder, config, scope.study_count, is_from_python
        )

    _require_known_option_values(config, all_evidence)
    return studies


def _open_study_file(config: pytest.Config, scope: Scope) -> Evidence:
    """Opens the scope's study file, and records the model's files in the scope for any workers."""
    option = config.option
    path = find_study(scope.study, Path(scope.home))
    study = load_study(path, data=option.study_data, model=option.study_model)

    # This only checks the published figures, so that a wrong table is refused before hours of work.
    read_reference(study)

    found_model = ResolvedModel(*scope.found_model) if scope.found_model else None
    evidence = Evidence(study, found_model=found_model, runner=Runner(option.claims_scheduler))
    scope.found_model = ResolvedModel.from_model(evidence.loaded.model)
    return evidence


def _call_claims_study(config: pytest.Config, conftest_folder: Path) -> list[Evidence]:
    """Gives the studies of a `claims_study` that is a function, an `Evidence` or a list of them."""
    if config.option.study_data or config.option.study_model:
        raise StudyError(
            "--study-data and --study-model replace the paths of a study file, "
            "and this study has none."
        )

    value: Any = list_conftests(config)[conftest_folder].claims_study
    if callable(value) and not _is_fixture(value):
        value = value()

    studies: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not studies or not all(isinstance(study, Evidence) for study in studies):
        raise StudyError(
            "claims_study must be the name of a study file, or a plain function that returns a "
            f"cellclaims.Evidence or a list of them. It gives {value!r}."
        )
    return studies


def _require_no_overridden_fixture(config: pytest.Config, scope: Scope) -> None:
    """Refuses a fixture that overrides one of ours, in the study's conftest.py or one above it.

    The shipped claims get their parameters from the named study, and the report and the gate are of
    that study too. Such a fixture would reach some tests, and none of those.
    """
    for folder, conftest in list_conftests(config).items():
        if not Path(scope.conftest_folder).is_relative_to(folder):
            continue
        for name in _list_fixture_names(conftest):
            if name in RESERVED_FIXTURES:
                raise StudyError(
                    f"{folder / 'conftest.py'} has a fixture {name!r}, which would not reach the "
                    "study's claims, report and gate alike. To study your own model, make "
                    "claims_study a function that returns its cellclaims.Evidence. If the fixture "
                    "is for other tests, rename it or move it to them."
                )


def _list_fixture_names(module: ModuleType) -> list[str]:
    return [value.name for value in vars(module).values() if _is_fixture(value)]


def _is_fixture(value: object) -> bool:
    return type(value).__name__ == "FixtureFunctionDefinition"  # pytest does not export this class


def _require_known_option_values(config: pytest.Config, all_evidence: list[Evidence]) -> None:
    """Refuses a value of --depth, --protein or --pair-set that none of the studies has."""
    for axis in STUDY_AXES:
        known = []
        for evidence in all_evidence:
            known.extend(getattr(evidence, f"{axis}s"))  # its depths, proteins or pair_sets

        requested = config.getoption(axis) or ()
        unknown = [value for value in requested if value not in known]
        if unknown:
            raise StudyError(
                f"--{axis.replace('_', '-')} names {quote_all(unknown)}; "
                f"the study has {quote_all(dict.fromkeys(known))}."
            )
