"""What to do about a budget."""

from ...judge.shares import TOO_WIDE, Budget
from ...measure.details import Gene
from ...measure.figures import Figure
from ...measure.provenance.setup import Setup
from ...measure.regression.targets import TOKENS
from ..sections import tell_erased
from ..sentences import find_losing_share
from ..words import in_points, join_with_and, name_depth, name_step, percent, with_range
from .report import Report

MOSTLY = 0.5
KEEP_THE_RESPONSE = "Integrate over a column that does not go with the condition, or less strongly."


def suggest_next_step(budgets: list[Budget], report: Report) -> str:
    """For the largest loss that is sure; or else what would decide."""
    losses = [
        (look[0].low, part, one)
        for one in budgets
        for part in ("head", "encoder")
        if (look := find_losing_share(one, part))
    ]
    if losses:
        _, part, budget = max(losses, key=lambda loss: loss[0])
        return (_for_the_head(budget) if part == "head" else _for_the_encoder(budget, report))[0]
    if tell_erased(report.assessment.responses):
        return KEEP_THE_RESPONSE
    shares = [
        share
        for one in budgets
        for share in (*one.cells.shares, *one.pairs.shares)
        if not share.step
    ]
    if needed := max((share.cells_needed for share in shares), default=0):
        why = (
            ", as the embedding has so many columns"
            if any(share.note == TOO_WIDE for share in shares)
            else ""
        )
        return f"To decide, ask again with about {needed:,} cells in the file{why}."
    return "Run scan, to look for blind spots among the other cell types." if shares else ""


def suggest_next_step_for_all_targets(budget: Budget, report: Report) -> str:
    """For the gravest finding."""
    setup, assessment, best = report.setup, report.assessment, budget.best_depth
    if not budget.is_answered:
        return ""
    if tell_erased(assessment.responses):
        return KEEP_THE_RESPONSE
    if best and best.beats_z:
        return f"Read {name_depth(best.depth, setup)} instead: it holds {percent(best.skill)}."
    if assessment.weak_labels or (
        assessment.gain_over_pca and assessment.gain_over_pca.reading == "less"
    ):
        return "Run scan to find the cell types and states that it loses, with their genes."
    if assessment.keeps_batches_apart:
        return f"Integrate over {setup.columns['batch']!r}, and let rank choose among the results."
    return "Run scan to look for small blind spots."


def list_advice(budget: Budget, report: Report) -> list[str]:
    found = [
        *_for_the_head(budget),
        *_best_depth(budget, report.confusion_by_depth(budget.pair_set), report.setup),
    ]
    return found + (
        _for_the_encoder(budget, report) if budget.reading("encoder") == "loses" else []
    )


def _for_the_head(budget: Budget) -> list[str]:
    whole, scale, information = (
        find_losing_share(budget, "head", aspect) for aspect in ("", "scale", "information")
    )
    kept, refitted = budget.total("kept"), budget.refitted_r_squared
    if not (whole and kept) or refitted is None:
        return []
    found = []
    if scale:
        found.append(
            f"Rescale the head: the same predictions on a better scale give back {with_range(scale[0])}{scale[1]}. "
            "Check head.scale, or fit a curve from its predictions to some measured cells."
        )
    if information:
        lacking = f"{with_range(information[0])}{information[1]}"
        found.append(
            f"Retrain the head: the embedding holds {lacking} that no rescaling gives back."
        )
    return [
        *found,
        f"A head refitted on the same embedding has an R² of {refitted:.2f}, against "
        f"{kept.value:.2f} now; its predictions are in details/mended_head.csv.",
    ]


def _best_depth(budget: Budget, mixing: dict[str, Figure], setup: Setup) -> list[str]:
    best = budget.best_depth
    if not best:
        return []

    def figures(depth: str, skill: float) -> str:
        return percent(skill) + (
            f" (confusion {percent(mixing[depth].value)})" if depth in mixing else ""
        )

    text = (
        f"We read the most from {name_depth(best.depth, setup)}: {figures(best.depth, best.skill)}"
    )
    if best.depth != setup.z:
        text += f" against {figures(setup.z, best.skill_at_z)} from the final embedding"
        text += ", so read that layer instead" if best.beats_z else ", a lead that may be chance"
    if best.gain_over_first:
        first, gained = name_depth(setup.depths[0], setup), in_points(best.gain_over_first)
        text += f". The layers gain: that is {gained} more than from {first}"
    if best.earliest == best.depth:
        return [f"{text}."]
    return [
        f"{text}.",
        f"The earliest layer on a par with it is {name_depth(best.earliest, setup)} (within {in_points(best.within)}).",
    ]


def _reaching(genes: list[Gene]) -> str:
    first, *rest = genes
    words = [
        f"{first.gene} reaches the model in {percent(first.share_among_tokens)} of the cells that express it"
    ]
    return join_with_and(
        words + [f"{gene.gene} in {percent(gene.share_among_tokens)}" for gene in rest]
    )


def _for_the_encoder(budget: Budget, report: Report) -> list[str]:
    """The likeliest cure first. It depends on what kind of model this is."""
    setup, best = report.setup, budget.best_depth
    names = budget.genes
    found = []
    if best and best.beats_z:
        found.append(
            f"Read {name_depth(best.depth, setup)} instead, which holds {percent(best.skill)}."
        )
    if not setup.has_tokens:
        return found + _for_a_model_from_elsewhere(
            join_with_and(names) if names else "the groups' markers", setup
        )
    found += _for_the_tokens(report.find_genes(budget)[: len(names)])
    if in_tokens := find_losing_share(budget, "encoder", TOKENS):
        share, among = in_tokens
        found.append(
            f"No layer gives back the {percent(share.value)} that is lost{among} {name_step(TOKENS, setup)}."
        )
    return found or [
        "Try another pooling, or fine-tune on these cell types, and check the gain with compare."
    ]


def _for_a_model_from_elsewhere(genes: str, setup: Setup) -> list[str]:
    if setup.is_derived:
        return [
            f"Keep more components, with {genes} among the variable genes; or correct batches less strongly."
        ]
    found = [
        f"Check that the model is given {genes}. If so, try a wider embedding, or weigh them more in training."
    ]
    if len(setup.depths) == 1:
        found.append("If the model has layers, give them too, to find the one that loses it.")
    return found


def _for_the_tokens(genes: list[Gene]) -> list[str]:
    tokenised = [gene for gene in genes if gene.in_vocabulary is not None]
    unknown = [gene.gene for gene in tokenised if not gene.in_vocabulary]
    cut_off = [
        gene for gene in tokenised if gene.in_vocabulary and gene.share_among_tokens < MOSTLY
    ]
    drowned = [gene.gene for gene in tokenised if gene.share_among_tokens >= MOSTLY]
    found = []
    if unknown:
        found.append(
            f"No layer or pooling can give back what is not in the model's vocabulary: {join_with_and(unknown)}."
        )
    if cut_off:
        found.append(f"{_reaching(cut_off)}: let it read more genes a cell.")
    if drowned:
        found.append(
            f"The model is given {join_with_and(drowned)}, so the loss is inside it: try another pooling, or fine-tune."
        )
    return found
