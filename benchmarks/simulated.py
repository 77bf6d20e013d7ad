"""Simulated studies with a planted truth, for tests and benchmarks. Nothing here is real data."""

from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from cellclaims.probes.arrays import Array
from cellclaims.probes.targets import compute_clr

DEPTHS = ("in", "1", "2", "z")
ANTIBODIES = ["P1", "P2", *(f"other{number}" for number in range(8))]
STUDY = """\
name = "simulated"
proteins = ["P1", "P2"]

[data]
path = "cells.h5ad"
label = "label"
donor = "donor"

[groups]
A = ["A"]
B = ["B1", "B2"]

[split]
column = "site"
test = ["test"]

[model]
kind = "precomputed"
depths = { in = "X_in", 1 = "X_1", 2 = "X_2", z = "X_z" }

[head]
predictions = "head"
scale = "clr"
"""


@dataclass(frozen=True)
class World:
    """`right` holds the diagnoses that are true of it, the expected one first."""

    right: tuple[str, ...]
    head: str = "compressed"
    depths_with_signal: int = len(DEPTHS)
    nonlinear: bool = False
    hubs: bool = False


WORLDS = {
    "loss_in_head": World(("head", "both")),
    "loss_at_layer_2": World(("representation",), "blind", depths_with_signal=2),
    "nonlinear_signal": World(("head", "both"), "blind", nonlinear=True),
    "no_loss": World(("no_loss",), "faithful"),
    "no_signal": World(("representation",), "blind", depths_with_signal=0),
    "noise_head": World(("head", "both"), "noise"),
    "reversed_head": World(("head", "both"), "reversed"),
    "saturated_head": World(("head", "both"), "saturated"),
    "hubs": World(("head", "both"), hubs=True),  # four cells are in all its look-alike pairs
    "one_donor": World(("head", "both"), "compressed in one donor"),
}


def simulate(world: World, cells: int, seed: int, model_seed: int = 0, blur: float = 0.2) -> anndata.AnnData:
    """Two groups differ in P1 and P2, and overlap in everything that is large in the embedding.

    Another `model_seed` is another training run on the same cells. `blur` is the noise on the signal.
    """
    rng, model = np.random.default_rng(seed), np.random.default_rng([seed, model_seed, 1])
    labels = rng.choice(["A", "B1", "B2", "C"], cells, p=[0.3, 0.25, 0.15, 0.3])
    donors, site = rng.choice(["d1", "d2", "d3"], cells), rng.choice(["train", "test"], cells, p=[0.6, 0.4])
    side = np.select([labels == "A", labels == "C"], [1.0, 0.0], -1.0)
    signal, state = side + rng.normal(0, 0.3, cells), rng.normal(0, 1, (cells, 6))
    if world.hubs:
        hubs = np.flatnonzero((labels == "B1") & (site == "test"))[:4]
        state[:, 0] += 12 * side
        state[hubs] = [12, 0, 0, 0, 0, 0]
    logs = np.log(60) + np.c_[0.9 * signal, -0.7 * signal, 0.1 * rng.normal(0, 1, (cells, 8))]
    logs[labels == "C", :2] -= 2
    expected = np.exp(logs) * rng.lognormal(0, 0.2, (cells, 1))
    rna = rng.poisson(np.exp(0.5 + 0.3 * np.c_[np.tanh(state), signal] @ rng.normal(0, 1, (7, 40))))
    ids = pd.Index([f"cell{number:06}" for number in range(cells)])
    obs = pd.DataFrame({"label": labels, "donor": donors, "site": site}, index=ids)
    var = pd.DataFrame(index=pd.Index([f"GENE{number}" for number in range(40)]))
    data = anndata.AnnData(csr_matrix(rna, dtype=np.float32), obs, var)
    data.obsm["adt"] = pd.DataFrame(rng.poisson(expected), ids, pd.Index(ANTIBODIES))
    predicted = _head(world.head, compute_clr(expected), labels != "C", donors == "d1", rng)
    data.obsm["head"] = pd.DataFrame(predicted, ids, pd.Index(ANTIBODIES))
    for place, depth in enumerate(DEPTHS):
        seen = signal * (place < world.depths_with_signal) + model.normal(0, blur, cells)
        sign = rng.choice([-1.0, 1.0], cells) if world.nonlinear else np.ones(cells)
        faint = 0.05 * np.c_[seen * sign, sign + model.normal(0, 0.1, cells)]
        large = np.c_[state + model.normal(0, 0.2, state.shape), 4.0 * (labels == "C") + 1]
        data.obsm[f"X_{depth}"] = np.c_[large, faint].astype(np.float32)
    return data


def _head(kind: str, truth: Array, grouped: Array, first_donor: Array, rng: np.random.Generator) -> Array:
    centre = np.where(grouped[:, None], truth[grouped].mean(0), truth[~grouped].mean(0))
    if kind == "noise":
        return centre + rng.normal(0, truth[grouped].std(0), truth.shape)
    if kind == "saturated":
        return np.minimum(truth, np.quantile(truth[grouped], 0.1, axis=0)) + rng.normal(0, 0.02, truth.shape)
    kept = {"compressed": 0.15, "blind": 0.0, "faithful": 1.0, "reversed": -1.0}.get(kind)
    kept = np.where(first_donor[:, None], 0.0, 1.0) if kept is None else kept
    return centre + kept * (truth - centre) + rng.normal(0, 0.02, truth.shape)


def simulate_atlas(cells: int, seed: int, blind: str | None = None) -> anndata.AnnData:
    """Three pairs of labels, A0 and B0 to A2 and B2. Each pair overlaps in z, and differs in one antibody, P0 to P2.

    The antibodies follow scores of the RNA, which z holds and the head reads, so nothing is lost; unless the "head"
    or the "encoder" is `blind` to the first pair's score in that pair's cells.
    """
    rng = np.random.default_rng(seed)
    family, is_first, state = rng.integers(3, size=cells), rng.random(cells) < 0.5, rng.normal(size=(cells, 5))
    signals = np.eye(3)[family] * np.where(is_first, 1, -1)[:, None] + rng.normal(0, 0.4, (cells, 3))
    logs = np.c_[0.5 * signals.repeat(6, 1), 0.3 * state.repeat(3, 1), np.eye(3)[family].repeat(3, 1)]
    rna = rng.poisson(4 * np.exp(logs))
    scores = np.log1p(1e4 * rna / rna.sum(1, keepdims=True))[:, :18].reshape(cells, 3, 6).mean(2)
    scores -= scores.mean(0)
    others = np.log(60) + np.zeros((cells, 9))

    def expected(of_scores: Array) -> Array:
        return np.exp(np.c_[np.log(60) + 1.5 * of_scores, others])

    blinded = np.where(np.outer(family == 0, [True, False, False]), 0, scores)
    ids, names = pd.Index([f"cell{number:06}" for number in range(cells)]), pd.Index([f"P{n}" for n in range(12)])
    obs = pd.DataFrame({"label": np.char.add(np.where(is_first, "A", "B"), family.astype(str))}, ids)
    data = anndata.AnnData(
        csr_matrix(rna, dtype=np.float32), obs, pd.DataFrame(index=pd.Index([f"GENE{n}" for n in range(42)]))
    )
    data.obsm["adt"] = pd.DataFrame(rng.poisson(expected(scores) * rng.lognormal(0, 0.3, (cells, 12))), ids, names)
    data.obsm["head"] = pd.DataFrame(compute_clr(expected(blinded if blind else scores)), ids, names)
    faint = 0.1 * (blinded if blind == "encoder" else scores)
    data.obsm["X_z"] = np.c_[state, 6 * np.eye(3)[family], faint].astype(np.float32)
    return data


def write_study(data: anndata.AnnData, folder: Path, study: str = STUDY) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    data.write_h5ad(folder / "cells.h5ad")
    (folder / "study.toml").write_text(study, "utf-8")
    return folder / "study.toml"
