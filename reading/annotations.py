"""Reads all of a study's cells but their RNA: ids, labels, donors, conditions, targets and split.

There are two steps. The first gives the annotations and the table of targets as the files have
them, joined by cell id. The second, `read_cells`, checks them against the study's keys, transforms
the targets, and assigns the cells to folds. Both record their *choices*: sentences, by heading,
that tell the user how the data was understood.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..probes.arrays import Array
from ..study.errors import StudyError, quote_all
from ..study.schema import LABEL, PROGRAMMES, Data, Split, TargetRequest
from .antibodies import Panel
from .cells import Cells, Splits, Targets
from .joins import Columns
from .labels import (
    UNKNOWN,
    clear_placeholders,
    list_distinct_values,
    mark_unknown_conditions,
    require_one_spelling,
    require_values,
)
from .matrices import Modality
from .modalities import find_rna
from .splits import assign_roles, read_sites
from .stores import Source, open_store
from .tables import read_cell_table
from .target_kinds import Programmes
from .target_tables import (
    Choices,
    find_other_targets,
    has_antibodies,
    make_column_panel,
    make_label_panel,
    read_table_panel,
    refuse_antibody_counts,
    transform_panel,
)

# The names of columns whose values may each have been stained with a different panel.
BATCH_COLUMN = re.compile(
    r"(site|batch|sample|library|dataset|study|orig.ident)[_. ]?(id|name)?", re.IGNORECASE
)


@dataclass(frozen=True)
class AnnotatedCells:
    """The cells as their files describe them, before the study's keys are checked against them."""

    ids: np.ndarray
    columns: Columns
    genes: set[str]
    panel: Panel | None  # None where the targets are gene programmes, which are yet to be found
    choices: Choices


def read_cells(
    source: Source,
    proteins_path: Path | None,
    obs_path: Path | None,
    data: Data,
    asked_targets: TargetRequest,
    split: Split,
    seed: int,
    method: str,
) -> Cells:
    """Reads the cells as a study describes them, and stops if its keys do not fit the data.

    The "calibrated" method guesses a missing donor column, and shifts targets that are not counts
    to start at 0. The other, which is the source study's published method, takes the data as given.
    """
    annotated = read_annotated_cells(source, proteins_path, obs_path, data, asked_targets)
    columns = annotated.columns
    panel = annotated.panel
    is_calibrated = method == "calibrated"

    guessed_donor = None
    if data.donor is None and is_calibrated:
        guessed_donor = columns.guess_donor_column(data.label, data.condition or "")
    donors, donor_name = _read_donors(columns, guessed_donor or data.donor, data)

    if data.batch is None:
        batches = donors
        batch_name = donor_name
    else:
        batches = _combine_columns(columns, data.batch_columns, "data.batch")
        batch_name = data.batch_name

    labels = clear_placeholders(
        columns.read_optional(data.label, "data.label"), asked_targets.labels
    )
    _require_any_value(labels, data.label, "data.label")

    sites = read_sites(columns, split, donors if donor_name else None)
    is_excluded = _mark_excluded(columns, data.exclude, len(labels))
    order = _sort_usable_cells(annotated, donors, is_excluded)

    if panel:
        batch_columns = _list_batch_columns(columns, [donors, batches, sites])
        targets = transform_panel(panel, batch_columns, shift_to_zero=is_calibrated)
    else:
        targets = Targets.from_values([], np.empty((len(labels), 0), np.float32), Programmes())

    conditions = _read_conditions(columns, data.condition)
    roles = assign_roles(columns, order, sites, split, data, seed)

    choices = {
        **annotated.choices,
        "Labels": _describe_labels(labels, data.label),
        "Donors": _describe_donors(donors, donor_name, is_guessed=bool(guessed_donor)),
        **_describe_optional_keys(data, is_excluded),
    }
    return Cells(
        ids=annotated.ids,
        labels=labels,
        donors=donors,
        batches=batches,
        conditions=conditions,
        columns={
            "label": data.label,
            "donor": donor_name,
            "condition": data.condition or "",
            "batch": batch_name,
        },
        named_keys=[key for key in ("label", "batch", "condition") if getattr(data, key)],
        targets=targets,
        splits=Splits(order, roles),
        gene_names=np.array(sorted(annotated.genes), str),
        excluded_count=int(is_excluded.sum()),
        choices=choices,
    )


def read_annotated_cells(
    source: Source,
    proteins_path: Path | None,
    obs_path: Path | None,
    data: Data,
    asked_targets: TargetRequest,
) -> AnnotatedCells:
    """Reads the cells' annotations and their table of targets, joined by id.

    The targets are the antibodies, unless the study asks for something else. If the names that it
    asks for are no antibodies, they are the table that has those names. In data without antibodies,
    an atlas is judged on gene programmes, and two groups on their labels.
    """
    with open_store(source) as store:
        rna = find_rna(store, data.rna_key)
        index = rna.obs.index
        if not len(index):
            raise StudyError("The data has no cells.")

        columns, column_choices = _join_annotations(rna, store[""], obs_path, data.label)
        genes = set(rna.list_feature_names())

        def assemble(panel: Panel | None, target_choices: Choices) -> AnnotatedCells:
            choices = target_choices | column_choices
            return AnnotatedCells(index.to_numpy(str), columns, genes, panel, choices)

        lacks_antibodies = not (
            asked_targets.target or proteins_path or has_antibodies(store, data)
        )
        if asked_targets.target == PROGRAMMES or (
            lacks_antibodies and not asked_targets.first_group
        ):
            return assemble(None, {"Target": "the RNA's own gene programmes; no antibody is read"})
        if asked_targets.target == LABEL or lacks_antibodies:
            panel, choices = make_label_panel(columns, data, asked_targets)
            return assemble(panel, choices)

        other_key = None
        if not data.proteins_key and not proteins_path:
            other_key = find_other_targets(store, data, columns, asked_targets.proteins)

        if "obs" in (other_key, data.proteins_key):
            panel, choices = make_column_panel(columns, asked_targets.proteins, data)
        else:
            panel, choices = read_table_panel(
                store, proteins_path, other_key, data, index, genes, columns
            )

    # The study expects counts, but targets of this kind would get no CLR.
    if panel.kind.may_come_from_rna and data.protein_scale == "counts":
        refuse_antibody_counts(panel, other_key or "obs")
    return assemble(panel, choices)


def read_columns(source: Source, obs_path: Path | None, data: Data) -> Columns:
    """Reads the cells' annotations without looking for any targets."""
    with open_store(source) as store:
        rna = find_rna(store, data.rna_key)
        columns, _ = _join_annotations(rna, store[""], obs_path, data.label)
        return columns


def read_column_texts(
    source: Source,
    proteins_path: Path | None,
    obs_path: Path | None,
    data: Data,
    asked_targets: TargetRequest,
) -> dict[str, Array]:
    """Reads every annotation as text, including those that come with the antibodies."""
    annotated = read_annotated_cells(source, proteins_path, obs_path, data, asked_targets)
    return dict(annotated.columns)


def _join_annotations(
    rna: Modality, shared: Modality, obs_path: Path | None, label: str
) -> tuple[Columns, Choices]:
    """Joins the RNA's obs, a MuData's `shared` obs and the user's table, which overrules both."""
    columns = Columns(rna.obs.index)
    columns.overwrite(rna.obs, "the RNA")
    is_mudata = shared.obs is not rna.obs
    columns.fill_in(shared.obs, "the shared annotations", must_agree=is_mudata)
    if not obs_path:
        return columns, {}

    table = read_cell_table(obs_path, rna.obs.index, label)
    rows = columns.overwrite(table, str(obs_path))
    match_count = (rows >= 0).sum()
    return columns, {"Label table": f"{match_count:,} of its {len(table):,} rows match a cell"}


# The columns that a study names.


def _read_donors(columns: Columns, donor_column: str | None, data: Data) -> tuple[Array, str]:
    """Gives each cell's donor, and the name of the columns that say so, which is "" if none do.

    The batches stand in for the donors only where no column is named or looks like theirs, because
    a batch may be a whole data set, and a data set is no donor.
    """
    if donor_column is None:
        return _combine_columns(columns, data.batch_columns, "data.batch"), data.batch_name

    names = [donor_column] if donor_column else []
    return _combine_columns(columns, names, "data.donor"), donor_column


def _combine_columns(columns: Columns, names: list[str], key: str) -> Array:
    """Gives each cell's values in these columns as one text, such as "site1 / v3".

    A cell that is blank in all of them stays blank, as it would with one column.
    """
    combined = columns.make_blank()
    has_a_value = np.zeros(len(combined), bool)
    for position, name in enumerate(names):
        values = columns.read_required(name, key)
        _require_any_value(values, name, key)
        require_one_spelling(values, key)
        has_a_value |= values != ""

        if position == 0:
            combined = values
        else:
            combined = np.char.add(np.char.add(combined, " / "), values)
    return np.where(has_a_value, combined, "")


def _require_any_value(values: Array, name: str, key: str) -> None:
    if name and (values == "").all():
        raise StudyError(
            f"No cell has a value in the column {name!r}, which {key} names. If it was joined from "
            "another table, check that both have the same cell ids. Otherwise name another column, "
            "or none."
        )


def _read_conditions(columns: Columns, name: str | None) -> Array:
    conditions = mark_unknown_conditions(columns.read_optional(name, "data.condition"))
    require_one_spelling(conditions, "data.condition")
    if not name:
        return conditions

    known_values = [value for value in list_distinct_values(conditions) if value != UNKNOWN]
    if len(known_values) < 2:
        raise StudyError(
            f"data.condition needs two values or more, and the column {name!r} has "
            f"{quote_all(known_values)}. Give the control cells a value of their own."
        )
    return conditions


def _mark_excluded(columns: Columns, exclude: dict[str, list[str]], cell_count: int) -> Array:
    """Marks the cells that have any of the values which `data.exclude` lists by column."""
    is_excluded = np.zeros(cell_count, bool)
    for name, values in exclude.items():
        column = columns.read_required(name, "data.exclude")
        key = f"data.exclude.{name}"
        require_values(values, column, key)
        require_one_spelling(column, key, values)
        is_excluded |= np.isin(column, values)
    return is_excluded


def _sort_usable_cells(annotated: AnnotatedCells, donors: Array, is_excluded: Array) -> Array:
    """Lists the rows of the cells that were measured and not excluded, sorted by their ids.

    An id may repeat within a file, and the donors then break the tie.
    """
    is_usable = ~is_excluded
    if annotated.panel:
        is_usable &= annotated.panel.mark_measured_cells()

    order = np.lexsort((donors, annotated.ids))
    return order[is_usable[order]]


def _list_batch_columns(columns: Columns, study_columns: list[Array | None]) -> list[Array]:
    """Lists the columns that staining may have followed: the study's, and any like a batch."""
    batch_columns = [column for column in study_columns if column is not None]
    batch_columns += [columns[name] for name in columns if BATCH_COLUMN.fullmatch(name)]
    return batch_columns


# The choices, in words.


def _describe_labels(labels: Array, column_name: str) -> str:
    if not column_name:
        return "not given"
    return f"{column_name}; {(labels == '').sum():,} cells have none"


def _describe_donors(donors: Array, column_name: str, is_guessed: bool) -> str:
    if not column_name:
        return "not given"

    description = f"{column_name}: {len(list_distinct_values(donors))}"
    if is_guessed:
        description += ", going by the column's name; data.donor overrules this"
    return description


def _describe_optional_keys(data: Data, is_excluded: Array) -> Choices:
    choices = {}
    if data.batch:
        choices["Batch"] = data.batch_name
    if data.condition:
        choices["Condition"] = data.condition
    if data.exclude:
        choices["Excluded"] = f"{is_excluded.sum():,} cells, by {', '.join(data.exclude)}"
    return choices
