"""Chooses the matrix that holds the measured RNA, and reads it as counts in blocks of cells.

Of X, the layers and .raw, the matrix that is nearest to counts is taken. If it is normalised or
logged, each cell is worked back to counts from its own scale, which `scales.py` finds. If no matrix
gives counts, the values are used as they are, unless they are on two scales or were corrected for
batches.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from ..engine.threads import read_ahead
from ..probes.arrays import Array, subsample
from ..study.errors import StudyError, quote_all
from .cells import Counts, Rna
from .counts import drop_false_counts, drop_model_outputs, list_likely_matrices
from .genes import Genes, describe_genes
from .matrices import Matrix
from .modalities import find_marked_antibodies, find_rna, find_rna_name
from .scales import SMALLEST_BATCH, STRAY_SHARE, Form, Scales, find_scales
from .stores import Source, open_store

CELLS_PREVIEWED = 200  # of each matrix, to decide which to try first

# The sizes of the samples on which the checks run.
CELLS_CHECKED = 1000
GENES_CHECKED = 500

# For telling reads from molecules.
RARE_GENE_SHARE = 0.3  # a gene is rare if it is detected in at most this share of the cells
FEWEST_RARE_GENES = 5  # that a cell must have in order to be judged
MOST_MOLECULES = 15  # of a rare gene in a cell; mostly 1, and up to 10 in a deep targeted panel
SHARE_WITH_READS = 0.1  # of the cells; if more have reads, the data is taken to lack UMIs

# For telling a correction for batches.
SHARE_AT_FLOOR = 0.1  # of a batch; a lowest value that more cells share means "not detected"

FORM_DESCRIPTIONS = {
    Form.COUNTS: "counts",
    Form.NORMALISED: "counts, worked back from normalised values",
    Form.NEAR_COUNTS: "counts that are not whole",
    Form.LOGGED: "counts, worked back from logs",
    Form.ROUGHLY_LOGGED: "counts, worked back approximately from logs",
    Form.FRACTIONS: "fractions that are not counts of molecules",
}
STORE_THE_COUNTS = 'Store the uncorrected counts or their logs in layers["counts"].'


class RnaMatrix(NamedTuple):
    """A matrix of RNA, with the scale of each of its cells."""

    name: str
    matrix: Matrix
    scales: Scales

    @property
    def gives_counts(self) -> bool:
        """Says whether every cell's values are counts, or can be made to stand for counts."""
        return self.scales.forms.max() < Form.UNKNOWN

    def read_counts(self, block_size: int) -> Iterator[Any]:
        """Reads CSR blocks of so many cells, worked back to counts."""
        for number, block in enumerate(_read_without_nan(self.matrix, block_size)):
            rows = slice(number * block_size, (number + 1) * block_size)
            yield self.scales.recover_counts(block, rows)


def read_rna(
    source: Source, rna_key: str | None, counts_key: str | None, batches: Array | None = None
) -> Iterator[Rna]:
    """Reads the RNA in pieces of consecutive cells, which the runner joins into one `Rna`.

    `counts_key` is the study's `data.counts`: a matrix that it names is used whatever it holds.
    `batches` has an integer code for each cell, if they are known. Only the last piece tells
    whether the RNA has UMIs.
    """
    with open_store(source) as store:
        rna = find_rna(store, rna_key)
        if batches is None:
            batches = np.zeros(len(rna.obs), int)
        if not rna.matrices and not counts_key:
            yield _make_empty_rna(len(batches))
            return

        candidates = _list_candidates(rna.matrices, counts_key)
        chosen = _choose_matrix(candidates, batches)
        antibodies = find_marked_antibodies(store[find_rna_name(store, rna_key)])
        genes = describe_genes(chosen.matrix.var, antibodies)

        supplement = None
        if chosen.gives_counts:
            supplement = _find_supplement(chosen, candidates, batches)
        elif not counts_key:
            _require_one_scale(chosen)
            _require_uncorrected(chosen, batches)

        # The next piece is prepared while the runner stores this one.
        yield from read_ahead(_read_pieces(chosen, supplement, genes))


def _make_empty_rna(cell_count: int) -> Rna:
    return Rna(
        counts=Counts.from_no_genes(cell_count),
        genes=Genes([], []),
        matrix_name=None,
        why_not_counts="there is no matrix",
        has_umis=False,
        checksums=np.zeros(cell_count, np.uint64),
    )


# Choosing the matrix.


def _list_candidates(matrices: dict[str, Matrix], counts_key: str | None) -> dict[str, Matrix]:
    """Gives the matrix that the study names, or else all that may be the measurement."""
    if counts_key:
        if counts_key not in matrices:
            raise StudyError(
                f"data.counts is {counts_key!r}, but the RNA matrices are {quote_all(matrices)}."
            )
        return {counts_key: matrices[counts_key]}

    measured = drop_model_outputs(matrices, are_genes=True)
    if not measured:
        raise StudyError(
            f"The RNA in {quote_all(matrices)} has no zeros or is named as a model's output, so it "
            'is no measurement. Store the counts in layers["counts"] or, if this is measured, name '
            "it in data.counts."
        )
    return drop_false_counts(measured)


def _choose_matrix(candidates: dict[str, Matrix], batches: Array) -> RnaMatrix:
    """Takes the most promising matrix in which every cell gives counts, or else the least bad."""
    rejected = []
    for name in _rank_candidates(candidates):
        candidate = _scan_matrix(name, candidates[name], batches)
        if candidate.gives_counts:
            return candidate
        rejected.append(candidate)

    # Values that give no counts are read as they are. Logs are then better than scaled values,
    # which are usually kept for fewer genes.
    return min(rejected, key=lambda candidate: candidate.scales.forms.max())


def _rank_candidates(candidates: dict[str, Matrix]) -> list[str]:
    """Sorts the matrices by how near to counts their first cells are, and then by their names.

    Stops if several seem to hold counts, and none of them has a name that is usual for counts.
    """
    likely_names = list_likely_matrices(candidates)
    other_names = [name for name in candidates if name not in likely_names]
    names = likely_names + other_names
    if len(names) == 1:
        return names

    forms = {name: _preview_form(candidates[name]) for name in names}
    names.sort(key=lambda name: forms[name])

    best_form = forms[names[0]]
    tied_names = [name for name in names if forms[name] == best_form]
    if len(tied_names) > 1 and best_form <= Form.NEAR_COUNTS and names[0] not in likely_names:
        raise StudyError(
            f"Counts could be in {quote_all(tied_names)}. "
            f'Choose with data.counts = "{tied_names[0]}".'
        )
    return names


def _preview_form(matrix: Matrix) -> int:
    """Gives the worst form among a matrix's first cells.

    Counts rank no higher than normalised values, because those give the counts back exactly.
    """
    (first_block,) = islice(_read_without_nan(matrix, CELLS_PREVIEWED), 1)
    one_batch = np.zeros(first_block.shape[0], int)
    worst_form = find_scales(iter([first_block]), one_batch).forms.max()
    return max(int(worst_form), Form.NORMALISED)


def _scan_matrix(name: str, matrix: Matrix, batches: Array) -> RnaMatrix:
    """Reads through a whole matrix to find the scale of each cell."""
    return RnaMatrix(name, matrix, find_scales(_read_without_nan(matrix), batches))


def _find_supplement(
    chosen: RnaMatrix, candidates: dict[str, Matrix], batches: Array
) -> RnaMatrix | None:
    """Finds another matrix with counts for the cells that are empty in the chosen one.

    After an outer join of studies, a layer is empty for the cells of any study that lacked it. In
    the matrix that is given back, all other cells are empty, so the two can be added.
    """
    is_missing = chosen.scales.forms == Form.EMPTY
    if not is_missing.any():
        return None

    unusable_names = []
    for name, matrix in candidates.items():
        if name == chosen.name:
            continue

        supplement = _scan_matrix(name, matrix.select_cells(is_missing), batches)
        is_supplied = supplement.scales.forms != Form.EMPTY
        has_same_genes = matrix.var.index.equals(chosen.matrix.var.index)
        if is_supplied.any() and supplement.gives_counts and has_same_genes:
            return supplement

        # Scaling gives values even to a cell that has no genes, so a few such cells prove nothing.
        if is_supplied.sum() >= SMALLEST_BATCH:
            unusable_names.append(name)

    if unusable_names:
        raise StudyError(
            f"{chosen.name} is empty for {is_missing.sum():,} cells that have values in "
            f"{quote_all(unusable_names)}, as after an outer join of studies. Store every cell's "
            f"counts in {chosen.name}, or choose the matrix that has all cells with "
            f'data.counts = "{unusable_names[0]}".'
        )
    return None


# Reading it.


def _read_pieces(chosen: RnaMatrix, supplement: RnaMatrix | None, genes: Genes) -> Iterator[Rna]:
    sources = [chosen] if supplement is None else [chosen, supplement]
    forms = np.max([source.scales.forms for source in sources], axis=0)
    cell_count = len(forms)

    if chosen.gives_counts:
        why_not_counts = ""
        saved_as = _describe_forms(sources)
    else:
        why_not_counts = f"{chosen.name} is logged, scaled or otherwise not counts"
        saved_as = "not counts, so used as they are"

    checksum_weights = _draw_checksum_weights(len(genes.symbols))
    is_sampled = _mark_sampled_cells(cell_count)

    sample_blocks = []
    start = 0
    entry_count = 0
    for block in _read_blocks(chosen, supplement):
        end = start + block.shape[0]
        sample_blocks.append(block[is_sampled[start:end]])

        # The sample is complete only with the last block.
        has_umis = False
        if end == cell_count and forms.max() < Form.FRACTIONS:
            has_umis = not _are_reads(vstack(sample_blocks, format="csr"))

        yield Rna(
            counts=Counts.from_block(block, entry_count),
            genes=genes,
            matrix_name=chosen.name,
            why_not_counts=why_not_counts,
            has_umis=has_umis,
            checksums=_compute_checksums(block, checksum_weights),
            saved_as=saved_as,
        )
        start = end
        entry_count += block.nnz


def _read_blocks(chosen: RnaMatrix, supplement: RnaMatrix | None) -> Iterator[Any]:
    """Reads CSR blocks of counts, or of the stored values if those give no counts."""
    block_size = chosen.matrix.rows_at_once
    if not chosen.gives_counts:
        return _read_without_nan(chosen.matrix, block_size)
    if supplement is None:
        return chosen.read_counts(block_size)

    block_size = min(block_size, supplement.matrix.rows_at_once)
    pairs = zip(chosen.read_counts(block_size), supplement.read_counts(block_size), strict=True)
    return (block + missing_cells for block, missing_cells in pairs)


def _read_without_nan(matrix: Matrix, block_size: int | None = None) -> Iterator[Any]:
    """Reads CSR blocks with 0 in place of NaN.

    An outer join of studies leaves NaN where one of them lacks a gene or a layer.
    """
    for block in matrix.read_blocks(block_size):
        is_missing = np.isnan(block.data)
        if is_missing.any():
            block.data[is_missing] = 0
            block.eliminate_zeros()
        yield block


def _describe_forms(sources: list[RnaMatrix]) -> str:
    """Says in words what was read and, if the cells differ in that, for how many of them."""
    cell_counts = {}
    for source in sources:
        origin = "" if source is sources[0] else f" in {source.name}"
        forms, counts = np.unique(source.scales.forms, return_counts=True)
        for form, count in zip(forms, counts, strict=True):
            if form != Form.EMPTY:
                cell_counts[FORM_DESCRIPTIONS[form] + origin] = count

    if len(cell_counts) == 1:
        (description,) = cell_counts
        return description
    return "; ".join(f"{words} ({count:,} cells)" for words, count in cell_counts.items())


def _draw_checksum_weights(gene_count: int) -> Array:
    """Draws a random odd number for each gene. Modulo 2**64, an odd factor loses no bits."""
    rng = np.random.default_rng(0)
    return 2 * rng.integers(2**63, size=gene_count, dtype=np.uint64) + 1


def _compute_checksums(block: Any, weights: Array) -> Array:
    """Hashes each row, as a weighted sum of its values' bit patterns that wraps around at 2**64."""
    bit_patterns = block.data.view(np.uint32).astype(np.uint64)
    return csr_array((bit_patterns, block.indices, block.indptr), block.shape) @ weights


# Checks.


def _require_one_scale(chosen: RnaMatrix) -> None:
    """Stops if some cells give counts, and the values of the others cannot be set beside theirs."""
    forms = chosen.scales.forms
    is_negative = forms == Form.NEGATIVE
    gives_counts = (forms > Form.EMPTY) & (forms < Form.UNKNOWN)
    if is_negative.any() and gives_counts.mean() > STRAY_SHARE:
        raise StudyError(
            f"The RNA in {chosen.name} has negative values in {is_negative.sum():,} cells, and "
            f"counts or their logs in {gives_counts.sum():,}. So it was corrected for batches or "
            f"scaled in part, and cannot show what an embedding loses. {STORE_THE_COUNTS} "
            f'To use it all the same, set data.counts = "{chosen.name}".'
        )

    is_linear = gives_counts & ~np.isin(forms, [Form.LOGGED, Form.ROUGHLY_LOGGED])
    gives_no_counts = forms >= Form.UNKNOWN
    if is_linear.mean() > STRAY_SHARE:
        raise StudyError(
            f"The RNA in {chosen.name} is on two scales: {is_linear.sum():,} cells have counts, "
            f"and {gives_no_counts.sum():,} have logs or other values from which no counts can be "
            f"worked back. {STORE_THE_COUNTS}"
        )


def _require_uncorrected(chosen: RnaMatrix, batches: Array) -> None:
    """Stops if the value for "not detected" differs between batches, as after ComBat and its like.

    That value is a gene's floor: its lowest value, which many cells share. Plain scaling moves the
    floor alike in all batches, and a correction moves it differently in each.
    """
    sample = _read_sampled_cells(chosen.matrix, len(batches))
    sample_batches = subsample(batches, CELLS_CHECKED)
    genes = subsample(np.arange(sample.shape[1]), GENES_CHECKED)
    values = sample[:, genes].toarray()

    floors = []  # (batches, genes), with NaN where too few cells share the lowest value
    for batch in np.flatnonzero(np.bincount(sample_batches) >= SMALLEST_BATCH):
        batch_values = values[sample_batches == batch]
        lowest = batch_values.min(0)
        is_floor = (batch_values == lowest).mean(0) > SHARE_AT_FLOOR
        floors.append(np.where(is_floor, lowest, np.nan))
    if len(floors) < 2:
        return

    does_floor_differ = np.fmax.reduce(floors) > np.fmin.reduce(floors)
    if does_floor_differ.mean() > 0.5:
        raise StudyError(
            f"The RNA in {chosen.name} was corrected or scaled for each batch: a gene that is not "
            "detected has another value in each. So it cannot show what an embedding loses. "
            f'{STORE_THE_COUNTS} To use it all the same, set data.counts = "{chosen.name}".'
        )


def _are_reads(counts: Any) -> bool:
    """Says whether many of these cells count reads and not molecules, as Smart-seq2 does.

    A cell that has a rarely detected gene mostly has one molecule of it, and amplification makes
    many reads of each molecule. So a cell has reads if most of its rare genes have high counts.
    """
    cell_count, gene_count = counts.shape
    cells_per_gene = np.bincount(counts.indices, minlength=gene_count)

    # In a file that keeps only common genes, the rarest tenth of them must do.
    most_cells = max(RARE_GENE_SHARE * cell_count, np.quantile(cells_per_gene, 0.1))
    rare_counts = counts[:, cells_per_gene <= most_cells]

    rare_genes_per_cell = np.diff(rare_counts.indptr)
    high_counts_per_cell = (rare_counts > MOST_MOLECULES).sum(1)
    can_be_judged = rare_genes_per_cell >= FEWEST_RARE_GENES
    has_reads = can_be_judged & (2 * high_counts_per_cell > rare_genes_per_cell)
    return bool(np.mean(has_reads) > SHARE_WITH_READS)


def _mark_sampled_cells(cell_count: int) -> Array:
    """Marks the cells on which the checks run. They are those that `subsample` always draws."""
    rows = np.arange(cell_count)
    return np.isin(rows, subsample(rows, CELLS_CHECKED))


def _read_sampled_cells(matrix: Matrix, cell_count: int) -> Any:
    is_sampled = _mark_sampled_cells(cell_count)

    # Copying a block frees the memory that the other cells' entries took.
    blocks = [block.copy() for block in _read_without_nan(matrix.select_cells(is_sampled))]
    return csr_array(vstack(blocks))[is_sampled]
