"""A task is what a fit sees of one fold: its cells, and targets scaled on its training cells."""

import numpy as np

from ...probes.arrays import Array
from ...probes.targets import scaled, upper_bounds
from ...study.errors import StudyError
from .shared import Result, Values


def task(cells: Result, has_genes: Array, fold: int) -> Values:
    order = cells["order"][has_genes[cells["order"]]]
    train, validation, test = (order[cells["roles"][fold, order] == role] for role in range(3))
    groups = cells["groups"]
    if len(test) < 2 or not all((groups[rows] == group).any() for rows in (train, validation) for group in (0, 1)):
        raise StudyError("A part of the split has too few cells with genes. Choose another split.")
    values = cells["values"][:, cells["chosen"]]
    bounds = upper_bounds(values[train])
    targets = scaled(values, bounds).astype(np.float32)
    return dict(
        train=train,
        validation=validation,
        test=test,
        rows=test,
        targets=targets,
        bounds=bounds,
        groups=groups,
    )


def measured(tasks: list[Result]) -> Values:
    """Each test cell's targets, on its own fold's scale."""
    values = np.full(tasks[0]["targets"].shape, np.nan, np.float32)
    for one in tasks:
        values[one["test"]] = one["targets"][one["test"]]
    return {"values": values}
