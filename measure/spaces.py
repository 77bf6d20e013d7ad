"""An embedding as a space: the cells that are asked about, their neighbours in it, and what those predict."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..probes.arrays import Array, codes_of, thinned_evenly
from ..reading.cells import Cells
from ..study.schema import ALL
from .conditions import RnaResponse, rna_responses
from .figures import Figure
from .layout import ASKED_IN_AN_ATLAS
from .neighbours import Neighbours, find_neighbours
from .question import Question
from .shown import NeighbourPredictions, Variations, predict_from_neighbours, shown, variations_of


@dataclass(frozen=True)
class AskedCells:
    """One pair set's cells whose neighbours are sought, with all that no model changes about them."""

    pair_set: str
    rows: Array
    candidates: Array  # the cells that may be their neighbours
    variations: Variations
    responses: list[RnaResponse]


def choose_asked_cells(pair_set: str, cells: Cells, question: Question, components: Array) -> AskedCells:
    is_counted = question.pair_sets[pair_set].mask(cells) & (question.groups >= 0)
    candidates = question.layout.tested[is_counted[question.layout.tested]]
    rows = question.tested[is_counted[question.tested]]
    if not question.group_names:
        # Neighbours cost less than regressions, so more of an atlas is asked about than its readers fit.
        more_rows = thinned_evenly(candidates, question.labels[candidates], ASKED_IN_AN_ATLAS)
        rows = candidates[np.isin(candidates, np.union1d(rows, more_rows))]

    places = np.array(question.answered(is_counted), int)
    variations = variations_of(question, places, rows, candidates)
    responses = rna_responses(cells.rna, components, question, candidates)
    return AskedCells(pair_set, rows, candidates, variations, responses)


@dataclass(frozen=True)
class Space:
    """What the function of a figure is given: one embedding, and the neighbours of one pair set's cells in it."""

    embedding: Array
    cells: Cells
    question: Question
    asked: AskedCells
    neighbours: Neighbours  # within each cell's own donor
    predictions: NeighbourPredictions
    is_asked_in_full: bool  # an earlier layer is not asked about labels, batches and conditions

    @classmethod
    def search(
        cls, embedding: Array, cells: Cells, question: Question, asked: AskedCells, is_asked_in_full: bool
    ) -> Self:
        """Finds the neighbours, which several figures share."""
        neighbours = find_neighbours(embedding, question.layout.batches, asked.rows, asked.candidates)
        predictions = predict_from_neighbours(neighbours, question, asked.variations)
        return cls(embedding, cells, question, asked, neighbours, predictions, is_asked_in_full)

    def cell_errors(self) -> Array:
        """Gives each row of the data the squared error of its neighbours' mean, where the usual variation is 1."""
        usual_variation = np.nansum(self.asked.variations.squares) / max(len(self.asked.rows), 1)
        errors = np.full(len(self.cells), np.nan, np.float32)
        errors[self.neighbours.rows] = np.nansum(self.predictions.errors, 1) / (usual_variation or 1)
        return errors


def shown_among_own_label(embedding: Array, question: Question, asked: AskedCells) -> Figure | None:
    """Measures `shown` with neighbours of the cell's own label. A model that was given the labels gains nothing."""
    strata = codes_of(question.layout.batches, question.labels)
    neighbours = find_neighbours(embedding, strata, asked.rows, asked.candidates)
    predictions = predict_from_neighbours(neighbours, question, asked.variations)
    figure = shown(predictions, asked.variations, question.layout.buckets, ALL, is_in_label=question.labels >= 0)
    return figure and replace(figure, name="shown_among_own_label", pair_set=asked.pair_set, is_final=True)
