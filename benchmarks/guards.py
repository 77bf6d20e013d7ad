"""How often the guards stop an honest study, and how often they let a faulty one through.

python benchmarks/guards.py [--pbmc pbmc10k.h5ad] [--marrow triana_bm.h5ad] [--starter rna.h5ad adt.h5ad]
    [--totalvi pbmc_5k_protein_v3.h5ad] [--cellranger 1K_pbmc_citeseq.h5] [--subsamples 1] [--csv outcomes.csv]
    [embeddings] [heads] [worlds] [cautions]
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy.sparse import csr_array, csr_matrix
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from cellclaims import Evidence, StudyError
from cellclaims.probes.arrays import Array
from cellclaims.probes.components import log_normalise
from cellclaims.probes.targets import compute_clr
from cellclaims.reading.predictions import SCALES
from real_cells import ANTIBODIES, rna_components, without_direction
from simulated import DEPTHS, WORLDS, simulate

DECLARED = ("counts", "log1p", "clr", "clr_across_cells")
SUBSAMPLE = 300
MOST_GENES = 1000
FOLDS = KFold(3, shuffle=True, random_state=0)
NORMALISED = {"proteins_key": "normalised", "protein_scale": "as_is"}
PARTS = ("embeddings", "heads", "worlds", "cautions")


@dataclass(frozen=True)
class Case:
    """`values` are an embedding or a head's predictions. A `kind` is a row of the table."""

    kind: str
    name: str
    values: Any
    is_faulty: bool = False
    scale: str = "clr"


def as_study(rna: Any, panel: pd.DataFrame, labels: Any = None, donors: Any = None) -> AnnData:
    """Without `labels` the cells are model-labelled, by clustering their RNA."""
    rna = csr_matrix(rna, dtype=np.float32)
    commonest = np.sort(np.argsort(-rna.getnnz(0), kind="stable")[:MOST_GENES])
    cells = AnnData(rna[:, commonest])
    cells.obs_names = [f"cell{number:06}" for number in range(len(cells))]
    cells.var_names = [f"GENE{number}" for number in commonest]
    cells.obsm[ANTIBODIES] = panel.set_axis(cells.obs_names).astype(np.float32)
    cells.obsm["normalised"] = pd.DataFrame(compute_clr(panel.to_numpy(float)), cells.obs_names, panel.columns)
    cells.obsm["X_z"] = rna_components(cells)
    if labels is None:
        labels = KMeans(4, n_init=3, random_state=0).fit_predict(cells.obsm["X_z"])
    cells.obs["label"] = np.asarray(labels).astype(str)
    cells.obs["donor"] = "one" if donors is None else np.asarray(donors).astype(str)
    return cells


def real_studies(paths: argparse.Namespace) -> Iterator[tuple[str, AnnData]]:
    cells = read_h5ad(str(files("cellclaims.study.shipped") / "example.h5ad"))
    yield "example", as_study(cells.X, cells.obsm["adt"], cells.obs["celltype"], cells.obs["batch"])
    if paths.pbmc:
        cells = read_h5ad(paths.pbmc)
        yield "pbmc", as_study(cells.X, cells.obsm[ANTIBODIES], cells.obs["cell_type"])
    if paths.marrow:
        cells = read_h5ad(paths.marrow)
        yield "marrow", as_study(cells.X, cells.obsm[ANTIBODIES], cells.obs["cell_type_broad"], cells.obs["donor"])
    if paths.starter:
        cells, panel = map(read_h5ad, paths.starter)
        counts = panel[cells.obs_names].to_df("counts")
        yield "starter", as_study(cells.layers["counts"], counts, cells.obs["cell_type"], cells.obs["batch"])
    if paths.totalvi:
        cells = read_h5ad(paths.totalvi)
        yield "totalvi", as_study(cells.X, pd.DataFrame(cells.obsm[ANTIBODIES], columns=cells.uns["protein_names"]))
    if paths.cellranger:
        with h5py.File(paths.cellranger) as file:
            stored = file["matrix"]
            counts = csr_matrix(
                tuple(stored[key][:] for key in ("data", "indices", "indptr")), stored["shape"][:][::-1]
            )
            is_gene = stored["features/feature_type"][:] == b"Gene Expression"
            names = stored["features/name"][:][~is_gene].astype(str)
        yield "cellranger", as_study(counts[:, is_gene], pd.DataFrame(counts[:, ~is_gene].toarray(), columns=names))


def keys_of(cells: AnnData) -> dict[str, Any]:
    """The two commonest labels, and the two antibodies that differ most between them."""
    first, second = cells.obs["label"].value_counts().index[:2]
    means = cells.obsm["normalised"].groupby(cells.obs["label"], observed=True).mean()
    return {
        "label": "label",
        "donor": "donor",
        "groups": {"first": [first], "second": [second]},
        "proteins": list((means.loc[first] - means.loc[second]).abs().nlargest(2).index),
        "proteins_key": ANTIBODIES,
        "folds": 2,
        "embedding": "X_z",
    }


def stop_of(study: Any, keys: dict[str, Any]) -> str:
    try:
        Evidence(study, **keys)
    except StudyError as error:
        return str(error)
    return ""


def by_length(cells: AnnData) -> Array:
    """The order in which a tokeniser that works donor by donor may leave the cells."""
    rows = np.arange(len(cells))
    for of_donor in cells.obs.groupby("donor", observed=True).indices.values():
        rows[of_donor] = of_donor[np.argsort(cells.X.getnnz(1)[of_donor], kind="stable")]
    return rows


def embeddings(cells: AnnData, rng: np.random.Generator) -> list[Case]:
    z, counts = cells.obsm["X_z"], cells.obsm[ANTIBODIES].to_numpy(float)
    first, second = (z[cells.obs["label"] == labels[0]].mean(0) for labels in keys_of(cells)["groups"].values())
    projected = log_normalise(csr_array(cells.X)) @ rng.normal(size=(cells.n_vars, 8))
    return [
        Case("good embedding", "32 components", z),
        Case("poor embedding", "2 components", z[:, :2]),
        Case("poor embedding", "random projection", projected),
        Case("poor embedding", "without the groups' direction", without_direction(z, first - second)),
        Case("poor embedding", "components 11-20", z[:, 10:20]),
        Case("poor embedding", "in noise", z + rng.normal(0, z[:, 0].std(), z.shape)),
        Case("nearly empty embedding", "in thrice the noise", z + rng.normal(0, 3 * z[:, 0].std(), z.shape)),
        Case("embedding out of order", "shuffled", rng.permutation(z), True),
        Case("embedding out of order", "by length", z[by_length(cells)], True),
        Case("proteins as the embedding", "CLR", compute_clr(counts), True),
        Case("proteins as the embedding", "log1p beside components", np.c_[np.log1p(counts), z], True),
    ]


def embedding_stops(cells: AnnData, folder: Path, rng: np.random.Generator) -> Iterator[tuple[Case, str]]:
    cells, keys = cells.copy(), keys_of(cells)
    cases = embeddings(cells, rng)
    cells.obsm.update({f"X_{place}": case.values for place, case in enumerate(cases)})
    cells.write_h5ad(folder / "embedded.h5ad")
    for place, case in enumerate(cases):
        yield case, stop_of(folder / "embedded.h5ad", keys | {"embedding": f"X_{place}"})
    by_label = cells[np.argsort(cells.obs["label"].to_numpy(str), kind="stable")].copy()
    for order, ordered in (("as it is", cells), ("by label", by_label)):
        ordered.write_h5ad(path := folder / f"{order}.h5ad")
        for place, case in enumerate(embeddings(ordered, rng)):
            if case.name in ("32 components", "2 components", "in noise", "shuffled", "by length"):
                np.save(array := folder / f"{order}{place}.npy", case.values)
                named = Case(case.kind, f"{case.name}, no ids, file {order}", None, case.is_faulty)
                yield named, stop_of(path, keys | {"embedding": array})


def fitted_in_sample(embedding: Array, measured: Array) -> Array:
    return RandomForestRegressor(10, max_features=3, random_state=0).fit(embedding, measured).predict(embedding)


def of_other_donors(cells: AnnData, measured: dict[str, Array]) -> Iterator[Case]:
    z, folds, two = (
        cells.obsm["X_z"],
        {"groups": cells.obs["donor"], "cv": LeaveOneGroupOut()},
        keys_of(cells)["proteins"],
    )
    found = {scale: cross_val_predict(KNeighborsRegressor(15), z, measured[scale], **folds) for scale in DECLARED}
    yield from (Case("poor head", f"of other donors, {scale}", head, scale=scale) for scale, head in found.items())
    table = pd.DataFrame(found["clr"], columns=cells.obsm[ANTIBODIES].columns)
    for more in ([], *([name] for name in table.columns.difference(two)[:4])):
        yield Case("narrow head", f"of other donors, with {more}", table[two + more])


def heads(cells: AnnData, rng: np.random.Generator) -> Iterator[Case]:
    z, counts, donors = cells.obsm["X_z"], cells.obsm[ANTIBODIES].to_numpy(float), cells.obs["donor"]
    names, two = cells.obsm[ANTIBODIES].columns, keys_of(cells)["proteins"]
    measured = {scale: SCALES[scale].from_counts(counts) for scale in DECLARED}
    nearest = {scale: cross_val_predict(KNeighborsRegressor(15), z, measured[scale], cv=FOLDS) for scale in DECLARED}
    for scale in DECLARED:
        ridge = cross_val_predict(Ridge(100), z, measured[scale], cv=FOLDS)
        yield Case("good head", f"kNN, {scale}", nearest[scale], scale=scale)
        yield Case("good head", f"ridge, {scale}", np.maximum(ridge, 0) if scale == "counts" else ridge, scale=scale)
    head, mean = nearest["clr"], nearest["clr"].mean(0)
    yield Case("good head", "kNN, as_is", head, scale="as_is")
    yield Case("narrow head", "two proteins", pd.DataFrame(head, columns=names)[two])
    for factor in (5, 1 / 5):
        yield Case("good head", f"{factor} times the depth", factor * nearest["counts"], scale="counts")
    lacking = pd.DataFrame(nearest["counts"], columns=names).drop(columns=names.difference(two)[0])
    yield Case("good head", "lacks one antibody", lacking, scale="counts")
    for scale in ("clr", "counts", "as_is"):
        good = nearest.get(scale, head)
        yield Case("poor head", f"a tenth, {scale}", 0.9 * good.mean(0) + 0.1 * good, scale=scale)
        yield Case("poor head", f"constant, {scale}", good.mean(0) + 0 * good, scale=scale)
    yield Case("poor head", "noisy", head + rng.normal(0, 2 * head.std(0), head.shape))
    noise = pd.DataFrame(rng.normal(mean, head.std(0), head.shape), columns=names)
    yield Case("poor head", "only noise", noise)
    yield Case("poor head", "only noise, two proteins", noise[two])
    yield Case("poor head", "counts of the mean log", np.expm1(nearest["log1p"]), scale="counts")
    if donors.nunique() > 1:
        yield from of_other_donors(cells, measured)
    shuffled = pd.DataFrame(rng.permutation(head), columns=names)
    yield Case("head out of order", "shuffled", shuffled, True)
    yield Case("head out of order", "shuffled, two proteins", shuffled[two], True)
    yield Case("head out of order", "by length", head[by_length(cells)], True)
    for scale, declared in (*permutations(DECLARED, 2), ("counts", "as_is"), ("log1p", "as_is")):
        is_close = {scale, declared} == {"clr", "clr_across_cells"}
        kind = "one CLR declared as the other" if is_close else "wrong scale"
        yield Case(
            "wrong scale, as_is" if declared == "as_is" else kind,
            f"{scale} as {declared}",
            nearest[scale],
            True,
            declared,
        )
    for scale in ("clr", "counts", "as_is"):
        yield Case("memorising head", scale, measured.get(scale, measured["clr"]), True, scale)
    yield Case("head fitted in-sample", "forest", fitted_in_sample(z, measured["clr"]), True)


def head_stops(cells: AnnData, folder: Path, rng: np.random.Generator) -> Iterator[tuple[Case, str]]:
    cells, keys, cases = cells.copy(), keys_of(cells), list(heads(cells, rng))
    for place, case in enumerate(cases):
        names = getattr(case.values, "columns", cells.obsm[ANTIBODIES].columns)
        values = np.asarray(case.values, np.float32)
        is_whole = len(names) == cells.obsm[ANTIBODIES].shape[1]  # a bare array is far quicker to write and read
        cells.obsm[f"head{place}"] = values if is_whole else pd.DataFrame(values, cells.obs_names, names)
    cells.write_h5ad(folder / "heads.h5ad")
    for place, case in enumerate(cases):
        scale = NORMALISED if case.scale == "as_is" else {"scale": case.scale}
        yield case, stop_of(folder / "heads.h5ad", keys | scale | {"predictions": f"head{place}"})


def world_stops(rng: np.random.Generator) -> Iterator[tuple[Case, str]]:
    keys = {"label": "label", "donor": "donor", "groups": {"A": ["A"], "B": ["B1", "B2"]}, "proteins": ["P1", "P2"]}
    keys |= {"embedding": {depth: f"X_{depth}" for depth in DEPTHS}, "predictions": "head", "scale": "clr", "folds": 2}
    for seed, (name, world) in enumerate(WORLDS.items()):
        for size in (300, 600):
            cells = simulate(world, size, seed)
            yield Case("planted world", f"{name}, {size}", None), stop_of(cells, keys)
        for kind, key in (("planted world, head shuffled", "head"), ("planted world, embedding shuffled", "X_z")):
            cells = simulate(world, 300, seed)
            cells.obsm[key][:] = rng.permutation(cells.obsm[key])
            yield Case(kind, name, None, True), stop_of(cells, keys | {"embedding": "X_z"})


def beyond_rna(cells: AnnData, rng: np.random.Generator) -> Iterator[tuple[Case, str]]:
    """This sentence stops nothing. It is the last defence against a model that saw the proteins and blurs them."""
    cells, keys, z, panel = cells.copy(), keys_of(cells), cells.obsm["X_z"], cells.obsm["normalised"]
    cells.obsm["X_joint"] = np.c_[z, panel + rng.normal(0, panel.std() / 2, panel.shape)]
    cells.obsm["blind"] = cross_val_predict(KNeighborsRegressor(15), z, panel, cv=FOLDS)
    cells.obsm["fitted"] = fitted_in_sample(z, panel.to_numpy())
    for kind, is_faulty, given in (
        ("beyond RNA, honest", False, {"predictions": "blind", "scale": "clr"}),
        ("beyond RNA or stop, blurred proteins", True, {"embedding": "X_joint"}),
        ("beyond RNA or stop, forest", True, {"predictions": "fitted", "scale": "clr"}),
    ):
        try:
            evidence = Evidence(cells, **keys | given | {"proteins": keys["proteins"][:1]})
            said = str(evidence.answer().assessment.find_budget(evidence.proteins[0], "all").leads_over_rna or "")
        except StudyError as error:
            said = str(error)
        yield Case(kind, "", None, is_faulty), said


def doublets(cells: AnnData) -> Iterator[tuple[Case, str]]:
    """Real cells come with no truth about doublets, so every alarm is counted as false, and must be looked at."""
    for first, second in combinations(cells.obs["label"].value_counts().index[:3], 2):
        evidence = Evidence(cells, **keys_of(cells) | {"groups": {"first": [first], "second": [second]}})
        if len(evidence.lookalikes().pairs):
            said = evidence.work.find_doublet_problem("all")
            yield Case("doublets named", f"{first} against {second}", None), said or ""


def outcomes(arguments: argparse.Namespace) -> Iterator[tuple[str, int, Case, str]]:
    parts, rng = arguments.parts or PARTS, np.random.default_rng(arguments.seed)
    for name, whole in real_studies(arguments):
        draws = arguments.subsamples if len(whole) > SUBSAMPLE else 0
        for cells in (whole, *(whole[np.sort(rng.permutation(len(whole))[:SUBSAMPLE])].copy() for _ in range(draws))):
            with tempfile.TemporaryDirectory() as folder:
                for part, stops in (("embeddings", embedding_stops), ("heads", head_stops)):
                    if part in parts:
                        yield from ((name, len(cells), *found) for found in stops(cells, Path(folder), rng))
        if "cautions" in parts:
            yield from ((name, len(whole), *found) for found in doublets(whole))
            cells = whole[:: len(whole) // 2000 + 1].copy()
            yield from ((name, len(cells), *found) for found in beyond_rna(cells, rng))
    if "worlds" in parts:
        yield from (("simulated", 0, *found) for found in world_stops(rng))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    for name in ("pbmc", "marrow", "totalvi", "cellranger", "csv"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--starter", type=Path, nargs=2)
    parser.add_argument("--subsamples", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    for data, cells, case, stop in outcomes(arguments):
        is_wrong = bool(stop) != case.is_faulty
        rows.append((data, cells, case.is_faulty, case.kind, case.name, is_wrong, stop))
        if is_wrong:
            print(
                "MISS" if case.is_faulty else "FALSE STOP",
                data,
                cells,
                case.kind,
                case.name,
                stop,
                sep=" | ",
                flush=True,
            )
    table = pd.DataFrame(rows, columns=["data", "cells", "faulty", "kind", "case", "wrong", "message"])
    if arguments.csv:
        table.to_csv(arguments.csv, index=False)
    table["size"] = np.where(table["cells"] > SUBSAMPLE, "larger", "small or simulated")
    rates = table.groupby(["faulty", "kind", "size"])["wrong"].agg(lambda wrong: f"{wrong.sum()} of {len(wrong)}")
    print(rates.unstack(fill_value="").to_string())


if __name__ == "__main__":
    main()
