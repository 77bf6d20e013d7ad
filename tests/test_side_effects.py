"""What a call leaves behind: in the cache, and in the caller's process."""

import os
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from simulated import write_study
from threadpoolctl import threadpool_info

from cellclaims import Monitor, StudyError, diagnose
from cellclaims.cli import main
from cellclaims.engine import cache, files, scratch, trimming
from cellclaims.engine.runner import Runner
from cellclaims.engine.threads import map_in_threads, use_one_thread
from helpers import KEYS, wait_for, with_model


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def numbers(seed):
    return np.random.default_rng(seed).random(125_000)  # a megabyte


@pytest.mark.parametrize("is_file", [False, True])
def test_a_new_embedding_of_the_same_cells_adds_little(pbmc, own_cache, tmp_path, is_file):
    keys, sizes = pbmc.uns.pop("keys") | {"embedding": "X_z"}, []
    for noise in (0, 1):
        pbmc.obsm["X_z"] += noise * np.random.default_rng(0).normal(size=pbmc.obsm["X_z"].shape)
        pbmc.write_h5ad(path := tmp_path / f"{noise}.h5ad")
        diagnose(path if is_file else pbmc, **keys)
        sizes.append(size_of(own_cache))
    assert 0 < sizes[1] - sizes[0] < sizes[0] / 3


def test_the_least_recently_used_go_first_and_only_our_own_files(own_cache, monkeypatch):
    Runner().prepare(Runner().plan("Numbers", numbers, seed) for seed in range(5))
    foreign = [own_cache / folder / "thesis.txt" for folder in ("", "entries", "arrays")]
    for path in foreign:
        path.write_bytes(bytes(2_000_000))
    for path in own_cache.rglob("*"):
        os.utime(path, (1e9, 1e9))
    held = Runner().plan("Numbers", numbers, 4)
    assert all(job.is_done() for job in (held, Runner().plan("Numbers", numbers, 1)))
    monkeypatch.setenv("CELLCLAIMS_CACHE_GB", "0.0025")
    trimming.trim(time.time() + 1)
    assert [Runner().plan("Numbers", numbers, seed).is_done() for seed in range(5)] == [False, True, False, False, True]

    monkeypatch.setenv("CELLCLAIMS_CACHE_GB", "0")
    trimming.trim(time.time() - 60)
    assert Runner().plan("Numbers", numbers, 1).is_done()  # as the run itself used it
    trimming.trim(time.time() + 1)
    np.testing.assert_array_equal(held.result, numbers(4))  # as a process would that had it open
    cache.clear()
    assert sorted(path for path in own_cache.rglob("*") if path.is_file()) == sorted(foreign)


def test_a_call_keeps_the_cache_to_its_limit_even_while_another_trims_it(data, own_cache, monkeypatch):
    expected, done = diagnose(data, **KEYS).overall, threading.Event()
    monkeypatch.setenv("CELLCLAIMS_CACHE_GB", "0")
    before = size_of(own_cache)
    diagnose(data[:400].copy(), **KEYS)
    assert size_of(own_cache) < before

    def trim_twice():
        for _ in range(2):
            done.wait(0.3)
            trimming.trim(time.time())

    with ThreadPoolExecutor() as pool:
        pool.submit(trim_twice)
        assert diagnose(data, **KEYS).overall.equals(expected)
    monkeypatch.setenv("CELLCLAIMS_CACHE_GB", "plenty")
    with pytest.raises(StudyError, match="number of gigabytes"):
        diagnose(data, **KEYS)


def test_calls_that_overlap_leave_the_threads_and_warnings_as_they_were():
    def state():
        return [library["num_threads"] for library in threadpool_info()], torch.get_num_threads(), warnings.filters[:]

    def call(seconds):
        with use_one_thread():
            warnings.simplefilter("ignore")
            time.sleep(seconds)

    call(0)  # which loads its libraries
    before = state()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(call, 0.3)
        time.sleep(0.1)
        call(0.4)
        first.result()
    assert state() == before


def test_ctrl_c_stops_the_calls_of_other_threads():
    started, finished = [], []

    def work(number):
        started.append(number)
        if number:
            wait_for(lambda: len(started) == 2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(6000):
            time.sleep(0.01)
        finished.append(number)

    with pytest.raises(KeyboardInterrupt):
        map_in_threads(work, range(4), 2)
    assert (sorted(started), finished) == ([0, 1], [])


def test_ctrl_c_in_a_command_gives_no_traceback(data, tmp_path, capsys):
    (tmp_path / "model.py").write_text("import signal\ndef load(*given): signal.raise_signal(signal.SIGINT)")
    study = write_study(data, tmp_path, with_model('kind = "python"\npath = "model.py"'))
    assert main(["scan", str(study)]) == 130
    assert capsys.readouterr().err == "Interrupted. Finished work is kept.\n"


@pytest.mark.parametrize("is_file", [False, True])
def test_a_monitor_of_a_large_panel_needs_no_writable_cache(data, is_file, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "HELD_IN_MEMORY", 100)
    data.write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(tmp_path / "cells.h5ad"))  # no folder can be made there, even by root
    monitor = Monitor(tmp_path / "cells.h5ad" if is_file else data, label="label", scale="clr")
    assert monitor(data.obsm["X_z"], data.obsm["head"])["kept"] > 0


def test_on_windows_an_edit_that_keeps_size_and_times_is_noticed(own_cache, tmp_path, monkeypatch):
    """Windows is only pretended: st_ctime stands still, as a time of creation does."""
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(files.File, "_read_stamps", lambda file: {".": [3, 0, 0, 1]})
    keys = []
    for text in ("one", "two"):
        (tmp_path / "weights").write_text(text)
        keys.append(files.File(tmp_path / "weights").key)
    assert keys[0] != keys[1]


def test_on_windows_the_data_may_be_on_another_drive(data, tmp_path, monkeypatch, capsys):
    """Windows is only pretended: relpath refuses, as it does between two drives."""

    def refuse(*paths):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.chdir(tmp_path)
    data.write_h5ad("cells.h5ad")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", refuse)
        codes = main(["init", "cells.h5ad", "--atlas"]), main(["scan", "study.toml"])
    assert codes == (0, 0)
    assert f'path = "{tmp_path}/cells.h5ad"' in (tmp_path / "study.toml").read_text()
    assert f"Report: {tmp_path}/reports/cells/scan.html" in capsys.readouterr().out


def test_nested_maps_share_the_cores_and_never_exceed_them():
    running, most, both_inside = set(), [], threading.Barrier(2, timeout=60)

    def inner(number):
        running.add(number)
        most.append(len(running))
        if number in (10, 11):  # they meet only if the core of the finished outer item joins in
            both_inside.wait()
        time.sleep(0.01)
        running.remove(number)
        return -number

    found = map_in_threads(lambda numbers: map_in_threads(inner, numbers, 2), [range(10, 16), range(3)], 2)
    assert found == [[-number for number in range(10, 16)], [0, -1, -2]]
    assert max(most) == 2


def test_a_parallel_map_raises_the_error_of_its_first_item_that_fails():
    def fail(number):
        time.sleep(0.2 if number == 0 else 0)
        raise ValueError(number)

    with pytest.raises(ValueError, match="0"):
        map_in_threads(fail, range(5), 2)
