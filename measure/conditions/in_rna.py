"""Finds the responses to a condition, such as a treatment, that the RNA shows.

A response is measured by its agreement: how much more often than by chance a cell's nearest
neighbours share its condition. It is 0 if the conditions are mixed as by chance, negative if they
are mixed more, and 1 if they are wholly apart. Here the neighbours are those in the RNA's principal
components. `in_embedding.py` then measures the same in a model, on the same cells.

Where donors have several conditions, a cell's neighbours are sought in its own donor. Where each
donor has one, as with a disease, its batch effect would look like a response, so they are sought in
other donors. A sample is the cells of one donor and condition.

Each cell-type label has one response, to all of its conditions together. A perturbation screen,
which is a study that names a control, has one for each perturbation against the controls.

A response is detected if it is large enough, and holds across donors in one of these ways:

- It is significant in every donor or, if there are eight or more, in their mean.
- If each donor has one condition, genes that differ in the donors' pseudobulks will do instead.
- In a screen whose donors have several conditions, it need only be positive in the median donor.

A screen's responses must also pass Benjamini-Hochberg, with p-values from cells and not donors.

The `Question` holds the study's annotations. Its `labels`, `conditions` and `layout.donors` have an
integer code for each row of the data, and a cell without a label or condition has -1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from ...probes.arrays import Array, factorise, subsample, subsample_evenly
from ...probes.pseudobulk import count_differing_genes
from ...probes.sample import centre_within, count_batch_sizes
from ...probes.significance import adjust_p_values, compute_critical_t
from ...reading.cells import Rna
from ..figures import BUCKET_UNIT
from ..neighbours.search import Geometry, Neighbours, Points, find_neighbours
from ..question.layout import group_by_batch
from ..question.question import Question
from .signatures import Signature, find_signature

# Which cells are used. These numbers are rules of thumb.
MOST_CELLS = 1500  # of one label; the limit is raised if the label has very many samples
FEWEST_CELLS_IN_A_SAMPLE = 8  # of one label
FEWEST_PERTURBED_CELLS = 15  # of one perturbation
MOST_PERTURBED_CELLS = 400
CONTROLS_IN_A_DONOR = 20  # or as many as the donor has perturbed cells, if those are more

# When a response is large enough. A model's agreement is divided by the RNA's, and that ratio is
# unsteady if the RNA's is small or uncertain. Both numbers are rules of thumb.
LEAST_AGREEMENT = 0.1
MOST_RELATIVE_ERROR = 0.125  # a smaller agreement must be 1 / 0.125 = 8 standard errors above 0

# When a response is significant.
MANY_DONORS = 8  # from this many on, the donors' mean is tested, and not each donor
ONE_SIDED_CRITICAL_Z = 1.645  # at 5%
FALSE_DISCOVERY_RATE_OF_A_SCREEN = 0.05
FEWEST_DIFFERING_GENES = 3  # in a pseudobulk test, at the rate below
FALSE_DISCOVERY_RATE_OF_GENES = 0.2


@dataclass(frozen=True)
class Agreement:
    """How much more often than by chance neighbours share their condition, in one space."""

    value: float
    # (buckets,): each bucket's first-order effect on the value. Their norm is its standard error.
    # A bucket is a random group of cells that is the same for the RNA and for every model, so two
    # agreements can be paired bucket by bucket, without storing anything of single cells.
    influences: Array
    by_donor: Array  # the value in each donor's cells
    donor_standard_errors: Array


@dataclass(frozen=True)
class RnaResponse:
    """The cells in which one response is measured, and what their RNA shows."""

    label: str  # empty in a screen without labels
    condition: str  # the perturbation in a screen; empty otherwise, so it also marks a screen
    rows: Array  # of the cells in the data
    is_within_donors: bool  # neighbours are of a cell's own donor, and not of the others
    agreement: Agreement | None = None  # None if too few cells can be compared
    is_detected: bool = False  # it is significant, and large enough to judge a model by
    # Each cell's score on the response's strongest genes. `in_embedding.py` uses it to catch a
    # model that parts the conditions by a mere tag. It is None if the response is not detected, or
    # if cells of one condition are not shown to differ in the score, which that check needs.
    signature: Signature | None = None


def name_response(label: str, condition: str) -> str:
    """Names a response by its label, by its perturbation, or by both, as "STAT1 in monocytes"."""
    if label and condition:
        return f"{condition} in {label}"
    return condition or label


def find_rna_responses(
    rna: Rna, components: Array, question: Question, rows: Array
) -> list[RnaResponse]:
    """Measures each possible response among the cells in `rows`, and says which the RNA shows.

    `components` are the RNA's principal components, with a row for each cell of the data.
    """
    has_condition = question.conditions[rows] >= 0
    rows = rows[has_condition]
    if not len(rows):
        return []

    # One design is used for all responses: the one that fits most of the cells.
    is_within_donors = len(_keep_donors_with_several_conditions(rows, question)) > len(rows) / 2
    choose_cells = _choose_screen_cells if question.control else _choose_label_cells

    responses = []
    for label, condition, chosen_rows in choose_cells(question, rows):
        comparable_rows = _keep_comparable_cells(chosen_rows, question, is_within_donors)
        response = RnaResponse(label, condition, comparable_rows, is_within_donors)
        if len(np.unique(question.conditions[comparable_rows])) > 1:
            response = _measure_in_rna(response, rna, components, question)
        responses.append(response)

    if question.control:
        responses = _control_false_discoveries(responses)
    return [_add_signature(response, rna, components, question) for response in responses]


def find_response_neighbours(
    geometry: Geometry, question: Question, response: RnaResponse
) -> Neighbours:
    """Finds the neighbours of a response's cells among each other, in an embedding or a graph.

    They are sought in the cell's own donor, or else in all the other donors, which are the cells
    over which chance is taken too. A cell gets 15, or a tenth of its candidates if that is fewer.
    The result's `rows` may be in another order than `response.rows`, and lack any cell that has
    too few candidates.
    """
    donors = question.layout.donors
    rows = response.rows
    if response.is_within_donors:
        return find_neighbours(geometry, strata=donors, rows=rows, candidates=rows)

    one_stratum = np.zeros_like(donors)
    return find_neighbours(geometry, strata=one_stratum, rows=rows, candidates=rows, apart=donors)


def measure_agreement(
    neighbours: Neighbours, question: Question, response: RnaResponse
) -> Agreement:
    """Measures how much more often than by chance the neighbours share their cell's condition.

    As in Cohen's kappa, a cell's agreement is 1 - observed / expected, where both are the share of
    its neighbours that have another condition. In the mean of those, each condition counts alike.

    The influences come from the delta method: a small change in a cell's observed share moves the
    mean by that change times the mean's derivative. Arrays over cells follow `neighbours.rows`.
    """
    donors = factorise(question.layout.donors[neighbours.rows])
    conditions = factorise(question.conditions[neighbours.rows])

    observed = neighbours.compute_mixing(question.conditions)
    expected = _compute_chance_mixing(donors, conditions, response.is_within_donors)
    cell_agreements = np.where(neighbours.has_neighbours, 1 - observed / expected, 0)
    condition_sizes = count_batch_sizes(conditions)  # by cell; any grouping can serve as "batches"
    weights = 1 / condition_sizes / (conditions.max() + 1)

    # A cell moves the mean by how far its own agreement is from that of its condition.
    own_influences = weights * centre_within(cell_agreements, conditions)

    # It also moves the observed share of each cell whose neighbour it is, as the next nearest would
    # otherwise stand in. `slopes` is (cells,): the derivative of the mean by each observed share.
    # `neighbour_influences` is (cells, neighbours), and each goes to that neighbour's bucket.
    slopes = -(weights / expected)
    neighbour_influences = neighbours.compute_mixing_effects(question.conditions) * slopes[:, None]
    influences = neighbours.sum_influences(
        own_influences, neighbour_influences, question.layout.buckets
    )

    by_donor = np.bincount(donors, weights * cell_agreements) / np.bincount(donors, weights)
    donor_sizes = np.bincount(donors)
    sums_of_squares = np.bincount(donors, np.square(centre_within(cell_agreements, donors)))
    donor_standard_errors = np.sqrt(sums_of_squares / donor_sizes / np.maximum(donor_sizes - 1, 1))

    return Agreement(float(weights @ cell_agreements), influences, by_donor, donor_standard_errors)


def _compute_chance_mixing(donors: Array, conditions: Array, is_within_donors: bool) -> Array:
    """Gives each cell the probability that a random neighbour would have another condition."""
    # Each size is by cell: the number of cells in its own donor, sample or condition.
    donor_sizes = count_batch_sizes(donors)
    sample_sizes = count_batch_sizes(factorise(donors, conditions))
    if is_within_donors:
        probabilities = (donor_sizes - sample_sizes) / np.maximum(donor_sizes - 1, 1)
    else:
        cells_in_other_donors = len(donors) - donor_sizes
        those_with_same_condition = count_batch_sizes(conditions) - sample_sizes
        probabilities = 1 - those_with_same_condition / cells_in_other_donors
    return np.maximum(probabilities, 1e-3)  # never 0, because the caller divides by it


def _choose_label_cells(question: Question, rows: Array) -> Iterator[tuple[str, str, Array]]:
    """Yields each label, an empty perturbation, and the label's cells that are used."""
    donors = question.layout.donors
    conditions = question.conditions
    for code, label in enumerate(question.label_names):
        label_rows = rows[question.labels[rows] == code]
        if not len(label_rows):
            continue

        # Hundreds of samples get more cells, or subsampling would leave each with too few.
        samples = factorise(donors[label_rows], conditions[label_rows])
        sample_count = samples.max() + 1
        most_cells = max(MOST_CELLS, 2 * FEWEST_CELLS_IN_A_SAMPLE * sample_count)
        label_rows = subsample_evenly(label_rows, samples, most_cells)

        sample_sizes = count_batch_sizes(factorise(donors[label_rows], conditions[label_rows]))
        yield label, "", label_rows[sample_sizes >= FEWEST_CELLS_IN_A_SAMPLE]


def _choose_screen_cells(question: Question, rows: Array) -> Iterator[tuple[str, str, Array]]:
    """Yields each label and perturbation of a screen, with its cells and some controls.

    From each donor, a perturbation gets as many controls as it has cells there, but at least 20,
    as far as the donor has them. If all controls were used, they would so outnumber the perturbed
    cells as to be nearly all of their neighbours. A perturbation that has too few cells is yielded
    with no cells at all, so that it is still listed, without an agreement.
    """
    donors = question.layout.donors
    # These and `row_labels` are names, not codes. Without labels there is only "", for all cells.
    for label in question.screened_labels:
        label_rows = rows[question.row_labels[rows] == label] if label else rows
        conditions = question.conditions[label_rows]

        is_control = conditions == question.condition_names.index(question.control)
        controls_by_donor = {}
        # With donors as the batches, this splits the controls by donor.
        for _, controls in group_by_batch(donors, label_rows, candidates=label_rows[is_control]):
            if len(controls):
                controls_by_donor[donors[controls[0]]] = controls

        for perturbation in question.perturbations:
            is_perturbed = conditions == question.condition_names.index(perturbation)
            perturbed_rows = subsample(label_rows[is_perturbed], MOST_PERTURBED_CELLS)
            if len(perturbed_rows) < FEWEST_PERTURBED_CELLS:
                yield label, perturbation, perturbed_rows[:0]
                continue

            perturbed_counts = np.bincount(donors[perturbed_rows], minlength=donors.max() + 1)
            control_counts = perturbed_counts.clip(min=CONTROLS_IN_A_DONOR)
            matched_controls = [
                subsample(controls, int(control_counts[donor]))
                for donor, controls in controls_by_donor.items()
            ]
            yield label, perturbation, np.concatenate([perturbed_rows, *matched_controls])


def _keep_comparable_cells(rows: Array, question: Question, is_within_donors: bool) -> Array:
    """Keeps the cells whose condition can be told from their donor, in this design."""
    if not len(rows):
        return rows
    if is_within_donors:
        return _keep_donors_with_several_conditions(rows, question)

    # A condition that one donor alone has cannot be told from that donor's batch effect.
    donor_counts = count_distinct_within(question.conditions[rows], question.layout.donors[rows])
    return rows[donor_counts > 1]


def _keep_donors_with_several_conditions(rows: Array, question: Question) -> Array:
    donors = question.layout.donors[rows]
    return rows[count_distinct_within(donors, question.conditions[rows]) > 1]


def count_distinct_within(groups: Array, values: Array) -> Array:
    """Gives each cell the number of different `values` in its group. Both are integer codes."""
    _, first_of_each_combination = np.unique(factorise(groups, values), return_index=True)
    return np.bincount(groups[first_of_each_combination])[groups]


def _measure_in_rna(
    response: RnaResponse, rna: Rna, components: Array, question: Question
) -> RnaResponse:
    """Adds the agreement in the RNA to a response, and whether it is significant and large."""
    neighbours = find_response_neighbours(Points(components, question.metric), question, response)
    if len(np.unique(question.conditions[neighbours.rows])) < 2:
        return response  # the search left out so many cells that no two conditions remain
    agreement = measure_agreement(neighbours, question, response)

    is_screen = bool(response.condition)
    if is_screen and response.is_within_donors:
        # Each donor has few cells of one perturbation, so a positive median donor will do.
        # Significance is tested later, together with the other perturbations.
        is_replicated = bool(np.median(agreement.by_donor) > 0)
    else:
        is_replicated = _is_positive_across_donors(agreement)

    is_weak = agreement.value <= LEAST_AGREEMENT
    if not is_replicated and not response.is_within_donors and not is_weak:
        # A batch effect can hide a real response in one donor's neighbours, though genes show it.
        is_replicated = _has_differing_genes(response, rna, question)

    is_detected = is_replicated and _is_large_enough(agreement, question.conditions[response.rows])
    return replace(response, agreement=agreement, is_detected=is_detected)


def _is_positive_across_donors(agreement: Agreement) -> bool:
    """Tests that the agreement is above 0 in every donor or, of many donors, in their mean."""
    by_donor = agreement.by_donor
    if len(by_donor) < MANY_DONORS:
        return bool((by_donor > ONE_SIDED_CRITICAL_Z * agreement.donor_standard_errors).all())

    # This is a one-sided t-test at 2.5%, as the critical t is that of a two-sided 95% interval.
    # Donors that supply each other's neighbours are not independent, so as a rule of thumb n donors
    # count as n / 2. That is also done where neighbours are of one donor, and is cautious there.
    standard_error = by_donor.std(ddof=1) / np.sqrt(len(by_donor) / 2)
    return bool(by_donor.mean() > compute_critical_t(len(by_donor) - 1) * standard_error)


def _has_differing_genes(response: RnaResponse, rna: Rna, question: Question) -> bool:
    """Says whether some genes differ between the conditions, in a test of donors' pseudobulks."""
    donors = factorise(question.layout.donors[response.rows])
    conditions = factorise(question.conditions[response.rows])
    logs = rna.read_logs(response.rows)
    gene_count = count_differing_genes(logs, donors, conditions, FALSE_DISCOVERY_RATE_OF_GENES)
    return gene_count >= FEWEST_DIFFERING_GENES


def _is_large_enough(agreement: Agreement, conditions: Array) -> bool:
    """Says whether an agreement is large enough for a model's to be measured as a share of it.

    Among hundreds of conditions, few of a cell's neighbours share its own even if it responds. So
    the threshold falls with the number of conditions, as long as the agreement stays precise.
    With K conditions and a standard error SE, the agreement must be above

        clip(8·SE, 0.1 / (K - 1), 0.1)

    For two conditions that is always 0.1.
    """
    other_conditions = len(np.unique(conditions)) - 1
    standard_error = float(np.linalg.norm(agreement.influences))
    threshold_for_precision = standard_error / MOST_RELATIVE_ERROR
    lowered_threshold = max(LEAST_AGREEMENT / other_conditions, threshold_for_precision)
    return agreement.value > min(LEAST_AGREEMENT, lowered_threshold)


def _control_false_discoveries(responses: list[RnaResponse]) -> list[RnaResponse]:
    """Leaves only those of a screen's responses detected that pass Benjamini-Hochberg."""
    z_scores = {}  # by position among the responses
    for position, response in enumerate(responses):
        if response.agreement:
            # Wholly separate conditions can have a standard error of 0. The floor only avoids
            # dividing by that, and is the precision to which influences are stored (1e-6).
            standard_error = max(np.linalg.norm(response.agreement.influences), BUCKET_UNIT)
            z_scores[position] = response.agreement.value / standard_error
    if not z_scores:
        return responses

    p_values = ndtr(-np.array(list(z_scores.values())))  # one-sided
    q_values = adjust_p_values(p_values).tolist()

    controlled = list(responses)
    for position, q_value in zip(z_scores, q_values, strict=True):
        response = responses[position]
        is_detected = response.is_detected and q_value <= FALSE_DISCOVERY_RATE_OF_A_SCREEN
        controlled[position] = replace(response, is_detected=is_detected)
    return controlled


def _add_signature(
    response: RnaResponse, rna: Rna, components: Array, question: Question
) -> RnaResponse:
    """Gives a detected response its `signature`, which stays None if it could test no model."""
    if not response.is_detected:
        return response

    rows = response.rows
    donors = factorise(question.layout.donors[rows])
    conditions = question.conditions[rows]
    # Conditions are contrasted within each donor, or else over all cells as one stratum.
    strata = donors if response.is_within_donors else np.zeros_like(donors)
    samples = factorise(donors, conditions)
    signature = find_signature(rna.read_logs(rows), components[rows], conditions, strata, samples)
    return replace(response, signature=signature)
