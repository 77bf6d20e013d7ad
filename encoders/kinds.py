"""The kinds of model, and the way from a study's [model] section to a model that can run.

`parse_model` checks the section's keys against the class of its kind. `load_model` goes on to find
the model's files and to give it the cells.
"""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..engine.files import File
from ..engine.runner import Runner
from ..reading.cells import Cells
from ..reading.read import DataSource
from ..study.errors import StudyError, quote_all
from ..study.schema import Study
from ..study.section import explain_validation_error, require
from .custom import Custom
from .fitted import FittedModel
from .geneformer import Geneformer
from .model import Model, ModelInputs
from .pca import Pca
from .precomputed import Precomputed
from .scvi_tools.models import Scanvi, Scvi, Totalvi
from .sentence import Sentence
from .teddy import Teddy

# By the value of model.kind in a study.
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


class ResolvedModel(NamedTuple):
    """What pytest's controller tells its workers about the model that it has loaded.

    With this they all use the same files, and share one run of a user's own code.
    """

    files: dict[str, str]  # paths, by role
    run_key: str | None  # see `ModelInputs`

    @classmethod
    def from_model(cls, model: Model) -> "ResolvedModel":
        files = {role: str(path) for role, path in model.paths.items()}
        return cls(files, model.inputs.run_key)


def load_model(
    study: Study, cells: Cells, runner: Runner, resolved_model: ResolvedModel | None = None
) -> Model:
    """Gives the study's model, ready to run on the cells.

    If another process has already `found` the model's files, they are not looked for again.
    """
    model = parse_model(study)
    if resolved_model:
        paths = {role: Path(path) for role, path in resolved_model.files.items()}
        run_key = resolved_model.run_key
    else:
        paths = model.files(study.folder)
        run_key = None

    inputs = ModelInputs(
        source=DataSource.from_study(study, runner),
        cells=cells,
        files={role: File(path, top_level_only=role == "folder") for role, path in paths.items()},
        seed=study.seed,
        are_test_cells_named=bool(study.split.column),
        run_key=run_key,
    )
    return model.open(inputs)


def learns_proteins(study: Study) -> bool:
    """Says whether the study's model is trained on antibodies, as totalVI is."""
    model = parse_model(study)
    return isinstance(model, FittedModel) and model.learns_proteins


def parse_model(study: Study) -> Model:
    """Checks the study's [model] section, and gives it as an object of its kind.

    If the study has several seeds of a model, this is the first.
    """
    try:
        first_seed = study.split_seeds()[0]
        model = _build_model(first_seed.model)
        require(
            model.has_random_weights or not study.controls.random_weights,
            f"a {model.kind} model has no random_weights",
        )
        require(
            model.may_have_tokens or not study.tokens,
            f"[tokens] needs a model with tokens; this one is {model.kind}",
        )
    except ValueError as error:
        fault = (
            explain_validation_error(error) if isinstance(error, ValidationError) else f"  {error}"
        )
        raise StudyError(f"The study's [model] is not valid:\n{fault}") from None
    return model


def _build_model(keys: dict[str, Any]) -> Model:
    """Builds a model of the kind that the keys name.

    Unknown and missing keys are caught before pydantic sees them, so that the message can name
    the kind.
    """
    kind = str(keys.get("kind"))
    require(kind in KINDS, f"kind must be one of {quote_all(KINDS)}")
    model_class = KINDS[kind]

    unknown_keys = sorted(keys.keys() - model_class.model_fields.keys())
    require(not unknown_keys, f"a {kind} model does not take {quote_all(unknown_keys)}")

    for name, field in model_class.model_fields.items():
        if field.is_required():
            require(keys.get(name), f"a {kind} model needs {name}")

    return model_class.model_validate(keys)
