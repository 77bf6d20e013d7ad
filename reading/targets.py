"""Targets that are not antibodies: numeric columns of the cells' annotations, or of a table in obsm."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..probes.arrays import Array
from ..study.errors import StudyError
from ..study.text import as_numbers

YES_OR_NO = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def numeric_columns(columns: Mapping[str, Array], names: list[str], are_named: bool) -> dict[str, Array]:
    """Those of the columns of text that hold numbers, or yes and no. All must, if the study named them."""
    found = {}
    for name in names:
        codes, texts = pd.factorize(columns[name])
        texts = [YES_OR_NO.get(text.lower(), text) for text in map(str, texts)]
        try:
            numbers = as_numbers(texts, lambda _, name=name: f"A value of the target {name!r}")
        except StudyError:
            if are_named:
                raise
        else:
            found[name] = np.array(numbers, np.float32)[codes]
    return found
