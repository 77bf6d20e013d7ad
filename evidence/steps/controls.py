"""What a read-out scores without the model, and what it could score at best."""

import numpy as np

from ...probes.arrays import Array, Features, blocks
from ...probes.ceiling import noise_ceiling
from ...probes.metrics import explained_variance
from ...probes.ridge import fit_ridge
from ...probes.targets import clr, scaled
from .shared import Result, Values, count_rows, fold_of


def components(rna: Result, is_counts: bool, task: Result) -> Values:
    from ...probes.components import log_normalised, principal_components

    def read(rows: Array) -> object:
        return log_normalised(count_rows(rna, rows)) if is_counts else count_rows(rna, rows)

    return {"values": principal_components(read, len(rna["indptr"]) - 1, task["train"])}


def library_size(rna: Result) -> Values:
    """The log of each cell's total count and of its number of genes."""
    parts = (count_rows(rna, rows) for rows in blocks(np.arange(len(rna["indptr"]) - 1)))
    return {
        "values": np.log1p(np.vstack([np.c_[part.sum(1), np.diff(part.indptr)] for part in parts]), dtype=np.float32)
    }


def group_mean(task: Result) -> Values:
    """Each cell gets its group's training mean: what knowing the labels alone is worth."""
    train, groups, targets = task["train"], task["groups"], task["targets"]
    means = np.ma.stack([np.ma.masked_invalid(targets[train[groups[train] == group]]).mean(0) for group in (0, 1)])
    known = np.vstack([means.filled(np.nan), np.full(targets.shape[1], np.nan)])
    return {"test": known[groups[task["test"]]], "rows": task["rows"]}


def shuffled(task: Result, seed: int) -> Values:
    """The task with its training and validation targets dealt to other cells."""
    rng, targets = np.random.default_rng(seed), np.array(task["targets"])
    for part in ("train", "validation"):
        targets[task[part]] = targets[rng.permutation(task[part])]
    return {name: task[name] for name in ("train", "validation", "test", "rows")} | {"targets": targets}


def panel(sources: list[Result], name: str, task: Result) -> Values:
    """Antibody values as features, averaged over seeds. A missing one stands at its training mean."""
    values = np.mean([source[name] for source in sources], 0)
    means = np.ma.masked_invalid(values[task["train"]]).mean(0).filled(0)
    return {"values": np.where(np.isfinite(values), values, means).astype(np.float32)}


def rna_explained(z: Result, components: Result, task: Result) -> Values:
    """The best explained variance among the first components. Rows out of order explain none."""
    train, scores = task["train"], components["values"][:, :5]
    targets = 0.5 + scores / (8 * np.maximum(scores[train].std(0), 1e-9))
    fit = fit_ridge(Features.standardised(z["values"], train), targets, fold_of(task), True)
    shares = [explained_variance(*pair) for pair in zip(fit.test.T, targets[task["test"]].T, strict=True)]
    return {"share": float(np.max(np.nan_to_num(shares)))}


def ceiling(cells: Result, tasks: list[Result], pairs: Result, seed: int) -> Values:
    # Cells are numbered as they appear in the pairs, so that their order in the file does not matter.
    rows = np.array(list(dict.fromkeys(pairs["pairs"].ravel().tolist())), int)
    place = np.zeros(len(cells["counts"]), int)
    place[rows] = np.arange(len(rows))
    first, second = place[pairs["pairs"]].T
    bounds = np.array([one["bounds"] for one in tasks])[pairs["folds"]]

    def to_gaps(counts: Array) -> Array:
        values = clr(counts)[:, cells["chosen"]]
        return scaled(values[first], bounds) - scaled(values[second], bounds)

    gap_ratio, skill = noise_ceiling(cells["counts"][rows], to_gaps, seed)
    return {"gap_ratio": gap_ratio, "skill": skill}
