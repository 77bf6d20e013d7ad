"""A budget in words that a biologist can put in a paper."""

from ..judge.shares import TOO_WIDE, Budget, Part
from ..measure.figures import READABLE, Figure
from ..measure.provenance.cautions import COMPUTED_FROM_RNA
from ..measure.provenance.setup import Setup
from ..reading.target_kinds import TargetKind
from ..study.schema import ALL, LABEL
from .words import (
    join_with_and,
    name_both_groups,
    name_depth,
    name_step,
    percent,
    points,
    with_range,
)

MIXED = "look-alike cells"
HARDLY_MIXED = 0.05


def describe_budget(budget: Budget, setup: Setup) -> str:
    """What follows the protein's name."""
    kept, unread, noise, name = (
        budget.total("kept"),
        budget.total("unread"),
        budget.total("noise"),
        setup.display_names[budget.protein],
    )
    if not (kept and unread):
        return f"No answer: {_as_displayed(budget.cells.problem, budget.protein, setup)}."
    groups = name_both_groups(setup.groups)
    variation = setup.kind.variation(
        groups, setup.kind.counted(len(setup.targets)) if budget.protein == ALL else name
    )
    parts = [
        f"{'The model keeps' if setup.given_head else 'The embedding holds'} {with_range(kept)} of {variation}."
    ]
    if kept.high < 0 and setup.given_head:
        parts = [
            f"The model keeps nothing of {variation}: its predictions are worse than saying the same of all cells."
        ]
    source = "the RNA" if setup.has_rna else name_depth(setup.depths[0], setup)
    if budget.total("head"):
        parts.append(_head(budget))
    if budget.total("encoder"):
        parts += [
            _encoder(budget, source, describe_main_step(budget, setup)),
            *_where(budget, setup),
            *_genes(budget),
        ]
    rest = (
        f"{percent(max(unread.value, 0))} cannot be read from {'RNA' if setup.has_rna else source}"
    )
    parts.append(
        f"{rest}, and {percent(noise.value)} is counting noise."
        if noise and points(noise.value) > 0
        else f"{rest}."
    )
    return " ".join([*parts, *list_caveats(budget, setup.kind)])


def list_caveats(budget: Budget, kind: TargetKind) -> list[str]:
    computed = f"The RNA gives it all but exactly, so it was probably computed from the same RNA: {COMPUTED_FROM_RNA}"
    return [computed] * budget.is_from_rna + describe_lead_over_rna(budget.beyond_rna, kind)


def _as_displayed(problem: str | None, protein: str, setup: Setup) -> str:
    return (problem or "").replace(
        protein, protein if protein == LABEL else setup.display_names[protein]
    )


def describe_lead_over_rna(leads: dict[str, float], kind: TargetKind) -> list[str]:
    """It cannot be proved that a model saw the answers, so this says what is seen and what it may mean."""
    doubts = {
        READABLE: "embedding holds {} points more than we can read from RNA: either it learnt from far more "
        f"cells, or it was given {kind.seen_by}",
        "head": "head predicts {} points more than we can read from RNA: either it learnt from far more cells, "
        f"or it was trained on these cells' {kind.answers}",
    }
    return [
        f"The model's {doubts[name].format(points(lead))}, and then these figures do not hold."
        for name, lead in leads.items()
    ]


def _head(budget: Budget) -> str:
    if budget.reading("head") == "little":
        return _at_most(budget, "head", "from the embedding than its head does")
    if budget.reading("head") == "unsure":
        return _unsure(budget, "head", "")
    is_scale, is_information = (
        budget.reading("head", aspect) == "loses" for aspect in ("scale", "information")
    )
    if is_information and not is_scale:
        return _loses(budget, "head", "drops", " that the embedding holds")
    cause = {
        (True, True): ", partly by its scale and partly by dropping information",
        (True, False): " by being on a poor scale",
    }
    return _loses(
        budget, "head", "loses", cause.get((is_scale, is_information), " that the embedding holds")
    )


def _encoder(budget: Budget, source: str, where: str) -> str:
    if budget.reading("encoder") == "loses":
        return _loses(budget, "encoder", "loses", f" that {source} holds{where}")
    if budget.reading("encoder") == "little":
        return _at_most(budget, "encoder", f"from {source} than from the embedding")
    return _unsure(budget, "encoder", f" that {source} holds")


def _where(budget: Budget, setup: Setup) -> list[str]:
    if budget.reading("encoder") != "loses":
        return []
    found = [
        f"That much cannot be read from the embedding by regression, with these {budget.cells.count:,} cells."
    ]
    if budget.best_depth and not describe_main_step(budget, setup):
        found.append("No layer is shown to lose it: no depth's pooled output has it.")
    return found


def _genes(budget: Budget) -> list[str]:
    overall, mixed = budget.given_back
    if not (budget.genes and overall):
        return (
            ["No gene stands out as carrying it."] if budget.reading("encoder") == "loses" else []
        )
    carry = (
        "carry what is lost: together they give"
        if len(budget.genes) > 1
        else "carries what is lost: it gives"
    )
    among = f", and {with_range(mixed)} among look-alikes" if mixed else ""
    return [f"{join_with_and(budget.genes)} {carry} back {with_range(overall)}{among}."]


def _looks(budget: Budget, part: Part) -> tuple[Figure, Figure | None]:
    overall = budget.total(part)
    assert overall
    return overall, budget.share(part)


def _loses(budget: Budget, part: Part, verb: str, what: str) -> str:
    overall, mixed = _looks(budget, part)
    if mixed and overall.reading != "loses":
        return f"Among {MIXED}, its {part} {verb} {with_range(mixed)}{what}; overall, up to {_bound(overall)}."
    among = (
        f", and {with_range(mixed) if mixed.reading == 'loses' else f'up to {_bound(mixed)}'} among {MIXED}"
        if mixed
        else ""
    )
    return f"Its {part} {verb} {with_range(overall)}{what}{among}."


def _at_most(budget: Budget, part: Part, comparison: str) -> str:
    overall, mixed = _looks(budget, part)
    among = f" ({_bound(mixed)} among {MIXED})" if mixed else ""
    return f"We can read at most {_bound(overall)} more {comparison}{among}."


def _unsure(budget: Budget, part: Part, what: str) -> str:
    overall, mixed = _looks(budget, part)
    looks = [share for share in (overall, mixed) if share]
    among = f", and up to {_bound(mixed)} among {MIXED}" if mixed else ""
    needed = f"about {max(share.cells_needed for share in looks):,} cells"
    settling = f"to decide would take {needed}"
    if any(share.note == TOO_WIDE for share in looks):
        settling = (
            f"the embedding has too many columns for these cells to tell, which takes {needed}"
        )
    return f"Its {part} may lose up to {_bound(overall)}{what}{among}; {settling}."


def _bound(share: Figure) -> str:
    return percent(max(share.high, 0.01))


def find_losing_share(budget: Budget, part: Part, step: str = "") -> tuple[Figure, str] | None:
    """The share that is shown to lose, over all cells if that is; and words that say if it is the other."""
    looks = (budget.total(part, step), ""), (budget.share(part, step), f" among {MIXED}")
    return next(
        ((share, words) for share, words in looks if share and share.reading == "loses"), None
    )


def describe_main_step(budget: Budget, setup: Setup) -> str:
    """Named only where that step is itself shown to lose, in the budget whose figure it follows."""
    look = budget.cells if _looks(budget, "encoder")[0].reading == "loses" else budget.pairs
    encoder = look.shares.first(part="encoder", step="")
    losing = [
        row
        for row in look.shares.where(part="encoder", reading="loses")
        if row.step not in ("", setup.depths[0])
    ]
    if not (losing and encoder):
        return ""
    step = max(losing, key=lambda step: step.value)
    return f", {'mostly' if step.value > encoder.value / 2 else 'partly'} {name_step(step.step, setup)}"


def describe_confusion(mixing: dict[str, Figure], budgets: list[Budget], setup: Setup) -> str:
    """Of one pair set. `mixing` is by depth."""
    if setup.z not in mixing:
        return ""
    against = f", against {percent(mixing['RNA'].value)} in the RNA" if setup.has_rna else ""
    parts = [
        f"In the embedding, {with_range(mixing[setup.z])} of the neighbours of {name_both_groups(setup.groups)} "
        f"are of the other group{against}."
    ]
    lacking = [budget for budget in budgets if budget.is_answered and budget.pairs.problem]
    if (
        lacking
        and all(budget.lacks_pairs for budget in budgets)
        and mixing[setup.z].value < HARDLY_MIXED
    ):
        return f"{parts[0]} The model hardly confuses these groups, so there are too few look-alike cells to judge."
    for problem in dict.fromkeys(
        _as_displayed(one.pairs.problem, one.protein, setup) for one in lacking
    ):
        parts.append(f"Among {MIXED} there is no answer: {problem}.")
    return " ".join(parts)


def describe_population(budget: Budget) -> str:
    """The intervals over all cells for donors like these; nothing where there are too few."""
    ranges = [
        f"the {share.part} loses {points(share.low)} to {percent(share.high)}"
        for share in budget.population
        if share.part in ("head", "encoder")
    ]
    return f"In donors like these, {' and '.join(ranges)}." if ranges else ""
