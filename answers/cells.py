"""Each cell's mixing, and whether the cell itself may be to blame for it."""

import numpy as np

from ..budget.mislabels import look_like_neither_group
from ..budget.mixing import Neighbours, rarer_of
from ..engine.jobs import Job
from ..inputs.inputs import Inputs
from ..results.answer import Columns
from . import jobs
from .lookalikes import Lookalikes


class OddCells:
    """`is_doublet` and `is_mislabelled` are by row of the data."""

    def __init__(self, inputs: Inputs, lookalikes: Lookalikes, in_z: Neighbours, in_rna: Neighbours | None) -> None:
        self.inputs, self.in_z, self.groups = inputs, in_z, inputs.groups.result
        components, sample = inputs.components_of_all.later if in_rna else None, lookalikes.sample
        of_other_group = Job(
            "Checking the labels",
            jobs.look_mislabelled,
            components,
            inputs.data.targets.later,
            inputs.groups.later,
            lookalikes.without_pairs.later,
        )
        self.tested = np.sort(sample.result.rows[sample.result.test])
        self.is_doublet, self.is_mislabelled = np.zeros((2, len(self.groups)), bool)
        self.is_doublet[sample.result.rows] = lookalikes.is_doublet.result
        self.is_mislabelled[sample.result.rows] = of_other_group.result
        if in_rna:
            self.is_mislabelled[look_like_neither_group(in_rna, self.groups, inputs.cells.labels)] = True
        self.is_mislabelled &= ~self.is_doublet

    def table(self) -> Columns:
        rows, mixing = self.tested, np.full(len(self.groups), np.nan)
        mixing[self.in_z.rows] = self.in_z.mixing(self.groups)
        columns = {
            "cell": self.inputs.cells.ids[rows],
            "group": np.array(list(self.inputs.study.groups))[self.groups[rows]],
            "mixing": mixing[rows],
            "looks_like_doublet": self.is_doublet[rows],
            "looks_mislabelled": self.is_mislabelled[rows],
        }
        return {name: column.tolist() for name, column in columns.items()}

    def share_of_mixing(self) -> float:
        """Of the rarer group's neighbours of the other group: in how many cases either cell is odd."""
        rarer = self.in_z.of(self.groups[self.in_z.rows] == rarer_of(self.groups, self.in_z.rows))
        are_other, is_odd = rarer.are_other(self.groups), self.is_doublet | self.is_mislabelled
        return float((are_other & (is_odd[rarer.nearest] | is_odd[rarer.rows, None])).sum() / max(are_other.sum(), 1))
