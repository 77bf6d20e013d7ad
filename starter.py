"""A first study file for a data set, with every guess marked as one."""

import re
import tomllib
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .engine.files import reading
from .engine.runner import Runner
from .measure.pipeline import embed, load_cells_and_model
from .measure.provenance.setup import DERIVED
from .measure.scan.label_pairs import find_contrast, find_mixed_labels
from .probes.arrays import Array, subsample
from .probes.targets import clr
from .reading.annotations import read_annotated, read_columns
from .reading.antibodies import Panel
from .reading.counts import drop_model_outputs, find_counts, not_proportional
from .reading.data_files import DataFile
from .reading.joins import Columns
from .reading.labels import without_placeholders
from .reading.matrices import column_names, is_group
from .reading.modalities import find_rna, rna_name
from .reading.stores import Source, open_store
from .study.errors import StudyError, quote_all
from .study.loading import relative_path, validate_study
from .study.schema import AskedTargets, Data
from .study.text import as_toml

LABEL_COLUMNS = (
    r"cell[-_. ]?types?",
    r"cell[-_. ]?type|annotation|label",
    r"cluster|leiden|louvain",
    r"ident|type|class",
)
# These describe a cell's sample and not the cell, as Seurat's orig.ident or a sample_type does.
SAMPLE_COLUMNS = re.compile(
    r"orig.ident|donor|patient|subject|sample|batch|library|tissue|assay|suspension|disease|genotype|hash|hto",
    re.IGNORECASE,
)
# Any other word beside PCA names what was done to it, as in X_pca_harmony or Seurat's integrated.rpca.
PLAIN_PCA = re.compile(
    r"(x|pca|\d+|rna|sct|raw|orig|hvgs?|scaled|un(integrated|corrected)|[-_. ])*pca"
    r"(\d+|rna|sct|raw|orig|hvgs?|scaled|un(integrated|corrected)|[-_. ])*",
    re.IGNORECASE,
)
INTEGRATIONS = re.compile(
    r"(?<!un)(integrated|corrected)|harmony|combat|scanorama|mnn|rpca|cca|liger", re.IGNORECASE
)
NOT_EMBEDDINGS = re.compile(
    r"umap|tsne|spatial|draw_graph|prot(ein|(?![a-z]))|adt|head|pred", re.IGNORECASE
)
KNOWN_MODELS = re.compile(
    r"scgpt|geneformer|uce|teddy|scfoundation|scimilarity|sca?n?vi|totalvi|emb|latent|^X_z$", re.I
)
MOST_TRIED = 5
MOST_CELLS = 10_000  # for a guess
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def draft_study(
    path: Path,
    proteins_path: Path | None,
    obs_path: Path | None,
    settings: Data,
    folder: Path,
    wants_groups: bool,
) -> str:
    """`settings` holds what the user has already said; its label may be "?"."""
    files = [file and DataFile(file) for file in (path, proteins_path, obs_path)]
    with reading(list(filter(None, files))):
        return _study(files, settings, folder, wants_groups)


def _study(files: list[DataFile | None], settings: Data, folder: Path, wants_groups: bool) -> str:
    source, panel_file, obs_file = (file and file.unpack() for file in files)
    columns = read_columns(source, obs_file, settings)
    label = settings.label
    if label == "?":
        label = _column(columns, LABEL_COLUMNS) or _only_column(columns, wants_groups)
    panel = read_annotated(
        source, panel_file, obs_file, settings.model_copy(update={"label": label}), AskedTargets()
    ).panel
    donor = columns.donor_column(label)
    paths = {
        key: file.path
        for key, file in zip(("path", "proteins_path", "obs_path"), files, strict=True)
        if file
    }
    data = {key: relative_path(at, folder) for key, at in paths.items()}
    data |= {
        "label": label,
        "donor": donor,
        "proteins_key": settings.proteins_key,
        "rna_key": settings.rna_key,
    }
    name = (
        re.sub(r"[^A-Za-z0-9_-]+", "-", paths["path"].name.split(".")[0]).strip("-")[:60] or "study"
    )
    is_normalised = panel and panel.not_counts
    sections = [
        "\n[data]",
        *(f"{key} = {as_toml(value)}" for key, value in data.items() if value),
        *(
            ['protein_scale = "as_is"  # the antibodies are not counts, so they get no CLR']
            if is_normalised
            else []
        ),
        '# batch = "site"  # the column whose values should mix, if that is not the donors',
        '# condition = "treatment"  # the column whose values should not',
        "\n[split]",
        "folds = 4"
        + ('  # or leave_out = "donor", to test on donors that no fit has seen' if donor else ""),
        "\n[model]",
        *_model(source, settings),
    ]
    if wants_groups:
        question = _two_groups(columns.named(label, "--label"), label, panel, sections, folder)
    else:
        question = [
            "# It has no [groups], so the whole atlas is judged. Without data.label, clusters stand in."
        ]
    start = (
        "# `cellclaims inspect study.toml` shows how this is read, and `pytest -n auto` runs it."
    )
    return "\n".join([start, f"name = {as_toml(name)}", *question, *sections]) + "\n"


def _two_groups(
    labels: Array, column: str, panel: Panel | None, sections: list[str], folder: Path
) -> list[str]:
    labels = np.where(panel.measured_cells(), labels, "") if panel else labels
    sizes = Counter(without_placeholders(labels, []).tolist())
    names = [name for name, _ in sizes.most_common() if name]
    if len(names) < 2:
        raise StudyError(
            f"Two groups need two labels, and {column!r} has {quote_all(names)}. Use --label, or --atlas."
        )
    why = "the two labels that the embedding confuses most"
    groups, proteins = _most_mixed("\n".join(['name = "starter"', *sections]), folder)
    if not groups:
        why, groups = "the two largest labels, as no confused pair was found to test", names[:2]
        proteins = _most_different(panel, labels, groups) if panel else []
    return [
        *_target(panel, proteins),
        f"\n# A guess: {why}. `cellclaims scan study.toml` tries all.",
        "# To judge the whole atlas, delete the groups and the proteins or target. Each group may list several of:",
        *(f"#   {as_toml(name)}: {sizes[name]:,} cells" for name in names[:60]),
        "[groups]",
        *(f"{as_toml(name)} = {as_toml([name])}" for name in groups),
    ]


def _target(panel: Panel | None, proteins: list[str]) -> list[str]:
    if not panel:
        return [
            'target = "label"  # the data has no antibodies, so the groups themselves are the target'
        ]
    about = f"# A guess: the antibodies that tell the groups apart, of {_comment(panel.names, 20)}"
    return [about, f"proteins = {as_toml(proteins)}"]


def _most_mixed(study: str, folder: Path) -> tuple[list[str], list[str]]:
    """Two labels, and the proteins in which their look-alikes differ most clearly. A model is too slow to run here."""
    keys = tomllib.loads(study)
    keys["model"] = keys["model"] if keys["model"]["kind"] == "precomputed" else {"kind": "pca"}
    with suppress(StudyError):  # `inspect` will say what is wrong
        loaded = load_cells_and_model(
            validate_study(keys, folder, "The starter study is"), Runner(), is_scan=True
        )
        cells, layout = loaded.cells, loaded.question.layout
        question = replace(
            loaded.question, layout=layout.among(subsample(layout.order, MOST_CELLS))
        )
        embedded = embed(loaded)
        z = embedded.depths[embedded.z]
        for labels in find_mixed_labels(question, z)[:MOST_TRIED]:
            contrast = find_contrast(cells, question, z, labels)
            if contrast.can_be_read:
                ranked = [contrast.question.names[place] for place in np.argsort(-contrast.clarity)]
                return contrast.question.group_names, [
                    name for name in ranked if question.names.count(name) == 1
                ][:3]
    return [], []


def _comment(names: list[str], most: int) -> str:
    return ", ".join(map(as_toml, names[:most])) + (
        f" and {len(names) - most} more" if len(names) > most else ""
    )


def _column(columns: Columns, patterns: tuple[str, ...]) -> str | None:
    for pattern in patterns:
        named = sorted(
            (name for name in columns if re.search(pattern, name, re.IGNORECASE)), key=len
        )
        for name in named:
            if not SAMPLE_COLUMNS.search(name) and 2 <= columns.kinds(name) <= 300:
                return name
    return None


def _only_column(columns: Columns, wants_groups: bool) -> str:
    """An atlas needs no labels."""
    if len(columns) == 1 and not (
        columns.donor_column() or any(map(SAMPLE_COLUMNS.search, columns))
    ):
        return next(iter(columns))
    if not wants_groups:
        return ""
    raise StudyError(
        f"No cell labels found: the cells' columns are {quote_all(columns)}. Name the column with --label, "
        "or give a table of labels by barcode with --obs-path. To do without, pass --atlas."
    )


def _most_different(panel: Panel, labels: Any, groups: list[str]) -> list[str]:
    tables = (
        panel.read_rows(subsample(np.flatnonzero(labels == name), MOST_CELLS)) for name in groups
    )
    first, second = (
        np.ma.masked_invalid(table if panel.not_counts else clr(table)) for table in tables
    )
    distance = (
        abs(first.mean(0) - second.mean(0)) / np.ma.sqrt(first.var(0) + second.var(0))
    ).filled(0)
    ranked = [panel.names[column] for column in np.argsort(-distance, kind="stable")]
    return [name for name in ranked if panel.names.count(name) == 1][:3]


def _width(node: Any) -> int:
    return len(column_names(node)) or (0 if is_group(node) or node.ndim != 2 else node.shape[1])


def _likeness(key: str, width: int) -> tuple[bool, bool, bool, int]:
    """A known model's embedding comes first, then an integration, and one that was computed from another last."""
    return (
        not KNOWN_MODELS.search(key),
        not INTEGRATIONS.search(key),
        bool(DERIVED.search(key)),
        -width,
    )


def _model(path: Source, settings: Data) -> list[str]:
    with open_store(path) as store:
        tables = store[""].obsm | store[rna_name(store, settings.rna_key)].obsm
        matrices = drop_model_outputs(find_rna(store, settings.rna_key).matrices, are_genes=True)
        # Counts matter only if a PCA could be taken for the model, and finding them reads the whole matrix.
        has_pca = any(map(PLAIN_PCA.fullmatch, tables))
        has_counts = has_pca and any(
            find_counts({name: one}, not_proportional, "")[0] for name, one in matrices.items()
        )
        widths = {key: _width(node) for key, node in tables.items()}
    keys = [
        key
        for key in widths
        if widths[key] > 3 and not NOT_EMBEDDINGS.search(key) and key != settings.proteins_key
    ]
    layers = {}
    for key in keys:
        with suppress(ValueError):
            end = re.sub(r"^X_(layer_?)?", "", key)
            layers[{"in": -1, "z": 10**6}.get(end) or int(end)] = (end, key)
    sentence = ['kind = "sentence"', f"path = {as_toml(TEXT_MODEL)}"]
    models = sorted(
        (key for key in keys if not (has_counts and PLAIN_PCA.fullmatch(key))),
        key=lambda key: _likeness(key, widths[key]),
    )
    if not models:
        note = f"; only {_comment(keys, 8)}" if keys else ""
        return [
            f"# The file has no model's embedding{note}. This reads each cell's top genes as text.",
            *sentence,
        ]
    depths = [layers[number] for number in sorted(layers)] or [("z", models[0])]
    return [
        'kind = "precomputed"',
        f"# A guess, shallow to deep. obsm has {_comment(keys, 30)}",
        "depths = { " + ", ".join(f"{depth} = {as_toml(key)}" for depth, key in depths) + " }",
    ]
