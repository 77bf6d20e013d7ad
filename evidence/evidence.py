"""What a claim may ask of a study. It needs no pytest, so a notebook can ask the same."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..encoders.kinds import FoundModel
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
from ..measure.measurements import MEASUREMENT_COLUMNS, Identity, Measurement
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
from .readouts.measurements import list_measurements, tabulate_pairs
from .readouts.names import HEAD_READOUT, Readout
from .work import StudyWork

if TYPE_CHECKING:
    from pandas import DataFrame

Comparisons = Sequence[tuple[Any, Any]]


class Evidence:
    """A study's figures, computed when they are first asked for. Making it reads and checks the study.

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
        found_model: FoundModel | None = None,
        runner: Runner | None = None,
        **keys: Any,
    ) -> None:
        loaded = load_cells_and_model(
            make_study(study, keys), runner or Runner(), found=found_model
        )
        loaded.study.require_question()
        self._look_at(StudyWork(loaded), loaded.study.method, left_out=None)

    def _look_at(self, work: StudyWork, method: str, left_out: LeftOut | None) -> None:
        self.work, self.loaded, self.study = work, work.loaded, work.loaded.study
        self.material, self.fold_pairs = work.material, work.fold_pairs
        self.fitting, self.figures = work.fitting, work.resampling

        self.thresholds = self.study.thresholds
        self.proteins = self.study.asked_about
        self.labels, self.label_sizes, self.responses = (
            work.labels,
            work.label_sizes,
            work.responses,
        )
        self.depths, self.z = self.material.depths, self.material.z
        self.nonlinear_depths = self.fitting.nonlinear_depths
        self.ablations = list(self.fitting.heads.ablations)
        self.token_depths = self.fitting.tokens.depths if self.fitting.tokens else []
        self.token_pair_sets = [self.fitting.tokens.pair_set] if self.fitting.tokens else []

        self.pair_sets = list(self.loaded.question.pair_sets)
        self.selections = self.loaded.question.pair_sets
        if left_out:
            self.selections = dict.fromkeys(self.pair_sets, left_out.selection)
        self._left_out = str(left_out) if left_out else ""

        self.method = METHODS[method]
        self.readouts = work.read_by(method)
        self.consulted: dict[Identity, Measurement] = {}  # the figures that claims have asked for

    def __repr__(self) -> str:
        return f"Evidence({self.study.name!r})"

    def answer(self) -> Results:
        """The diagnosis."""
        return self.work.diagnose()

    def lookalikes(self) -> Lookalikes:
        """The pairs of the budget. Read-outs have their own, within folds."""
        return self.work.find_lookalikes()

    def pairs_in(self, pair_set: str) -> Array:
        """The look-alike pairs that the three rules read, as (pairs, 2) rows of the embeddings."""
        if not self.study.has_pairs:
            return np.empty((0, 2), int)
        selection = self.selections[pair_set]
        if self.method.name == "published":
            return self.fold_pairs.rows(selection)
        return self.lookalikes().among(self.material.mask(selection)).rows

    def overall(self, part: str, protein: str, pair_set: str, step: str | None = None) -> Estimate:
        """A line of overall.csv, as a fraction.

        `part` is "kept", "head", "encoder", "unread" or "noise". A `step` is one of that column's values.
        """
        step = step if step in ("scale", "information", TOKENS) else self._depth(step)
        return estimate_share(self._budget(protein, pair_set), part, step, CELLS)

    def share(self, part: str, protein: str, pair_set: str, depth: str | None = None) -> Estimate:
        """A line of budget.csv: the same among look-alikes. A `depth` gives the encoder's step that ends there."""
        step = depth if depth == TOKENS else self._depth(depth)
        return estimate_share(self._budget(protein, pair_set), part, step, PAIRS)

    def figure(
        self, name: str, *, label: str = "", depth: str | None = None, protein: str = ALL
    ) -> Estimate:
        """Its "kept", "shown", "label_transfer", "batch_mixing" or "condition_kept", overall or in one `label`."""
        scores = self._figures_at(depth)
        return estimate_figure(scores, self._wanted(name, label, protein))

    def gain(
        self, name: str, *, over: str, label: str = "", depth: str | None = None, protein: str = ALL
    ) -> Estimate:
        """That figure less another embedding's on the same cells, with a paired interval.

        The other is "pca", a depth, an obsm key, or the "accepted" model. A label's interval allows for all labels.
        """
        wanted, ours = self._wanted(name, label, protein), self._figures_at(depth)
        theirs = self.work.measure_rival(str(over), name == "kept")
        return estimate_gain(
            ours, theirs, wanted, str(over), family=len(self.labels) if label else 1
        )

    def is_nowhere_worse_than(self, other: str) -> Condition:
        """As `compare` has it, overall and in every label. `other` is as in `gain`."""
        theirs, answer = self.work.measure_rival(str(other), True), self.answer()
        outcome = compare_models(theirs, answer.final, self.thresholds, answer.unjudged)
        return judge_nowhere_worse(outcome)

    def keeps_response(self, label: str) -> Condition:
        """Supported where conditions.csv reads "little", and refuted where it reads "loses"."""
        return judge_response_kept(
            self.answer().assessment.responses, self._wanted("condition_kept", label, ALL).label
        )

    def mixing(self, pair_set: str, depth: str | None = None) -> Estimate:
        """A line of mixing.csv: at z, at another depth, or in the "RNA"."""
        self._require_known(None, pair_set)
        depth = depth if depth == "RNA" else self._depth(depth) or self.z
        figure = self.answer().confusion_by_depth(pair_set).get(depth)
        return make_estimate(
            f"mixing({depth})", figure, "the groups share no donor, or the data has no RNA"
        )

    def lost_by(self, depth: str, protein: str, pair_set: str, among: str = "cells") -> Estimate:
        """The share that the RNA holds, and that can be read neither at this depth nor at any later one.

        It is `among` all the "cells", or the look-alike "pairs". At z it is the encoder's whole share.
        """
        budget, depth = self._budget(protein, pair_set), self._depth(depth) or self.z
        if depth == self.z:
            return estimate_share(budget, "encoder", None, _require_look(among))
        return estimate_loss_by(budget, depth, _require_look(among))

    def fall_by(self, depth: str, protein: str, pair_set: str, among: str = "cells") -> Estimate:
        """The surest fall at any step up to a depth before z: the best level before it, less the best from it on."""
        return estimate_fall_by(
            self._budget(protein, pair_set), self._depth(depth) or self.z, _require_look(among)
        )

    def loses(self, part: str, protein: str, pair_set: str) -> Condition:
        """Supported where the "head" or "encoder" reads "loses", and refuted where it reads "little"."""
        return judge_loss(self._budget(protein, pair_set), part)

    def no_loss(self, protein: str, pair_set: str) -> Condition:
        """Supported where that is the diagnosis, and refuted where a part loses."""
        return judge_no_loss(self._budget(protein, pair_set))

    def compare(
        self, one: Any, other: Any, depth: str, protein: str, pair_set: str, among: Comparisons = ()
    ) -> Comparison:
        """`one` minus `other`. `among` lists the other comparisons of the same claim, which join its family.

        Under `calibrated`, read-outs of two embeddings or depths are compared on pairs that neither chose.
        """
        rivals = [
            self.fitting.resolve(readout, str(depth or self.z))[0] for readout in (one, other)
        ]
        at_random = self.method.pits_on_random_pairs and self.fitting.read_other_embeddings(*rivals)
        gap_ratio, skill = (
            self._estimate(metric, (one, other), depth, protein, pair_set, among, at_random)
            for metric in ("gap_ratio", "skill")
        )
        return Comparison(gap_ratio, skill, self.method, self.thresholds, at_random)

    def score(self, metric: str, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """Any metric of `probes/metrics.py`, by name."""
        if metric not in (*METRICS, *QUOTIENTS):
            raise ClaimError(
                f"There is no metric {metric!r}. Use one of {quote_all([*METRICS, *QUOTIENTS])}."
            )
        return self._estimate(metric, (readout,), depth, protein, pair_set)

    def gap_ratio(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """The median predicted gap over the median measured one."""
        return self.score("gap_ratio", readout, depth, protein, pair_set)

    def skill(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """The share of the squared measured gaps that the read-out explains."""
        return self.score("skill", readout, depth, protein, pair_set)

    def specificity(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        """The gap ratio on look-alike pairs over that on random pairs."""
        return self.score("specificity_quotient", readout, depth, protein, pair_set)

    def order_rate(self, depth: str, pair_set: str) -> Estimate:
        """The share of pairs in which a classifier between the groups scores the first cell higher."""
        rate = self._estimate("order_rate", ("linear",), depth, None, pair_set)
        return replace(rate, by_point=self.method.reads_order_by_point)

    def embedding(self, depth: str) -> Array:
        """(cells, width), in the order of the data."""
        return self.material.at(self.material.require_depths([str(depth)], "embedding")[0])

    def measurements(self) -> "DataFrame":
        """Every figure of the study, as in measurements.csv."""
        import pandas as pd

        return pd.DataFrame(
            [line.row for line in list_measurements(self.readouts)],
            columns=pd.Index(MEASUREMENT_COLUMNS),
        )

    def pairs(self) -> "DataFrame":
        """The look-alike pairs, as in pairs.csv."""
        import pandas as pd

        readouts = [Readout("linear", depth=self.z), Readout("mlp", depth=self.z)]
        readouts += [HEAD_READOUT] if self.fitting.has_head else []
        return pd.DataFrame(
            tabulate_pairs(self.figures, [one for one in readouts if not self.fitting.lacks(one)])
        )

    def view(self, method: str | None = None, left_out: LeftOut | None = None) -> "Evidence":
        """The same fits, read by another method or without a label or donor."""
        return _View(self.work, method or self.method.name, left_out)

    def _figures_at(self, depth: str | None) -> Figures:
        """Those at z are the mean of the model's seeds."""
        depth = self._depth(depth) or self.z
        return self.answer().final if depth == self.z else self.answer().at(depth)

    def _wanted(self, name: str, label: str, protein: str) -> FigureKey:
        names = {"kept": READABLE} | {
            name: name for name in list_neighbour_figures() if name != "mixing"
        }
        labels = self.responses if name == "condition_kept" else self.labels
        for value, known in (
            (name, names),
            (label, ["", *labels]),
            (protein, [ALL, *self.proteins]),
        ):
            if value not in known:
                raise ClaimError(
                    f"A claim asks for {value!r}. Use one of {quote_all(dict.fromkeys(filter(None, known)))}."
                )
        return FigureKey(self.pair_sets[0], protein, names[name], label)

    def _budget(self, protein: str, pair_set: str) -> Budget:
        self._require_known(protein, pair_set)
        budget = self.answer().assessment.find_budget(protein, pair_set)
        return budget.without[self._left_out] if self._left_out else budget

    def _depth(self, depth: str | None) -> str | None:
        return None if depth is None else self.material.require_depths([str(depth)], "A claim")[0]

    def _require_known(self, protein: str | None, pair_set: str) -> None:
        for value, known in ((protein, [*self.proteins, None]), (pair_set, self.pair_sets)):
            if value not in known:
                raise ClaimError(
                    f"A claim asks for {value!r}, but the study has {quote_all(filter(None, known))}."
                )

    def _estimate(
        self,
        metric: str,
        named: tuple[Any, ...],
        depth: str,
        protein: str | None,
        pair_set: str,
        among: Comparisons = (),
        at_random: bool = False,
    ) -> Estimate:
        self._require_known(protein, pair_set)
        if not self.study.has_pairs:
            raise ClaimError(
                "Read-outs on look-alike pairs need two groups. For an atlas, use figure() and gain()."
            )
        selection, depth = self.selections[pair_set], str(depth or self.z)
        figure = ReadoutFigure(
            metric, *(self.fitting.resolve(readout, depth)[0] for readout in named)
        )
        if lacking := self.figures.lacks(figure):
            return Estimate(str(figure), problem=lacking)
        doublets = self.method.heeds_doublets and self.work.find_doublet_problem(pair_set)
        if doublets and not at_random:
            return Estimate(str(figure), problem=doublets)
        family = self._family(metric, [named, *among], depth)
        if at_random:  # the tables are of the look-alikes, so this joins none
            estimate = self.readouts.estimate(
                figure, protein, replace(selection, is_at_random=True), family
            )
            return replace(estimate, name=f"{figure} on random pairs", is_on_random_pairs=True)
        estimate = self.readouts.estimate(figure, protein, selection, family)
        for shown in dict.fromkeys(
            [figure, *(ReadoutFigure(metric, readout) for readout in figure.readouts)]
        ):
            measurement = self.readouts.measurement(shown, protein, pair_set, selection)
            self.consulted[measurement.identity] = measurement
        return estimate

    def _family(
        self, metric: str, variants: list[tuple[Any, ...]], depth: str
    ) -> frozenset[ReadoutFigure]:
        """At z a family is the claim's variants; at any other depth, those at all depths."""
        members = set()
        for variant in variants:
            resolved = [self.fitting.resolve(readout, depth) for readout in variant]
            shared = [
                at for at in self.depths if all(at in moves for _, moves in resolved if moves)
            ]
            for at in [depth] if depth == self.z else [depth, *shared]:
                readouts = (
                    replace(readout, depth=at) if moves else readout for readout, moves in resolved
                )
                members.add(ReadoutFigure(metric, *readouts))
        return frozenset(members)


def _require_look(among: str) -> str:
    if among not in (CELLS, PAIRS):
        raise ClaimError(f"A share is among the {CELLS!r} or the {PAIRS!r}, and not {among!r}.")
    return among


class _View(Evidence):
    def __init__(self, work: StudyWork, method: str, left_out: LeftOut | None) -> None:
        self._look_at(work, method, left_out)
