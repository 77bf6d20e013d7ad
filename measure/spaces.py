"""An embedding or graph as a space: the cells that are asked about, their neighbours in it, and how those vote."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..probes.arrays import Array, factorise, subsample_evenly
from ..reading.cells import Cells
from .conditions.in_rna import RnaResponse, find_rna_responses
from .neighbours.search import Geometry, Neighbours, VoterPool, find_neighbours
from .neighbours.shown import AdjustedTargets, Votes, adjust_targets, vote_on_targets
from .question.layout import ASKED_IN_AN_ATLAS, MOST_CANDIDATES
from .question.question import Question


@dataclass(frozen=True)
class QueryCells:
    """One pair set's cells whose neighbours are sought, with all that no model changes about them."""

    pair_set: str
    rows: Array
    candidates: Array  # all the test cells of the pair set, of which `rows` may be a subsample
    voter_pool: VoterPool
    targets: AdjustedTargets
    responses: list[RnaResponse]


def choose_query_cells(
    pair_set: str, cells: Cells, question: Question, components: Array
) -> QueryCells:
    is_counted = question.pair_sets[pair_set].mask(cells) & (question.groups >= 0)
    candidates = question.layout.tested[is_counted[question.layout.tested]]
    rows = question.tested[is_counted[question.tested]]
    if not question.group_names:
        # Neighbours cost less than regressions, so more of an atlas is asked about than its readers fit.
        more_rows = subsample_evenly(candidates, question.labels[candidates], ASKED_IN_AN_ATLAS)
        rows = candidates[np.isin(candidates, np.union1d(rows, more_rows))]

    batches = question.batches_to_mix
    if "batch_mixing" in question.uncompared:
        batches = np.zeros_like(
            batches
        )  # a model that is not asked to mix the batches is not judged across them
    may_vote = subsample_evenly(rows, question.labels[rows], MOST_CANDIDATES)
    return QueryCells(
        pair_set=pair_set,
        rows=rows,
        candidates=candidates,
        voter_pool=VoterPool.from_columns(may_vote, batches, question.labels, question.conditions),
        targets=adjust_targets(question, np.array(question.answered(is_counted), int), rows),
        responses=find_rna_responses(cells.rna, components, question, candidates),
    )


@dataclass(frozen=True)
class Space:
    """What the function of a figure is given: one geometry, and the neighbours of one pair set's cells in it."""

    geometry: Geometry
    cells: Cells
    question: Question
    asked: QueryCells
    neighbours: Neighbours  # in any batch; for two groups, in the cell's own donor
    voters: Neighbours  # in other batches
    is_asked_in_full: bool  # an earlier layer is not asked about labels, batches and conditions

    @classmethod
    def search(
        cls,
        geometry: Geometry,
        cells: Cells,
        question: Question,
        asked: QueryCells,
        is_asked_in_full: bool,
    ) -> Self:
        """Finds the neighbours, which several figures share."""
        for_voting = geometry
        if question.listed_neighbours:
            # A walk in a small graph finds fewer cells of other batches than a search of the embedding behind it would.
            for_voting = geometry.as_graph(question.layout.tested, question.listed_neighbours)
        neighbours, voters = asked.voter_pool.search(for_voting, asked.rows)
        neighbours = neighbours.select(neighbours.has_any)
        if question.group_names:
            neighbours = find_neighbours(
                geometry, question.layout.batches, asked.rows, asked.candidates
            )
        return cls(geometry, cells, question, asked, neighbours, voters, is_asked_in_full)

    @cached_property
    def votes(self) -> Votes:
        """The voters' prediction of all the targets."""
        return vote_on_targets(self.voters, self.asked.targets)

    @cached_property
    def like_neighbours(self) -> Neighbours:
        """The neighbours among cells of the same label and condition, in any batch."""
        question, rows = self.question, self.asked.rows
        rows = subsample_evenly(rows, question.labels[rows], ASKED_IN_AN_ATLAS)
        if question.label_names:
            rows = rows[question.labels[rows] >= 0]
        return find_neighbours(
            self.geometry, factorise(question.labels, question.conditions), rows, rows
        )

    def cell_errors(self) -> Array:
        """Gives each row of the data the squared error of its voters' mean, where the usual variation is 1."""
        usual_variation = np.nansum(self.asked.targets.squared_deviations) / max(
            len(self.asked.rows), 1
        )
        errors = np.full(len(self.cells), np.nan, np.float32)
        errors[self.voters.rows] = np.nansum(self.votes.squared_errors, 1) / (usual_variation or 1)
        return errors
