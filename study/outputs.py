"""What a model computed elsewhere: embeddings and a head's predictions, aligned to the cells."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..probes.arrays import Array, blocks
from ..probes.targets import clr
from .errors import StudyError, listed
from .joins import rows_for
from .limits import check_size
from .modalities import find_obsm, read_table
from .names import match_antibody, matches
from .stores import is_group, open_store
from .tables import read_rows

SCALE_TOLERANCE = 4


def read_embedding(
    path: Path, key: str | None, rna_key: str | None, ids: Array, ids_path: Path | None
) -> Iterator[Array]:
    """Blocks of rows, from `obsm[key]` of a data file or else from an .npy file. NaN where a cell has none."""
    if key:
        with open_store(path) as store:
            node, rows = find_obsm(store, key, rna_key, ids)
            in_order = not is_group(node) and np.array_equal(rows, np.arange(node.shape[0]))
            yield from _blocks(node if in_order else read_table(node, "embedding columns")[0], rows, key)
        return
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise StudyError(f"{path} is not an array of numbers ({error}). Save it with numpy.save.") from None
    own = _read_ids(ids_path, ids, len(values)) if ids_path else ids
    if len(values) != len(own):
        raise StudyError(f"{path} has {len(values):,} rows for {len(own):,} cells. List their ids in model.ids.")
    yield from _blocks(values, rows_for(ids, own, str(ids_path)), path)


def _read_ids(path: Path, ids: Array, count: int) -> list[str]:
    known = set(ids.tolist())
    rows, column = read_rows(path, known, "cell ids")
    own = [row[column] for row in rows if column < len(row)]
    # Rows beyond the array's can only be a title or a header.
    above = max(len(own) - count, 0)
    return own if known.intersection(own[:above]) else own[above:]


def _blocks(values: Any, rows: Array, name: object) -> Iterator[Array]:
    if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.shape[1]:
        raise StudyError(f"{name} must be numbers, cells by columns; it is {values.dtype} {values.shape}.")
    check_size(values.shape[1], "embedding columns", name)
    for part in blocks(rows):
        taken = values[part] if isinstance(values, np.ndarray) else values[int(part[0]) : int(part[-1]) + 1]
        yield np.where(part[:, None] >= 0, np.asarray(taken, np.float32), np.float32(np.nan))


def read_predictions(path: Path, key: str, rna_key: str | None, is_counts: bool, cells: Any) -> dict[str, Any]:
    """A head's `outputs` on the scored scale, and the columns `chosen` among them for the study's proteins."""
    with open_store(path) as store:
        node, rows = find_obsm(store, key, rna_key, cells["ids"])
        values, names = read_table(node, "antibodies")
    values = np.where(rows[:, None] >= 0, values[rows], np.float32(np.nan))
    panel, where = cells["antibodies"], f"the predictions obsm[{key!r}]"
    if not names and values.shape[1] != len(panel):
        raise StudyError(f"Cannot tell the proteins in {where}. Store it as a DataFrame with named columns.")
    names = names or panel

    def column_of(antibody: str) -> int:
        # The panel's name may be the more ornate one, or the table's.
        reverse = [place for place, name in enumerate(names) if matches(name, panel) == [panel.index(antibody)]]
        is_clear = len(reverse) == 1 and antibody not in names
        return reverse[0] if is_clear else match_antibody(antibody, names, (), where)

    if not is_counts:
        chosen = np.array([column_of(panel[column]) for column in cells["chosen"]])
        _check_scale(values[:, chosen], cells["values"][:, cells["chosen"]], where, "counts")
        return {"outputs": values, "chosen": chosen}
    fix = 'If they are CLR values, set scale = "clr" under [head].'
    if len(names) < len(panel):
        raise StudyError(f"CLR needs all {len(panel)} antibodies, but {where} have {listed(names)}. {fix}")
    if (values < 0).any():
        raise StudyError(f"{where.capitalize()} are read as counts, but some are negative. {fix}")
    values = values[:, [column_of(antibody) for antibody in panel]]
    if cells["counts"] is not None:
        _check_scale(values, cells["counts"], where, "clr")
    return {"outputs": clr(values), "chosen": cells["chosen"]}


def _check_scale(predicted: Array, measured: Array, where: str, other: str) -> None:
    """Predictions on another scale would all sit at a clip, and read as a loss in the head."""
    known = np.isfinite(predicted + measured)
    ours, theirs = (np.abs(values[known]).mean() if known.any() else 0 for values in (measured, predicted))
    if theirs > SCALE_TOLERANCE * ours or (other == "clr" and theirs < ours / SCALE_TOLERANCE):
        raise StudyError(
            f"The mean of {where} is {theirs:.3g}, against {ours:.3g} in the measurements, so their scales "
            f'differ. Set scale = "{other}" under [head] if that is theirs, or convert them.'
        )
