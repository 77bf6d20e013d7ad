"""How much of each response a model keeps, and in which genes it erases one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...probes.arrays import Array, factorise
from ...probes.sample import centre_within
from ...reading.cells import Rna
from ..figures import DONORS, Figure, Figures, bucket_error, join_gene_names
from ..neighbours.search import Geometry, Neighbours, Points
from ..question.question import Question
from .in_rna import (
    Agreement,
    RnaResponse,
    find_response_neighbours,
    measure_agreement,
    name_response,
)
from .signatures import check_alignment

MOSTLY = (
    0.5  # an embedding that only seems to keep so much of the responses was told the conditions
)
NAMED_ERASED_GENES = 5
NO_RESPONSE, NO_VERDICT = "no_response", "no_verdict"


class _Kept(NamedTuple):
    ratio: float  # of the model's response to the RNA's, which may pass 1
    influences: Array
    median_loss: float  # over the donors
    neighbours: Neighbours | None  # none where they say nothing of the response
    unearned: float = 0  # the share that they only seemed to keep

    @property
    def influences_on_share(self) -> Array:
        """A share ends at 1, however far the ratio passes it."""
        return self.influences / max(self.ratio, 1)


def measure_responses_kept(
    geometry: Geometry, question: Question, in_rna: list[RnaResponse], rna: Rna
) -> list[Figure]:
    """Measures the share of the response that is kept: the mean of those that the RNA shows, and each of them.

    Each response also gets a row "response_lost", which is its line in conditions.csv.
    """
    all_kept, shares, losses = [], Figures(), Figures()
    for response in in_rna:
        lost = Figure(name="response_lost", label=response.label, condition=response.condition)
        if not (response.found and response.is_there):
            losses.append(replace(lost, reading=NO_RESPONSE if response.found else NO_VERDICT))
            continue
        kept = _measure_kept(geometry, question, response, response.found)
        all_kept.append(kept)
        name = name_response(response.label, response.condition)
        shares.append(
            Figure.from_influences("condition_kept", kept.ratio, kept.influences_on_share, name)
        )

        error, freedom = bucket_error(kept.influences, sizes=kept.influences)
        lost = replace(lost, value=1 - kept.ratio, standard_error=error, degrees_of_freedom=freedom)
        if lost.value > question.little_loss:
            lost = replace(
                lost,
                note=join_gene_names(_name_erased_genes(kept.neighbours, question, response, rna)),
            )
        losses += [lost, replace(lost, among=DONORS, value=kept.median_loss, note="")]
    if not all_kept:
        return losses

    # No share passes 1, so a response that is exaggerated hides none that is erased.
    mean = float(np.mean([share.value for share in shares]))
    influences = np.mean([kept.influences_on_share for kept in all_kept], 0)
    figures = [Figure.from_influences("condition_kept", mean, influences), *shares, *losses]
    if np.mean([kept.unearned for kept in all_kept]) > MOSTLY:
        figures.append(Figure(name="has_seen", note="conditions"))
    return figures


def _measure_kept(
    geometry: Geometry, question: Question, response: RnaResponse, in_rna: Agreement
) -> _Kept:
    neighbours = find_response_neighbours(geometry, question, response)
    in_model = measure_agreement(neighbours, question, response)

    # The delta method, for the ratio of the two agreements.
    ratio = in_model.value / in_rna.value
    influences = (in_model.by_bucket - ratio * in_rna.by_bucket) / in_rna.value
    kept = _Kept(
        ratio, influences, float(np.median(in_rna.by_donor - in_model.by_donor)), neighbours
    )
    if not (response.signature and isinstance(geometry, Points)):
        return kept

    aligned_share = check_alignment(geometry.values[response.rows], response.signature)
    if aligned_share is None:
        return kept
    # If its neighbours share their condition, that is for another reason than the response.
    unearned = max(min(ratio, 1) - aligned_share, 0)
    return _Kept(aligned_share, kept.influences_on_share, 1 - aligned_share, None, unearned)


def _name_erased_genes(
    neighbours: Neighbours | None, question: Question, response: RnaResponse, rna: Rna
) -> list[str]:
    """Names those that differ most between the conditions, once each cell is held against any `neighbours`."""
    rows = response.rows
    conditions = factorise(question.conditions[rows])
    strata = question.layout.donors[rows] if response.is_within_donors else 0 * conditions
    contrasts = centre_within(np.eye(conditions.max() + 1)[conditions], strata)
    if neighbours:
        places = np.zeros(len(question.labels), int)
        places[rows] = np.arange(len(rows))
        cell, number = np.nonzero(neighbours.nearest >= 0)
        entries = (
            1 / neighbours.counts[cell],
            (places[neighbours.nearest[cell, number]], places[neighbours.rows[cell]]),
        )
        contrasts -= csr_array(entries, (len(rows), len(rows))) @ contrasts
    erased = np.square(contrasts.T @ rna.logs(rows)).sum(0)
    names = rna.genes.names
    return [names[gene] for gene in np.argsort(-erased, kind="stable")[:NAMED_ERASED_GENES]]
