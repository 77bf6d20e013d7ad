import importlib
import inspect
import io
import itertools
import json
import re
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from simulated import STUDY, write_study

from cellclaims import Evidence
from cellclaims.cli import main
from cellclaims.measure.provenance.setup import list_choices
from processes import forked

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
    pairs = evidence.pairs()
    gaps = pairs.filter(regex="^(measured|linear|head)_gap_")
    return [pairs[name].tolist() for name in ("first", "second", "first_label")], gaps.to_numpy().T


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
    """An installed claim's findings, as a notebook would get them. `only` fixes some of its arguments."""
    function = getattr(importlib.import_module(f"cellclaims.claims.test_{name}"), f"test_{name}")
    ranges = {"depth": evidence.depths, "protein": evidence.proteins, "pair_set": evidence.pair_sets}
    ranges["label"] = evidence.labels
    for mark in getattr(function, "pytestmark", ()):
        if mark.name == "over":
            ranges |= {axis: given(evidence) if callable(given) else given for axis, given in mark.kwargs.items()}
    axes = [axis for axis in inspect.signature(function).parameters if axis in ranges]
    found = []
    for values in itertools.product(*(ranges[axis] for axis in axes)):
        member, conditions = dict(zip(axes, values, strict=True)), []
        if all(member[axis] == value for axis, value in only.items()):
            function(conditions.append, evidence, **member)
            (condition,) = conditions
            found.append(SimpleNamespace(verdict=condition.verdict, reason=condition.reason, **member))
    assert found
    return found


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def choices_of(evidence):
    """The table "Choices made" of the report and of `cellclaims inspect`, without the cost of a diagnosis."""
    return list_choices(evidence.loaded, evidence.depths)


def inspected(data, folder, study):
    """The lines of `cellclaims inspect`, with single spaces."""
    with redirect_stdout(io.StringIO()) as out:
        assert main(["inspect", str(write_study(data, folder, study))]) == 0
    return [" ".join(line.split()) for line in out.getvalue().splitlines()]


def outputs_of(evidence):
    """What the model gave, before any check."""
    opened = evidence.loaded
    return opened.model.compute(opened.question.folds[0])


def whole_report(results):
    """The words of report.md, without line ends, bold marks and escapes."""
    with tempfile.TemporaryDirectory() as folder:
        results.write(folder)
        text = Path(folder, "report.md").read_text("utf-8")
    return " ".join(re.sub(r"\*\*|\\(.)", r"\1", text).split())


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


HEADLESS_KEYS = KEYS | {"embedding": "X_z", "predictions": None, "scale": None}


ECHO = """
import json, pathlib

class load:
    def __init__(self, genes, weights):
        pathlib.Path(__file__).with_name("genes.json").write_text(json.dumps([genes.symbols, genes.ids]))

    def embed(self, counts):
        return {"z": counts.toarray()}
"""


def given_to_a_model(study, **keys):
    """The `counts`, and the genes' `symbols` and `ids`, as a user's own model gets them."""
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "echo.py")).write_text(ECHO)
        keys |= {"embedding": None, "model": {"kind": "python", "path": str(script)}}
        counts = Evidence(study, **keys).embedding("z")
        symbols, ids = json.loads(Path(folder, "genes.json").read_text())
    return SimpleNamespace(counts=counts, symbols=symbols, ids=ids)


def genes_read(data, var):
    """The symbols and ids that a model gets, when `var` describes the genes. Its last row repeats to fill them."""
    data = data.copy()
    data.var = var.iloc[np.minimum(np.arange(data.n_vars), len(var) - 1)]
    given = given_to_a_model(data, **HEADLESS_KEYS)
    return given.symbols[: len(var)], given.ids[: len(var)]


def antibody_for(wanted, names, data):
    """Which of a panel's `names` a study's protein is taken to be."""
    data, names = data.copy(), [*names, "one", "two", "three"]  # CLR needs four
    data.obsm["adt"] = pd.DataFrame(
        np.random.default_rng(0).poisson(60, (len(data), len(names))), data.obs_names, names
    )
    return choices_of(Evidence(data, **HEADLESS_KEYS | {"proteins": [wanted]}))["Proteins"].removeprefix(
        f"{wanted} is "
    )


def deciding(finding):
    """The estimate that decided a finding of findings.json."""
    return next(
        (one for one in finding["conditions"] if one["name"] == finding["decided_by"]), finding["conditions"][0]
    )
