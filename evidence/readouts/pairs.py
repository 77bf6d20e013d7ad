"""The pairs of cells on which read-outs are scored.

A look-alike pair is an edge of a nearest-neighbour graph that joins the study's two groups. The
graphs are built without regard to the groups, within pools of cells: a fold's test cells or, under
the calibrated method, those of them that share a donor. So one fit predicts both cells of a pair.

A `Selection` says which cells count, and a pair set is a selection that the study gives a name.
"""

from itertools import chain

import numpy as np

from ...engine.machine import measure_usable_memory
from ...engine.memo import cached_method
from ...engine.runner import Call
from ...judge.methods import Method
from ...measure.question.question import Selection
from ...probes.arrays import Array, derive_seed
from ...study.errors import StudyError
from .inputs import ReadoutInputs
from .steps import pairing
from .steps.values import PairList

BYTES_A_PAIR = 24_000  # several copies of a pair's weight in each of about 4,000 resamples
GIGABYTE = 1e9


class FoldPairs:
    """Finds a study's look-alike pairs and random pairs within its folds, each of them once."""

    def __init__(self, inputs: ReadoutInputs, method: Method) -> None:
        self.inputs = inputs
        self.study = inputs.study
        self.runner = inputs.runner
        self.most_pairs = method.most_pairs
        self.selections = inputs.question.pair_sets  # by the name of the pair set

        if method.pairs_within_donors:
            donors = inputs.cells.donors
            self.pools_by_fold = [_split_by_donor(fold.test, donors) for fold in inputs.folds]
        else:
            self.pools_by_fold = [[fold.test] for fold in inputs.folds]

    @cached_method
    def get_pairs(self, selection: Selection) -> PairList:
        """Gives the selected cells' look-alike pairs, or random pairs if the selection says so."""
        if selection.is_at_random:
            return self._match_at_random(selection)

        graphs = self._get_graphs(self.study.pairs.embedding or self.inputs.z)
        groups = self.inputs.question.groups
        is_counted = self.inputs.get_mask(selection)
        return self.runner.run(
            "Selecting pairs",
            pairing.select_lookalikes,
            graphs,
            groups,
            is_counted,
            self.most_pairs,
        )

    @cached_method
    def get_rows(self, selection: Selection) -> Array:
        """Gives those pairs as (pairs, 2) rows of the data, if there is memory to resample them."""
        rows = self.get_pairs(selection).rows
        needed_bytes = len(rows) * BYTES_A_PAIR
        if needed_bytes > GIGABYTE and needed_bytes > measure_usable_memory():
            raise StudyError(
                f"Resampling {len(rows):,} look-alike pairs takes about "
                f"{needed_bytes / GIGABYTE:.0f} GB, and {measure_usable_memory() / GIGABYTE:.1f} "
                'GB are free. Lower pairs.neighbours, or use method = "calibrated".'
            )
        return rows

    @cached_method
    def get_random_lists(self, selection: Selection) -> list[Array]:
        """Gives several lists of random pairs (pairs, 2), against which look-alikes are held."""
        pools = list(chain.from_iterable(self.pools_by_fold))
        return self.runner.run(
            "Drawing random pairs",
            pairing.draw_random_lists,
            pools,
            groups=self.inputs.question.groups,
            lookalikes=self.get_pairs(Selection()),
            is_counted=self.inputs.get_mask(selection),
            seed=derive_seed(self.study.seed, "random"),
        )

    @cached_method
    def plan_graphs(self, embedding_name: str) -> list[Call[Array]]:
        """Plans each fold's neighbour graph in a depth, in "pca" or in an obsm table."""
        embeddings = self.inputs.get_embedding_by_fold(embedding_name)
        n_neighbours = self.study.pairs.neighbours
        calls = []
        for embedding, pools in zip(embeddings, self.pools_by_fold, strict=True):
            call = self.runner.plan(
                "Finding neighbours",
                pairing.find_edges_within_pools,
                embedding,
                pools,
                n_neighbours,
            )
            calls.append(call)
        return calls

    @cached_method
    def plan_mixing_rate(self, depth: str) -> Call[float]:
        """Plans the fraction of the edges in this depth's own graphs that join the two groups."""
        graphs = self._get_graphs(depth)
        groups = self.inputs.question.groups
        has_label = self.inputs.cells.labels != ""
        return self.runner.plan("Scoring", pairing.compute_mixing_rate, graphs, groups, has_label)

    def plan_closeness(self, depth: str, selection: Selection) -> Call[dict[str, float]]:
        """Plans the median cosines of the look-alike pairs and of random pairs at this depth."""
        lookalikes = self.get_pairs(selection)
        random_lists = self.get_random_lists(selection)
        return self.runner.plan(
            "Measuring cosines",
            pairing.measure_closeness,
            embedding=self.inputs.get_embedding(depth),
            folds=self.inputs.folds,
            groups=self.inputs.question.groups,
            lookalikes=lookalikes,
            random_lists=random_lists,
        )

    @cached_method
    def _get_graphs(self, embedding_name: str) -> list[Array]:
        return self.runner.map(self.plan_graphs(embedding_name))

    def _match_at_random(self, selection: Selection) -> PairList:
        return self.runner.run(
            "Drawing random pairs",
            pairing.match_at_random,
            self.pools_by_fold,
            groups=self.inputs.question.groups,
            is_counted=self.inputs.get_mask(selection),
            seed=derive_seed(self.study.seed, "neutral"),
        )


def _split_by_donor(rows: Array, donors: Array) -> list[Array]:
    row_donors = donors[rows]
    return [rows[row_donors == donor] for donor in np.unique(row_donors)]
