"""One embedding after another, against a reference that is prepared once."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from ..probes.arrays import Array
from ..reading.cells import Cells, Predictions
from ..reading.read import read
from ..study.errors import StudyError
from ..study.schema import ALL, Study
from . import guards
from .asking import ask, with_target
from .embedded import Embedded
from .figures import Score, bounds, find_score
from .model_checks import check_head, head_scale, scaled_head
from .pipeline import reference_for
from .question import Question
from .reference import Reference
from .scores import Scores, is_compared, measure
from .shares import parts_of_a_model
from .unjudged import Unjudged, find_unjudged


@dataclass(frozen=True)
class Watch:
    study: Study
    cells: Cells
    question: Question
    reference: Reference
    seen: guards.Measurements

    @property
    def unjudged(self) -> list[Unjudged]:
        survey = self.reference.survey
        assert survey and survey.of_rna
        return find_unjudged(self.cells, self.question, survey.asked[0], survey.of_rna.scores)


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
    given = embedding if isinstance(embedding, Mapping) and embedding else {"z": embedding}
    depths = {str(name): read_given(one, cells.ids, f"The embedding {name!r}").values for name, one in given.items()}
    *layers, z = depths
    head = None
    if predictions is not None:
        table = read_given(predictions, cells.ids, "The predictions")
        # Its scale is not checked, as a head early in its training is far from any.
        head = scaled_head(table, "the predictions", head_scale(watch.study, cells), False, watch.study, question)
    scores = None
    if _can_be_scored(watch, depths[z], head):
        usable = {name: depths[name] for name in layers if _is_usable(watch, depths[name])} | {z: depths[z]}
        scores = measure(cells, question, watch.reference, Embedded(usable, head))
    figures = _shares(watch, scores, has_head=head is not None) | _of_neighbours(watch, scores.at(z) if scores else [])
    for depth in depths if given is embedding else ():
        figures |= _at_depth(watch, scores.at(depth) if scores else [], depth)
    return figures


def _at_depth(watch: Watch, scores: list[Score], depth: str) -> dict[str, float]:
    found = {}
    for protein, (name, figure) in product(watch.study.asked_about, {"kept": "embedding", "shown": "shown"}.items()):
        suffix = "" if protein == ALL else f"/{protein}"
        found[f"{name}{suffix}@{depth}"] = bounds(find_score(scores, figure, protein))[0]
    return found


def _is_usable(watch: Watch, layer: Array) -> bool:
    """A first layer's CLS token, for one, is the same in all cells."""
    with suppress(StudyError):
        guards.check_embedding("", layer, watch.question.layout.order, watch.cells.ids)
        return True
    return False


def _shares(watch: Watch, scores: Scores | None, has_head: bool) -> dict[str, float]:
    question, pair_set = watch.question, next(iter(watch.question.pair_sets))
    parts = parts_of_a_model(has_head, has_encoder=True)
    by_suffix = {"": scores and scores.pooled.get(pair_set)} if watch.study.is_of_an_atlas else {}
    for place, name in enumerate(question.names) if question.are_named else ():
        is_answered = scores and find_score(scores.figures, "embedding", name)
        by_suffix[f"/{name}"] = scores.of(place, pair_set) if scores and is_answered else None
    found = {}
    for (suffix, scored), (part, between) in product(by_suffix.items(), parts.items()):
        skills = scored and scored.on_cells
        is_known = skills and set(between) <= {*skills.names, None}
        found[f"{part}{suffix}"] = skills.difference(*between)[0] if skills and is_known else math.nan
    return found


def _of_neighbours(watch: Watch, scores: list[Score]) -> dict[str, float]:
    """The RNA has every figure that an embedding can have, so each call gives the same names."""
    survey, study = watch.reference.survey, watch.study
    assert survey and survey.of_rna
    values = {score.key: score.value for score in scores}
    found = dict.fromkeys(["shown", "batch_mixing", "condition_kept"] if study.is_of_an_atlas else ["mixing"], math.nan)
    for score in survey.of_rna.scores:
        if is_compared(score, study) and score.protein in (ALL, ""):
            found["/".join(filter(None, [score.figure, score.label]))] = values.get(score.key, math.nan)
    return found


def _can_be_scored(watch: Watch, z: Array, head: Predictions | None) -> bool:
    """One that says nothing of its cells can: it scores near 0."""
    cells, question = watch.cells, watch.question
    try:
        guards.check_embedding("z", z, question.layout.order, cells.ids)
        with suppress(guards.SilentError):
            guards.check_stored("z", z, question.layout.order, cells.ids, watch.seen, is_by_position=False)
        with suppress(guards.SilentError):
            if head:
                check_head(head, "the predictions", cells, question)
    except StudyError as error:
        warnings.warn(f"The monitor gives NaN. {error}", stacklevel=4)
        return False
    return True
