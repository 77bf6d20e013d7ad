"""The look-alike pairs of two groups in a study, and what is known of them before any protein is read."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..budget.lookalikes import choose_sample, with_lookalikes
from ..data.cells import Cells, Selection
from ..engine.inputs import Input
from ..engine.jobs import Job
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from ..probes.sample import Sample
from . import jobs
from .levels import layout_of

MANY_DOUBLETS = 0.6  # of the pairs; among real NK and T cells, a third is usual
NOTABLE_SHARE = 0.05  # of the pairs; a label or donor with fewer cannot carry a finding


class LeftOut(NamedTuple):
    kind: Literal["label", "donor"]
    name: str
    selection: Selection

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True)
class Lookalikes:
    """`is_doublet` is for each cell of the sample."""

    cells: Cells
    without_pairs: Job[Sample]  # which no model changes
    sample: Job[Sample]
    is_doublet: Job[Array]

    def pairs(self, selection: Selection) -> Array:
        """As rows of the data."""
        return self.sample.result.rows[self._places(selection)]

    def has_doublet(self, selection: Selection) -> Array:
        """For each pair."""
        return np.asarray(self.is_doublet.result[self._places(selection)].any(1))

    def doublet_problem(self, selection: Selection) -> str | None:
        """Why these pairs cannot be blamed on the model, if too many hold a cell that looks like two."""
        flags = self.has_doublet(selection)
        if not len(flags) or flags.mean() < MANY_DOUBLETS:
            return None
        return (
            f"in {flags.mean():.0%} of the look-alike pairs one cell looks like a doublet, with both groups' markers "
            "and far more counts than its label; leave doublets out with data.exclude"
        )

    def left_out(self, selection: Selection) -> list[LeftOut]:
        """The selection less each label and donor that is in a notable share of its pairs, but not in all."""
        pairs, found = self.pairs(selection), []
        for label in _notable(self.cells.labels[pairs]):
            labels = tuple(sorted([*selection.without_labels, label]))
            found.append(LeftOut("label", label, replace(selection, without_labels=labels)))
        for donor in _notable(self.cells.donors[pairs]):
            found.append(LeftOut("donor", donor, replace(selection, without_donor=donor)))
        return found

    def _places(self, selection: Selection) -> Array:
        sample = self.sample.result
        return sample.pairs[selection.mask(self.cells)[sample.rows][sample.pairs].all(1)]


def _notable(of_pairs: Array) -> list[str]:
    names = sorted(set(of_pairs.ravel().tolist()) - {""})
    return [name for name in names if NOTABLE_SHARE <= (of_pairs == name).any(1).mean() < 1]


def find_lookalikes(inputs: Inputs, groups: Input[Array]) -> Lookalikes:
    """This only names the jobs, so that those of many groups can run together."""
    data, study, layout = inputs.data, inputs.study, layout_of(inputs).later
    cells = Job("Choosing cells", choose_sample, layout, groups.later)
    z, neighbours, fewest = inputs.pairing_embedding.later, study.pairs.given_neighbours, study.thresholds.min_cells
    sample = Job("Finding look-alike pairs", with_lookalikes, cells.later, z, layout, groups.later, neighbours, fewest)
    is_doublet = Job(
        "Looking for doublets",
        jobs.look_like_doublets,
        data.rna.later,
        data.targets.later,
        data.cells.later,
        groups.later,
        cells.later,
    )
    return Lookalikes(inputs.cells, cells, sample, is_doublet)
