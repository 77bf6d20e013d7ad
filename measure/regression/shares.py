"""Divides each target's variance into shares, which say where a model loses it.

A *target* is a number for each cell, such as an antibody. A *level* is a stage of the model, and
its *skill* is the R² with which our regressions predict the target from it. A *share* is one
level's skill less the next level's, so the five *parts* add up to 1:

    noise   = 1       - CEILING    counting noise in the target, which nothing can predict
    unread  = CEILING - TOP        no noise, but our regressions do not get it from the RNA
    encoder = TOP     - Z          in the RNA, but not in the final embedding z
    head    = Z       - HEAD       in z, but missed by the model's own prediction head
    kept    = HEAD                 what the head predicts or, without a head, z's skill

The top level is the RNA or, where the data has none, the model's first layer. The head's part is
divided further into *steps* by its cause, and the encoder's by *depth*, which means layer.

All this is tabulated for each *pair set*, a selection of cells that the study names. Where a study
has look-alike pairs (cells of two groups that are neighbours in z), it is tabulated again for the
differences within those pairs. The result is rows of the table of figures, which `judge/` reads.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...probes.arrays import Array
from ...probes.pairs import explain_unusable_pairs
from ...probes.significance import compute_critical_t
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

POPULATION_DONORS = 6  # with fewer, we give no interval that speaks of other donors


class _Span(NamedTuple):
    """Names the two levels between whose skills a share lies."""

    upper: str | None  # None stands for a perfect skill of 1
    lower: str | None  # None stands for a skill of 0


def tabulate_pooled(regression: Regression, pair_set: str, targets: AdjustedTargets) -> Figures:
    """Gives the rows of all the targets together, each weighted by its scaled variance."""
    subset_keys = [(subset.pair_set, subset.without) for subset in regression.subsets]
    subset_index = subset_keys.index((pair_set, ""))
    subset = regression.subsets[subset_index]

    by_target = []
    weights = []
    weight_errors = []
    for index, position in enumerate(targets.positions.tolist()):
        skills = regression.get_skills(position, subset_index).get(CELLS)
        if skills and skills.variance:
            by_target.append(skills)
            weights.append(skills.variance * float(np.square(targets.scales[index])))
            weight_errors.append(targets.weight_errors[index])

    if by_target:
        pooled = Skills.from_targets(by_target, np.array(weights), np.array(weight_errors))
        figures = _tabulate_cells(regression, pooled, subset)
    else:
        # No target has an answer, so the first one's obstacle speaks for all.
        problem = regression.question.find_obstacle(0, _mark_rows(regression, subset))
        note = problem or "nothing that was measured varies within a donor"
        figures = Figures([Figure(name="no_answer", note=note)])
    return figures.assign(pair_set=pair_set, target=ALL)


def tabulate_targets(regression: Regression) -> Figures:
    """Gives the rows of each target in each subset: over its cells, and among any look-alikes."""
    figures = Figures()
    for subset_index, subset in enumerate(regression.subsets):
        for position, target in enumerate(regression.question.target_names):
            skills = regression.get_skills(position, subset_index)
            rows = _tabulate_target(regression, skills, position, subset)
            figures += rows.assign(pair_set=subset.pair_set, without=subset.without, target=target)
    return figures


def tabulate_parts(regression: Regression, skills: Skills) -> Figures:
    """Gives a row for each part of one target's variance."""
    figures = Figures()
    for part, span in _list_parts(regression, skills).items():
        figures.append(_tabulate_span(regression, skills, "share", part, span))
    return figures


def _tabulate_target(
    regression: Regression, skills: dict[str, Skills], position: int, subset: Subset
) -> Figures:
    """Gives one target's rows in one subset. Where it has no shares, a row says why."""
    question = regression.question
    target = question.target_names[position]
    is_counted = _mark_rows(regression, subset)
    pair_skills = skills.get(PAIRS)
    pair_count = pair_skills.pair_count if pair_skills else 0

    problem = question.find_obstacle(position, is_counted)
    if problem or CELLS not in skills:
        note = problem or f"{target} is the same in all cells of a donor"
        return Figures([Figure(name="no_answer", note=note, count=pair_count)])

    figures = _tabulate_cells(regression, skills[CELLS], subset)
    if not regression.lookalikes:
        return figures

    lookalikes = regression.lookalikes.select_pairs(is_counted)
    problem = _find_obstacle_in_pairs(pair_skills, lookalikes, target, question)
    if pair_skills and not problem:
        figures += _tabulate_pairs(regression, pair_skills, subset).assign(among=PAIRS)
        return figures

    has_few_cells = pair_skills and pair_skills.effective_size < question.fewest_cells
    name = "too_few_pairs" if has_few_cells or not len(lookalikes.pairs) else "no_answer"
    figures.append(Figure(name=name, among=PAIRS, note=problem or "", count=pair_count))
    return figures


def _mark_rows(regression: Regression, subset: Subset) -> Array:
    """Marks the subset's cells among the rows of the data."""
    is_counted = np.zeros(len(regression.question.groups), bool)
    is_counted[regression.sample.rows] = subset.is_counted
    return is_counted


def _find_obstacle_in_pairs(
    skills: Skills | None, lookalikes: Lookalikes, target: str, question: Question
) -> str | None:
    """Says why these look-alike pairs give no shares, or gives None if they do."""
    if not len(lookalikes.pairs) and not question.lookalike_neighbours:
        layout = question.layout
        largest_batch = np.bincount(layout.batches[layout.test_rows]).max()
        if largest_batch * WIDEST_SHARE < 1:
            return "each donor has too few cells for any two to count as look-alikes"
    if lookalikes.doublet_problem:
        return lookalikes.doublet_problem

    if skills:
        pair_count = skills.pair_count
        effective_size = skills.effective_size
        mean_gap, standard_error = skills.compute_difference(GAP)
        do_groups_differ = abs(mean_gap) > compute_critical_t(effective_size - 1) * standard_error
    else:  # the target is measured in none of the pairs
        pair_count = len(lookalikes.pairs)
        effective_size = 0
        do_groups_differ = False
    return explain_unusable_pairs(
        pair_count, effective_size, question.fewest_cells, target, do_groups_differ
    )


def _tabulate_cells(regression: Regression, skills: Skills, subset: Subset) -> Figures:
    """Gives the rows that rest on skills over cells.

    A subset that leaves out a label or donor gets only the parts, as those give the diagnosis.
    """
    cell_count = int(subset.is_counted[regression.question.sample.test].sum())
    figures = tabulate_parts(regression, skills).assign(count=cell_count)
    if not subset.without:
        figures += _tabulate_levels(regression, skills)
        figures += _tabulate_steps(regression, skills)
        figures += _tabulate_leads(regression, skills)
        figures += _tabulate_best_depth(regression, skills)
        figures += _tabulate_population(regression, skills)
    return figures


def _tabulate_pairs(regression: Regression, skills: Skills, subset: Subset) -> Figures:
    """Gives the rows that rest on skills over look-alike pairs."""
    figures = tabulate_parts(regression, skills)
    if subset.without:
        return figures

    figures += _tabulate_steps(regression, skills)
    figures += _tabulate_leads(regression, skills)
    if regression.has_rna and regression.question.kind.may_be_a_score:
        # A target that the RNA gives all but exactly may have been computed from it.
        figures.append(skills.tabulate_difference("rna_alone", TOP_ALONE))
    return figures


def _list_parts(regression: Regression, skills: Skills) -> dict[str, _Span]:
    """Lists the parts that this target has, which add up to 1."""
    parts = {}
    if HEAD in skills.names:  # a head may predict only some of the targets
        parts["kept"] = _Span(HEAD, None)
        parts["head"] = _Span(Z, HEAD)
    else:
        parts["kept"] = _Span(Z, None)

    if regression.has_rna or len(regression.depths) > 1:
        parts["encoder"] = _Span(TOP, Z)

    kind = regression.question.kind
    if kind.are_counts or kind.are_programmes:  # only for these is the counting noise known
        parts["unread"] = _Span(CEILING, TOP)
        parts["noise"] = _Span(None, CEILING)
    else:
        parts["unread"] = _Span(None, TOP)
    return parts


def _tabulate_span(
    regression: Regression, skills: Skills, name: str, part: str, span: _Span, step: str = ""
) -> Figure:
    """Makes the row of a part, or of one `step` of it.

    A row of the encoder also says how many cells it would need, if its depth has too many columns
    for these cells to show that it lacks anything.
    """
    cells_needed = 0
    if part == "encoder":
        depth = step or regression.depths[-1]
        cells_needed = regression.cells_needed.get(depth, 0)

    row = skills.tabulate_difference(name, span.upper, span.lower)
    return replace(row, part=part, step=step, cells_needed=cells_needed)


def _tabulate_steps(regression: Regression, skills: Skills) -> Figures:
    """Divides the head's share by its cause, and the encoder's by depth."""
    parts = _list_parts(regression, skills)
    figures = Figures()
    if "head" in parts:
        figures += _tabulate_head_steps(regression, skills)
    if "encoder" in parts:
        figures += _tabulate_encoder_steps(regression, skills)
    return figures


def _tabulate_head_steps(regression: Regression, skills: Skills) -> Figures:
    """Divides the head's share into what rescaling its predictions would give back, and the rest.

    A head on a scale of its own is only ever scored rescaled, and so has no step for the scale.
    """
    steps = {}
    if regression.is_head_scaled:
        steps["scale"] = _Span(RESCALED, HEAD)
    steps["information"] = _Span(Z, RESCALED)

    figures = Figures()
    for step, span in steps.items():
        figures.append(_tabulate_span(regression, skills, "share", "head", span, step))
    return figures


def _tabulate_encoder_steps(regression: Regression, skills: Skills) -> Figures:
    """Gives up to three rows for each step of the encoder.

    A skill can rise again at a later depth, so a step's own share is not enough to blame it:

        share         the level before the step, less the level after it
        lasting_fall  the best depth before the step, less the best from it on
        lost_so_far   the top level, less the best depth from this step on
    """
    figures = Figures()
    for step, own_span in _list_encoder_steps(regression).items():
        spans = {"share": own_span}
        lasting_fall = _find_lasting_fall(regression, skills, step, own_span)
        if lasting_fall:
            spans["lasting_fall"] = lasting_fall
        if step != regression.depths[-1]:
            spans["lost_so_far"] = _Span(TOP, _find_best_remaining_level(regression, skills, step))

        for name, span in spans.items():
            figures.append(_tabulate_span(regression, skills, name, "encoder", span, step))
    return figures


def _list_encoder_steps(regression: Regression) -> dict[str, _Span]:
    """Lists the steps from the top level to z, each under the name of the depth at which it ends.

    Where we tokenise the cells ourselves, the first step ends at the tokens.
    """
    depths = regression.depths
    if not regression.has_rna:
        depths = depths[1:]  # the first depth is then the top level, and ends no step
    token_steps = [TOKENS] if regression.has_tokens else []
    layer_levels = [name_depth_level(depth) for depth in depths[:-1]]

    steps = [*token_steps, *depths]
    levels = [TOP, *token_steps, *layer_levels, Z]
    spans = [_Span(upper, lower) for upper, lower in pairwise(levels)]
    return dict(zip(steps, spans, strict=True))


def _find_lasting_fall(
    regression: Regression, skills: Skills, step: str, own_span: _Span
) -> _Span | None:
    """Finds the best depth before a step, and the best from it on.

    Only a fall between those two blames the step. The first of several depths gets None: that it
    has less than the RNA shows nothing, because we read the mean of its tokens, and the tokens
    themselves may hold what their mean does not.
    """
    depths = regression.depths
    if step not in depths or len(depths) == 1:  # it ends at the tokens, or at the only depth
        return own_span

    earlier_depths = depths[: depths.index(step)]
    if not earlier_depths:
        return None
    best_before = _find_best_level(skills, _name_levels(regression, earlier_depths))
    return _Span(best_before, _find_best_remaining_level(regression, skills, step))


def _find_best_remaining_level(regression: Regression, skills: Skills, step: str) -> str:
    """Finds the level with the highest skill, among the end of this step and all later depths."""
    depths = regression.depths
    if step not in depths:
        return TOKENS
    later_depths = depths[depths.index(step) : -1]
    return _find_best_level(skills, [*_name_levels(regression, later_depths), Z])


def _find_best_level(skills: Skills, levels: list[str]) -> str:
    return max(levels, key=lambda level: skills.compute_difference(level)[0])


def _name_levels(regression: Regression, depths: list[str]) -> list[str]:
    """Names the skill of each depth by itself, without the help of later levels."""
    return [name_own_level(depth, regression.depths, regression.has_rna) for depth in depths]


def _tabulate_levels(regression: Regression, skills: Skills) -> Figures:
    """Gives the skill of each depth by itself, of the RNA, and of the head.

    These rows carry the influence of each bucket of cells on their value. A cell is in the same
    bucket for every model, so they can be paired with another model's.
    """
    depths = regression.depths
    wanted_rows = []
    for depth, level in zip(depths, _name_levels(regression, depths), strict=True):
        wanted_rows.append((READABLE, depth, level))
    if regression.has_rna:
        wanted_rows.append((READABLE, RNA, TOP))
    wanted_rows.append(("head", depths[-1], HEAD))

    assert skills.by_bucket is not None
    figures = Figures()
    for name, depth, level in wanted_rows:
        if level not in skills.names:
            continue
        buckets = round_buckets(skills.by_bucket[skills.names.index(level)])
        row = replace(skills.tabulate_difference(name, level), depth=depth, buckets=buckets)
        figures.append(row.with_interval(ceiling=1.0))
    return figures


def _tabulate_best_depth(regression: Regression, skills: Skills) -> Figures:
    """Gives how far each depth is behind the one with the highest skill."""
    depths = regression.depths
    if len(depths) < 2:
        return Figures()

    levels = _name_levels(regression, depths)
    best_level = _find_best_level(skills, levels)
    best_depth = depths[levels.index(best_level)]

    figures = Figures()
    for depth, level in zip(depths, levels, strict=True):
        row = skills.tabulate_difference("behind_best", best_level, level)
        figures.append(replace(row, step=depth, versus=best_depth))
    return figures


def _tabulate_leads(regression: Regression, skills: Skills) -> Figures:
    """Gives how far z outdoes our regressions on the RNA, and how far the head outdoes both.

    A large lead is hard to get without having seen the target.
    """
    if not regression.has_rna:
        return Figures()

    z_alone = name_depth_level(regression.depths[-1])
    leads = [(READABLE, z_alone, TOP_ALONE)]
    if HEAD in skills.names:
        leads.append(("head", HEAD, TOP_ALONE))
        leads.append(("head", HEAD, z_alone))

    figures = Figures()
    for part, leader, follower in leads:
        figures.append(replace(skills.tabulate_difference("lead", leader, follower), part=part))
    return figures


def _tabulate_population(regression: Regression, skills: Skills) -> Figures:
    """Gives each part again, with a standard error that speaks of other donors like these.

    That is the leave-one-donor-out jackknife: √((n - 1) / n · Σ shift²) for n donors.
    """
    donor_count = len(regression.question.donors_with_each_group)
    if donor_count < POPULATION_DONORS:
        return Figures()

    figures = Figures()
    for part, span in _list_parts(regression, skills).items():
        shifts = skills.compute_jackknife_shifts(span.upper, span.lower)
        variance = shifts @ shifts * (donor_count - 1) / donor_count
        row = replace(
            skills.tabulate_difference("share", span.upper, span.lower),
            part=part,
            among=DONORS,
            standard_error=float(np.sqrt(variance)),
            degrees_of_freedom=donor_count - 1,
        )
        figures.append(row)
    return figures
