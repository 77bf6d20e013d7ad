"""Measures how much an embedding loses of the states within one label.

A *state* is a gene programme of one label's own cells, such as an interferon response among
monocytes. It is a leading principal component of their log expression, which repeats between two
independent halves of the counts.

Part of a state's score is counting noise, which no embedding should keep. Its *reliability* is the
share that is not, and so the R² that a perfect embedding would reach. Each state gets three rows in
the table of figures:

    share       = reliability - R² from the final embedding z
    lost_in_pca = reliability - R² from the principal components of all cells' RNA
    beyond_pca  = R² from those components - R² from z

Each R² is that of leave-one-out ridge regressions, once donors and sequencing depth are taken off.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from ...probes.arrays import Array, factorise, subsample
from ...probes.blends import fit_blend
from ...probes.decoding import Decoder
from ...probes.feature_maps import (
    RNA_COMPONENTS,
    compute_kernel_features,
    reduce_columns,
    standardise,
)
from ...probes.readers import fit_ridge_model
from ...probes.sample import SMALLEST_BATCH, Sample, count_batch_sizes
from ...reading.cells import Rna
from ..figures import Figure, Figures, join_gene_names
from ..question.count_split import compute_sequencing_depths, make_depth_remover
from ..question.programmes import find_programmes
from ..question.question import Question
from ..regression.skills import Skill, Variation, add_training_influence

# For each label.
FEWEST_CELLS = 100
MOST_CELLS = 1000
MOST_STATES = 5
VARIABLE_GENES = 1000

# The Gaussian kernel, through which a state is read that is not linear in z.
KERNEL_WIDTH = 1  # in units of the mean squared distance between two cells
KERNEL_FEATURES = 100


def list_labels_with_states(question: Question) -> list[str]:
    """Lists the labels that have enough test cells for states to be sought in them."""
    labels = question.labels[question.layout.test_rows]
    sizes = np.bincount(labels[labels >= 0], minlength=len(question.label_names))
    return list(compress(question.label_names, sizes >= FEWEST_CELLS))


def measure_states(
    label: str, rna: Rna, question: Question, embedding: Array, components: Array, decoder: Decoder
) -> Figures:
    """Finds one label's states, and gives the three rows of each.

    `components` are the RNA's, and `decoder` is the linear regression from the embedding back to
    the RNA. Both were fitted to cells of all labels.
    """
    rows = _choose_rows(question, label)
    if len(rows) < FEWEST_CELLS:
        return Figures()
    sample = Sample.from_all_cells(factorise(question.layout.strata[rows]))

    # A state is made linear in the log expression, so that a lossless embedding decodes it exactly.
    states = find_programmes(
        rna, rows, sample.batches, MOST_STATES, VARIABLE_GENES, is_linear_in_logs=True
    )
    if not states.top_genes:
        return Figures()
    counts = rna.counts.read_rows(rows)
    remove_depth = make_depth_remover(
        compute_sequencing_depths(counts, rna.has_umis), sample.batches
    )
    scores = remove_depth(states.compute_scores(counts).astype(np.float64))

    # z is read as it is, through a kernel, and as the states that are decoded from it.
    z = np.asarray(embedding[rows], np.float32)
    genes = states.normalisation.genes
    training_scores = rna.read_logs(decoder.training_rows)[:, genes] @ states.axes
    z_tables = [
        remove_depth(reduce_columns(standardise(z))),
        remove_depth(compute_kernel_features(z, KERNEL_WIDTH, KERNEL_FEATURES)),
        remove_depth(decoder.select_cells(rows).decode(training_scores)),
    ]
    pca_table = remove_depth(components[rows, :RNA_COMPONENTS])
    z_skills = _score_states(z_tables, scores, sample)
    pca_skills = _score_states([pca_table], scores, sample)

    z_losses = states.reliabilities - [skill.value for skill in z_skills]
    buckets = question.layout.buckets[rows]
    figures = Figures()
    for state, name in enumerate(states.names):
        z_skill = z_skills[state]
        pca_skill = pca_skills[state]
        row = Figure(
            name="share",
            part="encoder",
            target=name,
            standard_error=_estimate_loss_error(
                z_skill, float(states.split_half_correlations[state]), buckets
            ),
            degrees_of_freedom=len(rows) - 1,
            count=len(rows),
        )
        gene_names = join_gene_names(states.top_genes[state])
        figures.append(replace(row, value=float(z_losses[state]), note=gene_names))

        pca_loss = float(states.reliabilities[state] - pca_skill.value)
        figures.append(replace(row, name="lost_in_pca", value=pca_loss))

        # The reliability cancels here, and the two R² are paired on the same cells.
        excess = pca_skill.value - z_skill.value
        paired_error = _estimate_standard_error(pca_skill.by_cell - z_skill.by_cell, buckets)
        figures.append(replace(row, name="beyond_pca", value=excess, standard_error=paired_error))
    return figures.assign(label=label, versus=label)


def _choose_rows(question: Question, label: str) -> Array:
    """Subsamples a label's test cells, and drops those of donors that have too few to centre."""
    layout = question.layout
    code = question.label_names.index(label)
    label_rows = layout.test_rows[question.labels[layout.test_rows] == code]
    rows = subsample(label_rows, MOST_CELLS)
    return rows[count_batch_sizes(layout.strata[rows]) >= SMALLEST_BATCH]


def _score_states(feature_tables: list[Array], scores: Array, sample: Sample) -> list[Skill]:
    """Gives each state's R², from the best weighted sum of a ridge regression on each table.

    `scores` is (cells, states).
    """
    by_table = []
    for features in feature_tables:
        ridge = fit_ridge_model(features, scores, sample)
        by_table.append(ridge.make_predictors(scores, sample))

    is_counted = np.ones(len(scores), bool)
    scored = {}
    for state, values in enumerate(scores.T):
        blend = fit_blend([predictors[state] for predictors in by_table], values, sample)
        scored[blend] = Variation.from_values(values, sample, is_counted).score_blend(blend)
    return list(add_training_influence(scored).values())


def _estimate_loss_error(skill: Skill, correlation: float, buckets: Array) -> float:
    """Gives the standard error of a reliability less an R², which are taken to be independent.

    The reliability is 2r / (1 + r) by Spearman and Brown, where r is the `correlation` between the
    halves of the counts. Its error follows by the delta method from that of r, (1 - r²) / √n.
    """
    cell_count = len(buckets)
    reliability_error = 2 * (1 - correlation) / (1 + correlation) / np.sqrt(cell_count)
    skill_error = _estimate_standard_error(skill.by_cell, buckets)
    return float(np.hypot(skill_error, reliability_error))


def _estimate_standard_error(influences: Array, buckets: Array) -> float:
    """Gives a figure's standard error from each cell's first-order effect on it.

    The effects are summed within `buckets`, into which cells are dealt by their ids.
    """
    return float(np.linalg.norm(np.bincount(buckets, weights=influences)))
