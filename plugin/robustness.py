"""What a verdict rests on: the same claim, asked again of other views of the same fits."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from ..engine.memo import cached_method
from ..evidence.evidence import Evidence
from ..fixtures.claim import Claim
from ..judge.findings import Finding, Key
from ..pages.claims.run import Alternative

# Each view costs its own resamples, so only these are asked without each label and donor.
ASKED_WITHOUT = (
    "loss_in_head",
    "loss_in_representation",
    "mlp_beats_head",
    "mlp_beats_linear",
    "head_inaccurate",
    "no_loss",
    "loss_unlocated",
)
OF_THE_BUDGET = ("loss_in_head", "loss_in_representation", "no_loss")
Variation = tuple[Literal["label", "donor", "method"], str, Evidence]


class Robustness:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        is_calibrated = evidence.method.name == "calibrated"
        self.other_methods: list[Variation] = (
            [("method", "published", evidence.view("published"))] if is_calibrated else []
        )

    def ask_again(
        self, rule: Callable[..., None], key: Key, parameters: Mapping[str, Any]
    ) -> Iterator[Alternative]:
        # The published rules of these need a head, and asking them would train a stand-in.
        views = (
            self.other_methods
            if self.evidence.fitting.has_head or key.claim not in OF_THE_BUDGET
            else []
        )
        if key.claim in ASKED_WITHOUT and key.depth == self.evidence.z and key.pair_set:
            views = self._without_each(key.pair_set) + views
        for kind, name, view in views:
            rule(claim := Claim(), view, **parameters)
            assert claim.condition is not None
            yield Alternative(
                kind=kind, name=name, finding=Finding.from_condition(key, claim.condition)
            )

    @cached_method
    def _without_each(self, pair_set: str) -> list[Variation]:
        evidence = self.evidence
        fewer = evidence.lookalikes().left_out(evidence.loaded.cells, evidence.selections[pair_set])
        return [(left.kind, left.name, evidence.view(left_out=left)) for left in fewer]
