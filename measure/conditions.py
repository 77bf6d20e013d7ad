"""The response to a condition within each label: how much of it an embedding erases, and in which genes.

A response is how much more often than by chance a cell's neighbours share its condition. Where donors have several
conditions, neighbours are of the cell's own donor. Where a condition belongs to the donor, so does every batch effect,
and they are of other donors. Either way the donor is the unit: what only some donors show is no response.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array, codes_of, thinned_evenly
from ..probes.pseudobulk import differing_genes
from ..probes.sample import batch_sizes, centred
from ..probes.significance import critical
from ..reading.cells import Rna
from .figures import DONORS, Figure, in_one_field
from .neighbours import Neighbours, find_neighbours
from .question import Question

FEWEST_CELLS = 8  # of one label, donor and condition
MOST_CELLS = 1500  # of a label
WEAKEST = 0.1  # a smaller response gives no steady share
MANY_DONORS = 8  # with fewer, every donor must show it
ONE_SIDED = 1.645
FEWEST_GENES, FALSE_GENES = 3, 0.2  # so many, at this false discovery rate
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
    """One label's cells that can be compared, and what the RNA shows in them. Without a `found`, none can be."""

    label: str
    rows: Array
    is_within_donors: bool
    found: Agreement | None = None
    is_there: bool = False


def rna_responses(rna: Rna, components: Array, question: Question, rows: Array) -> list[RnaResponse]:
    donors, conditions = question.layout.donors, question.conditions
    rows = rows[conditions[rows] >= 0]
    if not len(rows):
        return []
    is_within_donors = len(_in_donors_with_several(rows, question)) > len(rows) / 2
    found = []
    for code, label in enumerate(question.label_names):
        cells = rows[question.labels[rows] == code]
        if not len(cells):
            continue
        samples = codes_of(donors[cells], conditions[cells])
        # Hundreds of samples get more cells, or thinning would leave each with too few to be compared.
        cells = thinned_evenly(cells, samples, max(MOST_CELLS, 2 * FEWEST_CELLS * (samples.max() + 1)))
        cells = cells[batch_sizes(codes_of(donors[cells], conditions[cells])) >= FEWEST_CELLS]
        cells = _in_donors_with_several(cells, question) if is_within_donors else _in_several_donors(cells, question)
        response = RnaResponse(label, cells, is_within_donors)
        can_be_compared = len(np.unique(conditions[cells])) > 1
        found.append(_measured(response, rna, components, question) if can_be_compared else response)
    return found


def responses_kept(embedding: Array, question: Question, in_rna: list[RnaResponse], rna: Rna) -> list[Figure]:
    """Measures the share of the response that is kept, over the labels that respond and in each.

    Each label also gets a row "response_lost", which is its line in conditions.csv.
    """
    kept_in_labels, influences, losses = [], [], []
    for response in in_rna:
        lost = Figure(name="response_lost", label=response.label)
        if not (response.found and response.is_there):
            losses.append(replace(lost, reading=NO_RESPONSE if response.found else NO_VERDICT))
            continue
        neighbours = _neighbours(embedding, question, response)
        before, after = response.found, _agreement(neighbours, question, response)

        # The delta method, for the ratio of the two agreements.
        ratio = after.value / before.value
        influences.append((after.by_bucket - ratio * before.by_bucket) / before.value)
        kept = Figure.from_influences("condition_kept", ratio, influences[-1], response.label)
        kept_in_labels.append(kept)

        lost = replace(lost, value=1 - ratio, error=kept.error, freedom=kept.freedom)
        if lost.value > question.little_loss:
            lost = replace(lost, note=in_one_field(_erased_genes(neighbours, question, response, rna)))
        median_loss = float(np.median(before.by_donor - after.by_donor))
        losses += [lost, Figure(name="response_lost", label=response.label, among=DONORS, value=median_loss)]

    if not kept_in_labels:
        return losses
    # No share passes 1, so a response that is exaggerated in one label hides none that is erased in another.
    mean = float(np.mean([kept.value for kept in kept_in_labels]))
    overall = Figure.from_influences("condition_kept", mean, np.mean(influences, 0))
    return [overall, *kept_in_labels, *losses]


def _measured(response: RnaResponse, rna: Rna, components: Array, question: Question) -> RnaResponse:
    found = _agreement(_neighbours(components, question, response), question, response)
    is_there = _holds_in_donors(found.by_donor, ONE_SIDED * found.errors)
    if not (is_there or response.is_within_donors or found.value <= WEAKEST):
        # A batch effect can hide a real response in one donor's neighbours, though its genes show it.
        donors, conditions = (codes_of(one[response.rows]) for one in (question.layout.donors, question.conditions))
        is_there = differing_genes(rna.logs(response.rows), donors, conditions, FALSE_GENES) >= FEWEST_GENES
    return replace(response, found=found, is_there=is_there and found.value > WEAKEST)


def _in_donors_with_several(rows: Array, question: Question) -> Array:
    return rows[count_kinds_beside(question.layout.donors[rows], question.conditions[rows]) > 1]


def _in_several_donors(rows: Array, question: Question) -> Array:
    """A condition that one donor alone has cannot be told from a batch."""
    return rows[count_kinds_beside(question.conditions[rows], question.layout.donors[rows]) > 1]


def count_kinds_beside(ours: Array, theirs: Array) -> Array:
    """For each cell, how many values of `theirs` go with its value of `ours`."""
    return np.bincount(np.unique(np.c_[ours, theirs], axis=0)[:, 0])[ours]


def _neighbours(space: Array, question: Question, response: RnaResponse) -> Neighbours:
    donors, rows = question.layout.donors, response.rows
    if response.is_within_donors:
        return find_neighbours(space, donors, rows, rows)
    return find_neighbours(space, question.labels, rows, rows, apart=donors)


def _agreement(neighbours: Neighbours, question: Question, response: RnaResponse) -> Agreement:
    """Each condition counts alike."""
    donors, conditions = (codes_of(column[neighbours.rows]) for column in (question.layout.donors, question.conditions))
    in_donor, in_sample = batch_sizes(donors), batch_sizes(codes_of(donors, conditions))
    if response.is_within_donors:
        chance = (in_donor - in_sample) / (in_donor - 1)  # that a neighbour has another condition
    else:
        chance = 1 - (batch_sizes(conditions) - in_sample) / (len(donors) - in_donor)
    chance = np.maximum(chance, 1e-3)
    by_cell = 1 - neighbours.mixing(question.conditions) / chance
    weights = 1 / batch_sizes(conditions) / (conditions.max() + 1)
    pulls = neighbours.pulls_on_mixing(question.conditions) * -(weights / chance)[:, None]
    by_bucket = neighbours.influence(weights * centred(by_cell, conditions), pulls, question.layout.buckets)
    sizes = np.bincount(donors)
    errors = np.sqrt(np.bincount(donors, np.square(centred(by_cell, donors))) / sizes / (sizes - 1))
    by_donor = np.bincount(donors, weights * by_cell) / np.bincount(donors, weights)
    return Agreement(float(weights @ by_cell), by_bucket, by_donor, errors)


def _holds_in_donors(by_donor: Array, doubts: Array) -> bool:
    """Whether each is above 0 beyond its doubt or, of many donors, their mean is."""
    if len(by_donor) < MANY_DONORS:
        return bool((by_donor > doubts).all())
    # Donors are each other's neighbours, so they count as half as many.
    error = by_donor.std(ddof=1) / np.sqrt(len(by_donor) / 2)
    return bool(by_donor.mean() > critical(len(by_donor) - 1) * error)


def _erased_genes(neighbours: Neighbours, question: Question, response: RnaResponse, rna: Rna) -> list[str]:
    """Those that differ most between the conditions, once each cell is held against its own neighbours."""
    rows = neighbours.rows
    conditions = codes_of(question.conditions[rows])
    strata = question.layout.donors[rows] if response.is_within_donors else 0 * conditions
    contrasts = centred(np.eye(conditions.max() + 1)[conditions], strata)
    places = np.zeros(len(question.labels), int)
    places[rows] = np.arange(len(rows))
    cell, number = np.nonzero(neighbours.nearest >= 0)
    entries = 1 / neighbours.counts[cell], (places[neighbours.nearest[cell, number]], cell)
    contrasts -= csr_array(entries, (len(rows), len(rows))) @ contrasts
    erased = np.square(contrasts.T @ rna.logs(rows)).sum(0)
    names = rna.genes.names
    return [names[gene] for gene in np.argsort(-erased, kind="stable")[:NAMED_ERASED_GENES]]
