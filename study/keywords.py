"""A study from a call's arguments: a study file or cells, with the file's keys as keywords."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import schema
from .errors import StudyError
from .loading import find_study, read_study_file, validate_study
from .schema import Study

IN_MEMORY = "cells in memory"
SECTIONS = {
    "data": schema.Data,
    "split": schema.Split,
    "head": schema.Head,
    "pairs": schema.Pairs,
    "probes": schema.Probes,
    "controls": schema.Controls,
    "thresholds": schema.Thresholds,
    "tokens": schema.Tokens,
}
SPLIT_REPLACES = {
    "column": ("folds", "leave_out"),
    "folds": ("leave_out", "column", "test", "validation", "validation_column"),
    "leave_out": ("folds", "column", "test", "validation", "validation_column"),
}
DATA_SUFFIXES = (".h5ad", ".h5mu", ".h5", ".zarr", ".gz")


def make_study(source: Any, keywords: dict[str, Any]) -> Study:
    """`keywords` add to the keys of a study file, and take the place of those that it has."""
    keywords, arrays = _with_arrays_named(keywords)
    given = _by_section(keywords)
    if isinstance(source, Study) and not given:
        return source
    keys, folder, in_memory = _keys_of(source)
    subject = "These arguments are" if given or in_memory else f"{source} is"
    study = validate_study(_overruled(keys, given), folder, subject)
    study.in_memory.update(in_memory | arrays)
    return study


def _keys_of(source: Any) -> tuple[dict[str, Any], Path, dict[str, Any]]:
    """Its keys, the folder at which their paths start, and what it has in memory."""
    if isinstance(source, Study):
        return source.model_dump(exclude_unset=True), source.folder, source.in_memory
    if {"obs", "obsm"} <= set(dir(source)):  # an AnnData or a MuData, told without importing either
        return {"name": "study", "data": {"path": IN_MEMORY}}, Path.cwd(), {IN_MEMORY: source}
    if not isinstance(source, str | os.PathLike):
        raise StudyError(
            f"Give a study file, a data file, an AnnData or a MuData, not a {type(source).__name__}."
        )
    if Path(source).suffix in DATA_SUFFIXES:
        return {"name": "study", "data": {"path": str(source)}}, Path.cwd(), {}
    path = find_study(Path(source))
    return read_study_file(path), path.parent, {}


def _with_arrays_named(keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A study's keys are text. So each array gives way to a name, under which it is kept aside."""
    arrays = {}

    def named(value: Any, name: str) -> Any:
        if value is None or isinstance(value, str | os.PathLike):
            return value
        arrays[name] = value
        return name

    def name_seeds(value: Any, depth: str) -> Any:
        first, *others = list_seeds(value)
        if not others:
            return named(first, f"array {depth}")
        return [
            named(one, f"array {depth}, seed {seed}")
            for seed, one in enumerate([first, *others], 1)
        ]

    embedding = keywords.get("embedding")
    if embedding is not None:
        embedding = {
            depth: name_seeds(value, depth) for depth, value in _by_depth(embedding).items()
        }
    predictions = named(keywords.get("predictions"), "array of predictions")
    return keywords | {"embedding": embedding, "predictions": predictions}, arrays


def _by_depth(embedding: Any) -> Mapping[Any, Any]:
    """A list of dicts, as `capture` gives one for each seed, becomes a dict of lists."""
    seeds = list_seeds(embedding)
    if not all(isinstance(seed, Mapping) for seed in seeds):
        return {"z": embedding}
    if any(list(seed) != list(seeds[0]) for seed in seeds):
        raise StudyError(
            "A list of embeddings is one model's seeds, so each must have the same depths."
        )
    return (
        seeds[0]
        if len(seeds) == 1
        else {depth: [seed[depth] for seed in seeds] for depth in seeds[0]}
    )


def list_seeds(model: Any) -> Sequence[Any]:
    """A list of models is one model's seeds. A list of rows is an embedding."""
    is_of_models = (
        isinstance(model, list | tuple) and model and not isinstance(model[0], list | tuple)
    )
    return model if is_of_models and getattr(model[0], "ndim", 2) == 2 else [model]


def _by_section(keywords: dict[str, Any]) -> dict[str, Any]:
    """As a study file would have them. A key may be given alone or in its section's dict, but not as two things."""
    given = {name: _as_in_a_file(value) for name, value in keywords.items() if value is not None}
    if "embedding" in given:
        if "model" in given:
            raise StudyError(
                "embedding= and model= each name the model to study. Give one of them."
            )
        given["model"] = {"kind": "precomputed", "depths": given.pop("embedding")}
    keys = {name: value for name, value in given.items() if name in Study.model_fields}
    for name, value in given.items():
        if name not in Study.model_fields:
            section = _section_of(name)
            others = keys.get(section, {})
            if not isinstance(others, dict) or others.get(name, value) != value:
                raise StudyError(
                    f"{name}={value!r} is at odds with {section}={others!r}. Give it once."
                )
            keys[section] = others | {name: value}
    return keys


def _section_of(key: str) -> str:
    for section, form in SECTIONS.items():
        if key in form.model_fields:
            return section
    raise StudyError(f"There is no argument {key!r}. The arguments are the keys of a study file.")


def _overruled(of_file: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A section keeps the file's other keys, except that one kind of split takes the place of another."""
    keys = of_file | given
    for section in SECTIONS.keys() & of_file.keys() & given.keys():
        old, new = of_file[section], given[section]
        if isinstance(old, dict) and isinstance(new, dict):
            replaced = {
                key for kind in new.keys() & SPLIT_REPLACES.keys() for key in SPLIT_REPLACES[kind]
            }
            keys[section] = {key: value for key, value in old.items() if key not in replaced} | new
    return keys


def _as_in_a_file(value: Any) -> Any:
    """Paths become text, and arrays and pandas objects lists."""
    if isinstance(value, Mapping):
        return {str(name): _as_in_a_file(item) for name, item in value.items()}
    if getattr(value, "ndim", 0) > 1:
        raise StudyError(
            "Only an embedding or predictions can be a table. Store any other in the AnnData, and name it."
        )
    if isinstance(value, list | tuple):
        return list(map(_as_in_a_file, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
