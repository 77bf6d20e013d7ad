"""The predictions of a model's own head, aligned to the cells and put on the measurements' scale."""

import numpy as np

from ..engine.scratch import on_disk
from ..probes.arrays import Array, blocks, thinned
from ..probes.targets import clr
from ..study.errors import StudyError, listed
from ..study.text import as_toml
from .cells import Predictions, Table, Targets
from .features import closest, matches
from .matrices import read_table
from .modalities import find_obsm
from .scales import OR_UNKNOWN, SCALES, check_against_counts, check_against_values
from .stores import Source, open_store

CHECKED_CELLS = 20_000
MOST_OF_A_PANEL = 0.75  # with which its CLR can be had


def read_predictions(source: Source, key: str, rna_key: str | None, ids: Array) -> Table:
    with open_store(source) as store:
        node, rows = find_obsm(store, key, rna_key, ids)
        values, names = read_table(node, key, "antibodies")
    in_order = (np.where(part[:, None] >= 0, values[part], np.nan) for part in blocks(rows))
    return Table(on_disk(in_order, values.shape[1]), names)


def on_measured_scale(
    values: Array, names: list[str], scale: str, targets: Targets, chosen: Array, where: str, checks_scale: bool = True
) -> Predictions:
    """`values` is (cells, outputs). Without `names`, its columns are the panel's."""
    if not names and values.shape[1] != len(targets.names):
        raise StudyError(f"Cannot tell the proteins in {where}. Store it as a DataFrame with named columns.")
    columns = _panel_columns(names, targets.names) if names else np.arange(len(targets.names))
    for column in sorted(set(chosen.tolist()) - set(columns.tolist())):
        _refuse_lacking(targets.names[column], names, where)
    known = np.flatnonzero(columns >= 0)
    if not len(known):
        raise StudyError(
            f"No column of {where} is named like one of the {targets.kind.plural}: {listed(targets.names, 15)}. "
            "Rename them, or map them with head.names."
        )
    parts, least = list(blocks(np.arange(len(values)))), 1 if targets.counts is None else MOST_OF_A_PANEL
    can_convert = len(known) >= least * len(targets.names)
    is_predicted = np.concatenate([np.isfinite(values[part]).any(1) for part in parts])
    some = thinned(np.flatnonzero(is_predicted), CHECKED_CELLS if checks_scale and scale != "unknown" else 0)
    if targets.counts is not None and len(some):
        check_against_counts(values[some][:, known], targets.counts[some], columns[known], scale, where, can_convert)
    converted = (values[part] for part in parts)
    if scale in SCALES and (to_counts := SCALES[scale].to_counts):
        _require_convertible(values, names, can_convert, scale, targets, where)
        in_order, columns = known[np.argsort(columns[known])], np.sort(columns[known])
        unit = np.broadcast_to(SCALES[scale].unit(targets.counts), len(targets.names))[columns]
        rest = _pull_of_the_rest(targets, columns)
        converted = (np.log1p(np.expm1(clr(to_counts(block[:, in_order]) * unit)) / rest) for block in converted)
    offsets = np.where(columns >= 0, targets.offsets[columns], 0).astype(np.float32)
    values = on_disk((block - offsets for block in converted), len(columns))
    if targets.counts is None and len(some):
        check_against_values(values[some][:, columns >= 0], targets.values[some][:, columns[columns >= 0]], where)
    return Predictions(
        values, columns, values[:, [columns.tolist().index(column) for column in chosen]], scale != "unknown"
    )


def _refuse_lacking(antibody: str, names: list[str], where: str) -> None:
    likely = closest(antibody, names)
    raise StudyError(
        f"No one column of {where} is {antibody!r}. Closest first: {listed(likely, 15)}. If one is, say "
        f"so under [head], as in names = {{ {as_toml(likely[0])} = {as_toml(antibody)} }}."
    )


def _pull_of_the_rest(targets: Targets, columns: Array) -> float:
    """By what factor the antibodies that a head lacks move the usual cell's geometric mean."""
    if targets.counts is None or len(columns) == len(targets.names):
        return 1
    logs = np.ma.masked_invalid(np.log1p(targets.counts[thinned(np.arange(len(targets.counts)), CHECKED_CELLS)]))
    return float(np.exp((logs.mean(1) - logs[:, columns].mean(1)).mean()))


def _require_convertible(
    values: Array, names: list[str], can_convert: bool, scale: str, targets: Targets, where: str
) -> None:
    if not can_convert:
        raise StudyError(
            f"CLR needs the panel of {len(targets.names)} antibodies, but {where} have only {listed(names)}. "
            'Give them as CLR values within each cell, with scale = "clr" under [head]. ' + OR_UNKNOWN
        )
    if scale == "counts" and targets.counts is None and np.nanmin(values) < 0:  # else their means were checked
        raise StudyError(f'Some of {where} are negative, so they are no counts. Set scale = "clr" if that is theirs.')
    if scale != "counts" and targets.counts is None:
        raise StudyError(f'scale = "{scale}" needs measured counts. Put {where} on the scale of the measurements.')


def _panel_columns(names: list[str], panel: list[str]) -> Array:
    """For each of a head's outputs, its column of the panel; -1 for none. Either name may be the more ornate."""
    columns = np.full(len(names), -1)
    reverse = [matches(name, panel) for name in names]
    for column, antibody in enumerate(panel):
        found = [place for place, of_name in enumerate(reverse) if of_name == [column]]
        found = found if len(found) == 1 and antibody not in names else matches(antibody, names)
        if len(found) == 1 and (columns[found[0]] < 0 or names[found[0]] == antibody):
            columns[found[0]] = column
    return columns
