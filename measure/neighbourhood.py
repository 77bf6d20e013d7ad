"""Every figure that rests on neighbours: confusion, shown, batch mixing, and the response to a condition."""

from dataclasses import dataclass, replace

import numpy as np

from ..probes.arrays import Array, codes_of, thinned_evenly
from ..reading.cells import Cells
from ..study.schema import ALL
from .batch_mixing import batch_mixing
from .figures import Score
from .layout import ASKED_IN_AN_ATLAS
from .neighbours import RNA, Neighbours, confusion, find_neighbours
from .question import Question
from .responses import Response, RnaResponse, responses_of, rna_responses
from .shown import Variations, guesses_of, shown, variations_of


@dataclass(frozen=True)
class AskedCells:
    """One pair set's cells whose neighbours are sought, the `candidates` for that, and how the first vary."""

    pair_set: str
    rows: Array
    candidates: Array
    variations: Variations
    responses: list[RnaResponse]


@dataclass(frozen=True)
class Neighbourhood:
    """What one space shows. All but the `scores` are of the first pair set."""

    scores: list[Score]
    neighbours: Neighbours
    responses: list[Response]
    errors: Array  # by row of the data: the squared error of its neighbours' mean, where the usual variation is 1


@dataclass(frozen=True)
class Survey:
    """What no model changes of these figures."""

    asked: list[AskedCells]
    of_rna: Neighbourhood | None


def survey(cells: Cells, question: Question, components: Array) -> Survey:
    asked = [_asked_cells(name, cells, question, components) for name in question.pair_sets]
    of_rna = neighbourhood_of(components, RNA, cells, question, asked, is_whole=True) if cells.has_rna else None
    return Survey(asked, of_rna)


def neighbourhood_of(
    space: Array, depth: str, cells: Cells, question: Question, asked: list[AskedCells], is_whole: bool
) -> Neighbourhood:
    """An earlier layer is not asked the whole: not about labels, batches and conditions."""
    first, *others = (_of_pair_set(space, cells, question, one, is_whole) for one in asked)
    scores = [replace(score, depth=depth) for found in (first, *others) for score in found.scores]
    return replace(first, scores=scores)


def shown_among_own_label(space: Array, question: Question, asked: AskedCells) -> Score | None:
    """With neighbours of the cell's own label alone. A model that was given the labels gains nothing here."""
    strata = codes_of(question.layout.batches, question.labels)
    neighbours = find_neighbours(space, strata, asked.rows, asked.candidates)
    guesses = guesses_of(neighbours, question, asked.variations)
    return shown(guesses, asked.variations, question.layout.buckets, question.labels >= 0)


def _asked_cells(pair_set: str, cells: Cells, question: Question, components: Array) -> AskedCells:
    is_counted = question.pair_sets[pair_set].mask(cells) & (question.groups >= 0)
    candidates = question.layout.tested[is_counted[question.layout.tested]]
    rows = question.tested[is_counted[question.tested]]
    if not question.group_names:
        rows = np.union1d(rows, thinned_evenly(candidates, question.labels[candidates], ASKED_IN_AN_ATLAS))
        rows = candidates[np.isin(candidates, rows)]
    places = np.array(question.answered(is_counted), int)
    variations = variations_of(question, places, rows, candidates)
    return AskedCells(
        pair_set, rows, candidates, variations, rna_responses(cells.rna, components, question, candidates)
    )


def _of_pair_set(space: Array, cells: Cells, question: Question, asked: AskedCells, is_whole: bool) -> Neighbourhood:
    variations, buckets = asked.variations, question.layout.buckets
    neighbours = find_neighbours(space, question.layout.batches, asked.rows, asked.candidates)
    guesses = guesses_of(neighbours, question, variations)
    by_protein = {ALL: shown(guesses, variations, buckets)}
    for place in variations.places.tolist() if question.are_named else ():
        of_one = guesses_of(neighbours, question, variations, place) if len(variations.places) > 1 else guesses
        by_protein[question.names[place]] = shown(of_one, variations, buckets)
    scores = [replace(score, protein=protein) for protein, score in by_protein.items() if score]
    for code, label in enumerate(question.label_names) if is_whole else ():
        if score := shown(guesses, variations, buckets, question.labels == code):
            scores.append(replace(score.within(label), protein=ALL))
    if cells.columns["label"] and (confused := confusion(neighbours, question)):
        scores.append(confused)
    responses = []
    if is_whole:
        responses, kept = responses_of(space, question, asked.responses, cells.rna)
        rows = thinned_evenly(asked.rows, question.labels[asked.rows], ASKED_IN_AN_ATLAS)
        scores += [*batch_mixing(space, question, rows), *kept]
    errors = np.full(len(cells), np.nan, np.float32)
    errors[neighbours.rows] = np.nansum(guesses.errors, 1) / (
        np.nansum(variations.squares) / max(len(asked.rows), 1) or 1
    )
    return Neighbourhood([replace(score, pair_set=asked.pair_set) for score in scores], neighbours, responses, errors)
