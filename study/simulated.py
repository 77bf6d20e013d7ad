"""Simulated studies with a planted truth, for tests and benchmarks. Nothing here is real data."""

from dataclasses import dataclass
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from ..probes.arrays import Array
from ..probes.targets import clr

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
    "loss_in_head": World(("head", "head_nonlinear", "head_inaccurate")),
    "loss_at_layer_2": World(("representation", "unlocated"), "blind", depths_with_signal=2),
    "nonlinear_signal": World(("head_nonlinear", "head_inaccurate"), "blind", nonlinear=True),
    "no_loss": World(("no_loss",), "faithful"),
    "no_signal": World(("representation", "unlocated"), "blind", depths_with_signal=0),
    "noise_head": World(("head_inaccurate", "head", "head_nonlinear"), "noise"),
    "reversed_head": World(("head_inaccurate",), "reversed"),
    "saturated_head": World(("head", "head_nonlinear", "head_inaccurate"), "saturated"),
    "hubs": World(("not_evaluable",), hubs=True),
    "one_donor": World(("head_inaccurate", "head", "head_nonlinear"), "compressed in one donor"),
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
    predicted = _head(world.head, clr(expected), labels != "C", donors == "d1", rng)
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
        return truth[grouped][rng.integers(grouped.sum(), size=len(truth))]
    if kind == "saturated":
        return truth + 1.6 * grouped[:, None]
    kept = {"compressed": 0.15, "blind": 0.0, "faithful": 1.0, "reversed": -1.0}.get(kind)
    kept = np.where(first_donor[:, None], 0.0, 1.0) if kept is None else kept
    return centre + kept * (truth - centre) + rng.normal(0, 0.02, truth.shape)


def write_study(data: anndata.AnnData, folder: Path, study: str = STUDY) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    data.write_h5ad(folder / "cells.h5ad")
    (folder / "study.toml").write_text(study, "utf-8")
    return folder / "study.toml"
