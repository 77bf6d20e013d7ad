"""Describes a budget in sentences that a biologist can put in a paper.

A budget divides one target's variation into five parts: kept by the model, lost in its head, lost
in its encoder, not readable from the RNA, and counting noise. A part's fraction is its share.

Each share is measured over all cells and, where there are two groups, again among look-alike cells,
which are neighbours in the embedding although their groups differ. A loss reads "loses" if it is
shown in either, "little" if it is shown to be small in both, and "unsure" otherwise.
"""

from typing import NamedTuple

from ..judge.shares import TOO_WIDE, Budget, Part
from ..measure.figures import READABLE, RNA, Figure
from ..measure.provenance.cautions import COMPUTED_FROM_RNA
from ..measure.provenance.setup import Setup
from ..reading.target_kinds import TargetKind
from ..study.schema import ALL, LABEL
from .words import (
    format_estimate,
    format_percent,
    join_with_and,
    name_both_groups,
    name_depth,
    name_part,
    name_step,
    round_to_points,
)

# Below this share of neighbours from the other group, a lack of look-alikes is the model's merit.
LITTLE_CONFUSION = 0.05
# An upper bound is never given as less than this, because "at most 0%" would claim too much.
LEAST_UPPER_BOUND = 0.01


class ShownLoss(NamedTuple):
    """A share that reads "loses"."""

    share: Figure
    scope: str  # " among look-alike cells", or nothing for a share over all cells


def describe_budget(budget: Budget, setup: Setup) -> str:
    """Describes where a target's variation goes, in a paragraph that follows the target's name.

    For example: "The model keeps 32% (25 to 40) of how CD4 and CD8 cells vary in CD8a. The head
    drops 31% (24 to 38) that the embedding holds. The embedding loses 23% (17 to 28) that the RNA
    holds. [...] 13% cannot be read from RNA."
    """
    kept = budget.find_overall_share("kept")
    unread = budget.find_overall_share("unread")
    if not (kept and unread):
        return f"No answer: {_use_display_name(budget.cells.problem, budget.protein, setup)}."

    sentences = [_describe_kept(kept, budget.protein, setup)]
    if budget.find_overall_share("head"):
        sentences.append(_describe_head(budget))
    if budget.find_overall_share("encoder"):
        sentences += _describe_encoder(budget, setup)
    sentences.append(_describe_remainder(unread, budget.find_overall_share("noise"), setup))
    sentences += list_caveats(budget, setup.kind)
    return " ".join(sentences)


def _describe_kept(kept: Figure, protein: str, setup: Setup) -> str:
    if protein == ALL:
        target = setup.kind.describe_count(len(setup.targets))
    else:
        target = setup.display_names[protein]
    variation = setup.kind.describe_variation(name_both_groups(setup.groups), target)

    if not setup.has_head:
        return f"The embedding holds {format_estimate(kept)} of {variation}."
    if kept.high < 0:
        return (
            f"The model keeps nothing of {variation}: "
            "its predictions are worse than saying the same of all cells."
        )
    return f"The model keeps {format_estimate(kept)} of {variation}."


def _describe_head(budget: Budget) -> str:
    """Says what the head loses of what the embedding holds, and how.

    A head can lose by a poor scale, which rescaling its predictions would repair, or by dropping
    information, which only retraining would.
    """
    reading = budget.read_part("head")
    if reading == "little":
        return _describe_little_loss(budget, "head", "from the embedding than the head does")
    if reading == "unsure":
        return _describe_unsure_loss(budget, "head", detail="")

    has_poor_scale = budget.read_part("head", "scale") == "loses"
    drops_information = budget.read_part("head", "information") == "loses"
    if has_poor_scale and drops_information:
        detail = ", partly by its scale and partly by dropping information"
    elif has_poor_scale:
        detail = " by being on a poor scale"
    else:
        detail = " that the embedding holds"

    verb = "drops" if drops_information and not has_poor_scale else "loses"
    return _describe_shown_loss(budget, "head", detail, verb)


def _describe_encoder(budget: Budget, setup: Setup) -> list[str]:
    """Says what the encoder loses and, if a loss is shown, where and in which genes."""
    source = "the RNA" if setup.has_rna else name_depth(setup.depths[0], setup)
    reading = budget.read_part("encoder")
    if reading == "little":
        return [_describe_little_loss(budget, "encoder", f"from {source} than from the embedding")]
    if reading == "unsure":
        return [_describe_unsure_loss(budget, "encoder", f" that {source} holds")]

    main_step = describe_main_step(budget, setup)
    sentences = [
        _describe_shown_loss(budget, "encoder", f" that {source} holds{main_step}"),
        "That much cannot be read from the embedding by regression, "
        f"with these {budget.cells.count:,} cells.",
    ]
    has_layers = bool(budget.best_depth)
    if has_layers and not main_step:
        sentences.append("No single layer is to blame, as the loss is there at every layer.")
    sentences.append(_describe_genes(budget))
    return sentences


def describe_main_step(budget: Budget, setup: Setup) -> str:
    """Names the step at which the encoder loses most, as in ", mostly between layer 1 and layer 2".

    It gives nothing unless that step is itself shown to lose. The step is looked for among the same
    cells as the loss that it follows: all cells if they show a loss, and otherwise the look-alikes.
    """
    overall, _ = _get_shares(budget, "encoder")
    if overall.reading == "loses":
        shares = budget.cells.shares
    else:
        shares = budget.pairs.shares

    whole_loss = shares.first(part="encoder", step="")
    losses = shares.where(part="encoder", reading="loses")
    losing_steps = [loss for loss in losses if loss.step not in ("", setup.depths[0])]
    if not (losing_steps and whole_loss):
        return ""

    largest = max(losing_steps, key=lambda loss: loss.value)
    extent = "mostly" if largest.value > whole_loss.value / 2 else "partly"
    return f", {extent} {name_step(largest.step, setup)}"


def _describe_genes(budget: Budget) -> str:
    """Names the genes that carry the encoder's loss, and says how much of it they recover."""
    overall, among_lookalikes = budget.given_back
    if not (budget.genes and overall):
        return "No gene stands out as carrying it."

    recovered = format_estimate(overall)
    if among_lookalikes:
        recovered += f", and {format_estimate(among_lookalikes)} among look-alikes"

    genes = join_with_and(budget.genes)
    if len(budget.genes) > 1:
        return f"{genes} carry what is lost: together they give back {recovered}."
    return f"{genes} carries what is lost: it gives back {recovered}."


def _describe_remainder(unread: Figure, noise: Figure | None, setup: Setup) -> str:
    """Describes the parts that are no fault of the model: the unreadable and the noise."""
    source = "RNA" if setup.has_rna else name_depth(setup.depths[0], setup)
    unreadable = f"{format_percent(max(unread.value, 0))} cannot be read from {source}"
    if noise and round_to_points(noise.value) > 0:
        return f"{unreadable}, and {format_percent(noise.value)} is counting noise."
    return f"{unreadable}."


def _describe_shown_loss(budget: Budget, part: Part, detail: str, verb: str = "loses") -> str:
    """Describes a part that reads "loses". The `detail` follows the size of the loss.

    For example: "The embedding loses 23% (17 to 28) that the RNA holds, and 47% (37 to 57) among
    look-alike cells."
    """
    overall, among_lookalikes = _get_shares(budget, part)
    if among_lookalikes and overall.reading != "loses":
        return (
            f"Among look-alike cells, the {name_part(part)} {verb} "
            f"{format_estimate(among_lookalikes)}{detail}; overall, up to "
            f"{format_upper_bound(overall)}."
        )

    statement = f"The {name_part(part)} {verb} {format_estimate(overall)}{detail}"
    if not among_lookalikes:
        return f"{statement}."
    if among_lookalikes.reading == "loses":
        return f"{statement}, and {format_estimate(among_lookalikes)} among look-alike cells."
    return f"{statement}, and up to {format_upper_bound(among_lookalikes)} among look-alike cells."


def _describe_little_loss(budget: Budget, part: Part, comparison: str) -> str:
    """Describes a part that reads "little".

    For example: "We can read at most 3% more from the RNA than from the embedding."
    """
    overall, among_lookalikes = _get_shares(budget, part)
    statement = f"We can read at most {format_upper_bound(overall)} more {comparison}"
    if among_lookalikes:
        statement += f" ({format_upper_bound(among_lookalikes)} among look-alike cells)"
    return f"{statement}."


def _describe_unsure_loss(budget: Budget, part: Part, detail: str) -> str:
    """Describes a part that reads "unsure". The `detail` follows the size of the loss.

    For example: "The head may lose up to 12%; deciding would take about 3,400 cells."
    """
    overall, among_lookalikes = _get_shares(budget, part)
    statement = f"The {name_part(part)} may lose up to {format_upper_bound(overall)}{detail}"
    shares = [overall]
    if among_lookalikes:
        statement += f", and up to {format_upper_bound(among_lookalikes)} among look-alike cells"
        shares.append(among_lookalikes)

    cells_needed = max(share.cells_needed for share in shares)
    if any(share.note == TOO_WIDE for share in shares):
        return (
            f"{statement}; an embedding with so many columns can be judged only with about "
            f"{cells_needed:,} cells."
        )
    return f"{statement}; deciding would take about {cells_needed:,} cells."


def _get_shares(budget: Budget, part: Part) -> tuple[Figure, Figure | None]:
    """Gets a part's share over all cells, which must exist, and any share among look-alikes."""
    overall = budget.find_overall_share(part)
    assert overall
    return overall, budget.find_lookalike_share(part)


def format_upper_bound(*shares: Figure) -> str:
    """Formats the most that any of these shares could be, as in "12%"."""
    upper_bounds = [share.high for share in shares]
    return format_percent(max(*upper_bounds, LEAST_UPPER_BOUND))


def find_shown_loss(budget: Budget, part: Part, step: str = "") -> ShownLoss | None:
    """Finds the share that shows a part to lose: over all cells, or else among look-alikes."""
    overall = budget.find_overall_share(part, step)
    if overall and overall.reading == "loses":
        return ShownLoss(overall, scope="")

    among_lookalikes = budget.find_lookalike_share(part, step)
    if among_lookalikes and among_lookalikes.reading == "loses":
        return ShownLoss(among_lookalikes, scope=" among look-alike cells")
    return None


def list_caveats(budget: Budget, kind: TargetKind) -> list[str]:
    """Lists the signs that a budget's target is no fair test of the model."""
    caveats = []
    if budget.is_from_rna:
        caveats.append(
            "The RNA gives it all but exactly, so it was probably computed from the same RNA: "
            f"{COMPUTED_FROM_RNA}"
        )
    return caveats + describe_leads_over_rna(budget.leads_over_rna, kind)


def describe_leads_over_rna(leads: dict[str, float], kind: TargetKind) -> list[str]:
    """Warns that the embedding or the head tells more of a target than the RNA seems to hold.

    `leads` has the excess of either or both. It cannot be proved that a model saw the answers, so
    each warning says what was observed and what it may mean.
    """
    warnings = []
    for part, lead in leads.items():
        if part == READABLE:
            observation = "embedding holds"
            suspicion = f"it was given {kind.seen_by}"
        else:
            observation = "head predicts"
            suspicion = f"it was trained on these cells' {kind.answers}"

        warnings.append(
            f"The model's {observation} {round_to_points(lead)} points more than we can read from "
            f"RNA: either it learnt from far more cells, or {suspicion}, and then these figures "
            "do not hold."
        )
    return warnings


def describe_confusion(
    confusion_by_depth: dict[str, Figure], budgets: list[Budget], setup: Setup
) -> str:
    """Says how often neighbours are of the other group, in one pair set.

    It adds why any of that pair set's `budgets` has no answer among look-alike cells.
    """
    if setup.z not in confusion_by_depth:
        return ""

    confusion = confusion_by_depth[setup.z]
    summary = (
        f"In the embedding, {format_estimate(confusion)} of the neighbours of "
        f"{name_both_groups(setup.groups)} are of the other group"
    )
    if setup.has_rna:
        summary += f", against {format_percent(confusion_by_depth[RNA].value)} in the RNA"

    problems = []
    for budget in budgets:
        if budget.is_answered and budget.pairs.problem:
            problems.append(_use_display_name(budget.pairs.problem, budget.protein, setup))

    all_lack_pairs = all(budget.lacks_pairs for budget in budgets)
    if problems and all_lack_pairs and confusion.value < LITTLE_CONFUSION:
        return (
            f"{summary}. The model hardly confuses these groups, "
            "so there are too few look-alike cells to judge."
        )

    sentences = [f"{summary}."]
    for problem in dict.fromkeys(problems):
        sentences.append(f"Among look-alike cells there is no answer: {problem}.")
    return " ".join(sentences)


def describe_population(budget: Budget) -> str:
    """Gives the losses' intervals for other donors, or nothing if there are too few donors.

    For example: "In donors like these, the embedding loses 12 to 31%."
    """
    clauses = []
    for share in budget.population:
        if share.part in ("head", "encoder"):
            interval = f"{round_to_points(share.low)} to {format_percent(share.high)}"
            clauses.append(f"the {name_part(share.part)} loses {interval}")

    if not clauses:
        return ""
    return f"In donors like these, {' and '.join(clauses)}."


def _use_display_name(problem: str | None, protein: str, setup: Setup) -> str:
    """Rewrites the reason for a missing answer with the protein's name as the page shows it."""
    if not problem:
        return ""
    if protein in (LABEL, ALL):  # in a reason, "label" and "all" are ordinary words
        return problem
    return problem.replace(protein, setup.display_names[protein])
