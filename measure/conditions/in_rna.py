"""Which responses to a condition the RNA shows. `responses.py` then measures how much of each a model keeps.

A response is how much more often than by chance a cell's neighbours share its condition. Where donors have several
conditions, neighbours are of the cell's own donor. Where a condition belongs to the donor, so does every batch effect,
and they are of other donors. Either way the donor is the unit: what only some donors show is no response.

Each label has one response, to all its conditions. In a screen, each perturbation is held against the controls.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from ...probes.arrays import Array, factorise, subsample, subsample_evenly
from ...probes.pseudobulk import differing_genes
from ...probes.sample import batch_sizes, centre_within
from ...probes.significance import adjust_p_values, critical_t
from ...reading.cells import Rna
from ..figures import BUCKET_UNIT
from ..neighbours.search import Geometry, Neighbours, Points, find_neighbours
from ..question.layout import group_by_batch
from ..question.question import Question
from .signatures import Signature, find_signature

FEWEST_CELLS = 8  # of one label, donor and condition
MOST_CELLS = 1500  # of a label
FEWEST_PERTURBED, MOST_PERTURBED = 15, 400  # cells of one perturbation
CONTROLS_IN_A_DONOR = 20  # or as many as it has perturbed cells, if those are more
WEAKEST = 0.1  # a smaller response gives no steady share
STEADY_ERROR = 0.125  # of the response
MANY_DONORS = 8  # with fewer, every donor must show it
ONE_SIDED = 1.645
FALSE_RESPONSES = 0.05  # the false discovery rate of a screen
FEWEST_GENES, FALSE_GENES = 3, 0.2  # so many, at this false discovery rate


@dataclass(frozen=True)
class Agreement:
    """A response in one space, with each bucket's influence, and each donor's own value and standard error."""

    value: float
    by_bucket: Array
    by_donor: Array
    errors: Array


@dataclass(frozen=True)
class RnaResponse:
    """Some cells that differ in their condition, and what the RNA shows in them. Without a `found`, too few do."""

    label: str  # empty in a screen without labels
    condition: str  # the perturbation, in a screen
    rows: Array
    is_within_donors: bool
    found: Agreement | None = None
    is_there: bool = False
    signature: Signature | None = None


def name_response(label: str, condition: str) -> str:
    """Names one by its label, by its perturbation, or as "STAT1 in monocytes"."""
    return " in ".join(filter(None, [condition, label]))


def find_rna_responses(
    rna: Rna, components: Array, question: Question, rows: Array
) -> list[RnaResponse]:
    rows = rows[question.conditions[rows] >= 0]
    if not len(rows):
        return []
    is_within_donors = len(_in_donors_with_several(rows, question)) > len(rows) / 2
    choose_cells = _choose_screen_cells if question.control else _choose_label_cells

    responses = []
    for label, condition, cells in choose_cells(question, rows):
        if len(cells):
            cells = (
                _in_donors_with_several(cells, question)
                if is_within_donors
                else _in_several_donors(cells, question)
            )
        response = RnaResponse(label, condition, cells, is_within_donors)
        if len(np.unique(question.conditions[cells])) > 1:
            response = _measure_in_rna(response, rna, components, question)
        responses.append(response)

    if question.control:
        responses = _keep_discoveries(responses)
    return [_add_signature(response, rna, components, question) for response in responses]


def _choose_label_cells(question: Question, rows: Array) -> Iterator[tuple[str, str, Array]]:
    donors, conditions = question.layout.donors, question.conditions
    for code, label in enumerate(question.label_names):
        cells = rows[question.labels[rows] == code]
        if not len(cells):
            continue
        samples = factorise(donors[cells], conditions[cells])
        # Hundreds of samples get more cells, or thinning would leave each with too few to be compared.
        cells = subsample_evenly(
            cells, samples, max(MOST_CELLS, 2 * FEWEST_CELLS * (samples.max() + 1))
        )
        yield (
            label,
            "",
            cells[batch_sizes(factorise(donors[cells], conditions[cells])) >= FEWEST_CELLS],
        )


def _choose_screen_cells(question: Question, rows: Array) -> Iterator[tuple[str, str, Array]]:
    """Gives each perturbation about as many controls as it has cells, or those would be all of its neighbours."""
    donors = question.layout.donors
    for label in question.screened_labels:
        cells = rows[question.label_of_row[rows] == label] if label else rows
        is_control = question.conditions[cells] == question.condition_names.index(question.control)
        controls = {
            donors[near[0]]: near
            for _, near in group_by_batch(donors, cells, cells[is_control])
            if len(near)
        }
        for condition in question.perturbations:
            is_perturbed = question.conditions[cells] == question.condition_names.index(condition)
            perturbed = subsample(cells[is_perturbed], MOST_PERTURBED)
            if len(perturbed) < FEWEST_PERTURBED:
                yield label, condition, perturbed[:0]
                continue
            sizes = np.bincount(donors[perturbed], minlength=donors.max() + 1).clip(
                min=CONTROLS_IN_A_DONOR
            )
            matched = [
                subsample(of_donor, int(sizes[donor])) for donor, of_donor in controls.items()
            ]
            yield label, condition, np.concatenate([perturbed, *matched])


def _measure_in_rna(
    response: RnaResponse, rna: Rna, components: Array, question: Question
) -> RnaResponse:
    neighbours = find_response_neighbours(Points(components, question.metric), question, response)
    if len(np.unique(question.conditions[neighbours.rows])) < 2:
        return response
    found = measure_agreement(neighbours, question, response)
    if response.condition and response.is_within_donors:
        # A screen has few cells of a perturbation in each of its replicates, so most of them will do.
        is_there = bool(np.median(found.by_donor) > 0)
    else:
        is_there = _holds_in_donors(found.by_donor, ONE_SIDED * found.errors)
    if not (is_there or response.is_within_donors or found.value <= WEAKEST):
        # A batch effect can hide a real response in one donor's neighbours, though its genes show it.
        donors, conditions = (
            factorise(one[response.rows]) for one in (question.layout.donors, question.conditions)
        )
        is_there = (
            differing_genes(rna.logs(response.rows), donors, conditions, FALSE_GENES)
            >= FEWEST_GENES
        )
    return replace(
        response,
        found=found,
        is_there=is_there and _is_strong(found, question.conditions[response.rows]),
    )


def _is_strong(found: Agreement, conditions: Array) -> bool:
    """Among hundreds of conditions few neighbours share a cell's own, so less will do there, if it is steady."""
    others = len(np.unique(conditions)) - 1
    steady_from = float(np.linalg.norm(found.by_bucket)) / STEADY_ERROR
    return found.value > min(WEAKEST, max(WEAKEST / others, steady_from))


def _keep_discoveries(responses: list[RnaResponse]) -> list[RnaResponse]:
    """Holds the false discovery rate of all a screen's responses, by Benjamini and Hochberg's rule."""
    tested = {place: response.found for place, response in enumerate(responses) if response.found}
    if not tested:
        return responses
    z_scores = np.array(
        [
            found.value / max(np.linalg.norm(found.by_bucket), BUCKET_UNIT)
            for found in tested.values()
        ]
    )
    rates = dict(zip(tested, adjust_p_values(ndtr(-z_scores)).tolist(), strict=True))
    return [
        replace(response, is_there=response.is_there and rates[place] <= FALSE_RESPONSES)
        for place, response in enumerate(responses)
    ]


def _add_signature(
    response: RnaResponse, rna: Rna, components: Array, question: Question
) -> RnaResponse:
    if not response.is_there:
        return response
    rows = response.rows
    donors, conditions = factorise(question.layout.donors[rows]), question.conditions[rows]
    strata = donors if response.is_within_donors else np.zeros_like(donors)
    signature = find_signature(
        rna.logs(rows), components[rows], conditions, strata, factorise(donors, conditions)
    )
    return replace(response, signature=signature)


def _in_donors_with_several(rows: Array, question: Question) -> Array:
    return rows[count_kinds_beside(question.layout.donors[rows], question.conditions[rows]) > 1]


def _in_several_donors(rows: Array, question: Question) -> Array:
    """A condition that one donor alone has cannot be told from a batch."""
    return rows[count_kinds_beside(question.conditions[rows], question.layout.donors[rows]) > 1]


def count_kinds_beside(ours: Array, theirs: Array) -> Array:
    """For each cell, how many values of `theirs` go with its value of `ours`."""
    return np.bincount(np.unique(np.c_[ours, theirs], axis=0)[:, 0])[ours]


def find_response_neighbours(
    geometry: Geometry, question: Question, response: RnaResponse
) -> Neighbours:
    donors, rows = question.layout.donors, response.rows
    if response.is_within_donors:
        return find_neighbours(geometry, donors, rows, rows)
    return find_neighbours(geometry, question.labels, rows, rows, apart=donors)


def measure_agreement(
    neighbours: Neighbours, question: Question, response: RnaResponse
) -> Agreement:
    """Each condition counts alike."""
    donors, conditions = (
        factorise(column[neighbours.rows])
        for column in (question.layout.donors, question.conditions)
    )
    in_donor, in_sample = batch_sizes(donors), batch_sizes(factorise(donors, conditions))
    if response.is_within_donors:
        chance = (in_donor - in_sample) / np.maximum(
            in_donor - 1, 1
        )  # that a neighbour has another condition
    else:
        chance = 1 - (batch_sizes(conditions) - in_sample) / (len(donors) - in_donor)
    chance = np.maximum(chance, 1e-3)
    by_cell = np.where(neighbours.has_any, 1 - neighbours.mixing(question.conditions) / chance, 0)
    weights = 1 / batch_sizes(conditions) / (conditions.max() + 1)
    effects = neighbours.effects_on_mixing(question.conditions) * -(weights / chance)[:, None]
    by_bucket = neighbours.influence(
        weights * centre_within(by_cell, conditions), effects, question.layout.buckets
    )
    sizes = np.bincount(donors)
    errors = np.sqrt(
        np.bincount(donors, np.square(centre_within(by_cell, donors)))
        / sizes
        / np.maximum(sizes - 1, 1)
    )
    by_donor = np.bincount(donors, weights * by_cell) / np.bincount(donors, weights)
    return Agreement(float(weights @ by_cell), by_bucket, by_donor, errors)


def _holds_in_donors(by_donor: Array, doubts: Array) -> bool:
    """Whether each is above 0 beyond its doubt or, of many donors, their mean is."""
    if len(by_donor) < MANY_DONORS:
        return bool((by_donor > doubts).all())
    # Donors are each other's neighbours, so they count as half as many.
    error = by_donor.std(ddof=1) / np.sqrt(len(by_donor) / 2)
    return bool(by_donor.mean() > critical_t(len(by_donor) - 1) * error)
