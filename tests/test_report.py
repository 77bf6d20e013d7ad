"""The report of a simulated study."""

import json
import re
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import paired_cosine_distances
from sklearn.preprocessing import StandardScaler

from cellclaims import Evidence, __version__, diagnose
from helpers import KEYS, edited, opened
from textbook import clr


def test_a_full_run_answers_first_and_links_the_rest(project):
    (project.reports / "figures").mkdir(parents=True)
    (project.reports / "notes.md").write_text("mine")
    assert project.run().ret == 0
    report = project.text("report.md")
    screen = report[: report.index("![")]
    assert len(screen.splitlines()) < 20
    assert "head loses part of how A and B cells vary in P1 and P2" in screen
    assert not re.search(r"\w_\w", screen)
    page = project.text("report.html")
    assert page.index("head loses part") < page.index("<table") < page.index("<img") < page.index('class="bar"')
    assert not re.search(r'src="(?!data:)|<script|<link', page)
    assert {path.stem for path in project.reports.glob("figures/*.png")} == {
        path.stem for path in project.reports.glob("figures/*.svg")
    }
    assert "Partial" not in report
    for name in ("report.md", "details/tables.md"):
        assert all(
            ((project.reports / name).parent / link).is_file()
            for link in re.findall(r"\]\(([^)]+)\)", project.text(name))
        )
    assert len([ET.parse(path) for path in project.reports.glob("figures/*.svg")]) == 11
    findings = json.loads(project.text("findings.json"), parse_constant=pytest.fail)
    assert [(own["protein"], own["diagnosis"]) for own in findings["diagnoses"]] == [("P1", "head"), ("P2", "head")]
    written = pd.read_csv(project.reports / "details/measurements.csv", dtype={"depth": str}).fillna({"depth": ""})
    notebook = Evidence(project.path / "study.toml").measurements()
    np.testing.assert_allclose(written["value"][: len(notebook)], notebook["value"], rtol=1e-5)
    assert not written.duplicated(list(written.columns[:6])).any()
    project.run("-m", "no_loss")
    assert not (project.reports / "details/robustness.md").exists()
    assert project.text("notes.md") == "mine"


def test_tables_equal_a_plain_computation(data, tmp_path):
    parts, labels = (data.obs[name].to_numpy(str).astype(object) for name in ("site", "label"))
    parts[np.flatnonzero(parts == "train")[::5]] = "tuning"
    data.obs["site"], is_train, is_test = parts, parts == "train", parts == "test"
    split = '[pair_sets]\nall = {}\nfew = { exclude = ["B2"] }\n[split]\nvalidation = ["tuning"]'
    evidence = opened(data, tmp_path, edited(("[split]", split)))
    table = evidence.measurements().set_index(["metric", "pair_set", "depth", "readout", "versus", "protein"])["value"]
    every = evidence.pairs()
    pairs = every.query("pair_set == 'few'")
    assert len(pairs) == (every.query("pair_set == 'all'")["second_label"] != "B2").sum()
    measured = pairs["measured_gap_P2"].abs().median()
    assert table["measured_gap", "few", "", "", "", "P2"] == pytest.approx(measured)
    assert table["gap_ratio", "few", "z", "mlp", "", "P2"] == pytest.approx(
        pairs["mlp_gap_P2"].abs().median() / measured
    )
    centred = data.obsm["X_1"] - data.obsm["X_1"][is_train].mean(0)
    sides = [centred[data.obs_names.get_indexer(pairs[side])] for side in ("first", "second")]
    assert table["cosine_centred", "few", "1", "", "", ""] == pytest.approx(
        1 - np.median(paired_cosine_distances(*sides)), abs=1e-5
    )

    first, second = (np.flatnonzero(is_test & (labels == own)) for own in ("A", "B1"))
    z, grouped = data.obsm["X_z"].astype(float), is_train & (labels != "C")
    z = StandardScaler().fit(z[is_train]).transform(z)
    classifier = LogisticRegression(
        C=table["classifier_c", "", "z", "linear", "", ""], class_weight="balanced", tol=1e-10
    )
    classifier.fit(z[grouped], labels[grouped] == "A")
    kept = np.r_[first, second]
    assert table["auc", "few", "z", "linear", "", ""] == pytest.approx(
        roc_auc_score(labels[kept] == "A", classifier.decision_function(z[kept]))
    )

    values = clr(data.obsm["adt"].to_numpy(float))[:, 1]
    bound = np.percentile(values[is_train], 95)
    values, head = (np.clip(own / bound, 0, 1) for own in (values, data.obsm["head"]["P2"].to_numpy()))
    ratio = np.median(abs(head[first, None] - head[second])) / np.median(abs(values[first, None] - values[second]))
    assert table["gap_ratio_random", "few", "", "head", "", "P2"] == pytest.approx(ratio, abs=0.01)


def test_a_notebook_shows_the_first_screen(data):
    shown = diagnose(data, **KEYS)._repr_html_()
    assert all(part in shown for part in ("head loses part of", "<table", "<img", "Next:"))


def test_a_pair_set_without_pairs_is_not_evaluable(project, data):
    project.write(data, edited(("[split]", '[pair_sets]\nnone = { exclude = ["A"] }\n[split]')))
    assert project.run("-W", "error::RuntimeWarning").ret == 0
    assert {own["verdict"] for own in project.json()["claims"]} == {"not_evaluable"}
    assert "one group has 0 test cells" in project.text("report.md")


def test_users_text_stays_text(project, data):
    label, protein, pair_set = "=1+1", "<b>P|1$x_$", "../*a* [b](c)"
    data.obs["label"] = data.obs["label"].astype(str).replace({"B2": label})
    data.obsm["adt"].columns = data.obsm["head"].columns = [protein, *data.obsm["adt"].columns[1:]]
    changes = (
        ('"B2"', f'"{label}"'),
        ('"P1"', f'"{protein}"'),
        ("A = ", '"<i>A" = '),
        ("[head]", f'[display_names]\n"{protein}" = "{protein}"\n[head]'),
        ("[split]", f'[pair_sets]\n"{pair_set}" = {{}}\n[split]'),
    )
    project.write(data, edited(*changes))
    before = set(project.path.rglob("*"))
    assert project.run("-p", "no:cacheprovider").ret == 0
    assert {path.parent for path in set(project.path.rglob("*.svg")) - before} == {project.reports / "figures"}
    for path in project.reports.glob("*.md"):
        html = MarkdownIt("commonmark").enable("table").render(path.read_text())
        assert not re.search(r'<b>|<i>|<em>|href="c"', html)
        assert "&lt;b&gt;P|1$x_$" in html
    assert not re.search(r"<b>|<i>A|<em>", project.text("report.html"))
    assert protein in "".join(ET.parse(project.reports / "figures/figure_pearson.svg").getroot().itertext())
    assert set(pd.read_csv(project.reports / "details/pairs.csv")["second_label"]) == {"B1", "'=1+1"}


def test_the_first_screen_is_short_and_the_folder_opens_on_a_few_files(pbmc, tmp_path):
    keys = {"label": "cell_type", "groups": {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}}
    pbmc.obsm["X_harmony"], pbmc.obsm["X_umap"] = pbmc.obsm["X_z"][:, :3], pbmc.obsm["X_z"][:, 3:5]
    one, two = (diagnose(pbmc, embedding="X_harmony", proteins=names, **keys) for names in (["CD8a"], ["CD8a", "CD4"]))
    assert repr(one).startswith("The embedding loses part of how CD4 and CD8 cells vary in CD8a.")
    assert len(repr(one).split()) < 100
    assert len(repr(two).split()) < len(repr(one).split()) + 20
    assert "Next: Keep more components" in repr(one)
    assert all(fact in one.methods for fact in ("353 CD4 and CD8 cells", f"cellclaims {__version__}", "seed 0"))
    one.write(tmp_path)
    assert len([path for path in tmp_path.glob("[!.]*") if path.is_file()]) <= 8
    assert "UMAP 1" in (tmp_path / "figures/figure_map.svg").read_text()
