"""The response to a condition: how much of it an embedding erases, and in which genes.

A response is how much more often than by chance a cell's neighbours share its condition. Where donors have several
conditions, neighbours are of the cell's own donor. Where a condition belongs to the donor, so does every batch effect,
and they are of other donors. Either way the donor is the unit: what only some donors show is no response.

Each label has one response, to all its conditions. In a screen, each perturbation is held against the controls.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from ..probes.arrays import Array, codes_of, thinned, thinned_evenly
from ..probes.pseudobulk import differing_genes
from ..probes.sample import batch_sizes, centred
from ..probes.significance import adjust_p_values, critical
from ..reading.cells import Rna
from .figures import BUCKET_UNIT, DONORS, Figure, Figures, bucket_error, in_one_field
from .layout import by_batch
from .neighbours import Geometry, Neighbours, Points, find_neighbours
from .question import Question
from .signatures import Signature, check_alignment, find_signature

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
MOSTLY = 0.5  # an embedding that only seems to keep so much of the responses was told the conditions
NAMED_ERASED_GENES = 5
NO_RESPONSE, NO_VERDICT = "no_response", "no_verdict"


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


def find_rna_responses(rna: Rna, components: Array, question: Question, rows: Array) -> list[RnaResponse]:
    rows = rows[question.conditions[rows] >= 0]
    if not len(rows):
        return []
    is_within_donors = len(_in_donors_with_several(rows, question)) > len(rows) / 2
    choose_cells = _choose_screen_cells if question.control else _choose_label_cells

    responses = []
    for label, condition, cells in choose_cells(question, rows):
        if len(cells):
            cells = (
                _in_donors_with_several(cells, question) if is_within_donors else _in_several_donors(cells, question)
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
        samples = codes_of(donors[cells], conditions[cells])
        # Hundreds of samples get more cells, or thinning would leave each with too few to be compared.
        cells = thinned_evenly(cells, samples, max(MOST_CELLS, 2 * FEWEST_CELLS * (samples.max() + 1)))
        yield label, "", cells[batch_sizes(codes_of(donors[cells], conditions[cells])) >= FEWEST_CELLS]


def _choose_screen_cells(question: Question, rows: Array) -> Iterator[tuple[str, str, Array]]:
    """Gives each perturbation about as many controls as it has cells, or those would be all of its neighbours."""
    donors = question.layout.donors
    for label in question.screened_labels:
        cells = rows[question.label_of_row[rows] == label] if label else rows
        is_control = question.conditions[cells] == question.condition_names.index(question.control)
        controls = {donors[near[0]]: near for _, near in by_batch(donors, cells, cells[is_control]) if len(near)}
        for condition in question.perturbations:
            is_perturbed = question.conditions[cells] == question.condition_names.index(condition)
            perturbed = thinned(cells[is_perturbed], MOST_PERTURBED)
            if len(perturbed) < FEWEST_PERTURBED:
                yield label, condition, perturbed[:0]
                continue
            sizes = np.bincount(donors[perturbed], minlength=donors.max() + 1).clip(min=CONTROLS_IN_A_DONOR)
            matched = [thinned(of_donor, int(sizes[donor])) for donor, of_donor in controls.items()]
            yield label, condition, np.concatenate([perturbed, *matched])


def _measure_in_rna(response: RnaResponse, rna: Rna, components: Array, question: Question) -> RnaResponse:
    neighbours = _neighbours(Points(components, question.metric), question, response)
    if len(np.unique(question.conditions[neighbours.rows])) < 2:
        return response
    found = _agreement(neighbours, question, response)
    if response.condition and response.is_within_donors:
        # A screen has few cells of a perturbation in each of its replicates, so most of them will do.
        is_there = bool(np.median(found.by_donor) > 0)
    else:
        is_there = _holds_in_donors(found.by_donor, ONE_SIDED * found.errors)
    if not (is_there or response.is_within_donors or found.value <= WEAKEST):
        # A batch effect can hide a real response in one donor's neighbours, though its genes show it.
        donors, conditions = (codes_of(one[response.rows]) for one in (question.layout.donors, question.conditions))
        is_there = differing_genes(rna.logs(response.rows), donors, conditions, FALSE_GENES) >= FEWEST_GENES
    return replace(response, found=found, is_there=is_there and _is_strong(found, question.conditions[response.rows]))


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
    z_scores = np.array([found.value / max(np.linalg.norm(found.by_bucket), BUCKET_UNIT) for found in tested.values()])
    rates = dict(zip(tested, adjust_p_values(ndtr(-z_scores)).tolist(), strict=True))
    return [
        replace(response, is_there=response.is_there and rates[place] <= FALSE_RESPONSES)
        for place, response in enumerate(responses)
    ]


def _add_signature(response: RnaResponse, rna: Rna, components: Array, question: Question) -> RnaResponse:
    if not response.is_there:
        return response
    rows = response.rows
    donors, conditions = codes_of(question.layout.donors[rows]), question.conditions[rows]
    strata = donors if response.is_within_donors else np.zeros_like(donors)
    signature = find_signature(rna.logs(rows), components[rows], conditions, strata, codes_of(donors, conditions))
    return replace(response, signature=signature)


def measure_responses_kept(geometry: Geometry, question: Question, in_rna: list[RnaResponse], rna: Rna) -> list[Figure]:
    """Measures the share of the response that is kept: the mean of those that the RNA shows, and each of them.

    Each response also gets a row "response_lost", which is its line in conditions.csv.
    """
    kept, influences, losses, unearned = Figures(), [], Figures(), 0.0
    for response in in_rna:
        lost = Figure(name="response_lost", label=response.label, condition=response.condition)
        if not (response.found and response.is_there):
            losses.append(replace(lost, reading=NO_RESPONSE if response.found else NO_VERDICT))
            continue
        neighbours = _neighbours(geometry, question, response)
        before, after = response.found, _agreement(neighbours, question, response)

        # The delta method, for the ratio of the two agreements.
        ratio = after.value / before.value
        of_ratio = (after.by_bucket - ratio * before.by_bucket) / before.value
        influences.append(of_ratio / max(ratio, 1))  # a share ends at 1, however far the ratio passes it
        median_loss = float(np.median(before.by_donor - after.by_donor))
        if response.signature and isinstance(geometry, Points):
            aligned_share = check_alignment(geometry.values[response.rows], response.signature)
            if aligned_share is not None:
                # If neighbours share their condition, that is for another reason. So they say nothing of the response.
                unearned += max(min(ratio, 1) - aligned_share, 0)
                ratio, of_ratio, median_loss, neighbours = aligned_share, influences[-1], 1 - aligned_share, None
        name = name_response(response.label, response.condition)
        kept.append(Figure.from_influences("condition_kept", ratio, influences[-1], name))

        error, freedom = bucket_error(of_ratio, sizes=of_ratio)
        lost = replace(lost, value=1 - ratio, error=error, freedom=freedom)
        if lost.value > question.little_loss:
            lost = replace(lost, note=in_one_field(_name_erased_genes(neighbours, question, response, rna)))
        losses += [lost, replace(lost, among=DONORS, value=median_loss, note="")]

    if not kept:
        return losses
    # No share passes 1, so a response that is exaggerated hides none that is erased.
    mean = float(np.mean([row.value for row in kept]))
    figures = [Figure.from_influences("condition_kept", mean, np.mean(influences, 0)), *kept, *losses]
    if unearned / len(kept) > MOSTLY:
        figures.append(Figure(name="has_seen", note="conditions"))
    return figures


def _in_donors_with_several(rows: Array, question: Question) -> Array:
    return rows[count_kinds_beside(question.layout.donors[rows], question.conditions[rows]) > 1]


def _in_several_donors(rows: Array, question: Question) -> Array:
    """A condition that one donor alone has cannot be told from a batch."""
    return rows[count_kinds_beside(question.conditions[rows], question.layout.donors[rows]) > 1]


def count_kinds_beside(ours: Array, theirs: Array) -> Array:
    """For each cell, how many values of `theirs` go with its value of `ours`."""
    return np.bincount(np.unique(np.c_[ours, theirs], axis=0)[:, 0])[ours]


def _neighbours(space: Geometry, question: Question, response: RnaResponse) -> Neighbours:
    donors, rows = question.layout.donors, response.rows
    if response.is_within_donors:
        return find_neighbours(space, donors, rows, rows)
    return find_neighbours(space, question.labels, rows, rows, apart=donors)


def _agreement(neighbours: Neighbours, question: Question, response: RnaResponse) -> Agreement:
    """Each condition counts alike."""
    donors, conditions = (codes_of(column[neighbours.rows]) for column in (question.layout.donors, question.conditions))
    in_donor, in_sample = batch_sizes(donors), batch_sizes(codes_of(donors, conditions))
    if response.is_within_donors:
        chance = (in_donor - in_sample) / np.maximum(in_donor - 1, 1)  # that a neighbour has another condition
    else:
        chance = 1 - (batch_sizes(conditions) - in_sample) / (len(donors) - in_donor)
    chance = np.maximum(chance, 1e-3)
    by_cell = 1 - neighbours.mixing(question.conditions) / chance
    weights = 1 / batch_sizes(conditions) / (conditions.max() + 1)
    pulls = neighbours.effects_on_mixing(question.conditions) * -(weights / chance)[:, None]
    by_bucket = neighbours.influence(weights * centred(by_cell, conditions), pulls, question.layout.buckets)
    sizes = np.bincount(donors)
    errors = np.sqrt(np.bincount(donors, np.square(centred(by_cell, donors))) / sizes / np.maximum(sizes - 1, 1))
    by_donor = np.bincount(donors, weights * by_cell) / np.bincount(donors, weights)
    return Agreement(float(weights @ by_cell), by_bucket, by_donor, errors)


def _holds_in_donors(by_donor: Array, doubts: Array) -> bool:
    """Whether each is above 0 beyond its doubt or, of many donors, their mean is."""
    if len(by_donor) < MANY_DONORS:
        return bool((by_donor > doubts).all())
    # Donors are each other's neighbours, so they count as half as many.
    error = by_donor.std(ddof=1) / np.sqrt(len(by_donor) / 2)
    return bool(by_donor.mean() > critical(len(by_donor) - 1) * error)


def _name_erased_genes(neighbours: Neighbours | None, question: Question, response: RnaResponse, rna: Rna) -> list[str]:
    """Names those that differ most between the conditions, once each cell is held against any `neighbours`."""
    rows = response.rows
    conditions = codes_of(question.conditions[rows])
    strata = question.layout.donors[rows] if response.is_within_donors else 0 * conditions
    contrasts = centred(np.eye(conditions.max() + 1)[conditions], strata)
    if neighbours:
        places = np.zeros(len(question.labels), int)
        places[rows] = np.arange(len(rows))
        cell, number = np.nonzero(neighbours.nearest >= 0)
        entries = 1 / neighbours.counts[cell], (places[neighbours.nearest[cell, number]], places[neighbours.rows[cell]])
        contrasts -= csr_array(entries, (len(rows), len(rows))) @ contrasts
    erased = np.square(contrasts.T @ rna.logs(rows)).sum(0)
    names = rna.genes.names
    return [names[gene] for gene in np.argsort(-erased, kind="stable")[:NAMED_ERASED_GENES]]
