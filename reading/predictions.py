"""Reads the predictions of a model's head, and puts them on the scale of the measurements.

A *head* is the part of a model that predicts the targets, usually antibodies, from the embedding.
Its outputs may be counts, logs or centred log ratios (CLR), and the study declares which. On the
wrong scale even a perfect head would seem to lose information, so the declared scale is checked
against the measurements. Even a poor head has each antibody's mean about right, so the means of
several antibodies tell the scale. A mistake that passes these checks is later reported as a loss by
scale.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.scratch import spill_to_disk
from ..probes.arrays import Array, split_into_blocks, subsample
from ..probes.targets import compute_clr, compute_upper_bounds
from ..study.errors import StudyError, quote_all
from ..study.text import format_toml
from .cells import Predictions, Table, Targets
from .features import find_matches, sort_by_similarity
from .matrices import read_table
from .modalities import find_obsm
from .stores import Source, open_store

CHECKED_CELLS = 20_000
SHARE_NEEDED_FOR_CLR = 0.75  # of the panel, that a head must predict for its CLR to be computed
FEWEST_TO_TELL = 4  # antibodies; with fewer, a change of donors alone can move the means

# Limits on the bias: how many standard deviations the predicted mean is from the measured one, in
# the median antibody. A similar spread is no excuse for a bias, since log counts spread much as CLR
# values do.
CLEAR_BIAS = 0.3
GROSS_BIAS = 2

# Limits on the factor between the predicted and the measured means, or spreads.
CLR_FACTOR = 1 / 0.6  # whatever a head gets wrong, CLR fixes a panel's general level
GROSS_FACTOR = 4
SEQUENCING_FACTOR = 20  # a head may have learnt from antibodies sequenced far more or less deeply

OR_UNKNOWN = 'Or set scale = "unknown", and the head is not blamed for its scale.'


@dataclass(frozen=True)
class Scale:
    """A scale on which a head may predict antibodies. Its functions take (cells, antibodies)."""

    description: str
    from_counts: Callable[[Array], Array]  # takes measured counts to this scale

    # Takes predictions back to counts, if that can be done. Its result is in units, one for each
    # antibody, that `compute_units` finds from the measured counts.
    to_counts: Callable[[Array], Array] | None = None
    compute_units: Callable[[Any], Array | float] = lambda _: 1.0


def read_predictions(source: Source, key: str, rna_key: str | None, ids: Array) -> Table:
    """Reads a head's outputs from obsm in the order of `ids`, with NaN for a cell that has none."""
    with open_store(source) as store:
        node, rows = find_obsm(store, key, rna_key, ids)
        values, names = read_table(node, key, "antibodies")

    aligned_blocks = (
        np.where(block_rows[:, None] >= 0, values[block_rows], np.nan)
        for block_rows in split_into_blocks(rows)
    )
    return Table(spill_to_disk(aligned_blocks, values.shape[1]), names)


def convert_to_measured_scale(
    values: Array,
    names: list[str],
    scale: str,
    targets: Targets,
    chosen: Array,
    subject: str,
    checks_scale: bool = True,
) -> Predictions:
    """Matches a head's outputs to the targets, checks their declared `scale`, and converts them.

    `values` is (cells, outputs). Without `names`, the outputs must be the targets in their order.
    `chosen` lists the columns of the targets that the study names, all of which must be predicted.
    `subject` names the predictions in messages.
    """
    columns = _match_outputs(values.shape[1], names, targets, chosen, subject)
    is_matched = columns >= 0

    share_needed = 1 if targets.counts is None else SHARE_NEEDED_FOR_CLR
    can_convert = bool(is_matched.sum() >= share_needed * len(targets.names))

    is_scaled = scale != "unknown"
    sample = _sample_predicted_cells(values, CHECKED_CELLS if checks_scale and is_scaled else 0)
    if targets.counts is not None and len(sample):
        _check_against_counts(
            predicted=values[sample][:, np.flatnonzero(is_matched)],
            counts=targets.counts[sample],
            columns=columns[is_matched],
            scale=scale,
            subject=subject,
            can_convert=can_convert,
        )

    if scale in SCALES and SCALES[scale].to_counts:
        _require_convertible(values, names, can_convert, scale, targets, subject)

        # Only the outputs that match a target are kept, in the targets' order.
        outputs = np.flatnonzero(is_matched)
        outputs = outputs[np.argsort(columns[outputs])]
        columns = columns[outputs]
        value_blocks = _convert_to_clr(values, outputs, columns, SCALES[scale], targets)
    else:
        value_blocks = _read_in_blocks(values)

    offsets = np.where(columns >= 0, targets.offsets[columns], 0).astype(np.float32)
    converted = spill_to_disk((block - offsets for block in value_blocks), len(columns))
    if targets.counts is None and len(sample):
        _check_against_values(converted[sample], targets.values[sample], columns, subject)

    chosen_outputs = [columns.tolist().index(column) for column in chosen]
    return Predictions(converted, columns, converted[:, chosen_outputs], is_scaled)


def _read_in_blocks(values: Array) -> Iterator[Array]:
    return (values[rows] for rows in split_into_blocks(np.arange(len(values))))


def _sample_predicted_cells(values: Array, count: int) -> Array:
    masks = [np.isfinite(block).any(axis=1) for block in _read_in_blocks(values)]
    return subsample(np.flatnonzero(np.concatenate(masks)), count)


# Matching outputs to targets.


def _match_outputs(
    output_count: int, names: list[str], targets: Targets, chosen: Array, subject: str
) -> Array:
    """Gives each output's column among the targets, or -1. Stops if a chosen target has none."""
    if names:
        columns = _match_names(names, targets.names)
    elif output_count == len(targets.names):
        columns = np.arange(output_count)
    else:
        raise StudyError(
            f"Cannot tell the proteins in {subject}. Store it as a DataFrame with named columns."
        )

    unpredicted_columns = set(chosen.tolist()) - set(columns.tolist())
    if unpredicted_columns:
        antibody = targets.names[min(unpredicted_columns)]
        closest = sort_by_similarity(antibody, names)
        raise StudyError(
            f"No single column of {subject} is {antibody!r}. Closest first: "
            f"{quote_all(closest, 15)}. If one is, say so under [head], as in names = {{ "
            f"{format_toml(closest[0])} = {format_toml(antibody)} }}."
        )

    if (columns < 0).all():
        raise StudyError(
            f"No column of {subject} is named like one of the {targets.kind.plural}: "
            f"{quote_all(targets.names, 15)}. Rename them, or map them with head.names."
        )
    return columns


def _match_names(output_names: list[str], target_names: list[str]) -> Array:
    """Gives each output's position among the targets, or -1 if it has no single match.

    Either side may have the more decorated name, so matches are sought in both directions.
    """
    matches_by_output = [find_matches(name, target_names) for name in output_names]

    columns = np.full(len(output_names), -1)
    for column, target_name in enumerate(target_names):
        outputs = [
            output for output, matches in enumerate(matches_by_output) if matches == [column]
        ]
        if len(outputs) != 1 or target_name in output_names:
            outputs = find_matches(target_name, output_names)
        if len(outputs) != 1:
            continue

        # An output stays with the first target that it matched, unless a later one is exact.
        (output,) = outputs
        if columns[output] < 0 or output_names[output] == target_name:
            columns[output] = column
    return columns


# Converting.


def _require_convertible(
    values: Array, names: list[str], can_convert: bool, scale: str, targets: Targets, subject: str
) -> None:
    if not can_convert:
        raise StudyError(
            f"CLR needs the panel of {len(targets.names)} antibodies, but {subject} have only "
            f"{quote_all(names)}. Give them as CLR values within each cell, with "
            f'scale = "clr" under [head]. {OR_UNKNOWN}'
        )
    if targets.counts is not None:
        return  # the outputs' means were checked against the counts

    if scale != "counts":
        raise StudyError(
            f'scale = "{scale}" needs measured counts. '
            f"Put {subject} on the scale of the measurements."
        )
    if np.nanmin(values) < 0:
        raise StudyError(
            f'Some of {subject} are negative, so they are not counts. Set scale = "clr" if they '
            "are CLR values."
        )


def _convert_to_clr(
    values: Array, outputs: Array, columns: Array, scale: Scale, targets: Targets
) -> Iterator[Array]:
    """Yields blocks of some `outputs` as the CLR values that they would have in the whole panel.

    `columns` are the same outputs' positions among the targets.
    """
    assert scale.to_counts
    units = np.broadcast_to(scale.compute_units(targets.counts), len(targets.names))[columns]
    correction = _estimate_panel_correction(targets, columns)

    for block in _read_in_blocks(values):
        # CLR is log(1 + count / geometric mean), so the correction applies inside the log.
        partial_clr = compute_clr(scale.to_counts(block[:, outputs]) * units)
        yield np.log1p(np.expm1(partial_clr) / correction)


def _estimate_panel_correction(targets: Targets, columns: Array) -> float:
    """Estimates the factor by which unpredicted antibodies move a typical cell's geometric mean."""
    if targets.counts is None or len(columns) == len(targets.names):
        return 1

    sample = subsample(np.arange(len(targets.counts)), CHECKED_CELLS)
    logs = np.ma.masked_invalid(np.log1p(targets.counts[sample]))
    log_ratios = logs.mean(axis=1) - logs[:, columns].mean(axis=1)
    return float(np.exp(log_ratios.mean()))


# Checking the declared scale.


def _check_against_counts(
    predicted: Array, counts: Array, columns: Array, scale: str, subject: str, can_convert: bool
) -> None:
    """Stops if the predictions look like another scale, or are far too high or low for their own.

    `predicted` is (cells, outputs), `counts` has the same cells' whole panel, and `columns` says
    which antibody each output predicts.
    """
    declared = "clr" if scale == "as_is" else scale

    # What was measured, as it would be on each scale, wherever there is a prediction.
    measured = {}
    for name, candidate in SCALES.items():
        measured[name] = np.where(
            np.isnan(predicted), np.nan, candidate.from_counts(counts)[:, columns]
        )

    measured_means = _compute_means(measured[declared])
    positive_means = np.where(measured_means > 0, measured_means, np.nan)
    mean_ratio = _compute_median(_compute_means(predicted) / positive_means)
    has_few_antibodies = len(columns) < FEWEST_TO_TELL

    likelier = _find_likelier_scale(predicted, measured, declared, mean_ratio, has_few_antibodies)
    if likelier:
        if likelier == "clr" or (can_convert and SCALES[likelier].to_counts):
            fix = f'Set scale = "{likelier}" under [head].'
        else:
            fix = f"Convert them to CLR values within each cell. {OR_UNKNOWN}"
        raise StudyError(
            f"The scales differ: {subject} are read as {SCALES[declared].description}, "
            f"but look like {SCALES[likelier].description}. {fix}"
        )

    allowed_factor = _choose_allowed_factor(declared, has_few_antibodies)
    if mean_ratio < 1 / allowed_factor or mean_ratio > allowed_factor:
        if can_convert and declared != "counts" and mean_ratio > GROSS_FACTOR:
            fix = 'If they are counts, set scale = "counts" under [head].'
        else:
            fix = 'Convert them to CLR values within each cell, with scale = "clr" under [head].'
        raise StudyError(
            f"The scales differ: {subject} are read as {SCALES[declared].description}, but their "
            f"mean is {mean_ratio:.2g} times the measured one. {fix} {OR_UNKNOWN}"
        )


def _find_likelier_scale(
    predicted: Array,
    measured: dict[str, Array],
    declared: str,
    mean_ratio: float,
    has_few_antibodies: bool,
) -> str | None:
    """Names the scale, if any, that the predictions fit clearly better than the declared one."""
    biases = {name: _compute_bias(predicted, values) for name, values in measured.items()}

    # Small values have a mean near 0, but that does not make them z-scores without the spread too.
    has_unit_spread = _compute_spread_ratio(predicted, measured["z"]) > 1 / CLR_FACTOR
    if not has_unit_spread:
        del biases["z"]
    best = min(biases, key=lambda name: biases[name])

    # Counts spread so widely that logs, taken for counts, can be within a fraction of that spread.
    # They give themselves away by being far too small.
    are_far_too_small = mean_ratio < 1 / GROSS_FACTOR
    if are_far_too_small and best != declared and biases[best] < CLEAR_BIAS / 3:
        return best

    is_declared_biased = biases[declared] > (GROSS_BIAS if has_few_antibodies else CLEAR_BIAS)
    is_best_less_biased = biases[best] < min(biases[declared] / 3, CLEAR_BIAS)
    best_error = _compute_absolute_error(predicted, measured[best])
    declared_error = _compute_absolute_error(predicted, measured[declared])
    if is_declared_biased and is_best_less_biased and best_error < declared_error:
        return best
    return None


def _choose_allowed_factor(declared: str, has_few_antibodies: bool) -> float:
    """Gives the factor by which an honest head's mean may differ from the measured one."""
    if declared == "counts":
        return SEQUENCING_FACTOR
    if declared == "log1p" or has_few_antibodies:
        return GROSS_FACTOR
    return CLR_FACTOR


def _check_against_values(outputs: Array, targets: Array, columns: Array, subject: str) -> None:
    """Stops if predictions are far from measurements that are not counts, in mean or in spread.

    `columns` says which target each output predicts, or is -1. Shifting or rescaling both sides
    together changes nothing here.
    """
    is_matched = columns >= 0
    predicted = outputs[:, is_matched]
    measured = np.where(np.isnan(predicted), np.nan, targets[:, columns[is_matched]])

    bias = _compute_bias(predicted, measured)
    spread_ratio = _compute_spread_ratio(predicted, measured)
    if spread_ratio > GROSS_FACTOR or bias > GROSS_BIAS:
        raise StudyError(
            f"The scales differ: {subject} have {spread_ratio:.2g} times the spread of the "
            f"measurements, and a mean that is {bias:.2g} standard deviations off. "
            f"Put them on the scale of the measurements. {OR_UNKNOWN}"
        )


def _compute_bias(predicted: Array, measured: Array) -> float:
    """Gives the difference of the means, in measured standard deviations, of the median target."""
    differences = np.abs(_compute_means(predicted) - _compute_means(measured))
    return _compute_median(differences / _compute_spreads(measured))


def _compute_absolute_error(predicted: Array, measured: Array) -> float:
    """Gives the mean absolute error, in measured standard deviations, of the median target."""
    errors = _compute_means(np.abs(predicted - measured))
    return _compute_median(errors / _compute_spreads(measured))


def _compute_spread_ratio(predicted: Array, measured: Array) -> float:
    """Gives the predicted standard deviation over the measured one, of the median target."""
    predicted_spreads = np.nan_to_num(_compute_spreads(predicted))
    return _compute_median(predicted_spreads / _compute_spreads(measured))


def _compute_means(values: Array) -> Array:
    """Gives the mean of each column's finite values, or NaN if it has none."""
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


def _compute_spreads(values: Array) -> Array:
    """Gives the standard deviation of each column's finite values, or NaN if they do not vary."""
    spreads = np.ma.masked_invalid(values).std(axis=0).filled(np.nan)
    return np.where(spreads > 0, spreads, np.nan)


def _compute_median(values: Array) -> float:
    finite_values = values[np.isfinite(values)]
    return float(np.median(finite_values)) if len(finite_values) else np.nan


# The scales on which a head may predict.


def _compute_geometric_means(counts: Array) -> Array:
    """Gives each antibody's geometric mean over the cells, as Seurat's CLR with margin 1 has it."""
    log_sums = []
    measured_counts = []
    for block in _read_in_blocks(counts):
        log_sums.append(np.nansum(np.log1p(block), axis=0, dtype=np.float64))
        measured_counts.append(np.isfinite(block).sum(axis=0))

    log_totals = np.sum(log_sums, axis=0)
    cell_counts = np.sum(measured_counts, axis=0)
    return np.exp(log_totals / np.where(cell_counts > 0, cell_counts, np.nan))


def _compute_clr_across_cells(counts: Array) -> Array:
    return np.log1p(counts / _compute_geometric_means(counts))


def _compute_centred_logs(counts: Array) -> Array:
    logs = np.log1p(counts)
    cell_means = _compute_means(logs.T)
    return logs - cell_means[:, None]


def _compute_z_scores(counts: Array) -> Array:
    values = compute_clr(counts)
    return (values - _compute_means(values)) / _compute_spreads(values)


def _compute_bounded_clr(counts: Array) -> Array:
    values = compute_clr(counts)
    return np.clip(values / compute_upper_bounds(values), 0, 1)


def _clip_at_zero(values: Array) -> Array:
    return np.maximum(values, 0)


def _undo_log(values: Array) -> Array:
    return np.expm1(_clip_at_zero(values))


# "clr" is our own scale. The others without a way back to counts cannot be read, and are here only
# so that a message can say what the predictions look like.
SCALES = {
    "counts": Scale("counts", lambda counts: counts, to_counts=_clip_at_zero),
    "clr": Scale("CLR values within each cell", compute_clr),
    "log1p": Scale("log(1 + counts)", np.log1p, to_counts=_undo_log),
    "clr_across_cells": Scale(
        "CLR values across cells (Seurat's default)",
        _compute_clr_across_cells,
        to_counts=_undo_log,
        compute_units=_compute_geometric_means,
    ),
    "centred": Scale("log counts less each cell's mean", _compute_centred_logs),
    "z": Scale("z-scores", _compute_z_scores),
    "unit": Scale("CLR values scaled from 0 to 1", _compute_bounded_clr),
}
