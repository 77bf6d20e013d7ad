"""The regression gate: what changed against accepted.json, and whether that fails the run.

The gate makes three checks, each of which gives `Change`s:

- `check_run`: is the same question asked of the same cells, and is every accepted finding there?
- `check_claim`: has a claim's verdict reversed, or have its estimates moved?
- `check_model`: is the model worse in any figure, by the paired test that `compare` uses?

docs/ci.md has the table of which changes fail under which settings.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..judge.comparison import Outcome, compare_models
from ..judge.conditions import Verdict
from ..judge.findings import Finding, Findings, Key, RecordedFigure, compare_findings
from ..judge.pooling import lend_seed_spread
from ..measure.catalogue import FIGURES
from ..measure.figures import Figure, FigureKey, Figures
from ..measure.provenance.setup import make_display_names
from ..measure.unjudged import UnjudgedColumn
from ..pages.claims.run import Change, ChangeKind
from ..pages.words import format_percent, join_with_and, name_label, round_to_points
from ..study.schema import ALL, Study, list_differences
from .rules import was_retired

HOW_TO_ACCEPT = "Run with --claims-accept"
# What a finding rests on besides the model; see rules.py.
BASIS_PARTS = ("rule", "pairs", "scale")


@dataclass
class Gate:
    """Compares a run of one study with what was accepted for it."""

    accepted: Findings | None  # None if there is no accepted.json
    study: Study
    check: bool = False  # --claims-check: a claim that is not accepted yet fails
    strict: bool = False  # --claims-strict: any change of a finding fails
    study_count: int = 1  # how many are gated together, and share one error rate
    cell_digests: dict[str, str] = field(default_factory=dict)  # of this run's cells and columns

    @cached_property
    def accepted_findings(self) -> dict[Key, Finding]:
        return self.accepted.index_by_key() if self.accepted else {}

    @cached_property
    def question_changes(self) -> list[Change]:
        """The changes of the question, or else of the cells. If there are any, nothing compares."""
        if not self.accepted:
            return []
        old = self.accepted.question
        new = self.study.describe_question()

        changes = []
        for part in list_differences(old, new):
            change = Change(
                "The question",
                f"changed: other {part}",
                fails=True,
                old=json.dumps(old.get(part)),
                new=json.dumps(new[part]),
                kind="run",
            )
            changes.append(change)
        return changes or self._check_cells(self.accepted.cells)

    @property
    def requires_accepted(self) -> bool:
        """Whether the run fails if there is nothing to compare."""
        return self.check or self.strict

    @property
    def fails_on_change(self) -> bool:
        """Whether a changed finding fails the run, and not only a worse model."""
        return self.strict or self.study.gate == "changed"

    @property
    def fails_on_skip(self) -> bool:
        return self.fails_on_change or self.check

    def check_run(
        self,
        evaluated: Collection[Key],
        missing: Collection[Key],
        skipped_files: list[str],
        is_full: bool,
    ) -> list[Change]:
        """Lists the changes of the run as a whole, and the accepted findings that are gone.

        `missing` has the accepted findings that this run should have evaluated, and did not.
        """
        if not self.accepted:
            if not self.requires_accepted:
                return []
            return [Change("Nothing", "is accepted yet. Run with --claims-accept", fails=True)]

        if skipped_files:
            skips = [Change(file, "was skipped", self.fails_on_skip) for file in skipped_files]
            return self.question_changes + skips

        gone = []
        for key in missing:
            # Earlier releases accepted a claim that cannot apply as one finding without estimates.
            # Such a claim is not collected, and nothing is lost with it.
            old = self.accepted_findings[key]
            if old.is_evaluated or old.conditions:
                gone.append(self._describe_missing(old))

        is_empty_selection = not evaluated and not is_full
        already_fails = any(change.fails for change in gone)
        if self.requires_accepted and is_empty_selection and not already_fails:
            return [Change("No claim", "was evaluated", fails=True)]
        return self.question_changes or gone

    def check_claim(self, new: Finding) -> Change | None:
        """Compares one finding with the accepted one, and gives None if there is nothing to say."""
        old = self.accepted_findings.get(new.key)

        def make_change(description: str, fails: bool, kind: ChangeKind = "other") -> Change:
            old_text = str(old) if old else ""
            return Change(str(new.key), description, fails, old_text, str(new), kind, new.key)

        if new.was_skipped and (self.accepted or self.requires_accepted):
            return make_change("was skipped", fails=self.fails_on_skip)
        if not self.accepted or self.question_changes:
            return None
        if not old:
            return make_change("is not accepted yet", fails=self.check and bool(new.conditions))

        description = compare_findings(old, new)
        is_reversed = description == "reversed"
        fails = self.strict or (is_reversed and self.fails_on_change)

        changed_parts = [part for part in BASIS_PARTS if old.basis.get(part) != new.basis.get(part)]
        if changed_parts:
            # The two verdicts are of unlike things, so even a reversal says nothing of the model.
            # It fails only if no figures were accepted by which to check the model instead.
            parts = " and ".join(changed_parts)
            return make_change(
                f"was accepted before a change of its {parts}, so accept it again",
                fails=self.strict or (fails and not self.accepted.scores),
                kind="rule",
            )

        if not description:
            return None
        return make_change(description, fails, kind="reversed" if is_reversed else "other")

    def check_model(
        self,
        figures: Figures,
        findings: list[Finding],
        is_full: bool,
        unjudged: Sequence[UnjudgedColumn] = (),
    ) -> tuple[Outcome | None, list[Change]]:
        """Compares the model's figures with the accepted model's, as `compare` would.

        Only the figures that the run selects count: all in a full run, and otherwise those that
        the `findings` are about. `unjudged` has the columns, such as a batch, that the study names
        and that got no figure. The outcome is None if the models cannot be compared.
        """
        if not self.accepted or self.question_changes:
            return None, []

        old = {figure.key: figure for figure in self.accepted.scores}
        new = {figure.key: figure for figure in figures.where(is_compared=True)}
        selected = [key for key in old | new if is_figure_selected(key, findings, is_full)]

        outcome = self._compare_models(self.accepted.to_figures(), figures, unjudged)
        differences = Figures(row for row in outcome.changes if row.key in selected)
        outcome = replace(outcome, changes=differences)

        changes = [self._describe_difference(row) for row in differences if _is_noteworthy(row)]
        changes += self._list_uncompared(
            old, new.keys(), selected, was_any_compared=bool(differences)
        )
        changes += _list_caveats(self.accepted, unjudged)
        return outcome, changes

    def _check_cells(self, accepted_digests: dict[str, str]) -> list[Change]:
        """Gives a change if the cells or their columns are not the accepted ones.

        Figures move as cells are added or relabelled, so on other cells they say nothing of the
        model. A digest that the accepted file does not have is taken to be the same.
        """
        differing = [
            name
            for name, digest in self.cell_digests.items()
            if name in accepted_digests and accepted_digests[name] != digest
        ]
        if not differing:
            return []

        if "cells" in differing:
            new_count = self.cell_digests["count"]
            old_count = accepted_digests.get("count")
            difference = f"other cells ({new_count} now, and {old_count} when accepted)"
        else:
            difference = f"the same cells have other {join_with_and(differing)}"

        fix = "Run on the accepted cells, or accept a full run of the accepted model on these"
        description = f"changed: {difference}, so the model was not compared. {fix}"
        return [Change("The question", description, fails=True, kind="run")]

    def _describe_missing(self, old: Finding) -> Change:
        if was_retired(old, self.study.method):
            description = "was retired by an upgrade, so accept again"
            return Change(
                str(old.key), description, self.strict, str(old), kind="rule", key=old.key
            )

        fails = self.strict or (self.fails_on_change and old.verdict != Verdict.NOT_EVALUABLE)
        return Change(str(old.key), "disappeared", fails, str(old), key=old.key)

    def _compare_models(
        self, old: Figures, new: Figures, unjudged: Sequence[UnjudgedColumn]
    ) -> Outcome:
        # If only one side was trained with several seeds, the other is taken to vary as much.
        old_with_spread = lend_seed_spread(old, new)
        new_with_spread = lend_seed_spread(new, old)
        return compare_models(
            old_with_spread, new_with_spread, self.study.thresholds, unjudged, self.study_count
        )

    def _list_uncompared(
        self,
        old: dict[FigureKey, RecordedFigure],
        new_keys: Collection[FigureKey],
        selected: list[FigureKey],
        was_any_compared: bool,
    ) -> list[Change]:
        """Gives a change for each reason why figures were not compared. It names the first."""
        lost = [key for key in selected if key not in new_keys and old[key].is_current]
        added = [key for key in selected if key not in old]
        redefined = [key for key in selected if key in old and not old[key].is_current]
        unselected = [key for key in old if key not in selected]

        changes = []

        def add_change(
            keys: list[FigureKey], description: str, fails: bool, kind: ChangeKind = "unchecked"
        ) -> None:
            if keys:
                changes.append(Change(self._name_figure(keys[0]), description, fails, kind=kind))

        add_change(
            lost,
            "was measured in the accepted model, and cannot be measured now",
            fails=True,
            kind="run",
        )
        # A gate that asks only whether the model is worse must not pass without any comparison.
        add_change(
            added,
            f"has no accepted figure, so the gate cannot tell if it is worse. {HOW_TO_ACCEPT}",
            fails=self.study.gate == "worse" and not was_any_compared,
        )
        add_change(
            redefined,
            f"was accepted by an earlier definition, so it is not compared. {HOW_TO_ACCEPT}",
            fails=self.strict,
        )
        add_change(unselected, "is not compared, as no selected claim is about it", fails=False)
        return changes

    def _name_figure(self, key: FigureKey) -> str:
        """Names a figure as the subject of a sentence, such as "CD56: the embedding"."""
        title = FIGURES[key.name].title
        if key.label:
            title += f" within {name_label(key.label)}"
        if len(self.study.pair_sets) > 1:
            title += f" ({key.pair_set})"

        if key.target in ("", ALL):
            return f"The {title}"
        display_names = make_display_names(self.study.proteins, self.study.display_names)
        return f"{display_names.get(key.target, key.target)}: the {title}"

    def _describe_difference(self, row: Figure) -> Change:
        """Describes one paired difference of the new model less the accepted one."""
        subject = self._name_figure(row.key)
        key = Key(
            claim=row.name,
            variant=row.label or None,
            depth=None,
            protein=row.target or None,
            pair_set=row.pair_set,
        )

        old_value = format_percent(row.baseline)
        new_value = format_percent(row.baseline + row.value)
        new_sentence = FIGURES[row.name].sentence.format(new_value)
        values = f"{new_sentence}, against {old_value} in the accepted model"

        if row.reading == "undecided":
            interval = (
                f"a change of {round_to_points(row.low):+} to {round_to_points(row.high):+} points"
            )
            description = f"is too uncertain to rule out a small loss: {values}, {interval}"
            return Change(subject, description, fails=False, kind="undecided", key=key)

        if row.reading == "outweighed":
            description = f"fell, but the model leads in a figure that matters more: {values}"
            return Change(subject, description, fails=False, key=key)

        # The reading, "worse" or "better", gives the direction, so the sizes go without a sign.
        size = round_to_points(abs(row.value))
        least, most = sorted([round_to_points(abs(row.low)), round_to_points(abs(row.high))])
        description = f"is {row.reading}: {values}, a change of {size} points ({least} to {most})"
        if row.reading == "worse":
            return Change(subject, description, fails=True, kind="worse", key=key)
        return Change(subject, description, fails=False, kind="better", key=key)


def is_figure_selected(key: FigureKey, findings: list[Finding], is_full: bool) -> bool:
    """Says whether a run covers a figure. A partial run covers those that its claims are about."""
    return is_full or any(finding.is_about(key.pair_set, key.target) for finding in findings)


def _is_noteworthy(difference: Figure) -> bool:
    """Says whether a difference gets a line. That of a single label does only if it is worse."""
    if difference.label:
        return difference.reading == "worse"
    return difference.reading != "not worse"


def _list_caveats(accepted: Findings, unjudged: Sequence[UnjudgedColumn]) -> list[Change]:
    """Lists what else keeps the gate from vouching for the whole model. None of it fails a run."""
    caveats = []
    if accepted.scores and not accepted.cells:
        description = (
            "is from a release that did not record the cells, so these may be others. "
            f"{HOW_TO_ACCEPT}"
        )
        caveats.append(Change("accepted.json", description, fails=False, kind="unchecked"))

    for column in unjudged:
        if column.could_decide:
            subject = f"The {column.key} {column.column!r}"
            caveats.append(Change(subject, "is not judged", fails=False, kind="unchecked"))
    return caveats
