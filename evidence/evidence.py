"""What a claim may ask of a study. It needs no pytest, so a notebook can ask the same.

Most answers are an `Estimate`, which is a value with its 95% interval, or a `Condition`, which is
supported, refuted or open. They come from two sources:

- The diagnosis. It divides a protein's variance into shares (kept, lost in the head, lost in the
  encoder, unread and noise), which together are that protein's budget. It also measures what a
  cell's neighbours show of it.
- The read-outs. These predict proteins from an embedding, and are scored on look-alike pairs: cells
  of the study's two groups that are neighbours. A pair's gap is its difference in a protein.

A depth is a layer of the model, and z is the last. A pair set is a named selection of the cells,
with the look-alike pairs among them. docs/claims.md describes the questions from a user's side.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..encoders.kinds import ResolvedModel
from ..engine.runner import Runner
from ..judge.claims import (
    estimate_fall_by,
    estimate_figure,
    estimate_gain,
    estimate_loss_by,
    estimate_share,
    judge_loss,
    judge_no_loss,
    judge_nowhere_worse,
    judge_response_kept,
    make_estimate,
)
from ..judge.comparison import compare_models
from ..judge.conditions import Condition, Estimate
from ..judge.methods import METHODS, Comparison
from ..judge.shares import Budget
from ..measure.catalogue import list_neighbour_figures
from ..measure.figures import CELLS, PAIRS, READABLE, FigureKey, Figures
from ..measure.measurements import MEASUREMENT_COLUMNS, Measurement, MeasurementKey
from ..measure.pairs import LeftOut, Lookalikes
from ..measure.pipeline import load_cells_and_model
from ..measure.regression.targets import TOKENS
from ..pages.diagnosis.results import Results
from ..probes.arrays import Array
from ..probes.metrics import METRICS
from ..study.errors import ClaimError, quote_all
from ..study.keywords import make_study
from ..study.schema import ALL
from .readouts.figures import QUOTIENTS, ReadoutFigure
from .readouts.measurements import list_measurements
from .readouts.names import HEAD_READOUT, Readout
from .readouts.pair_table import tabulate_pairs
from .work import StudyWork

if TYPE_CHECKING:
    from pandas import DataFrame

# The two read-outs of each comparison. A read-out is a name or a scikit-learn regressor.
Comparisons = Sequence[tuple[Any, Any]]

HEAD_STEPS = ("scale", "information")  # the two parts of the head's share


class Evidence:
    """Reads and checks a study, and computes its figures when they are first asked for.

    A read-out is a name such as "linear", "head" or "mlp@in", or any scikit-learn regressor.

    Parameters
    ----------
    study
        A study file, the name of a shipped study, a data file, an AnnData or a MuData.
    **keys
        Keys of a study file, as for `cellclaims.diagnose`.
    """

    def __init__(
        self,
        study: Any,
        *,
        found_model: ResolvedModel | None = None,
        runner: Runner | None = None,
        **keys: Any,
    ) -> None:
        settings = make_study(study, keys)
        loaded = load_cells_and_model(settings, runner or Runner(), found_model=found_model)
        loaded.study.require_question()
        self._attach(StudyWork(loaded), loaded.study.method, left_out=None)

    def _attach(self, work: StudyWork, method: str, left_out: LeftOut | None) -> None:
        """Sets every attribute, for reading this work by a method and perhaps on fewer cells."""
        self.work = work
        self.loaded = work.loaded
        self.study = work.loaded.study
        self.thresholds = self.study.thresholds
        self.method = METHODS[method]

        # The stages of the read-outs, from their inputs to their intervals.
        self.inputs = work.inputs
        self.fold_pairs = work.fold_pairs
        self.fitting = work.fitting
        self.resampling = work.resampling
        self.readouts = work.get_estimates(method)

        # The values that a claim's arguments range over.
        self.proteins = self.study.reported_targets
        self.labels = work.labels
        self.label_sizes = work.label_sizes
        self.responses = work.responses
        self.depths = work.inputs.depths
        self.z = work.inputs.z
        self.nonlinear_depths = work.fitting.nonlinear_depths
        self.ablations = list(work.fitting.heads.ablations)
        self.pair_sets = list(self.loaded.question.pair_sets)
        tokens = work.fitting.tokens
        self.token_depths = tokens.depths if tokens else []
        self.token_pair_sets = [tokens.pair_set] if tokens else []

        # The cells that count in each pair set.
        self.selections = self.loaded.question.pair_sets
        self._left_out = ""
        if left_out:
            self.selections = dict.fromkeys(self.pair_sets, left_out.selection)
            self._left_out = str(left_out)

        # The read-outs' figures that claims have asked for, which the report lists.
        self.consulted: dict[MeasurementKey, Measurement] = {}

    def __repr__(self) -> str:
        return f"Evidence({self.study.name!r})"

    def view(self, method: str | None = None, left_out: LeftOut | None = None) -> "Evidence":
        """Gives the same fits as another method reads them, or without one label or donor."""
        return _View(self.work, method or self.method.name, left_out)

    # The shares of the diagnosis

    def answer(self) -> Results:
        """Gives the study's diagnosis, as `cellclaims.diagnose` does."""
        return self.work.diagnose()

    def overall(self, part: str, protein: str, pair_set: str, step: str | None = None) -> Estimate:
        """Gives a share of a protein's variance over all cells, as a fraction (see overall.csv).

        `part` is "kept", "head", "encoder", "unread" or "noise". A `step` narrows it to a part of
        the head's or the encoder's share, and is a value of that file's column of the same name.
        """
        if step not in (*HEAD_STEPS, TOKENS):
            step = self._require_depth(step)
        return estimate_share(self._find_budget(protein, pair_set), part, step, CELLS)

    def share(self, part: str, protein: str, pair_set: str, depth: str | None = None) -> Estimate:
        """Gives a share as `overall` does, but among the look-alike pairs (see budget.csv).

        With a `depth`, it is the share of the encoder's step that ends there.
        """
        step = depth if depth == TOKENS else self._require_depth(depth)
        return estimate_share(self._find_budget(protein, pair_set), part, step, PAIRS)

    def lost_by(self, depth: str, protein: str, pair_set: str, among: str = "cells") -> Estimate:
        """Gives the share that the RNA holds, and that neither this depth nor a later one shows.

        It is `among` all the "cells" or the look-alike "pairs". At z it is the encoder's whole
        share.
        """
        budget = self._find_budget(protein, pair_set)
        depth = self._require_depth(depth) or self.z
        _require_cells_or_pairs(among)
        if depth == self.z:
            return estimate_share(budget, "encoder", None, among)
        return estimate_loss_by(budget, depth, among)

    def fall_by(self, depth: str, protein: str, pair_set: str, among: str = "cells") -> Estimate:
        """Gives the surest fall in what can be read, at any step up to a depth before z.

        A step's fall is the most that can be read before it, less the most from that step on. The
        surest is the one whose interval has the highest lower end.
        """
        budget = self._find_budget(protein, pair_set)
        depth = self._require_depth(depth) or self.z
        _require_cells_or_pairs(among)
        return estimate_fall_by(budget, depth, among)

    def loses(self, part: str, protein: str, pair_set: str) -> Condition:
        """Gives the condition that the "head" or the "encoder" loses some of a protein.

        It is supported where the diagnosis reads "loses", and refuted where it reads "little".
        """
        return judge_loss(self._find_budget(protein, pair_set), part)

    def no_loss(self, protein: str, pair_set: str) -> Condition:
        """Gives the condition that the diagnosis is "no_loss". It is refuted if a part loses."""
        return judge_no_loss(self._find_budget(protein, pair_set))

    # The other figures of the diagnosis

    def figure(
        self, name: str, *, label: str = "", depth: str | None = None, protein: str = ALL
    ) -> Estimate:
        """Gives one of the embedding's figures, overall or in one `label`.

        `name` is "kept", "shown", "label_transfer", "batch_mixing" or "condition_kept".
        """
        figures = self._get_figures(depth)
        return estimate_figure(figures, self._make_figure_key(name, label, protein))

    def gain(
        self, name: str, *, over: str, label: str = "", depth: str | None = None, protein: str = ALL
    ) -> Estimate:
        """Gives a `figure` less another embedding's on the same cells, with a paired interval.

        The other is "pca", a depth, an obsm key, or the "accepted" model. The interval of one label
        allows for testing all labels.
        """
        key = self._make_figure_key(name, label, protein)
        figures = self._get_figures(depth)

        needs_regressions = name == "kept"
        rival_figures = self.work.measure_rival(str(over), needs_regressions)
        family_size = len(self.labels) if label else 1
        return estimate_gain(figures, rival_figures, key, str(over), family=family_size)

    def is_nowhere_worse_than(self, other: str) -> Condition:
        """Gives the condition that `cellclaims.compare` finds it no worse, overall or in any label.

        `other` is "pca", a depth, an obsm key, or the "accepted" model.
        """
        needs_regressions = True
        rival_figures = self.work.measure_rival(str(other), needs_regressions)
        results = self.answer()
        outcome = compare_models(rival_figures, results.final, self.thresholds, results.unjudged)
        return judge_nowhere_worse(outcome)

    def keeps_response(self, label: str) -> Condition:
        """Gives the condition that the embedding keeps one of the study's `responses`.

        It is supported where conditions.csv reads "little", and refuted where it reads "loses".
        """
        responses = self.answer().assessment.responses
        key = self._make_figure_key("condition_kept", label, ALL)
        return judge_response_kept(responses, key.label)

    def mixing(self, pair_set: str, depth: str | None = None) -> Estimate:
        """Gives how often a cell's neighbours are of the other group (see mixing.csv).

        That is at z, at another depth, or in the "RNA".
        """
        self._require_in_study(None, pair_set)
        if depth != "RNA":
            depth = self._require_depth(depth) or self.z
        figure = self.answer().find_confusion_by_depth(pair_set).get(depth)
        why_missing = "the groups share no donor, or the data has no RNA"
        return make_estimate(f"mixing({depth})", figure, why_missing)

    # The read-outs

    def compare(
        self, one: Any, other: Any, depth: str, protein: str, pair_set: str, among: Comparisons = ()
    ) -> Comparison:
        """Gives the read-out `one` less the `other`, in gap ratio and in skill.

        `among` lists the other comparisons of the same claim, so that the intervals allow for all.
        Look-alikes are hardest for the embedding that chose them. So under `calibrated`, read-outs
        of two embeddings or depths are compared on random pairs.
        """
        first, _ = self.fitting.resolve(one, str(depth or self.z))
        second, _ = self.fitting.resolve(other, str(depth or self.z))
        at_random = False
        if self.method.compares_on_random_pairs:
            at_random = self.fitting.is_across_embeddings(first, second)

        rivals = (one, other)
        gap_ratio = self._estimate("gap_ratio", rivals, depth, protein, pair_set, among, at_random)
        skill = self._estimate("skill", rivals, depth, protein, pair_set, among, at_random)
        return Comparison(gap_ratio, skill, self.method, self.thresholds, at_random)

    def score(self, metric: str, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """Gives a read-out's score on the look-alike pairs, by any metric of probes/metrics.py."""
        metrics = [*METRICS, *QUOTIENTS]
        if metric not in metrics:
            raise ClaimError(f"There is no metric {metric!r}. Use one of {quote_all(metrics)}.")
        return self._estimate(metric, (readout,), depth, protein, pair_set)

    def gap_ratio(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """Gives the median predicted gap over the median measured gap, both unsigned."""
        return self.score("gap_ratio", readout, depth, protein, pair_set)

    def skill(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """Gives the fraction of the squared measured gaps that the read-out explains."""
        return self.score("skill", readout, depth, protein, pair_set)

    def specificity(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """Gives the gap ratio on look-alike pairs over that on random pairs."""
        return self.score("specificity_quotient", readout, depth, protein, pair_set)

    def order_rate(self, depth: str, pair_set: str) -> Estimate:
        """Gives the fraction of pairs whose cells a classifier of the groups puts in order."""
        rate = self._estimate("order_rate", ("linear",), depth, protein=None, pair_set=pair_set)
        return replace(rate, by_point=self.method.reads_order_by_point)

    # Arrays and tables

    def embedding(self, depth: str) -> Array:
        """Gives the embedding at a depth as (cells, width), in the order of the data."""
        (depth,) = self.inputs.require_depths([str(depth)], "embedding")
        return self.inputs.get_embedding(depth)

    def lookalikes(self) -> Lookalikes:
        """Gives the diagnosis's look-alike pairs. The read-outs have their own, within folds."""
        return self.work.find_lookalikes()

    def pairs_in(self, pair_set: str) -> Array:
        """Gives the look-alike pairs on which a loss is judged, as (pairs, 2) rows of the data."""
        if not self.study.has_pairs:
            return np.empty((0, 2), int)
        selection = self.selections[pair_set]
        if self.method.name == "published":
            return self.fold_pairs.get_rows(selection)
        return self.lookalikes().select_pairs(self.inputs.get_mask(selection)).rows

    def measurements(self) -> "DataFrame":
        """Gives every figure of the read-outs, as in measurements.csv."""
        import pandas as pd

        rows = [line.row for line in list_measurements(self.readouts)]
        return pd.DataFrame(rows, columns=pd.Index(MEASUREMENT_COLUMNS))

    def pairs(self) -> "DataFrame":
        """Gives the read-outs' look-alike pairs with their gaps, as in pairs.csv."""
        import pandas as pd

        readouts = [Readout("linear", depth=self.z), Readout("mlp", depth=self.z)]
        if self.fitting.has_head and not self.fitting.explain_missing_input(HEAD_READOUT):
            readouts.append(HEAD_READOUT)
        return pd.DataFrame(tabulate_pairs(self.resampling, readouts))

    # Looking up and checking what a claim names

    def _get_figures(self, depth: str | None) -> Figures:
        """Gives the diagnosis's figures at a depth. Those at z are means over the model's seeds."""
        depth = self._require_depth(depth) or self.z
        if depth == self.z:
            return self.answer().final
        return self.answer().select_depth(depth)

    def _make_figure_key(self, name: str, label: str, protein: str) -> FigureKey:
        """Checks a claim's words for a figure, and gives its key in the table of figures."""
        names_in_table = {"kept": READABLE}
        for neighbour_figure in list_neighbour_figures():
            if neighbour_figure != "mixing":  # which has a method of its own
                names_in_table[neighbour_figure] = neighbour_figure
        labels = self.responses if name == "condition_kept" else self.labels

        _require_choice(name, names_in_table)
        _require_choice(label, ["", *labels])
        _require_choice(protein, [ALL, *self.proteins])
        return FigureKey(self.pair_sets[0], protein, names_in_table[name], label)

    def _find_budget(self, protein: str, pair_set: str) -> Budget:
        self._require_in_study(protein, pair_set)
        budget = self.answer().assessment.find_budget(protein, pair_set)
        if self._left_out:
            return budget.without[self._left_out]
        return budget

    def _require_depth(self, depth: str | None) -> str | None:
        """Checks that the model has a depth, and gives it as a string. None stays None."""
        if depth is None:
            return None
        return self.inputs.require_depths([str(depth)], "A claim")[0]

    def _require_in_study(self, protein: str | None, pair_set: str) -> None:
        if protein is not None and protein not in self.proteins:
            raise _make_unknown_name_error(protein, self.proteins)
        if pair_set not in self.pair_sets:
            raise _make_unknown_name_error(pair_set, self.pair_sets)

    def _estimate(
        self,
        metric: str,
        named_readouts: tuple[Any, ...],
        depth: str,
        protein: str | None,
        pair_set: str,
        among: Comparisons = (),
        at_random: bool = False,
    ) -> Estimate:
        """Estimates a metric of one read-out, or its difference between two, for a verdict."""
        self._require_in_study(protein, pair_set)
        if not self.study.has_pairs:
            raise ClaimError(
                "Read-outs on look-alike pairs need two groups. "
                "For an atlas, use figure() and gain()."
            )
        selection = self.selections[pair_set]
        depth = str(depth or self.z)
        readouts = [self.fitting.resolve(named, depth)[0] for named in named_readouts]
        figure = ReadoutFigure(metric, *readouts)

        missing_input = self.resampling.explain_missing_input(figure)
        if missing_input:
            return Estimate(str(figure), problem=missing_input)
        if self.method.rejects_doublets:
            doublet_problem = self.work.find_doublet_problem(pair_set)
            if doublet_problem and not at_random:
                return Estimate(str(figure), problem=doublet_problem)

        family = self._list_family(metric, [named_readouts, *among], depth)
        if at_random:
            # The tables are of the look-alike pairs, so this estimate is recorded in none.
            selection = replace(selection, is_at_random=True)
            estimate = self.readouts.estimate(figure, protein, selection, family)
            return replace(estimate, name=f"{figure} on random pairs", is_on_random_pairs=True)

        estimate = self.readouts.estimate(figure, protein, selection, family)
        self._record_consulted(figure, protein, pair_set)
        return estimate

    def _record_consulted(self, figure: ReadoutFigure, protein: str | None, pair_set: str) -> None:
        """Notes a figure for the report and, if it is a difference, each of its two sides."""
        figures = [figure]
        if figure.versus:
            figures += [ReadoutFigure(figure.metric, readout) for readout in figure.readouts]

        selection = self.selections[pair_set]
        for consulted in figures:
            measurement = self.readouts.make_measurement(consulted, protein, pair_set, selection)
            self.consulted[measurement.identity] = measurement

    def _list_family(
        self, metric: str, variants: list[tuple[Any, ...]], depth: str
    ) -> frozenset[ReadoutFigure]:
        """Gives the figures over which a claim's intervals are simultaneous.

        At z these are the claim's variants. At any other depth they are its variants at all depths.
        """
        family = set()
        for variant in variants:
            resolved = [self.fitting.resolve(named, depth) for named in variant]
            family.add(ReadoutFigure(metric, *(readout for readout, _ in resolved)))
            if depth == self.z:
                continue
            for other_depth in self.depths:
                moved = _move_to_depth(resolved, other_depth)
                if moved is not None:
                    family.add(ReadoutFigure(metric, *moved))
        return frozenset(family)


class _View(Evidence):
    """An `Evidence` that shares another's work, and so reads no study of its own."""

    def __init__(self, work: StudyWork, method: str, left_out: LeftOut | None) -> None:
        self._attach(work, method, left_out)


def _move_to_depth(resolved: list[tuple[Readout, list[str]]], depth: str) -> list[Readout] | None:
    """Moves resolved read-outs to a depth, or gives None if one is not evaluated there.

    Each comes with the depths that it follows a claim to. One that has none stays as it is.
    """
    moved = []
    for readout, depths in resolved:
        if not depths:
            moved.append(readout)
        elif depth in depths:
            moved.append(replace(readout, depth=depth))
        else:
            return None
    return moved


def _require_choice(value: str, choices: Collection[str]) -> None:
    if value not in choices:
        distinct_choices = dict.fromkeys(choice for choice in choices if choice)
        raise ClaimError(f"A claim asks for {value!r}. Use one of {quote_all(distinct_choices)}.")


def _make_unknown_name_error(name: str, known_names: list[str]) -> ClaimError:
    listed = quote_all(known for known in known_names if known)
    return ClaimError(f"A claim asks for {name!r}, but the study has {listed}.")


def _require_cells_or_pairs(among: str) -> None:
    if among not in (CELLS, PAIRS):
        raise ClaimError(f"A share is among the {CELLS!r} or the {PAIRS!r}, and not {among!r}.")
