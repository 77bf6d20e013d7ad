"""Runs that must not pass, and work that must not be lost. All on simulated cells."""

import csv
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from simulated import WORLDS, simulate, write_study

from cellclaims import Evidence, StudyError, diagnose
from cellclaims.engine import fingerprints, hardware, runner
from cellclaims.engine.runner import Runner
from cellclaims.evidence.readouts import pairs
from cellclaims.evidence.readouts.steps import fitting, nets
from cellclaims.judge import methods
from cellclaims.measure.levels import compute_components
from helpers import KEYS, edited, opened, with_model

MODEL = """
import importlib, sys
from pathlib import Path
HERE = Path(__file__).parent
{factor}
class load:
    def __init__(*given): pass
    def embed(self, counts): return {{"z": FACTOR * counts.toarray()}}
"""
HIDDEN = {
    "src/hidden_net.py": "sys.path.insert(0, str(HERE / 'src'))\nfrom hidden_net import FACTOR",
    "hidden_net.py": "FACTOR = importlib.import_module('hidden' + '_net').FACTOR",
    "best.ckpt": "FACTOR = int((HERE / 'best.ckpt').read_text().split()[-1])",
}
MINE = "def test_mine(claim, evidence, protein):\n    claim(evidence.share('kept', protein, 'all').above(0))"


@pytest.mark.parametrize("file", HIDDEN)
def test_a_python_model_is_known_by_what_it_does(file, data, tmp_path):
    found = []
    for folder, factor in (("one", 1), ("one", 2), ("other", 3)):
        (tmp_path / folder / "src").mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "model.py").write_text(MODEL.format(factor=HIDDEN[file]))
        (tmp_path / folder / file).write_text(f"FACTOR = {factor}")
        found.append(opened(data, tmp_path / folder, with_model('kind = "python"\npath = "model.py"')).embedding("z"))
    np.testing.assert_array_equal(found, [factor * data.X.toarray() for factor in (1, 2, 3)])


def test_another_library_or_device_changes_the_keys_of_what_it_can_change(monkeypatch):
    def keys():
        fingerprints.digest_source.cache_clear()
        fingerprints._digest_folder.cache_clear()
        steps = nets.train_mlp, fitting.fit_linear, compute_components
        return np.array([Runner().plan("", step, 1, 2, 3).key for step in steps])

    before, version = keys(), fingerprints._find_version
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "_find_version", lambda name: "99" if name == "torch" else version(name))
        assert (keys() != before).all()
        patch.setattr(fingerprints, "_find_version", lambda name: "99" if name == "matplotlib" else version(name))
        assert (keys() == before)[2]
    assert (keys() == before).all()
    assert None not in (version("scikit-learn"), version("torch"), version("transformers"))
    monkeypatch.setenv("CELLCLAIMS_DEVICE", "cuda")
    assert (keys() != before).tolist() == [True, False, False]


@pytest.mark.parametrize(
    "named", [["blood", "marrow"], [], ["--study=blood/study.toml", "--study=marrow/study.toml"]], ids=str
)
def test_each_of_two_studies_is_run_and_gated(named, project, data):
    (project.path / "conftest.py").unlink()
    for name in ("blood", "marrow"):
        write_study(data, project.path / name)
        (project.path / name / "conftest.py").write_text('claims_study = "study.toml"')
        assert project.run(name, "-m", "loss_in_head", "--claims-accept").ret == 0
    write_study(simulate(WORLDS["no_loss"], 600, 0), project.path / "blood")
    assert project.run(*named, "-m", "loss_in_head", "--claims-check", "--junitxml=junit.xml").ret == 1
    reports = [(project.path / name / "reports/simulated/report.md").read_text() for name in ("blood", "marrow")]
    assert ["The gate fails" in reports[0], "The gate passes" in reports[1]] == [True, True]
    assert [suite.get("failures") for suite in ElementTree.parse(project.path / "junit.xml").getroot()] == ["1", "0"]


def test_a_folder_without_a_study_runs_beside_one_that_has_a_study_further_down(project, data):
    (project.path / "conftest.py").unlink()
    write_study(data, project.path / "studies/blood")
    (project.path / "studies/blood/conftest.py").write_text('claims_study = "study.toml"')
    (project.path / "units").mkdir()
    (project.path / "units/test_unit.py").write_text("def test_unit(): assert 1 + 1 == 2")
    result = project.run("studies", "units", "-k", "loss_in_head or unit", "--claims-check", "-v")
    result.stdout.fnmatch_lines(["*test_unit PASSED*", "Nothing is accepted yet*"])
    assert result.ret == 1


OWN_KIND_OF_TEST = """
import pytest

claims_study = "study.toml"

class Check(pytest.Item):
    def runtest(self):
        assert self.path.read_text() == "fine"

class Checks(pytest.File):
    def collect(self):
        yield Check.from_parent(self, name="is_fine")

def pytest_collect_file(parent, file_path):
    if file_path.suffix == ".check":
        return Checks.from_parent(parent, path=file_path)
"""


def test_another_plugins_kind_of_test_runs_beside_the_claims(project):
    (project.path / "conftest.py").write_text(OWN_KIND_OF_TEST)
    (project.path / "one.check").write_text("fine")
    result = project.run("-k", "loss_in_head or is_fine", "-v")
    result.stdout.fnmatch_lines(["*is_fine PASSED*", "Claims: *"])
    assert result.ret == 0


def test_a_deleted_claim_fails_every_selection_that_would_have_had_it(project):
    assert project.run("-m", "loss_in_head", "--claims-strict").ret == 1  # nothing is accepted
    project.pytester.makepyfile(test_mine=MINE)
    assert project.run("-m", "mine or loss_in_head", "--claims-accept").ret == 0
    (project.path / "test_mine.py").unlink()
    for selection in (
        ["-m", "mine"],
        ["-m", "mine or loss_in_head", "-n", "1"],
        ["-k", "P1 and not no_loss and (mine or loss_in_head)"],
        ["--lf", "-k", "mine"],
        ["-m", "not(primary or loss_in_head) and slow(level=2) or mine"],
    ):
        result = project.run(*selection)
        assert (result.ret, "mine[P1] disappeared" in result.stdout.str()) == (1, True), selection
    assert project.run("-m", "loss_in_head").ret == project.run("-k", "loss_in_head").ret == 0


def test_nothing_is_accepted_if_the_report_cannot_be_written(project):
    assert project.run("-m", "loss_in_head", "--protein", "P1", "--claims-accept").ret == 0
    before = project.text("accepted.json")
    (project.reports / "details/claims.md").unlink()
    (project.reports / "details/claims.md").mkdir()
    assert project.run("-m", "loss_in_head", "--claims-accept").ret == 2
    assert project.text("accepted.json") == before
    assert "The last run broke" in project.text("report.md")


MEETING = """
import pathlib, time
claims_study = "study.toml"
def pytest_collection_finish(session):  # both have read accepted.json by now
    pathlib.Path(f"here {session.config.option.protein[0]}").touch()
    for _ in range(3000):
        if len(list(pathlib.Path().glob("here *"))) == 2: break
        time.sleep(0.1)
"""


def test_two_partial_accepts_at_once_are_both_kept(project):
    project.pytester.makeconftest(MEETING)
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(
            lambda name: project.run("-m", "loss_in_head", "--protein", name, "--claims-accept"), ["P1", "P2"]
        )
        assert [run.ret for run in runs] == [0, 0]
    assert {claim["protein"] for claim in project.json("accepted.json")["claims"]} == {"P1", "P2"}


@pytest.mark.parametrize("fault", [('["A"]', '["NK"]'), ("[head]", "[head")], ids=["a wrong label", "broken TOML"])
def test_a_refused_study_leaves_no_old_pass_behind(fault, project, data):
    project.run("-m", "loss_in_head", "--claims-accept")
    project.run("-m", "loss_in_head")
    assert re.search(r"Run on \d{4}-\d\d-\d\d .*The gate passes", project.text("report.md"))
    assert project.cli("compare", "study.toml", "study.toml").ret == 0
    project.write(data, edited(fault))
    assert (project.run().ret, project.cli("compare", "study.toml", "study.toml").ret) == (4, 2)
    for name in ("report.md", "report.html", "comparison.md"):
        assert re.search(r"It broke on \d{4}-\d\d-\d\d", project.text(name))
        assert not re.search("passes|not worse", project.text(name))
    assert "proteins" not in project.json("comparison.json")


MANY_READS = """
import resource, numpy as np
from cellclaims.engine import entries
from cellclaims.engine.runner import Runner
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
entries.MAPPED_ABOVE, entries.RECENT_BYTES = 1000, 24 * 8000
def filled(value):
    return np.full(1000, value, float)
jobs = [Runner().plan("Filling", filled, value) for value in range(150)]
assert [job.result[0] for job in jobs + jobs] == [*range(150)] * 2
"""


def test_descriptors_do_not_grow_with_reads(tmp_path):
    (tmp_path / "reads.py").write_text(MANY_READS)
    subprocess.run([sys.executable, tmp_path / "reads.py"], check=True)


def zeros(count):
    return np.zeros(count)


def test_only_a_failed_checksum_deletes_an_entry(own_cache, monkeypatch):
    def exhausted(*arguments, **keywords):
        raise OSError(24, "Too many open files")

    Runner().prepare([job := Runner().plan("Zeros", zeros, 50_000)])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Too many open files"):
        patch.setattr("numpy.fromfile", exhausted)
        _ = job.result
    assert (own_cache / "entries" / job.key).exists()


def test_very_many_pairs_are_thinned_or_refused(data, monkeypatch):
    monkeypatch.setattr(methods.Calibrated, "most_pairs", 500)
    assert len(Evidence(data, **KEYS, neighbours=1000).pairs()) == 500
    monkeypatch.setattr(pairs, "BYTES_A_PAIR", 10**12)
    with pytest.raises(StudyError, match=r"look-alike pairs takes about.*Lower pairs\.neighbours"):
        Evidence(data, **KEYS, neighbours=1000, method="published").skill("linear", "z", "P1", "all")


def test_a_lone_carriage_return_stays_in_its_field(data, tmp_path):
    data.obs["donor"] = data.obs["donor"].astype(str) + "\r=1+1"
    diagnose(data, **KEYS).write(tmp_path)
    with (tmp_path / "details/budget_pairs.csv").open(newline="") as file:
        assert {row["donor"] for row in csv.DictReader(file)} == {f"d{n}\r=1+1" for n in (1, 2, 3)}


def test_on_mps_torch_jobs_run_one_at_a_time_and_its_own_cache_call_is_used(monkeypatch):
    """The device is only pretended, so this checks our calls and nothing of a Mac."""
    calls = []
    monkeypatch.setenv("CELLCLAIMS_DEVICE", "mps")
    monkeypatch.setattr(
        runner, "_compute_cooperatively", lambda left, threads: calls.append(([job.label for job in left], threads))
    )
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: calls.append("emptied"))
    Runner().prepare(
        [Runner().plan("net", nets.train_mlp, 1, 2, 3), Runner().plan("ridge", fitting.fit_linear, 1, 2, 3)]
    )
    assert calls[:2] == [(["net"], 1), "emptied"]


def test_on_cuda_attention_never_takes_cudnn(monkeypatch):
    monkeypatch.setenv("CELLCLAIMS_DEVICE", "cuda")
    with hardware.restrict_attention_kernels():
        assert (torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cuda.flash_sdp_enabled()) == (False, True)
    assert torch.backends.cuda.cudnn_sdp_enabled()
