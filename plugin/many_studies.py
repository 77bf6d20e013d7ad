"""Running a pytest command that names several studies.

The command is repeated in a subprocess for each study, so that each has its own report and gate.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from .discovery import NamedStudy


def run_each_study(config: pytest.Config, studies: list[NamedStudy]) -> int:
    """Runs the studies in turn, merges any JUnit files, and gives the worst of the exit codes."""
    junit_path = getattr(config.option, "xmlpath", None)

    exit_codes = []
    with tempfile.TemporaryDirectory() as scratch:
        for index, named in enumerate(studies):
            study_path = Path(named.home, named.study)
            print(f"cellclaims: study {index + 1} of {len(studies)}, {study_path}", flush=True)

            options = [f"--claims-only-study={index}"]
            if junit_path:
                study_junit_path = Path(scratch, f"{index:04}.xml")
                options.append(f"--junitxml={study_junit_path}")
            exit_codes.append(_repeat_command(config, options))

        if junit_path:
            destination = config.invocation_params.dir / Path(junit_path).expanduser()
            _merge_junit_files(sorted(Path(scratch).iterdir()), destination)

    # It is no failure that nothing is selected in one study, as long as something is in another.
    codes_with_tests = [code for code in exit_codes if code != pytest.ExitCode.NO_TESTS_COLLECTED]
    return max(codes_with_tests, default=exit_codes[0])


def _repeat_command(config: pytest.Config, extra_options: list[str]) -> int:
    """Runs this pytest command again in a subprocess, and gives its exit code."""
    invocation = config.invocation_params
    command = [sys.executable, "-m", "pytest", *invocation.args, *extra_options]
    exit_code = subprocess.run(command, cwd=invocation.dir, check=False).returncode

    was_killed_by_signal = exit_code < 0
    return pytest.ExitCode.INTERNAL_ERROR if was_killed_by_signal else exit_code


def _merge_junit_files(files: list[Path], destination: Path) -> None:
    suites = ElementTree.Element("testsuites")
    for file in files:
        suites.extend(ElementTree.parse(file).getroot())

    destination.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suites).write(destination, encoding="utf-8", xml_declaration=True)
