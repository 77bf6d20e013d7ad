"""Gene programmes: the leading ways in which the RNA varies within donors, if they repeat between halves of the counts.

They are the target where no antibody was measured. No label and no model has a say in them.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...engine.threads import in_threads
from ...probes.arrays import Array, blocks, subsample_evenly, unit_rows
from ...probes.components import column_sums, find_variable_genes
from ...probes.sample import centre_within, orthonormal_basis
from ...reading.cells import Rna, Targets
from ...reading.target_kinds import Programmes
from ...study.errors import StudyError
from .clusters import MOST_CLUSTERS, k_means
from .count_split import SURE, make_depth_remover, sequencing_depths, split_counts

GENES = 2000
MOST_PROGRAMMES = 30
CELLS_FITTED = 4000
LEAST_REPEAT = 0.5  # the correlation between the halves
NAMING_GENES = 3
HIGHEST_RESIDUAL = 5  # so that no programme rests on a few cells
DISPERSION = 100
CELLS_OF_A_KIND = 30  # on average, at least


@dataclass(frozen=True)
class Normalisation:
    """Of some `genes`: Pearson residuals if their `shares` of all counts are given, and else logs."""

    rna: Rna
    genes: Array
    shares: Array | None

    @classmethod
    def from_counts(cls, rna: Rna, counts: Any, genes: int, is_linear_in_logs: bool) -> Self:
        """Logs are the last resort. They flatter the PCA of the logs, which has seen the same noise."""
        logs = rna.logged(counts)
        chosen, _ = find_variable_genes(lambda rows: logs[rows], np.arange(logs.shape[0]), genes)
        if is_linear_in_logs or not rna.has_umis:
            return cls(rna, chosen, None)
        shares = column_sums(counts)[0, chosen] / max(counts.data.sum(), 1)
        return cls(rna, chosen, shares.astype(np.float32))

    def table(self, counts: Any) -> Array:
        if self.shares is None:
            return self.rna.logged(counts)[:, self.genes].toarray()
        expected = np.outer(counts.sum(1) + np.float32(1e-6), self.shares + np.float32(1e-12))
        residuals = counts[:, self.genes].toarray()
        residuals -= expected
        expected *= 1 + expected / DISPERSION  # now their variance
        residuals /= np.sqrt(expected, out=expected)
        return residuals.clip(-HIGHEST_RESIDUAL, HIGHEST_RESIDUAL, out=residuals)


@dataclass(frozen=True)
class FoundProgrammes:
    """`repeats` is each one's correlation between the halves, in so many `cells`."""

    normalisation: Normalisation
    axes: Array  # (genes, programmes)
    repeats: Array
    cells: int
    genes: list[list[str]]  # that name each

    def scores(self, counts: Any) -> Array:
        return self.normalisation.table(counts) @ self.axes

    @property
    def reliabilities(self) -> Array:
        """The share of each that is no counting noise, by Spearman and Brown."""
        return 2 * self.repeats / (1 + self.repeats)

    @property
    def names(self) -> list[str]:
        plain = ["/".join(genes) for genes in self.genes]
        return [
            f"{name} ({at + 1})" if name in plain[:at] else name for at, name in enumerate(plain)
        ]


def find_programmes(
    rna: Rna,
    rows: Array,
    batches: Array,
    most: int = MOST_PROGRAMMES,
    genes: int = GENES,
    is_linear_in_logs: bool = False,
) -> FoundProgrammes:
    """`batches` has a value for each of the `rows`."""
    from sklearn.utils.extmath import randomized_svd

    counts = rna.counts.rows(rows)
    normalisation = Normalisation.from_counts(rna, counts, genes, is_linear_in_logs)
    beyond_depth = make_depth_remover(sequencing_depths(counts, rna.has_umis), batches)
    halves = in_threads(
        lambda half: beyond_depth(normalisation.table(half)), split_counts(counts, rna.has_umis)
    )

    # Axes that had seen both halves would find a repeat in their noise.
    fitted = halves[0] if rna.has_umis else beyond_depth(normalisation.table(counts))
    axes = randomized_svd(fitted, min(most, *fitted.shape), n_iter=4, random_state=0)[2].T  # pyright: ignore
    axes *= np.sign(np.power(axes, 3).sum(0))  # a programme's strongest genes go up with it

    first, second = (unit_rows((half @ axes).T) for half in halves)
    repeats = (first * second).sum(1)
    is_kept = repeats > max(LEAST_REPEAT, SURE / np.sqrt(len(rows)))
    # By correlation, as the weights favour genes that are high in every cell.
    closeness = axes[:, is_kept] / np.maximum(np.linalg.norm(fitted, axis=0), 1e-6)[:, None]
    strongest = normalisation.genes[np.argsort(-closeness, 0)[:NAMING_GENES]]
    naming = [[rna.genes.names[gene] for gene in of_programme] for of_programme in strongest.T]
    return FoundProgrammes(normalisation, axes[:, is_kept], repeats[is_kept], len(rows), naming)


def make_programme_targets(rna: Rna, rows: Array, donors: Array, labels: Array) -> Targets:
    """For the cells in `rows`; NaN for all others. `donors` and `labels` are codes by row of the data."""
    fitted = subsample_evenly(rows, labels[rows], CELLS_FITTED)
    found = find_programmes(rna, fitted, donors[fitted])
    if not found.genes:
        raise StudyError(
            "No gene programme repeats between two halves of these cells' RNA, so it cannot be the target. "
            'Give more cells, or antibodies, or set target = "label".'
        )

    def scored(some: Array) -> tuple[Array, Array]:
        counts = rna.counts.rows(some)
        return found.scores(counts), sequencing_depths(counts, rna.has_umis)

    scores, depths = zip(*in_threads(scored, list(blocks(rows, 512))), strict=True)
    within = _beyond_depth_in_like_cells(np.vstack(scores), np.concatenate(depths), donors[rows])
    # Each counts by its standard deviation. By its variance, a few cell types would be all that is scored.
    within /= np.sqrt(within.std(0) * within.std(0).max())
    values = np.full((len(donors), within.shape[1]), np.nan, np.float32)
    values[rows] = within
    noise = (1 - found.reliabilities) * within.var(0)
    # One that hardly repeats might not be found in other cells, so the pooled figures must allow for its absence.
    return Targets.from_values(
        found.names, values, Programmes(), noise, weight_errors=1 - found.repeats
    )


def _beyond_depth_in_like_cells(scores: Array, depths: Array, donors: Array) -> Array:
    """Cell types differ in their depth of sequencing. One slope over all of them would put that depth into the scores.

    An embedding would then gain by holding it, and a model that takes it out, as scVI does, would lose.
    """
    scores = centre_within(scores, donors)
    kinds = k_means(scores, int(np.clip(len(scores) // CELLS_OF_A_KIND, 1, MOST_CLUSTERS)))
    for kind in np.unique(kinds):
        is_ours = kinds == kind
        depth = orthonormal_basis(depths[is_ours, None], donors[is_ours])
        scores[is_ours] -= depth @ (depth.T @ scores[is_ours])
    return scores
