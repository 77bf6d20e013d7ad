"""Pairs of groups on which a model is scanned, as jobs."""

from dataclasses import dataclass

import numpy as np

from ..engine.inputs import Input
from ..engine.jobs import Job, gather
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from ..probes.sample import Sample
from . import jobs
from .levels import layout_of, repeats
from .lookalikes import MANY_DOUBLETS, find_lookalikes


@dataclass(frozen=True)
class Contrast:
    first: str
    second: str
    sample: Job[Sample]
    differences: Job[jobs.Differences]
    repeats: Job[Array] | None

    @property
    def is_noise(self) -> bool:
        return self.repeats is not None and not self.repeats.result.all()

    @property
    def is_of_doublets(self) -> bool:
        return self.differences.result.doublet_share >= MANY_DOUBLETS

    @property
    def can_be_read(self) -> bool:
        return bool(len(self.differences.result.columns)) and not (self.is_of_doublets or self.is_noise)


def of_mixed_labels(inputs: Inputs, most: int | None = None) -> list[Contrast]:
    """Every pair of labels that the model mixes, the most mixed first."""
    cells, layout, study, found = inputs.data.cells.later, layout_of(inputs).later, inputs.study, []
    z, neighbours, fewest = inputs.pairing_embedding.later, study.pairs.given_neighbours, study.thresholds.min_cells
    mixed = Job("Finding mixed labels", jobs.mixed_labels, z, cells, layout, neighbours, fewest)
    for labels in mixed.result[:most]:
        groups = Job("Reading the groups", jobs.groups_of, cells, labels.first, labels.second)
        found.append(_contrast(inputs, labels.first, labels.second, groups))
    gather(job for one in found for job in (one.differences, one.repeats) if job)
    return found


def of_groups(inputs: Inputs) -> Contrast:
    first, second = inputs.study.groups
    return _contrast(inputs, first, second, inputs.groups)


def _contrast(inputs: Inputs, first: str, second: str, groups: Input[Array]) -> Contrast:
    found = find_lookalikes(inputs, groups)
    sample, targets, fewest = found.sample, inputs.data.targets.later, inputs.study.thresholds.min_cells
    is_among_all_labels = inputs.data.kind.are_labels and not inputs.study.groups
    columns = np.array([inputs.panel.index(first)]) if is_among_all_labels else inputs.columns
    differences = Job(
        "Comparing the labels", jobs.differences, sample.later, targets, columns, found.is_doublet.later, fewest
    )
    return Contrast(first, second, sample, differences, repeats(inputs, found.without_pairs, columns))
