"""The records that hold a study's data once it is read.

`Cells` is the whole, and the other records are its parts. Unless a comment says otherwise, an array
has a row for each cell of the file, in the file's order, and `rows` are indices into it. Large
arrays may be mapped from disk, so they are best read a block of rows at a time.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..probes.arrays import Array, Fold, require_equal_lengths
from ..probes.components import log_normalise
from .genes import Genes
from .target_kinds import TargetKind

# The roles that a cell can have in a fold.
TRAIN, VALIDATION, TEST, UNUSED = range(4)


@dataclass(frozen=True)
class Targets:
    """The values that an embedding should keep, such as a whole panel of antibodies.

    `values` and `counts` are (cells, targets), with NaN where a target was not measured.
    """

    names: list[str]
    values: Array  # the CLR of the counts, if there are any
    counts: Array | None
    kind: TargetKind
    offsets: Array  # what was subtracted from each column of `values`, so that none is below 0
    noise_variances: Array | None = None  # one for each target, where no counts can give them

    # For targets that were found in these very cells, as gene programmes are: by what share the
    # weight of each one may differ in other cells.
    weight_errors: Array | None = None

    def __post_init__(self) -> None:
        require_equal_lengths(self.names, self.values.T, self.offsets)
        require_equal_lengths(self.values, self.counts)

    @classmethod
    def from_values(
        cls,
        names: list[str],
        values: Array,
        kind: TargetKind,
        noise: Array | None = None,
        weight_errors: Array | None = None,
    ) -> "Targets":
        """Makes targets of values that we computed ourselves, which have no counts or offsets."""
        return cls(
            names=names,
            values=values,
            counts=None,
            kind=kind,
            offsets=np.zeros(len(names), np.float32),
            noise_variances=noise,
            weight_errors=weight_errors,
        )

    def estimate_noise(self, rows: Array) -> Array | None:
        """Gives the variance of the measurement noise, (rows, targets), or None if unknown."""
        if self.noise_variances is not None:
            return np.tile(self.noise_variances, (len(rows), 1))
        if self.counts is None:
            return None
        return self.kind.estimate_noise(self.counts[rows])


@dataclass(frozen=True)
class Splits:
    """Which cells train, validate and test in each fold."""

    order: Array  # the rows of the cells that were measured and not excluded, sorted by id
    roles: Array  # (folds, cells) of TRAIN, VALIDATION, TEST or UNUSED

    def list_folds(self, is_usable: Array) -> list[Fold]:
        """Lists the rows of each fold in the order of their ids, leaving out unusable cells."""
        rows = self.order[is_usable[self.order]]

        folds = []
        for fold_roles in self.roles:
            roles = fold_roles[rows]
            folds.append(Fold(rows[roles == TRAIN], rows[roles == VALIDATION], rows[roles == TEST]))
        return folds


@dataclass(frozen=True)
class Counts:
    """A sparse matrix of cells by genes that may be larger than memory.

    It has the three arrays of the CSR format, except that the row pointers lack their leading 0.
    Pieces of a matrix can therefore be joined by concatenating their arrays.
    """

    data: Array  # the value of each stored entry
    columns: Array  # the gene of each stored entry
    ends: Array  # for each cell, the position at which its entries stop
    width: int  # the number of genes

    @classmethod
    def from_block(cls, block: Any, earlier_entries: int) -> "Counts":
        """Makes a piece from a CSR block, given the number of entries in the pieces before it."""
        if np.isfinite(block.data).all():
            data = block.data.copy()
        else:
            data = np.nan_to_num(block.data)

        # Column numbers of 16 bits make the whole matrix a quarter smaller.
        width = block.shape[1]
        column_type = np.uint16 if width <= 2**16 else np.int32
        columns = block.indices.astype(column_type)

        ends = block.indptr[1:].astype(np.int64) + earlier_entries
        return cls(data, columns, ends, width)

    @classmethod
    def from_no_genes(cls, cell_count: int) -> "Counts":
        """Makes a matrix with so many rows and no columns."""
        return cls(
            data=np.zeros(0, np.float32),
            columns=np.zeros(0, np.int32),
            ends=np.zeros(cell_count, np.int64),
            width=0,
        )

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def genes_per_cell(self) -> Array:
        """Gives the number of genes that were detected in each cell."""
        return np.diff(self.ends, prepend=0)

    def read_rows(self, rows: Array) -> Any:
        """Gives the counts of some cells as a CSR array, without reading the rest."""
        from scipy.sparse import csr_array

        starts = np.where(rows > 0, self.ends[rows - 1], 0)
        ends = self.ends[rows]
        slices = list(map(slice, starts.tolist(), ends.tolist()))

        data = _join_slices(self.data, slices)
        columns = _join_slices(self.columns, slices).astype(np.int32)
        row_pointers = np.r_[0, np.cumsum(ends - starts)].astype(np.int32)
        return csr_array((data, columns, row_pointers), shape=(len(rows), self.width))


def _join_slices(values: Array, slices: list[slice]) -> Array:
    """Concatenates many slices of an array, by joining their bytes.

    np.concatenate would release Python's global interpreter lock for each slice, and then have to
    wait for it behind another thread.
    """
    view = np.ascontiguousarray(values).data
    joined = bytearray().join(view[part] for part in slices)
    return np.frombuffer(joined, values.dtype)


@dataclass(frozen=True)
class Rna:
    """The cells' RNA: counts wherever they could be recovered, and otherwise the stored values."""

    counts: Counts
    genes: Genes
    matrix_name: str | None  # the matrix that it came from, such as "X" or "layers/counts", if any
    why_not_counts: str  # why the values are not counts, or "" if they are

    # With UMIs each count is one molecule, so the counts can be split into two independent parts.
    has_umis: bool

    checksums: Array  # a checksum of each cell's values, by which duplicated cells are found
    saved_as: str = ""  # the scale on which the file had the values, in words

    @property
    def is_empty(self) -> bool:
        return not len(self.counts.data)

    @property
    def has_genes(self) -> Array:
        """Marks the cells that have any RNA.

        Only among counts does a row of zeros mean that a cell has none, so with other values, or
        with no RNA at all, every cell is marked.
        """
        if self.is_empty or self.why_not_counts:
            return np.ones(len(self.counts), bool)
        return self.counts.genes_per_cell > 0

    def read_logs(self, rows: Array) -> Any:
        """Reads some cells as log(1 + counts per 10,000), in a CSR array."""
        return self.take_logs(self.counts.read_rows(rows))

    def take_logs(self, counts: Any) -> Any:
        """Takes CSR counts to log(1 + counts per 10,000). Values that are not counts are kept."""
        if self.why_not_counts:
            return counts
        return log_normalise(counts)


# Stands in while the RNA of some `Cells` has not been read.
NO_RNA = Rna(
    counts=Counts.from_no_genes(cell_count=0),
    genes=Genes([], []),
    matrix_name=None,
    why_not_counts="",
    has_umis=False,
    checksums=np.zeros(0, np.uint64),
)


@dataclass(frozen=True)
class Cells:
    """All that is read of a study's data."""

    # These five are text, with "" where a cell has no value.
    ids: Array
    labels: Array
    donors: Array
    batches: Array
    conditions: Array

    # The names in the data of the columns for "label", "donor", "batch" and "condition".
    columns: dict[str, str]
    named_keys: list[str]  # those of the four that the user named in order to have them judged

    targets: Targets
    splits: Splits
    gene_names: Array  # they tell a renamed antibody, CD4-1, from one that is named like PD-1
    excluded_count: int  # the number of cells that `data.exclude` leaves out
    choices: dict[str, str]  # how the data was read, by heading, to be shown to the user
    rna: Rna = NO_RNA

    def __post_init__(self) -> None:
        require_equal_lengths(self.ids, self.labels, self.donors, self.batches, self.conditions)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_rna(self) -> bool:
        return not self.rna.is_empty

    def sort_by_id(self, rows: Array) -> Array:
        """Sorts rows by their cells' ids, and drops any that were excluded or not measured."""
        order = self.splits.order
        return order[np.isin(order, rows)]


@dataclass(frozen=True)
class Table:
    """Numbers with a row for each cell, such as an embedding or a head's raw outputs."""

    values: Array
    names: list[str]  # of the columns; empty if they have none


@dataclass(frozen=True)
class Predictions:
    """A model's predictions of the targets, made by its head, on the scale of `Targets.values`."""

    panel: Array  # (cells, outputs): all that the head predicts
    columns: Array  # each output's column among the targets, or -1 if it matches none
    chosen: Array  # (cells, proteins): the outputs for the proteins that the study names
    is_scaled: bool = True  # if not, the outputs are on an unknown scale of their own

    def select(self, rows: Array, columns: Array) -> Array:
        """Gives the predictions for some columns of the targets, with NaN in any that it lacks."""
        predicted_columns = self.columns.tolist()
        outputs = np.full(len(columns), -1)
        for position, column in enumerate(columns):
            if column in predicted_columns:
                outputs[position] = predicted_columns.index(column)

        return np.where(outputs >= 0, self.panel[rows][:, outputs], np.nan)
