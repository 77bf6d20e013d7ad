"""States within one label that an embedding loses: the label's own gene programmes, and how well z gives them."""

from dataclasses import replace
from itertools import compress

import numpy as np

from ...probes.arrays import Array, factorise, subsample
from ...probes.blends import fit_blend
from ...probes.decoding import Decoder
from ...probes.feature_maps import RNA_COMPONENTS, kernel_features, reduce_columns, standardise
from ...probes.readers import fit_ridge_model
from ...probes.sample import SMALLEST_BATCH, Sample, batch_sizes
from ...reading.cells import Rna
from ..figures import Figure, Figures, join_gene_names
from ..question.count_split import make_depth_remover, sequencing_depths
from ..question.programmes import find_programmes
from ..question.question import Question
from ..regression.skills import Skill, Variation, add_training_influence

FEWEST_CELLS = 100
MOST_CELLS = 1000
MOST_STATES = 5
GENES = 1000
KERNEL_STEPS = 100


def list_labels_with_states(question: Question) -> list[str]:
    labels = question.labels[question.layout.tested]
    sizes = np.bincount(labels[labels >= 0], minlength=len(question.label_names))
    return list(compress(question.label_names, sizes >= FEWEST_CELLS))


def measure_states(
    label: str, rna: Rna, question: Question, embedding: Array, components: Array, decoder: Decoder
) -> Figures:
    """Gives each state's share that is no counting noise and that z lacks, and the same for the RNA's components."""
    layout = question.layout
    rows = subsample(
        layout.tested[question.labels[layout.tested] == question.label_names.index(label)],
        MOST_CELLS,
    )
    rows = rows[batch_sizes(layout.strata[rows]) >= SMALLEST_BATCH]
    if len(rows) < FEWEST_CELLS:
        return Figures()
    sample = Sample.from_all_cells(factorise(layout.strata[rows]))
    # Of logs alone, so that a state is linear in them, and a lossless embedding decodes it exactly.
    found = find_programmes(rna, rows, sample.batches, MOST_STATES, GENES, is_linear_in_logs=True)
    if not found.genes:
        return Figures()
    counts, genes = rna.counts.rows(rows), found.normalisation.genes
    beyond_depth = make_depth_remover(sequencing_depths(counts, rna.has_umis), sample.batches)
    values = beyond_depth(found.scores(counts).astype(np.float64))

    def skills_from(*tables: Array) -> list[Skill]:
        return _skills([beyond_depth(table) for table in tables], values, sample)

    z = np.asarray(embedding[rows], np.float32)
    decoded = decoder.select_cells(rows).decode(
        rna.logs(decoder.training_rows)[:, genes] @ found.axes
    )
    of_z = skills_from(reduce_columns(standardise(z)), kernel_features(z, 1, KERNEL_STEPS), decoded)
    of_pca = skills_from(components[rows, :RNA_COMPONENTS])
    lost = found.reliabilities - [skill.value for skill in of_z]

    figures = Figures()
    for at, (name, repeat) in enumerate(zip(found.names, found.repeats.tolist(), strict=True)):
        by_bucket = np.bincount(layout.buckets[rows], of_z[at].by_cell)
        of_reliability = 2 * (1 - repeat) / (1 + repeat) / np.sqrt(len(rows))  # its standard error
        error = float(np.hypot(np.linalg.norm(by_bucket), of_reliability))
        state = Figure(
            name="share",
            part="encoder",
            target=name,
            standard_error=error,
            degrees_of_freedom=len(rows) - 1,
            count=len(rows),
        )
        figures.append(replace(state, value=float(lost[at]), note=join_gene_names(found.genes[at])))
        figures.append(
            replace(
                state, name="lost_in_pca", value=float(found.reliabilities[at] - of_pca[at].value)
            )
        )

        paired = np.bincount(layout.buckets[rows], of_pca[at].by_cell - of_z[at].by_cell)
        excess = of_pca[at].value - of_z[at].value
        figures.append(
            replace(
                state, name="beyond_pca", value=excess, standard_error=float(np.linalg.norm(paired))
            )
        )
    return figures.assign(label=label, versus=label)


def _skills(tables: list[Array], values: Array, sample: Sample) -> list[Skill]:
    by_reader = [
        fit_ridge_model(table, values, sample).predictors(values, sample) for table in tables
    ]
    is_counted = np.ones(len(values), bool)
    as_fitted = {}
    for target, *predictors in zip(values.T, *by_reader, strict=True):
        blend = fit_blend(predictors, target, sample)
        as_fitted[blend] = Variation.from_values(target, sample, is_counted).score_blend(blend)
    return list(add_training_influence(as_fitted).values())
