"""scVI, scANVI and totalVI, through scvi-tools: a saved model, or one that is trained on the study's split."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from ...study.errors import StudyError, quote_all
from ...study.section import require
from ..fitted import FittedModel, Training
from ..model import Files, Outputs, require_existing


class Scvi(FittedModel):
    path: str | None = None
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 100
    incidental_keys: ClassVar[tuple[str, ...]] = ("path",)
    class_names: ClassVar[tuple[str, ...]] = (
        "SCVI",
        "SCANVI",
    )  # that it loads; it trains the first
    hidden_layers: ClassVar[int] = 1  # by scvi-tools' default

    @model_validator(mode="after")
    def _is_saved_or_trained(self) -> Self:
        require(
            not (self.path and "epochs" in self.model_fields_set),
            "a saved model is not trained: drop epochs",
        )
        require(
            self.path or not self.is_declared_blind,
            "never_saw_test_proteins is for a saved model: drop it",
        )
        require(self.path or self.class_names[0] != "SCANVI", "a scanvi model needs path")
        return self

    @property
    def is_declared_blind(self) -> bool:
        return False

    def files(self, home: Path) -> Files:
        if not find_spec("scvi"):
            raise StudyError(
                f"A {self.kind} model needs scvi-tools. Install cellclaims with its `scvi` extra."
            )
        if not self.path:
            return {}
        saved = require_existing(home / Path(self.path).expanduser())
        saved = _model_in(saved) if saved.is_dir() else saved
        prefix = saved.name.removesuffix("model.pt")
        beside = {name: saved.with_name(prefix + name) for name in ("adata.h5ad", "mdata.h5mu")}
        return {"model": saved} | {name: file for name, file in beside.items() if file.exists()}

    @property
    def planned_depths(self) -> list[str] | None:
        return None if self.path else [*map(str, range(1, self.hidden_layers + 1)), "z"]

    def run(self, files: Files, data: Training) -> Outputs:
        from .process_state import seeded_scvi

        with seeded_scvi(data.seed):
            from .saved_vae import read_saved
            from .training import train

            if files:
                return read_saved(self.class_names, files, data, self.is_declared_blind)
            return train(self.class_names[0], self.epochs, data)


class Scanvi(Scvi):
    class_names: ClassVar[tuple[str, ...]] = ("SCANVI",)


class Totalvi(Scvi):
    never_saw_test_proteins: bool = False
    class_names: ClassVar[tuple[str, ...]] = ("TOTALVI",)
    hidden_layers: ClassVar[int] = 2
    learns_proteins: ClassVar[bool] = True

    @property
    def is_declared_blind(self) -> bool:
        return self.never_saw_test_proteins


def _model_in(folder: Path) -> Path:
    """`save(prefix=...)` puts the prefix before each file's name."""
    plain, found = folder / "model.pt", sorted(folder.glob("*model.pt"))
    if len(found) > 1 and plain not in found:
        raise StudyError(
            f"{folder} holds {quote_all(file.name for file in found)}. Set model.path to one of these files."
        )
    return found[0] if len(found) == 1 else require_existing(plain)
