"""The RNA: which matrix holds the measurement, and its counts, a block of cells at a time."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from ..probes.arrays import Array, subsample
from ..study.errors import StudyError, quote_all
from .cells import Counts, Rna
from .counts import (
    SMALLEST_BATCH,
    STRAYS,
    Form,
    Scales,
    drop_false_counts,
    drop_model_outputs,
    find_scales,
    list_likely_places,
)
from .genes import Genes, describe_genes
from .matrices import Matrix
from .modalities import find_rna, rna_name, typed_antibodies
from .stores import Source, open_store

CELLS_AT_A_GLANCE = 200
IN_WORDS = {
    Form.COUNTS: "counts",
    Form.NORMALISED: "counts, worked back from normalised values",
    Form.NEAR_COUNTS: "counts that are not whole",
    Form.LOGGED: "counts, worked back from logs",
    Form.ROUGHLY_LOGGED: "counts, worked back approximately from logs",
    Form.FRACTIONS: "fractions that count no molecules",
}

CELLS_CHECKED = 1000
GENES_CHECKED = 500
RARE = 0.3  # of the cells, in which a gene is detected
MOST_MOLECULES = (
    15  # of a rare gene in a cell; with UMIs it is mostly 1, and up to 10 in a deep targeted panel
)
SHARE_OF_READS = 0.1  # of the cells
STORE_THE_COUNTS = 'Store the uncorrected counts or their logs in layers["counts"].'


class Scaled(NamedTuple):
    """A matrix with its cells' scales. A cell that it is not asked for is empty."""

    place: str
    matrix: Matrix
    scales: Scales

    @property
    def has_counts(self) -> bool:
        return self.scales.forms.max() < Form.UNKNOWN

    def counts(self, step: int) -> Iterator[Any]:
        for number, block in enumerate(_known_values(self.matrix, step)):
            yield self.scales.to_counts(block, slice(number * step, (number + 1) * step))


def read_rna(
    source: Source, rna_key: str | None, named: str | None, batches: Array | None = None
) -> Iterator[Rna]:
    """`batches` has a code for each cell, if they are known. Only the last piece tells whether it has UMIs."""
    with open_store(source) as store:
        rna = find_rna(store, rna_key)
        matrices = rna.matrices
        batches = np.zeros(len(rna.obs), int) if batches is None else batches
        if not matrices and not named:
            yield _no_rna(len(batches))
            return
        candidates = _find_candidates(matrices, named)
        chosen = _choose(candidates, batches)
        genes = describe_genes(chosen.matrix.var, typed_antibodies(store[rna_name(store, rna_key)]))

        if not (chosen.has_counts or named):
            require_one_scale(chosen.place, chosen.scales.forms)
            require_uncorrected(
                chosen.place,
                _sample(chosen.matrix, len(batches)),
                subsample(batches, CELLS_CHECKED),
            )
        others = {place: matrix for place, matrix in candidates.items() if place != chosen.place}
        stand_in = _find_stand_in(chosen, others, batches) if chosen.has_counts else None
        yield from _pieces(chosen, stand_in, genes)


def _find_candidates(matrices: dict[str, Matrix], named: str | None) -> dict[str, Matrix]:
    if named and named not in matrices:
        raise StudyError(
            f"data.counts is {named!r}, but the RNA matrices are {quote_all(matrices)}."
        )
    if named:
        return {named: matrices[named]}
    if not (candidates := drop_model_outputs(matrices, are_genes=True)):
        raise StudyError(
            f"The RNA in {quote_all(matrices)} has no zeros or is named as a model's output, so it is no "
            'measurement. Store the counts in layers["counts"] or, if this is measured, name it in data.counts.'
        )
    return drop_false_counts(candidates)


def _choose(candidates: dict[str, Matrix], batches: Array) -> Scaled:
    """Takes the matrix that is nearest to counts. Their first cells say which to try first."""
    likely = list_likely_places(candidates)
    places = [*likely, *(place for place in candidates if place not in likely)]
    forms = (
        {place: _glance(candidates[place]) for place in places}
        if len(places) > 1
        else {places[0]: Form.COUNTS}
    )
    places.sort(key=forms.__getitem__)

    rivals = [place for place in places if forms[place] == forms[places[0]] <= Form.NEAR_COUNTS]
    if len(rivals) > 1 and places[0] not in likely:
        raise StudyError(
            f'Counts could be in {quote_all(rivals)}. Choose with data.counts = "{rivals[0]}".'
        )

    tried = []
    for place in places:
        tried.append(
            Scaled(place, candidates[place], find_scales(_known_values(candidates[place]), batches))
        )
        if tried[-1].has_counts:
            return tried[-1]
    # Values that give no counts are read as they are. Logs are better than scaled values, which have fewer genes.
    return min(tried, key=lambda scaled: scaled.scales.forms.max())


def _glance(matrix: Matrix) -> int:
    """Gives the worst form among the first cells. Normalised values are as good as counts, which they give exactly."""
    (block,) = islice(_known_values(matrix, CELLS_AT_A_GLANCE), 1)
    worst = find_scales(iter([block]), np.zeros(block.shape[0], int)).forms.max()
    return max(int(worst), Form.NORMALISED)


def _find_stand_in(chosen: Scaled, others: dict[str, Matrix], batches: Array) -> Scaled | None:
    """Finds a matrix with the cells that the chosen one lacks, as a layer does after an outer join of studies."""
    is_empty = chosen.scales.forms == Form.EMPTY
    if not is_empty.any():
        return None
    unusable = []
    for place, matrix in others.items():
        of_empty_cells = matrix.select_cells(is_empty)
        other = Scaled(place, of_empty_cells, find_scales(_known_values(of_empty_cells), batches))
        is_there = other.scales.forms != Form.EMPTY
        if is_there.any() and other.has_counts and matrix.var.index.equals(chosen.matrix.var.index):
            return other
        # Scaling gives values to a cell that has no genes at all, so a few such cells prove nothing.
        if is_there.sum() >= SMALLEST_BATCH:
            unusable.append(place)
    if unusable:
        raise StudyError(
            f"{chosen.place} is empty for {is_empty.sum():,} cells that have values in {quote_all(unusable)}, as after an "
            f"outer join of studies. Store every cell's counts in {chosen.place}, or choose the matrix that has all "
            f'cells with data.counts = "{unusable[0]}".'
        )
    return None


def _pieces(chosen: Scaled, stand_in: Scaled | None, genes: Genes) -> Iterator[Rna]:
    sources = [chosen, stand_in] if stand_in else [chosen]
    step = min(source.matrix.rows_at_once for source in sources)
    blocks = chosen.counts(step) if chosen.has_counts else _known_values(chosen.matrix, step)
    if stand_in:
        blocks = (ours + theirs for ours, theirs in zip(blocks, stand_in.counts(step), strict=True))

    forms = np.max([source.scales.forms for source in sources], 0)
    fault = "" if chosen.has_counts else f"{chosen.place} is logged, scaled or otherwise not counts"
    saved_as = _describe(sources) if chosen.has_counts else "not counts, so used as they are"
    weights = (
        2 * np.random.default_rng(0).integers(2**63, size=len(genes.symbols), dtype=np.uint64) + 1
    )
    is_checked = _mark_sample(len(forms))

    sample, start, stored = [], 0, 0
    for block in blocks:
        sample.append(block[is_checked[start : start + block.shape[0]]])
        start += block.shape[0]
        has_umis = (
            start == len(forms)
            and forms.max() < Form.FRACTIONS
            and not are_reads(vstack(sample, "csr"))
        )
        yield Rna(
            Counts.from_block(block, stored),
            genes,
            chosen.place,
            fault,
            bool(has_umis),
            _signs(block, weights),
            saved_as,
        )
        stored += block.nnz


def _describe(sources: list[Scaled]) -> str:
    """Says in words what was read, and for how many cells if they differ."""
    sizes = {}
    for source in sources:
        origin = "" if source is sources[0] else f" in {source.place}"
        for form, size in zip(*np.unique(source.scales.forms, return_counts=True), strict=True):
            if form != Form.EMPTY:
                sizes[IN_WORDS[form] + origin] = size
    if len(sizes) == 1:
        return next(iter(sizes))
    return "; ".join(f"{words} ({size:,} cells)" for words, size in sizes.items())


def _known_values(matrix: Matrix, step: int | None = None) -> Iterator[Any]:
    """Gives the blocks with 0 for NaN, which an outer join leaves where a study lacks a gene or a layer."""
    for block in matrix.blocks(step):
        if (is_missing := np.isnan(block.data)).any():
            block.data[is_missing] = 0
            block.eliminate_zeros()
        yield block


def _mark_sample(cells: int) -> Array:
    return np.isin(np.arange(cells), subsample(np.arange(cells), CELLS_CHECKED))


def _sample(matrix: Matrix, cells: int) -> Any:
    is_wanted = _mark_sample(cells)
    blocks = [
        block.copy() for block in _known_values(matrix.select_cells(is_wanted))
    ]  # a copy frees the other cells
    return csr_array(vstack(blocks))[is_wanted]


def _signs(block: Any, weights: Array) -> Array:
    """A weighted sum of each row's bits, which may overflow."""
    bits = csr_array(
        (block.data.view(np.uint32).astype(np.uint64), block.indices, block.indptr), block.shape
    )
    return bits @ weights


def _no_rna(cells: int) -> Rna:
    nothing = Counts(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(cells, np.int64), 0)
    return Rna(
        nothing,
        Genes([], []),
        None,
        "there is no matrix",
        has_umis=False,
        signs=np.zeros(cells, np.uint64),
    )


def require_one_scale(place: str, forms: Array) -> None:
    """Stops if some cells give counts, and the values of the others could not be set beside theirs."""
    is_negative, gives_counts = (
        forms == Form.NEGATIVE,
        (forms > Form.EMPTY) & (forms < Form.UNKNOWN),
    )
    if is_negative.any() and gives_counts.mean() > STRAYS:
        raise StudyError(
            f"The RNA in {place} has negative values in {is_negative.sum():,} cells, and counts or their logs in "
            f"{gives_counts.sum():,}. So it was corrected for batches or scaled in part, and cannot show what an "
            f'embedding loses. {STORE_THE_COUNTS} To use it all the same, set data.counts = "{place}".'
        )
    is_linear = gives_counts & ~np.isin(forms, [Form.LOGGED, Form.ROUGHLY_LOGGED])
    if is_linear.mean() > STRAYS:
        raise StudyError(
            f"The RNA in {place} is on two scales: {is_linear.sum():,} cells have counts, and "
            f"{(forms >= Form.UNKNOWN).sum():,} have logs or other values from which no counts can be worked back. "
            f"{STORE_THE_COUNTS}"
        )


def require_uncorrected(place: str, sample: Any, batches: Array) -> None:
    """Stops if the value that stands for "not detected" differs between batches, as ComBat and its like leave it.

    That value is a gene's lowest, and many cells share it. Scaling moves it alike in all batches.
    """
    values = sample[:, subsample(np.arange(sample.shape[1]), GENES_CHECKED)].toarray()
    floors = []
    for batch in np.flatnonzero(np.bincount(batches) >= SMALLEST_BATCH):
        of_batch = values[batches == batch]
        lowest = of_batch.min(0)
        floors.append(np.where((of_batch == lowest).mean(0) > 0.1, lowest, np.nan))
    if len(floors) < 2:
        return
    differs = np.fmax.reduce(floors) > np.fmin.reduce(floors)
    if differs.mean() > 0.5:
        raise StudyError(
            f"The RNA in {place} was corrected or scaled for each batch: a gene that is not detected has another value "
            f"in each. So it cannot show what an embedding loses. {STORE_THE_COUNTS} To use it all the same, set "
            f'data.counts = "{place}".'
        )


def are_reads(counts: Any) -> bool:
    """Whether many of these cells count reads and not molecules, as Smart-seq2 does.

    A cell that has a rarely detected gene mostly has one molecule of it, and amplification makes many reads of each.
    """
    detected = np.bincount(counts.indices, minlength=counts.shape[1])
    rarest_tenth = np.quantile(detected, 0.1)  # for a file that keeps only common genes
    of_rare_genes = counts[:, detected <= max(RARE * counts.shape[0], rarest_tenth)]
    rare = np.diff(of_rare_genes.indptr)
    high = (of_rare_genes > MOST_MOLECULES).sum(1)
    return bool(np.mean((rare >= 5) & (2 * high > rare)) > SHARE_OF_READS)
