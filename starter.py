"""A first study file for a data set, which `cellclaims init` writes.

It has to guess the column of labels, the model's embedding, and two groups of cells with the
proteins in which they differ. The first two are guessed from names. The groups are the two labels
that the embedding confuses most. Comments in the file tell the user what to check.

The file is built as lines of TOML and not from a dict, so that it can have those comments.
"""

import re
import tomllib
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .engine.files import guard_reading
from .engine.runner import Runner
from .measure.pipeline import embed, load_cells_and_model
from .measure.provenance.setup import DERIVED_EMBEDDING_NAME
from .measure.scan.label_pairs import find_contrast, find_mixed_labels
from .probes.arrays import Array, subsample
from .probes.targets import compute_clr
from .reading.annotations import read_annotated_cells, read_columns
from .reading.antibodies import Panel
from .reading.counts import drop_model_outputs, find_counts, mark_not_proportional
from .reading.data_files import DataFile
from .reading.joins import Columns
from .reading.labels import clear_placeholders
from .reading.matrices import is_group, list_column_names
from .reading.modalities import find_rna, find_rna_name
from .reading.stores import Source, open_store
from .study.errors import StudyError, quote_all
from .study.loading import format_relative_path, validate_study
from .study.schema import Data, TargetRequest
from .study.text import format_toml

# What the name of a column of cell labels looks like, the surest pattern first.
LABEL_COLUMNS = (
    r"cell[-_. ]?types?",
    r"cell[-_. ]?type|annotation|label",
    r"cluster|leiden|louvain",
    r"ident|type|class",
)
# These describe a cell's sample and not the cell, as Seurat's orig.ident or a sample_type does.
SAMPLE_COLUMNS = re.compile(
    r"orig.ident|donor|patient|subject|sample|batch|library|tissue|assay|suspension|disease"
    r"|genotype|hash|hto",
    re.IGNORECASE,
)

# The next four match keys of obsm. In the key of a PCA, any other word than these names what was
# done to it, as in X_pca_harmony or Seurat's integrated.rpca.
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
    r"scgpt|geneformer|uce|teddy|scfoundation|scimilarity|sca?n?vi|totalvi|emb|latent|^X_z$",
    re.IGNORECASE,
)

MOST_LABELS = 300  # a column with more values is not taken for the cell labels
MOST_PLOT_DIMENSIONS = 3  # a table with no more columns is not taken for an embedding
MOST_PAIRS_TRIED = 5  # of labels that the embedding confuses
MOST_CELLS = 10_000  # on which a guess is based
PROPOSED_PROTEINS = 3
# The layers that have a name sort before and after all those that have a number.
NAMED_LAYER_ORDER = {"in": -1, "z": 10**6}
# This is proposed for a file that has no embedding.
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

LONGEST_NAME = 60  # of the study, in characters
# How many of each the file's comments list.
LISTED_LABELS = 60
LISTED_ANTIBODIES = 20
LISTED_EMBEDDINGS = 30
LISTED_PCAS = 8


def draft_study(
    path: Path,
    proteins_path: Path | None,
    obs_path: Path | None,
    settings: Data,
    folder: Path,
    wants_groups: bool,
) -> str:
    """Gives the text of a study file for this data, to be written into `folder`.

    `settings` holds what the user has already said. Its label is "?" if that is to be guessed.
    Unless the user `wants_groups`, the study is of the whole atlas.
    """
    # The files that were given, by their keys in the study's [data].
    files = {"path": DataFile(path)}
    if proteins_path:
        files["proteins_path"] = DataFile(proteins_path)
    if obs_path:
        files["obs_path"] = DataFile(obs_path)

    with guard_reading(list(files.values())):
        lines = _draft_lines(files, settings, folder, wants_groups)
    return "\n".join(lines) + "\n"


def _draft_lines(
    files: dict[str, DataFile], settings: Data, folder: Path, wants_groups: bool
) -> list[str]:
    unpacked = {key: file.unpack() for key, file in files.items()}
    source = unpacked["path"]
    panel_file = unpacked.get("proteins_path")
    obs_file = unpacked.get("obs_path")

    columns = read_columns(source, obs_file, settings)
    label = settings.label
    if label == "?":
        label = _find_label_column(columns) or _fall_back_on_only_column(columns, wants_groups)
    with_label = settings.model_copy(update={"label": label})
    panel = read_annotated_cells(source, panel_file, obs_file, with_label, TargetRequest()).panel
    donor = columns.guess_donor_column(label)

    paths = {key: format_relative_path(file.path, folder) for key, file in files.items()}
    data_keys = paths | {
        "label": label,
        "donor": donor,
        "proteins_key": settings.proteins_key,
        "rna_key": settings.rna_key,
    }
    sections = [
        *_draft_data_section(data_keys, panel),
        *_draft_split_section(has_donors=bool(donor)),
        *_draft_model_section(source, settings),
    ]

    if wants_groups:
        labels = columns.read_required(label, "--label")
        question = _draft_two_groups(labels, label, panel, sections, folder)
    else:
        question = [
            "# It has no [groups], so the whole atlas is judged. "
            "Without data.label, clusters stand in."
        ]

    return [
        "# `cellclaims inspect study.toml` shows how this is read, and `pytest -n auto` runs it.",
        f"name = {format_toml(_name_study(files['path'].path))}",
        *question,
        *sections,
    ]


def _name_study(path: Path) -> str:
    """Makes a name from that of the data file, which is safe as the name of a folder."""
    stem = path.name.split(".")[0]
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", stem).strip("-")
    return name[:LONGEST_NAME] or "study"


def _list_names(names: list[str], most: int) -> str:
    """Lists the first few names for a comment, and counts the rest."""
    listed = ", ".join(format_toml(name) for name in names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most} more"
    return listed


def _draft_data_section(keys: dict[str, str | None], panel: Panel | None) -> list[str]:
    lines = ["\n[data]"]
    for key, value in keys.items():
        if value:
            lines.append(f"{key} = {format_toml(value)}")
    if panel and panel.why_not_counts:
        lines.append('protein_scale = "as_is"  # the antibodies are not counts, so they get no CLR')

    lines += [
        '# batch = "site"  # the column whose values should mix, if that is not the donors',
        '# condition = "treatment"  # the column whose values should not',
    ]
    return lines


def _draft_split_section(has_donors: bool) -> list[str]:
    line = "folds = 4"
    if has_donors:
        line += '  # or leave_out = "donor", to test on donors that no fit has seen'
    return ["\n[split]", line]


# Guessing the column of labels


def _find_label_column(columns: Columns) -> str | None:
    """Finds the column of cell labels by its name. Of several that fit, the shortest name wins."""
    for pattern in LABEL_COLUMNS:
        matches = [name for name in columns if re.search(pattern, name, re.IGNORECASE)]
        for name in sorted(matches, key=len):
            if not SAMPLE_COLUMNS.search(name) and 2 <= columns.count_values(name) <= MOST_LABELS:
                return name
    return None


def _fall_back_on_only_column(columns: Columns, wants_groups: bool) -> str:
    """Takes the cells' only column for their labels, unless it describes their donor or sample.

    Failing that, an atlas does without labels, and gets "". Two groups cannot.
    """
    if len(columns) == 1:
        (only_column,) = columns
        if not (columns.guess_donor_column() or SAMPLE_COLUMNS.search(only_column)):
            return only_column

    if not wants_groups:
        return ""
    raise StudyError(
        f"No cell labels found: the cells' columns are {quote_all(columns)}. "
        "Name the column with --label, or give a table of labels by barcode with --obs-path. "
        "To do without, pass --atlas."
    )


# Guessing the two groups and their proteins


def _draft_two_groups(
    labels: Array, label_column: str, panel: Panel | None, sections: list[str], folder: Path
) -> list[str]:
    """Drafts the lines that name two groups and what is asked about them.

    `labels` has each cell's label, and `sections` are the lines of the rest of the study.
    """
    if panel:
        labels = np.where(panel.mark_measured_cells(), labels, "")
    label_sizes = Counter(clear_placeholders(labels, []).tolist())
    largest_first = [name for name, _ in label_sizes.most_common() if name]
    if len(largest_first) < 2:
        raise StudyError(
            f"Two groups need two labels, and {label_column!r} has {quote_all(largest_first)}. "
            "Use --label, or --atlas."
        )

    groups, proteins = _find_most_confused(sections, folder)
    reason = "the two labels that the embedding confuses most"
    if not groups:
        groups = largest_first[:2]
        proteins = _find_most_different_proteins(panel, labels, groups) if panel else []
        reason = "the two largest labels, as no confused pair was found to test"

    lines = _draft_target(panel, proteins)
    lines += [
        f"\n# A guess: {reason}. `cellclaims scan study.toml` tries all.",
        "# To judge the whole atlas, delete the groups and the proteins or target. "
        "Each group may list several of:",
    ]
    for name in largest_first[:LISTED_LABELS]:
        lines.append(f"#   {format_toml(name)}: {label_sizes[name]:,} cells")

    lines.append("[groups]")
    for name in groups:
        lines.append(f"{format_toml(name)} = {format_toml([name])}")
    return lines


def _draft_target(panel: Panel | None, proteins: list[str]) -> list[str]:
    if not panel:
        reason = "the data has no antibodies, so the groups themselves are the target"
        return [f'target = "label"  # {reason}']

    antibodies = _list_names(panel.names, LISTED_ANTIBODIES)
    return [
        f"# A guess: the antibodies that tell the groups apart, of {antibodies}",
        f"proteins = {format_toml(proteins)}",
    ]


def _find_most_confused(sections: list[str], folder: Path) -> tuple[list[str], list[str]]:
    """Finds two labels that the embedding confuses, and the proteins that best tell them apart.

    The proteins are compared between look-alikes, which are pairs of neighbouring cells with one
    of each label. Both lists are empty if no such labels can be tested.
    """
    keys = tomllib.loads("\n".join(['name = "starter"', *sections]))
    if keys["model"]["kind"] != "precomputed":
        keys["model"] = {"kind": "pca"}  # a real model is too slow to run for a guess

    # If the study is wrong, it is still written, and `cellclaims inspect` will say why.
    with suppress(StudyError):
        study = validate_study(keys, folder, "The starter study is")
        loaded = load_cells_and_model(study, Runner(), is_scan=True)

        layout = loaded.question.layout
        subsampled_layout = layout.select_rows(subsample(layout.order, MOST_CELLS))
        question = replace(loaded.question, layout=subsampled_layout)

        embedded = embed(loaded)
        embedding = embedded.depths[embedded.z]
        for label_pair in find_mixed_labels(question, embedding)[:MOST_PAIRS_TRIED]:
            contrast = find_contrast(loaded.cells, question, embedding, label_pair)
            if contrast.can_be_read:
                names = contrast.question.target_names
                clearest_first = [
                    names[position] for position in np.argsort(-contrast.effect_sizes)
                ]
                proteins = _choose_proteins(clearest_first, question.target_names)
                return contrast.question.group_names, proteins
    return [], []


def _find_most_different_proteins(panel: Panel, labels: Array, groups: list[str]) -> list[str]:
    """Finds the proteins with the largest standardised difference between the groups' means."""
    first = _read_antibodies(panel, is_in_group=labels == groups[0])
    second = _read_antibodies(panel, is_in_group=labels == groups[1])

    differences = abs(first.mean(axis=0) - second.mean(axis=0))
    standard_deviations = np.ma.sqrt(first.var(axis=0) + second.var(axis=0))
    effect_sizes = (differences / standard_deviations).filled(0)

    largest_first = [panel.names[column] for column in np.argsort(-effect_sizes, kind="stable")]
    return _choose_proteins(largest_first, panel.names)


def _read_antibodies(panel: Panel, is_in_group: Array) -> np.ma.MaskedArray:
    """Reads a subsample of a group's cells as (cells, antibodies), with missing values masked."""
    values = panel.read_rows(subsample(np.flatnonzero(is_in_group), MOST_CELLS))
    if not panel.why_not_counts:
        values = compute_clr(values)
    return np.ma.masked_invalid(values)


def _choose_proteins(best_first: list[str], all_names: list[str]) -> list[str]:
    """Takes the best few proteins, but none whose name is ambiguous in the panel."""
    unambiguous = [name for name in best_first if all_names.count(name) == 1]
    return unambiguous[:PROPOSED_PROTEINS]


# Guessing the model's embedding


def _draft_model_section(source: Source, settings: Data) -> list[str]:
    """Drafts the [model]: the likeliest embedding in obsm or, without any, a text model to run."""
    widths, is_pca_a_baseline = _inspect_obsm(source, settings)
    embedding_keys = []
    for key, width in widths.items():
        is_something_else = NOT_EMBEDDINGS.search(key) or key == settings.proteins_key
        if width > MOST_PLOT_DIMENSIONS and not is_something_else:
            embedding_keys.append(key)

    model_keys = embedding_keys
    if is_pca_a_baseline:
        model_keys = [key for key in embedding_keys if not PLAIN_PCA.fullmatch(key)]
    if not model_keys:
        note = f"; only {_list_names(embedding_keys, LISTED_PCAS)}" if embedding_keys else ""
        return [
            "\n[model]",
            f"# The file has no model's embedding{note}. This reads each cell's top genes as text.",
            'kind = "sentence"',
            f"path = {format_toml(TEXT_MODEL)}",
        ]

    keys_by_depth = _find_layers(embedding_keys)
    if not keys_by_depth:
        keys_by_depth = {"z": min(model_keys, key=lambda key: _rank_as_model(key, widths[key]))}
    depths = ", ".join(f"{depth} = {format_toml(key)}" for depth, key in keys_by_depth.items())
    return [
        "\n[model]",
        'kind = "precomputed"',
        f"# A guess, shallow to deep. obsm has {_list_names(embedding_keys, LISTED_EMBEDDINGS)}",
        "depths = { " + depths + " }",
    ]


def _inspect_obsm(source: Source, settings: Data) -> tuple[dict[str, int], bool]:
    """Gives the width of each table in obsm, and whether a plain PCA there is a mere baseline.

    It is one if the file also has counts, on which a real model can be run instead.
    """
    with open_store(source) as store:
        tables = store[""].obsm | store[find_rna_name(store, settings.rna_key)].obsm
        matrices = drop_model_outputs(find_rna(store, settings.rna_key).matrices, are_genes=True)

        # Finding the counts reads the whole matrix, so it is done only if there is a PCA.
        has_pca = any(PLAIN_PCA.fullmatch(key) for key in tables)
        is_pca_a_baseline = has_pca and _has_counts(matrices)
        widths = {key: _count_columns(table) for key, table in tables.items()}
    return widths, is_pca_a_baseline


def _has_counts(matrices: dict[str, Any]) -> bool:
    for name, matrix in matrices.items():
        counts_name, _ = find_counts({name: matrix}, mark_not_proportional, "")
        if counts_name:
            return True
    return False


def _count_columns(table: Any) -> int:
    """Counts the columns of an entry of obsm without reading it, or gives 0 if it is no table."""
    names = list_column_names(table)
    if names:
        return len(names)
    if is_group(table) or table.ndim != 2:
        return 0
    return table.shape[1]


def _find_layers(keys: list[str]) -> dict[str, str]:
    """Finds the keys that name a model's layers, such as X_in, X_1, X_layer_2 and X_z.

    The result gives each depth its key, from shallow to deep.
    """
    by_number = {}
    for key in keys:
        depth = re.sub(r"^X_(layer_?)?", "", key)
        if depth in NAMED_LAYER_ORDER:
            by_number[NAMED_LAYER_ORDER[depth]] = (depth, key)
        else:
            with suppress(ValueError):
                by_number[int(depth)] = (depth, key)
    return dict(by_number[number] for number in sorted(by_number))


def _rank_as_model(key: str, width: int) -> tuple[bool, bool, bool, int]:
    """Makes the sort key by which the likeliest embedding of the user's model comes first.

    A known model's name comes first, then an integration's, and one that was computed from another
    embedding last. Among equals, the widest wins.
    """
    return (
        not KNOWN_MODELS.search(key),
        not INTEGRATIONS.search(key),
        bool(DERIVED_EMBEDDING_NAME.search(key)),
        -width,
    )
