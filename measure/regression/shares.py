"""From the regressions' skills to rows of the table. A share is one level's skill less the next level's."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...probes.arrays import Array
from ...probes.pairs import explain_unusable_pairs
from ...probes.significance import critical_t
from ...study.schema import ALL
from ..figures import CELLS, DONORS, PAIRS, READABLE, RNA, Figure, Figures, round_buckets
from ..neighbours.shown import AdjustedTargets
from ..pairs import WIDEST_SHARE, Lookalikes
from ..question.question import Question
from .fitting import Regression
from .skills import Skills
from .targets import (
    CEILING,
    GAP,
    HEAD,
    RESCALED,
    TOKENS,
    TOP,
    TOP_ALONE,
    Subset,
    Z,
    name_depth_level,
    name_own_level,
)

Between = tuple[str | None, str | None]  # a level and the one below it; None is above or below all

POPULATION_DONORS = 6  # with fewer, there is no interval for other donors


def tabulate_pooled(regression: Regression, pair_set: str, targets: AdjustedTargets) -> Figures:
    """Gives the rows of all the targets together, each weighted by how much it varies."""
    subsets = [(subset.pair_set, subset.without) for subset in regression.subsets]
    number = subsets.index((pair_set, ""))
    subset = regression.subsets[number]

    parts, weights, weight_errors = [], [], []
    for place, scale, weight_error in zip(
        targets.positions.tolist(), targets.scales, targets.weight_errors, strict=True
    ):
        skills = regression.skills_in(place, number).get(CELLS)
        if skills and skills.variance:
            parts.append(skills)
            weights.append(skills.variance * float(np.square(scale)))
            weight_errors.append(weight_error)

    if parts:
        pooled = Skills.pooled(parts, np.array(weights), np.array(weight_errors))
        figures = _tabulate_cells(regression, pooled, subset)
    else:
        problem = regression.question.obstacle(0, _mark_rows(regression, subset))
        figures = Figures(
            [Figure(name="no_answer", note=problem or "no target varies within a donor")]
        )
    return figures.assign(pair_set=pair_set, target=ALL)


def tabulate_targets(regression: Regression) -> Figures:
    """Gives the rows of each target in each subset: over all its cells, and among any look-alike pairs."""
    figures = Figures()
    for number, subset in enumerate(regression.subsets):
        for place, target in enumerate(regression.question.names):
            rows = _tabulate_target(regression, regression.skills_in(place, number), place, subset)
            figures += rows.assign(pair_set=subset.pair_set, without=subset.without, target=target)
    return figures


def _tabulate_target(
    regression: Regression, skills: dict[str, Skills], place: int, subset: Subset
) -> Figures:
    question, on_pairs = regression.question, skills.get(PAIRS)
    target, is_counted = question.names[place], _mark_rows(regression, subset)
    pairs = on_pairs.pairs if on_pairs else 0

    problem = question.obstacle(place, is_counted)
    if problem or CELLS not in skills:
        problem = problem or f"{target} is the same in all cells of a donor"
        return Figures([Figure(name="no_answer", note=problem, count=pairs)])

    figures = _tabulate_cells(regression, skills[CELLS], subset)
    if not regression.lookalikes:
        return figures
    lookalikes = regression.lookalikes.among(is_counted)
    problem = _find_obstacle_in_pairs(on_pairs, lookalikes, target, question)
    if on_pairs and not problem:
        figures += _tabulate_pairs(regression, on_pairs, subset).assign(among=PAIRS)
    else:
        are_too_few = not len(lookalikes.pairs) or bool(
            on_pairs and on_pairs.cells < question.fewest_cells
        )
        name = "too_few_pairs" if are_too_few else "no_answer"
        figures.append(Figure(name=name, among=PAIRS, note=problem or "", count=pairs))
    return figures


def _mark_rows(regression: Regression, subset: Subset) -> Array:
    """Marks the subset's cells among the rows of the data."""
    is_counted = np.zeros(len(regression.question.groups), bool)
    is_counted[regression.sample.rows] = subset.is_counted
    return is_counted


def _find_obstacle_in_pairs(
    skills: Skills | None, lookalikes: Lookalikes, target: str, question: Question
) -> str | None:
    """Says why these look-alike pairs give no shares, if they do not."""
    if not len(lookalikes.pairs) and not question.neighbours:
        largest_batch = np.bincount(question.layout.batches[question.layout.tested]).max()
        if largest_batch * WIDEST_SHARE < 1:
            return "each donor has too few cells for any two to count as look-alikes"
    if lookalikes.doublet_problem:
        return lookalikes.doublet_problem
    if not skills:
        return explain_unusable_pairs(
            len(lookalikes.pairs), 0, question.fewest_cells, target, False
        )
    gap, error = skills.difference(GAP)
    do_groups_differ = abs(gap) > critical_t(skills.cells - 1) * error
    return explain_unusable_pairs(
        skills.pairs, skills.cells, question.fewest_cells, target, do_groups_differ
    )


def _tabulate_cells(regression: Regression, skills: Skills, subset: Subset) -> Figures:
    """A subset without a label or donor needs only the parts, as those give the diagnosis."""
    question = regression.question
    cells = int(subset.is_counted[question.sample.test].sum())
    figures = tabulate_parts(regression, skills).assign(count=cells)
    if not subset.without:
        figures += _tabulate_levels(regression, skills)
        figures += _tabulate_steps(regression, skills)
        figures += _tabulate_leads(regression, skills)
        figures += _tabulate_best_depth(regression, skills)
        figures += _tabulate_population(regression, skills)
    return figures


def _tabulate_pairs(regression: Regression, skills: Skills, subset: Subset) -> Figures:
    figures = tabulate_parts(regression, skills)
    if not subset.without:
        figures += _tabulate_steps(regression, skills)
        figures += _tabulate_leads(regression, skills)
        if regression.has_rna and regression.question.kind.may_be_a_score:
            figures.append(skills.contrast("rna_alone", TOP_ALONE))
    return figures


def _list_parts(regression: Regression, skills: Skills) -> dict[str, Between]:
    """Lists the parts, which add up to 1. A head may predict only some of a panel."""
    parts: dict[str, Between] = {"kept": (Z, None)}
    if HEAD in skills.names:
        parts = {"kept": (HEAD, None), "head": (Z, HEAD)}
    if regression.has_rna or len(regression.depths) > 1:
        parts["encoder"] = TOP, Z
    kind = regression.question.kind
    if kind.are_counts or kind.are_programmes:
        return parts | {"unread": (CEILING, TOP), "noise": (None, CEILING)}
    return parts | {"unread": (None, TOP)}


def tabulate_parts(regression: Regression, skills: Skills) -> Figures:
    parts = _list_parts(regression, skills).items()
    return Figures(
        _make_share(regression, skills, "share", part, between) for part, between in parts
    )


def _make_share(
    regression: Regression, skills: Skills, name: str, part: str, between: Between, step: str = ""
) -> Figure:
    cells_needed = 0
    if part == "encoder":
        cells_needed = regression.cells_needed.get(step or regression.depths[-1], 0)
    return replace(skills.contrast(name, *between), part=part, step=step, cells_needed=cells_needed)


def _tabulate_steps(regression: Regression, skills: Skills) -> Figures:
    """Divides the head's share by its cause, and the encoder's by depth."""
    figures, parts = Figures(), _list_parts(regression, skills)
    if "head" in parts:
        # What a new scale for the head's predictions would give back, and what it would not.
        if regression.is_head_scaled:
            figures.append(
                _make_share(regression, skills, "share", "head", (RESCALED, HEAD), "scale")
            )
        figures.append(
            _make_share(regression, skills, "share", "head", (Z, RESCALED), "information")
        )
    if "encoder" not in parts:
        return figures

    steps = _list_encoder_steps(regression)
    for step, between in steps.items():
        contrasts = {
            "share": between,
            "lasting_fall": _find_lasting_fall(regression, skills, step, between),
        }
        if step != regression.depths[-1]:
            contrasts["lost_so_far"] = TOP, _find_best_from(regression, skills, step)
        for name, levels in contrasts.items():
            if levels:
                figures.append(_make_share(regression, skills, name, "encoder", levels, step))
    return figures


def _list_encoder_steps(regression: Regression) -> dict[str, Between]:
    """Lists them by the depth at which each ends. Without RNA, the first depth ends none."""
    depths = regression.depths if regression.has_rna else regression.depths[1:]
    tokens = [TOKENS] if regression.has_tokens else []
    levels = [TOP, *tokens, *map(name_depth_level, depths[:-1]), Z]
    return dict(zip([*tokens, *depths], pairwise(levels), strict=True))


def _find_lasting_fall(
    regression: Regression, skills: Skills, step: str, between: Between
) -> Between | None:
    """Finds the best level before this step, and the best from it on. Only a fall between those blames the step.

    That the first of several depths has less than the RNA shows nothing: its tokens may hold what their mean does not.
    """
    depths = regression.depths
    if step not in depths or len(depths) == 1:
        return between
    earlier = [
        name_own_level(depth, depths, regression.has_rna) for depth in depths[: depths.index(step)]
    ]
    if not earlier:
        return None
    return _find_best(skills, earlier), _find_best_from(regression, skills, step)


def _find_best_from(regression: Regression, skills: Skills, step: str) -> str:
    depths = regression.depths
    if step not in depths:
        return TOKENS
    later = [
        name_own_level(depth, depths, regression.has_rna)
        for depth in depths[depths.index(step) : -1]
    ]
    return _find_best(skills, [*later, Z])


def _find_best(skills: Skills, levels: list[str]) -> str:
    return max(levels, key=lambda level: skills.difference(level)[0])


def _tabulate_levels(regression: Regression, skills: Skills) -> Figures:
    """Gives what is read from each depth alone, from the RNA and by the head, ready to be paired with another model."""
    depths = regression.depths
    levels = [
        (READABLE, depth, name_own_level(depth, depths, regression.has_rna)) for depth in depths
    ]
    if regression.has_rna:
        levels.append((READABLE, RNA, TOP))
    levels.append(("head", depths[-1], HEAD))

    assert skills.by_bucket is not None
    figures = Figures()
    for name, depth, level in levels:
        if level in skills.names:
            buckets = round_buckets(skills.by_bucket[skills.names.index(level)])
            figures.append(
                replace(skills.contrast(name, level), depth=depth, buckets=buckets).with_interval(
                    most=1.0
                )
            )
    return figures


def _tabulate_best_depth(regression: Regression, skills: Skills) -> Figures:
    """Gives how far each depth is behind the one from which most is read."""
    if len(regression.depths) < 2:
        return Figures()
    levels = {
        depth: name_own_level(depth, regression.depths, regression.has_rna)
        for depth in regression.depths
    }
    best = max(levels, key=lambda depth: skills.difference(levels[depth])[0])
    figures = Figures()
    for depth, level in levels.items():
        figures.append(
            replace(skills.contrast("behind_best", levels[best], level), step=depth, versus=best)
        )
    return figures


def _tabulate_leads(regression: Regression, skills: Skills) -> Figures:
    """Gives how far the embedding, and the head beyond that, outdo our own readers of the RNA."""
    if not regression.has_rna:
        return Figures()
    z = name_depth_level(regression.depths[-1])
    leads = [(READABLE, z, TOP_ALONE)]
    if HEAD in skills.names:
        leads += [("head", HEAD, TOP_ALONE), ("head", HEAD, z)]
    return Figures(
        replace(skills.contrast("lead", one, other), part=part) for part, one, other in leads
    )


def _tabulate_population(regression: Regression, skills: Skills) -> Figures:
    """Gives each part again, with its standard error for donors like these by the jackknife over donors."""
    donors = len(regression.question.donors_with_each_group)
    if donors < POPULATION_DONORS:
        return Figures()
    figures = Figures()
    for part, between in _list_parts(regression, skills).items():
        shifts = skills.without_each_donor(*between)
        error = float(np.sqrt(shifts @ shifts * (donors - 1) / donors))
        share = skills.contrast("share", *between)
        figures.append(
            replace(
                share, part=part, among=DONORS, standard_error=error, degrees_of_freedom=donors - 1
            )
        )
    return figures
