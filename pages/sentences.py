"""A budget in words that a biologist can put in a paper."""

import re

from ..measure.budget import TOKENS, Budget, Part, Share, find_share
from ..measure.figures import FIGURES, Score, ScoreKey
from ..measure.responses import Response
from ..measure.scan import BlindSpot
from ..reading.target_kinds import TargetKind
from ..study.schema import ALL, LABEL
from .setup import Setup

COMPUTED_FROM_RNA = "then this shows how much of that computation the model keeps, and is no independent test of it."
MIXED = "look-alike cells"
HARDLY_MIXED = 0.05


def percent(fraction: float) -> str:
    return f"{points(fraction)}%"


def points(fraction: float) -> int:
    return round(100 * fraction)


def in_points(fraction: float) -> str:
    return f"{points(fraction)} points" if points(fraction) > 1 else "1 point"


def with_range(share: Share | BlindSpot | Score | Response) -> str:
    return f"{percent(share.value)} ({points(share.low)} to {points(share.high)})"


def depth_in_words(depth: str) -> str:
    if depth in ("in", "z"):
        return "the first layer's input" if depth == "in" else "the final embedding"
    return f"layer {depth}" if depth.isdigit() else f"the layer called {depth}"


def place_of(depth: str, setup: Setup) -> str:
    return depth_in_words("z" if depth == setup.z else depth)


def step_of(depth: str, setup: Setup) -> str:
    """The step of the encoder that ends at `depth`."""
    if depth == TOKENS and depth not in setup.depths:
        return "in genes that never reach the model (tokenising)"
    if depth == setup.depths[0]:
        return f"up to {place_of(depth, setup)}"
    before = setup.depths[setup.depths.index(depth) - 1]
    return f"between {place_of(before, setup)} and {place_of(depth, setup)}"


def named(label: str) -> str:
    return f"cluster {label}" if label.isdigit() else label


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def cells_of(group: str) -> str:
    """A group may be called "NK", "NK cells" or "monocytes", or by its cluster's number."""
    group = named(group)
    return group if re.search(r"(cell|cyte|blast|phil|phage|itor)s\b", group, re.IGNORECASE) else f"{group} cells"


def both_groups(groups: list[str]) -> str:
    if not groups:
        return "cells"
    first, second = map(cells_of, groups)
    return f"{first.removesuffix(' cells') if second.endswith(' cells') else first} and {second}"


def sentence(budget: Budget, setup: Setup) -> str:
    """What follows the protein's name."""
    kept, unread, noise, name = (
        budget.total("kept"),
        budget.total("unread"),
        budget.total("noise"),
        setup.display_names[budget.protein],
    )
    if not (kept and unread):
        return f"No answer: {_as_displayed(budget.overall_problem, budget.protein, setup)}."
    groups = both_groups(setup.groups)
    variation = setup.kind.variation(groups, setup.kind.counted(setup.targets) if budget.protein == ALL else name)
    parts = [f"{'The model keeps' if setup.given_head else 'The embedding holds'} {with_range(kept)} of {variation}."]
    if kept.high < 0 and setup.given_head:
        parts = [
            f"The model keeps nothing of {variation}: its predictions are worse than saying the same of all cells."
        ]
    source = "the RNA" if setup.has_rna else place_of(setup.depths[0], setup)
    if budget.total("head"):
        parts.append(_head(budget))
    if budget.total("encoder"):
        parts += [_encoder(budget, source, main_step(budget, setup)), *_where(budget, setup), *_genes(budget)]
    rest = f"{percent(max(unread.value, 0))} cannot be read from {'RNA' if setup.has_rna else source}"
    parts.append(
        f"{rest}, and {percent(noise.value)} is counting noise." if noise and points(noise.value) > 0 else f"{rest}."
    )
    return " ".join([*parts, *doubts_of(budget, setup.kind)])


def doubts_of(budget: Budget, kind: TargetKind) -> list[str]:
    computed = f"The RNA gives it all but exactly, so it was probably computed from the same RNA: {COMPUTED_FROM_RNA}"
    return [computed] * budget.is_from_rna + beyond_rna(budget.beyond_rna, kind)


def _as_displayed(problem: str | None, protein: str, setup: Setup) -> str:
    return (problem or "").replace(protein, protein if protein == LABEL else setup.display_names[protein])


def beyond_rna(leads: dict[str, float], kind: TargetKind) -> list[str]:
    """It cannot be proved that a model saw the answers, so this says what is seen and what it may mean."""
    doubts = {
        "embedding": "embedding holds {} points more than we can read from RNA: either it learnt from far more "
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
    is_scale, is_information = (budget.reading("head", aspect) == "loses" for aspect in ("scale", "information"))
    if is_information and not is_scale:
        return _loses(budget, "head", "drops", " that the embedding holds")
    cause = {
        (True, True): ", partly by its scale and partly by dropping information",
        (True, False): " by being on a poor scale",
    }
    return _loses(budget, "head", "loses", cause.get((is_scale, is_information), " that the embedding holds"))


def _encoder(budget: Budget, source: str, where: str) -> str:
    if budget.reading("encoder") == "loses":
        return _loses(budget, "encoder", "loses", f" that {source} holds{where}")
    if budget.reading("encoder") == "little":
        return _at_most(budget, "encoder", f"from {source} than from the embedding")
    return _unsure(budget, "encoder", f" that {source} holds")


def _where(budget: Budget, setup: Setup) -> list[str]:
    if budget.reading("encoder") != "loses":
        return []
    found = [f"That much cannot be read from the embedding by regression, with these {budget.cells:,} cells."]
    if budget.best_depth and not main_step(budget, setup):
        found.append("No layer is shown to lose it: no depth's pooled output has it.")
    return found


def in_a_row(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def some_of(names: list[str], most: int) -> str:
    return in_a_row(names if len(names) <= most else [*names[:most], f"{len(names) - most} more"])


def _genes(budget: Budget) -> list[str]:
    found = budget.given_back
    if not found:
        return ["No gene stands out as carrying it."] if budget.reading("encoder") == "loses" else []
    carry = "carry what is lost: together they give" if len(found.genes) > 1 else "carries what is lost: it gives"
    among = f", and {with_range(found.mixed)} among look-alikes" if found.mixed else ""
    return [f"{in_a_row(found.genes)} {carry} back {with_range(found.overall)}{among}."]


def _looks(budget: Budget, part: Part) -> tuple[Share, Share | None]:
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
    needed = f"about {max(share.cells_to_settle or 0 for share in looks):,} cells"
    settling = f"to decide would take {needed}"
    if any(share.is_too_wide for share in looks):
        settling = f"the embedding has too many columns for these cells to tell, which takes {needed}"
    return f"Its {part} may lose up to {_bound(overall)}{what}{among}; {settling}."


def _bound(share: Share) -> str:
    return percent(max(share.high, 0.01))


def losing_look(budget: Budget, part: Part, step: str = "") -> tuple[Share, str] | None:
    """The share that is shown to lose, over all cells if that is; and words that say if it is the other."""
    looks = (budget.total(part, step), ""), (budget.share(part, step), f" among {MIXED}")
    return next(((share, words) for share, words in looks if share and share.reading == "loses"), None)


def main_step(budget: Budget, setup: Setup) -> str:
    """Named only where that step is itself shown to lose, in the budget whose figure it follows."""
    shares = budget.overall if _looks(budget, "encoder")[0].reading == "loses" else budget.shares
    steps, encoder = [share for share in shares if share.depth], find_share(shares, "encoder")
    losing = [step for step in steps if step.reading == "loses"]
    losing = [step for step in losing if step.depth != setup.depths[0]]
    if not (losing and encoder):
        return ""
    step = max(losing, key=lambda step: step.value)
    return f", {'mostly' if step.value > encoder.value / 2 else 'partly'} {step_of(step.depth, setup)}"


def mixing_sentence(mixing: dict[str, Score], budgets: list[Budget], setup: Setup) -> str:
    """Of one pair set. `mixing` is by depth."""
    if setup.z not in mixing:
        return ""
    against = f", against {percent(mixing['RNA'].value)} in the RNA" if setup.has_rna else ""
    parts = [
        f"In the embedding, {with_range(mixing[setup.z])} of the neighbours of {both_groups(setup.groups)} "
        f"are of the other group{against}."
    ]
    lacking = [budget for budget in budgets if budget.overall and budget.problem]
    if lacking and all(budget.lacks_pairs for budget in budgets) and mixing[setup.z].value < HARDLY_MIXED:
        return f"{parts[0]} The model hardly confuses these groups, so there are too few look-alike cells to judge."
    for problem in dict.fromkeys(_as_displayed(one.problem, one.protein, setup) for one in lacking):
        parts.append(f"Among {MIXED} there is no answer: {problem}.")
    return " ".join(parts)


def population(budget: Budget) -> str:
    """The intervals over all cells for donors like these; nothing where there are too few."""
    ranges = [
        f"the {part} loses {points(share.population[0])} to {percent(share.population[1])}"
        for part in ("head", "encoder")
        if (share := budget.total(part)) and share.population
    ]
    return f"In donors like these, {' and '.join(ranges)}." if ranges else ""


def subject_of(key: ScoreKey, names: dict[str, str], names_set: bool) -> str:
    """What a figure is of, as in "CD56 in the embedding" or "biology shown within B cells"."""
    text = FIGURES[key.figure].title
    if key.figure in ("embedding", "head"):
        text = f"{'what can be read' if key.protein == ALL else names.get(key.protein, key.protein)} in the {text}"
    elif key.protein not in ("", ALL):
        text += f" of {names.get(key.protein, key.protein)}"
    text += f" within {named(key.label)}" if key.label else ""
    return f"{text} ({key.pair_set})" if names_set else text


def whole_of(setup: Setup) -> str:
    return "both groups" if setup.groups else "all cells"
