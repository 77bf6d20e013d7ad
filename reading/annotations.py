"""A study's cells, without their RNA: ids, labels, donors, conditions, targets and split.

`read_annotated` gives them as the files have them, joined by id. `read_cells` checks that against the study's keys,
and transforms the targets.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd

from ..engine.scratch import spill_to_disk
from ..probes.arrays import BLOCK, Array, blocks, subsample
from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.schema import LABEL, PROGRAMMES, AskedTargets, Data, Split
from ..study.text import TEXT_TABLES, as_numbers
from .antibodies import Panel, list_signs_of_antibodies, read_panel, select_features
from .cells import Cells, Splits, Targets
from .counts import ABOVE_ANY_LOG
from .features import find_matches, is_like_an_antibody
from .joins import Columns, locate_ids, normalise_name
from .labels import (
    UNKNOWN,
    mark_unknown_conditions,
    require_one_spelling,
    require_values,
    without_placeholders,
)
from .matrices import Modality, column_names
from .modalities import (
    BY_TYPE,
    LIKE_PANEL,
    PANEL,
    find_antibodies,
    find_rna,
    likely_panels,
    rna_name,
    without_genes,
)
from .splits import assign_roles, site_column
from .stores import Source, Store, open_store
from .tables import read_labels, read_numbers
from .target_kinds import AntibodyCounts, AntibodyValues, Labels, Programmes, TargetKind

BATCH_COLUMN = re.compile(
    r"(site|batch|sample|library|dataset|study|orig.ident)[_. ]?(id|name)?", re.IGNORECASE
)
SMALLEST_PANEL = 4

LIKE_TARGETS = re.compile(
    r"(?!.*(pred|head|imput|denois|prot(ein|(?![a-z]))|adt))", re.IGNORECASE
)  # of keys in obsm
Choices = dict[str, str]

YES_OR_NO = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def read_cells(
    source: Source,
    proteins_path: Path | None,
    obs_path: Path | None,
    data: Data,
    asked: AskedTargets,
    split: Split,
    seed: int,
    method: str,
) -> Cells:
    found = read_annotated(source, proteins_path, obs_path, data, asked)
    columns, panel = found.columns, found.panel
    is_calibrated = (
        method == "calibrated"
    )  # the published method takes the data just as it is given
    # Batches stand in for the donors only where no column looks like theirs. A data set is no donor.
    guess = (
        columns.donor_column(data.label, data.condition or "")
        if data.donor is None and is_calibrated
        else None
    )
    donor = guess or data.donor
    donor_columns = data.batch_columns if donor is None else list(filter(None, [donor]))
    donors = _combine(columns, donor_columns, "data.batch" if donor is None else "data.donor")
    batches = donors if data.batch is None else _combine(columns, data.batch_columns, "data.batch")
    labels = without_placeholders(columns.named_if_given(data.label, "data.label"), asked.labels)
    _require_a_value(labels, data.label, "data.label")

    names = {
        "label": data.label,
        "donor": " + ".join(donor_columns),
        "condition": data.condition or "",
    }
    names["batch"] = names["donor"] if data.batch is None else data.batch_name
    named_keys = [key for key in ("label", "batch", "condition") if getattr(data, key)]
    sites = site_column(columns, split, donors if donor_columns else None)
    is_excluded = _excluded(columns, data.exclude, len(labels))
    is_used = ~is_excluded & (panel.measured_cells() if panel else True)
    order = np.lexsort((donors, found.ids))
    order = order[is_used[order]]
    targets = Targets.from_values([], np.empty((len(labels), 0), np.float32), Programmes())
    if panel:
        stained_together = [
            donors,
            batches,
            sites,
            *map(columns.get, filter(BATCH_COLUMN.fullmatch, columns)),
        ]
        targets = _targets(
            panel, [column for column in stained_together if column is not None], is_calibrated
        )

    choices = found.choices | {
        "Labels": f"{data.label}; {(labels == '').sum():,} cells have none"
        if data.label
        else "not given",
        "Donors": f"{names['donor']}: {len(set(donors.tolist()) - {''})}"
        if donor_columns
        else "not given",
    }
    if guess:
        choices["Donors"] += ", going by the column's name; data.donor overrules this"
    choices |= {key.title(): names[key] for key in ("batch", "condition") if key in named_keys}
    if data.exclude:
        choices["Excluded"] = f"{is_excluded.sum():,} cells, by {', '.join(data.exclude)}"
    return Cells(
        ids=found.ids,
        labels=labels,
        donors=donors,
        batches=batches,
        conditions=_conditions(columns, data.condition),
        columns=names,
        named_keys=named_keys,
        targets=targets,
        splits=Splits(order, assign_roles(columns, order, sites, split, data, seed)),
        gene_names=np.array(sorted(found.genes), str),
        excluded=int(is_excluded.sum()),
        choices=choices,
    )


def _combine(columns: Columns, names: list[str], key: str) -> Array:
    """Gives each cell's values in these columns as one text."""
    combined = columns.named_if_given(None, key)
    for number, name in enumerate(names):
        values = columns.named(name, key)
        _require_a_value(values, name, key)
        require_one_spelling(values, key)
        combined = np.char.add(np.char.add(combined, " / "), values) if number else values
    return combined


def _require_a_value(values: Array, name: str, key: str) -> None:
    if name and (values == "").all():
        raise StudyError(
            f"No cell has a value in the column {name!r}, which {key} names. If it was joined from another table, "
            "check that both have the same cell ids. Otherwise name another column, or none."
        )


def _conditions(columns: Columns, name: str | None) -> Array:
    conditions = mark_unknown_conditions(columns.named_if_given(name, "data.condition"))
    require_one_spelling(conditions, "data.condition")
    if name and len(values := sorted(set(conditions.tolist()) - {"", UNKNOWN})) < 2:
        raise StudyError(
            f"data.condition needs two values or more, and the column {name!r} has {quote_all(values)}. "
            "Give the control cells a value of their own."
        )
    return conditions


def _targets(panel: Panel, batches: list[Array], starts_at_zero: bool) -> Targets:
    if panel.not_counts:
        raise StudyError(
            f"The antibodies are not counts: {panel.not_counts}. If they are already CLR or otherwise "
            'normalised, set protein_scale = "as_is" under [data].'
        )
    return (
        _from_counts(panel, batches)
        if panel.kind.are_counts
        else _as_given(panel, batches, starts_at_zero)
    )


def _from_counts(panel: Panel, batches: list[Array]) -> Targets:
    width = len(panel.names)
    if width < SMALLEST_PANEL:
        raise StudyError(
            f"CLR measures an antibody against the rest of its panel, and with only {quote_all(panel.names)} that "
            'would erase the signal. Give the whole panel, or log(1 + counts) with protein_scale = "as_is".'
        )
    counts = spill_to_disk(panel.stained_blocks(batches), width)
    values = spill_to_disk(
        (panel.kind.transform(counts[rows]) for rows in blocks(np.arange(len(counts)))), width
    )
    return Targets(panel.names, values, counts, panel.kind, np.zeros(width, np.float32))


def _as_given(panel: Panel, batches: list[Array], starts_at_zero: bool) -> Targets:
    offsets = np.zeros(len(panel.names), np.float32)
    if starts_at_zero:  # later steps clip at 0, which means nothing in values of another scale
        offsets = np.nan_to_num(
            np.fmin.reduce([np.fmin.reduce(block) for block in panel.stained_blocks(batches)])
        )
    values = spill_to_disk(
        (block - offsets for block in panel.stained_blocks(batches)), len(offsets)
    )
    return Targets(panel.names, values, None, panel.kind, offsets)


def _excluded(columns: Columns, exclude: dict[str, list[str]], cells: int) -> Array:
    is_excluded = np.zeros(cells, bool)
    for name, values in exclude.items():
        column = columns.named(name, "data.exclude")
        require_values(values, column, f"data.exclude.{name}")
        require_one_spelling(column, f"data.exclude.{name}", values)
        is_excluded |= np.isin(column, values)
    return is_excluded


@dataclass(frozen=True)
class Annotated:
    ids: np.ndarray
    columns: Columns
    genes: set[str]
    panel: Panel | None  # none where the targets are yet to be found in the RNA
    choices: Choices


def read_annotated(
    source: Source,
    proteins_path: Path | None,
    obs_path: Path | None,
    data: Data,
    asked: AskedTargets,
) -> Annotated:
    """If the names that are asked for are not antibodies, the targets are the table that has them."""
    with open_store(source) as store, ExitStack() as opened:
        rna = find_rna(store, data.rna_key)
        ids = rna.obs.index
        if not len(ids):
            raise StudyError("The data has no cells.")
        columns, of_labels = _read_columns(rna, store[""], obs_path, data.label)
        genes = {name for matrix in rna.matrices.values() for name in matrix.var.index}
        lacks_panel = not (asked.target or proteins_path or _has_antibodies(store, data))
        if asked.target == PROGRAMMES or (lacks_panel and not asked.first_group):
            of_target = {"Target": "the RNA's own gene programmes; no antibody is read"}
            return Annotated(ids.to_numpy(str), columns, genes, None, of_target | of_labels)
        if asked.target == LABEL or lacks_panel:
            panel, of_panel = _of_labels(columns, data, asked)
            return Annotated(ids.to_numpy(str), columns, genes, panel, of_panel | of_labels)
        wanted = asked.proteins
        elsewhere = (
            None
            if data.proteins_key or proteins_path
            else _other_table(store, data, columns, wanted)
        )
        if "obs" in (elsewhere, data.proteins_key):
            panel, of_panel = _of_annotations(columns, wanted, data)
        else:
            other = (
                opened.enter_context(open_store(_second_file(proteins_path, ids)))
                if proteins_path
                else store
            )
            key, table = find_antibodies(
                other, elsewhere or data.proteins_key, data.rna_key, bool(proteins_path)
            )
            may_have_genes = proteins_path and not data.proteins_key and key == "X"
            table, left_out = without_genes(table, genes) if may_have_genes else (table, [])
            panel, of_panel = _of_table(table, key, ids, data, bool(proteins_path), not elsewhere)
            if left_out:
                of_panel["Taken for genes"] = (
                    f'{quote_all(left_out, 10)}. data.proteins_key = "X" overrules this'
                )
            columns.fill_in(table.obs, "the antibodies")
    if panel.kind.may_come_from_rna and data.protein_scale == "counts":
        _refuse_antibody_counts(panel, elsewhere or "obs")
    return Annotated(ids.to_numpy(str), columns, genes, panel, of_panel | of_labels)


def read_columns(source: Source, obs_path: Path | None, data: Data) -> Columns:
    with open_store(source) as store:
        return _read_columns(find_rna(store, data.rna_key), store[""], obs_path, data.label)[0]


def _read_columns(
    rna: Modality, shared: Modality, obs_path: Path | None, label: str
) -> tuple[Columns, Choices]:
    columns = Columns(rna.obs.index)
    columns.overrule(rna.obs, "the RNA")
    columns.fill_in(shared.obs, "the shared annotations", must_agree=shared.obs is not rna.obs)
    if not obs_path:
        return columns, {}
    table = read_labels(obs_path, rna.obs.index, label)
    rows = columns.overrule(table, str(obs_path))
    return columns, {
        "Label table": f"{(rows >= 0).sum():,} of its {len(table):,} rows match a cell"
    }


def _second_file(path: Path, ids: Any) -> Source:
    return anndata.AnnData(read_numbers(path, ids)) if path.suffix.lower() in TEXT_TABLES else path


def _of_table(
    table: Modality, key: str, ids: Any, data: Data, is_second_file: bool, may_be_antibodies: bool
) -> tuple[Panel, Choices]:
    names = [name for matrix in table.matrices.values() for name in matrix.var.index]
    is_named_so = bool(key == BY_TYPE or PANEL.fullmatch(key) or LIKE_PANEL.match(key))
    is_named_so = is_named_so or 2 * sum(map(is_like_an_antibody, names)) > len(names)
    kind = TargetKind()
    if may_be_antibodies and data.protein_scale == "counts":
        kind = AntibodyCounts()
    elif may_be_antibodies and (is_second_file or is_named_so):
        kind = AntibodyValues()
    place, not_counts, var, values = read_panel(table, kind.are_counts, data.proteins_layer)
    rows = locate_ids(ids, table.obs.index, "the antibodies")
    used, set_aside = select_features(var, data, kind)
    origin = f"{len(used)} from {'the second file, ' if is_second_file else ''}{key} ({place})"
    return Panel(list(var.index[used]), values, rows, used, kind, not_counts), {
        kind.plural.capitalize(): f"{origin}; {kind.treatment}",
        "Overlap": f"{(rows >= 0).sum():,} cells have both; {len(ids):,} have RNA, {len(values):,} antibodies",
        "Set aside": set_aside,
    }


def _has_antibodies(store: Store, data: Data) -> bool:
    if data.proteins_key or likely_panels(store, store[rna_name(store, data.rna_key)]):
        return True
    if sign := next(list_signs_of_antibodies(store, rna_name(store, data.rna_key)), None):
        raise StudyError(
            f"No antibodies found, though {sign}. Say where they are with data.proteins_key, or data.proteins_path "
            'for a second file. If there are none, set target = "rna" or target = "label".'
        )
    return False


def _of_labels(columns: Columns, data: Data, asked: AskedTargets) -> tuple[Panel, Choices]:
    """1 for the first group's cells; without groups, a column for each label. A cell without one is not measured."""
    labels = without_placeholders(columns.named(data.label, "data.label"), asked.labels)
    first_group = asked.first_group
    members = (
        {LABEL: first_group}
        if first_group
        else {name: [name] for name in sorted(set(labels.tolist()) - {""})}
    )
    if not members:
        raise StudyError(
            f"No cell has a label in the column {data.label!r}. Name another as data.label."
        )
    check_size(len(members), "antibodies", f"As targets, the labels of {data.label!r}")
    by_label = (
        np.where(labels == "", np.nan, np.isin(labels, names))[None] for names in members.values()
    )
    values = spill_to_disk(by_label, len(labels)).T
    panel = Panel(list(members), values, np.arange(len(labels)), np.arange(len(members)), Labels())
    return panel, {"Target": "the labels themselves; no antibody is read"}


def _of_annotations(columns: Columns, wanted: Sequence[str], data: Data) -> tuple[Panel, Choices]:
    others = [
        normalise_name(name or "")
        for name in (data.label, data.donor, *data.batch_columns, data.condition)
    ]
    names = wanted or [name for name in columns if normalise_name(name) not in others]
    targets = numeric_columns(
        columns, [name for name in names if name in columns], are_named=bool(wanted)
    )
    if not targets:
        raise StudyError(
            f"None of the columns {quote_all(names)} holds numbers, or yes and no. A target must."
        )
    values = np.stack(list(targets.values()), 1)
    panel = Panel(
        list(targets), values, np.arange(len(values)), np.arange(len(targets)), TargetKind()
    )
    return panel, {"Targets": f"{len(targets)} columns of the cells' annotations, used as they are"}


def _refuse_antibody_counts(panel: Panel, place: str) -> None:
    """Taken as they are, a few bright cells would decide the answer."""
    values = np.nan_to_num(panel.read_rows(subsample(np.arange(len(panel.rows)), BLOCK)))
    are_counts = (values == np.abs(values.round())).all(0) & (values.max(0) > ABOVE_ANY_LOG)
    if names := list(filter(is_like_an_antibody, compress(panel.names, are_counts))):
        fix = (
            'put the whole panel in obsm["adt"]'
            if place == "obs"
            else f'set data.proteins_key = "{place}"'
        )
        raise StudyError(
            f"{quote_all(names)} in {place} look like antibody counts, which need CLR: {fix}. "
            'To use them as they are, set protein_scale = "as_is" under [data].'
        )


def _other_table(store: Store, data: Data, columns: Columns, wanted: Sequence[str]) -> str | None:
    """The obsm table that has all of the names, or "obs", if none of them is an antibody."""
    tables = {"obs": list(columns)}
    tables |= {
        key: column_names(node)
        for key, node in store[rna_name(store, data.rna_key)].obsm.items()
        if LIKE_TARGETS.match(key)
    }
    found = [key for key, names in tables.items() if wanted and set(wanted) <= set(names)]
    if not found or _names_an_antibody(wanted, store, data):
        return None
    if len(found) > 1:
        raise StudyError(
            f"{quote_all(wanted)} could be in {quote_all(found)}. Choose one with data.proteins_key."
        )
    return found[0]


def _names_an_antibody(wanted: Sequence[str], store: Store, data: Data) -> bool:
    with suppress(StudyError):
        _, antibodies = find_antibodies(store, None, data.rna_key, False)
        return any(
            find_matches(name, list(matrix.var.index))
            for name in wanted
            for matrix in antibodies.matrices.values()
        )
    return False


def read_column_texts(
    source: Any, proteins_path: Path | None, obs_path: Path | None, data: Data, asked: AskedTargets
) -> dict[str, Array]:
    return dict(read_annotated(source, proteins_path, obs_path, data, asked).columns)


def numeric_columns(
    columns: Mapping[str, Array], names: list[str], are_named: bool
) -> dict[str, Array]:
    """Those of the columns of text that hold numbers, or yes and no. All must, if the study named them."""
    found = {}
    for name in names:
        codes, texts = pd.factorize(columns[name])
        texts = [YES_OR_NO.get(text.lower(), text) for text in map(str, texts)]
        try:
            numbers = as_numbers(texts, lambda _, name=name: f"A value of the target {name!r}")
        except StudyError:
            if are_named:
                raise
        else:
            found[name] = np.array(numbers, np.float32)[codes]
    return found
