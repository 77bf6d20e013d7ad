"""Decides which checks a model's outputs need, and runs them before anything is measured.

A model gives an embedding at each of its depths, or layers, and the last of those is called z. It
may also have a head, which predicts proteins from z, or it may be only a neighbour graph.

A model that we run ourselves needs few checks. A stored embedding was made elsewhere and needs
many more, as it may be out of order or may have been made from the answers. Most of the checks are
in `sanity.py`, and they are run through a `Runner`, which caches them.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from ...encoders.encoding import EncodingModel
from ...encoders.model import Model, Outputs
from ...engine.runner import Call, Runner
from ...probes.arrays import Array
from ...probes.graphs import NeighbourGraph
from ...reading.cells import Cells, Predictions, Table
from ...reading.read import run_reader
from ...study.errors import StudyError, quote_all
from ...study.schema import Head
from ..levels import Embeddings, get_components
from ..question.question import Question
from . import sanity
from .measured_sample import MeasuredSample, sample_measurements

MOST_WITHOUT_EDGES = 0.01  # the share of a graph's cells that pruning may have left alone


@dataclass(frozen=True)
class ModelChecks:
    """Reads and checks embeddings and heads, for one question about some cells."""

    cells: Cells
    question: Question
    head_settings: Head  # the study's [head] section
    runner: Runner

    @property
    def head_scale(self) -> str:
        """The scale that predictions are taken to be on, such as "counts" or "clr"."""
        return self.head_settings.scale or self.cells.targets.kind.head_scale

    def has_head(self, model: Model) -> bool:
        """Says whether there are predictions to judge: the study's, or else the model's own."""
        if self.head_settings.predictions:
            return True
        return model.has_head and self.question.kind.is_measured

    def check_outputs(
        self, outputs: Outputs, model: Model, head: Predictions | None, may_be_control: bool
    ) -> Embeddings:
        """Checks what a model has computed, and gives the embeddings and the head to measure.

        A `head` that the study gives replaces the model's own. With `may_be_control`, an embedding
        that says nothing of its cells is no error, as it may be a negative control such as random
        numbers. Only its last depth is then kept, with the reason why it would have been refused.
        """
        constant_depths = _find_constant_depths(outputs, model)
        depths = dict(outputs.depths)
        for depth in constant_depths:
            del depths[depth]

        try:
            self._check_depths(depths, model)
        except sanity.UninformativeError as error:
            if not may_be_control:
                raise
            z, embedding = depths.popitem()
            return Embeddings({z: embedding}, negative_control=str(error))

        if head is None:
            head = self._read_own_head(outputs, model)
        return Embeddings(depths, head, model.tokenise(), constant_depths)

    def check_graph(self, graph: NeighbourGraph, head: Predictions | None) -> None:
        """Requires that a neighbour graph comes without a head, and joins nearly all test cells."""
        if head:
            raise StudyError(
                "A head is compared with its embedding, and a neighbour graph has none. Leave "
                "the head out."
            )

        test_rows = self.question.layout.test_rows
        is_a_neighbour = np.isin(test_rows, graph.listed)
        is_isolated = ~is_a_neighbour & (graph.degrees[test_rows] == 0)
        if is_isolated.mean() > MOST_WITHOUT_EDGES:
            example_ids = self.cells.ids[test_rows[is_isolated][:3]]
            raise StudyError(
                f"The graph has no neighbours for {is_isolated.sum():,} cells, such as "
                f"{quote_all(example_ids)}. Compute it on all the cells, or leave those out."
            )

    def read_study_head(self, model: Model) -> Predictions | None:
        """Reads and checks the predictions that the study names, or gives None if it names none."""
        if self.head_settings.scale and not self.has_head(model):
            raise StudyError(
                "head.scale describes predictions, which are not given. "
                "Name them in head.predictions."
            )
        key = self.head_settings.predictions
        if not key:
            return None

        source = model.inputs.source
        if key in source.in_memory:
            description = "the predictions"
        else:
            description = f"the predictions obsm[{key!r}]"

        table = source.read_head(key, self.cells.ids)
        head = self.rescale_head(table, description, self.head_scale, checks_scale=True)
        self.check_head(head, description)
        return head

    def rescale_head(
        self, table: Table, description: str, scale: str, checks_scale: bool
    ) -> Predictions:
        """Converts a table of predictions from its `scale` to that of the measurements.

        If its columns have no names, they are the proteins that the study names, or else the whole
        panel. With `checks_scale`, predictions that seem to be on another scale are refused. The
        `description` names the table in any message.
        """
        question = self.question
        named_columns = (
            question.target_columns if question.has_named_targets else question.target_columns[:0]
        )

        names = [self.head_settings.names.get(name, name) for name in table.names]
        if not names and table.values.shape[1] == len(named_columns):
            names = [question.targets.names[column] for column in named_columns]

        return self.runner.run(
            "Reading predictions",
            run_reader,
            "predictions:convert_to_measured_scale",
            table.values,
            names,
            scale,
            question.targets,
            named_columns,
            description,
            checks_scale,
        )

    def check_head(self, head: Predictions, description: str) -> None:
        """Requires a prediction for every test cell, neither too exact nor out of order."""
        test_rows = self.question.layout.test_rows
        has_named_proteins = head.chosen.shape[1] > 0
        if has_named_proteins:
            is_predicted = np.isfinite(head.chosen[test_rows]).all(axis=1)
        else:
            is_predicted = np.isfinite(head.panel[test_rows]).any(axis=1)

        missing_rows = test_rows[~is_predicted]
        if len(missing_rows):
            raise StudyError(
                f"head.predictions has no value for {len(missing_rows):,} test cells, such as "
                f"{quote_all(self.cells.ids[missing_rows[:3]])}. Predict every test cell."
            )

        if self.question.kind.are_labels:
            # The head is a classifier, and one for two groups knows nothing of other cells.
            test_rows = test_rows[self.question.groups[test_rows] >= 0]
        sample = self._sample_measurements(test_rows)
        self.runner.run("Checking the head", sanity.check_head, description, head, sample)

    def read_other_embedding(self, name: str, model: Model) -> Array:
        """Reads and checks an embedding that is not the model's, by its key in `obsm`.

        The name "pca" gives our own principal components of the RNA.
        """
        if name == "pca":
            if not self.cells.has_rna:
                raise StudyError(
                    "pairs.embedding needs principal components, and the data has no RNA matrix."
                )
            return get_components(self.cells.rna, self.question.layout, self.runner)

        values = model.read_other_embedding(name)
        self.runner.map([self._plan_stored_check(name, values, is_by_position=False)])
        return values

    def _read_own_head(self, outputs: Outputs, model: Model) -> Predictions | None:
        """Rescales and checks the model's own predictions, if it has any for measured targets."""
        if outputs.predicted is None or not self.question.kind.is_measured:
            return None

        # The scale of an encoder's predictions is declared by the user, who may be wrong. A model
        # that we fit or load ourselves, such as totalVI, states its own.
        is_scale_declared = isinstance(model, EncodingModel)
        if is_scale_declared:
            scale = self.head_scale
        else:
            scale = outputs.scale or "counts"

        table = Table(outputs.predicted, [str(protein) for protein in outputs.proteins])
        description = "the model's predictions"
        head = self.rescale_head(table, description, scale, checks_scale=is_scale_declared)
        self.check_head(head, description)
        return head

    def _check_depths(self, depths: dict[str, Array], model: Model) -> None:
        if not model.is_stored:
            rows = self.question.layout.order
            ids = self.cells.ids
            self.runner.run("Checking embeddings", sanity.check_depths, depths, rows, ids)
            return

        checks = []
        for depth, values in depths.items():
            name = model.name_depth(depth)
            checks.append(self._plan_stored_check(name, values, model.is_by_position(depth)))
        self.runner.map(checks)

    def _plan_stored_check(self, name: str, values: Array, is_by_position: bool) -> Call[None]:
        """Plans the check of a stored embedding without running it, so several can run at once."""
        rows = self.question.layout.order
        sample = self._sample_measurements(rows)
        arguments = (name, values, rows, self.cells.ids, sample, is_by_position)
        return self.runner.plan("Checking embeddings", sanity.check_stored_embedding, *arguments)

    def _sample_measurements(self, rows: Array) -> MeasuredSample:
        return self.runner.run("Checking the data", sample_measurements, self.cells, rows)


def _find_constant_depths(outputs: Outputs, model: Model) -> list[str]:
    """Finds the first depths that are the same in all cells, as a CLS token is at the input.

    They are left out, and are no error. The last depth is never among them.
    """
    *earlier_depths, _ = outputs.depths

    # A model that plans its depths ahead has already left the constant ones out of its plan.
    planned_depths = model.planned_depths
    if planned_depths:
        return [depth for depth in earlier_depths if depth not in planned_depths]
    return list(takewhile(lambda depth: sanity.is_constant(outputs.depths[depth]), earlier_depths))
