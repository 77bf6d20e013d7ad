"""The basis of a finding: what it rests on besides the model.

Releases of cellclaims have changed the rule of some claims, how look-alike pairs are chosen, and
the scale of some targets. Each finding therefore records its "rule", "pairs" and "scale", wherever
these are not what they were in format 1 of accepted.json. The gate names a difference in them as
such, so that nobody takes it for a change in the model.

The strings here are stored in accepted.json. To change one is to declare a new rule.
"""

from ..judge.conditions import Condition
from ..judge.findings import Finding
from ..measure.pipeline import LoadedStudy

# The current rule of each claim whose calibrated rule differs from that of format 1.
CURRENT_RULES = {
    "loss_in_head": "both loss budgets",
    "loss_in_representation": "both loss budgets, and a step that is shown to lose",
    "no_loss": "the diagnosis",
    "mlp_beats_head": "the head must lose",
    "depth_keeps_gap": "the encoder must lose",
    "lookalike_specific": "the gaps must shrink",
    "shown": "across batches",
    "shown_by_label": "across batches",
}
# The claims that only the published method asks, though older records have them under either.
ONLY_PUBLISHED = ("head_inaccurate", "loss_unlocated")


def describe_basis(claim: str, condition: Condition, loaded: LoadedStudy) -> dict[str, str]:
    """Describes a finding's basis. Under the published method, which is fixed, it is empty."""
    study = loaded.study
    question = loaded.question
    if study.method != "calibrated":
        return {}

    basis = {}
    if question.layout.has_donors:
        basis["pairs"] = "within donors"

    # Targets that come already normalised may have been shifted, so that their least value is 0.
    if question.targets.offsets[question.target_columns].any():
        basis["scale"] = "from the least value"

    if claim in CURRENT_RULES:
        basis["rule"] = CURRENT_RULES[claim]

    neighbours = study.pairs.explicit_neighbours
    if claim.startswith("loss_in_") and neighbours:
        basis["pairs"] = f"{neighbours} neighbours {basis.get('pairs', '')}".strip()
    if any(estimate.is_on_random_pairs for estimate in condition.estimates):
        basis["pairs"] = f"at random {basis.get('pairs', '')}".strip()
    return basis


def was_retired(accepted: Finding, method: str) -> bool:
    """Says whether an accepted finding is gone because of an upgrade, and not of the study."""
    if method != "calibrated":
        return False
    if accepted.claim in ONLY_PUBLISHED:
        return True

    current_rule = CURRENT_RULES.get(accepted.claim)
    return current_rule is not None and accepted.basis.get("rule") != current_rule
