"""A pytest command that names several studies. Each gets a run of its own, with its own report and gate."""

import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from .discovery import Target


def run_each(config: pytest.Config, targets: list[Target]) -> int:
    """The worst of the exit codes. That one study has nothing selected is no failure while another has."""
    codes, junit = [], getattr(config.option, "xmlpath", None)
    with tempfile.TemporaryDirectory() as scratch:
        for number, target in enumerate(targets):
            print(
                f"cellclaims: study {number + 1} of {len(targets)}, {Path(target.home, target.study)}",
                flush=True,
            )
            command = [
                sys.executable,
                "-m",
                "pytest",
                *config.invocation_params.args,
                f"--claims-only-study={number}",
            ]
            if junit:
                command.append(f"--junitxml={Path(scratch, f'{number:04}.xml')}")
            code = subprocess.run(command, cwd=config.invocation_params.dir, check=False).returncode
            codes.append(
                code if code >= 0 else pytest.ExitCode.INTERNAL_ERROR
            )  # a signal killed it
        if junit:
            _merge(
                sorted(Path(scratch).iterdir()),
                config.invocation_params.dir / Path(junit).expanduser(),
            )
    return max(
        (code for code in codes if code != pytest.ExitCode.NO_TESTS_COLLECTED), default=codes[0]
    )


def _merge(files: list[Path], to: Path) -> None:
    suites = ElementTree.Element("testsuites")
    for file in files:
        suites.extend(ElementTree.parse(file).getroot())
    to.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suites).write(to, "utf-8", xml_declaration=True)
