"""Gene programmes: the leading ways in which the RNA varies within donors, if they repeat between halves of the counts.

They are the target where no antibody was measured. No label and no model has a say in them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..engine.threads import in_threads
from ..probes.arrays import Array, blocks, thinned_evenly, unit_rows
from ..probes.components import column_sums, most_variable
from ..reading.cells import Rna, Targets
from ..reading.target_kinds import Programmes
from ..study.errors import StudyError
from .halves import SURE, halves_of, sequencing_depths, without_depth

GENES = 2000
MOST_PROGRAMMES = 30
CELLS_FITTED = 4000
LEAST_REPEAT = 0.5  # the correlation between the halves
NAMING_GENES = 3
HIGHEST_SCALED, HIGHEST_RESIDUAL = 10, 5  # so that no programme rests on a few cells
DISPERSION = 100


@dataclass(frozen=True)
class Normalisations:
    """Logs, scaled logs and Pearson residuals side by side. Any one alone would flatter the PCA that used it."""

    rna: Rna
    genes: Array
    means: Array
    spreads: Array
    shares: Array  # of all counts
    count: int  # of the three that are used

    @classmethod
    def of(cls, rna: Rna, counts: Any, genes: int, count: int) -> Self:
        logs = rna.logged(counts)
        chosen, means = most_variable(lambda rows: logs[rows], np.arange(logs.shape[0]), genes)
        variances = column_sums(logs)[1, chosen] / logs.shape[0] - means[chosen] ** 2
        shares = column_sums(counts)[0, chosen] / max(counts.data.sum(), 1)
        facts = (values.astype(np.float32) for values in (means[chosen], np.sqrt(variances.clip(1e-6)), shares))
        return cls(rna, chosen, *facts, count=count if rna.is_whole else min(count, 2))

    def tables(self, counts: Any) -> Iterator[Array]:
        logs = self.rna.logged(counts)[:, self.genes].toarray() - self.means
        yield logs
        if self.count > 1:
            yield np.minimum(logs / self.spreads, HIGHEST_SCALED)
        if self.count > 2:
            expected = np.outer(counts.sum(1) + np.float32(1e-6), self.shares + np.float32(1e-12))
            residuals = counts[:, self.genes].toarray()
            residuals -= expected
            expected *= 1 + expected / DISPERSION  # now their variance
            residuals /= np.sqrt(expected, out=expected)
            yield residuals.clip(-HIGHEST_RESIDUAL, HIGHEST_RESIDUAL, out=residuals)

    def scores(self, counts: Any, axes: list[Array]) -> Array:
        """`axes` has a (genes, programmes) array for each table."""
        return np.sum([table @ of_table for table, of_table in zip(self.tables(counts), axes, strict=True)], 0)


@dataclass(frozen=True)
class FoundProgrammes:
    """`repeats` is each one's correlation between the halves, in so many `cells`."""

    normalisations: Normalisations
    axes: list[Array]
    repeats: Array
    cells: int
    genes: list[list[str]]  # that name each

    @property
    def reliabilities(self) -> Array:
        """The share of each that is no counting noise, by Spearman and Brown."""
        return 2 * self.repeats / (1 + self.repeats)

    @property
    def names(self) -> list[str]:
        plain = ["/".join(genes) for genes in self.genes]
        return [f"{name} ({at + 1})" if name in plain[:at] else name for at, name in enumerate(plain)]


def find_programmes(
    rna: Rna, rows: Array, batches: Array, most: int = MOST_PROGRAMMES, genes: int = GENES, normalisations: int = 3
) -> FoundProgrammes:
    """`batches` has a value for each of the `rows`."""
    from sklearn.utils.extmath import randomized_svd

    counts = rna.counts.rows(rows)
    ways = Normalisations.of(rna, counts, genes, normalisations)
    beyond_depth = without_depth(sequencing_depths(counts, rna.is_whole), batches)
    halves = halves_of(counts, rna.is_whole)

    # Axes that had seen both halves would find a repeat in their noise.
    tables = [beyond_depth(table) for table in ways.tables(halves[0] if rna.is_whole else counts)]
    sizes = [np.linalg.norm(table) or np.float32(1) for table in tables]
    joined = np.hstack([table / size for table, size in zip(tables, sizes, strict=True)])
    found = randomized_svd(joined, min(most, *joined.shape), n_iter=4, random_state=0)[2].T  # pyright: ignore
    axes = [part / size for part, size in zip(np.split(found, len(sizes)), sizes, strict=True)]

    first, second = (unit_rows(beyond_depth(ways.scores(half, axes)).T) for half in halves)
    repeats = (first * second).sum(1)
    is_kept = repeats > max(LEAST_REPEAT, SURE / np.sqrt(len(rows)))
    signs = np.sign(np.power(axes[0], 3).sum(0))  # its strongest genes go up with it
    axes = [(of_table * signs)[:, is_kept] for of_table in axes]
    names = rna.genes.names
    naming = [[names[gene] for gene in ways.genes[np.argsort(-axis)[:NAMING_GENES]]] for axis in axes[0].T]
    return FoundProgrammes(ways, axes, repeats[is_kept], len(rows), naming)


def programme_targets(rna: Rna, rows: Array, donors: Array, labels: Array) -> Targets:
    """For the cells in `rows`; NaN for all others. `donors` and `labels` are codes by row of the data."""
    fitted = thinned_evenly(rows, labels[rows], CELLS_FITTED)
    found = find_programmes(rna, fitted, donors[fitted])
    if not found.genes:
        raise StudyError(
            "No gene programme repeats between two halves of these cells' RNA, so it cannot be the target. "
            'Give more cells, or antibodies, or set target = "label".'
        )

    def scored(some: Array) -> tuple[Array, Array]:
        counts = rna.counts.rows(some)
        return found.normalisations.scores(counts, found.axes), sequencing_depths(counts, rna.is_whole)

    scores, depths = zip(*in_threads(scored, list(blocks(rows, 512))), strict=True)
    within = without_depth(np.concatenate(depths), donors[rows])(np.vstack(scores, dtype=np.float64))
    # Each counts by its standard deviation. By its variance, a few cell types would be all that is scored.
    within /= np.sqrt(within.std(0) * within.std(0).max())
    values = np.full((len(donors), within.shape[1]), np.nan, np.float32)
    values[rows] = within
    return Targets.of(found.names, values, Programmes(), (1 - found.reliabilities) * within.var(0))
