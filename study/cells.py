"""A study's question applied to its cells: groups, chosen proteins and the split, checked."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ..probes.arrays import Array
from ..probes.targets import clr
from .annotations import read_annotated
from .errors import StudyError, listed
from .labels import require_one_spelling, require_values
from .names import match_antibody
from .schema import Data, Split
from .splits import TEST, TRAIN, VALIDATION, assign_roles, site_column

BATCH_COLUMN = re.compile(r"(site|batch|sample|library|dataset|study|orig.ident)[_. ]?(id|name)?", re.IGNORECASE)
SMALLEST_SITE = 30  # in fewer cells, a measured antibody may be all zero by chance


def read_cells(
    files: list[Path | None],
    data: Data,
    proteins: list[str],
    groups: dict[str, list[str]],
    excluded: list[str],
    split: Split,
    seed: int,
) -> dict[str, Any]:
    """`files` are the data, the antibodies' file and the table of labels."""
    cells = read_annotated(files[0] or Path(), files[1], files[2], data)
    labels = cells.column(data.label, "data.label")
    donors = cells.column(data.donor, "data.donor") if data.donor else np.full(len(labels), "")
    for name, members in groups.items():
        require_values(members, labels, f"Group {name!r}")
    require_values(excluded, labels, "[pair_sets]")
    require_one_spelling(labels, "[groups]", [label for members in groups.values() for label in members])
    require_one_spelling(labels, "[pair_sets]", excluded)
    require_one_spelling(donors, "data.donor")
    if cells.not_counts:
        raise StudyError(
            f"The antibodies are not counts: {cells.not_counts}. If they are already CLR or otherwise "
            'normalised, set protein_scale = "as_is" under [data].'
        )
    chosen = [match_antibody(name, cells.antibodies, cells.genes, "the antibodies") for name in proteins]
    if len(set(chosen)) < len(chosen):
        raise StudyError(f"Two of the proteins {listed(proteins)} are the same antibody. Remove one.")

    seen = (cells.panel > 0) | (cells.panel < 0)
    measured = np.count_nonzero(seen, axis=1) > 0
    order = np.lexsort((donors, cells.ids))
    order = order[measured[order]]
    roles = assign_roles(cells, order, split, data, seed)
    membership = np.select([np.isin(labels, members) for members in groups.values()], [0, 1], -1)
    _require_both_groups(roles, membership, list(groups))

    is_counts = data.protein_scale == "counts"
    batches = [column for name, column in cells.columns.items() if BATCH_COLUMN.fullmatch(name)]
    absent = _absent(seen, [donors, site_column(cells, split, data), *batches]) | ~measured[:, None]
    cells.panel[absent] = np.nan
    values = clr(cells.panel) if is_counts else cells.panel
    missing = np.isnan(values[:, chosen][order]).sum(0)
    choices = cells.choices | {
        "Proteins": "; ".join(
            f"{name} is {cells.antibodies[column]}" + (f" (not measured in {n:,} cells)" if n else "")
            for name, column, n in zip(proteins, chosen, missing, strict=True)
        ),
        "Labels": f"{data.label}; {(labels == '').sum():,} cells have none",
        "Donors": f"{data.donor}: {len(set(donors.tolist()) - {''})}" if data.donor else "not given",
    }
    return {
        "ids": cells.ids,
        "labels": labels,
        "donors": donors,
        "groups": membership.astype(np.int8),
        "order": order,
        "roles": roles,
        "antibodies": cells.antibodies,
        "chosen": np.array(chosen),
        "values": values,
        "counts": cells.panel if is_counts else None,
        "missing": missing,
        "choices": choices,
    }


def _absent(seen: Array, columns: list[Array | None]) -> Array:
    """Merged data sets fill in zeros for an antibody that a site did not stain."""
    anywhere, absent = seen.any(0), np.zeros(seen.shape, bool)
    for column in columns:
        for site in np.unique(column) if column is not None else ():
            if (rows := column == site).sum() >= SMALLEST_SITE:
                absent[rows] |= anywhere & ~seen[rows].any(0)
    return absent


def _require_both_groups(roles: Array, membership: Array, names: list[str]) -> None:
    for group, name in enumerate(names):
        own = roles[:, membership == group]
        for role, part, least in ((TRAIN, "training", 2), (VALIDATION, "validation", 1)):
            if (fewest := (own == role).sum(1).min()) < least:
                raise StudyError(f"Group {name!r} has {fewest} {part} cells in a fold. Choose another split.")
        if not (own == TEST).any():
            raise StudyError(f"Group {name!r} has no test cells. Choose another split.")
