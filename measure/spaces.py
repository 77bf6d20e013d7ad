"""What the figures of a kNN graph are measured from: the query cells, and their neighbours.

`QueryCells` are chosen once for a study, and are the same for every model. A `Space` adds their
neighbours in one embedding or graph, which several figures share.

A study is either of two groups of cells or of a whole atlas. A pair set is a named selection of
its cells, such as all but one label. A cell's voters are its nearest neighbours from other
batches, whose mean predicts its targets (its proteins, its label, or gene programmes). A row is a
cell's position in the data.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..probes.arrays import Array, factorise, subsample_evenly
from ..reading.cells import Cells
from .conditions.in_rna import RnaResponse, find_rna_responses
from .neighbours.search import Geometry, Neighbours, VoterPool, find_neighbours
from .neighbours.shown import AdjustedTargets, Votes, adjust_targets, vote_on_targets
from .question.layout import MOST_CANDIDATES, MOST_QUERY_CELLS
from .question.question import Question


@dataclass(frozen=True)
class QueryCells:
    """The cells of one pair set whose neighbours are sought, with all that no model changes."""

    pair_set: str
    rows: Array
    candidates: Array  # all the test cells of the pair set, of which `rows` may be a subsample
    voter_pool: VoterPool
    targets: AdjustedTargets
    responses: list[RnaResponse]  # how the RNA itself differs between conditions


def choose_query_cells(
    pair_set: str, cells: Cells, question: Question, components: Array
) -> QueryCells:
    """Chooses a pair set's query cells, and prepares their targets and who may vote on them.

    `components` are the RNA's principal components, as (cells, components).
    """
    is_counted = question.pair_sets[pair_set].mark_cells(cells) & (question.groups >= 0)
    test_rows = question.layout.test_rows
    candidates = test_rows[is_counted[test_rows]]

    # The query cells include all those on which the regressions are tested. Neighbours cost less
    # than regressions, so an atlas gets more cells besides.
    rows = question.sample_test_rows[is_counted[question.sample_test_rows]]
    if not question.group_names:
        more_rows = subsample_evenly(candidates, question.labels[candidates], MOST_QUERY_CELLS)
        rows = candidates[np.isin(candidates, np.union1d(rows, more_rows))]

    batches = question.batches_to_mix
    if "batch_mixing" in question.uncompared_figures:
        # A model that is not asked to mix the batches is not judged across them.
        batches = np.zeros_like(batches)
    voter_rows = subsample_evenly(rows, question.labels[rows], MOST_CANDIDATES)
    voter_pool = VoterPool.from_columns(voter_rows, batches, question.labels, question.conditions)

    target_positions = np.array(question.list_answerable_targets(is_counted), int)
    return QueryCells(
        pair_set=pair_set,
        rows=rows,
        candidates=candidates,
        voter_pool=voter_pool,
        targets=adjust_targets(question, target_positions, rows),
        responses=find_rna_responses(cells.rna, components, question, candidates),
    )


@dataclass(frozen=True)
class Space:
    """One embedding or graph, with the neighbours that one pair set's query cells have in it.

    The function that measures a figure is given this.
    """

    geometry: Geometry
    cells: Cells
    question: Question
    query: QueryCells
    neighbours: Neighbours  # in any batch; for two groups, in the cell's own donor
    voters: Neighbours  # in other batches
    # This is false for an earlier layer, which gets only the confusion and the biology shown
    # over all cells.
    needs_all_figures: bool

    @classmethod
    def from_geometry(
        cls,
        geometry: Geometry,
        cells: Cells,
        question: Question,
        query: QueryCells,
        needs_all_figures: bool,
    ) -> Self:
        """Makes the space by finding the query cells' neighbours and voters."""
        voting_geometry = geometry
        if question.listed_neighbours:
            # One of the models is a graph that lists few neighbours. A walk in it finds fewer
            # cells of other batches than a search of an embedding would. To be fair to it, every
            # model gets its voters through a graph of the same size.
            voting_geometry = geometry.as_graph(
                question.layout.test_rows, question.listed_neighbours
            )
        neighbours, voters = query.voter_pool.search(voting_geometry, query.rows)

        if question.group_names:
            strata = question.layout.batches
            neighbours = find_neighbours(geometry, strata, query.rows, query.candidates)
        else:
            neighbours = neighbours.select(neighbours.has_neighbours)
        return cls(geometry, cells, question, query, neighbours, voters, needs_all_figures)

    @cached_property
    def votes(self) -> Votes:
        """The voters' prediction of all the targets."""
        return vote_on_targets(self.voters, self.query.targets)

    @cached_property
    def same_label_neighbours(self) -> Neighbours:
        """Each cell's neighbours among the cells of its own label and condition, in any batch."""
        labels = self.question.labels
        rows = subsample_evenly(self.query.rows, labels[self.query.rows], MOST_QUERY_CELLS)
        if self.question.label_names:
            rows = rows[labels[rows] >= 0]

        strata = factorise(labels, self.question.conditions)
        return find_neighbours(self.geometry, strata, rows, candidates=rows)

    def compute_cell_errors(self) -> Array:
        """Computes the squared error of each cell's voters, summed over the targets.

        The unit is the squared deviation of an average cell. The result has an entry for each
        row of the data, which is NaN unless that is a query cell.
        """
        total_squared_deviation = np.nansum(self.query.targets.squared_deviations)
        mean_squared_deviation = total_squared_deviation / max(len(self.query.rows), 1)
        squared_errors = np.nansum(self.votes.squared_errors, axis=1)

        errors = np.full(len(self.cells), np.nan, np.float32)
        errors[self.voters.rows] = squared_errors / (mean_squared_deviation or 1)
        return errors
