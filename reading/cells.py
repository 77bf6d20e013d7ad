"""What is read of a study's data. Arrays have a row for each cell of the file, in its order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..probes.arrays import Array, Fold, require_rows
from ..probes.components import log_normalise
from .genes import Genes
from .target_kinds import TargetKind

TRAIN, VALIDATION, TEST, UNUSED = range(4)


@dataclass(frozen=True)
class Targets:
    """The whole panel, (cells, targets), NaN where not measured. `values` is the CLR of `counts`, if there are any."""

    names: list[str]
    values: Array
    counts: Array | None
    kind: TargetKind
    offsets: Array  # what was taken off each column of `values`, so that none is below 0
    noise_variances: Array | None = None  # of each target, where no counts give them
    weight_errors: Array | None = (
        None  # of targets found in these cells: by what share each one's weight may differ in others
    )

    def __post_init__(self) -> None:
        require_rows(self.names, self.values.T, self.offsets)
        require_rows(self.values, self.counts)

    def noise(self, rows: Array) -> Array | None:
        if self.noise_variances is not None:
            return np.tile(self.noise_variances, (len(rows), 1))
        return None if self.counts is None else self.kind.noise(self.counts[rows])

    @classmethod
    def from_values(
        cls,
        names: list[str],
        values: Array,
        kind: TargetKind,
        noise: Array | None = None,
        weight_errors: Array | None = None,
    ) -> "Targets":
        """Of values that we made."""
        return cls(
            names, values, None, kind, np.zeros(len(names), np.float32), noise, weight_errors
        )


@dataclass(frozen=True)
class Splits:
    """`order` lists the cells that were measured, by id. `roles` is each cell's part in each fold, (folds, cells)."""

    order: Array
    roles: Array

    def folds(self, is_usable: Array) -> list[Fold]:
        order = self.order[is_usable[self.order]]
        return [
            Fold(*(order[roles[order] == role] for role in (TRAIN, VALIDATION, TEST)))
            for roles in self.roles
        ]


@dataclass(frozen=True)
class Counts:
    """A sparse matrix that may be larger than memory. `ends` is where each cell's entries stop."""

    data: Array
    columns: Array
    ends: Array
    width: int

    @classmethod
    def from_block(cls, block: Any, stored: int) -> "Counts":
        """A piece of one, from a CSR block that follows so many `stored` entries."""
        data = block.data.copy() if np.isfinite(block.data).all() else np.nan_to_num(block.data)
        ends = block.indptr[1:].astype(np.int64) + stored
        columns = block.indices.astype(
            np.uint16 if block.shape[1] <= 1 << 16 else np.int32
        )  # a quarter less to store
        return cls(data, columns, ends, block.shape[1])

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def genes_a_cell(self) -> Array:
        return np.diff(self.ends, prepend=0)

    def rows(self, rows: Array) -> Any:
        """The CSR counts of some cells, without reading the rest."""
        from scipy.sparse import csr_array

        starts, ends = np.where(rows > 0, self.ends[rows - 1], 0), self.ends[rows]
        runs = list(map(slice, starts.tolist(), ends.tolist()))
        data = _join_runs(self.data, runs)
        columns = _join_runs(self.columns, runs).astype(np.int32)
        pointers = np.r_[0, np.cumsum(ends - starts)].astype(np.int32)
        return csr_array((data, columns, pointers), shape=(len(rows), self.width))


def _join_runs(values: Array, runs: list[slice]) -> Array:
    """np.concatenate would give up Python's lock for each run, and then wait for it behind another thread."""
    view = np.ascontiguousarray(values).data
    return np.frombuffer(bytearray().join(view[run] for run in runs), values.dtype)


@dataclass(frozen=True)
class Rna:
    """`place` is the matrix that it came from, if any. `fault` says why its values are not counts, if they are not."""

    counts: Counts
    genes: Genes
    place: str | None
    fault: str
    has_umis: bool  # so each count is one molecule, and they can be split into independent halves
    signs: Array  # a number for each cell that only the same values give
    saved_as: str = ""  # in words

    @property
    def is_empty(self) -> bool:
        return not len(self.counts.data)

    @property
    def has_genes(self) -> Array:
        """For each cell. Only of counts does a row of zeros mean that it has none."""
        return (
            np.ones(len(self.counts), bool)
            if self.is_empty or self.fault
            else self.counts.genes_a_cell > 0
        )

    def logs(self, rows: Array) -> Any:
        return self.logged(self.counts.rows(rows))

    def logged(self, counts: Any) -> Any:
        """Log counts per 10,000, as CSR. Values that are not counts stay as they are."""
        return counts if self.fault else log_normalise(counts)


@dataclass(frozen=True)
class Table:
    """Numbers with a row for each cell. The columns may have no `names`."""

    values: Array
    names: list[str]


@dataclass(frozen=True)
class Predictions:
    """A head's outputs on the scale of `Targets.values`: all that it gives, and those for the study's proteins."""

    panel: Array
    columns: Array  # of each output among the targets; -1 for none
    chosen: Array
    is_scaled: bool = True  # if not, they are on a scale of their own

    def select(self, rows: Array, columns: Array) -> Array:
        """For these columns of the targets; NaN in one that the head does not predict."""
        outputs = self.columns.tolist()
        places = np.array(
            [outputs.index(column) if column in outputs else -1 for column in columns], int
        )
        return np.where(places >= 0, self.panel[rows][:, places], np.nan)


NO_RNA = Rna(
    Counts(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(0, np.int64), 0),
    Genes([], []),
    None,
    "",
    False,
    np.zeros(0, np.uint64),
)


@dataclass(frozen=True)
class Cells:
    """All that is read of the data. `ids` to `conditions` are text; "" where a cell has none."""

    ids: Array
    labels: Array
    donors: Array
    batches: Array
    conditions: Array
    columns: dict[str, str]  # their names in the data, by "label", "donor", "batch" and "condition"
    named_keys: list[str]  # those of them that the user named to have them judged
    targets: Targets
    splits: Splits
    gene_names: Array  # which tell a renamed antibody, CD4-1, from one like PD-1
    excluded: int  # cells, by the study's wish
    choices: dict[str, str]  # how it was read, for the user
    rna: Rna = NO_RNA

    def __post_init__(self) -> None:
        require_rows(self.ids, self.labels, self.donors, self.batches, self.conditions)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_rna(self) -> bool:
        return not self.rna.is_empty

    def by_id(self, rows: Array) -> Array:
        return self.splits.order[np.isin(self.splits.order, rows)]
