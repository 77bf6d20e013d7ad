"""The manual's commands and code, run in order in one user's folder, on simulated cells."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from cellclaims.study import schema
from helpers import PAGES, ROOT, blocks, deciding, inspected
from processes import forked


def test_the_manual_from_a_file_to_a_gated_checkpoint(data, tmp_path):
    def shell(command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "step.md"}
        return subprocess.check_output(["bash", "-ec", command], cwd=tmp_path, env=environment, text=True)

    def follow(page):
        for name, code in blocks(page, "python"):
            (tmp_path / name).write_text(code)
        return "".join(shell(command) for _, command in blocks(page, "sh"))

    del data.obsm["X_1"], data.obsm["X_2"]
    data[:240].copy().write_h5ad(tmp_path / "cells.h5ad")
    assert "Claims: " in follow("your-data")
    assert "forest_beats_head[z-" in follow("claims")
    assert re.search("(?s)encoder.*gap_ratio", shell("python notebook.py"))
    assert "Wrote embeddings.h5ad" in follow("models")
    study = (tmp_path / "study.toml").read_text()
    (tmp_path / "old.toml").write_text(study[: study.index("[model]")] + blocks("models", "toml")[0][1])
    gated = follow("ci")
    assert "The gate passes" in gated
    assert "NEW is " in gated
    shell(re.search(r"run: (pytest .*)", blocks("ci", "yaml")[0][1])[1])
    summary = (tmp_path / "step.md").read_text()
    assert "The gate passes" in summary
    assert "## Claims" not in summary


def test_the_study_pages_example_opens(data, tmp_path):
    data.obs["cell_type"] = data.obs["label"].map({"A": "NK", "B1": "CD4 T", "B2": "CD8 T", "C": "gdT"})
    data.obsm["adt"] = data.obsm["adt"].rename(columns={"P1": "CD56", "P2": "CD3"})
    assert inspected(data, tmp_path, blocks("study-file", "toml")[0][1])[0] == "Study my-study"


def test_the_study_page_has_every_key():
    for section in ("data", "split", "head", "pairs", "probes", "tokens", "controls", "thresholds", "reference"):
        for key in getattr(schema, section.title()).model_fields:
            assert f"`{section}.{key}`" in PAGES["study-file"]


def test_every_claim_is_listed_and_every_link_leads_somewhere():
    for path in (ROOT / "claims").glob("test_*.py"):
        assert f"`{path.stem.removeprefix('test_')}`" in PAGES["claims"] + PAGES["source-study"]
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.is_file()
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], (page, anchor)


def test_the_worked_example_runs_and_quotes_its_own_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(code for _, code in blocks("worked-example", "python")), found := {})
    said, quoted = (" ".join(text.split()) for text in (repr(found["results"]), blocks("worked-example", "text")[0][1]))
    figures = r"(?<![A-Z])\d+"
    assert re.sub(figures, "", said) == re.sub(figures, "", quoted)
    ours, theirs = (list(map(int, re.findall(figures, text))) for text in (said, quoted))
    assert ours == pytest.approx(theirs, abs=1)  # another CPU may round the other way
    assert (found["comparison"].verdict, found["elsewhere"].verdict != "worse") == ("better", True)
    # The fix must not split another type by whether these genes happened to be counted.
    is_nk = (found["cells"].obs["celltype"] == "NK").to_numpy()
    clusters = KMeans(4, n_init=3, random_state=0).fit_predict(found["fixed"][is_nk])
    assert adjusted_rand_score(clusters, found["signature"][is_nk] > 0) < 0.1


def test_the_atlas_builders_page_is_a_program_that_runs(pbmc, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pbmc.obs["donor"], pbmc.obs["condition"] = ["a", "b"] * 400, ["drug", "drug", "none", "none"] * 200
    for name, width in (("X_pca", 3), ("X_harmony", 20)):
        pbmc.obsm[name] = pbmc.obsm["X_z"][:, :width]
    exec("".join(code for _, code in blocks("for-atlases", "python")), {"adata": pbmc})
    assert "Use X_" in capsys.readouterr().out
    assert (tmp_path / "ranking/ranking_why.svg").exists()


def test_the_developers_page_is_a_program_that_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("".join(code for name, code in blocks("for-developers", "python") if not name), found := {})
    assert "Use encoder.layers." in capsys.readouterr().out
    model, genes = found["model"].eval(), found["genes"]
    states = model.encoder(
        model.genes(genes) + model.values(found["values"][..., None]), src_key_padding_mask=genes == 0
    )
    assert found["choices"]["encoder.layers.1 cls"] == pytest.approx(states[:, 0].detach().numpy(), abs=1e-4)

    # A repository of its own: the model, a unit test, and the page's claims.
    source = blocks("for-developers", "python")[0][1]
    (tmp_path / "model.py").write_text(source)
    (tmp_path / "test_shapes.py").write_text("from model import genes\ndef test_cls(): assert (genes[:, 0] == 1).all()")
    name, claims = blocks("for-developers", "python")[-1]
    (tmp_path / name).write_text(claims)
    accept, check = (line.partition("#")[0].split() for line in blocks("for-developers", "sh")[0][1].splitlines())
    assert forked(*accept).ret == 0
    accepted = json.loads((tmp_path / "reports/mine/accepted.json").read_text())
    verdicts = {one["claim"]: one["verdict"] for one in accepted["claims"]}
    assert verdicts["beats_pca"] == "refuted"
    assert verdicts["first_layer_is_better"] != "not_evaluable"

    (tmp_path / "model.py").write_text(source.replace("(genes + 2)", "(genes % 7 + 2)"))  # a broken vocabulary
    assert forked(*check).ret == 1
    assert "The biology shown is worse" in (tmp_path / "summary.md").read_text()


def test_the_readmes_grid_is_that_of_the_accepted_findings():
    accepted = json.loads((ROOT / "reports/nk-t/accepted.json").read_text())["claims"]
    rows = re.findall(r"(?m)^\| (in|\d|z) \| (.*) \|$", (ROOT / "README.md").read_text("utf-8"))
    assert len(rows) == 3
    for depth, row in rows:
        for protein, cell in zip(["CD56", "CD16", "CD3"], row.split(" | "), strict=True):
            wanted = {"claim": "loss_in_representation", "depth": depth, "protein": protein, "pair_set": "all"}
            (finding,) = [one for one in accepted if wanted.items() <= one.items()]
            assert cell.startswith(
                "{} {value:.3f} [{low:.3f}, {high:.3f}]".format(finding["verdict"], **deciding(finding))
            )
