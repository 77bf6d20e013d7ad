"""A study's cells, antibodies and split. Nothing here knows its proteins."""

import re
from pathlib import Path

import numpy as np

from ..engine.scratch import on_disk
from ..probes.arrays import Array, blocks
from ..study.errors import StudyError, listed
from ..study.schema import AskedTargets, Data, Split
from .annotations import read_annotated
from .antibodies import Panel
from .cells import Cells, Splits, Targets
from .columns import Columns
from .labels import UNKNOWN, mark_unknown_conditions, require_one_spelling, require_values, without_placeholders
from .splits import assign_roles, site_column
from .stores import Source
from .target_kinds import Programmes

BATCH_COLUMN = re.compile(r"(site|batch|sample|library|dataset|study|orig.ident)[_. ]?(id|name)?", re.IGNORECASE)
SMALLEST_PANEL = 4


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
    is_calibrated = method == "calibrated"  # the published method takes the data just as it is given
    # Batches stand in for the donors only where no column looks like theirs. A data set is no donor.
    guess = columns.donor_column(data.label, data.condition or "") if data.donor is None and is_calibrated else None
    donor = guess or data.donor
    donor_columns = data.batch_columns if donor is None else list(filter(None, [donor]))
    donors = _combine(columns, donor_columns, "data.batch" if donor is None else "data.donor")
    batches = donors if data.batch is None else _combine(columns, data.batch_columns, "data.batch")
    labels = without_placeholders(columns.named_if_given(data.label, "data.label"), asked.labels)
    _require_a_value(labels, data.label, "data.label")

    names = {"label": data.label, "donor": " + ".join(donor_columns), "condition": data.condition or ""}
    names["batch"] = names["donor"] if data.batch is None else data.batch_name
    named_keys = [key for key in ("label", "batch", "condition") if getattr(data, key)]
    sites = site_column(columns, split, donors if donor_columns else None)
    is_excluded = _excluded(columns, data.exclude, len(labels))
    is_used = ~is_excluded & (panel.measured_cells() if panel else True)
    order = np.lexsort((donors, found.ids))
    order = order[is_used[order]]
    targets = Targets.of([], np.empty((len(labels), 0), np.float32), Programmes())
    if panel:
        stained_together = [donors, batches, sites, *map(columns.get, filter(BATCH_COLUMN.fullmatch, columns))]
        targets = _targets(panel, [column for column in stained_together if column is not None], is_calibrated)

    choices = found.choices | {
        "Labels": f"{data.label}; {(labels == '').sum():,} cells have none" if data.label else "not given",
        "Donors": f"{names['donor']}: {len(set(donors.tolist()) - {''})}" if donor_columns else "not given",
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
            f"data.condition needs two values or more, and the column {name!r} has {listed(values)}. "
            "Give the control cells a value of their own."
        )
    return conditions


def _targets(panel: Panel, batches: list[Array], starts_at_zero: bool) -> Targets:
    if panel.not_counts:
        raise StudyError(
            f"The antibodies are not counts: {panel.not_counts}. If they are already CLR or otherwise "
            'normalised, set protein_scale = "as_is" under [data].'
        )
    return _from_counts(panel, batches) if panel.kind.are_counts else _as_given(panel, batches, starts_at_zero)


def _from_counts(panel: Panel, batches: list[Array]) -> Targets:
    width = len(panel.names)
    if width < SMALLEST_PANEL:
        raise StudyError(
            f"CLR measures an antibody against the rest of its panel, and with only {listed(panel.names)} that "
            'would erase the signal. Give the whole panel, or log(1 + counts) with protein_scale = "as_is".'
        )
    counts = on_disk(panel.stained_blocks(batches), width)
    values = on_disk((panel.kind.transform(counts[rows]) for rows in blocks(np.arange(len(counts)))), width)
    return Targets(panel.names, values, counts, panel.kind, np.zeros(width, np.float32))


def _as_given(panel: Panel, batches: list[Array], starts_at_zero: bool) -> Targets:
    offsets = np.zeros(len(panel.names), np.float32)
    if starts_at_zero:  # later steps clip at 0, which means nothing in values of another scale
        offsets = np.nan_to_num(np.fmin.reduce([np.fmin.reduce(block) for block in panel.stained_blocks(batches)]))
    values = on_disk((block - offsets for block in panel.stained_blocks(batches)), len(offsets))
    return Targets(panel.names, values, None, panel.kind, offsets)


def _excluded(columns: Columns, exclude: dict[str, list[str]], cells: int) -> Array:
    is_excluded = np.zeros(cells, bool)
    for name, values in exclude.items():
        column = columns.named(name, "data.exclude")
        require_values(values, column, f"data.exclude.{name}")
        require_one_spelling(column, f"data.exclude.{name}", values)
        is_excluded |= np.isin(column, values)
    return is_excluded
