"""Checks on what a model gives: its depths, its head, and whether it was made with the cells' labels in hand."""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from ...encoders.encoding import EncodingModel
from ...encoders.model import Model, Outputs
from ...engine.runner import Call, Runner
from ...probes.arrays import Array, factorise, subsample_evenly
from ...probes.feature_maps import kernel_features, standardise
from ...probes.graphs import NeighbourGraph
from ...probes.sample import centre_within
from ...reading.cells import Cells, Predictions, Table
from ...reading.read import run_reader
from ...study.errors import StudyError, quote_all
from ...study.schema import Head
from ..levels import Embeddings, get_components
from ..neighbours.search import Geometry, Points, find_neighbours
from ..question.question import Question
from . import sanity

ALL_BUT_EXACT = 0.05  # of the column's variance is left
FAR_BETTER = 0.25  # of what the RNA's readers leave
HARDLY_CONFUSED = 0.1  # of the confusion in the RNA
CONFUSED = 0.03
MOST_WITHOUT_EDGES = 0.01  # of the cells; pruning leaves a few alone


@dataclass(frozen=True)
class ModelChecks:
    """The guards on embeddings and heads, for one question about some cells."""

    cells: Cells
    question: Question
    head_keys: Head  # the study's [head]
    runner: Runner

    @property
    def head_scale(self) -> str:
        return self.head_keys.scale or self.cells.targets.kind.head_scale

    def has_head(self, model: Model) -> bool:
        return bool(self.head_keys.predictions) or (
            model.has_head and self.question.kind.is_measured
        )

    def check_outputs(
        self, outputs: Outputs, model: Model, head: Predictions | None, may_be_control: bool
    ) -> Embeddings:
        """A `head` that the study gives takes the place of the model's own. A negative control may fail a check."""
        *earlier, _ = outputs.depths
        if model.planned_depths:
            constant = [depth for depth in earlier if depth not in model.planned_depths]
        else:
            constant = list(
                takewhile(lambda depth: sanity.is_constant(outputs.depths[depth]), earlier)
            )
        depths = {
            depth: values for depth, values in outputs.depths.items() if depth not in constant
        }
        try:
            self._check_depths(depths, model)
        except sanity.UninformativeError as error:
            if not may_be_control:
                raise
            return Embeddings(dict([depths.popitem()]), negative_control=str(error))

        if head is None and outputs.predicted is not None and self.question.kind.is_measured:
            table = Table(outputs.predicted, list(map(str, outputs.proteins)))
            is_declared = isinstance(model, EncodingModel)  # by the user, who may be wrong
            scale = self.head_scale if is_declared else outputs.scale or "counts"
            head = self.rescale_head(
                table, "the model's predictions", scale, checks_scale=is_declared
            )
            self.check_head(head, "the model's predictions")
        return Embeddings(depths, head, model.tokenise(), constant)

    def check_graph(self, graph: NeighbourGraph, head: Predictions | None) -> None:
        if head:
            raise StudyError(
                "A head is held against its embedding, and this is a neighbour graph. Leave the head out."
            )
        tested = self.question.layout.tested
        has_no_edge = ~np.isin(tested, graph.listed) & (graph.degrees[tested] == 0)
        if has_no_edge.mean() > MOST_WITHOUT_EDGES:
            raise StudyError(
                f"The graph has no neighbours for {has_no_edge.sum():,} cells, such as "
                f"{quote_all(self.cells.ids[tested[has_no_edge][:3]])}. Compute it on all the cells, or leave those out."
            )

    def read_given_head(self, model: Model) -> Predictions | None:
        source, key = model.inputs.source, self.head_keys.predictions
        if self.head_keys.scale and not self.has_head(model):
            raise StudyError(
                "head.scale describes predictions, which are not given. Name them in head.predictions."
            )
        if not key:
            return None
        where = "the predictions" if key in source.in_memory else f"the predictions obsm[{key!r}]"
        head = self.rescale_head(
            source.read_head(key, self.cells.ids), where, self.head_scale, checks_scale=True
        )
        self.check_head(head, where)
        return head

    def rescale_head(self, table: Table, where: str, scale: str, checks_scale: bool) -> Predictions:
        """Puts it on the scale of the measurements. Without names, it has the named proteins or the whole panel."""
        question = self.question
        names = [self.head_keys.names.get(name, name) for name in table.names]
        chosen = question.columns if question.are_named else question.columns[:0]
        if not names and table.values.shape[1] == len(chosen):
            names = [question.targets.names[column] for column in chosen]
        arguments = table.values, names, scale, question.targets, chosen, where, checks_scale
        return self.runner.run(
            "Reading predictions", run_reader, "predictions:convert_to_measured_scale", *arguments
        )

    def check_head(self, head: Predictions, where: str) -> None:
        tested = self.question.layout.tested
        if head.chosen.shape[1]:
            is_known = np.isfinite(head.chosen[tested]).all(1)
        else:
            is_known = np.isfinite(head.panel[tested]).any(1)
        if len(lacking := tested[~is_known]):
            raise StudyError(
                f"head.predictions has no value for {len(lacking):,} test cells, such as "
                f"{quote_all(self.cells.ids[lacking[:3]])}. Predict every test cell."
            )
        if self.question.kind.are_labels:  # a classifier of two groups knows no other cells
            tested = tested[self.question.groups[tested] >= 0]
        seen = self.runner.run("Checking the data", sanity.sample_measurements, self.cells, tested)
        self.runner.run("Checking the head", sanity.check_head, where, head, seen)

    def read_other_embedding(self, name: str, model: Model) -> Array:
        """Reads "pca" as the RNA's components, and any other name as an obsm table beside the model's own."""
        if name == "pca":
            if not self.cells.has_rna:
                raise StudyError(
                    "pairs.embedding needs principal components, and the data has no RNA matrix."
                )
            return get_components(self.cells.rna, self.question.layout, self.runner)
        values = model.read_other_embedding(name)
        self.runner.map([self._plan_stored_check(name, values, is_by_position=False)])
        return values

    def _check_depths(self, depths: dict[str, Array], model: Model) -> None:
        if model.is_stored:
            checks = [
                self._plan_stored_check(
                    model.name_depth(depth), values, model.is_by_position(depth)
                )
                for depth, values in depths.items()
            ]
            self.runner.map(checks)
        else:
            rows = self.question.layout.order
            self.runner.run(
                "Checking embeddings", sanity.check_depths, depths, rows, self.cells.ids
            )

    def _plan_stored_check(self, name: str, values: Array, is_by_position: bool) -> Call[None]:
        rows, ids = self.question.layout.order, self.cells.ids
        seen = self.runner.run("Checking the data", sanity.sample_measurements, self.cells, rows)
        arguments = name, values, rows, ids, seen, is_by_position
        return self.runner.plan("Checking embeddings", sanity.check_stored, *arguments)


def find_leaked_column(geometry: Geometry, components: Array, question: Question) -> str:
    """Says whether a model was made with the "labels" or "conditions" in hand, and would win by repeating them.

    A model that outdoes our readers of the RNA still errs in some cells. One that had the column does not.
    """
    labels, conditions = (
        _Column.from_kinds(kinds, question) for kinds in (question.labels, question.conditions)
    )
    labels = labels if question.has_labels else None
    if labels and (labels.is_exact(geometry, components) or labels.is_pure(geometry, components)):
        return "labels"
    # Batch effects alone can keep conditions wholly apart, so pure neighbourhoods prove nothing of those.
    return "conditions" if conditions and conditions.is_exact(geometry, components) else ""


@dataclass(frozen=True)
class _Column:
    """Codes by row of the data, and the `rows` in which they are checked."""

    kinds: Array
    rows: Array

    @classmethod
    def from_kinds(cls, kinds: Array, question: Question) -> "_Column | None":
        rows = question.layout.tested
        rows = rows[kinds[rows] >= 0]
        rows = subsample_evenly(rows, kinds[rows], sanity.MOST_CELLS)
        return (
            cls(kinds, rows) if len(rows) >= sanity.FEWEST_CELLS and np.ptp(kinds[rows]) else None
        )

    def is_exact(self, geometry: Geometry, components: Array) -> bool:
        if not isinstance(geometry, Points):
            return False
        left = self._left_by(standardise(geometry.values[self.rows]))
        return left < ALL_BUT_EXACT and left < FAR_BETTER * self._left_by(
            kernel_features(components[self.rows], 1)
        )

    def is_pure(self, geometry: Geometry, components: Array) -> bool:
        in_rna = self._confusion_in(Points(components))
        return in_rna > CONFUSED and self._confusion_in(geometry) < HARDLY_CONFUSED * in_rna

    def _left_by(self, features: Array) -> float:
        codes, one_batch = factorise(self.kinds[self.rows]), np.zeros(len(self.rows), int)
        known = centre_within(np.eye(codes.max() + 1)[codes], one_batch)
        predicted, _ = sanity.predict_leave_one_out(features, known, one_batch)
        return float(np.square(predicted - known).sum() / np.square(known).sum())

    def _confusion_in(self, geometry: Geometry) -> float:
        return float(
            find_neighbours(geometry, 0 * self.kinds, self.rows, self.rows)
            .mixing(self.kinds)
            .mean()
        )
