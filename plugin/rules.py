"""What a finding rests on besides the model, where that is not what it was in format 1 of accepted.json.

The gate names a change here as one of the rule or the pairs, so that nobody takes it for a change in the model.
"""

from ..judge.conditions import Condition
from ..judge.findings import Finding
from ..measure.pipeline import LoadedStudy

RULES = {
    "loss_in_head": "both loss budgets",
    "loss_in_representation": "both loss budgets, and a step that is shown to lose",
    "no_loss": "the diagnosis",
    "mlp_beats_head": "the head must lose",
    "depth_keeps_gap": "the encoder must lose",
    "lookalike_specific": "the gaps must shrink",
    "shown": "across batches",
    "shown_by_label": "across batches",
}
ONLY_PUBLISHED = ("head_inaccurate", "loss_unlocated")


def describe_basis(claim: str, condition: Condition, loaded: LoadedStudy) -> dict[str, str]:
    study, question = loaded.study, loaded.question
    if study.method != "calibrated":
        return {}
    basis = {"pairs": "within donors"} if question.layout.has_donors else {}
    if question.targets.offsets[question.columns].any():
        basis["scale"] = "from the least value"
    if claim in RULES:
        basis["rule"] = RULES[claim]
    if claim.startswith("loss_in_") and study.pairs.given_neighbours:
        basis["pairs"] = (
            f"{study.pairs.given_neighbours} neighbours {basis.get('pairs', '')}".strip()
        )
    if any(estimate.is_on_random_pairs for estimate in condition.estimates):
        basis["pairs"] = f"at random {basis.get('pairs', '')}".strip()
    return basis


def was_retired(old: Finding, method: str) -> bool:
    """Of an accepted finding that is no longer made: whether a release did that, and not the study."""
    has_old_rule = old.claim in RULES and old.basis.get("rule") != RULES[old.claim]
    return method == "calibrated" and (old.claim in ONLY_PUBLISHED or has_old_rule)
