"""Selection, users' claims and messages, through pytest itself on a simulated study."""

import pandas as pd
import pytest

from helpers import OWN_HEAD, edited, with_model

HEAVY = """
import sys
def test_plain():
    assert not {"torch", "pydantic", "anndata", "cellclaims.evidence"} & set(sys.modules)
"""


@pytest.mark.parametrize("conftest", ["", 'claims_study = "nowhere.toml"'])
def test_the_plugin_is_inert_without_claims(conftest, pytester):
    pytester.makeconftest(conftest)
    pytester.makepyfile(test_plain=HEAVY)
    result = pytester.runpytest_subprocess("test_plain.py")
    result.assert_outcomes(passed=1)
    assert not (pytester.path / "reports").exists()


def test_selection_is_exact_and_changes_no_finding(project, data):
    data.obsm["adt"].columns = data.obsm["head"].columns = ["CD3", "CD335", *data.obsm["adt"].columns[2:]]
    project.write(data, edited(('["P1", "P2"]', '["CD3", "CD335"]')))
    assert project.run("-m", "loss_in_head").ret == 0
    whole = project.json()["claims"]
    result = project.run(
        "-v", "-m", "loss_in_head", "--protein", "CD3", "--depth", "1", "--depth", "z", "--pair-set", "all"
    )
    result.stdout.fnmatch_lines(
        ["*test_loss_in_head?1-CD3-all?*SUPPORTED*", "loss_in_head?z-CD3-all? supported: overall*"]
    )
    assert project.json()["claims"] == [own for own in whole if own["protein"] == "CD3" and own["depth"] in "1z"]
    assert "Partial run" in project.text("report.md")
    project.run("-m", "lookalike_specific and primary")
    assert set(pd.read_csv(project.reports / "details/measurements.csv")["readout"]) == {"linear"}
    project.run("-m", "primary")
    assert {own["depth"] for own in project.json()["claims"]} == {"z"}
    project.run("--protein", "CD33").stderr.fnmatch_lines(["*--protein names 'CD33'; the study has 'CD3', 'CD335'."])


SPY = """
from cellclaims.engine.runner import Call
claims_study, original = "study.toml", Call.__init__
def __init__(call, runner, label, *given):
    assert label != "Training the head"
    original(call, runner, label, *given)
Call.__init__ = __init__
"""


def test_without_a_head_none_is_trained_and_no_claim_on_it_is_collected(project, data, workers):
    project.write(data, edited((OWN_HEAD, ""), ('in = "X_in", 1 = "X_1", 2 = "X_2", ', "")))
    project.pytester.makeconftest(SPY)
    assert project.run(*workers).ret == 0
    assert not [own for own in project.json()["claims"] if "head" in own["claim"]]
    assert "stand-in that" not in project.text("report.md")
    assert "loss_in_head is not asked, as the study gives no predictions" in project.text("report.md")
    assert project.run("-m", "loss_in_head", "--protein", "P1", *workers).ret == 0
    assert [(own["protein"], own["verdict"]) for own in project.json()["claims"]] == [(None, "not_evaluable")]


def test_a_head_on_an_unknown_scale_has_a_share_and_no_gaps(project, data):
    project.write(data, edited(('"clr"', '"unknown"'), ('in = "X_in", 1 = "X_1", 2 = "X_2", ', "")))
    assert project.run().ret == 0
    verdicts = {own["claim"]: own["verdict"] for own in project.json()["claims"]}
    assert (verdicts["loss_in_head"], verdicts["mlp_beats_head"]) == ("refuted", "not_evaluable")


def test_a_wrong_study_gets_one_message(project, data, workers):
    project.write(data, edited(('["A"]', '["NK"]')))
    result = project.run(*workers)
    assert result.ret == 4
    assert list(filter(None, result.outlines + result.errlines)) == [
        "ERROR: Group 'A' names 'NK', which no cell has. Present: 'A', 'B1', 'B2', 'C'."
    ]


def test_a_fault_found_during_the_run_gets_one_message_and_a_report(project, data, workers):
    model = "class load:\n def __init__(*given): pass\n def embed(self, counts): return {'z': counts.toarray() * 0}"
    (project.path / "model.py").write_text(model)
    project.write(data, with_model('kind = "python"\npath = "model.py"'))
    result = project.run(*workers)
    assert result.ret == 2
    assert str(result.stdout).count("has collapsed") == 1
    assert "Traceback" not in str(result.stdout)
    assert "has collapsed" in project.text("report.md")


OWN_CLAIMS = '''
import pytest
from sklearn.ensemble import RandomForestRegressor

@pytest.mark.forest_wins
@pytest.mark.over(depth=["z"])
def test_forest_wins(claim, evidence, depth, protein, pair_set):
    """A forest beats the head."""
    claim(evidence.compare(RandomForestRegressor(10), "head", depth, protein, pair_set).is_better())

@pytest.mark.parametrize("floor", [0.5, 2])
def test_ordered(claim, evidence, pair_set, floor, pairs, embeddings):
    assert embeddings("z")[pairs[pair_set]].ndim == 3
    claim(evidence.order_rate("z", pair_set).above(floor))
'''


def test_a_users_claims_and_regressor_get_parameters_intervals_and_the_report(project, workers):
    project.pytester.makepyfile(test_own=OWN_CLAIMS)
    project.run(*workers, "--strict-markers", "test_own.py").assert_outcomes(passed=4)
    found = [(own["claim"], own["variant"], own["protein"], own["verdict"]) for own in project.json()["claims"]]
    assert found == [
        ("forest_wins", None, "P1", "supported"),
        ("forest_wins", None, "P2", "supported"),
        ("ordered", "0.5", None, "supported"),
        ("ordered", "2", None, "refuted"),
    ]
    assert "A forest beats the head." in project.text("report.md")
    assert "RandomForestRegressor(n_estimators=10)" in project.text("details/measurements.csv")


def test_run_works_from_any_folder_and_takes_the_studys_own_claims(project, monkeypatch, tmp_path_factory):
    project.pytester.makepyfile(test_own=OWN_CLAIMS)
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    (elsewhere / "test_unrelated.py").write_text("def test_unrelated(): assert False")
    project.cli("run", project.path / "study.toml", "-m", "ordered or no_loss").assert_outcomes(passed=4, deselected=78)
    (project.path / "conftest.py").unlink()
    assert project.cli("run", project.path / "study.toml", "-n", "2").ret == 0
    assert not project.json()["partial"]
    assert [path.name for path in elsewhere.iterdir()] == ["test_unrelated.py"]


def test_a_warm_run_loads_no_heavy_library(project):
    project.run()
    heavy = {"torch", "sklearn", "anndata", "pandas", "matplotlib", "scipy.stats"}
    check = f"def pytest_unconfigure():\n    print('loaded:', {heavy} & set(sys.modules))"
    project.pytester.makeconftest(f'import sys\nclaims_study = "study.toml"\n{check}')
    project.pytester.runpytest_subprocess().stdout.fnmatch_lines(["loaded: set()"])


def test_workers_show_progress(project, own_cache):
    eager = "from cellclaims.engine import progress\nprogress.QUIET_SECONDS = 0.01"
    project.pytester.makeconftest(f'{eager}\nclaims_study = "study.toml"')
    project.run("-n", "2", "-m", "loss_in_head").stderr.fnmatch_lines(["*cellclaims: *: * of * done after *"])
