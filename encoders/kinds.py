"""The kinds of model, and how a study's model is found and made ready to run."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..engine.files import File
from ..engine.runner import Runner
from ..reading.cells import Cells
from ..reading.read import DataSource
from ..study.errors import StudyError, quote_all
from ..study.schema import Study
from ..study.section import explain, require
from .custom import Custom
from .fitted import FittedModel
from .geneformer import Geneformer
from .model import Model, ModelInputs
from .pca import Pca
from .precomputed import Precomputed
from .scvi_tools.models import Scanvi, Scvi, Totalvi
from .sentence import Sentence
from .teddy import Teddy

KINDS: dict[str, type[Model]] = {
    "precomputed": Precomputed,
    "sentence": Sentence,
    "teddy": Teddy,
    "geneformer": Geneformer,
    "pca": Pca,
    "scvi": Scvi,
    "scanvi": Scanvi,
    "totalvi": Totalvi,
    "python": Custom,
}


def parse_model(study: Study) -> Model:
    """The study's [model], checked. Of several seeds, it is the first."""
    try:
        model = _of_its_kind(study.split_seeds()[0].model)
        require(
            model.has_random_weights or not study.controls.random_weights,
            f"a {model.kind} model has no random_weights",
        )
        require(
            model.may_have_tokens or not study.tokens,
            f"[tokens] needs a model with tokens; this one is {model.kind}",
        )
    except ValueError as error:
        fault = explain(error) if isinstance(error, ValidationError) else f"  {error}"
        raise StudyError(f"The study's [model] is not valid:\n{fault}") from None
    return model


def _of_its_kind(keys: dict[str, Any]) -> Model:
    kind = str(keys.get("kind"))
    require(kind in KINDS, f"kind must be one of {quote_all(KINDS)}")
    fields = KINDS[kind].model_fields
    foreign = keys.keys() - fields.keys()
    require(not foreign, f"a {kind} model does not take {quote_all(sorted(foreign))}")
    for name, field in fields.items():
        require(keys.get(name) or not field.is_required(), f"a {kind} model needs {name}")
    return KINDS[kind].model_validate(keys)


class FoundModel(NamedTuple):
    """What pytest's controller tells its workers, so that all use the same files and the same run of a user's code."""

    files: dict[str, str]
    run_key: str | None

    @classmethod
    def from_model(cls, model: Model) -> "FoundModel":
        return cls({role: str(path) for role, path in model.paths.items()}, model.inputs.run_key)


def load_model(
    study: Study, cells: Cells, runner: Runner, found: FoundModel | None = None
) -> Model:
    model = parse_model(study)
    paths = (
        {role: Path(path) for role, path in found.files.items()}
        if found
        else model.files(study.folder)
    )
    inputs = ModelInputs(
        source=DataSource.from_study(study, runner),
        cells=cells,
        files={role: File(path, top_level_only=role == "folder") for role, path in paths.items()},
        seed=study.seed,
        are_test_cells_named=bool(study.split.column),
        run_key=found.run_key if found else None,
    )
    return model.open(inputs)


def learns_proteins(study: Study) -> bool:
    model = parse_model(study)
    return isinstance(model, FittedModel) and model.learns_proteins
