"""Studies from a user's own fixtures and functions, and the Markdown that a run gives. The cells are simulated."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from simulated import WORLDS, simulate

import cellclaims
from helpers import KEYS, ROOT, asked, deciding, edited, with_model
from processes import forked

MAKING = f"import sys\nsys.path.append({str(ROOT / 'benchmarks')!r})"
MAKING += """
import os
import numpy as np, pytest, cellclaims
from simulated import WORLDS, simulate

def make(checkpoint, **keys):
    cells = simulate(WORLDS["no_loss"], 600, seed=0)
    z = cells.obsm["X_z"]
    if checkpoint == os.environ.get("SPOILT"):
        z = z + np.random.default_rng(0).normal(0, 2 * z.std(0), z.shape)
    elif checkpoint == "early":
        z = z + np.random.default_rng(0).normal(0, 0.3 * z.std(0), z.shape)
    return cellclaims.Evidence(cells, embedding=z, label="label", **{"name": checkpoint, "gate": "worse"} | keys)
"""
FIXTURE = """
@pytest.fixture(scope="session", params=["early", "late"])
def evidence(request):
    return make(request.param)
"""
TESTS = '''
def test_shows_something(claim, evidence):
    """Its neighbours show some biology."""
    claim(evidence.figure("shown").above(-1))

def test_in_plain_pytest(evidence):
    assert evidence.figure("shown").above(-1).holds

def test_a_unit():
    assert sum([1, 2]) == 3
'''
GROUPS = 'groups={"A": ["A"], "B": ["B1", "B2"]}, proteins=["P1"]'


def run(*arguments):
    return forked("pytest", "--strict-markers", *arguments)


def read(pytester, name, file="findings.json"):
    text = (pytester.path / "reports" / name / file).read_text("utf-8")
    return json.loads(text) if file.endswith(".json") else text


def test_each_checkpoint_of_a_fixture_gets_its_own_report_and_gate(pytester, workers, monkeypatch):
    pytester.makepyfile(**{"tests/test_model": MAKING + FIXTURE + TESTS})
    run(*workers, "--claims-accept").assert_outcomes(passed=5)
    shown = {}
    for name in ("early", "late"):
        accepted = read(pytester, name, "accepted.json")
        assert [(own["claim"], own["variant"]) for own in accepted["claims"]] == [("shows_something", None)]
        assert "Its neighbours show some biology." in read(pytester, name, "report.md")
        shown[name] = accepted["claims"][0]["conditions"][0]["value"]
    assert shown["early"] != shown["late"]
    run(*workers, "--claims-check", "tests").assert_outcomes(passed=7)
    assert not read(pytester, "late")["partial"]

    monkeypatch.setenv("SPOILT", "late")
    result = run(*workers, "--claims-summary", "summary.md")
    result.assert_outcomes(passed=6, failed=1)
    result.stdout.fnmatch_lines(["FAILED cellclaims::gate?late?*"])
    early, late = (pytester.path / "summary.md").read_text("utf-8").split("## cellclaims: ")[1:]
    assert early.startswith("early\n\n**The gate passes.")
    assert re.match(r"(?s)late\n\n\*\*The gate fails.*Accepted against new.*biology shown.*\| worse \|", late)
    assert run("-k", "early").ret == 0
    assert run("-k", "a_unit").ret == 0
    assert "The gate fails" in read(pytester, "late", "report.md")


def test_plain_asserts_alone_are_gated_and_a_failure_prints_the_interval(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS")  # which turns off the rewriting of asserts
    pytester.makeconftest(MAKING + FIXTURE.replace('"early", ', ""))
    pytester.makepyfile("def test_half(evidence):\n    assert evidence.figure('shown').above(-1).holds")
    assert run("--claims-accept").ret == 0
    assert read(pytester, "late", "accepted.json")["scores"]
    monkeypatch.setenv("SPOILT", "late")
    assert run("--claims-check").ret == 1

    pytester.makepyfile("def test_half(evidence):\n    assert evidence.figure('shown').above(0.99).holds")
    run().stdout.re_match_lines([r".*refuted: shown -?0\.\d{3} \[-?0\.\d{3}, -?0\.\d{3}\]"])


def test_a_function_gives_the_shipped_claims_a_live_model_or_several(pytester, workers):
    pytester.makeconftest(
        f"{MAKING}\ndef claims_study():\n    return [make(name, {GROUPS}) for name in ('early', 'late')]"
    )
    pytester.makepyfile(
        "def test_own(claim, evidence, protein, pairs, study):\n"
        "    assert study is evidence.study and len(pairs['all'])\n"
        "    claim(evidence.overall('kept', protein, 'all').above(0))"
    )
    result = run(*workers, "-v", "-m", "loss_in_representation or own", "--claims-accept")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["*test_loss_in_representation?late-z-P1-all?*"])
    early, late = (read(pytester, name, "accepted.json")["claims"] for name in ("early", "late"))
    assert [own["claim"] for own in early] == [own["claim"] for own in late] == ["loss_in_representation", "own"]
    assert early != late


@pytest.mark.parametrize("fixture", ["evidence", "study", "pairs", "embeddings", "claim"])
def test_an_override_that_would_not_reach_the_gate_stops(project, fixture):
    project.pytester.makeconftest(f'{MAKING}\nclaims_study = "study.toml"\n@pytest.fixture\ndef {fixture}(): ...')
    result = project.run()
    assert result.ret == 4
    result.stderr.fnmatch_lines([f"*has a fixture '{fixture}', which would not reach*"])


def test_a_files_own_evidence_is_a_study_beside_the_named_one_unless_it_has_its_name(project):
    project.pytester.makepyfile(test_own=MAKING + FIXTURE + TESTS)
    assert project.run("-m", "shows_something or no_loss").ret == 0
    assert {own["claim"] for own in project.json()["claims"]} == {"no_loss"}
    assert {own["claim"] for own in read(project.pytester, "late")["claims"]} == {"shows_something"}

    project.pytester.makepyfile(test_own=MAKING + FIXTURE.replace("late", "simulated") + TESTS)
    result = project.run("-m", "shows_something")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*in place of the study that is named*"])


def test_two_models_under_one_name_break_the_run(pytester, workers):
    pytester.makepyfile(MAKING + FIXTURE.replace("request.param", "request.param, name='same'") + TESTS)
    result = run(*workers, "--claims-accept")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*'same' is not the same in every test and worker*"])
    assert not (pytester.path / "reports/same/accepted.json").exists()


def test_a_fixture_that_skips_or_breaks_never_passes_the_gate(pytester):
    pytester.makepyfile(MAKING + FIXTURE.replace("make(request.param)", "pytest.skip('no checkpoint')") + TESTS)
    assert run().ret == 0
    assert run("--claims-check").ret == 1
    pytester.makepyfile(MAKING + FIXTURE.replace("request.param", "request.param, batch='nowhere'") + TESTS)
    result = run("--claims-summary", "summary.md")
    assert result.ret == 2
    assert "nowhere" in (pytester.path / "summary.md").read_text("utf-8")


def test_a_fixtures_claim_takes_listed_proteins_and_is_told_to_list_them(pytester):
    claim = "def test_kept(claim, evidence, protein):\n    claim(evidence.overall('kept', protein, 'all').above(0))"
    source = MAKING + FIXTURE.replace("request.param", f"request.param, {GROUPS}")
    pytester.makepyfile(f"{source}\n@pytest.mark.over(protein=['P1'])\n{claim}")
    run().assert_outcomes(passed=2)
    pytester.makepyfile(f"{source}\n{claim}")
    run().stdout.fnmatch_lines(["*List them with @pytest.mark.over(protein=*"])


def test_another_projects_claim_and_evidence_are_left_alone(pytester):
    pytester.makepyfile(
        "import pytest\n@pytest.fixture\ndef claim(): return 5\n@pytest.fixture\ndef evidence(): return 6\n"
        "def test_insurance(claim, evidence): assert claim < evidence\n"
        "def test_broken(missing, claim): ..."
    )
    result = run()
    result.assert_outcomes(passed=1, errors=1)
    assert result.ret == 1
    assert not (pytester.path / "reports").exists()


def test_the_pairs_fixture_has_the_pairs_behind_the_shares(project, data):
    project.pytester.makepyfile("import numpy\ndef test_pairs(pairs, evidence): numpy.save('pairs', pairs['all'])")
    project.run("-k", "test_pairs")
    table = cellclaims.diagnose(project.path / "study.toml").budget_pairs
    assert data.obs_names.to_numpy()[np.load(project.path / "pairs.npy")].T.tolist() == [
        table["first"],
        table["second"],
    ]


def test_the_report_and_the_summary_have_a_grid_for_each_rule_and_junit_has_the_intervals(project):
    rules = "loss_in_head or loss_in_representation or mlp_beats_head"
    project.run("-m", rules, "--claims-accept")
    (summary := project.path / "summary.md").write_text("An earlier step's line.\n")
    assert project.run("-m", rules, "--claims-summary", summary, "--junitxml", "junit.xml").ret == 0

    text = summary.read_text("utf-8")
    places = [text.index(part) for part in ("An earlier", "The gate passes", "Accepted against new", "| depth | P1")]
    assert places == sorted(places)
    for page in (text, project.text("report.md")):
        for finding in project.json()["claims"]:
            grid = page.split(f"# {finding['claim']}, pair set {finding['pair_set']}")[1].split("\n#")[0]
            row = re.search(rf"(?m)^\| {finding['depth']} \|(.*)\|$", grid)[1].split("|")
            interval = "{value:.3f} [{low:.3f}, {high:.3f}]".format(**deciding(finding))
            assert f"{finding['verdict']} {interval}" in row[["P1", "P2"].index(finding["protein"])]

    cases = {case.get("name"): case for case in ElementTree.parse(project.path / "junit.xml").iter("testcase")}
    properties = {one.get("name"): one.get("value") for one in cases["test_loss_in_head[z-P1-all]"].iter("property")}
    assert properties["verdict"] == "supported"
    assert re.fullmatch(r"0\.\d+ \[0\.\d+, 0\.\d+\]", properties["overall(head)"])
    assert cases["gate"].find("failure") is None


@pytest.mark.parametrize("world", ["loss_in_head", "loss_at_layer_2", "no_loss"])
def test_a_loss_by_depth_follows_from_the_intervals_beside_it(world):
    evidence = cellclaims.Evidence(simulate(WORLDS[world], 900, 0), **KEYS)
    for finding in asked(evidence, "loss_in_representation"):
        about = finding.protein, finding.pair_set
        looks = [among for among in ("cells", "pairs") if not evidence.lost_by("z", *about, among).problem]
        so_far, at_z = ([evidence.lost_by(depth, *about, among) for among in looks] for depth in (finding.depth, "z"))
        falls = at_z if finding.depth == "z" else [evidence.fall_by(finding.depth, *about, among) for among in looks]
        is_lost = any(min(lost.low, fall.low) > 0.02 for lost, fall in zip(so_far, falls, strict=True))
        is_little = any(all(one.high < 0.1 and one.low <= 0.02 for one in looked) for looked in (so_far, at_z))
        expected = "supported" if is_lost and any(one.low > 0.02 for one in at_z) else "inconclusive"
        assert finding.verdict == ("refuted" if is_little else expected)


def test_estimates_and_conditions_print_their_intervals(data):
    kept = cellclaims.Evidence(data, **KEYS).overall("kept", "P1", "all")
    interval = f"overall(kept) {kept.value:.3f} [{kept.low:.3f}, {kept.high:.3f}]"
    assert repr(kept) == interval
    assert repr(kept.above(2)) == f"refuted: {interval} (overall(kept) is below 2)"
    assert [kept.above(bound).holds for bound in (-1, kept.value, 2, float("nan"))] == [True, False, False, False]
    assert kept.above(float("nan")).verdict == "not_evaluable"


def test_the_gate_allows_for_the_spread_of_a_models_seeds(project, data):
    """Here a training run's quality varies far more than the cells' own error."""
    z, rng = data.obsm["X_z"], np.random.default_rng(0)
    for name, size in {"a": 0, "b": 0.35, "c": 0.2, "d": 0.3, "e": 0.1, "unlucky": 0.4, "broken": 3}.items():
        data.obsm[name] = z + rng.normal(0, size * z.std(0), z.shape)

    def gate(places, *options):
        study = with_model(f'kind = "precomputed"\ndepths = {{ z = {json.dumps(places)} }}', edited())
        project.write(data, study.replace('name = "simulated"', 'name = "simulated"\ngate = "worse"'))
        return project.run("-m", "no_loss", *options).ret

    assert (gate("a", "--claims-accept"), gate("unlucky")) == (0, 1)
    assert (gate(list("abcde"), "--claims-accept"), gate("unlucky"), gate(list("edcba")), gate("broken")) == (
        0,
        0,
        0,
        1,
    )
    assert {
        len(score["by_seed"]) for score in project.json("accepted.json")["scores"] if score["figure"] != "head"
    } == {5}


def test_seeds_give_the_same_figures_in_a_claim_as_in_a_ranking(data):
    z = data.obsm["X_z"]
    seeds = [
        {"1": z[:, :3], "z": z + np.random.default_rng(seed).normal(0, z.std(0) / 2, z.shape)} for seed in range(3)
    ]
    ranked = cellclaims.rank(data, embeddings={"seeds": seeds, "z": z}, label="label").table.set_index("model")
    shown = cellclaims.Evidence(data, embedding=seeds, label="label").figure("shown")
    assert (shown.value, shown.low) == pytest.approx(tuple(ranked.loc["seeds", ["shown", "shown_low"]]))
    with pytest.raises(cellclaims.StudyError, match="one entry for each seed"):
        cellclaims.Evidence(data, embedding={"1": ["X_1"] * 2, "z": ["X_z"] * 3})


def test_seeds_that_collapse_cannot_hide_in_their_own_spread(data):
    z, rng = data.obsm["X_z"], np.random.default_rng(0)
    old, new = ([z + rng.normal(0, size * z.std(0), z.shape) for size in sizes] for sizes in ((0.1,) * 3, (0.1, 2, 2)))
    assert cellclaims.compare(data, old=old, new=new, label="label").verdict == "worse"


def test_every_study_of_a_test_is_gated_and_one_that_is_gone_is_missed(pytester, monkeypatch):
    source = MAKING + "".join(
        f"@pytest.fixture(scope='session')\ndef {fixture}(): return make('{name}')\n"
        for fixture, name in (("evidence", "early"), ("late", "late"))
    )
    test = "def test_both(claim, evidence, late):\n    claim(late.figure('shown').above(-1))"
    pytester.makepyfile(source + test)
    assert (run("--claims-accept").ret, run("--claims-check").ret) == (0, 0)
    monkeypatch.setenv("SPOILT", "late")
    run("--claims-check").stdout.fnmatch_lines(["FAILED cellclaims::gate?late?*"])

    pytester.makepyfile(source + test.replace(", late", "").replace("late.", "evidence."))
    result = run("--claims-check")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*'late' has accepted findings, but no test was given it*"])
