"""Assigns the cells to training, validation and test sets, once for each fold.

A study either holds out whole sites (any column's values, such as donors or laboratories), or asks
for random folds, which are stratified by label. Cells are taken in the order of their ids, so their
order in the file has no effect.
"""

import numpy as np

from ..probes.arrays import Array, derive_seed
from ..study.errors import StudyError
from ..study.schema import Data, Split
from .cells import TEST, TRAIN, UNUSED, VALIDATION
from .joins import Columns
from .labels import require_one_spelling, require_values

MOST_SITES = 200  # that may be left out in turn
VALIDATION_PARTS = 5  # unless the study names validation cells, they are one part in so many


def read_sites(columns: Columns, split: Split, donors: Array | None) -> Array | None:
    """Reads the column by whose values cells are held out. Gives None for random folds."""
    if split.leave_out == "donor" and donors is not None:
        return donors

    name = split.column or split.leave_out
    if not name:
        return None
    return columns.read_required(name, "[split]")


def assign_roles(
    columns: Columns, order: Array, sites: Array | None, split: Split, data: Data, seed: int
) -> Array:
    """Gives each cell's role in each fold, as (folds, cells).

    `order` lists the rows of the cells that take part, sorted by id. All other cells are UNUSED,
    and so are those without a site where sites are held out.
    """
    labels = columns.read_optional(data.label, "data.label")
    if sites is None:
        fold_count = split.folds or 0
        test_folds = _deal_stratified(order, labels, fold_count, derive_seed(seed, "folds"))
        test_masks = [test_folds == fold for fold in range(fold_count)]
    else:
        order = order[sites[order] != ""]
        test_masks = _mark_held_out_sites(sites[order], split)

    roles = np.full((len(test_masks), len(labels)), UNUSED, np.int8)
    for fold, is_test in enumerate(test_masks):
        remaining = order[~is_test]
        if split.validation:
            is_validation = _mark_named_validation(columns, split, order, remaining)
        else:
            fold_seed = derive_seed(seed, "validation", fold)
            is_validation = _deal_stratified(remaining, labels, VALIDATION_PARTS, fold_seed) == 0

        roles[fold, order[is_test]] = TEST
        roles[fold, remaining] = np.where(is_validation, VALIDATION, TRAIN)
    return roles


def _mark_held_out_sites(sites: Array, split: Split) -> list[Array]:
    """Marks the test cells of each fold: those of the named sites, or else of each site in turn."""
    if split.test:
        require_values(split.test, sites, "split.test")
        require_one_spelling(sites, "split.test", split.test)
        return [np.isin(sites, split.test)]

    require_one_spelling(sites, "split.leave_out")
    site_names = np.unique(sites)
    if not 2 <= len(site_names) <= MOST_SITES:
        raise StudyError(
            f"split.leave_out needs 2 to {MOST_SITES} values, not {len(site_names)}. Use folds."
        )
    return [np.isin(sites, [site]) for site in site_names]


def _mark_named_validation(columns: Columns, split: Split, order: Array, remaining: Array) -> Array:
    """Marks those of the `remaining` rows whose value the study names for validation."""
    name = split.validation_column or split.column or ""
    column = columns.read_required(name, "split.validation_column")
    require_values(split.validation, column[order], "split.validation")
    require_one_spelling(column[order], "split.validation", split.validation)
    return np.isin(column[remaining], split.validation)


def _deal_stratified(rows: Array, labels: Array, part_count: int, seed: int) -> Array:
    """Assigns each of `rows` to a part at random, so that every label is spread evenly.

    The rows are shuffled within their labels, and then dealt out in turn like cards.
    """
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    by_label = shuffled[np.argsort(labels[rows][shuffled], kind="stable")]

    parts = np.empty(len(rows), int)
    parts[by_label] = np.arange(len(rows)) % part_count
    return parts
