"""Several models on the same cells, measured on pairs that favour none: the look-alikes of any of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.cells import Predictions, Selection
from ..engine.inputs import Input
from ..engine.jobs import Job
from ..inputs.inputs import Inputs, learns_proteins
from ..probes.arrays import Array
from ..study.errors import StudyError
from ..study.schema import Study
from . import jobs
from .contrasts import Contrast, of_groups, of_mixed_labels
from .jobs import Pooled

MAY_DIFFER = ("thresholds", "label")


class NotComparableError(StudyError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The studies are not comparable: they differ in their {what}. Only [model] and [head] may differ."
        )


class ComparedModels:
    """The first study's cells, seed and thresholds stand for all."""

    def __init__(self, studies: Sequence[Study], in_memory: Any = None) -> None:
        first, asked = studies[0], studies[0].question()
        for other in studies[1:]:
            if differing := [
                name for name, now in other.question().items() if asked[name] != now and name not in MAY_DIFFER
            ]:
                raise NotComparableError(", ".join(differing))
        alike = [study.model_copy(update={"seed": first.seed, "proteins": first.proteins}) for study in studies]
        has_one_split = any(map(learns_proteins, studies))
        self.models = [Inputs(study, in_memory, has_one_split=has_one_split) for study in alike]
        self.first = self.models[0]
        self._rows = [_rows_in(model, self.first) for model in self.models]
        for model in self.models:  # one in memory at a time
            model.check_depths()
        self._paired_on = [self._in_order(model.pairing_embedding, number) for number, model in enumerate(self.models)]

    def of_groups(self) -> Contrast:
        return of_groups(self.first, self._paired_on)

    def of_mixed_labels(self) -> list[Contrast]:
        return of_mixed_labels(self.first, self._paired_on)

    def pooled(
        self, pair: Contrast, selections: list[Selection], columns: Array, weights: Array, only_z: bool = False
    ) -> Job[list[list[Pooled | None]]]:
        data = self.first.data
        models = [
            {
                depth: self._in_order(model.embeddings.at(depth), number).later
                for depth in ([model.z] if only_z else model.depths)
            }
            for number, model in enumerate(self.models)
        ]
        heads = [head and head.later for head in map(self._head, range(len(self.models)))]
        cells, targets, rna = data.cells.later, data.targets.later, data.rna.later
        return Job(
            "Reading each model",
            jobs.pool_models,
            pair.sample.later,
            cells,
            selections,
            targets,
            columns,
            weights,
            rna,
            models,
            heads,
        )

    def _in_order(self, values: Input[Array], model: int) -> Input[Array]:
        rows = self._rows[model]
        return values if rows is None else Job("Ordering cells", jobs.in_order, values.later, rows)

    def _head(self, number: int) -> Input[Predictions] | None:
        model, rows, ours = self.models[number], self._rows[number], self.first.panel
        if not model.predictions or (rows is None and model.panel == ours):
            return model.predictions
        columns = np.array([ours.index(name) if name in ours else -1 for name in model.panel])
        rows = np.arange(len(model.cells)) if rows is None else rows
        return Job("Ordering cells", jobs.predictions_in_order, model.predictions.later, rows, columns)


def _rows_in(model: Inputs, first: Inputs) -> Array | None:
    """The row in `model`'s data of each of the first's cells; None where they are the same."""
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
    rows = np.full(len(first.cells), -1)
    rows[ours] = theirs
    return None if len(first.cells) == len(model.cells) and np.array_equal(ours, theirs) else rows


def _measured(inputs: Inputs) -> Array:
    return inputs.proteins.result.values if inputs.study.proteins else inputs.data.targets.result.values
