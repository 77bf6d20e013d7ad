"""The base class of every kind of model, and what goes into a model and comes out of it.

A model gives an embedding at each *depth*, that is, after each of its layers. The last depth is
called *z*. A model may also have a *head*, which predicts proteins from z. Each of a model's files
has a *role*, such as "weights" or "config".

Subclasses import torch only when they load a model, so that parsing a study stays quick.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from ..engine.files import File
from ..probes.arrays import Array, Fold
from ..probes.graphs import NeighbourGraph
from ..reading.cells import Cells, Counts, Rna
from ..reading.read import DataSource
from ..study.errors import StudyError
from ..study.section import Section

Files = dict[str, Path]  # by role


@dataclass(frozen=True)
class Outputs:
    """What a model gives for every cell: its embeddings, and the predictions of any head."""

    depths: dict[str, Array]  # each (cells, width), from shallow to deep and ending in z
    note: str = ""  # how they were made, for the report
    proteins: list[str] = field(default_factory=list)
    predicted: Array | None = None  # (cells, proteins)
    scale: str | None = None  # of `predicted`, where those are not expected counts


@dataclass(frozen=True)
class Precision:
    """The floating-point format that a model runs in, such as "bf16", and why it was chosen."""

    format: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ModelInputs:
    """All that a model runs on."""

    source: DataSource
    cells: Cells
    files: dict[str, File]  # the model's own, by role
    seed: int
    # True if the study names its test cells by a column, and false if they are dealt into folds.
    are_test_cells_named: bool
    # This joins the cache's keys where the files alone may not decide what the model does.
    run_key: str | None = None
    # With this seed, random weights replace the model's trained ones.
    random_seed: int | None = None


class Model(Section):
    """A study's model. A subclass's fields are the keys that its kind takes under [model].

    A model starts as those keys alone. `open` gives a copy that also has the cells to run on,
    and everything that is defined after `open` needs such a copy.
    """

    kind: str

    # Whether it can be run with random weights, as a negative control.
    has_random_weights: ClassVar[bool] = False
    # Whether a study may ask for token-level probes of it.
    may_have_tokens: ClassVar[bool] = False
    # Keys that only say where files are, or that reach `load` in its `Variant`. They stay out of
    # the cache's keys.
    incidental_keys: ClassVar[tuple[str, ...]] = ()
    # Whether its embeddings were made elsewhere, so that we cannot know what went into them.
    is_stored: ClassVar[bool] = False

    _inputs: ModelInputs = PrivateAttr()

    @abstractmethod
    def files(self, home: Path) -> Files:
        """Finds every file that decides what the model computes. Relative paths start at `home`."""

    @property
    def is_reusable(self) -> bool:
        """Whether `files` is known to be complete, so that a later run may use the cache."""
        return True

    def copy_for_cache(self) -> Self:
        """Gives the model as an argument of a cached function: no inputs, no incidental keys."""
        blanked_keys = dict.fromkeys(self.incidental_keys, "")
        keys: dict[str, Any] = dict(self) | blanked_keys
        return self.model_construct(**keys)

    def describe_files(self, files: Files) -> dict[str, str]:
        """Gives what the report should say of the files that were found, by heading."""
        return {}

    @property
    def title(self) -> str:
        """The model's kind, followed by its path if it has one."""
        path = getattr(self, "path", None)
        return f"{self.kind} {path}" if path else self.kind

    def open(self, inputs: ModelInputs) -> Self:
        """Checks that the model can run on these inputs, and gives a copy that has them."""
        model = self.model_construct(**dict(self))
        model._inputs = inputs
        return model

    @property
    def inputs(self) -> ModelInputs:
        return self._inputs

    @property
    def paths(self) -> Files:
        return {role: file.path for role, file in self.inputs.files.items()}

    @abstractmethod
    def compute(self, fold: Fold) -> Outputs:
        """Gives every cell's embedding at each depth, and the predictions of any head.

        A model that learns from the study's cells keeps to the split in `fold`.
        """

    @abstractmethod
    def describe_run(self, fold: Fold) -> dict[str, str]:
        """Gives what the user should know of how the embeddings are made, by heading."""

    @property
    def planned_depths(self) -> list[str] | None:
        """The depths that `compute` will give, or None if it is quick enough simply to be run."""
        return None

    @property
    def has_head(self) -> bool:
        return False

    @property
    def vocabulary(self) -> Array | None:
        """For each gene, whether it is a token. It is None unless we tokenise the cells."""
        return None

    @property
    def readable_cells(self) -> Array:
        """For each cell, whether it has any gene that the model reads."""
        return self.inputs.cells.rna.has_genes

    def is_ready(self, fold: Fold) -> bool:
        """Says whether `compute` can give its result without long work."""
        return True

    def estimate_seconds(self) -> float:
        """Estimates how long one core would need for the work that is left."""
        return 0.0

    def tokenise(self) -> Counts | None:
        """Finds which of each cell's genes reach the model, if we tokenise the cells."""
        return None

    def choose_precision(self) -> Precision:
        """Chooses the floating-point format that the model runs in."""
        return Precision("fp32", "as given")

    def find_graph(self) -> NeighbourGraph | None:
        """Gives the model's neighbour graph, if it is a graph rather than an embedding."""
        return None

    def read_other_embedding(self, key: str) -> Array:
        """Reads an obsm table that is stored beside the model's own embeddings."""
        return self.inputs.source.read_embedding(key, self.inputs.cells.ids)

    def name_depth(self, depth: str) -> str:
        """Names a depth as the user knows it, such as by its obsm key."""
        return depth

    def is_by_position(self, depth: str) -> bool:
        """Says whether nothing but their order ties a depth's rows to the cells."""
        return False


def resolve_files(home: Path, **paths: str | None) -> Files:
    """Turns paths, given by role, into files that exist. A role without a path is left out."""
    files = {}
    for role, path in paths.items():
        if path:
            files[role] = require_existing(home / Path(path).expanduser())
    return files


def require_existing(path: Path) -> Path:
    """Gives the path back, and stops the run if nothing is there."""
    if not path.exists():
        raise StudyError(
            f"The model needs {path}, which does not exist. Put it there, or mend [model]."
        )
    return path


def require_counts(rna: Rna) -> None:
    """Stops the run unless the data has RNA as counts."""
    if rna.why_not_counts or rna.is_empty:
        fault = rna.why_not_counts or "it is empty"
        raise StudyError(
            f"The model needs each gene's counts, and the RNA has none: {fault}. "
            'Store raw counts for every cell in layers["counts"].'
        )
