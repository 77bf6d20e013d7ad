"""No call or command deletes, overwrites or changes what is the user's. The cells are simulated."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import joblib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import WORLDS, simulate

import cellclaims
from cellclaims import StudyError
from cellclaims.cli import main
from helpers import KEYS

ATLAS = {"label": "label", "condition": "site"}
KINDS = ["report", "ranking", "scan", "comparison"]
LIKELY_NAMES = [
    *("figures/figure_1.png", "figure_S3.png", "figures/figure_genes_mine.svg", "figures/figure_map.png"),
    *("measurements.csv", "details/measurements.csv", "cells.csv", "conditions.csv", "by_label.csv", "tables.md"),
    *("report.md", "ranking.csv", "ranking_curve.svg", "scan.html", "scan_heatmap.png", "comparison.json"),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    cells = simulate(WORLDS["loss_in_head"], 600, seed=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELLCLAIMS_CACHE", str(tmp_path_factory.mktemp("cache")))
        return {
            "report": cellclaims.diagnose(cells, embedding="X_z", **ATLAS),
            "report of two groups": cellclaims.diagnose(cells, **KEYS),
            "ranking": cellclaims.rank(cells, embeddings=["X_1", "X_z"], **ATLAS),
            "scan": cellclaims.scan(cells, embedding="X_z", label="label"),
            "comparison": cellclaims.compare(cells, old="X_1", new="X_z", **ATLAS),
        }


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(path, content=b"mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@settings(max_examples=60)
@given(steps=st.lists(st.sampled_from([*KINDS, "report of two groups"] * 3 + LIKELY_NAMES), max_size=8))
def test_whatever_is_written_in_any_order_the_users_files_stay(results, steps):
    with tempfile.TemporaryDirectory() as name:
        folder, own = Path(name), set()
        for step in steps:
            before = contents(folder)
            if step not in results:
                put(folder / step)
                own.add(step)
                continue
            try:
                results[step].write(folder)
            except StudyError:
                assert contents(folder) == before
            assert all((folder / name).read_bytes() == b"mine" for name in own)


def test_a_report_replaces_its_own_last_run_beside_the_users_files(results, tmp_path):
    put(tmp_path / "figures/figure_1.png")
    put(tmp_path / "measurements.csv")
    results["report"].write(tmp_path)
    results["scan"].write(tmp_path)
    put(tmp_path / "figures/figure_labels_all.svg")  # edited for a paper, and no part of the next report
    results["report of two groups"].write(tmp_path)
    found = contents(tmp_path)
    assert [found[name] for name in ("figures/figure_1.png", "measurements.csv", "figures/figure_labels_all.svg")] == [
        b"mine"
    ] * 3
    assert "scan.csv" in found
    assert not {"conditions.csv", "figures/figure_labels_all.png"} & found.keys()


def test_a_file_where_a_subfolder_belongs_stops_the_report_before_any_of_it_is_written(results, tmp_path):
    put(tmp_path / "figures")
    with pytest.raises(StudyError, match="would replace 'figures'"):
        results["report"].write(tmp_path)
    assert contents(tmp_path) == {"figures": b"mine"}


def test_a_diagnosis_does_not_replace_a_rankings_tables(results, tmp_path):
    results["ranking"].write(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(StudyError, match=r"would replace 'by_label\.csv', 'conditions\.csv'"):
        results["report"].write(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_without_its_list_as_in_0_4_0_is_rewritten_unless_it_was_edited(results, kind, tmp_path):
    results[kind].write(tmp_path)
    (tmp_path / f".{kind}.sha256").unlink()
    put(tmp_path / "figures/figure_1.png")
    put(page := tmp_path / f"{kind}.md", b"as an earlier release had it")
    os.utime(page, (time.time() + 60,) * 2)
    with pytest.raises(StudyError, match=f"{kind}.md"):
        results[kind].write(tmp_path)
    os.utime(page, (time.time() - 60,) * 2)
    results[kind].write(tmp_path)
    assert b"earlier release" not in page.read_bytes()
    assert (tmp_path / "figures/figure_1.png").exists()


def test_a_list_has_no_say_outside_its_folder(results, tmp_path):
    results["comparison"].write(tmp_path / "one")
    listed = (tmp_path / "one/.comparison.sha256").read_text()
    put(tmp_path / "other/.scan.sha256", listed.replace("  ", "  ../one/").encode())
    results["scan"].write(tmp_path / "other")
    assert (tmp_path / "one/comparison.md").exists()


def test_no_command_puts_a_notice_over_the_users_page(project):
    pages = [project.reports / name for name in ("report.md", "scan.md", "comparison.md", "ranking.md")]
    for page in pages:
        put(page)
    assert project.run("-m", "no_loss").ret == 4
    assert project.cli("scan", "study.toml").ret == 2
    assert project.cli("compare", "study.toml", "study.toml").ret == 2
    assert project.cli("rank", "study.toml", "missing.toml", "--out", project.reports).ret == 2
    assert contents(project.reports) == {page.name: b"mine" for page in pages}


def test_no_call_changes_the_users_cells_or_arrays(data):
    def state():
        return joblib.hash([data.X, data.obs, data.var, dict(data.obsm), data.layers["logs"], z, z.flags.writeable])

    data.layers["logs"], z = data.X.log1p(), data.obsm["X_z"].copy()
    before = state()
    cellclaims.diagnose(data, **KEYS | {"embedding": z})
    cellclaims.rank(data, embeddings={"given": z, "PCA": {"kind": "pca", "components": 5}}, **ATLAS)
    cellclaims.scan(data, embedding=z, label="label", counts="layers/logs")
    cellclaims.Monitor(data, label="label")(z)
    assert state() == before


@pytest.mark.parametrize("before", ["", "# Unit test / coverage reports\r\n.coverage"], ids=["none", "GitHub's"])
def test_init_ignores_our_outputs_but_accepted_json_and_nothing_else(before, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    data.write_h5ad("cells.h5ad")
    put(tmp_path / ".gitignore", before.encode())
    assert main(["init", "cells.h5ad", "--atlas"]) == 0
    ours = ["reports/cells/cells.csv", "reports/cells/details/pairs.csv", "reports/ranking/ranking.csv"]
    others = ["reports/cells/accepted.json", "reports/figures/mine.png", "docs/reports/cells/plan.md"]
    assert subprocess.check_output(["git", "check-ignore", *ours, *others], text=True).split() == ours
    assert (tmp_path / ".gitignore").read_bytes().startswith(before.encode())
