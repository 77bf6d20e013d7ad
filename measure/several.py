"""Several models on the same cells and question, so that their figures may be compared."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..encoders.loading import learns_proteins
from ..reading.read import read
from ..study.errors import ModelError, StudyError
from ..study.schema import Study, differences
from .embedded import Embedded
from .pipeline import Opened, embed, open_study, score
from .question import respelt
from .scores import Scores

MAY_DIFFER = ("thresholds", "label", "proteins")  # the last two are compared by their values


class NotComparableError(StudyError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The studies are not comparable: they differ in their {what}. Only [model] and [head] may differ."
        )


class Judged(NamedTuple):
    opened: Opened
    embedded: Embedded
    scores: Scores


def judge_all(studies: Mapping[str, Study], refusal: str, needs_groups: bool = False) -> dict[str, Judged]:
    """Every guard on every model comes before any long work. `refusal` begins the message if there is no answer."""
    opened = open_all(studies)
    first = next(iter(opened.values()))
    if needs_groups:
        first.study.require_question()
    first.question.require_answer(first.cells, refusal)
    embedded = {}
    for name in sorted(opened, key=lambda name: not opened[name].model.is_stored):
        with _naming(name):
            embedded[name] = embed(opened[name])
    return {name: Judged(one, embedded[name], score(one, embedded[name])) for name, one in opened.items()}


def open_all(studies: Mapping[str, Study]) -> dict[str, Opened]:
    """The first's seed and thresholds stand for all."""
    first, *others = studies.values()
    for other in others:
        if differing := [name for name in differences(first.question(), other.question()) if name not in MAY_DIFFER]:
            raise NotComparableError(", ".join(differing))
    shared = {"seed": first.seed, "proteins": first.proteins, "thresholds": first.thresholds}
    is_halved = any(map(learns_proteins, studies.values()))
    first_cells = read(first)
    opened = {}
    for name, study in studies.items():
        proteins, study = study.proteins, study.model_copy(update=shared)
        has_same_data = (study.folder, study.data, study.asked_targets()) == (
            first.folder,
            first.data,
            first.asked_targets(),
        )
        with _naming(name):
            opened[name] = open_study(study, first_cells if has_same_data else None, is_halved=is_halved)
        if sorted(respelt(proteins, opened[name].cells, opened[name].question).values()) != sorted(first.proteins):
            raise NotComparableError("proteins")
        _require_same_cells(opened[name], next(iter(opened.values())))
    return opened


@contextmanager
def _naming(model: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        error.args = (f"With the model {model!r}: {error}",)
        raise


def _require_same_cells(one: Opened, other: Opened) -> None:
    ours, theirs = one.question.layout.order, other.question.layout.order
    if not np.array_equal(one.cells.ids[ours], other.cells.ids[theirs]):
        raise NotComparableError("cells")
    if one.cells is other.cells:
        return
    if not np.array_equal(one.cells.labels[ours], other.cells.labels[theirs]):
        raise NotComparableError("labels")
    if not np.array_equal(one.cells.splits.roles[:, ours], other.cells.splits.roles[:, theirs]):
        raise NotComparableError("splits")
    measured = one.question.values(ours), other.question.values(theirs)
    if measured[0].shape != measured[1].shape or not np.allclose(*measured, rtol=1e-4, atol=1e-5, equal_nan=True):
        raise NotComparableError("measurements")
