"""What to do about a budget."""

from .budget import Budget, MixingShare
from .sentences import in_points, losing_look, percent, place_of, step_of, with_range
from .setup import Setup


def advice(budget: Budget, mixing: dict[str, MixingShare], setup: Setup) -> list[str]:
    """`mixing` is by depth."""
    return [*_for_the_head(budget), *_best_depth(budget, mixing, setup), *_for_the_encoder(budget, setup)]


def _for_the_head(budget: Budget) -> list[str]:
    whole, scale, information = (losing_look(budget, "head", aspect) for aspect in ("", "scale", "information"))
    if not (whole and budget.mending):
        return []
    found = []
    if scale:
        found.append(
            f"Rescale the head: the same predictions on a better scale give back {with_range(scale[0])}{scale[1]}. "
            "Check head.scale, or fit a curve from its predictions to some measured cells."
        )
    if information:
        lacking = f"{with_range(information[0])}{information[1]}"
        found.append(f"Retrain the head: the embedding holds {lacking} that no rescaling gives back.")
    return [
        *found,
        f"A head refitted on the same embedding has an R² of {budget.mending.r_squared:.2f}, against "
        f"{budget.mending.r_squared_before:.2f} now; its predictions are in mended_head.csv.",
    ]


def _best_depth(budget: Budget, mixing: dict[str, MixingShare], setup: Setup) -> list[str]:
    best = budget.best_depth
    if not best:
        return []

    def figures(depth: str, skill: float) -> str:
        return percent(skill) + (f" (mixing {percent(mixing[depth].value)})" if depth in mixing else "")

    text = f"We read the most from {place_of(best.depth, setup)}: {figures(best.depth, best.skill)}"
    if best.depth != setup.z:
        text += f" against {figures(setup.z, best.skill_at_z)} from the final embedding"
        text += ", so read that layer instead" if best.beats_z else ", a lead that may be chance"
    if best.earliest == best.depth:
        return [f"{text}."]
    return [
        f"{text}.",
        f"The earliest layer on a par with it is {place_of(best.earliest, setup)} (within {in_points(best.within)}).",
    ]


def _for_the_encoder(budget: Budget, setup: Setup) -> list[str]:
    if budget.reading("encoder") != "loses":
        return []
    if len(setup.depths) == 1:
        return ["Give the model's earlier layers too, to find the one that loses it."]
    if first := losing_look(budget, "encoder", setup.depths[0]):
        step, among = first
        return [f"No layer gives back the {percent(step.value)} that is lost{among} {step_of(step.depth, setup)}."]
    return []
