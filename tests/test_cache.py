"""The cache under edits, damage, crashes and a full disk."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cellclaims import Evidence, StudyError
from cellclaims.engine import cache, entries, machine, runner
from cellclaims.engine.runner import Runner
from helpers import KEYS, OWN_HEAD, edited, opened, wait_for, with_model

LOGGING_MODEL = """
import os, time
from pathlib import Path
import numpy as np

class Model:
    def embed(self, counts):
        if counts.shape[0] > 8:
            with open(Path(__file__).with_name("calls"), "a") as log:
                print(os.getpid(), counts.sum(), file=log)
            time.sleep(float(os.environ.get("SHARD_SECONDS", 0)))
        return {"in": counts.toarray(), "out": np.log1p(counts.toarray())}

def load(genes, weights):
    return Model()
"""


def calls(project):
    path = project.path / "calls"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def logged(project, data, own_cache):
    """A project whose model notes each shard that it embeds. There are five."""
    project.write(data, with_model('kind = "python"\npath = "model.py"\nreads = []'))
    (project.path / "model.py").write_text(LOGGING_MODEL)
    return project


def squares(count):
    return {"values": np.arange(count) ** 2, "count": count}


def stored(root):
    return {path.name for path in (root / "entries").iterdir()}


def flip(path):
    content = bytearray(path.read_bytes())
    content[-80] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("count", "folder"),
    [(100, "entries"), (10_000, "entries"), (10_000, "arrays"), (entries.MAPPED_ABOVE // 4, "arrays")],
)
@pytest.mark.parametrize("damage", [flip, Path.unlink, lambda path: os.truncate(path, 40)])
def test_a_damaged_entry_is_computed_again(count, folder, damage, own_cache):
    Runner().prepare([Runner().plan("Squares", squares, count)])
    damage(*(own_cache / folder).iterdir())
    np.testing.assert_array_equal(Runner().plan("Squares", squares, count).result["values"], np.arange(count) ** 2)


def test_a_full_disk_is_named_and_leaves_no_entry(data, own_cache, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        with pytest.raises(StudyError, match=r"No space left on device.*CELLCLAIMS_CACHE"):
            Evidence(data, **KEYS)
    assert not [path for path in own_cache.rglob("*") if path.is_file() and path.stat().st_size]
    np.testing.assert_array_equal(Evidence(data, **KEYS).embedding("z"), data.obsm["X_z"])


def test_no_wait_without_end_and_no_need_for_locks(own_cache, monkeypatch):
    monkeypatch.setattr(runner, "LOCK_TIMEOUT", 0.1)
    with cache.lock((job := Runner().plan("Squares", squares, 5)).key, 0):
        assert not job.compute(patience=0)
        assert job.result["count"] == 5

    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert Runner().plan("Squares", squares, 6).result["count"] == 6


def test_a_file_overwritten_in_place_is_noticed_even_with_its_old_time(logged, data, monkeypatch):
    def overwrite(text):
        stamp = path.stat()
        time.sleep(0.02)
        path.write_text(text)
        os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    monkeypatch.setattr("cellclaims.engine.files.SETTLED_NS", 0)
    logged.write(data, with_model('kind = "python"\npath = "model.py"\nweights = "best.pt"\nreads = []'))
    (path := logged.path / "best.pt").write_text("one")
    Evidence(logged.path / "study.toml").embedding("z")
    overwrite("two")
    Evidence(logged.path / "study.toml").embedding("z")
    assert len(calls(logged)) == 10
    overwrite("six")
    evidence = Evidence(logged.path / "study.toml")
    overwrite("ten")
    with pytest.raises(StudyError, match="changed during the run"):
        evidence.embedding("z")


def test_only_what_changed_is_computed_again(own_cache, data, tmp_path):
    def skill(folder, *changes):
        return opened(data, tmp_path / folder, edited(*changes)).skill("linear", "z", "P1", "all").value

    first, before = skill("a"), stored(own_cache)
    assert skill("moved", ("[head]", "[thresholds]\ngap_margin = 0.1\n[head]")) == first
    assert stored(own_cache) == before
    data.obsm["X_z"][:, -2] = 0
    assert skill("a") < first - 0.3


def test_a_claim_fits_only_what_its_family_needs(own_cache, data, tmp_path, computed):
    evidence = opened(data, tmp_path)
    evidence.compare("linear", "head", "z", "P1", "all")
    assert (computed.count("Fitting ridge"), computed.count("Training MLPs")) == (1, 0)
    evidence.compare("linear", "head", "1", "P1", "all")
    assert (computed.count("Fitting ridge"), computed.count("Training MLPs")) == (4, 0)


def test_other_groups_refit_no_readout_and_search_no_neighbours_again(own_cache, data, tmp_path, computed):
    def ask(*changes):
        evidence = opened(data, tmp_path, edited((OWN_HEAD, "[probes]\nseeds = 2"), *changes))
        return [evidence.skill(name, "z", "P1", "all").value for name in ("linear", "mlp", "head", "knn_std")]

    costly = {"Fitting ridge", "Training MLPs", "Training the head", "Fitting kNN", "Finding neighbours"}
    before = ask()
    assert costly <= set(computed)
    computed.clear()
    assert ask(('["B1", "B2"]', '["B1"]')) != before
    assert not costly & set(computed)
    ask(('"P1", "P2"', '"P1"'))
    assert not {"Training the head", "Finding neighbours"} & set(computed)


def test_a_new_key_in_the_study_embeds_nothing_again(logged, data):
    Evidence(logged.path / "study.toml").embedding("z")
    study = with_model('kind = "python"\npath = "model.py"\nreads = []')
    logged.write(data, f"seed = 3\n{study}[pairs]\nneighbours = 5")
    Evidence(logged.path / "study.toml").embedding("z")
    assert len(calls(logged)) == 5


def test_a_users_model_is_known_by_the_modules_that_it_imports_too(logged):
    (logged.path / "model.py").write_text(f"import own_layers\n{LOGGING_MODEL}")
    (logged.path / "own_layers.py").write_text("from own_blocks import WIDTH")
    for width, shards in ((1, 5), (1, 5), (2, 10)):
        (logged.path / "own_blocks.py").write_text(f"WIDTH = {width}")
        Evidence(logged.path / "study.toml").embedding("z")
        assert len(calls(logged)) == shards


def test_two_models_with_modules_of_one_name_each_run_their_own(data, tmp_path):
    found = []
    for name, factor in (("old", 1), ("new", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "own_net.py").write_text(f"FACTOR = {factor}")
        model = LOGGING_MODEL.replace('"in": ', '"in": own_net.FACTOR * ')
        (tmp_path / name / "model.py").write_text(f"import own_net\n{model}")
        found.append(opened(data, tmp_path / name, with_model('kind = "python"\npath = "model.py"')).embedding("in"))
    np.testing.assert_array_equal(found[1], 2 * found[0])


def test_a_folder_is_known_by_what_its_links_lead_to(logged, data):
    logged.write(data, with_model('kind = "python"\npath = "model.py"\nreads = ["folder"]'))
    for name, shards in (("a", 5), ("b", 10)):
        (logged.path / name).mkdir()
        (logged.path / name / "weights").write_text(name)
        (link := logged.path / "folder/best").parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(logged.path / name)
        for _ in range(2):
            Evidence(logged.path / "study.toml").embedding("z")
            assert len(calls(logged)) == shards


ONE_CELL_FROM_A_FILE = """
import pathlib, h5py
class load:
    def __init__(*given): pass
    def embed(self, counts):
        with h5py.File(pathlib.Path(__file__).with_name("factor.h5")) as file:  # which Python's open() never sees
            is_first = counts.sum(1) == {total}
            return {{"z": counts.toarray() * (1 + is_first[:, None] * file["factor"][()])}}
"""


@pytest.mark.parametrize("reads", ["", 'reads = ["factor.h5"]'], ids=["unlisted", "listed"])
def test_a_change_in_one_cell_by_a_file_that_the_model_reads_is_never_hidden_by_the_cache(reads, data, tmp_path):
    totals = np.ravel(data.X.sum(1))
    (tmp_path / "model.py").write_text(ONE_CELL_FROM_A_FILE.format(total=totals.max()))
    for factor in (0, 1):
        with h5py.File(tmp_path / "factor.h5", "w") as file:
            file["factor"] = factor
        z = opened(data, tmp_path, with_model(f'kind = "python"\npath = "model.py"\n{reads}')).embedding("z")
        assert z[totals.argmax()].sum() == (1 + factor) * totals.max()


def test_a_model_that_is_not_reused_still_runs_once_for_all_workers(logged, data):
    logged.write(data, with_model('kind = "python"\npath = "model.py"'))
    assert logged.run("-n", "2", "-m", "no_loss").ret == 0
    assert len(calls(logged)) == 5


FACTOR = {"now": 1}


def scaled(features):
    return FACTOR["now"] * features


def test_a_regressor_with_the_users_own_code_is_fitted_afresh_in_each_run(data, monkeypatch):
    regressor, skills = make_pipeline(FunctionTransformer(scaled), Ridge()), []
    for factor in (1, 0):
        monkeypatch.setitem(FACTOR, "now", factor)
        skills.append(Evidence(data, **KEYS).skill(regressor, "z", "P1", "all").value)
    assert skills[0] > 0.5
    assert skills[1] == pytest.approx(0, abs=1e-6)


def test_a_regressor_is_fitted_again_only_with_other_parameters(data, own_cache):
    entries_after = []
    for alpha in (1, 1, 2):
        Evidence(data, **KEYS).skill(Ridge(alpha), "z", "P1", "all")
        entries_after.append(stored(own_cache))
    assert entries_after[0] == entries_after[1] < entries_after[2]


def test_results_do_not_depend_on_workers_and_each_shard_is_embedded_once(logged, monkeypatch, tmp_path_factory):
    assert logged.run("-n", "3", "-m", "primary").ret == 0
    assert len(calls(logged)) == len({total for _, total in calls(logged)}) == 5
    parallel = logged.text("findings.json"), logged.text("details/measurements.csv")
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(tmp_path_factory.mktemp("second")))
    assert logged.run("-m", "primary").ret == 0
    assert (logged.text("findings.json"), logged.text("details/measurements.csv")) == parallel


def test_kill_9_loses_only_the_shards_in_flight(logged, monkeypatch, tmp_path_factory):
    command = [sys.executable, "-m", "pytest", "-m", "no_loss", "-n", "1"]
    with subprocess.Popen(command, env=os.environ | {"SHARD_SECONDS": "1"}, start_new_session=True) as run:
        wait_for(lambda: len(calls(logged)) >= 4)
        os.killpg(run.pid, signal.SIGKILL)
    assert logged.run("-m", "no_loss").ret == 0
    assert 5 <= len(calls(logged)) <= 5 + machine.count_usable_cores()
    resumed = logged.json()["claims"]
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(tmp_path_factory.mktemp("second")))
    logged.run("-m", "no_loss")
    assert logged.json()["claims"] == resumed


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_findings(logged, monkeypatch, tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 3, "threads_per_worker": 1, "dashboard_address": None, "env": {"SHARD_SECONDS": "1"}}
    with distributed.LocalCluster(host="127.0.0.1", **settings) as cluster, distributed.Client(cluster) as client:
        pids = set(client.run(os.getpid).values())
        command = [sys.executable, "-m", "pytest", "-m", "primary", f"--claims-scheduler={cluster.scheduler_address}"]
        with subprocess.Popen(command) as run:
            wait_for(lambda: calls(logged))
            victim = int(calls(logged)[0][0])
            assert victim in pids
            os.kill(victim, signal.SIGKILL)
        assert run.returncode == 0
        assert {int(pid) for pid, _ in calls(logged)} <= pids | set(client.run(os.getpid).values())
    on_cluster = logged.text("findings.json").split('"claims"')[1]
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(tmp_path_factory.mktemp("second")))
    logged.run("-m", "primary")
    assert logged.text("findings.json").split('"claims"')[1] == on_cluster


def test_one_process_at_a_time_has_the_model_on_a_gpu(logged, monkeypatch):
    """The GPU is only pretended, so this checks the locking and nothing of the device."""
    logged.pytester.makeconftest(
        """
        from cellclaims.engine import runner
        claims_study = "study.toml"
        runner.uses_gpu = lambda: True
        """
    )
    monkeypatch.setenv("SHARD_SECONDS", "0.5")
    assert logged.run("-n", "2", "-m", "no_loss").ret == 0
    assert len({pid for pid, _ in calls(logged)}) == 1


def test_the_cache_can_be_seen_and_cleared(own_cache, project):
    Evidence(project.path / "study.toml")
    (own_cache.parent / "mine.txt").write_text("kept")
    project.cli("cache").stdout.re_match_lines([r".*cellclaims: 0\.[1-9] MB.*"])
    assert project.cli("cache", "--clear").ret == 0
    assert [path.name for path in own_cache.parent.rglob("*") if path.is_file()] == ["mine.txt"]


def test_workers_respect_memory_limits(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "membership").write_text("0::/job/step\n")
    assert machine.measure_usable_memory(tmp_path, tmp_path / "membership") == 1000
    monkeypatch.setattr(machine, "count_usable_cores", lambda: 64)
    monkeypatch.setattr(machine, "measure_usable_memory", lambda: 10 << 30)
    assert machine.count_workers() == 3


@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_workers_respect_cpu_affinity(project):
    core = str(min(os.sched_getaffinity(0)))
    project.pytester.makepyfile(test_other="def test_other(): pass")
    result = project.pytester.run("taskset", "-c", core, sys.executable, "-m", "pytest", "-n", "auto", "-m", "no_loss")
    result.stdout.fnmatch_lines(["created: 1/1 worker"])


@pytest.mark.parametrize(("cores", "has_other_tests", "workers"), [(2, False, 0), (2, True, 2), (8, False, 8)])
def test_claims_alone_start_no_workers_on_a_small_machine(project, monkeypatch, cores, has_other_tests, workers):
    monkeypatch.setattr(machine, "count_workers", lambda: cores)
    project.pytester.makepyfile(test_mine="def test_mine(claim, evidence): pass")
    if has_other_tests:
        project.pytester.makepyfile(test_other="def test_other(): pass")
    config = project.pytester.parseconfig()
    assert config.hook.pytest_xdist_auto_num_workers(config=config) == workers


def test_a_file_that_changed_on_its_server_is_fetched_again_and_the_last_copy_serves_offline(data, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def cells_read():
        return len(Evidence(f"http://127.0.0.1:{server.server_port}/cells.h5ad", **KEYS).embedding("z"))

    for size in (600, 500):
        data[:size].copy().write_h5ad(tmp_path / "cells.h5ad")
        assert cells_read() == size
    server.shutdown()
    server.server_close()
    assert cells_read() == 500
