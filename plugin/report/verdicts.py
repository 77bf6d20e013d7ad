"""claims.md and robustness.md: every verdict, and what the verdicts rest on."""

from collections.abc import Iterator
from itertools import groupby

from ..outcome import Outcome
from .markdown import page, section, table, text
from .tables import BACK, by_pair_set


def claims_page(outcome: Outcome) -> str:
    parts = []
    for claim, findings in groupby(outcome.findings, lambda finding: finding.claim):
        rows = [
            [
                "-".join(filter(None, own.key[1:])),
                own.verdict,
                own.reason,
                "; ".join(map(str, own.conditions)),
            ]
            for own in findings
        ]
        parts.append(
            section(
                text(claim),
                text(outcome.statements[claim]),
                table(["member", "verdict", "why", "conditions"], rows),
            )
        )
    simultaneous = " Intervals are simultaneous within a claim's family." * outcome.evidence.calibrated
    return page("# Verdicts", f"{BACK}.{simultaneous}", *parts)


def robustness_page(outcome: Outcome) -> str:
    return page(
        "# What the verdicts rest on",
        f"{BACK}. The fits stay as they are; only the pairs or the reading rule change.",
        section(
            "By donor",
            "Pairs with both cells from one donor. Too few cells give no interval.",
            by_pair_set(outcome, ["gap_ratio_in_donor", "skill_in_donor"]),
        ),
        *_alternatives(outcome),
    )


def _alternatives(outcome: Outcome) -> Iterator[str]:
    titles = {
        "label": "Without one label, at z",
        "donor": "Without one donor, at z",
        "method": "Where the published method would say otherwise",
    }
    for kind, title in titles.items():
        views = [view for view in outcome.alternatives if view.kind == kind]
        diagnoses = [
            (view.name, old.pair_set, old.protein, old.diagnosis, new.diagnosis)
            for view in views
            for old, new in view.diagnoses
        ]
        verdicts = [(view.name, old.key, old.verdict, new) for view in views for old, new in view.verdicts]
        changed = page(
            table([kind, "pair set", "protein", "diagnosis", "becomes"], diagnoses),
            table([kind, "claim", "verdict", "becomes"], verdicts),
        )
        yield section(title, (changed.strip() or "No verdict changes.") if views else "")
