"""The studies behind `rank` and `compare`: one for each data set, model and seed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import StudyError, quote_all
from .keywords import list_seeds, make_study
from .schema import Head, Study

ModelStudies = dict[str, dict[str, list[Study]]]  # by data set, then by model, then by seed


def models_from_embeddings(
    sources: Any, embeddings: Any, heads: Any, scale: str | None, keys: dict[str, Any]
) -> ModelStudies:
    """`sources` is one, or a mapping of several by name. Then any other argument may be a mapping by those names."""
    if keys.get("embedding") is not None or keys.get("model"):
        raise StudyError(
            "Give the models as embeddings=[...] or as old= and new=, not as embedding= or model=."
        )
    if not isinstance(embeddings, Mapping) and not all(
        isinstance(key, str | os.PathLike) for key in embeddings
    ):
        raise StudyError(
            'Give embeddings as obsm keys, or name each model: {"mine": "X_z", "PCA": {"kind": "pca"}}.'
        )
    models = (
        dict(embeddings) if isinstance(embeddings, Mapping) else {key: key for key in embeddings}
    )
    if (
        keys.get("head")
        or not isinstance(heads, Mapping)
        or heads.keys() - models.keys()
        or (scale and not heads)
    ):
        raise StudyError(
            f"Give heads as predictions={{model: obsm key}}, and their scale. The models are {quote_all(models)}."
        )
    named = dict(sources) if are_several(sources) else {"": sources}
    if not named:
        raise StudyError("Give one data set or more.")

    def own(value: Any, name: str) -> Any:
        return (
            value.get(name)
            if isinstance(value, Mapping) and value and value.keys() <= named.keys()
            else value
        )

    entrants: ModelStudies = {}
    for name, source in named.items():
        its_keys = {key: own(value, name) for key, value in keys.items()}
        entrants[str(name)] = {
            str(model): [
                _study(source, own(seed, name), own(heads.get(model), name), scale, its_keys)
                for seed in list_seeds(given)
            ]
            for model, given in models.items()
        }
    return entrants


def models_from_files(files: Any, keys: dict[str, Any]) -> ModelStudies:
    if not isinstance(files, list | tuple):
        raise StudyError("Give a list of study files, or name the embeddings to rank.")
    if keys.get("embedding") is not None or keys.get("model"):
        raise StudyError(
            "Each study file names its own model, so embedding= and model= have no place here."
        )
    studies = [make_study(file, keys) for file in files]
    for names in (
        [study.name for study in studies],
        [Path(str(file)).stem for file in files],
        list(map(str, files)),
    ):
        if len(set(names)) == len(names):
            return {"": {name: [study] for name, study in zip(names, studies, strict=True)}}
    raise StudyError("A study is named twice. Name each once.")


def are_several(sources: Any) -> bool:
    return isinstance(sources, Mapping) and not hasattr(sources, "obsm")


def _study(source: Any, model: Any, head: Any, scale: str | None, keys: dict[str, Any]) -> Study:
    """A study file's own model and head are set aside."""
    if model is None:
        raise StudyError("Give every model an embedding in every data set.")
    own_keys = {"model" if isinstance(model, Mapping) and "kind" in model else "embedding": model}
    study = make_study(source, keys | own_keys).model_copy(update={"head": Head()})
    return make_study(study, {} if head is None else {"predictions": head, "scale": scale})
