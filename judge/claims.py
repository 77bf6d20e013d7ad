"""The verdicts of this folder, as the estimates and three-valued conditions that claims take.

A claim is a pytest test of a finding, and asks an `Evidence` for what it needs. That calls the
functions here. Each `estimate_…` turns a row of the table of figures into a named `Estimate`, and
each `judge_…` turns a verdict into a `Condition`. Where there is no row, the result says why.

A `Budget` divides one target's variance into shares, one for each part: what is kept, what the
head loses, what the encoder loses, what no regression reads even from the RNA, and noise. It does
so twice: over all the cells, and among look-alikes, which are pairs of neighbouring cells from
different groups. A depth is a layer of the model, and z is the last one.
"""

from typing import get_args

from ..measure.conditions.in_rna import name_response
from ..measure.figures import (
    CELLS,
    PAIRS,
    READABLE,
    Figure,
    FigureKey,
    Figures,
    get_value_and_interval,
)
from ..study.errors import ClaimError, quote_all
from ..study.schema import ALL
from .comparison import Outcome
from .conditions import Condition, Estimate, Verdict
from .diagnosis import NO_READINGS
from .shares import LOSING_PARTS, Budget, Decomposition, Part

# Why a budget may lack a part, and why an embedding may lack a figure.
NO_HEAD = "the study gives no predictions of the model's own head"
LACKING_PARTS = {
    "head": NO_HEAD,
    "encoder": "the data has no RNA, so what is lost before the first depth cannot be measured",
    "noise": "the antibodies are not counts",
}
LACKING_FIGURES = {
    "batch_mixing": "there is one batch, too few cells, or this is an earlier layer",
    "label_transfer": (
        "the study names no labels, they have under 15 cells, or this is an earlier layer"
    ),
    "condition_kept": "the RNA shows no response to a condition, or this is an earlier layer",
}

# By the reading of a loss: the verdict on the claim that something is lost, and the reason for it.
LOSS_VERDICTS = {
    "loses": Verdict.SUPPORTED,
    "little": Verdict.REFUTED,
    "unsure": Verdict.INCONCLUSIVE,
}
LOSS_REASONS = {
    "loses": "is shown to lose",
    "little": "is shown to lose little",
    "unsure": "may or may not lose",
}


def make_estimate(name: str, figure: Figure | None, problem: str | None = None) -> Estimate:
    """Makes a named estimate of a row. Where there is no row, the `problem` says why."""
    if not figure:
        return Estimate(name, problem=problem, is_from_diagnosis=True)
    return Estimate(name, *get_value_and_interval(figure), is_from_diagnosis=True)


def estimate_share(budget: Budget, part: str, step: str | None, among: str) -> Estimate:
    """Gives the share of a part or of one of its steps, `among` the CELLS or the PAIRS."""
    _require_part(part, step)
    decomposition, prefix = _choose_decomposition(budget, among)
    name = f"{prefix}({part} at {step})" if step else f"{prefix}({part})"

    share = decomposition.shares.first(part=part, step=step or "")
    if not share:
        return make_estimate(name, None, _explain_missing_share(budget, decomposition, part))
    return make_estimate(name, share)


def estimate_loss_by(budget: Budget, depth: str, among: str) -> Estimate:
    """Gives the share that the encoder has lost for good by a depth before z.

    That is what can be predicted from the RNA, less the most that can be predicted from this depth
    or from any later one.
    """
    decomposition, prefix = _choose_decomposition(budget, among)
    name = f"{prefix}(encoder by {depth})"
    loss = decomposition.lost_so_far.first(step=depth)
    return make_estimate(name, loss, _explain_missing_share(budget, decomposition, "encoder"))


def estimate_fall_by(budget: Budget, depth: str, among: str) -> Estimate:
    """Gives the surest lasting fall at any step of the encoder, up to a depth before z.

    A lasting fall is the best R² before a step, less the best from that step on. The surest is
    the one with the highest lower bound.
    """
    decomposition, prefix = _choose_decomposition(budget, among)
    name = f"{prefix}(fall by {depth})"
    steps = [loss.step for loss in decomposition.lost_so_far]
    if depth not in steps:
        return make_estimate(name, None, _explain_missing_share(budget, decomposition, "encoder"))

    steps_so_far = steps[: steps.index(depth) + 1]
    falls = [fall for fall in decomposition.falls if fall.step in steps_so_far]
    if not falls:
        # The first depth has no step before it, so nothing can have fallen.
        return Estimate(name, value=0.0, low=0.0, high=0.0, is_from_diagnosis=True)
    return make_estimate(name, max(falls, key=lambda fall: fall.low))


def estimate_figure(figures: Figures, key: FigureKey) -> Estimate:
    """Gives one figure from the rows of one embedding."""
    figure = _find_figure(figures, key)
    return make_estimate(_name_figure(key), figure, _explain_missing_figure(key))


def estimate_gain(
    figures: Figures, rival_figures: Figures, key: FigureKey, rival_name: str, family: int
) -> Estimate:
    """Gives one embedding's figure less a rival's, paired on the same cells.

    The interval is corrected so that `family` such intervals all hold at once.
    """
    name = f"{_name_figure(key)} over {rival_name}"
    figure = _find_figure(figures, key)
    if not figure:
        return make_estimate(name, None, _explain_missing_figure(key))

    rival_figure = _find_figure(rival_figures, key)
    if not rival_figure:
        return Estimate(name, problem=f"{rival_name} has no such figure")
    return make_estimate(name, figure.minus(rival_figure, family))


def judge_loss(budget: Budget, part: str) -> Condition:
    """Judges the claim that a part loses some of the target.

    It joins the share over all cells with that among look-alikes, as the report's diagnosis does.
    """
    if part not in ("head", "encoder"):
        raise ClaimError(f"Only the 'head' or the 'encoder' can lose, and not {part!r}.")
    overall = estimate_share(budget, part, step=None, among=CELLS)
    among_lookalikes = estimate_share(budget, part, step=None, among=PAIRS)
    if overall.problem:
        return overall.above(0)  # not evaluable, with that problem as the reason

    estimates = (overall,) if among_lookalikes.problem else (overall, among_lookalikes)
    reading = budget.read_part(part)
    return Condition(LOSS_VERDICTS[reading], f"the {part} {LOSS_REASONS[reading]}", estimates)


def judge_no_loss(budget: Budget) -> Condition:
    """Judges the claim that both the head and the encoder lose little of the target."""
    kept = estimate_share(budget, "kept", step=None, among=CELLS)
    if not budget.is_answered:
        return kept.above(0)  # not evaluable, with the budget's problem as the reason

    estimates = [kept]
    for part in ("head", "encoder"):
        if budget.find_overall_share(part):
            estimates += judge_loss(budget, part).estimates

    if budget.diagnosis == "no_loss":
        verdict = Verdict.SUPPORTED
    elif budget.diagnosis in LOSING_PARTS:
        verdict = Verdict.REFUTED
    else:
        verdict = Verdict.INCONCLUSIVE
    return Condition(verdict, f"the diagnosis is {budget.diagnosis}", tuple(estimates))


def judge_nowhere_worse(outcome: Outcome) -> Condition:
    """Judges the claim that a model is no worse than another, overall or in any label."""
    if not outcome.changes:
        return Condition(Verdict.NOT_EVALUABLE, "the two have no figure in common")

    # The finding shows the losses if there are any, and else the figures over all cells.
    reported = outcome.changes.where(reading="worse")
    if not reported:
        reported = outcome.changes.where(label="")
    estimates = tuple(make_estimate(_name_figure(change.key), change) for change in reported)

    if outcome.verdict == "worse":
        names = ", ".join(estimate.name for estimate in estimates)
        return Condition(Verdict.REFUTED, f"it is worse in {names}", estimates)
    if outcome.verdict == "undecided":
        reason = "these cells cannot rule out that it is worse"
        return Condition(Verdict.INCONCLUSIVE, reason, estimates)
    reason = "it is not worse overall, and not shown to be worse in any label"
    return Condition(Verdict.SUPPORTED, reason, estimates)


def judge_response_kept(responses: Figures, label: str) -> Condition:
    """Judges the claim that a response, which is how cells differ between conditions, is kept.

    `responses` has the share that is lost of each. `label` names a label's response or, in a
    screen, a perturbation's.
    """
    matches = (row for row in responses if name_response(row.label, row.condition) == label)
    loss = next(matches, None)
    if not loss:
        return Condition(Verdict.NOT_EVALUABLE, "there is no condition")
    if loss.reading in NO_READINGS:
        return Condition(Verdict.NOT_EVALUABLE, NO_READINGS[loss.reading])

    estimate = make_estimate(f"response lost({label})", loss)
    is_lost = Condition(LOSS_VERDICTS[loss.reading], f"the loss reads {loss.reading}", (estimate,))
    return ~is_lost


def _choose_decomposition(budget: Budget, among: str) -> tuple[Decomposition, str]:
    """Gives the shares among the cells or the pairs, and the word that starts their names."""
    if among == CELLS:
        return budget.cells, "overall"
    return budget.pairs, "share"


def _find_figure(figures: Figures, key: FigureKey) -> Figure | None:
    return figures.where(pair_set=key.pair_set).find(key.name, key.target, key.label)


def _name_figure(key: FigureKey) -> str:
    """Names a figure as a claim's finding shows it, such as "shown(CD56, NK cells)"."""
    name = "kept" if key.name == READABLE else key.name
    subject = ", ".join(word for word in (key.target, key.label) if word not in ("", ALL))
    return f"{name}({subject})" if subject else name


def _explain_missing_figure(key: FigureKey) -> str:
    return LACKING_FIGURES.get(key.name, "there are too few cells, or this is an earlier layer")


def _explain_missing_share(budget: Budget, decomposition: Decomposition, part: str) -> str:
    if decomposition.problem:
        return decomposition.problem
    if not budget.find_overall_share(part):
        return LACKING_PARTS[part]

    # The part is there, so it is one of its steps that is missing.
    if part == "head":
        return "the head's scale is unknown"
    return "the encoder has no such step"


def _require_part(part: str, step: str | None) -> None:
    """Raises a ClaimError unless there is such a part, and it can have such a step."""
    parts = get_args(Part)
    owner_of_step = "head" if step in ("scale", "information") else "encoder"
    has_wrong_step = step and part != owner_of_step
    if part not in parts or has_wrong_step:
        raise ClaimError(
            f"A share is one of {quote_all(parts)}. Only the encoder's has a depth as its step, "
            "and only the head's has 'scale' or 'information'."
        )
