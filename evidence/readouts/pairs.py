"""The pairs on which read-outs are scored. The neighbour graphs know no groups."""

import numpy as np

from ...engine.machine import usable_memory
from ...engine.memo import cached_method
from ...engine.runner import Call
from ...judge.methods import Method
from ...measure.question.question import Selection
from ...probes.arrays import Array, derive_seed
from ...study.errors import StudyError
from .material import ReadoutInputs
from .steps import pairing
from .steps.values import PairList

BYTES_A_PAIR = 24_000  # its weights in every resample, some times over


class FoldPairs:
    def __init__(self, material: ReadoutInputs, method: Method) -> None:
        self.material, self.study, self.most_pairs = material, material.study, method.most_pairs
        self.runner = material.runner
        # By fold, the lists of test cells within which pairs are made.
        self.held_out = [
            _by_donor(fold.test, material.cells.donors)
            if method.pairs_within_donors
            else [fold.test]
            for fold in material.folds
        ]
        self.selections = material.question.pair_sets

    @cached_method
    def plan_graphs(self, embedding: str) -> list[Call[Array]]:
        return [
            self.runner.plan(
                "Finding neighbours",
                pairing.neighbour_graph,
                values,
                held_out,
                self.study.pairs.neighbours,
            )
            for values, held_out in zip(
                self.material.by_fold(embedding), self.held_out, strict=True
            )
        ]

    @cached_method
    def graphs(self, embedding: str) -> list[Array]:
        return self.runner.map(self.plan_graphs(embedding))

    @cached_method
    def pairs(self, selection: Selection) -> PairList:
        if selection.is_at_random:
            groups, seed = self.material.question.groups, derive_seed(self.study.seed, "neutral")
            return self.runner.run(
                "Drawing random pairs",
                pairing.matched_at_random,
                self.held_out,
                groups,
                self.material.mask(selection),
                seed,
            )
        graphs, material = self.graphs(self.study.pairs.embedding or self.material.z), self.material
        return self.runner.run(
            "Selecting pairs",
            pairing.select,
            graphs,
            material.question.groups,
            material.mask(selection),
            self.most_pairs,
        )

    @cached_method
    def rows(self, selection: Selection) -> Array:
        rows = self.pairs(selection).rows
        needed = len(rows) * BYTES_A_PAIR
        if needed > 1e9 and needed > usable_memory():
            raise StudyError(
                f"Resampling {len(rows):,} look-alike pairs takes about {needed / 1e9:.0f} GB, and "
                f'{usable_memory() / 1e9:.1f} GB are free. Lower pairs.neighbours, or use method = "calibrated".'
            )
        return rows

    @cached_method
    def random(self, selection: Selection) -> list[Array]:
        material, seed = self.material, derive_seed(self.study.seed, "random")
        held_out = [cells for of_fold in self.held_out for cells in of_fold]
        groups, every = material.question.groups, self.pairs(Selection())
        return self.runner.run(
            "Drawing random pairs",
            pairing.draw_random,
            held_out,
            groups,
            every,
            material.mask(selection),
            seed,
        )

    @cached_method
    def mixing_rate(self, depth: str) -> Call[float]:
        groups, has_label = self.material.question.groups, self.material.cells.labels != ""
        return self.runner.plan(
            "Scoring", pairing.mixing_rate, self.graphs(depth), groups, has_label
        )

    def geometry(self, depth: str, selection: Selection) -> Call[dict[str, float]]:
        material, close, random = self.material, self.pairs(selection), self.random(selection)
        values = material.at(depth)
        return self.runner.plan(
            "Measuring cosines",
            pairing.geometry,
            values,
            material.folds,
            material.question.groups,
            close,
            random,
        )


def _by_donor(cells: Array, donors: Array) -> list[Array]:
    return [cells[donors[cells] == donor] for donor in np.unique(donors[cells])]
