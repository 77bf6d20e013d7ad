"""The regression gate through pytest itself, serial and parallel, on a simulated study."""

import json
import re
import shutil
import xml.etree.ElementTree as ET

import pytest
from helpers import ROOT, edited

from cellclaims.results.findings import Findings, read_findings
from cellclaims.results.gate import Gate
from cellclaims.study.simulated import WORLDS, simulate

OWN_CLAIM = """
import os, pytest

def test_mine(claim, evidence, protein, pair_set):
    if os.environ.get("SKIP"):
        pytest.skip("not today")
    claim(evidence.skill("linear", "z", protein, pair_set).above(0))
"""


def test_the_gates_whole_life(project, data, workers, monkeypatch):
    def run(*arguments):
        return project.run(*workers, *arguments)

    project.pytester.makepyfile(test_mine=OWN_CLAIM)
    first = run()
    assert first.ret == 0
    first.stdout.fnmatch_lines(["Nothing was compared*"])
    assert not (project.reports / "accepted.json").exists()
    assert run("--claims-check", "-m", "mine").ret == 1

    assert run("--claims-accept", "-m", "loss_in_head").ret == 0
    assert run("--claims-check", "-m", "loss_in_head").ret == 0
    run("--claims-check", "-m", "mine").stdout.fnmatch_lines(["mine?P1-all? is not accepted yet"])
    assert run("--claims-accept").ret == 0
    accepted = project.text("accepted.json")
    assert run("--claims-check", "--claims-strict").ret == 0

    project.write(simulate(WORLDS["no_loss"], 600, seed=0))
    changed = run("--junitxml=junit.xml")
    assert changed.ret == 1
    changed.stdout.fnmatch_lines(
        ["loss_in_head?z-P1-all? reversed", "  accepted: supported: overall*", "  now: refuted: overall*"]
    )
    assert ET.parse(project.path / "junit.xml").findall(".//failure")
    assert "The gate fails" in project.text("report.md")
    assert project.text("accepted.json") == accepted

    assert run("--claims-accept", "--protein", "P1").ret == 0
    merged = project.json("accepted.json")
    assert len(merged["claims"]) == len(json.loads(accepted)["claims"])
    assert [own["diagnosis"] for own in merged["diagnoses"]] == ["no_loss", "head"]

    project.write(data)
    (project.reports / "accepted.json").write_text(accepted)
    monkeypatch.setenv("SKIP", "1")
    skipped = run("-m", "mine")
    assert skipped.ret == 1
    skipped.stdout.fnmatch_lines(["mine?P1-all? was skipped"])
    assert run("-m", "mine", "--claims-accept").ret == 2

    project.pytester.makepyfile(test_mine=f"import pytest\npytest.importorskip('nowhere'){OWN_CLAIM}")
    assert run("--claims-accept").ret == 2
    run("-m", "no_loss").stdout.fnmatch_lines(["test_mine.py was skipped", "The gate fails*"])
    assert run("--ignore=test_mine.py").ret == 0
    (project.path / "test_mine.py").unlink()
    assert run("-m", "no_loss").ret == 0
    gone = run("--junitxml=junit.xml", "--ignore=notebooks")
    assert gone.ret == 1
    assert "mine[P1-all] disappeared" in ET.parse(project.path / "junit.xml").find(".//failure").text

    project.write(data, edited(('["P1", "P2"]', '["P1"]')))
    other = run("-m", "no_loss")
    assert other.ret == 1
    other.stdout.fnmatch_lines(["The question changed: other proteins"])
    assert run("-m", "no_loss", "--claims-accept").ret == 2
    assert project.text("accepted.json") == accepted


def record(verdict, low, high):
    claim = {"claim": "c", "variant": None, "depth": "z", "protein": "P", "pair_set": "all", "verdict": verdict}
    claim |= {"reason": "", "conditions": [{"name": "D", "value": low, "low": low, "high": high}]}
    return Findings(study="s", question={}, diagnoses=[], claims=[claim])


@pytest.mark.parametrize(
    ("new", "what", "fails"),
    [
        (("supported", 0.15, 0.3), None, None),
        (("supported", 0.205, 0.3), None, None),
        (("supported", 0.3, 0.4), "moved", (True, True)),
        (("inconclusive", 0.0, 0.15), "drifted", (False, True)),
        (("inconclusive", 0.0, 0.06), "moved", (True, True)),
        (("refuted", 0.1, 0.2), "reversed", (True, True)),
        (("not_evaluable", None, None), "became not evaluable", (True, True)),
    ],
)
def test_what_fails_and_what_is_only_listed(new, what, fails):
    changes = [
        Gate(record("supported", 0.1, 0.2), {}, True, strict).of_claim(record(*new).claims[0])
        for strict in (False, True)
    ]
    assert changes == [None, None] if what is None else changes[0].what.startswith(what)
    assert what is None or tuple(change.fails for change in changes) == fails


def test_a_reversed_verdict_fails_though_its_rule_changed():
    (new,) = record("refuted", -0.2, -0.1).claims
    new.basis = {"rule": "another"}
    change = Gate(record("supported", 0.1, 0.2), {}, False, False).of_claim(new)
    assert (change.fails, "change of its rule" in change.what) == (True, True)


def test_a_damaged_accepted_file_is_never_overwritten(project):
    project.reports.mkdir(parents=True)
    (project.reports / "accepted.json").write_text("<<<<<<< HEAD")
    result = project.run("--claims-accept")
    assert result.ret == 4
    result.stderr.fnmatch_lines(["*accepted.json is not a record of findings*"])
    assert project.text("accepted.json") == "<<<<<<< HEAD"


TRAPS = {
    "a NumPy property": "record_property('n', numpy.float32(1)); claim(evidence.order_rate('z', 'all').above(0))",
    "a crash": "os._exit(1)",
    "an error": "1 / 0",
    "no call": "pass",
    "a bool": "claim(True)",
    "an unknown read-out": "claim(evidence.skill('lasso', 'z', 'P1', 'all').above(0))",
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_claim_that_goes_wrong_in_a_worker_breaks_the_run(trap, project):
    project.pytester.makepyfile(
        test_trap=f"import numpy, os\ndef test_trap(claim, evidence, record_property):\n    {TRAPS[trap]}"
    )
    assert project.run("-n", "2", "test_trap.py", "--claims-accept").ret >= 2
    assert not (project.reports / "accepted.json").exists()


def test_a_file_of_claims_that_cannot_be_imported_breaks_the_run(project, workers):
    project.pytester.makepyfile(test_trap="import nowhere")
    assert project.run(*workers, "-m", "no_loss").ret >= 2


def with_released(project, method):
    """Gives the project the study file and accepted.json that release 0.1.0 wrote for these cells."""
    shutil.copyfile(ROOT / f"tests/released/{method}-0.1.0.toml", project.path / "study.toml")
    project.reports.mkdir(parents=True)
    return shutil.copyfile(ROOT / f"tests/released/{method}-0.1.0.json", project.reports / "accepted.json")


def test_under_published_no_verdict_or_figure_has_moved_since_the_first_release(project):
    released = json.loads(with_released(project, "published").read_text())["claims"]
    assert project.run("--claims-check", "--claims-strict").ret == 0
    for old, new in zip(released, project.json()["claims"], strict=True):
        for before, now in zip(old["conditions"], new["conditions"], strict=True):
            assert now == pytest.approx(before, abs=0.01)  # as much as another CPU moves a net


def test_findings_of_the_first_release_open_whole_and_a_new_rule_is_named_as_that(project):
    path = with_released(project, "calibrated")
    released, opened = json.loads(path.read_text()), read_findings(path).model_dump(mode="json")
    assert [claim | {"basis": {}} for claim in released["claims"]] == opened["claims"]
    assert released["diagnoses"] == opened["diagnoses"]
    result = project.run("-v")
    result.stdout.fnmatch_lines(["loss_in_head?z-P1-all? was accepted before a change of its rule and pairs*"])
    result.stdout.fnmatch_lines(["no_loss?z-P1-all? was accepted before a change of its pairs*"])
    assert not re.search("reversed|moved|drifted|question changed", result.stdout.str())
    assert project.run("--claims-accept", "-m", "no_loss").ret == 0
    assert len(project.json("accepted.json")["claims"]) == len(released["claims"])
    assert project.run("--claims-strict", "-m", "no_loss").ret == 0
    assert project.run("--claims-strict", "-m", "loss_in_head").ret == 1
