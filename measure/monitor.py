"""The work behind `cellclaims.Monitor`, which scores one embedding after another during training.

`prepare_monitor` does once what no checkpoint changes: it reads and checks the cells, and measures
the baselines in their RNA. `score_embedding` then measures an embedding as `diagnose` would, and
gives the values without their intervals in a flat dict that suits a logger:

- "kept/CD56" is the share of that protein's variance which is predicted from the embedding.
  "encoder/CD56" is the share that is lost on the way from the RNA to the embedding, and
  "head/CD56" is the share that the model's own predictions lose after that.
- "shown", "label_transfer", "batch_mixing" and the like are figures of each cell's nearest
  neighbours. "shown/B cells" is one of them within one label.
- "kept@2" and "shown@2" are those of one depth, or layer, if several are given. The last is z.

The keys do not depend on how good the embedding is: a figure that cannot be measured is NaN.
"""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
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
from .guards.measured_sample import MeasuredSample, sample_measurements
from .guards.model import ModelChecks
from .levels import Embeddings
from .measuring import NeighbourBaseline, measure
from .pipeline import measure_baselines
from .question.question import Question
from .regression.top_level import TopLevel
from .unjudged import UnjudgedColumn, find_unjudged


@dataclass(frozen=True)
class MonitorBaseline:
    """All that a monitor keeps between its calls."""

    cells: Cells
    question: Question  # which cells are tested, and on which targets
    neighbours: NeighbourBaseline  # the figures of the cells' neighbours in the RNA
    top_level: TopLevel  # the regressions of the targets on the RNA
    checks: ModelChecks
    measured_sample: MeasuredSample  # the cells against which each embedding is checked

    @property
    def unjudged(self) -> list[UnjudgedColumn]:
        """The columns that the user named, and for which even the RNA gets no figure."""
        query = self.neighbours.query_sets[0]
        rna_figures = self.neighbours.figures.where(pair_set=query.pair_set)
        return find_unjudged(self.cells, self.question, query, rna_figures)


def prepare_monitor(study: Study) -> MonitorBaseline:
    """Reads and checks the cells, and measures their RNA. It writes nothing to the cache."""
    runner = Runner(uses_cache=False)
    cells = read_study_cells(study, runner)
    study = resolve_target(study, cells)
    study.require_question()

    question = build_question(study, cells, runner, is_usable=cells.rna.has_genes)
    if not cells.has_rna:
        raise StudyError("A Monitor needs RNA, and the data has none.")
    question.require_answer(cells, "There is nothing to monitor")

    measured_sample = sample_measurements(cells, question.layout.order)
    checks = ModelChecks(cells, question, study.head, runner)
    neighbours, top_level = measure_baselines(cells, question, runner)
    return MonitorBaseline(cells, question, neighbours, top_level, checks, measured_sample)


def score_embedding(
    baseline: MonitorBaseline, embedding: Any, predictions: Any
) -> dict[str, float]:
    """Measures an embedding, or a dict of them by depth, with any predictions of the model's head.

    An embedding or head that `diagnose` would refuse, such as one that has collapsed, gets a
    warning and NaN for every figure, so that the training goes on.
    """
    question = baseline.question
    is_by_depth = isinstance(embedding, Mapping) and len(embedding) > 0
    depths = _read_depths(embedding if is_by_depth else {"z": embedding}, baseline.cells)
    head = _read_head(predictions, baseline)

    *_, z = depths
    figures = Figures()
    if _check_or_warn(baseline, depths[z], head):
        figures = _measure_usable_depths(baseline, depths, head)

    values = _collect_shares(figures, question, has_head=head is not None)
    values |= _collect_neighbour_figures(figures.where(is_final=True), baseline)
    if is_by_depth:
        for depth in depths:
            values |= _collect_depth_figures(figures.where(depth=depth), depth, question)
    return values


def _read_depths(embeddings: Mapping[Any, Any], cells: Cells) -> dict[str, Array]:
    """Converts the user's arrays, tensors or DataFrames to arrays with a row for each cell."""
    from ..reading.embeddings import read_in_memory_table
    from ..reading.graphs import read_in_memory_graph

    for embedding in embeddings.values():
        if read_in_memory_graph(embedding, len(cells), "The graph"):
            raise StudyError(f"The embedding {ONLY_NEIGHBOURS}")

    depths = {}
    for name, embedding in embeddings.items():
        depths[str(name)] = read_in_memory_table(
            embedding, cells.ids, f"The embedding {name!r}"
        ).values
    return depths


def _read_head(predictions: Any, baseline: MonitorBaseline) -> Predictions | None:
    """Converts the user's predictions, if there are any, to the scale of the measurements."""
    from ..reading.embeddings import read_in_memory_table

    if predictions is None:
        return None
    table = read_in_memory_table(predictions, baseline.cells.ids, "The predictions")

    # The declared scale is not checked, as a head early in its training is far from any scale.
    checks = baseline.checks
    return checks.rescale_head(table, "the predictions", checks.head_scale, checks_scale=False)


def _check_or_warn(baseline: MonitorBaseline, z: Array, head: Predictions | None) -> bool:
    """Says whether the final embedding and the head can be scored, and warns if they cannot.

    One that says nothing of its cells, as an untrained one may, is no fault here: it scores near 0.
    """
    rows = baseline.question.layout.order
    ids = baseline.cells.ids
    try:
        # A collapse is a kind of UninformativeError too, but this check lets it through to warn.
        sanity.check_embedding("z", z, rows, ids)

        with suppress(sanity.UninformativeError):
            sample = baseline.measured_sample
            sanity.check_stored_embedding("z", z, rows, ids, sample, is_by_position=False)
        if head:
            with suppress(sanity.UninformativeError):
                baseline.checks.check_head(head, "the predictions")
    except StudyError as error:
        # The warning points at the user's line, past `score_embedding` and `Monitor.__call__`.
        warnings.warn(f"The monitor gives NaN. {error}", stacklevel=4)
        return False
    return True


def _measure_usable_depths(
    baseline: MonitorBaseline, depths: dict[str, Array], head: Predictions | None
) -> Figures:
    """Measures z, and those of the earlier depths that are finite and have not collapsed."""
    *earlier_depths, z = depths
    usable = {name: depths[name] for name in earlier_depths if _is_usable(baseline, depths[name])}
    usable[z] = depths[z]

    embedded = Embeddings(usable, head)
    measured = measure(
        baseline.cells, baseline.question, baseline.neighbours, baseline.top_level, embedded
    )
    return measured.figures


def _is_usable(baseline: MonitorBaseline, layer: Array) -> bool:
    """Says whether a layer can be measured. A CLS token at the input, for one, is constant."""
    try:
        sanity.check_embedding("", layer, baseline.question.layout.order, baseline.cells.ids)
    except StudyError:
        return False
    return True


def _collect_shares(figures: Figures, question: Question, has_head: bool) -> dict[str, float]:
    """Gives the shares of each target's variance that are kept, and lost in head and encoder."""
    shares = figures.where(name="share", among=CELLS, step="")
    parts = ["kept", "head", "encoder"] if has_head else ["kept", "encoder"]

    values = {}
    for target in question.reported_targets:
        for part in parts:
            share = shares.first(target=target, part=part)
            values[_make_key(part, target)] = _get_value(share)
    return values


def _collect_neighbour_figures(figures: Figures, baseline: MonitorBaseline) -> dict[str, float]:
    """Gives the figures of the neighbours in z, for all cells and for each label."""
    question = baseline.question
    names = list_neighbour_figures()

    # A study of all the cells has a key for every figure that it compares, measured or not. A study
    # of two groups is sure of a key only for "mixing", which is how the groups are confused.
    values = {}
    for name in names:
        always_has_key = ALL in question.reported_targets or name == "mixing"
        if always_has_key and name not in question.uncompared_figures:
            values[name] = math.nan

    # The RNA has every figure that an embedding can have. So its rows decide the other keys, which
    # are then the same in every call.
    figures_by_key = {row.key: row for row in figures}
    for rna_row in baseline.neighbours.figures:
        is_of_one_protein = rna_row.target not in ("", ALL)
        if rna_row.name in names and not is_of_one_protein and question.is_compared(rna_row.key):
            key = f"{rna_row.name}/{rna_row.label}" if rna_row.label else rna_row.name
            values[key] = _get_value(figures_by_key.get(rna_row.key))
    return values


def _collect_depth_figures(figures: Figures, depth: str, question: Question) -> dict[str, float]:
    """Gives how well a regression, and the neighbours, predict each target at one depth."""
    values = {}
    for target in question.reported_targets:
        kept = figures.find(READABLE, target)
        shown = figures.find("shown", target)
        values[f"{_make_key('kept', target)}@{depth}"] = _get_value(kept)
        values[f"{_make_key('shown', target)}@{depth}"] = _get_value(shown)
    return values


def _make_key(name: str, target: str) -> str:
    """Gives "kept/CD56" for a figure of one protein, and plain "kept" for all targets pooled."""
    if target in ("", ALL):
        return name
    return f"{name}/{target}"


def _get_value(figure: Figure | None) -> float:
    return figure.value if figure else math.nan
