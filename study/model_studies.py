"""The studies behind `rank` and `compare`: one for each data set, model and seed.

The models come either as embeddings of the same cells, or as one study file each. A seed is one
training run of a model. Where a call has a single data set, that data set's name is "".
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import StudyError, quote_all
from .keywords import list_seeds, make_study
from .schema import Head, Study

ModelStudies = dict[str, dict[str, list[Study]]]  # by data set, then by model, then by seed


def make_studies_from_embeddings(
    sources: Any, embeddings: Any, heads: Any, scale: str | None, keys: dict[str, Any]
) -> ModelStudies:
    """Makes the studies of several models that are given as embeddings.

    `sources` is one data set, or a mapping of several by name. An embedding, a head or one of the
    study's `keys` may then be a mapping by those names too, with a value for each data set.
    `heads` has the predictions of each model that has a head, and `scale` is their scale.
    """
    if _names_a_model(keys):
        raise StudyError(
            "Give the models as embeddings=[...] or as old= and new=, not as embedding= or model=."
        )
    models = _name_models(embeddings)
    _check_heads(heads, scale, models, keys)

    datasets = dict(sources) if _is_several_datasets(sources) else {"": sources}
    if not datasets:
        raise StudyError("Give one data set or more.")

    def select(value: Any, dataset: str) -> Any:
        """Gives a data set's own entry of a mapping by data set, and any other value as it is."""
        is_by_dataset = isinstance(value, Mapping) and value and value.keys() <= datasets.keys()
        return value.get(dataset) if is_by_dataset else value

    studies: ModelStudies = {}
    for dataset, source in datasets.items():
        dataset_keys = {key: select(value, dataset) for key, value in keys.items()}
        by_model = {}
        for name, model in models.items():
            head = select(heads.get(name), dataset)
            seeds = [select(seed, dataset) for seed in list_seeds(model)]
            by_model[str(name)] = [
                _make_model_study(source, seed, head, scale, dataset_keys) for seed in seeds
            ]
        studies[str(dataset)] = by_model
    return studies


def make_studies_from_files(files: Any, keys: dict[str, Any]) -> ModelStudies:
    """Makes the studies of several models that have a study file each.

    The models are called by their studies' names. If those are not all different, the files' stems
    are tried, and then their paths.
    """
    if not isinstance(files, list | tuple):
        raise StudyError("Give a list of study files, or name the embeddings to rank.")
    if _names_a_model(keys):
        raise StudyError(
            "Each study file names its own model, so embedding= and model= have no place here."
        )
    studies = [make_study(file, keys) for file in files]

    study_names = [study.name for study in studies]
    paths = [str(file) for file in files]
    stems = [Path(path).stem for path in paths]
    for names in (study_names, stems, paths):
        if len(set(names)) == len(names):
            by_model = {name: [study] for name, study in zip(names, studies, strict=True)}
            return {"": by_model}
    raise StudyError("A study is named twice. Name each once.")


def _names_a_model(keys: dict[str, Any]) -> bool:
    return keys.get("embedding") is not None or bool(keys.get("model"))


def _name_models(embeddings: Any) -> dict[Any, Any]:
    """Gives the models by name. In a list of obsm keys or paths, each is its own name."""
    if isinstance(embeddings, Mapping):
        return dict(embeddings)
    if not all(isinstance(key, str | os.PathLike) for key in embeddings):
        raise StudyError(
            "Give embeddings as obsm keys, or name each model: "
            '{"mine": "X_z", "PCA": {"kind": "pca"}}.'
        )
    return {key: key for key in embeddings}


def _check_heads(
    heads: Any, scale: str | None, models: dict[Any, Any], keys: dict[str, Any]
) -> None:
    """Refuses heads that are not given by model, and a scale without any head."""
    are_by_model = isinstance(heads, Mapping) and not heads.keys() - models.keys()
    if keys.get("head") or not are_by_model or (scale and not heads):
        raise StudyError(
            "Give heads as predictions={model: obsm key}, and their scale. "
            f"The models are {quote_all(models)}."
        )


def _is_several_datasets(sources: Any) -> bool:
    """Says whether this is a mapping of data sets, and not cells that behave like a mapping."""
    return isinstance(sources, Mapping) and not hasattr(sources, "obsm")


def _make_model_study(
    source: Any, model: Any, head: Any, scale: str | None, keys: dict[str, Any]
) -> Study:
    """Makes the study of one seed of one model. A study file's own model and head are set aside."""
    if model is None:
        raise StudyError("Give every model an embedding in every data set.")

    is_model_section = isinstance(model, Mapping) and "kind" in model
    model_keyword = "model" if is_model_section else "embedding"
    study = make_study(source, keys | {model_keyword: model})

    without_head = study.model_copy(update={"head": Head()})
    if head is None:
        return without_head
    return make_study(without_head, {"predictions": head, "scale": scale})
