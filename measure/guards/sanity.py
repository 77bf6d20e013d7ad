"""Checks on what the user hands us. Each stops a study that would else get a confident and wrong answer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...probes.arrays import Array, blocks, mark_usual_rows, subsample, unit_rows
from ...probes.components import find_variable_genes
from ...probes.feature_maps import (
    find_principal_axes,
    kernel_features,
    match_quantiles,
    reduce_columns,
    standardise,
)
from ...probes.readers import fit_ridge_model
from ...probes.sample import Sample, centre_within, orthonormal_basis
from ...reading.cells import Cells, Predictions, Targets
from ...study.errors import ModelError, StudyError, quote_all
from ..levels import read_dense

MOST_CELLS = 1500
FEWEST_CELLS = 60  # in fewer, nothing can be shown either way
COMPONENTS = 5
COLUMNS_AT_A_GLANCE = 200
FEWEST_FILLED = 10  # cells with one row
TELLING = 0.6  # a rank correlation
RUN = 40  # rows of the file
SURE_CORRELATION = (
    4.0  # standard errors; fewer are asked of under 400 cells, so as to spare a poor model
)
BELOW_NOISE = 0.5  # of the counting variance; an honest error is never under all of it
EXACT = 1e-3  # of the variance
BY_POSITION = "Give each row's cell id: in model.ids for a file, or as the index of a DataFrame."
FLAT = 0.25  # of the measured spread


class UninformativeError(ModelError):
    """An embedding or head says nothing of its cells: it is noise, or its rows are out of order."""


class CollapsedError(UninformativeError):
    """Most cells have one row."""


@dataclass(frozen=True)
class MeasuredSample:
    """Some cells as they were measured: their leading `components` of RNA and antibodies, and their `panel`."""

    rows: Array
    donors: Array
    donor_names: Array
    components: Array
    panel: Targets
    noise: Array | None


def sample_measurements(cells: Cells, rows: Array) -> MeasuredSample:
    rna, targets = cells.rna, cells.targets
    rows = subsample(rows, MOST_CELLS)
    names, donors = np.unique(cells.donors[rows], return_inverse=True)
    counts = None if targets.counts is None else targets.counts[rows]
    panel = Targets(targets.names, targets.values[rows], counts, targets.kind, targets.offsets)
    tables = [standardise(_filled(panel.values))] if panel.names else []
    tables += (
        [] if rna.is_empty else [read_dense(rna.logs, rows, find_variable_genes(rna.logs, rows)[0])]
    )
    tables = [centre_within(table, donors) for table in tables]
    components = np.hstack([table @ find_principal_axes(table, COMPONENTS) for table in tables])
    return MeasuredSample(rows, donors, names, components, panel, targets.noise(rows))


def check_depths(depths: dict[str, Array], rows: Array, ids: Array) -> None:
    for name, values in depths.items():
        check_embedding(name, values, rows, ids)


def check_embedding(name: str, values: Array, rows: Array, ids: Array) -> None:
    """A broken embedding would read as a loss in the encoder."""
    broken = np.concatenate([part[~np.isfinite(values[part]).all(1)] for part in blocks(rows)])
    if len(broken):
        raise StudyError(
            f"The embedding {name!r} is missing, NaN or infinite for {len(broken):,} cells, such as "
            f"{quote_all(ids[broken[:3]])}. Embed every cell under its own id, or take those out of the data."
        )
    if np.mean(mark_usual_rows(values[rows[:: len(rows) // 500 + 1]])) > 0.5:
        raise CollapsedError(
            f"The embedding {name!r} has collapsed: most cells have one row. Check how it was saved."
        )


def is_constant(values: Array) -> bool:
    some = values[:: len(values) // 2000 + 1]
    some = some[np.isfinite(some).all(1)]
    return bool(len(some) and mark_usual_rows(some).all())


def check_filled(name: str, values: Array, rows: Array, ids: Array) -> None:
    """Where all other cells have rows of their own, a row of zeros or one that many share stands for none."""
    weights = np.random.default_rng(0).uniform(1, 2, values.shape[1])
    marks = np.concatenate([(values[part] * weights).sum(1) for part in blocks(rows)])
    _, kinds, counts = np.unique(marks, return_inverse=True, return_counts=True)
    is_filler = (marks == 0) | (counts[kinds] >= max(FEWEST_FILLED, len(rows) / 1000))
    is_sparse = (values[subsample(rows[marks != 0], MOST_CELLS)] == 0).mean(0).prod() * len(
        rows
    ) > 0.01
    if (
        is_filler.any()
        and not is_sparse
        and len(np.unique(marks[is_filler])) <= 2
        and (counts == 1).mean() > 0.9
    ):
        raise StudyError(
            f"The embedding {name!r} is missing for {is_filler.sum():,} cells, such as "
            f"{quote_all(ids[rows[is_filler][:3]])}: their rows are all 0 or all the same. "
            "Embed every cell under its own id, or take those out of the data."
        )


def check_stored(
    name: str, values: Array, rows: Array, ids: Array, seen: MeasuredSample, is_by_position: bool
) -> None:
    """An embedding from elsewhere may also be of other cells, or be the answer itself."""
    check_embedding(name, values, rows, ids)
    check_filled(name, values, rows, ids)
    table, batches = np.asarray(values[seen.rows], np.float32), seen.donors
    if is_by_position:
        # Rows sorted one way and cells sorted another agree in the large, but not within a short run of the file.
        runs = np.argsort(np.argsort(seen.rows)) // RUN
        batches = np.unique(np.c_[batches, runs], axis=0, return_inverse=True)[1].ravel()
    if where := _where_silent(table, seen.components, batches, seen):
        fix = BY_POSITION if is_by_position else "Store each cell's row under its own id."
        raise UninformativeError(
            f"Within {where}, the embedding {name!r} says nothing of its cells' RNA or antibodies. "
            f"Unless it is all but noise, its rows are in another order than the cells. {fix}"
        )
    if seen.panel.kind.may_come_from_rna:
        return
    if leaked := _held_exactly(table, seen):
        raise StudyError(
            f"The embedding {name!r} gives the measured {quote_all(leaked, 4)} more exactly than counting allows, so it "
            "was made from the antibodies. Embed the cells from their RNA alone."
        )
    if _is_made_of_the_panel(table, seen.panel):
        raise StudyError(
            f"The embedding {name!r} is, at least in part, a function of the measured panel, so it was made from the "
            "antibodies. Embed the cells from their RNA alone."
        )


def _is_made_of_the_panel(table: Array, panel: Targets) -> bool:
    """Whether the antibodies give a direction of the table all but exactly. Cell types leave a hundredth or more."""
    features = _filled(
        panel.values if panel.counts is None else np.c_[panel.values, np.log1p(panel.counts)]
    )
    one_batch = np.zeros(len(table), int)
    columns = centre_within(standardise(table), one_batch)
    # Among many directions one would be well predicted by chance, so those of a wide table are its columns.
    is_narrow = 8 * table.shape[1] <= len(table)
    columns = (
        orthonormal_basis(columns, one_batch)
        if is_narrow
        else unit_rows(columns[:, columns.any(0)].T).T
    )
    predicted, cells = predict_leave_one_out(standardise(features), columns, one_batch)
    if not (len(cells) and columns.size):
        return False
    errors = predicted - columns
    left = np.linalg.eigvalsh(errors.T @ errors) if is_narrow else np.square(errors).sum(0)
    return bool(left.min() < 2 * EXACT)


def check_head(where: str, predictions: Predictions, seen: MeasuredSample) -> None:
    """`seen` holds test cells, for which the head must have been blind."""
    predicted, columns = predictions.panel[seen.rows], predictions.columns
    known = np.flatnonzero((columns >= 0) & np.isfinite(predicted).all(0))
    predicted, columns = predicted[:, known], columns[known]
    measured = seen.panel.values[:, columns]
    if (
        len(known) and not predictions.is_scaled
    ):  # a head that has seen the answers is told by its order of the cells
        predicted = np.transpose(list(map(match_quantiles, predicted.T, _filled(measured).T)))
    if not seen.panel.kind.may_come_from_rna and (
        leaked := _too_exact(np.square(predicted - measured), columns, seen)
    ):
        raise StudyError(
            f"{where[0].upper()}{where[1:]} match the measured {quote_all(leaked, 4)} more closely than counting noise "
            "allows, so the head has seen these cells' antibodies. Give predictions for cells that it was not "
            "trained on, and name those under [split], or predict each cell from a fit that left it out."
        )
    ours, theirs = (centre_within(_filled(table), seen.donors) for table in (measured, predicted))
    # A head that says the same of all cells, or only noise, is poor but honest. Shuffled rows look like real cells.
    go_together = _kinship(theirs, seen.donors) >= 0.25 * _kinship(ours, seen.donors)
    looks_real = (theirs.std(0) > FLAT * ours.std(0)).any() and go_together
    telling = np.c_[seen.components, _filled(measured)[:, :10]]
    if looks_real and (donors := _where_silent(predicted, telling, seen.donors, seen)):
        raise UninformativeError(
            f"Within {donors}, {where} say nothing of their cells' RNA or antibodies. "
            "Their rows are probably in another order than the cells. Store each cell's row under its own id."
        )


def _filled(values: Array) -> Array:
    return np.where(np.isnan(values), np.ma.masked_invalid(values).mean(0).filled(0), values)


def _kinship(table: Array, batches: Array) -> float:
    """The mean squared correlation between two columns, less what chance gives: in a wide panel that is much of it."""
    unit = table / np.maximum(np.linalg.norm(table, axis=0), 1e-30)
    squares = np.square(unit.T @ unit)[np.triu_indices(table.shape[1], 1)]
    return (
        float(squares.mean() - 1 / max(len(table) - len(np.unique(batches)), 1))
        if len(squares)
        else 0.0
    )


def predict_leave_one_out(features: Array, targets: Array, batches: Array) -> tuple[Array, Array]:
    """Each cell's prediction from the others, less its batch's mean; and the cells that have one."""
    sample = Sample.from_all_cells(batches)
    if len(sample.test) < FEWEST_CELLS:
        return np.empty((0, targets.shape[1])), sample.test[:0]
    return fit_ridge_model(reduce_columns(features), targets.astype(np.float64), sample).cells[
        sample.test
    ], sample.test


def _where_silent(table: Array, targets: Array, batches: Array, seen: MeasuredSample) -> str:
    """In words: all donors, or some while the table tells much of another whose cells vary no more."""
    if _says_nothing(table, targets, batches):
        return "a donor or batch"
    silent, most, spreads = [], 0.0, centre_within(targets, batches).var(0)
    for donor, name in enumerate(seen.donor_names.tolist() if len(seen.donor_names) > 1 else ()):
        is_theirs = seen.donors == donor
        ours = table[is_theirs], targets[is_theirs], batches[is_theirs]
        if (
            is_theirs.sum() >= FEWEST_CELLS
            and np.median(centre_within(ours[1], ours[2]).var(0) - spreads / 3) > 0
        ):
            most = max(most, _correlation(standardise(ours[0]), ours[1], ours[2])[0])
            silent += [name] if _says_nothing(*ours) else []
    return f"the donor or batch {quote_all(silent)}" if silent and most > TELLING else ""


def _says_nothing(table: Array, targets: Array, batches: Array) -> bool:
    for features in _read_in_turn(table):
        best, cells = _correlation(features, targets, batches)
        if not cells or best * np.sqrt(cells) > min(SURE_CORRELATION, np.sqrt(cells) / 5):
            return False
    return True


def _read_in_turn(table: Array) -> Iterator[Array]:
    """Gives ever more costly features of a table. Nearly every real one says something in the first."""
    if table.shape[1] > 2 * COLUMNS_AT_A_GLANCE:
        yield standardise(table[:, subsample(np.arange(table.shape[1]), COLUMNS_AT_A_GLANCE)])
    features = standardise(table)
    yield features
    yield kernel_features(features, 1)


def _correlation(features: Array, targets: Array, batches: Array) -> tuple[float, int]:
    """The highest between a target and its prediction from the other cells; and how many cells have one."""
    predicted, cells = predict_leave_one_out(features, targets, batches)
    if not len(cells):
        return 0, 0
    # Among cells that share a row, leaving out a high one lowers its prediction, and ranks would see only that.
    is_discrete = len(np.unique(features.sum(1))) < len(features) / 10
    scaled = standardise if is_discrete else _ranks
    ours, theirs = (scaled(centre_within(of, batches[cells])) for of in (targets[cells], predicted))
    return float((ours * theirs).mean(0).max()), len(cells)


def _ranks(table: Array) -> Array:
    """Standardised. A few odd cells cannot make a correlation of these."""
    ranks = standardise(table.argsort(0).argsort(0).astype(np.float32))
    return ranks * (np.ptp(table, axis=0) > 0)


def _held_exactly(table: Array, seen: MeasuredSample) -> list[str]:
    panel, features, one_batch = seen.panel, standardise(table), np.zeros(len(table), int)
    columns = np.flatnonzero(np.isfinite(panel.values).all(0))
    scales = (
        [panel.values]
        if panel.counts is None
        else [panel.values, panel.counts, np.log1p(panel.counts)]
    )
    measured = centre_within(np.hstack([values[:, columns] for values in scales]), one_batch)
    predicted, cells = predict_leave_one_out(features, measured, one_batch)
    if not len(cells) or not len(columns):
        return []
    errors = np.split(np.square(predicted - measured), len(scales), axis=1)
    shares = np.hstack(errors).mean(0) / np.where(measured.var(0) > 0, measured.var(0), np.nan)
    exact = columns[(shares.reshape(len(scales), -1) < EXACT / 10).any(0)]
    return list(
        dict.fromkeys(
            [*_too_exact(errors[0], columns, seen), *(panel.names[column] for column in exact)]
        )
    )


def _too_exact(squared_errors: Array, columns: Array, seen: MeasuredSample) -> list[str]:
    """The antibodies that are predicted better than their own counts repeat; without counts, all but exactly."""
    found = []
    for errors, column in zip(squared_errors.T, columns, strict=True):
        values = seen.panel.values[:, column]
        is_known = np.isfinite(errors + values)
        if is_known.sum() < FEWEST_CELLS:
            continue
        least = EXACT * values[is_known].var()
        if seen.noise is not None and seen.panel.counts is not None:
            # Splitting counts says little of an antibody that is mostly 0.
            is_counted = np.median(seen.panel.counts[is_known, column]) >= 1
            least = BELOW_NOISE * seen.noise[is_known, column].mean() if is_counted else least
        if errors[is_known].mean() < least:
            found.append(seen.panel.names[column])
    return found
