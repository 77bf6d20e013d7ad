"""Measures how much of each response to a condition a model keeps, and which genes it erases.

`in_rna.py` has found the responses, each with its agreement in the RNA: how much more often than
by chance a cell's neighbours share its condition. The share that a model keeps is its own agreement
on the same cells, divided by the RNA's. An integration that mistakes a treatment for a batch effect
keeps little.

Standard errors come from influences, which say how much each bucket (a fixed random group of
cells) moves a value. The results are rows of the table of figures.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...probes.arrays import Array, factorise
from ...probes.sample import centre_within
from ...reading.cells import Rna
from ..figures import DONORS, Figure, Figures, compute_bucket_error, join_gene_names
from ..neighbours.search import Geometry, Neighbours, Points
from ..question.question import Question
from .in_rna import (
    Agreement,
    RnaResponse,
    find_response_neighbours,
    measure_agreement,
    name_response,
)
from .signatures import measure_share_if_misaligned

# If an embedding only seems to keep more of the responses than this, it was given the conditions.
MOST_SPURIOUS_SHARE = 0.5
ERASED_GENES_NAMED = 5

# What is said of a response in which no model can be judged.
NO_RESPONSE = "no_response"  # the RNA shows none
NO_VERDICT = "no_verdict"  # too few cells can be compared


class _KeptResponse(NamedTuple):
    """How much of one response a model keeps."""

    ratio: float  # of the model's agreement to the RNA's; it may pass 1
    influences: Array  # on the ratio, by bucket
    median_loss: float  # of agreement, over the donors
    neighbours: Neighbours | None  # None if they share their condition for a spurious reason
    spurious_share: float = 0  # of the response, which those neighbours only seemed to keep

    @property
    def influences_on_share(self) -> Array:
        """The influences on the share kept, which is the ratio with a ceiling of 1."""
        return self.influences / max(self.ratio, 1)


def measure_responses_kept(
    geometry: Geometry, question: Question, responses: list[RnaResponse], rna: Rna
) -> list[Figure]:
    """Measures the share of each response that an embedding or a neighbour graph keeps.

    The responses that the RNA shows get a row "condition_kept" each, and one for their mean. Every
    response also gets a row "response_lost", which is its line in conditions.csv. A row "has_seen"
    says that the model seems to have been given the conditions.
    """
    kept_responses = []
    shares = Figures()
    losses = Figures()
    for response in responses:
        if response.agreement is None:
            losses.append(replace(_make_loss_row(response), reading=NO_VERDICT))
        elif not response.is_detected:
            losses.append(replace(_make_loss_row(response), reading=NO_RESPONSE))
        else:
            kept = _measure_kept(geometry, question, response, response.agreement)
            kept_responses.append(kept)
            shares.append(_tabulate_share(kept, response))
            losses += _tabulate_loss(kept, question, response, rna)
    if not kept_responses:
        return losses

    # No share passes 1, so a response that is exaggerated cannot hide one that is erased.
    mean_share = float(np.mean([share.value for share in shares]))
    influences = np.mean([kept.influences_on_share for kept in kept_responses], axis=0)
    figures = [Figure.from_influences("condition_kept", mean_share, influences), *shares, *losses]

    if np.mean([kept.spurious_share for kept in kept_responses]) > MOST_SPURIOUS_SHARE:
        figures.append(Figure(name="has_seen", note="conditions"))
    return figures


def _measure_kept(
    geometry: Geometry, question: Question, response: RnaResponse, in_rna: Agreement
) -> _KeptResponse:
    """Compares the model's agreement with the RNA's, and checks that it is due to the response."""
    neighbours = find_response_neighbours(geometry, question, response)
    in_model = measure_agreement(neighbours, question, response)

    # The influences on the ratio follow by the delta method.
    ratio = in_model.value / in_rna.value
    influences = (in_model.influences - ratio * in_rna.influences) / in_rna.value
    median_loss = float(np.median(in_rna.by_donor - in_model.by_donor))
    kept = _KeptResponse(ratio, influences, median_loss, neighbours)

    # The check is a regression on the embedding, so it cannot be made for a graph.
    if response.signature is None or not isinstance(geometry, Points):
        return kept
    aligned_share = measure_share_if_misaligned(geometry.values[response.rows], response.signature)
    if aligned_share is None:
        return kept

    # The embedding fails the check. If its neighbours share their condition, that is for another
    # reason than the response, so it is credited only with what the regression shows it to hold.
    return _KeptResponse(
        ratio=aligned_share,
        influences=kept.influences_on_share,
        median_loss=1 - aligned_share,
        neighbours=None,
        spurious_share=max(min(ratio, 1) - aligned_share, 0),
    )


def _tabulate_share(kept: _KeptResponse, response: RnaResponse) -> Figure:
    name = name_response(response.label, response.condition)
    return Figure.from_influences("condition_kept", kept.ratio, kept.influences_on_share, name)


def _make_loss_row(response: RnaResponse) -> Figure:
    return Figure(name="response_lost", label=response.label, condition=response.condition)


def _tabulate_loss(
    kept: _KeptResponse, question: Question, response: RnaResponse, rna: Rna
) -> list[Figure]:
    """Gives two rows: the loss over all cells, with its genes if it is large, and over donors."""
    standard_error, degrees_of_freedom = compute_bucket_error(
        kept.influences, sizes=kept.influences
    )
    over_cells = replace(
        _make_loss_row(response),
        value=1 - kept.ratio,
        standard_error=standard_error,
        degrees_of_freedom=degrees_of_freedom,
    )
    over_donors = replace(over_cells, among=DONORS, value=kept.median_loss)

    if over_cells.value > question.little_loss:
        gene_names = _name_erased_genes(kept.neighbours, question, response, rna)
        over_cells = replace(over_cells, note=join_gene_names(gene_names))
    return [over_cells, over_donors]


def _name_erased_genes(
    neighbours: Neighbours | None, question: Question, response: RnaResponse, rna: Rna
) -> list[str]:
    """Names the genes whose response the model loses most.

    Each cell's expression is taken less the mean of its neighbours in the model. What the model
    keeps then cancels, so the genes that still differ between the conditions are those it erased.
    Without `neighbours`, these are simply the genes that differ most.
    """
    rows = response.rows
    conditions = factorise(question.conditions[rows])
    if response.is_within_donors:
        strata = question.layout.donors[rows]
    else:
        strata = np.zeros_like(conditions)

    indicators = np.eye(conditions.max() + 1)[conditions]  # (cells, conditions)
    contrasts = centre_within(indicators, strata)
    if neighbours is not None:
        # Applying the neighbours' weights to the few contrasts gives the same result as applying
        # them to every gene.
        contrasts -= _weigh_neighbours(neighbours, rows, len(question.labels)) @ contrasts

    squared_differences = np.square(contrasts.T @ rna.read_logs(rows)).sum(axis=0)
    top_genes = np.argsort(-squared_differences, kind="stable")[:ERASED_GENES_NAMED]
    gene_names = rna.genes.names
    return [gene_names[gene] for gene in top_genes]


def _weigh_neighbours(neighbours: Neighbours, rows: Array, cells_in_data: int) -> csr_array:
    """Gives a (rows, rows) matrix in which each cell's column averages over its neighbours."""
    positions_by_row = np.zeros(cells_in_data, int)
    positions_by_row[rows] = np.arange(len(rows))

    # There is one entry for each cell and each neighbour that it has.
    cells, ranks = np.nonzero(neighbours.nearest >= 0)
    weights = 1 / neighbours.counts[cells]
    neighbour_positions = positions_by_row[neighbours.nearest[cells, ranks]]
    cell_positions = positions_by_row[neighbours.rows[cells]]
    return csr_array((weights, (neighbour_positions, cell_positions)), (len(rows), len(rows)))
