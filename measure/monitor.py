"""One embedding after another, against a reference that is prepared once."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..probes.arrays import Array
from ..reading.cells import Cells, Predictions
from ..reading.read import read
from ..study.errors import StudyError
from ..study.schema import Study
from . import guards
from .embedded import Embedded, check_head, head_scale, scaled_head
from .pipeline import reference_for
from .question import Question, ask, with_target
from .reference import Reference
from .scores import measure
from .targets import HEAD, TOP, Z


@dataclass(frozen=True)
class Watch:
    study: Study
    cells: Cells
    question: Question
    reference: Reference
    seen: guards.Measurements


def start_watch(study: Study) -> Watch:
    cells = read(study)
    study = with_target(study, cells)
    study.require_question()
    question = ask(study, cells, cells.rna.has_genes)
    if not cells.has_rna:
        raise StudyError("A Monitor needs RNA, and the data has none.")
    question.require_answer(cells, "There is nothing to monitor")
    seen = guards.measurements(cells, question.layout.order)
    return Watch(study, cells, question, reference_for(cells, question), seen)


def watched(watch: Watch, embedding: Any, predictions: Any) -> dict[str, float]:
    """An embedding or head that another call would refuse gets NaN, so that the training goes on."""
    from ..reading.given import read_given

    cells, question = watch.cells, watch.question
    z = read_given(embedding, cells.ids, "The embedding").values
    head = None
    if predictions is not None:
        table = read_given(predictions, cells.ids, "The predictions")
        # Its scale is not checked, as a head early in its training is far from any.
        head = scaled_head(table, "the predictions", head_scale(watch.study, cells), False, watch.study, question)
    parts = {"kept": (HEAD, None), "head": (Z, HEAD)} if head else {"kept": (Z, None)}
    parts = {**parts, "encoder": (TOP, Z)}
    figures = {f"{part}/{name}": math.nan for name in question.names for part in parts} | {"mixing": math.nan}
    if not _can_be_scored(watch, z, head):
        return figures
    scores = measure(cells, question, watch.reference, Embedded({"z": z}, head))
    answered = {score.protein for score in scores.figures}
    for name, (scored, *_) in zip(question.names, scores.scored, strict=True):
        for part, between in parts.items():
            if scored.on_cells and name in answered and set(between) <= {*scored.on_cells.names, None}:
                figures[f"{part}/{name}"] = scored.on_cells.difference(*between)[0]
    return figures | {score.figure: score.value for score in scores.at("z") if not score.protein}


def _can_be_scored(watch: Watch, z: Array, head: Predictions | None) -> bool:
    """One that says nothing of its cells can: it scores near 0."""
    cells, question = watch.cells, watch.question
    try:
        with suppress(guards.SilentError):
            guards.check_stored("z", z, question.layout.order, cells.ids, watch.seen, is_by_position=False)
        with suppress(guards.SilentError):
            if head:
                check_head(head, "the predictions", cells, question)
    except StudyError as error:
        warnings.warn(f"The monitor gives NaN. {error}", stacklevel=4)
        return False
    return True
