"""What to do about a budget."""

from ..measure.budget import TOKENS, Budget, Gene
from ..measure.figures import Score
from .sentences import in_a_row, in_points, losing_look, percent, place_of, step_of, with_range
from .setup import Setup

MOSTLY = 0.5


def advice(budget: Budget, genes: list[Gene], mixing: dict[str, Score], setup: Setup) -> list[str]:
    """`mixing` is by depth."""
    named = genes[: len(budget.given_back.genes)] if budget.given_back else []
    return [
        *_for_the_head(budget),
        *_best_depth(budget, mixing, setup),
        *_for_the_genes(named),
        *_for_the_encoder(budget, setup),
    ]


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


def _best_depth(budget: Budget, mixing: dict[str, Score], setup: Setup) -> list[str]:
    best = budget.best_depth
    if not best:
        return []

    def figures(depth: str, skill: float) -> str:
        return percent(skill) + (f" (confusion {percent(mixing[depth].value)})" if depth in mixing else "")

    text = f"We read the most from {place_of(best.depth, setup)}: {figures(best.depth, best.skill)}"
    if best.depth != setup.z:
        text += f" against {figures(setup.z, best.skill_at_z)} from the final embedding"
        text += ", so read that layer instead" if best.beats_z else ", a lead that may be chance"
    if best.gain_over_first:
        first, gained = place_of(setup.depths[0], setup), in_points(best.gain_over_first)
        text += f". The layers gain: that is {gained} more than from {first}"
    if best.earliest == best.depth:
        return [f"{text}."]
    return [
        f"{text}.",
        f"The earliest layer on a par with it is {place_of(best.earliest, setup)} (within {in_points(best.within)}).",
    ]


def _for_the_genes(genes: list[Gene]) -> list[str]:
    if not genes:
        return []
    fix = (
        f"Append the log expression of {in_a_row([gene.gene for gene in genes])} to the embedding, scaled like its "
        "own columns, and check the gain with compare."
    )
    tokenised = [gene for gene in genes if gene.in_vocabulary is not None]
    unknown = [gene for gene in tokenised if not gene.in_vocabulary]
    cut_off = [gene for gene in tokenised if gene.in_vocabulary and gene.share_among_tokens < MOSTLY]
    drowned = [gene for gene in tokenised if gene.share_among_tokens >= MOSTLY]
    found = []
    if unknown:
        names = in_a_row([gene.gene for gene in unknown])
        found.append(f"No layer or pooling can give back what is not in the model's vocabulary: {names}.")
    if cut_off:
        found.append(f"{_reaching(cut_off)}: let it read more genes a cell.")
    if drowned:
        found.append(f"{_reaching(drowned)}, so the loss is inside it: try another pooling, or fine-tune.")
    return [*found, fix]


def _reaching(genes: list[Gene]) -> str:
    first, *rest = genes
    words = [f"{first.gene} reaches the model in {percent(first.share_among_tokens)} of the cells that express it"]
    return in_a_row(words + [f"{gene.gene} in {percent(gene.share_among_tokens)}" for gene in rest])


def _for_the_encoder(budget: Budget, setup: Setup) -> list[str]:
    if budget.reading("encoder") != "loses":
        return []
    if len(setup.depths) == 1:
        return ["Give the model's earlier layers too, to find the one that loses it."]
    if setup.has_tokens and (first := losing_look(budget, "encoder", TOKENS)):
        step, among = first
        return [f"No layer gives back the {percent(step.value)} that is lost{among} {step_of(step.depth, setup)}."]
    return []
