"""The same verdicts, as the estimates and three-valued conditions that claims take."""

from typing import get_args

from ..measure.conditions.in_rna import name_response
from ..measure.figures import CELLS, PAIRS, READABLE, Figure, FigureKey, Figures, bounds
from ..study.errors import ClaimError, quote_all
from ..study.schema import ALL
from .comparison import Outcome
from .conditions import Condition, Estimate, Verdict
from .diagnosis import NO_READINGS
from .shares import LOSING, Budget, Decomposition, Part

NO_HEAD = "the study gives no predictions of the model's own head"
LACKING_PARTS = {
    "head": NO_HEAD,
    "encoder": "the data has no RNA, so there is nothing before the first depth",
    "noise": "the antibodies are not counts",
}
LACKING_FIGURES = {
    "batch_mixing": "there is one batch, too few cells, or this is an earlier layer",
    "label_transfer": "the study names no labels, they have under 15 cells, or this is an earlier layer",
    "condition_kept": "the RNA shows no response to a condition, or this is an earlier layer",
}
# The verdict of the claim that something is lost.
OF_A_LOSS = {"loses": Verdict.SUPPORTED, "little": Verdict.REFUTED, "unsure": Verdict.INCONCLUSIVE}
REASONS = {
    "loses": "is shown to lose",
    "little": "is shown to lose little",
    "unsure": "may or may not lose",
}


def make_estimate(name: str, figure: Figure | None, problem: str | None = None) -> Estimate:
    """Names a row for a claim. Where there is no row, the `problem` says why."""
    if not figure:
        return Estimate(name, problem=problem, is_of_budget=True)
    return Estimate(name, *bounds(figure), is_of_budget=True)


def estimate_share(budget: Budget, part: str, step: str | None, among: str) -> Estimate:
    _require_part(part, step)
    look, word = _choose_look(budget, among)
    name = f"{word}({part} at {step})" if step else f"{word}({part})"
    share = look.shares.first(part=part, step=step or "")
    if share:
        return make_estimate(name, share)
    return make_estimate(name, None, look.problem or _explain_missing_share(budget, part))


def estimate_loss_by(budget: Budget, depth: str, among: str) -> Estimate:
    """Gives what the RNA holds, less the most that can be read at a depth before z or at any later one."""
    look, word = _choose_look(budget, among)
    return make_estimate(
        f"{word}(encoder by {depth})", look.so_far.first(step=depth), _explain_look(budget, look)
    )


def estimate_fall_by(budget: Budget, depth: str, among: str) -> Estimate:
    """Gives the surest lasting fall of any step up to a depth before z. The first depth has no step before it."""
    look, word = _choose_look(budget, among)
    name, steps = f"{word}(fall by {depth})", [lost.step for lost in look.so_far]
    if depth not in steps:
        return make_estimate(name, None, _explain_look(budget, look))
    falls = [fall for fall in look.falls if fall.step in steps[: steps.index(depth) + 1]]
    if not falls:
        return Estimate(name, 0.0, 0.0, 0.0, is_of_budget=True)
    return make_estimate(name, max(falls, key=lambda fall: fall.low))


def _choose_look(budget: Budget, among: str) -> tuple[Decomposition, str]:
    return (budget.cells, "overall") if among == CELLS else (budget.pairs, "share")


def _explain_look(budget: Budget, look: Decomposition) -> str:
    return look.problem or _explain_missing_share(budget, "encoder")


def judge_loss(budget: Budget, part: str) -> Condition:
    """Reads both looks as the first screen does."""
    _require_part(part, None)
    overall, among_lookalikes = (
        estimate_share(budget, part, None, among) for among in (CELLS, PAIRS)
    )
    if overall.problem:
        return overall.above(0)
    estimates = (overall,) if among_lookalikes.problem else (overall, among_lookalikes)
    reading = budget.reading(part)
    return Condition(OF_A_LOSS[reading], f"the {part} {REASONS[reading]}", estimates)


def judge_no_loss(budget: Budget) -> Condition:
    kept = estimate_share(budget, "kept", None, CELLS)
    if not budget.is_answered:
        return kept.above(0)

    estimates = [kept]
    for part in ("head", "encoder"):
        if budget.total(part):
            estimates += judge_loss(budget, part).estimates
    verdict = Verdict.INCONCLUSIVE
    if budget.diagnosis == "no_loss":
        verdict = Verdict.SUPPORTED
    elif budget.diagnosis in LOSING:
        verdict = Verdict.REFUTED
    return Condition(verdict, f"the diagnosis is {budget.diagnosis}", tuple(estimates))


def estimate_figure(figures: Figures, wanted: FigureKey) -> Estimate:
    """`figures` are those of one embedding."""
    return make_estimate(
        _name_figure(wanted), _find(figures, wanted), _explain_missing_figure(wanted)
    )


def estimate_gain(
    ours: Figures, theirs: Figures, wanted: FigureKey, other: str, family: int
) -> Estimate:
    name = f"{_name_figure(wanted)} over {other}"
    figure, rival = _find(ours, wanted), _find(theirs, wanted)
    if not figure:
        return make_estimate(name, None, _explain_missing_figure(wanted))
    if not rival:
        return Estimate(name, problem=f"{other} has no such figure")
    return make_estimate(name, figure.minus(rival, family))


def judge_nowhere_worse(outcome: Outcome) -> Condition:
    if not outcome.changes:
        return Condition(Verdict.NOT_EVALUABLE, "the two have no figure in common")
    told = outcome.changes.where(reading="worse") or outcome.changes.where(label="")
    estimates = tuple(make_estimate(_name_figure(change.key), change) for change in told)
    if outcome.verdict == "worse":
        names = ", ".join(estimate.name for estimate in estimates)
        return Condition(Verdict.REFUTED, f"it is worse in {names}", estimates)
    if outcome.verdict == "undecided":
        return Condition(
            Verdict.INCONCLUSIVE, "these cells cannot rule out that it is worse", estimates
        )
    return Condition(
        Verdict.SUPPORTED,
        "it is not worse overall, and not shown to be worse in any label",
        estimates,
    )


def judge_response_kept(responses: Figures, label: str) -> Condition:
    loss = next(
        (row for row in responses if name_response(row.label, row.condition) == label), None
    )
    if not loss:
        return Condition(Verdict.NOT_EVALUABLE, "there is no condition")
    if loss.reading in NO_READINGS:
        return Condition(Verdict.NOT_EVALUABLE, NO_READINGS[loss.reading])
    estimate = make_estimate(f"response lost({label})", loss)
    return ~Condition(OF_A_LOSS[loss.reading], f"the loss reads {loss.reading}", (estimate,))


def _find(figures: Figures, wanted: FigureKey) -> Figure | None:
    return figures.where(pair_set=wanted.pair_set).find(wanted.name, wanted.target, wanted.label)


def _name_figure(key: FigureKey) -> str:
    name = "kept" if key.name == READABLE else key.name
    about = ", ".join(part for part in (key.target, key.label) if part not in ("", ALL))
    return f"{name}({about})" if about else name


def _explain_missing_figure(wanted: FigureKey) -> str:
    return LACKING_FIGURES.get(wanted.name, "there are too few cells, or this is an earlier layer")


def _explain_missing_share(budget: Budget, part: str) -> str:
    if not budget.total(part):
        return LACKING_PARTS[part]
    return "the head's scale is unknown" if part == "head" else "the encoder has no such step"


def _require_part(part: str, step: str | None) -> None:
    part_with_step = "head" if step in ("scale", "information") else "encoder"
    if part not in get_args(Part) or (step and part != part_with_step):
        raise ClaimError(
            f"A share is one of {quote_all(get_args(Part))}. Only the encoder's has a depth as its step, and only the "
            "head's has 'scale' or 'information'."
        )
