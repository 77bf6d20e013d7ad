"""Whether several models' figures may be compared."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..inputs.inputs import Inputs, learns_proteins
from ..probes.arrays import Array
from ..study.errors import StudyError
from ..study.schema import Study, differences

MAY_DIFFER = ("thresholds", "label")


class NotComparableError(StudyError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The studies are not comparable: they differ in their {what}. Only [model] and [head] may differ."
        )


def comparable(studies: Mapping[str, Study], in_memory: Any = None, needs_question: bool = False) -> list[Inputs]:
    """Each study's inputs, if all ask the same of the same cells. The first's seed and thresholds stand for all."""
    first, *others = studies.values()
    for other in others:
        if differing := [name for name in differences(first.question(), other.question()) if name not in MAY_DIFFER]:
            raise NotComparableError(", ".join(differing))
    shared = {"seed": first.seed, "proteins": first.proteins, "thresholds": first.thresholds}
    has_one_split = any(map(learns_proteins, studies.values()))
    models = []
    for name, study in studies.items():
        with _naming(name):
            asked = study.model_copy(update=shared)
            models.append(Inputs(asked, in_memory, has_one_split=has_one_split, needs_question=needs_question))
    for model in models[1:]:
        _require_same_cells(model, models[0])
    for name, model in zip(studies, models, strict=True):
        with _naming(name):
            model.check_depths()
    return models


@contextmanager
def _naming(model: str) -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        if re.search("embedding|predict|model|head", str(error)):  # else it is of the data or the question
            error.args = (f"With the model {model!r}: {error}",)
        raise


def _require_same_cells(model: Inputs, first: Inputs) -> None:
    ours, theirs = first.data.by_id(first.used), model.data.by_id(model.used)
    if not np.array_equal(first.cells.ids[ours], model.cells.ids[theirs]):
        raise NotComparableError("cells")
    if not np.array_equal(first.cells.labels[ours], model.cells.labels[theirs]):
        raise NotComparableError("labels")
    roles = [inputs.data.dataset.read("splits", "roles") for inputs in (first, model)]
    if not np.array_equal(roles[0][:, ours], roles[1][:, theirs]):
        raise NotComparableError("splits")
    measured = _measured(first)[ours], _measured(model)[theirs]
    if measured[0].shape != measured[1].shape or not np.allclose(*measured, rtol=1e-4, atol=1e-5, equal_nan=True):
        raise NotComparableError("measurements")


def _measured(inputs: Inputs) -> Array:
    return inputs.proteins.result.values if inputs.study.proteins else inputs.data.targets.result.values
