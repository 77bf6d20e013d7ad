"""What a finding rests on besides the model, where that is not what it was in format 1 of accepted.json.

The gate names a change here as one of the rule or the pairs, so that nobody takes it for a change in the model.
"""

from ..study.schema import Study

READ_THE_BUDGET = ("loss_in_head", "loss_in_representation")


def basis_of(claim: str, study: Study, has_donors: bool, is_shifted: bool) -> dict[str, str]:
    if study.method != "calibrated":
        return {}
    basis = {"pairs": "within donors"} if has_donors else {}
    if is_shifted:
        basis["scale"] = "from the least value"
    if claim == "lookalike_specific":
        basis["rule"] = "the gaps must shrink"
    if claim in READ_THE_BUDGET:
        basis["rule"] = "both loss budgets"
        if given := study.pairs.given_neighbours:
            basis["pairs"] = f"{given} neighbours {basis.get('pairs', '')}".strip()
    return basis
