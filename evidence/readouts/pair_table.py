"""The table pairs.csv: each look-alike pair's cells, with its measured and predicted gaps."""

from typing import Any

import numpy as np

from .figures import Resampling
from .names import Readout
from .steps.values import stack_predictions


def tabulate_pairs(resampling: Resampling, readouts: list[Readout]) -> dict[str, list[Any]]:
    """Gives the columns of pairs.csv, which has a row for each pair of each pair set.

    A gap is the first cell's value less the second's, on the [0, 1] scale on which it is scored.
    """
    fitting = resampling.fitting
    fold_pairs = resampling.fold_pairs
    cells = resampling.inputs.cells

    pair_lists = [fold_pairs.get_pairs(selection) for selection in fold_pairs.selections.values()]
    pair_counts = [len(pair_list.rows) for pair_list in pair_lists]
    first, second = np.concatenate([pair_list.rows for pair_list in pair_lists]).T

    table = {"pair_set": np.repeat(list(fold_pairs.selections), pair_counts)}
    annotations_by_suffix = {"": cells.ids, "_label": cells.labels, "_donor": cells.donors}
    for suffix, annotation in annotations_by_suffix.items():
        table[f"first{suffix}"] = annotation[first]
        table[f"second{suffix}"] = annotation[second]
    table["fold"] = np.concatenate([pair_list.folds for pair_list in pair_lists])

    fitting.prepare(readouts)
    values_by_source = {"measured": resampling.inputs.get_measured()}
    for readout in readouts:
        fits = fitting.get_fits(readout)
        values_by_source[readout.name] = stack_predictions(fits, len(cells)).mean(axis=0)

    for column, protein in enumerate(resampling.study.proteins):
        for source, values in values_by_source.items():
            table[f"{source}_gap_{protein}"] = values[first, column] - values[second, column]
    return {name: values.tolist() for name, values in table.items()}
