"""The shipped bone-marrow study on a stand-in: the real layout, made-up labels and sites, random weights."""

import gzip
import hashlib
import json
import shutil
import threading
import tomllib
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import anndata
import numpy as np
import pandas as pd
import pytest

from cellclaims.study.loading import SHIPPED
from checkpoints import write_teddy
from helpers import CELLCLAIMS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::anndata.OldFormatWarning")
STUDY = tomllib.loads((SHIPPED / "bone-marrow.toml").read_text())
# Where the Hub has the tested commit's files.
REVISION = "8c880aa67674042ccdc254bccb5de081092a48bf"
MEDIANS = "teddy/data_processing/utils/medians/data/teddy_gene_medians.json"


class Hub(SimpleHTTPRequestHandler):
    """Static files, with the headers that the Hub's client needs."""

    def end_headers(self):
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        super().end_headers()

    def log_message(self, *arguments):
        pass


def stand_in(shared):
    rna, adt = (anndata.read_h5ad(shared / f"data/bmmc_starter/{name}.h5ad") for name in ("rna", "adt"))
    rng = np.random.default_rng(0)
    cells = anndata.concat([rna, adt], axis=1)
    cells.var = pd.DataFrame({"feature_types": ["GEX"] * rna.n_vars + ["ADT"] * adt.n_vars}, cells.var_names)
    cells.var["gene_id"] = [*STUDY["tokens"]["markers"][:4], *rna.var["gene_ids"][4:], *[None] * adt.n_vars]
    labels = rna.obs["cell_type"].astype(str).to_numpy()
    for group in STUDY["groups"].values():  # every label of the study must occur
        own = np.isin(labels, group)
        labels[own] = np.resize(group, own.sum())
    sites = rng.choice(["site1", "site2", "site4"], len(labels), p=[0.3, 0.2, 0.5])
    cells.obs = pd.DataFrame(
        {"cell_type": labels, "Site": sites, "DonorID": np.where(sites == "site2", 18303, 15078)}, rna.obs_names
    )
    return cells


@pytest.fixture
def served(shared, pytester, monkeypatch, own_cache):
    """A copy of the study whose data and weights come from a local server."""
    cells, root = stand_in(shared), pytester.mkdir("served")
    cells.write_h5ad(root / "cite.h5ad")
    (root / "cite.h5ad.gz").write_bytes(gzip.compress((root / "cite.h5ad").read_bytes(), 1))
    repository = root / "Merck/TEDDY/resolve" / REVISION
    genes = list(dict.fromkeys(cells.var["gene_id"].dropna()))
    write_teddy(folder := repository / "teddy/models/teddy_g/70M", genes, dict.fromkeys(genes, 1.5), nlayers=12)
    (repository / MEDIANS).parent.mkdir(parents=True)
    (folder / "teddy_gene_medians.json").rename(repository / MEDIANS)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=root)) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"http://127.0.0.1:{server.server_port}"
        text = (
            (SHIPPED / "bone-marrow.toml")
            .read_text()
            .replace(STUDY["data"]["path"], f"{address}/cite.h5ad.gz")
            .replace(STUDY["data"]["sha256"], sha256((root / "cite.h5ad.gz").read_bytes()).hexdigest())
        )
        (pytester.path / "study.toml").write_text(text)
        shutil.copyfile(SHIPPED / "bone-marrow-published.csv", pytester.path / "bone-marrow-published.csv")
        for name, value in {
            "HF_ENDPOINT": address,
            "HF_HOME": pytester.path / "hub",
            "HF_HUB_CACHE": pytester.path / "hub",
            "NO_PROXY": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield server, root, repository
        server.shutdown()


def test_one_command_downloads_and_fills_every_published_table(served, pytester, monkeypatch):
    server, root, repository = served
    assert pytester.run(CELLCLAIMS, "run", "study.toml").ret == 0
    reports = pytester.path / "reports/bone-marrow"
    key = ["metric", "pair_set", "depth", "readout", "versus", "protein"]
    ours, theirs = (
        set(pd.read_csv(path, dtype=str)[key].fillna("").itertuples(index=False))
        for path in (reports / "details/measurements.csv", SHIPPED / "bone-marrow-published.csv")
    )
    assert theirs <= ours
    page = (reports / "details/published.md").read_text()
    assert all(part in page for part in ("Where a rerun must differ", "| differs |", "| this run | published |"))
    claims = json.loads((reports / "findings.json").read_text())["claims"]
    assert sum(own["claim"] == "loss_in_head" for own in claims) == 112

    server.shutdown()
    server.server_close()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert pytester.run(CELLCLAIMS, "run", "study.toml").ret == 0
    local = "--study-data", root / "cite.h5ad", "--study-model", repository / "teddy/models/teddy_g/70M"
    assert pytester.run(CELLCLAIMS, "run", "bone-marrow", *local).ret == 0
    assert json.loads((reports / "findings.json").read_text())["claims"] == claims


def test_a_broken_download_names_the_cause_and_is_not_kept(served, pytester):
    _, root, repository = served
    whole = (packed := root / "cite.h5ad.gz").read_bytes()

    def inspect():
        result = pytester.run(CELLCLAIMS, "inspect", "study.toml")
        assert result.ret == 2
        return str(result.stderr)

    packed.unlink()
    assert "failed: 404" in inspect()
    packed.write_bytes(whole[:9999])
    assert "does not match the known hash" in inspect()
    (study := pytester.path / "study.toml").write_text(study.read_text().replace("sha256 =", "# sha256 ="))
    assert "is a broken download" in inspect()
    packed.write_bytes(whole)
    (repository / MEDIANS).unlink()
    assert "teddy_gene_medians.json could not be downloaded" in inspect()
