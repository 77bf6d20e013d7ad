"""The predictions of a model's own head, aligned to the cells and put on the measurements' scale.

On the wrong scale a perfect head would seem to lose the gap, so the declared one is checked against the measurements.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.scratch import spill_to_disk
from ..probes.arrays import Array, blocks, subsample
from ..probes.targets import clr, upper_bounds
from ..study.errors import StudyError, quote_all
from ..study.text import as_toml
from .cells import Predictions, Table, Targets
from .features import find_closest, find_matches
from .matrices import read_table
from .modalities import find_obsm
from .stores import Source, open_store

CHECKED_CELLS = 20_000
MOST_OF_A_PANEL = 0.75  # with which its CLR can be had

CLEARLY_OFF = (
    0.3  # standard deviations between the predicted and the measured mean, in the median antibody
)
CLR_FACTOR = 1 / 0.6  # whatever a head gets wrong, CLR fixes a panel's general level
DEPTH_FACTOR = (
    20  # a head may have learnt from antibodies that were sequenced far more or less deeply
)
FEWEST_TO_TELL = 4  # antibodies; other donors alone can move the means of fewer
FAR_FACTOR = 4
OR_UNKNOWN = 'Or set scale = "unknown", and the head is judged on information alone.'
FAR_OFF = 2  # standard deviations; a like spread is no excuse, since log counts spread much as CLR values do


@dataclass(frozen=True)
class Scale:
    """`of_counts` takes measured counts there. `to_counts` takes predictions back, in units of `unit(counts)`."""

    words: str
    of_counts: Callable[[Array], Array]
    to_counts: Callable[[Array], Array] | None = None
    unit: Callable[[Any], Array | float] = lambda _: 1.0


def read_predictions(source: Source, key: str, rna_key: str | None, ids: Array) -> Table:
    with open_store(source) as store:
        node, rows = find_obsm(store, key, rna_key, ids)
        values, names = read_table(node, key, "antibodies")
    in_order = (np.where(part[:, None] >= 0, values[part], np.nan) for part in blocks(rows))
    return Table(spill_to_disk(in_order, values.shape[1]), names)


def convert_to_measured_scale(
    values: Array,
    names: list[str],
    scale: str,
    targets: Targets,
    chosen: Array,
    where: str,
    checks_scale: bool = True,
) -> Predictions:
    """`values` is (cells, outputs). Without `names`, its columns are the panel's."""
    if not names and values.shape[1] != len(targets.names):
        raise StudyError(
            f"Cannot tell the proteins in {where}. Store it as a DataFrame with named columns."
        )
    columns = _panel_columns(names, targets.names) if names else np.arange(len(targets.names))
    for column in sorted(set(chosen.tolist()) - set(columns.tolist())):
        _refuse_lacking(targets.names[column], names, where)
    known = np.flatnonzero(columns >= 0)
    if not len(known):
        raise StudyError(
            f"No column of {where} is named like one of the {targets.kind.plural}: {quote_all(targets.names, 15)}. "
            "Rename them, or map them with head.names."
        )
    parts, least = (
        list(blocks(np.arange(len(values)))),
        1 if targets.counts is None else MOST_OF_A_PANEL,
    )
    can_convert = len(known) >= least * len(targets.names)
    is_predicted = np.concatenate([np.isfinite(values[part]).any(1) for part in parts])
    some = subsample(
        np.flatnonzero(is_predicted), CHECKED_CELLS if checks_scale and scale != "unknown" else 0
    )
    if targets.counts is not None and len(some):
        _check_against_counts(
            values[some][:, known], targets.counts[some], columns[known], scale, where, can_convert
        )
    converted = (values[part] for part in parts)
    if scale in SCALES and (to_counts := SCALES[scale].to_counts):
        _require_convertible(values, names, can_convert, scale, targets, where)
        in_order, columns = known[np.argsort(columns[known])], np.sort(columns[known])
        unit = np.broadcast_to(SCALES[scale].unit(targets.counts), len(targets.names))[columns]
        rest = _pull_of_the_rest(targets, columns)
        converted = (
            np.log1p(np.expm1(clr(to_counts(block[:, in_order]) * unit)) / rest)
            for block in converted
        )
    offsets = np.where(columns >= 0, targets.offsets[columns], 0).astype(np.float32)
    values = spill_to_disk((block - offsets for block in converted), len(columns))
    if targets.counts is None and len(some):
        _check_against_values(
            values[some][:, columns >= 0], targets.values[some][:, columns[columns >= 0]], where
        )
    return Predictions(
        values,
        columns,
        values[:, [columns.tolist().index(column) for column in chosen]],
        scale != "unknown",
    )


def _refuse_lacking(antibody: str, names: list[str], where: str) -> None:
    likely = find_closest(antibody, names)
    raise StudyError(
        f"No one column of {where} is {antibody!r}. Closest first: {quote_all(likely, 15)}. If one is, say "
        f"so under [head], as in names = {{ {as_toml(likely[0])} = {as_toml(antibody)} }}."
    )


def _pull_of_the_rest(targets: Targets, columns: Array) -> float:
    """By what factor the antibodies that a head lacks move the usual cell's geometric mean."""
    if targets.counts is None or len(columns) == len(targets.names):
        return 1
    logs = np.ma.masked_invalid(
        np.log1p(targets.counts[subsample(np.arange(len(targets.counts)), CHECKED_CELLS)])
    )
    return float(np.exp((logs.mean(1) - logs[:, columns].mean(1)).mean()))


def _require_convertible(
    values: Array, names: list[str], can_convert: bool, scale: str, targets: Targets, where: str
) -> None:
    if not can_convert:
        raise StudyError(
            f"CLR needs the panel of {len(targets.names)} antibodies, but {where} have only {quote_all(names)}. "
            'Give them as CLR values within each cell, with scale = "clr" under [head]. '
            + OR_UNKNOWN
        )
    if (
        scale == "counts" and targets.counts is None and np.nanmin(values) < 0
    ):  # else their means were checked
        raise StudyError(
            f'Some of {where} are negative, so they are no counts. Set scale = "clr" if that is theirs.'
        )
    if scale != "counts" and targets.counts is None:
        raise StudyError(
            f'scale = "{scale}" needs measured counts. Put {where} on the scale of the measurements.'
        )


def _panel_columns(names: list[str], panel: list[str]) -> Array:
    """For each of a head's outputs, its column of the panel; -1 for none. Either name may be the more ornate."""
    columns = np.full(len(names), -1)
    reverse = [find_matches(name, panel) for name in names]
    for column, antibody in enumerate(panel):
        found = [place for place, of_name in enumerate(reverse) if of_name == [column]]
        found = (
            found if len(found) == 1 and antibody not in names else find_matches(antibody, names)
        )
        if len(found) == 1 and (columns[found[0]] < 0 or names[found[0]] == antibody):
            columns[found[0]] = column
    return columns


def _check_against_counts(
    predicted: Array, counts: Array, columns: Array, declared: str, where: str, can_convert: bool
) -> None:
    """A poor head still has each antibody's mean about right, so the means of several tell its scale.

    A mistake that passes here is reported as a loss by scale.
    """
    declared = "clr" if declared == "as_is" else declared
    off, errors, expected = {}, {}, {}
    for name, scale in SCALES.items():
        expected[name] = np.where(np.isnan(predicted), np.nan, scale.of_counts(counts)[:, columns])
        spread = _spread(expected[name])
        off[name] = _median(np.abs(_mean(predicted) - _mean(expected[name])) / spread)
        errors[name] = _median(_mean(np.abs(predicted - expected[name])) / spread)
    level = _median(
        _mean(predicted)
        / np.where(_mean(expected[declared]) > 0, _mean(expected[declared]), np.nan)
    )
    stretch = _median(np.nan_to_num(_spread(predicted)) / _spread(expected["z"]))
    if not stretch > 1 / CLR_FACTOR:  # a mean near 0 does not make z-scores of small values
        del off["z"]
    best = min(off, key=off.__getitem__)
    fits_another = (
        off[best] < min(off[declared] / 3, CLEARLY_OFF) and errors[best] < errors[declared]
    )
    is_narrow = len(columns) < FEWEST_TO_TELL
    # Counts spread so widely that logs in their place can be within a fraction of that spread.
    are_logs = level < 1 / FAR_FACTOR and best != declared and off[best] < CLEARLY_OFF / 3
    if are_logs or (fits_another and off[declared] > (FAR_OFF if is_narrow else CLEARLY_OFF)):
        can_be_read = best == "clr" or (can_convert and SCALES[best].to_counts)
        fix = (
            f'Set scale = "{best}" under [head].'
            if can_be_read
            else f"Convert them to CLR values within each cell. {OR_UNKNOWN}"
        )
        read_as, like = SCALES[declared].words, SCALES[best].words
        raise StudyError(
            f"The scales differ: {where} are read as {read_as}, but look like {like}. {fix}"
        )
    of_logs = FAR_FACTOR if is_narrow or declared == "log1p" else CLR_FACTOR
    allowed = DEPTH_FACTOR if declared == "counts" else of_logs
    if level < 1 / allowed or level > allowed:
        fix = 'Convert them to CLR values within each cell, with scale = "clr" under [head].'
        if can_convert and declared != "counts" and level > FAR_FACTOR:
            fix = 'If they are counts, set scale = "counts" under [head].'
        raise StudyError(
            f"The scales differ: {where} are read as {SCALES[declared].words}, but their mean is {level:.2g} times "
            f"the measured one. {fix} {OR_UNKNOWN}"
        )


def _check_against_values(predicted: Array, measured: Array, where: str) -> None:
    """Without counts. Shifting or rescaling both sides together changes nothing here."""
    measured = np.where(np.isnan(predicted), np.nan, measured)
    off = _median(np.abs(_mean(predicted) - _mean(measured)) / _spread(measured))
    stretch = _median(np.nan_to_num(_spread(predicted)) / _spread(measured))
    if stretch > FAR_FACTOR or off > FAR_OFF:
        raise StudyError(
            f"The scales differ: {where} have {stretch:.2g} times the spread of the measurements, and a mean that is "
            f"{off:.2g} standard deviations off. Put them on the scale of the measurements. {OR_UNKNOWN}"
        )


def _across_cells(counts: Array) -> Array:
    """Each antibody's geometric mean, as Seurat's CLR with margin 1 has it."""
    parts = list(blocks(np.arange(len(counts))))
    total = np.sum([np.nansum(np.log1p(counts[rows]), 0, np.float64) for rows in parts], 0)
    measured = np.sum([np.isfinite(counts[rows]).sum(0) for rows in parts], 0)
    return np.exp(total / np.where(measured > 0, measured, np.nan))


def _from_log(values: Array) -> Array:
    return np.expm1(np.maximum(values, 0))


def _mean(values: Array) -> Array:
    return np.ma.masked_invalid(values).mean(0).filled(np.nan)


def _spread(values: Array) -> Array:
    spread = np.ma.masked_invalid(values).std(0).filled(np.nan)
    return np.where(spread > 0, spread, np.nan)


def _median(values: Array) -> float:
    return float(np.median(values[np.isfinite(values)])) if np.isfinite(values).any() else np.nan


# Those without a way back, other than our own, can only be named.
SCALES = {
    "counts": Scale("counts", lambda counts: counts, lambda values: np.maximum(values, 0)),
    "clr": Scale("CLR values within each cell", clr),
    "log1p": Scale("log(1 + counts)", np.log1p, _from_log),
    "clr_across_cells": Scale(
        "CLR values across cells (Seurat's default)",
        lambda counts: np.log1p(counts / _across_cells(counts)),
        _from_log,
        _across_cells,
    ),
    "centred": Scale(
        "log counts less each cell's mean",
        lambda counts: np.log1p(counts) - _mean(np.log1p(counts).T)[:, None],
    ),
    "z": Scale(
        "z-scores", lambda counts: (clr(counts) - _mean(clr(counts))) / _spread(clr(counts))
    ),
    "unit": Scale(
        "CLR values scaled from 0 to 1",
        lambda counts: np.clip(clr(counts) / upper_bounds(clr(counts)), 0, 1),
    ),
}
