"""What a model gives, checked once and put on the scale of the measurements."""

from itertools import takewhile

import numpy as np

from ..encoders.fitted import Outputs
from ..encoders.loaded import LoadedModel
from ..encoders.sharded import ShardedModel
from ..engine.steps import cached
from ..probes.arrays import Array
from ..reading import jobs as reading
from ..reading.cells import Cells, Predictions, Table
from ..reading.read import read_head
from ..study.errors import StudyError, listed
from ..study.schema import Study
from . import guards
from .embedded import Embedded
from .levels import components_of
from .question import Question


def checked(
    outputs: Outputs,
    head: Predictions | None,
    model: LoadedModel,
    cells: Cells,
    question: Question,
    may_be_silent: bool = False,
) -> Embedded:
    """A `head` that the study gives takes the place of the model's own."""
    *earlier, _ = outputs.depths
    if model.depths:
        constant = [depth for depth in earlier if depth not in model.depths]
    else:
        constant = list(takewhile(lambda depth: guards.is_constant(outputs.depths[depth]), earlier))
    depths = {depth: values for depth, values in outputs.depths.items() if depth not in constant}
    try:
        _check_depths(depths, model, cells, question)
    except guards.SilentError as error:
        if not may_be_silent:
            raise
        return Embedded(dict([depths.popitem()]), silence=str(error))
    if head is None and outputs.predicted is not None and question.kind.is_measured:
        table = Table(outputs.predicted, list(map(str, outputs.proteins)))
        is_declared = isinstance(model, ShardedModel)  # by the user, who may be wrong
        scale = head_scale(model.study, cells) if is_declared else outputs.scale or "counts"
        head = scaled_head(table, "the model's predictions", scale, is_declared, model.study, question)
        check_head(head, "the model's predictions", cells, question)
    return Embedded(depths, head, model.tokens(cells), constant)


def _check_depths(depths: dict[str, Array], model: LoadedModel, cells: Cells, question: Question) -> None:
    if model.is_stored:
        for depth, values in depths.items():
            check_stored(model.name_of(depth), values, model.is_by_position(depth, cells), cells, question)
    else:
        cached("Checking embeddings", guards.check_depths, depths, question.layout.order, cells.ids)


def check_stored(name: str, values: Array, is_by_position: bool, cells: Cells, question: Question) -> None:
    rows = question.layout.order
    seen = cached("Checking the data", guards.measurements, cells, rows)
    cached("Checking embeddings", guards.check_stored, name, values, rows, cells.ids, seen, is_by_position)


def has_head(study: Study, model: LoadedModel, question: Question) -> bool:
    return bool(study.head.predictions) or (model.has_head and question.kind.is_measured)


def head_scale(study: Study, cells: Cells) -> str:
    return study.head.scale or cells.targets.kind.head_scale


def given_head(study: Study, cells: Cells, question: Question, model: LoadedModel) -> Predictions | None:
    if study.head.scale and not has_head(study, model, question):
        raise StudyError("head.scale describes predictions, which are not given. Name them in head.predictions.")
    if not (key := study.head.predictions):
        return None
    where = "the predictions" if key in study.in_memory else f"the predictions obsm[{key!r}]"
    head = scaled_head(read_head(study, key, cells.ids), where, head_scale(study, cells), True, study, question)
    check_head(head, where, cells, question)
    return head


def scaled_head(
    table: Table, where: str, scale: str, checks_scale: bool, study: Study, question: Question
) -> Predictions:
    """On the scale of the measurements. A table without names has the study's proteins, or the whole panel."""
    names = [study.head.names.get(name, name) for name in table.names]
    chosen = question.columns if study.proteins else question.columns[:0]
    if not names and table.values.shape[1] == len(chosen):
        names = [question.targets.names[column] for column in chosen]
    return cached(
        "Reading predictions",
        reading.scaled_predictions,
        values=table.values,
        names=names,
        scale=scale,
        targets=question.targets,
        chosen=chosen,
        where=where,
        checks_scale=checks_scale,
    )


def check_head(head: Predictions, where: str, cells: Cells, question: Question) -> None:
    tested = question.layout.tested
    if head.chosen.shape[1]:
        is_known = np.isfinite(head.chosen[tested]).all(1)
    else:
        is_known = np.isfinite(head.panel[tested]).any(1)
    if len(lacking := tested[~is_known]):
        raise StudyError(
            f"head.predictions has no value for {len(lacking):,} test cells, such as "
            f"{listed(cells.ids[lacking[:3]])}. Predict every test cell."
        )
    if question.kind.are_labels:  # a classifier of two groups knows no other cells
        tested = tested[question.groups[tested] >= 0]
    seen = cached("Checking the data", guards.measurements, cells, tested)
    cached("Checking the head", guards.check_head, where, head, seen)


def other_embedding(name: str, model: LoadedModel, cells: Cells, question: Question) -> Array:
    """ "pca" for the RNA's components, or an obsm table beside the model's own."""
    if name == "pca":
        if not cells.has_rna:
            raise StudyError("pairs.embedding needs principal components, and the data has no RNA matrix.")
        return components_of(cells.rna, question.layout)
    values = model.other_embedding(name, cells)
    check_stored(name, values, False, cells, question)
    return values


def pairing_embedding(model: LoadedModel, cells: Cells, question: Question, embedded: Embedded) -> Array:
    """The one in which look-alikes are neighbours."""
    name = model.study.pairs.embedding or embedded.z
    return embedded.depths[name] if name in embedded.depths else other_embedding(name, model, cells, question)
