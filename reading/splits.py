"""Train, validation and test cells. Cells are taken in the order of their ids, so file order has no effect."""

import numpy as np

from ..probes.arrays import Array, derive_seed
from ..study.errors import StudyError
from ..study.schema import Data, Split
from .cells import TEST, TRAIN, UNUSED, VALIDATION
from .joins import Columns
from .labels import require_one_spelling, require_values


def site_column(columns: Columns, split: Split, donors: Array | None) -> Array | None:
    """The column by whose values cells are held out, if there is one."""
    if split.leave_out == "donor" and donors is not None:
        return donors
    name = split.column or split.leave_out
    return columns.named(name, "[split]") if name else None


def assign_roles(
    columns: Columns, order: Array, sites: Array | None, split: Split, data: Data, seed: int
) -> Array:
    """Each cell's role in each fold, (folds, cells). `order` lists the cells that take part."""
    labels = columns.named_if_given(data.label, "data.label")
    if sites is None:
        parts = _deal(order, labels, split.folds or 0, derive_seed(seed, "folds"))
        tests = [parts == part for part in range(split.folds or 0)]
    else:
        order = order[sites[order] != ""]
        require_values(split.test, sites[order], "split.test")
        require_one_spelling(
            sites[order], "split.test" if split.test else "split.leave_out", split.test or None
        )
        held_out = [split.test] if split.test else [[site] for site in np.unique(sites[order])]
        if not split.test and not 2 <= len(held_out) <= 200:
            raise StudyError(
                f"split.leave_out needs 2 to 200 values, not {len(held_out)}. Use folds."
            )
        tests = [np.isin(sites[order], values) for values in held_out]
    roles = np.full((len(tests), len(labels)), UNUSED, np.int8)
    for fold, test in enumerate(tests):
        rest = order[~test]
        if split.validation:
            column = columns.named(
                split.validation_column or split.column or "", "split.validation_column"
            )
            require_values(split.validation, column[order], "split.validation")
            require_one_spelling(column[order], "split.validation", split.validation)
            held = np.isin(column[rest], split.validation)
        else:
            held = _deal(rest, labels, 5, derive_seed(seed, "validation", fold)) == 0
        roles[fold, order[test]], roles[fold, rest] = TEST, np.where(held, VALIDATION, TRAIN)
    return roles


def _deal(rows: Array, labels: Array, parts: int, seed: int) -> Array:
    """A part for each of `rows`, stratified by label."""
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    dealt = np.empty(len(rows), int)
    dealt[shuffled[np.argsort(labels[rows][shuffled], kind="stable")]] = (
        np.arange(len(rows)) % parts
    )
    return dealt
