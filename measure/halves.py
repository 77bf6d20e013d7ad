"""Whether labels mark a real difference in the RNA. Clusters can cut through noise, which no model should keep."""

from typing import Any, NamedTuple

import numpy as np

from ..probes.arrays import Array, thinned
from ..probes.components import log_normalised, most_variable
from ..probes.feature_maps import narrowed, standardised
from ..probes.readers import fit_reader
from ..probes.sample import Sample, centred
from ..reading.cells import Rna

LEAST_SKILL = 0.25  # between what real groups and clusters of noise reach; see docs/error-rates.md
MOST_CELLS = 4000
MOST_GENES = 1000


def repeats(rna: Rna, labels: Array, sample: Sample) -> Array:
    """For each column of `labels`, which has a row for each cell of the sample: whether it marks more than noise."""
    cells = thinned(np.arange(len(sample.rows)), MOST_CELLS)
    rows = sample.rows[cells]
    halves = of_counts(rna.counts.rows(rows)) if rna.is_whole else of_genes(rna.logs(rows))
    return repeat_skills(halves, labels[cells], Sample.of_all(sample.batches[cells])) > LEAST_SKILL


class Halves(NamedTuple):
    """Two sparse tables of log expression with the same biology and independent noise, and each cell's depth."""

    tables: list[Any]
    depths: Array


def of_counts(counts: Any) -> Halves:
    """Each molecule goes to one half at random."""
    first = counts.copy()
    first.data = np.random.default_rng(0).binomial(counts.data.astype(np.int64), 0.5).astype(np.float32)
    return Halves([log_normalised(half) for half in (first, counts - first)], counts.sum(1))


def of_genes(logs: Any) -> Halves:
    """For values that are not counts, and so cannot be split."""
    return Halves([logs[:, 0::2], logs[:, 1::2]], (logs > 0).sum(1))


def repeat_skills(halves: Halves, labels: Array, sample: Sample) -> Array:
    """For each column of `labels`: how well its signature in one half is read from the other, as R².

    Both halves share a cell's depth of sequencing, which is no biology, so that is taken off first.
    """
    cells, skills = sample.test, np.zeros(labels.shape[1])
    if not len(cells):
        return skills
    depths = standardised(np.log1p(halves.depths)[cells, None])
    curves = centred(depths ** np.arange(1, 4), sample.batches[cells])

    def beyond_depth(values: Array) -> Array:
        left, within = np.zeros(values.shape), centred(values[cells], sample.batches[cells])
        left[cells] = within - curves @ np.linalg.lstsq(curves, within, rcond=None)[0]
        return left

    signatures = beyond_depth(labels)
    for half in halves.tables:
        genes, _ = most_variable(half.__getitem__, cells, MOST_GENES)
        read = beyond_depth(fit_reader(narrowed(standardised(half[:, genes].toarray())), signatures, sample).cells)
        skills = 1 - np.square(signatures - read).sum(0) / np.maximum(np.square(signatures).sum(0), 1e-30)
        signatures = read
    return skills
