"""The pairs on which read-outs are scored, as jobs. The neighbour graphs know no groups."""

import numpy as np

from ..data.cells import Selection
from ..engine.inputs import Input, all_later
from ..engine.jobs import Job
from ..engine.machine import usable_memory
from ..engine.memo import remembered
from ..inputs.inputs import Inputs
from ..probes.arrays import Array, seed_for
from ..study.errors import StudyError
from .jobs import pairing
from .jobs.values import PairList
from .methods import Method

BYTES_A_PAIR = 24_000  # its weights in every resample, some times over


class FoldPairs:
    def __init__(self, inputs: Inputs, method: Method) -> None:
        self.inputs, self.study, self.most_pairs = inputs, inputs.study, method.most_pairs
        # By fold, the lists of test cells within which pairs are made.
        self.held_out = [
            _by_donor(fold.test, inputs.cells.donors) if method.pairs_within_donors else [fold.test]
            for fold in inputs.folds
        ]
        self.selections = inputs.selections

    @remembered
    def graphs(self, embedding: str) -> list[Job[Array]]:
        return [
            Job("Finding neighbours", pairing.neighbour_graph, values.later, held_out, self.study.pairs.neighbours)
            for values, held_out in zip(self.inputs.by_fold(embedding), self.held_out, strict=True)
        ]

    @remembered
    def pairs(self, selection: Selection) -> Job[PairList]:
        graphs, inputs = all_later(self.graphs(self.inputs.paired_on)), self.inputs
        return Job(
            "Selecting pairs",
            pairing.select,
            graphs,
            inputs.groups.later,
            inputs.data.cells.later,
            selection,
            self.most_pairs,
        )

    @remembered
    def rows(self, selection: Selection) -> Input[Array]:
        rows = self.pairs(selection).part("rows")
        needed = len(rows.result) * BYTES_A_PAIR
        if needed > 1e9 and needed > usable_memory():
            raise StudyError(
                f"Resampling {len(rows.result):,} look-alike pairs takes about {needed / 1e9:.0f} GB, and "
                f'{usable_memory() / 1e9:.1f} GB are free. Lower pairs.neighbours, or use method = "calibrated".'
            )
        return rows

    @remembered
    def random(self, selection: Selection) -> Job[list[Array]]:
        inputs, seed = self.inputs, seed_for(self.study.seed, "random")
        held_out = [cells for of_fold in self.held_out for cells in of_fold]
        groups, cells, every = inputs.groups.later, inputs.data.cells.later, self.pairs(Selection()).later
        return Job("Drawing random pairs", pairing.draw_random, held_out, groups, every, cells, selection, seed)

    @remembered
    def mixing_rate(self, depth: str) -> Job[float]:
        groups, cells = self.inputs.groups.later, self.inputs.data.cells.later
        return Job("Scoring", pairing.mixing_rate, all_later(self.graphs(depth)), groups, cells)

    def geometry(self, depth: str, selection: Selection) -> Job[dict[str, float]]:
        inputs, close, random = self.inputs, self.pairs(selection).later, self.random(selection).later
        values = inputs.embeddings.at(depth).later
        return Job("Measuring cosines", pairing.geometry, values, inputs.folds, inputs.groups.later, close, random)


def _by_donor(cells: Array, donors: Array) -> list[Array]:
    return [cells[donors[cells] == donor] for donor in np.unique(donors[cells])]
