import importlib
import inspect
import json
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from processes import forked
from simulated import STUDY, write_study

from cellclaims import Evidence
from cellclaims.evidence.readouts.measurements import pair_table
from cellclaims.evidence.readouts.names import Readout
from cellclaims.fixtures.claim import Claim
from cellclaims.judge.findings import Finding
from cellclaims.measure.setup import choices
from cellclaims.pages.diagnosis.full_page import main_page
from cellclaims.pages.formats.text import plain_text
from cellclaims.plugin.parameters import key_of, parameter_sets

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
CELLCLAIMS = shutil.which("cellclaims", path=Path(sys.executable).parent)
OWN_HEAD = STUDY[STUDY.index("[head]") :]
PRECOMPUTED = STUDY[STUDY.index("[model]") : STUDY.index("[head]")]
# The same study as keywords.
KEYS = {
    "label": "label",
    "donor": "donor",
    "groups": {"A": ["A"], "B": ["B1", "B2"]},
    "proteins": ["P1", "P2"],
    "embedding": {"in": "X_in", 1: "X_1", 2: "X_2", "z": "X_z"},
    "predictions": "head",
    "scale": "clr",
    "split": {"column": "site", "test": ["test"]},
}


PAGES = {path.stem: path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md")}


def blocks(page, language):
    """Each block's file name, if it has one, and its text."""
    return re.findall(rf"^```{language} ?(\S*)\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def edited(*changes, study=STUDY):
    """The simulated study's file, with each (old, new) replaced."""
    for old, new in changes:
        assert old in study
        study = study.replace(old, new)
    return study


def with_data_keys(lines, study=STUDY):
    return edited(('label = "label"', f'label = "label"\n{lines}'), study=study)


def with_model(lines, study=STUDY):
    return edited((PRECOMPUTED, f"[model]\n{lines}\n"), study=study)


def opened(data, folder, study=STUDY):
    return Evidence(write_study(data, folder, study))


def summary(evidence):
    """What a file's form must not change: the pairs, and the measured and predicted gaps."""
    table = pair_table(evidence.figures, [Readout("linear", depth=evidence.z), Readout("head")])
    numbers = np.array([column for name, column in table.items() if "_gap_" in name])
    return [table["first"], table["second"], table["first_label"]], numbers


def assert_same(one, other):
    (cells, numbers), (other_cells, other_numbers) = summary(one), summary(other)
    assert cells[0]
    assert cells == other_cells
    np.testing.assert_allclose(numbers, other_numbers, atol=1e-5)


class Project:
    """A user's folder: a simulated study, and a conftest.py that names it."""

    def __init__(self, pytester, data):
        self.pytester, self.path = pytester, pytester.path
        self.reports = self.path / "reports" / "simulated"
        self.write(data)
        pytester.makeconftest('claims_study = "study.toml"')

    def write(self, data, study=STUDY):
        write_study(data, self.path, study)

    def run(self, *arguments):
        return forked("pytest", *arguments)

    def cli(self, *arguments):
        return forked("cellclaims", *arguments)

    def text(self, name):
        return (self.reports / name).read_text("utf-8")

    def json(self, name="findings.json"):
        return json.loads(self.text(name))


def asked(evidence, name, **only):
    """An installed claim's findings, without a pytest run. `only` fixes a depth, protein or pair set."""
    function = getattr(importlib.import_module(f"cellclaims.claims.test_{name}"), f"test_{name}")
    over = next((mark.kwargs for mark in getattr(function, "pytestmark", ()) if mark.name == "over"), {})
    found = []
    for member in parameter_sets(inspect.signature(function).parameters, over, evidence):
        if all(member[axis] == value for axis, value in only.items()):
            function(claim := Claim(), evidence, **member)
            found.append(Finding.of(key_of(name, member), claim.condition))
    assert found
    return found


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def choices_of(evidence):
    return choices(evidence.opened, evidence.depths)


def outputs_of(evidence):
    """What the model gave, before any check."""
    opened = evidence.opened
    return opened.model.compute(opened.question.folds[0])


def whole_report(results):
    """Its words, without line ends."""
    return " ".join(plain_text(main_page(results, [])).split())


def total(results, part, step=""):
    """The first protein's row of `results.overall`."""
    return next(results.overall.query("part == @part and step == @step").itertuples(), None)


def among_lookalikes(results, part):
    """The first protein's row of `results.budget`."""
    return next(results.budget.query("part == @part and depth == ''").itertuples(), None)


def confusion(results):
    """The row of `results.mixing` for the final embedding."""
    return next(results.mixing.query("depth == 'z'").itertuples())


def diagnosis(results):
    """The first protein's."""
    return results.diagnoses[0].diagnosis


def said(result):
    """A result's first screen, without line ends."""
    return " ".join(repr(result).split())
