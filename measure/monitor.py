"""One embedding after another, against a reference that is prepared once."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from ..engine.runner import Runner
from ..probes.arrays import Array
from ..reading.cells import Cells, Predictions
from ..reading.read import ONLY_NEIGHBOURS, read_study_cells
from ..study.errors import StudyError
from ..study.schema import ALL, Study
from .asking import build_question, resolve_target
from .catalogue import list_neighbour_figures
from .figures import CELLS, READABLE, Figure, Figures
from .guards import sanity
from .guards.model import ModelChecks
from .levels import Embeddings
from .measuring import NeighbourBaseline, measure
from .pipeline import measure_baselines
from .question.question import Question
from .regression.top_level import TopLevel
from .unjudged import UnjudgedColumn, find_unjudged


@dataclass(frozen=True)
class MonitorBaseline:
    cells: Cells
    question: Question
    reference: NeighbourBaseline
    top: TopLevel
    checks: ModelChecks
    seen: sanity.MeasuredSample

    @property
    def unjudged(self) -> list[UnjudgedColumn]:
        asked = self.reference.asked[0]
        return find_unjudged(
            self.cells, self.question, asked, self.reference.figures.where(pair_set=asked.pair_set)
        )


def prepare_monitor(study: Study) -> MonitorBaseline:
    runner = Runner(uses_cache=False)
    cells = read_study_cells(study, runner)
    study = resolve_target(study, cells)
    study.require_question()
    question = build_question(study, cells, runner, cells.rna.has_genes)
    if not cells.has_rna:
        raise StudyError("A Monitor needs RNA, and the data has none.")
    question.require_answer(cells, "There is nothing to monitor")
    seen = sanity.sample_measurements(cells, question.layout.order)
    checks = ModelChecks(cells, question, study.head, runner)
    reference, top = measure_baselines(cells, question, runner)
    return MonitorBaseline(cells, question, reference, top, checks, seen)


def score_embedding(watch: MonitorBaseline, embedding: Any, predictions: Any) -> dict[str, float]:
    """An embedding or head that another call would refuse gets NaN, so that the training goes on."""
    from ..reading.embeddings import read_given
    from ..reading.graphs import read_given_graph

    cells, question = watch.cells, watch.question
    given = embedding if isinstance(embedding, Mapping) and embedding else {"z": embedding}
    if any(read_given_graph(one, len(cells), "The graph") for one in given.values()):
        raise StudyError(f"The embedding {ONLY_NEIGHBOURS}")
    depths = {
        str(name): read_given(one, cells.ids, f"The embedding {name!r}").values
        for name, one in given.items()
    }
    *layers, z = depths
    head = None
    if predictions is not None:
        table = read_given(predictions, cells.ids, "The predictions")
        # Its scale is not checked, as a head early in its training is far from any.
        head = watch.checks.rescale_head(
            table, "the predictions", watch.checks.head_scale, checks_scale=False
        )
    figures = Figures()
    if _can_be_scored(watch, depths[z], head):
        usable = {name: depths[name] for name in layers if _is_usable(watch, depths[name])} | {
            z: depths[z]
        }
        figures = measure(
            cells, question, watch.reference, watch.top, Embeddings(usable, head)
        ).figures

    values = _name_shares(figures, question, has_head=head is not None)
    values |= _name_neighbour_figures(figures.where(is_final=True), watch)
    if given is embedding:
        for depth in depths:
            values |= _name_depth_figures(figures.where(depth=depth), depth, question)
    return values


def _name_figure(name: str, detail: str) -> str:
    """Names a figure of one protein or label, as in "kept/CD56"."""
    return name if detail in ("", ALL) else f"{name}/{detail}"


def _read_value(figure: Figure | None) -> float:
    return figure.value if figure else math.nan


def _name_shares(figures: Figures, question: Question, has_head: bool) -> dict[str, float]:
    shares = figures.where(name="share", among=CELLS, step="")
    parts = ["kept", "head", "encoder"] if has_head else ["kept", "encoder"]
    values = {}
    for target, part in product(question.reported, parts):
        values[_name_figure(part, target)] = _read_value(shares.first(target=target, part=part))
    return values


def _name_neighbour_figures(figures: Figures, watch: MonitorBaseline) -> dict[str, float]:
    """The RNA has every figure that an embedding can have, so each call gives the same names."""
    question, values = watch.question, {}
    for name in list_neighbour_figures():
        # An atlas has every name, and two groups only those that apply to them.
        is_named = ALL in question.reported or name == "mixing"
        if is_named and name not in question.uncompared:
            values[name] = math.nan
    by_key = {row.key: row for row in figures}
    for row in watch.reference.figures:
        if (
            row.name in list_neighbour_figures()
            and row.target in ("", ALL)
            and question.compares(row.key)
        ):
            name = f"{row.name}/{row.label}" if row.label else row.name
            values[name] = _read_value(by_key.get(row.key))
    return values


def _name_depth_figures(figures: Figures, depth: str, question: Question) -> dict[str, float]:
    values = {}
    for target in question.reported:
        values[f"{_name_figure('kept', target)}@{depth}"] = _read_value(
            figures.find(READABLE, target)
        )
        values[f"{_name_figure('shown', target)}@{depth}"] = _read_value(
            figures.find("shown", target)
        )
    return values


def _is_usable(watch: MonitorBaseline, layer: Array) -> bool:
    """A first layer's CLS token, for one, is the same in all cells."""
    with suppress(StudyError):
        sanity.check_embedding("", layer, watch.question.layout.order, watch.cells.ids)
        return True
    return False


def _can_be_scored(watch: MonitorBaseline, z: Array, head: Predictions | None) -> bool:
    """One that says nothing of its cells can: it scores near 0."""
    cells, question = watch.cells, watch.question
    try:
        sanity.check_embedding("z", z, question.layout.order, cells.ids)
        with suppress(sanity.UninformativeError):
            sanity.check_stored(
                "z", z, question.layout.order, cells.ids, watch.seen, is_by_position=False
            )
        with suppress(sanity.UninformativeError):
            if head:
                watch.checks.check_head(head, "the predictions")
    except StudyError as error:
        warnings.warn(f"The monitor gives NaN. {error}", stacklevel=4)
        return False
    return True
