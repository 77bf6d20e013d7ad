"""Making a study from the arguments of a call such as `diagnose`.

A call gives a source (a study file, a data file or cells in memory) and keywords. The keywords are
the keys of a study file, and need not name their section: `label=` stands for `data.label`. They
are arranged as a file would have them, laid over the source's own keys, and validated like a file.

Keys can hold only text and numbers. So cells and arrays are replaced by placeholder names, under
which `Study.in_memory` keeps them.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import schema
from .errors import StudyError
from .loading import find_study, read_study_file, validate_study
from .schema import DEFAULT_NAME, Study

# The placeholder in `data.path` for an AnnData or a MuData.
IN_MEMORY = "cells in memory"
# A path with one of these suffixes is a data file. Any other is taken for a study file.
DATA_SUFFIXES = (".h5ad", ".h5mu", ".h5", ".zarr", ".gz")

# The sections whose keys can be keywords. A key that several have belongs to the first.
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
# For each keyword that chooses a kind of split, the keys of the file's split that it removes.
SPLIT_REPLACES = {
    "column": ("folds", "leave_out"),
    "folds": ("leave_out", "column", "test", "validation", "validation_column"),
    "leave_out": ("folds", "column", "test", "validation", "validation_column"),
}


class _Source(NamedTuple):
    """What the first argument of a call contributes to its study."""

    keys: dict[str, Any]
    folder: Path  # to which the paths among the keys are relative
    in_memory: dict[str, Any]  # cells and arrays, by their placeholders


def make_study(source: Any, keywords: dict[str, Any]) -> Study:
    """Makes a study from a study file, a data file, an AnnData, a MuData or another `Study`.

    The `keywords` add to the source's keys, and override those that it has. One that is None counts
    as not given.
    """
    keywords, arrays = _replace_arrays_by_names(keywords)
    overrides = _arrange_in_sections(keywords)
    if isinstance(source, Study) and not overrides:
        return source

    source_keys, folder, in_memory = _read_source(source)
    if overrides or in_memory:
        subject = "These arguments are"
    else:
        subject = f"{source} is"

    study = validate_study(_apply_overrides(source_keys, overrides), folder, subject)
    study.in_memory.update(in_memory | arrays)
    return study


def list_seeds(model: Any) -> Sequence[Any]:
    """Lists the seeds of a model, which are its separate training runs.

    A list of keys, tables or dicts is a list of seeds. Anything else is a single run, and that
    includes a list of rows, which is one embedding.
    """
    if not isinstance(model, list | tuple) or not model:
        return [model]

    first = model[0]
    is_list_of_rows = isinstance(first, list | tuple) or getattr(first, "ndim", 2) != 2
    return [model] if is_list_of_rows else model


def _read_source(source: Any) -> _Source:
    if isinstance(source, Study):
        return _Source(source.model_dump(exclude_unset=True), source.folder, source.in_memory)

    # This recognises an AnnData or a MuData without importing either library.
    if {"obs", "obsm"} <= set(dir(source)):
        keys = {"name": DEFAULT_NAME, "data": {"path": IN_MEMORY}}
        return _Source(keys, Path.cwd(), in_memory={IN_MEMORY: source})

    if not isinstance(source, str | os.PathLike):
        raise StudyError(
            "Give a study file, a data file, an AnnData or a MuData, "
            f"not a {type(source).__name__}."
        )
    if Path(source).suffix in DATA_SUFFIXES:
        keys = {"name": DEFAULT_NAME, "data": {"path": str(source)}}
        return _Source(keys, Path.cwd(), in_memory={})

    path = find_study(Path(source))
    return _Source(read_study_file(path), path.parent, in_memory={})


def _replace_arrays_by_names(keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives the keywords with a placeholder name for each array, and the arrays by those names."""
    arrays = {}

    def replace_array(value: Any, name: str) -> Any:
        if value is None or isinstance(value, str | os.PathLike):
            return value
        arrays[name] = value
        return name

    def replace_seeds(value: Any, depth: str) -> Any:
        seeds = list_seeds(value)
        if len(seeds) == 1:
            return replace_array(seeds[0], f"array {depth}")
        return [
            replace_array(seed, f"array {depth}, seed {number}")
            for number, seed in enumerate(seeds, start=1)
        ]

    embedding = keywords.get("embedding")
    if embedding is not None:
        by_depth = _arrange_by_depth(embedding)
        embedding = {depth: replace_seeds(value, depth) for depth, value in by_depth.items()}
    predictions = replace_array(keywords.get("predictions"), "array of predictions")

    return keywords | {"embedding": embedding, "predictions": predictions}, arrays


def _arrange_by_depth(embedding: Any) -> Mapping[Any, Any]:
    """Gives a model's embeddings by depth. Without depths, the embedding is the final one, z.

    A list of dicts, as from calling `capture` once for each seed, becomes a dict of lists.
    """
    seeds = list_seeds(embedding)
    if not all(isinstance(seed, Mapping) for seed in seeds):
        return {"z": embedding}

    depths = list(seeds[0])
    if any(list(seed) != depths for seed in seeds):
        raise StudyError(
            "A list of embeddings is one model's seeds, so each must have the same depths."
        )
    if len(seeds) == 1:
        return seeds[0]

    by_depth = {}
    for depth in depths:
        by_depth[depth] = [seed[depth] for seed in seeds]
    return by_depth


def _arrange_in_sections(keywords: dict[str, Any]) -> dict[str, Any]:
    """Nests the keywords as a study file would have them.

    A key may be given alone or in its section's dict, or both ways if the two values agree.
    """
    values = {
        name: _convert_to_plain(value) for name, value in keywords.items() if value is not None
    }
    if "embedding" in values:
        if "model" in values:
            raise StudyError(
                "embedding= and model= each name the model to study. Give one of them."
            )
        values["model"] = {"kind": "precomputed", "depths": values.pop("embedding")}

    keys = {name: value for name, value in values.items() if name in Study.model_fields}
    for name, value in values.items():
        if name in Study.model_fields:
            continue
        section = _find_section(name)
        section_keys = keys.get(section, {})
        if not isinstance(section_keys, dict) or section_keys.get(name, value) != value:
            raise StudyError(
                f"{name}={value!r} is at odds with {section}={section_keys!r}. Give it once."
            )
        keys[section] = section_keys | {name: value}
    return keys


def _find_section(key: str) -> str:
    for section, section_class in SECTIONS.items():
        if key in section_class.model_fields:
            return section
    raise StudyError(f"There is no argument {key!r}. The arguments are the keys of a study file.")


def _convert_to_plain(value: Any) -> Any:
    """Converts a value to the types of a TOML file: paths to text, arrays and Series to lists."""
    if isinstance(value, Mapping):
        return {str(name): _convert_to_plain(item) for name, item in value.items()}
    if getattr(value, "ndim", 0) > 1:
        raise StudyError(
            "Only an embedding or predictions can be a table. "
            "Store any other in the AnnData, and name it."
        )
    if isinstance(value, list | tuple):
        return [_convert_to_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def _apply_overrides(source_keys: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Lays the overrides over the source's keys. A section that both have is merged key by key."""
    keys = source_keys | overrides
    for section in SECTIONS.keys() & source_keys.keys() & overrides.keys():
        old = source_keys[section]
        new = overrides[section]
        if isinstance(old, dict) and isinstance(new, dict):
            keys[section] = _merge_section(old, new)
    return keys


def _merge_section(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Keeps a section's other keys, except that one kind of split replaces another."""
    removed = set()
    for key in new:
        removed.update(SPLIT_REPLACES.get(key, ()))

    kept = {key: value for key, value in old.items() if key not in removed}
    return kept | new
