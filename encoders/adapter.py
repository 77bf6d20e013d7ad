"""What cellclaims asks of a kind of model. Adapters import torch only when they load, so naming one is quick."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from ..reading.genes import Genes
from ..study.errors import StudyError
from ..study.section import Section
from .protocol import Encoder

Files = dict[str, Path]  # by role


class Model(Section):
    """The [model] section of a study. Its fields are the kind's keys."""

    kind: str
    has_random_weights: ClassVar[bool] = False
    may_have_tokens: ClassVar[bool] = False
    # Keys that only say where files are, or that reach `load` as a variant. They stay out of the cache's keys.
    incidental_keys: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def files(self, home: Path) -> Files:
        """Every file that decides what the model computes. Relative paths start at `home`."""

    @property
    def is_reusable(self) -> bool:
        """Whether `files` is known to be complete, so that a later run may take this one's output from the cache."""
        return True

    def essentials(self) -> Self:
        return self.model_copy(update=dict.fromkeys(self.incidental_keys, ""))

    def choices(self, files: Files) -> dict[str, str]:
        """What the report should say of the files that were found."""
        return {}

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.kind, getattr(self, "path", None)]))


@dataclass(frozen=True)
class Variant:
    """How a model is run. With a `random_seed`, its weights are drawn afresh."""

    precision: str = "fp32"
    random_seed: int | None = None


class EncodingModel(Model):
    """A model that cellclaims runs on the RNA counts."""

    may_have_tokens: ClassVar[bool] = True
    is_users_code: ClassVar[bool] = False

    @abstractmethod
    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        """An encoder for counts whose columns are `genes`."""

    @property
    def asked_precision(self) -> str | None:
        """A format, or "auto"; None for a model that chooses its own."""
        return None


def existing(path: Path) -> Path:
    if not path.exists():
        raise StudyError(f"The model needs {path}, which does not exist. Put it there, or mend [model].")
    return path


def named_files(home: Path, **paths: str | None) -> Files:
    """Those of a model's keys that are given, as files."""
    return {role: existing(home / Path(path).expanduser()) for role, path in paths.items() if path}
