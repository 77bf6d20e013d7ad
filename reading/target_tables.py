"""Finds a study's targets in its data, and puts them on the scale on which they are scored.

The targets are the values that an embedding should keep. They are usually a panel of antibodies, in
the main file or in a second one. They may also be another obsm table, numeric columns of the cells'
annotations, or the labels themselves. Each source gives a `Panel`, together with the *choices* that
were made in reading it: sentences for the user, by heading.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd

from ..engine.scratch import spill_to_disk
from ..probes.arrays import ROWS_AT_ONCE, Array, split_into_blocks, subsample
from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.schema import LABEL, Data, TargetRequest
from ..study.text import TEXT_TABLES, parse_numbers
from .antibodies import Panel, choose_features, list_signs_of_antibodies, read_panel_matrix
from .cells import Targets
from .counts import HIGHEST_LOG
from .features import find_matches, is_like_an_antibody
from .joins import Columns, locate_ids, normalise_name
from .labels import clear_placeholders, list_distinct_values
from .matrices import Modality, list_column_names
from .modalities import (
    AMONG_GENES,
    LIKE_PANEL_NAME,
    PANEL_NAME,
    drop_genes,
    find_antibodies,
    find_rna_name,
    list_likely_panels,
)
from .stores import Source, Store, open_store
from .tables import read_numbers
from .target_kinds import AntibodyCounts, AntibodyValues, Labels, TargetKind

Choices = dict[str, str]

SMALLEST_PANEL = 4  # antibodies, for CLR
YES_OR_NO = {"true": "1", "false": "0", "yes": "1", "no": "0"}

# Matches the key of an obsm table that may hold other targets: one that suggests neither antibodies
# nor a model's predictions.
OTHER_TARGETS_KEY = re.compile(
    r"(?!.*(pred|head|imput|denois|prot(ein|(?![a-z]))|adt))", re.IGNORECASE
)


# Where the targets are.


def has_antibodies(store: Store, data: Data) -> bool:
    """Says whether a file has a panel. Stops if none is found, and yet there are signs of one."""
    if data.proteins_key:
        return True

    rna_modality = find_rna_name(store, data.rna_key)
    if list_likely_panels(store, store[rna_modality]):
        return True

    first_sign = next(list_signs_of_antibodies(store, rna_modality), None)
    if first_sign:
        raise StudyError(
            f"No antibodies found, though {first_sign}. Say where they are with data.proteins_key, "
            "or data.proteins_path for a second file. If there are none, set "
            'target = "rna" or target = "label".'
        )
    return False


def find_other_targets(
    store: Store, data: Data, columns: Columns, names: Sequence[str]
) -> str | None:
    """Finds the table that has all the named targets, if none of them is an antibody.

    Gives "obs" for the cells' annotations, or a key of obsm, or None.
    """
    columns_by_table = {"obs": list(columns)}
    for key, node in store[find_rna_name(store, data.rna_key)].obsm.items():
        if OTHER_TARGETS_KEY.match(key):
            columns_by_table[key] = list_column_names(node)

    keys = [key for key in columns_by_table if set(names) <= set(columns_by_table[key])]
    if not names or not keys or _is_any_an_antibody(names, store, data):
        return None
    if len(keys) > 1:
        raise StudyError(
            f"{quote_all(names)} could be in {quote_all(keys)}. Choose one with data.proteins_key."
        )
    return keys[0]


def _is_any_an_antibody(names: Sequence[str], store: Store, data: Data) -> bool:
    try:
        _, antibodies = find_antibodies(store, key=None, rna_key=data.rna_key, is_second_file=False)
    except StudyError:
        return False

    antibody_names = antibodies.list_feature_names()
    return any(find_matches(name, antibody_names) for name in names)


# Targets in a modality, an obsm table or a second file.


def read_table_panel(
    store: Store,
    proteins_path: Path | None,
    other_key: str | None,
    data: Data,
    ids: Any,
    genes: set[str],
    columns: Columns,
) -> tuple[Panel, Choices]:
    """Reads the targets from the main file's `store`, or from the second file if there is one.

    `other_key` names an obsm table of targets that are no antibodies. Any annotations that come
    with the table are added to `columns`.
    """
    is_second_file = proteins_path is not None
    with ExitStack() as open_files:
        if proteins_path:
            second_source = _prepare_second_file(proteins_path, ids)
            store = open_files.enter_context(open_store(second_source))

        requested_key = other_key or data.proteins_key
        key, modality = find_antibodies(store, requested_key, data.rna_key, is_second_file)

        dropped_genes = []
        if is_second_file and key == "X" and not data.proteins_key:
            modality, dropped_genes = drop_genes(modality, genes)

        kind = TargetKind() if other_key else _choose_kind(modality, key, data, is_second_file)
        origin = f"the second file, {key}" if is_second_file else key
        panel, choices = _read_modality_panel(modality, kind, origin, ids, data)
        if dropped_genes:
            choices["Taken for genes"] = (
                f'{quote_all(dropped_genes, 10)}. data.proteins_key = "X" overrules this'
            )

        columns.fill_in(modality.obs, "the antibodies")
        return panel, choices


def _prepare_second_file(path: Path, ids: Any) -> Source:
    """Reads a text table into an AnnData. Any other file can be opened by its path."""
    if path.suffix.lower() in TEXT_TABLES:
        return anndata.AnnData(read_numbers(path, ids))
    return path


def _choose_kind(modality: Modality, key: str, data: Data, is_second_file: bool) -> TargetKind:
    """Decides whether a table holds antibody counts, normalised antibodies or other numbers."""
    if data.protein_scale == "counts":
        return AntibodyCounts()

    names = modality.list_feature_names()
    has_antibody_names = 2 * sum(map(is_like_an_antibody, names)) > len(names)
    has_panel_key = key == AMONG_GENES or PANEL_NAME.fullmatch(key) or LIKE_PANEL_NAME.match(key)
    if is_second_file or has_panel_key or has_antibody_names:
        return AntibodyValues()
    return TargetKind()


def _read_modality_panel(
    modality: Modality, kind: TargetKind, origin: str, ids: Any, data: Data
) -> tuple[Panel, Choices]:
    matrix = read_panel_matrix(modality, expects_counts=kind.are_counts, layer=data.proteins_layer)
    rows = locate_ids(ids, modality.obs.index, "the antibodies")
    features, set_aside = choose_features(matrix.var, data, kind)

    panel = Panel(
        names=list(matrix.var.index[features]),
        stored=matrix.values,
        rows=rows,
        columns=features,
        kind=kind,
        why_not_counts=matrix.why_not_counts,
    )
    summary = f"{len(features)} from {origin} ({matrix.name}); {kind.treatment}"
    overlap = (
        f"{(rows >= 0).sum():,} cells have both; "
        f"{len(ids):,} have RNA, {len(matrix.values):,} antibodies"
    )
    return panel, {kind.plural.capitalize(): summary, "Overlap": overlap, "Set aside": set_aside}


# Targets among the cells' annotations.


def make_label_panel(
    columns: Columns, data: Data, asked_targets: TargetRequest
) -> tuple[Panel, Choices]:
    """Makes targets of the labels, as indicators. A cell without a label counts as not measured.

    A study of two groups gets one target, which is 1 for the first group. Any other study gets a
    target for each label.
    """
    labels = clear_placeholders(
        columns.read_required(data.label, "data.label"), asked_targets.labels
    )
    if asked_targets.first_group:
        labels_by_target = {LABEL: asked_targets.first_group}
    else:
        labels_by_target = {label: [label] for label in list_distinct_values(labels)}

    if not labels_by_target:
        raise StudyError(
            f"No cell has a label in the column {data.label!r}. Name another as data.label."
        )
    check_size(len(labels_by_target), "antibodies", f"As targets, the labels of {data.label!r}")

    # The table is written a target at a time, and so as its transpose.
    indicators = (_make_indicator(labels, members) for members in labels_by_target.values())
    values = spill_to_disk((indicator[np.newaxis] for indicator in indicators), len(labels)).T

    panel = _make_aligned_panel(list(labels_by_target), values, Labels())
    return panel, {"Target": "the labels themselves; no antibody is read"}


def _make_indicator(labels: Array, members: list[str]) -> Array:
    return np.where(labels == "", np.nan, np.isin(labels, members))


def make_column_panel(columns: Columns, names: Sequence[str], data: Data) -> tuple[Panel, Choices]:
    """Makes targets of the named annotations, or else of all numeric ones without another use."""
    are_named = bool(names)
    if not are_named:
        used_names = (data.label, data.donor, *data.batch_columns, data.condition)
        taken_names = [normalise_name(name or "") for name in used_names]
        names = [name for name in columns if normalise_name(name) not in taken_names]

    present_names = [name for name in names if name in columns]
    numbers = _convert_columns(columns, present_names, must_all_convert=are_named)
    if not numbers:
        raise StudyError(
            f"None of the columns {quote_all(names)} holds numbers, or yes and no. Name columns "
            "that do."
        )

    values = np.stack(list(numbers.values()), axis=1)
    panel = _make_aligned_panel(list(numbers), values, TargetKind())
    return panel, {"Targets": f"{len(numbers)} columns of the cells' annotations, used as they are"}


def _convert_columns(
    columns: Mapping[str, Array], names: list[str], must_all_convert: bool
) -> dict[str, Array]:
    """Converts those of the named columns of text that hold numbers, or yes and no."""
    numbers = {}
    for name in names:
        try:
            numbers[name] = _convert_column(columns[name], name)
        except StudyError:
            if must_all_convert:
                raise
    return numbers


def _convert_column(column: Array, name: str) -> Array:
    # Each distinct text is parsed only once.
    codes, distinct_texts = pd.factorize(column)
    texts = [YES_OR_NO.get(text.lower(), text) for text in map(str, distinct_texts)]
    numbers = parse_numbers(texts, lambda _: f"A value of the target {name!r}")
    return np.array(numbers, np.float32)[codes]


def _make_aligned_panel(names: list[str], values: Array, kind: TargetKind) -> Panel:
    """Makes a panel of values that already have a row for each cell and a column for each name."""
    rows = np.arange(len(values))
    columns = np.arange(len(names))
    return Panel(names, values, rows, columns, kind)


def refuse_antibody_counts(panel: Panel, table_key: str) -> None:
    """Stops if targets that would be used as they are look like raw antibody counts.

    Without CLR, a few bright cells would decide the answer.
    """
    sampled_cells = subsample(np.arange(len(panel.rows)), ROWS_AT_ONCE)
    values = np.nan_to_num(panel.read_rows(sampled_cells))
    is_whole = (values == np.abs(values.round())).all(axis=0)
    is_above_logs = values.max(axis=0) > HIGHEST_LOG

    count_names = compress(panel.names, is_whole & is_above_logs)
    antibody_names = [name for name in count_names if is_like_an_antibody(name)]
    if not antibody_names:
        return

    if table_key == "obs":
        fix = 'put the whole panel in obsm["adt"]'
    else:
        fix = f'set data.proteins_key = "{table_key}"'
    raise StudyError(
        f"{quote_all(antibody_names)} in {table_key} look like antibody counts, which need CLR: "
        f'{fix}. To use them as they are, set protein_scale = "as_is" under [data].'
    )


# From a panel to the values that are scored.


def transform_panel(panel: Panel, batch_columns: list[Array], shift_to_zero: bool) -> Targets:
    """Gives the targets of all cells: the CLR of antibody counts, and other values as they are.

    `batch_columns` group the cells that may have been stained together. With `shift_to_zero`, each
    target that is not counts is shifted so that its lowest value is 0.
    """
    if panel.why_not_counts:
        raise StudyError(
            f"The antibodies are not counts: {panel.why_not_counts}. If they are already CLR or "
            'otherwise normalised, set protein_scale = "as_is" under [data].'
        )
    if panel.kind.are_counts:
        return _transform_counts(panel, batch_columns)
    return _take_values(panel, batch_columns, shift_to_zero)


def _transform_counts(panel: Panel, batch_columns: list[Array]) -> Targets:
    width = len(panel.names)
    if width < SMALLEST_PANEL:
        raise StudyError(
            "CLR measures an antibody against the rest of its panel, and with only "
            f"{quote_all(panel.names)} that would erase the signal. Give the whole panel, or "
            'log(1 + counts) with protein_scale = "as_is".'
        )

    counts = spill_to_disk(panel.read_measured_blocks(batch_columns), width)
    all_cells = np.arange(len(counts))
    transformed_blocks = (
        panel.kind.transform(counts[rows]) for rows in split_into_blocks(all_cells)
    )
    values = spill_to_disk(transformed_blocks, width)
    return Targets(panel.names, values, counts, panel.kind, offsets=np.zeros(width, np.float32))


def _take_values(panel: Panel, batch_columns: list[Array], shift_to_zero: bool) -> Targets:
    width = len(panel.names)
    offsets = np.zeros(width, np.float32)

    # Later steps clip at 0, which is the floor of CLR but means nothing on another scale.
    if shift_to_zero:
        minima = [np.fmin.reduce(block) for block in panel.read_measured_blocks(batch_columns)]
        offsets = np.nan_to_num(np.fmin.reduce(minima))

    shifted_blocks = (block - offsets for block in panel.read_measured_blocks(batch_columns))
    values = spill_to_disk(shifted_blocks, width)
    return Targets(panel.names, values, counts=None, kind=panel.kind, offsets=offsets)
