"""The kinds of model. A new one is a file with a `Model`, and a line here."""

from typing import Any

from pydantic import ValidationError

from ..study.errors import StudyError, quote_all
from ..study.schema import Study
from ..study.section import explain, require
from .custom import Custom
from .geneformer import Geneformer
from .model import Model
from .pca import Pca
from .precomputed import Precomputed
from .scvi_tools import Scanvi, Scvi, Totalvi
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
