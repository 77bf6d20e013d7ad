"""A model's figures, alone or against another embedding's, as the estimates and conditions that claims take."""

from dataclasses import replace

from ..judge.comparison import standings_of, verdict_of
from ..measure.figures import Score, ScoreKey, bounds, find_score
from ..measure.responses import Response
from ..pages.label_tables import NO_READINGS
from ..probes.verdicts import Condition, Estimate, Verdict
from ..study.schema import ALL, Thresholds

NAMES = {"kept": "embedding", "shown": "shown", "batch_mixing": "batch_mixing", "condition_kept": "condition_kept"}
LACKING = {
    "batch_mixing": "there is one batch, too few cells, or this is an earlier layer",
    "condition_kept": "the RNA shows no response to a condition, or this is an earlier layer",
}
OF_A_RESPONSE = {"little": Verdict.SUPPORTED, "loses": Verdict.REFUTED, "unsure": Verdict.INCONCLUSIVE}


def estimate(scores: list[Score], wanted: ScoreKey) -> Estimate:
    if not (score := _find(scores, wanted)):
        return _lacking(_name(wanted), wanted)
    return Estimate(_name(wanted), *bounds(score), is_of_budget=True)


def gain(ours: list[Score], theirs: list[Score], wanted: ScoreKey, other: str, family: int) -> Estimate:
    name = f"{_name(wanted)} over {other}"
    one, rival = _find(ours, wanted), _find(theirs, wanted)
    if not (one and rival):
        return Estimate(name, problem=f"{other} has no such figure") if one else _lacking(name, wanted)
    return replace(one.minus(rival, family), name=name, is_of_budget=True)


def nowhere_worse(old: list[Score], new: list[Score], limits: Thresholds) -> Condition:
    if not (standings := standings_of(old, new, limits)):
        return Condition(Verdict.NOT_EVALUABLE, "the two have no figure in common")
    worse = [one for one in standings if one.verdict == "worse"]
    told = worse or [one for one in standings if not one.label]
    estimates = tuple(Estimate(_name(one.key), one.change, one.low, one.high, is_of_budget=True) for one in told)
    if worse:
        return Condition(Verdict.REFUTED, f"it is worse in {', '.join(one.name for one in estimates)}", estimates)
    if verdict_of(standings) == "undecided":
        return Condition(Verdict.INCONCLUSIVE, "these cells cannot rule out that it is worse", estimates)
    return Condition(Verdict.SUPPORTED, "it is not worse overall, and not shown to be worse in any label", estimates)


def keeps_response(responses: list[Response], label: str) -> Condition:
    response = next((one for one in responses if one.label == label), None)
    if not response or response.reading in NO_READINGS:
        return Condition(Verdict.NOT_EVALUABLE, NO_READINGS[response.reading] if response else "there is no condition")
    lost = Estimate(f"response lost({label})", response.value, response.low, response.high, is_of_budget=True)
    return Condition(OF_A_RESPONSE[response.reading], f"the loss reads {response.reading}", (lost,))


def _find(scores: list[Score], wanted: ScoreKey) -> Score | None:
    in_set = [score for score in scores if score.pair_set == wanted.pair_set]
    return find_score(in_set, wanted.figure, wanted.protein, wanted.label)


def _name(key: ScoreKey) -> str:
    about = ", ".join(part for part in (key.protein, key.label) if part not in ("", ALL))
    figure = "kept" if key.figure == "embedding" else key.figure
    return f"{figure}({about})" if about else figure


def _lacking(name: str, wanted: ScoreKey) -> Estimate:
    problem = LACKING.get(wanted.figure, "there are too few cells, or this is an earlier layer")
    return Estimate(name, problem=problem, is_of_budget=True)
