"""Pairs of groups on which one model is scanned or several are ranked, as jobs."""

from dataclasses import dataclass

from ..engine.inputs import Input, all_later
from ..engine.jobs import Job, gather
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from ..probes.sample import Sample
from . import jobs
from .lookalikes import MANY_DOUBLETS, find_lookalikes


@dataclass(frozen=True)
class Contrast:
    first: str
    second: str
    sample: Job[Sample]
    differences: Job[jobs.Differences]

    @property
    def is_of_doublets(self) -> bool:
        return self.differences.result.doublet_share >= MANY_DOUBLETS

    @property
    def can_be_read(self) -> bool:
        return bool(len(self.differences.result.columns)) and not self.is_of_doublets


def of_mixed_labels(inputs: Inputs, embeddings: list[Input[Array]], most: int | None = None) -> list[Contrast]:
    """Every pair of labels that any of the embeddings mixes, the most mixed first."""
    cells, order, study, found = inputs.data.cells.later, inputs.order.later, inputs.study, []
    neighbours, fewest = study.pairs.given_neighbours, study.thresholds.min_cells
    mixed = Job(
        "Finding mixed labels",
        jobs.mixed_labels,
        all_later(embeddings),
        cells,
        order,
        inputs.holdouts,
        neighbours,
        fewest,
    )
    for labels in mixed.result[:most]:
        groups = Job("Reading the groups", jobs.groups_of, cells, labels.first, labels.second)
        found.append(_contrast(inputs, embeddings, labels.first, labels.second, groups))
    gather(one.differences for one in found)
    return found


def of_groups(inputs: Inputs, embeddings: list[Input[Array]]) -> Contrast:
    first, second = inputs.study.groups
    return _contrast(inputs, embeddings, first, second, inputs.groups)


def _contrast(
    inputs: Inputs, embeddings: list[Input[Array]], first: str, second: str, groups: Input[Array]
) -> Contrast:
    found = find_lookalikes(inputs, groups, embeddings)
    sample, targets, fewest = found.sample, inputs.data.targets.later, inputs.study.thresholds.min_cells
    differences = Job(
        "Comparing the labels", jobs.differences, sample.later, targets, inputs.columns, found.is_doublet.later, fewest
    )
    return Contrast(first, second, sample, differences)
