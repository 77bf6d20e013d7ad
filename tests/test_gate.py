"""The regression gate through pytest itself, serial and parallel, on a simulated study."""

import json
import re
import shutil
import xml.etree.ElementTree as ET

import pytest
from simulated import WORLDS, simulate

from cellclaims.judge.findings import read_findings
from cellclaims.plugin.gate import Gate
from cellclaims.study.loading import load_study
from helpers import OWN_HEAD, ROOT, edited

OWN_CLAIM = """
import os, pytest

def test_mine(claim, evidence, protein, pair_set):
    if os.environ.get("SKIP"):
        pytest.skip("not today")
    claim(evidence.skill("linear", "z", protein, pair_set).above(0))
"""


def test_the_gates_whole_life(project, data, monkeypatch):
    def run(*arguments):
        """The runs that accept everything or fail the gate have workers. Starting those for all would take a minute."""
        has_workers = arguments in (("--claims-accept",), ("--junitxml=junit.xml",))
        return project.run(*(["-n", "2"] if has_workers else []), *arguments)

    project.pytester.makepyfile(test_mine=OWN_CLAIM)
    first = run()
    assert first.ret == 0
    first.stdout.fnmatch_lines(["Nothing was compared*"])
    assert not (project.reports / "accepted.json").exists()
    assert run("--claims-check", "-m", "mine").ret == 1

    assert run("--claims-accept", "-m", "loss_in_head").ret == 0
    assert run("--claims-check", "-m", "loss_in_head").ret == 0
    run("--claims-check", "-m", "mine").stdout.fnmatch_lines(
        ["mine?P1-all? is not accepted yet.*The same goes for 1 more*"]
    )
    assert run("--claims-accept").ret == 0
    accepted = project.text("accepted.json")
    assert run("--claims-check", "--claims-strict").ret == 0

    project.write(simulate(WORLDS["no_loss"], 600, seed=0))
    changed = run("--junitxml=junit.xml")
    assert changed.ret == 1
    (failure,) = ET.parse(project.path / "junit.xml").findall(".//failure")
    for protein, line in zip(("P1", "P2"), failure.text.splitlines(), strict=True):
        assert re.fullmatch(
            rf"loss_in_head.in-{protein}-all. reversed. Accepted: supported: .* Now: refuted: .*no_loss.", line
        )
    assert "worth accepting" in project.text("report.md")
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
    skipped.stdout.fnmatch_lines(["mine?P1-all? was skipped*"])
    assert run("-m", "mine", "--claims-accept").ret == 2

    project.pytester.makepyfile(test_mine=f"import pytest\npytest.importorskip('nowhere'){OWN_CLAIM}")
    assert run("--claims-accept").ret == 2
    run("-m", "no_loss").stdout.fnmatch_lines(["test_mine.py was skipped*", "The gate fails*"])
    assert run("--ignore=test_mine.py").ret == 0
    (project.path / "test_mine.py").unlink()
    assert run("-m", "no_loss").ret == 0
    gone = run("--junitxml=junit.xml", "--ignore=notebooks")
    assert gone.ret == 1
    assert "mine[P1-all] disappeared" in ET.parse(project.path / "junit.xml").find(".//failure").text

    project.write(data, edited(('["P1", "P2"]', '["P1"]')))
    other = run("-m", "no_loss")
    assert other.ret == 1
    other.stdout.fnmatch_lines(["The question changed: other proteins*"])
    assert run("-m", "no_loss", "--claims-accept").ret == 2
    assert project.text("accepted.json") == accepted


CHANGING_CLAIM = """
def test_{name}(claim, evidence):
    estimate = evidence.{estimate}
    absent = evidence.skill("linear", "z", "P1", "none")
    bounds = dict(supported=-1, inconclusive=estimate.value, refuted=2, not_evaluable=absent)
    claim(estimate.above(bounds["{verdict}"]))
"""
SKILL, SHARE = 'skill("linear", "z", "P1", "all")', 'overall("head", "P1", "all")'
# Each was supported. Its estimate; its verdict now; the gap from the accepted interval up to today's, which is
# negative where they overlap and None where they are the same; what the gate says; and if that fails a plain run.
CHANGES = {
    "overlaps": (SKILL, "supported", -0.05, None, False),
    "within_a_cpus_error": (SKILL, "supported", 0.005, None, False),
    "apart": (SKILL, "supported", 0.1, "moved", False),
    "unsure": (SKILL, "inconclusive", -0.05, "drifted", False),
    "unsure_and_apart": (SKILL, "inconclusive", 0.04, "moved", False),
    "opposite": (SKILL, "refuted", None, "reversed", True),
    "undefined": (SKILL, "not_evaluable", None, "became not evaluable", False),
    "opposite_by_a_new_rule": (SKILL, "refuted", 0.2, "was accepted before a change of its rule", True),
    "share_overlaps": (SHARE, "refuted", -0.05, "drifted", False),
    "share_apart": (SHARE, "refuted", 0.015, "reversed", True),
}


def changes_in(text):
    """What the gate says of each claim. One line speaks for all those with the same cause."""
    found = {}
    for first, what in re.findall(rf"(?m)^(?:- )?({'|'.join(CHANGES)}) (.*)", text.replace("\\", "")):
        others = re.search(r"The same goes for \d+ more, of (.*)\.$", what)
        found |= dict.fromkeys([first, *(others[1].split(", ") if others else ())], what)
    return found


def test_what_fails_and_what_is_only_listed(project, data):
    def write_claims(verdict=None):
        claims = (
            CHANGING_CLAIM.format(name=name, estimate=estimate, verdict=verdict or now)
            for name, (estimate, now, *_) in CHANGES.items()
        )
        project.pytester.makepyfile(test_mine="".join(claims))

    def failures(*options):
        assert project.run("test_mine.py", "--junitxml=junit.xml", *options).ret == 1
        return changes_in(ET.parse(project.path / "junit.xml").find(".//failure").text)

    project.write(data, edited(("[split]", '[pair_sets]\nall = {}\nnone = { exclude = ["A"] }\n[split]')))
    write_claims("supported")
    assert project.run("test_mine.py", "--claims-accept").ret == 0
    accepted = project.json("accepted.json") | {"scores": []}  # so that only the claims tell of the model
    for claim in accepted["claims"]:
        (estimate,), gap = claim["conditions"], CHANGES[claim["claim"]][2]
        if gap is not None:
            high = estimate["low"] - gap
            estimate |= {"value": high - 0.05, "low": high - 0.1, "high": high}
        if claim["claim"] == "opposite_by_a_new_rule":
            claim["basis"]["rule"] = "another"
    (project.reports / "accepted.json").write_text(json.dumps(accepted))

    write_claims()
    plain, listed, strict = failures(), changes_in(project.text("report.md")), failures("--claims-strict")
    changed = {name: what for name, (*_, what, _) in CHANGES.items() if what}
    assert plain.keys() == {name for name, (*_, fails) in CHANGES.items() if fails}
    assert listed.keys() == strict.keys() == changed.keys()
    for found in (plain, listed, strict):
        assert {name: line[: len(changed[name])] for name, line in found.items()}.items() <= changed.items()


def trained(run, blur):
    return simulate(WORLDS["no_loss"], 1500, 0, run, blur)


@pytest.mark.parametrize("gate", ["changed", "worse"])
def test_the_gate_knows_worse_from_different(gate, project):
    def run(data, *options, changes=()):
        project.write(data, f'gate = "{gate}"\n{edited((OWN_HEAD, ""), *changes)}')
        return project.run("-m", "loss_in_representation", *options)

    assert run(trained(0, 0.6), "--claims-accept").ret == 0
    accepted = project.text("accepted.json")
    assert ("cell0" in accepted, len(project.json("accepted.json")["scores"][0]["buckets"])) == (False, 200)
    assert run(trained(1, 0.6), changes=[("A = ", "renamed = ")]).ret == 0
    worse = run(trained(1, 1.2), "--junitxml=junit.xml")  # which reverses no verdict
    lines = ET.parse(project.path / "junit.xml").find(".//failure").text.splitlines()
    assert (worse.ret, len(lines)) == (1, 2)
    assert re.match(
        r"P1: the embedding is worse: it holds \d+% of the variation, against \d+% in the accepted", lines[0]
    )
    assert lines[0] in project.text("report.md")
    better = run(trained(1, 0.01))
    assert (better.ret, "worth accepting" in project.text("report.md")) == (1 if gate == "changed" else 0, True)
    assert run(trained(1, 0.01), "--claims-strict").ret == 1


def test_a_model_that_starts_to_mix_the_groups_is_worse_though_it_holds_as_much(project):
    def run(loudness, *options):
        data = trained(0, 0.2)
        data.obsm["X_z"][:, -2] *= loudness
        project.write(data)
        return project.run("-m", "no_loss", *options)

    assert run(200, "--claims-accept").ret == 0
    mixed = run(1)
    assert mixed.ret == 1
    mixed.stdout.fnmatch_lines(
        [
            "The confusion is worse: *% of the neighbours*against [01]% in the accepted model*",
            "The gate fails, for 1 reason*",
        ]
    )


def test_a_head_that_gets_worse_or_goes_missing_fails(project, data):
    project.write(simulate(WORLDS["no_loss"], 600, 0), f'gate = "worse"\n{edited()}')
    assert project.run("-m", "no_loss", "--claims-accept").ret == 0
    project.write(data, f'gate = "worse"\n{edited()}')
    project.run("-m", "no_loss", "--protein", "P2").stdout.fnmatch_lines(
        ["P2: the head is worse*", "The gate fails, for 1 reason*"]
    )
    project.write(data, f'gate = "worse"\n{edited((OWN_HEAD, ""))}')
    project.run("-m", "no_loss").stdout.fnmatch_lines(
        ["P1: the head was measured in the accepted model, and cannot be measured now*", "The gate fails*"]
    )


MUST_HOLD = """
import pytest

@pytest.mark.must_hold
@pytest.mark.parametrize("floor", [0.05, 0.9])
def test_keeps(claim, evidence, floor):
    claim(evidence.overall("kept", "P1", "all").above(floor))
"""


def test_a_claim_that_must_hold_fails_with_nothing_accepted(project, workers):
    project.pytester.makepyfile(test_keeps=MUST_HOLD)
    result = project.run(*workers, "--strict-markers", "test_keeps.py")
    result.assert_outcomes(passed=1, failed=1)
    assert result.ret == 1
    assert "or have a mistake: 'keeps[0.9]'" in project.text("report.md").replace("\\", "")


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


def with_released(project, name):
    """Gives the project the study file and accepted.json that a release wrote for these cells."""
    shutil.copyfile(ROOT / f"tests/released/{name}.toml", project.path / "study.toml")
    project.reports.mkdir(parents=True)
    return shutil.copyfile(ROOT / f"tests/released/{name}.json", project.reports / "accepted.json")


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/released/*.json")), ids=lambda path: path.stem)
def test_what_a_release_accepted_opens_whole(path):
    released, opened = json.loads(path.read_text()), read_findings(path)
    later_keys = {"basis": {}, "decided_by": "", "reads_budget": False}
    assert [later_keys | claim for claim in released["claims"]] == opened.model_dump(mode="json")["claims"]
    scores = [
        (score["figure"], score["value"], score.get("lots") or score["buckets"]) for score in released.get("scores", ())
    ]
    assert scores == [(score.figure, score.value, score.buckets) for score in opened.scores]
    assert [score.get("label", "") for score in released.get("scores", ())] == [score.label for score in opened.scores]
    assert released["diagnoses"] == opened.model_dump(mode="json")["diagnoses"]
    assert not Gate(opened, load_study(path.with_suffix(".toml"))).question_changes


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.4.0"])
def test_under_published_no_verdict_or_figure_has_moved(release, project):
    released = json.loads(with_released(project, f"published-{release}").read_text())["claims"]
    assert project.run("--claims-check", "--claims-strict").ret == 0
    for old, new in zip(released, project.json()["claims"], strict=True):
        for before, now in zip(old["conditions"], new["conditions"], strict=True):
            assert now == pytest.approx(before, abs=0.01)  # as much as another CPU moves a net


@pytest.mark.parametrize("name", ["calibrated-0.1.0", "calibrated-0.2.0", "headless-0.2.0"])
def test_after_an_upgrade_a_new_or_retired_rule_is_named_as_that(name, project):
    released = json.loads(with_released(project, name).read_text())
    said = project.run().stdout.str()
    assert re.search(r"head_inaccurate.z-P1-all. was retired by an upgrade", said)
    assert re.search("was accepted before a change of its rule", said)
    assert "has no accepted figure" in said
    assert not re.search("reversed|disappeared|question changed", said)
    assert project.run("--claims-accept", "-m", "no_loss").ret == 0
    assert len(project.json("accepted.json")["claims"]) == len(released["claims"])
    assert project.run("--claims-strict", "-m", "no_loss").ret == 0
    assert project.run("--claims-strict", "-m", "loss_in_representation").ret == 1


def test_a_mistake_fails_its_own_claim_with_the_fix_and_no_other(project):
    project.pytester.makepyfile(
        test_mine="""
        def test_wrong_step(claim, evidence):
            claim(evidence.overall("encoder", "P1", "all", step="layer 9").above(0))

        def test_two_estimates(claim, evidence, protein):
            claim(evidence.overall("kept", protein, "all").below(evidence.overall("head", protein, "all")))

        def test_without_a_claim(evidence, protein):
            assert evidence.overall("kept", protein, "all").value > 0
        """
    )
    result = project.run("test_mine.py")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*names 'layer 9', but the depths are*", "*1 failed, 4 passed*"])
