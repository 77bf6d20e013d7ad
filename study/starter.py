"""A first study file for a data set, with every guess marked as one."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..probes.targets import clr
from .annotations import Annotated, read_annotated
from .errors import StudyError, listed
from .modalities import rna_name
from .schema import Data
from .stores import is_group, open_store

LABEL_COLUMNS = (
    r"cell[-_. ]?types?",
    r"cell[-_. ]?type|annotation|label",
    r"cluster|leiden|louvain|ident|type|class",
)
DONOR_COLUMNS = (r"donor|patient|individual|subject", r"sample|batch")
NOT_EMBEDDINGS = re.compile(r"umap|tsne|spatial|draw_graph|prot|adt|head|pred", re.IGNORECASE)
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def quoted(value: object) -> str:
    """As TOML, which reads JSON's strings and lists."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def starter_study(path: Path, proteins_path: Path | None, obs_path: Path | None, settings: Data, folder: Path) -> str:
    """`settings` holds what the user has already said; its label may be "?"."""
    cells = read_annotated(path, proteins_path, obs_path, settings)
    label = settings.label if settings.label != "?" else _column(cells, LABEL_COLUMNS) or _only_column(cells)
    donor = _column(cells, DONOR_COLUMNS)
    labels = cells.column(label, "--label")
    sizes = Counter(labels[np.nan_to_num(cells.panel).any(1)].tolist())
    names = [name for name, _ in sizes.most_common() if name]
    if len(names) < 2:
        raise StudyError(f"A study needs two labels, and {label!r} has {listed(names)}. Name another with --label.")
    paths = {"path": path, "proteins_path": proteins_path, "obs_path": obs_path}
    data = {key: Path(os.path.relpath(at, folder)).as_posix() for key, at in paths.items() if at}
    data |= {
        "label": label,
        "donor": donor,
        "proteins_key": settings.proteins_key,
        "rna_key": settings.rna_key,
    }
    lines = [
        "# `cellclaims inspect study.toml` shows how this is read, and `pytest -n auto` runs it.",
        f"name = {quoted(re.sub(r'[^A-Za-z0-9_-]+', '-', path.name.split('.')[0]).strip('-')[:60] or 'study')}",
        f"# A guess: the antibodies that differ most between the groups, of {_comment(cells.antibodies, 20)}",
        f"proteins = {quoted(_most_different(cells, labels, names[:2]))}",
        "\n[data]",
        *(f"{key} = {quoted(value)}" for key, value in data.items() if value),
        *['protein_scale = "as_is"  # the antibodies are not counts, so they get no CLR'] * bool(cells.not_counts),
        "\n# A guess: the two largest labels. Each group may list several of these:",
        *(f"#   {quoted(name)}: {sizes[name]:,} cells" for name in names[:60]),
        "[groups]",
        *(f"{quoted(name)} = {quoted([name])}" for name in names[:2]),
        "\n[split]",
        "folds = 4" + '  # or leave_out = "donor", to test on donors that no fit has seen' * bool(donor),
        "\n[model]",
        *_model(path, settings),
    ]
    return "\n".join(lines) + "\n"


def _comment(names: list[str], most: int) -> str:
    return ", ".join(map(quoted, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)


def _column(cells: Annotated, patterns: tuple[str, ...]) -> str | None:
    for pattern in patterns:
        named = sorted((name for name in cells.columns if re.search(pattern, name, re.IGNORECASE)), key=len)
        for name in named:
            if 2 <= len(set(cells.columns[name].tolist()) - {""}) <= 300:
                return name
    return None


def _only_column(cells: Annotated) -> str:
    if len(cells.columns) == 1:
        return next(iter(cells.columns))
    raise StudyError(
        f"No cell labels found: the cells' columns are {listed(cells.columns)}. "
        "Name the column with --label, or give a table of labels by barcode with --obs-path."
    )


def _most_different(cells: Annotated, labels: Any, groups: list[str]) -> list[str]:
    values = np.ma.masked_invalid(cells.panel if cells.not_counts else clr(cells.panel))
    first, second = (values[(labels == name) & np.nan_to_num(cells.panel).any(1)] for name in groups)
    distance = (abs(first.mean(0) - second.mean(0)) / np.ma.sqrt(first.var(0) + second.var(0))).filled(0)
    ranked = [cells.antibodies[column] for column in np.argsort(-distance, kind="stable")]
    return [name for name in ranked if cells.antibodies.count(name) == 1][:3]


def _model(path: Path, settings: Data) -> list[str]:
    with open_store(path) as store:
        tables = store[""].obsm | store[rna_name(store, settings.rna_key)].obsm
        keys = [key for key, node in tables.items() if not is_group(node) and node.ndim == 2 and node.shape[1] > 3]
    keys = [key for key in keys if not NOT_EMBEDDINGS.search(key) and key != settings.proteins_key]
    layers = {}
    for key in keys:
        with suppress(ValueError):
            end = re.sub(r"^X_(layer_?)?", "", key)
            layers[{"in": -1, "z": 10**6}.get(end) or int(end)] = (end, key)
    sentence = ['kind = "sentence"', f"path = {quoted(TEXT_MODEL)}"]
    models = [key for key in keys if "pca" not in key.lower()]
    if not models:
        note = f"; only {_comment(keys, 8)}" * bool(keys)
        return [
            f"# The file has no model's embedding{note}. This reads each cell's top genes as text.",
            *sentence,
        ]
    depths = [layers[number] for number in sorted(layers)] or [("z", models[0])]
    return [
        'kind = "precomputed"',
        f"# Shallow to deep. obsm has {_comment(keys, 30)}",
        "depths = { " + ", ".join(f"{depth} = {quoted(key)}" for depth, key in depths) + " }",
    ]
