"""The regression gate: what changed against accepted.json, and whether that fails the run."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..judge.comparison import Outcome, compare_models
from ..judge.conditions import Verdict
from ..judge.findings import Finding, Findings, Key, compare_findings
from ..judge.pooling import lend_seed_spread
from ..measure.catalogue import FIGURES
from ..measure.figures import Figure, FigureKey, Figures
from ..measure.provenance.setup import make_display_names
from ..measure.unjudged import UnjudgedColumn
from ..pages.claims.run import Change, Kind
from ..pages.words import join_with_and, name_label, percent, points
from ..study.schema import ALL, Study, list_differences
from .rules import was_retired

ACCEPT = "Run with --claims-accept"


@dataclass
class Gate:
    accepted: Findings | None
    study: Study
    check: bool = False
    strict: bool = False
    studies: int = 1  # that are gated together
    cells: dict[str, str] = field(default_factory=dict)  # the digests of this run's

    @cached_property
    def old(self) -> dict[Key, Finding]:
        return self.accepted.by_key() if self.accepted else {}

    @cached_property
    def other_question(self) -> list[Change]:
        now = self.study.question()
        before = self.accepted.question if self.accepted else now
        changes = [
            Change(
                "The question",
                f"changed: other {name}",
                True,
                json.dumps(before.get(name)),
                json.dumps(now[name]),
                "run",
            )
            for name in list_differences(before, now)
        ]
        return changes or self._other_cells()

    def _other_cells(self) -> list[Change]:
        """Figures move as cells are added or relabelled, so on other cells they say nothing of the model."""
        before = self.accepted.cells if self.accepted else {}
        differing = [
            name for name in self.cells if name in before and before[name] != self.cells[name]
        ]
        if not differing:
            return []
        if "cells" in differing:
            what = (
                f"other cells ({self.cells['count']} now, and {before.get('count')} when accepted)"
            )
        else:
            what = f"the same cells have other {join_with_and(differing)}"
        fix = "Run on the accepted cells, or accept a full run of the accepted model on these"
        return [
            Change(
                "The question",
                f"changed: {what}, so the model was not compared. {fix}",
                True,
                kind="run",
            )
        ]

    @property
    def is_demanding(self) -> bool:
        return self.check or self.strict

    @property
    def fails_on_change(self) -> bool:
        return self.strict or self.study.gate == "changed"

    def check_claim(self, new: Finding) -> Change | None:
        old = self.old.get(new.key)

        def change(what: str, fails: bool, kind: Kind = "other") -> Change:
            return Change(str(new.key), what, fails, str(old or ""), str(new), kind, new.key)

        if new.was_skipped and (self.accepted or self.is_demanding):
            return change("was skipped", self.fails_on_change or self.check)
        if not self.accepted or self.other_question:
            return None
        if not old:
            return change("is not accepted yet", self.check and bool(new.conditions))
        what = compare_findings(old, new)
        fails = self.strict or (what == "reversed" and self.fails_on_change)
        if changed := [
            name
            for name in ("rule", "pairs", "scale")
            if old.basis.get(name) != new.basis.get(name)
        ]:
            # Its two verdicts are of unlike things, so even a reversal says nothing of the model.
            why = f"was accepted before a change of its {' and '.join(changed)}, so accept it again"
            return change(why, self.strict or (fails and not self.accepted.scores), "rule")
        return change(what, fails, "reversed" if what == "reversed" else "other") if what else None

    def check_run(
        self,
        evaluated: Collection[Key],
        missing: Collection[Key],
        skipped_files: list[str],
        is_full: bool,
    ) -> list[Change]:
        """`missing` holds the accepted findings that this run should have evaluated, and did not."""
        if not self.accepted:
            return (
                [Change("Nothing", "is accepted yet. Run with --claims-accept", True)]
                if self.is_demanding
                else []
            )
        if skipped_files:
            skipped = (
                Change(file, "was skipped", self.fails_on_change or self.check)
                for file in skipped_files
            )
            return [*self.other_question, *skipped]
        # Earlier releases accepted a claim that cannot apply as one finding without estimates.
        gone = [
            self._gone(key)
            for key in missing
            if self.old[key].is_evaluated or self.old[key].conditions
        ]
        if (
            self.is_demanding
            and not (evaluated or is_full)
            and not any(change.fails for change in gone)
        ):
            return [Change("No claim", "was evaluated", True)]
        return self.other_question or gone

    def check_model(
        self,
        figures: Figures,
        findings: list[Finding],
        is_full: bool,
        unjudged: Sequence[UnjudgedColumn] = (),
    ) -> tuple[Outcome | None, list[Change]]:
        """Gives what `compare` finds against the accepted model, in the figures that this run asks about."""
        if not self.accepted or self.other_question:
            return None, []
        before = {score.key: score for score in self.accepted.scores}
        after = {row.key: row for row in figures.where(is_compared=True)}
        asked = [
            key
            for key in before | after
            if self.asks_about(key.pair_set, key.target, findings, is_full)
        ]

        accepted = self.accepted.to_figures()
        old, new = lend_seed_spread(accepted, figures), lend_seed_spread(figures, accepted)
        outcome = compare_models(old, new, self.study.thresholds, unjudged, self.studies)
        outcome = replace(
            outcome, changes=Figures(row for row in outcome.changes if row.key in asked)
        )
        told = [
            row
            for row in outcome.changes
            if row.reading == "worse" or (row.reading != "not worse" and not row.label)
        ]
        changes = list(map(self._tell_change, told))

        def note(keys: list[FigureKey], what: str, fails: bool, kind: Kind = "unchecked") -> None:
            if keys:
                changes.append(Change(self._subject(keys[0]), what, fails, kind=kind))

        lost = [key for key in asked if key not in after and before[key].is_current]
        new = [key for key in asked if key not in before]
        redefined = [key for key in asked if key in before and not before[key].is_current]
        has_nothing_to_compare = self.study.gate == "worse" and not outcome.changes
        note(lost, "was accepted with a figure, and now has none", True, "run")
        note(
            new,
            f"has no accepted figure, so the gate cannot tell if it is worse. {ACCEPT}",
            has_nothing_to_compare,
        )
        note(
            redefined,
            f"was accepted by an earlier definition, so it is not compared. {ACCEPT}",
            self.strict,
        )
        note(
            [key for key in before if key not in asked],
            "is not compared, as no selected claim is about it",
            False,
        )
        if before and not self.accepted.cells:
            what = (
                f"is from a release that did not record the cells, so these may be others. {ACCEPT}"
            )
            changes.append(Change("accepted.json", what, False, kind="unchecked"))
        for column in unjudged:
            if column.could_decide:
                changes.append(
                    Change(
                        f"The {column.key} {column.column!r}",
                        "is not judged",
                        False,
                        kind="unchecked",
                    )
                )
        return outcome, changes

    def asks_about(
        self, pair_set: str, protein: str, findings: list[Finding], is_full: bool
    ) -> bool:
        return is_full or any(finding.is_about(pair_set, protein) for finding in findings)

    def _gone(self, key: Key) -> Change:
        old = self.old[key]
        if was_retired(old, self.study.method):
            return Change(
                str(key),
                "was retired by an upgrade, so accept again",
                self.strict,
                str(old),
                "",
                "rule",
                key,
            )
        fails = self.strict or (self.fails_on_change and old.verdict != Verdict.NOT_EVALUABLE)
        return Change(str(key), "disappeared", fails, str(old), key=key)

    def _subject(self, key: FigureKey) -> str:
        title = FIGURES[key.name].title
        if key.label:
            title += f" within {name_label(key.label)}"
        if len(self.study.pair_sets) > 1:
            title += f" ({key.pair_set})"
        if key.target in ("", ALL):
            return f"The {title}"
        names = make_display_names(self.study.proteins, self.study.display_names)
        return f"{names.get(key.target, key.target)}: the {title}"

    def _tell_change(self, row: Figure) -> Change:
        subject = self._subject(row.key)
        key = Key(row.name, row.label or None, None, row.target or None, row.pair_set)
        old, new = percent(row.baseline), percent(row.baseline + row.value)
        now = f"{FIGURES[row.name].sentence.format(new)}, against {old} in the accepted model"

        if row.reading == "undecided":
            change = f"a change of {points(row.low):+} to {points(row.high):+} points"
            what = f"may be worse, and these cells cannot tell: {now}, {change}"
            return Change(subject, what, False, kind="undecided", key=key)
        if row.reading == "outweighed":
            return Change(
                subject,
                f"fell, but the model leads in a figure that matters more: {now}",
                False,
                key=key,
            )
        least, most = sorted(points(abs(end)) for end in (row.low, row.high))
        what = f"is {row.reading}: {now}, a change of {points(abs(row.value))} points ({least} to {most})"
        is_worse = row.reading == "worse"
        return Change(subject, what, is_worse, kind="worse" if is_worse else "better", key=key)
