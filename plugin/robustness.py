"""What the verdicts rest on: the installed claims, asked again of other views of the same fits."""

import importlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from ..evidence.evidence import Evidence
from ..evidence.readouts import Readout
from ..evidence.scores import Figure
from ..evidence.steps.pairing import Selection
from ..fixtures.claim import Claim
from .diagnosis import DIAGNOSES, Found, diagnose
from .discovery import INSTALLED
from .findings import Diagnosis, Finding, Key
from .members import key_of, members_of

WITH_MLP_BEATS_LINEAR = (*DIAGNOSES, "mlp_beats_linear")


def evaluate(evidence: Evidence, claims: Collection[str], **only: str) -> dict[Key, Finding]:
    """Installed claims without pytest. `only` fixes a depth, protein or pair set."""
    found = {}
    for name in claims:
        function = getattr(importlib.import_module(f"cellclaims.claims.test_{name}"), f"test_{name}")
        for member in members_of(function, evidence):
            if all(member[axis] == value for axis, value in only.items()):
                function(claim := Claim(), evidence, **member)
                assert claim.condition is not None
                found[key_of(name, member)] = Finding.of(key_of(name, member), claim.condition)
    return found


@dataclass(frozen=True)
class Alternative:
    """`kind` is "label" or "donor" for one that is left out of the pairs, or "method"."""

    kind: str
    name: str
    verdicts: list[tuple[Finding, Finding]]  # those that change: the study's own, and this view's
    diagnoses: list[tuple[Diagnosis, Diagnosis]]


def alternatives(evidence: Evidence, found: Found) -> list[Alternative]:
    views, z = [], evidence.z
    for pair_set, kind, name, selection in _left_out(evidence):
        view = evidence.view(selections=evidence.selections | {pair_set: selection})
        figures = [Figure("skill", own) for own in (Readout("linear", z), Readout("mlp", z), Readout("head"))]
        evidence.scores.prepare([*figures, Figure("order_rate", Readout("linear", z))], selection)
        views.append((kind, name, evaluate(view, WITH_MLP_BEATS_LINEAR, depth=z, pair_set=pair_set)))
    if evidence.calibrated:
        installed = sorted(path.stem.removeprefix("test_") for path in INSTALLED.glob("test_*.py"))
        views.append(("method", "published", evaluate(evidence.view("published"), installed)))
    own = {(d.protein, d.pair_set): d for d in diagnose(found, evidence)}
    changes = []
    for kind, name, other in views:
        verdicts = [
            (found[key], new) for key, new in other.items() if key in found and found[key].verdict != new.verdict
        ]
        both = [(own.get((new.protein, new.pair_set), new), new) for new in diagnose(other, evidence)]
        changes.append(
            Alternative(kind, name, verdicts, [(old, new) for old, new in both if old.diagnosis != new.diagnosis])
        )
    return changes


def _left_out(evidence: Evidence) -> Iterator[tuple[str, str, str, Selection]]:
    """Each label and donor that is in some of a set's pairs, but not in all."""
    for pair_set, selection in evidence.selections.items():
        pairs = evidence.plan.pairs(selection)["pairs"]
        for kind in ("label", "donor"):
            values = evidence.plan.cells[f"{kind}s"][pairs]
            for name in sorted(set(values.ravel().tolist()) - {""}):
                if not (values == name).any(1).all():
                    fewer = replace(selection, without_labels=tuple(sorted([*selection.without_labels, name])))
                    yield (
                        pair_set,
                        kind,
                        name,
                        fewer if kind == "label" else replace(selection, without_donor=name),
                    )
