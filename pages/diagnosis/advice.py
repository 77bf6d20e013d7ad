"""Suggests what to do about a diagnosis.

The first screen gets a single next step, and the full page gets all the advice for each target. The
cure depends on where the loss is. A head can be rescaled or retrained. For an encoder, it may help
to read an earlier layer, or to make sure that the genes which carry the loss reach the model.
"""

from ...judge.shares import TOO_WIDE, Budget, Part
from ...measure.details import Gene
from ...measure.figures import Figure
from ...measure.provenance.setup import Setup
from ...measure.regression.targets import TOKENS
from ..sentences import find_shown_loss
from ..words import (
    format_estimate,
    format_percent,
    format_points,
    join_with_and,
    name_depth,
    name_step,
)
from .report import Report

# A gene counts as given to the model if it is a token in this share of the cells that express it.
USUALLY_A_TOKEN = 0.5

ERASED_RESPONSE_ADVICE = (
    "Integrate less strongly, or over a column such as the donor that does not coincide with the "
    "condition."
)


def suggest_next_step(budgets: list[Budget], report: Report) -> str:
    """Suggests a cure for the largest loss of the named targets, or else a way to learn more."""
    largest_loss = _find_largest_loss(budgets)
    if largest_loss:
        budget, part = largest_loss
        if part == "head":
            return _advise_on_head(budget)[0]
        return _advise_on_encoder(budget, report)[0]

    if _erases_a_response(report):
        return ERASED_RESPONSE_ADVICE
    return _suggest_further_run(budgets)


def _find_largest_loss(budgets: list[Budget]) -> tuple[Budget, Part] | None:
    """Finds the budget and the part whose shown loss has the highest lower bound."""
    losses: list[tuple[float, Budget, Part]] = []
    for budget in budgets:
        for part in ("head", "encoder"):
            loss = find_shown_loss(budget, part)
            if loss:
                losses.append((loss.share.low, budget, part))

    if not losses:
        return None
    _, budget, part = max(losses, key=lambda loss: loss[0])
    return budget, part


def _suggest_further_run(budgets: list[Budget]) -> str:
    """Suggests more cells if a share is unsure, and otherwise a scan of the other cell types."""
    shares: list[Figure] = []
    for budget in budgets:
        shares += budget.cells.shares.where(step="")
        shares += budget.pairs.shares.where(step="")
    if not shares:
        return ""

    cells_needed = max(share.cells_needed for share in shares)
    if not cells_needed:
        return "Run scan, to look for blind spots among the other cell types."

    suggestion = f"To decide, ask again with about {cells_needed:,} cells in the file"
    if any(share.note == TOO_WIDE for share in shares):
        suggestion += ", as the embedding has so many columns"
    return f"{suggestion}."


def suggest_next_step_for_all_targets(budget: Budget, report: Report) -> str:
    """Suggests a step for the gravest finding, given the budget of all the targets together."""
    if not budget.is_answered:
        return ""
    if _erases_a_response(report):
        return ERASED_RESPONSE_ADVICE

    best = budget.best_depth
    if best and best.beats_z:
        layer = name_depth(best.depth, report.setup)
        return f"Use {layer} as the embedding instead: it holds {format_percent(best.skill)}."

    assessment = report.assessment
    gain = assessment.gain_over_pca
    trails_pca = gain is not None and gain.reading == "less"
    if assessment.weak_labels or trails_pca:
        return "Run scan to find the cell types and states that it loses, with their genes."

    if assessment.keeps_batches_apart:
        batch_column = report.setup.columns["batch"]
        return f"Integrate over {batch_column!r}, and let rank choose among the results."
    return "Run scan, to look for small losses in single cell types."


def _erases_a_response(report: Report) -> bool:
    return bool(report.assessment.responses.first(reading="loses"))


def list_advice(budget: Budget, report: Report) -> list[str]:
    """Lists all the advice for one target: on the head, the layer to read, and the encoder."""
    advice = _advise_on_head(budget) + _advise_on_depth(budget, report)
    if budget.read_part("encoder") == "loses":
        advice += _advise_on_encoder(budget, report)
    return advice


def _advise_on_head(budget: Budget) -> list[str]:
    """Says how to repair a head that is shown to lose, and how well a refitted one does."""
    kept = budget.find_overall_share("kept")
    refitted_r_squared = budget.refitted_r_squared
    if not find_shown_loss(budget, "head") or not kept or refitted_r_squared is None:
        return []

    advice = []
    scale_loss = find_shown_loss(budget, "head", "scale")
    if scale_loss:
        amount = format_estimate(scale_loss.share) + scale_loss.scope
        advice.append(
            f"Rescale the head: the same predictions on a better scale give back {amount}. "
            "Check head.scale, or fit a curve from its predictions to some measured cells."
        )

    information_loss = find_shown_loss(budget, "head", "information")
    if information_loss:
        amount = format_estimate(information_loss.share) + information_loss.scope
        advice.append(
            f"Retrain the head: the embedding holds {amount} that no rescaling gives back."
        )

    advice.append(
        f"A head refitted on the same embedding has an R² of {refitted_r_squared:.2f}, against "
        f"{kept.value:.2f} now; its predictions are in details/mended_head.csv."
    )
    return advice


def _advise_on_depth(budget: Budget, report: Report) -> list[str]:
    """Says from which layer most of the target can be read, if the model has several.

    For example: "We read the most from layer 2: 72% (confusion 9%) against 64% (confusion 21%) from
    the final embedding, so use that layer instead."
    """
    best = budget.best_depth
    if not best:
        return []

    setup = report.setup
    confusion_by_depth = report.find_confusion_by_depth(budget.pair_set)
    at_best = _format_readable(best.skill, confusion_by_depth.get(best.depth))
    finding = f"We read the most from {name_depth(best.depth, setup)}: {at_best}"
    if best.depth != setup.z:
        at_final = _format_readable(best.skill_at_z, confusion_by_depth.get(setup.z))
        conclusion = "so use that layer instead" if best.beats_z else "a lead that may be chance"
        finding += f" against {at_final} from the final embedding, {conclusion}"
    advice = [f"{finding}."]

    if best.gain_over_first:
        gain = format_points(best.gain_over_first)
        first_layer = name_depth(setup.depths[0], setup)
        advice.append(f"That is {gain} more than from {first_layer}.")

    if best.earliest != best.depth:
        earliest_layer = name_depth(best.earliest, setup)
        gap = format_points(best.within)
        advice.append(f"The earliest layer on a par with it is {earliest_layer} (within {gap}).")
    return advice


def _format_readable(r_squared: float, confusion: Figure | None) -> str:
    """Formats what is read from one layer, as in "72% (confusion 9%)"."""
    if not confusion:
        return format_percent(r_squared)
    return f"{format_percent(r_squared)} (confusion {format_percent(confusion.value)})"


def _advise_on_encoder(budget: Budget, report: Report) -> list[str]:
    """Lists at least one cure for an encoder that is shown to lose, the likeliest first.

    The cures depend on the kind of model. Only if we tokenised the cells ourselves do we know which
    genes reached it.
    """
    setup = report.setup
    advice = []
    best = budget.best_depth
    if best and best.beats_z:
        layer = name_depth(best.depth, setup)
        advice.append(
            f"Use {layer} as the embedding instead, as it holds {format_percent(best.skill)}."
        )

    if not setup.has_tokens:
        return advice + _advise_without_tokens(budget.genes, setup)

    named_genes = report.find_genes(budget)[: len(budget.genes)]
    advice += _advise_on_tokens(named_genes)

    tokenising_loss = find_shown_loss(budget, "encoder", TOKENS)
    if tokenising_loss:
        advice.append(
            f"No layer gives back the {format_percent(tokenising_loss.share.value)} "
            f"that is lost{tokenising_loss.scope} {name_step(TOKENS, setup)}."
        )

    if not advice:
        advice.append(
            "Try another pooling, or fine-tune on these cell types, and check the gain with "
            "compare."
        )
    return advice


def _advise_without_tokens(gene_names: list[str], setup: Setup) -> list[str]:
    """Advises on a model whose input we cannot see, given the genes that carry its loss."""
    genes = join_with_and(gene_names) if gene_names else "the genes that matter to you"
    if setup.is_derived:  # PCA, or an integration of it
        return [
            f"Keep more components, with {genes} among the variable genes; "
            "or correct batches less strongly."
        ]

    advice = [
        f"Check that the model is given {genes}. "
        "If so, try a wider embedding, or weigh them more in training."
    ]
    if len(setup.depths) == 1:
        advice.append("If the model has layers, give them too, to find the one that loses it.")
    return advice


def _advise_on_tokens(genes: list[Gene]) -> list[str]:
    """Advises by how far the genes that carry a loss get into the model.

    A gene may be missing from its vocabulary, be cut from most cells' tokens, or be given to it.
    """
    checked = [gene for gene in genes if gene.in_vocabulary is not None]
    known = [gene for gene in checked if gene.in_vocabulary]
    unknown = [gene.gene for gene in checked if not gene.in_vocabulary]
    cut_off = [gene for gene in known if gene.share_among_tokens < USUALLY_A_TOKEN]
    reaching = [gene.gene for gene in checked if gene.share_among_tokens >= USUALLY_A_TOKEN]

    advice = []
    if unknown:
        advice.append(
            "No layer or pooling can give back what is not in the model's vocabulary: "
            f"{join_with_and(unknown)}."
        )
    if cut_off:
        advice.append(f"{_describe_cut_off_genes(cut_off)}: let it read more genes of each cell.")
    if reaching:
        advice.append(
            f"The model is given {join_with_and(reaching)}, so the loss is inside it: "
            "try another pooling, or fine-tune."
        )
    return advice


def _describe_cut_off_genes(genes: list[Gene]) -> str:
    """Gives "CD8A reaches the model in 20% of the cells that express it and CD8B in 12%"."""
    first, *others = genes
    share = format_percent(first.share_among_tokens)
    clauses = [f"{first.gene} reaches the model in {share} of the cells that express it"]
    for gene in others:
        clauses.append(f"{gene.gene} in {format_percent(gene.share_among_tokens)}")
    return join_with_and(clauses)
