"""A sensitivity analysis of the verdicts: each claim is asked again, of other views of the study.

A view reads the same fits by the published method, or without the cells of one label or donor.
robustness.md lists the verdicts that change.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from ..engine.memo import cached_method
from ..evidence.evidence import Evidence
from ..fixtures.claim import Claim
from ..judge.findings import Finding, Key
from ..pages.claims.run import Alternative

# Each view costs its own resampling, so only these claims are asked without each label and donor.
LEAVE_ONE_OUT_CLAIMS = (
    "loss_in_head",
    "loss_in_representation",
    "mlp_beats_head",
    "mlp_beats_linear",
    "head_inaccurate",
    "no_loss",
    "loss_unlocated",
)
# The calibrated rules of these claims read the loss budget, but their published rules need a head.
BUDGET_CLAIMS = ("loss_in_head", "loss_in_representation", "no_loss")


class _View(NamedTuple):
    kind: Literal["label", "donor", "method"]
    name: str  # of the label or donor that is left out, or of the method
    evidence: Evidence


class Robustness:
    """Asks the claims of one study again. Its views are made once, and shared by all claims."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.method_views: list[_View] = []
        if evidence.method.name == "calibrated":
            self.method_views.append(_View("method", "published", evidence.view("published")))

    def ask_again(
        self, test_function: Callable[..., None], key: Key, parameters: Mapping[str, Any]
    ) -> list[Alternative]:
        """Calls a claim's test function on each view that applies to it, and gives the findings."""
        alternatives = []
        for view in self._choose_views(key):
            claim = Claim()
            test_function(claim, view.evidence, **parameters)
            assert claim.condition is not None

            finding = Finding.from_condition(key, claim.condition)
            alternatives.append(Alternative(kind=view.kind, name=view.name, finding=finding))
        return alternatives

    def _choose_views(self, key: Key) -> list[_View]:
        views = []
        if key.claim in LEAVE_ONE_OUT_CLAIMS and key.depth == self.evidence.z and key.pair_set:
            views += self._make_leave_one_out_views(key.pair_set)

        # Without a head, the published rule of a budget claim would train a stand-in for one.
        if self.evidence.fitting.has_head or key.claim not in BUDGET_CLAIMS:
            views += self.method_views
        return views

    @cached_method
    def _make_leave_one_out_views(self, pair_set: str) -> list[_View]:
        """Makes a view without each label and donor that is in a notable share of the pairs."""
        evidence = self.evidence
        lookalikes = evidence.lookalikes()
        omissions = lookalikes.list_left_out(evidence.loaded.cells, evidence.selections[pair_set])
        return [
            _View(omission.kind, omission.name, evidence.view(left_out=omission))
            for omission in omissions
        ]
