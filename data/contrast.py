"""A study's question applied to its cells: the two groups and the chosen proteins, checked."""

from dataclasses import dataclass

import numpy as np

from ..probes.arrays import Array, Fold
from ..study.errors import StudyError, listed
from .cells import Cells, Dataset
from .labels import require_one_spelling, require_values
from .names import match_antibody


@dataclass(frozen=True)
class Proteins:
    """Their `columns` in the panel, their `values` (cells, proteins), and in how many cells each is `missing`."""

    columns: Array
    values: Array
    missing: list[int]


def choose_proteins(dataset: Dataset, names: list[str]) -> Proteins:
    targets, genes = dataset.targets, set(dataset.gene_names.tolist())
    columns = [match_antibody(name, targets.names, genes, "the antibodies") for name in names]
    if len(set(columns)) < len(columns):
        raise StudyError(f"Two of the proteins {listed(names)} are the same antibody. Remove one.")
    values = targets.values[:, columns]
    return Proteins(np.array(columns, int), values, np.isnan(values[dataset.splits.order]).sum(0).tolist())


def assign_groups(cells: Cells, groups: dict[str, list[str]], excluded: list[str]) -> Array:
    """For each cell: 0 in the first group, 1 in the second, else -1."""
    for name, labels in groups.items():
        require_values(labels, cells.labels, f"Group {name!r}")
    require_values(excluded, cells.labels, "[pair_sets]")
    require_one_spelling(cells.labels, "[groups]", [label for labels in groups.values() for label in labels])
    require_one_spelling(cells.labels, "[pair_sets]", excluded)
    if not groups:
        return np.full(len(cells), -1, np.int8)
    return np.select([np.isin(cells.labels, labels) for labels in groups.values()], [0, 1], -1).astype(np.int8)


def require_groups_in_folds(groups: Array, names: list[str], folds: list[Fold]) -> None:
    for group, name in enumerate(names):
        parts = {"training": [fold.train for fold in folds], "validation": [fold.validation for fold in folds]}
        for part, least in (("training", 2), ("validation", 1)):
            if (fewest := min((groups[rows] == group).sum() for rows in parts[part])) < least:
                raise StudyError(
                    f"Group {name!r} has {fewest} {part} cells in a fold. Give it more cells, or choose another split."
                )
        if not any((groups[fold.test] == group).any() for fold in folds):
            raise StudyError(f"Group {name!r} has no test cells. Choose another split.")
    if min(len(fold.test) for fold in folds) < 2:
        raise StudyError("A fold has fewer than two test cells. Choose another split.")
