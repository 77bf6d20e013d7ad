"""The kinds of model that scvi-tools runs: scVI, scANVI and totalVI.

With a `path`, the model is one that the user has saved. Without one, it is trained on the study's
cells. This file has the study's keys and finds the files. It imports scvi-tools only to run.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from ...study.errors import StudyError, quote_all
from ...study.section import require
from ..fitted import FittedModel, Training
from ..model import Files, Outputs, require_existing


class Scvi(FittedModel):
    """scVI, saved or trained here. A saved scANVI is accepted too."""

    path: str | None = None
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 100

    incidental_keys: ClassVar[tuple[str, ...]] = ("path",)
    # The classes of scvi-tools that this kind loads. It trains the first.
    class_names: ClassVar[tuple[str, ...]] = ("SCVI", "SCANVI")
    hidden_layers: ClassVar[int] = 1  # in the encoder, by scvi-tools' default

    @model_validator(mode="after")
    def _require_consistent_keys(self) -> Self:
        if self.path:
            require(
                "epochs" not in self.model_fields_set, "a saved model is not trained: drop epochs"
            )
        else:
            require(
                not self.is_declared_blind, "never_saw_test_proteins is for a saved model: drop it"
            )
            require(self.class_names[0] != "SCANVI", "a scanvi model needs path")
        return self

    @property
    def is_declared_blind(self) -> bool:
        """Whether the user vouches that the model never trained on a test cell's proteins."""
        return False

    def files(self, home: Path) -> Files:
        if not find_spec("scvi"):
            raise StudyError(
                f"A {self.kind} model needs scvi-tools. Install cellclaims with its `scvi` extra."
            )
        if not self.path:
            return {}

        path = require_existing(home / Path(self.path).expanduser())
        model_file = _find_model_file(path) if path.is_dir() else path
        files = {"model": model_file}

        # The model's cells may have been saved beside it, under the same prefix.
        prefix = model_file.name.removesuffix("model.pt")
        for name in ("adata.h5ad", "mdata.h5mu"):
            cells_file = model_file.with_name(prefix + name)
            if cells_file.exists():
                files[name] = cells_file
        return files

    @property
    def planned_depths(self) -> list[str] | None:
        if self.path:
            return None
        layers = [str(number) for number in range(1, self.hidden_layers + 1)]
        return [*layers, "z"]

    def run(self, files: Files, training: Training) -> Outputs:
        from .process_state import isolate_scvi

        with isolate_scvi(training.seed):
            from .saved_vae import run_saved_model
            from .training import train_model

            if files:
                return run_saved_model(self.class_names, files, training, self.is_declared_blind)
            return train_model(self.class_names[0], self.epochs, training)


class Scanvi(Scvi):
    """scANVI, which must be a saved one."""

    class_names: ClassVar[tuple[str, ...]] = ("SCANVI",)


class Totalvi(Scvi):
    """totalVI, saved or trained here. Its protein decoder is its head."""

    never_saw_test_proteins: bool = False

    class_names: ClassVar[tuple[str, ...]] = ("TOTALVI",)
    hidden_layers: ClassVar[int] = 2
    learns_proteins: ClassVar[bool] = True

    @property
    def is_declared_blind(self) -> bool:
        return self.never_saw_test_proteins


def _find_model_file(folder: Path) -> Path:
    """Finds model.pt in a folder, or else its only model that was saved with a prefix.

    scvi-tools' `save(prefix=...)` puts the prefix before each file's name.
    """
    candidates = sorted(folder.glob("*model.pt"))
    if len(candidates) == 1:
        return candidates[0]

    unprefixed = folder / "model.pt"
    if candidates and unprefixed not in candidates:
        names = quote_all(file.name for file in candidates)
        raise StudyError(f"{folder} holds {names}. Set model.path to one of these files.")
    return require_existing(unprefixed)
