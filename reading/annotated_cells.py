"""A study's cells, antibodies and split. Nothing here knows its proteins."""

import re
from pathlib import Path

import numpy as np

from ..engine.scratch import on_disk
from ..probes.arrays import Array, blocks
from ..study.errors import StudyError, listed
from ..study.schema import AskedTargets, Data, Split
from .annotations import read_annotated
from .cells import Cells, Splits, Targets
from .columns import Columns
from .labels import require_one_spelling, require_values, without_placeholders
from .panel import Panel
from .splits import assign_roles, site_column
from .stores import Source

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
    labels = without_placeholders(columns.named(data.label, "data.label"), asked.labels)
    is_calibrated = method == "calibrated"  # the published method takes the data just as it is given
    guess = columns.donor_column(data.label) if is_calibrated and data.donor is None else None
    data = data.model_copy(update={"donor": guess}) if guess else data
    donors = columns.named(data.donor, "data.donor") if data.donor else np.full(len(labels), "")
    require_one_spelling(donors, "data.donor")
    if panel.not_counts:
        raise StudyError(
            f"The antibodies are not counts: {panel.not_counts}. If they are already CLR or otherwise "
            'normalised, set protein_scale = "as_is" under [data].'
        )
    order = np.lexsort((donors, found.ids))
    is_excluded = _excluded(columns, data.exclude, len(labels))
    order = order[(panel.measured_cells() & ~is_excluded)[order]]
    splits = Splits(order, assign_roles(columns, order, split, data, seed))

    batches = [donors, site_column(columns, split, data), *map(columns.get, filter(BATCH_COLUMN.fullmatch, columns))]
    batches = [column for column in batches if column is not None]
    targets = _from_counts(panel, batches) if panel.kind.are_counts else _as_given(panel, batches, is_calibrated)
    choices = found.choices | {
        "Labels": f"{data.label}; {(labels == '').sum():,} cells have none",
        "Donors": f"{data.donor}: {len(set(donors.tolist()) - {''})}" if data.donor else "not given",
    }
    if guess:
        choices["Donors"] += ", going by the column's name; data.donor overrules this"
    if data.exclude:
        choices["Excluded"] = f"{is_excluded.sum():,} cells, by {', '.join(data.exclude)}"
    return Cells(
        ids=found.ids,
        labels=labels,
        donors=donors,
        columns={"label": data.label, "donor": data.donor or ""},
        targets=targets,
        splits=splits,
        gene_names=np.array(sorted(found.genes), str),
        excluded=int(is_excluded.sum()),
        choices=choices,
    )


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
