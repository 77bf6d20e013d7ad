"""Putting several models in order, by comparing every two of them as `comparison.py` does.

A model leads another in a figure (a statistic such as label transfer) if the paired interval of
their difference lies wholly beyond that figure's margin. The figures have an order of priority,
and the first in which either of two models leads decides which one beats the other. If neither
beats the other, they are level.

The models that no other beats share the first rank, and the rest are then ordered in the same way.
A model "has seen" the labels or conditions if it gives them far more exactly than the RNA does. We
call a model honest if it has not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

from ..measure.catalogue import AMONG_OWN_LABEL, FIGURES
from ..measure.figures import Figure, Figures, Priority
from ..measure.unjudged import UnjudgedColumn
from ..probes.significance import SMALLEST_HALF_WIDTH
from ..study.schema import Thresholds
from .comparison import (
    compare_models,
    find_leads,
    find_margin,
    is_deciding,
    orient_as_gain,
    read_changes,
)
from .pooling import pool_figures, select_whole

# For each ordered pair of models: the figures in which the first leads the second, by priority.
Leads = dict[tuple[str, str], Figures]


@dataclass(frozen=True)
class Order:
    """The verdict of a ranking, in one data set or over several. The winner is its first model."""

    ranks: dict[str, int]  # by model, the best first; models that are level share a rank
    # By model: the pooled figures of its final embedding, and the facts about it.
    figures: dict[str, Figures]
    gaps: Figures  # the winner's figures, less those of the model that each row is `versus`
    # For each model that the winner beats, the lead that decided it; the best such model first.
    reasons: Figures
    # What choosing the winner costs: in each figure, the largest lead of an honest model over it.
    costs: Figures
    # The labels that some model transfers clearly worse than another does, the worst first.
    mistaken_labels: Figures
    thresholds: Thresholds
    # A column of the study that was not judged, and that could have put another model first.
    obstacle: UnjudgedColumn | None


def rank_models(
    figures: Figures, thresholds: Thresholds, unjudged: Sequence[UnjudgedColumn]
) -> Order:
    """Orders the models in a table of figures, and gathers what explains that order.

    Negative controls, such as random noise, come last whatever they lead in. `unjudged` are the
    study's columns for which no figure could be measured.
    """
    by_model = _select_ranked_rows(figures).group_by("model")
    controls = [model for model, rows in by_model.items() if rows.first(name="negative_control")]
    candidates = [model for model in by_model if model not in controls]
    leads = _find_all_leads(by_model, thresholds)

    ranks: dict[str, int] = {}
    for unranked in (candidates, controls):
        while unranked:
            best = _find_best(unranked, leads, by_model, thresholds)
            ranks |= dict.fromkeys(best, len(ranks) + 1)
            unranked = [model for model in unranked if model not in best]

    ranked_candidates = [model for model in ranks if model in candidates]
    winner, *rivals = ranked_candidates
    beaten_rivals = [model for model in rivals if _beats(winner, model, leads)]
    honest_rivals = _select_honest(rivals, by_model)
    return Order(
        ranks=ranks,
        figures=by_model,
        gaps=_compute_gaps(winner, by_model),
        reasons=Figures(leads[winner, model][0] for model in beaten_rivals),
        costs=_find_costs(winner, honest_rivals, leads),
        mistaken_labels=_find_mistaken_labels(by_model, candidates, thresholds),
        thresholds=thresholds,
        obstacle=_find_obstacle(winner, honest_rivals, leads, unjudged, thresholds),
    )


def _select_ranked_rows(figures: Figures) -> Figures:
    """Selects the final embeddings' rows, and pools them over seeds and data sets.

    A study may have several pair sets, which are named selections of its cells. Only the first of
    each data set is ranked, whatever it is called. Facts about a model belong to no pair set.
    """
    in_first_sets = Figures()
    for rows in figures.where(is_final=True).group_by("dataset").values():
        first_set = rows[0].pair_set
        in_first_sets += [row for row in rows if row.pair_set in (first_set, "")]

    pooled = pool_figures(in_first_sets.assign(pair_set=""))
    return select_whole(pooled)


def _find_all_leads(by_model: dict[str, Figures], thresholds: Thresholds) -> Leads:
    leads: Leads = {}
    for model, rival in permutations(by_model, 2):
        outcome = compare_models(old=by_model[rival], new=by_model[model], thresholds=thresholds)
        leads[model, rival] = find_leads(outcome.changes)
    return leads


def _beats(model: str, rival: str, leads: Leads) -> bool:
    """Says whether the model's first lead over the rival comes before any of the rival's."""
    if model == rival:
        return False
    return _get_first_priority(leads[model, rival]) < _get_first_priority(leads[rival, model])


def _get_first_priority(leads: Figures) -> int:
    return leads[0].priority if leads else Priority.NONE


def _select_honest(models: list[str], by_model: dict[str, Figures]) -> list[str]:
    return [model for model in models if not by_model[model].first(name="has_seen")]


def _find_best(
    models: list[str], leads: Leads, by_model: dict[str, Figures], thresholds: Thresholds
) -> list[str]:
    """Finds the models that share the next rank, in the order in which they are listed."""
    best = []
    for model in models:
        if not any(_beats(rival, model, leads) for rival in models):
            best.append(model)
    if not best:
        best = _break_cycle(models, leads)

    # A model that was given the labels has to do better than one that was not.
    honest = _select_honest(best, by_model)
    if honest:
        best = honest
    return sorted(best, key=lambda model: _sum_figures(by_model[model], thresholds), reverse=True)


def _break_cycle(models: list[str], leads: Leads) -> list[str]:
    """Finds the best models when each is beaten by another, as the margins allow among three.

    Those that trail drop out, figure by figure in order of priority, unless none would be left.
    """
    remaining = models
    for priority in Priority:
        trailing = set()
        for rival, model in permutations(remaining, 2):
            if leads[rival, model].first(priority=priority):
                trailing.add(model)

        survivors = [model for model in remaining if model not in trailing]
        if survivors:
            remaining = survivors
    return remaining


def _sum_figures(figures: Figures, thresholds: Thresholds) -> float:
    """Adds up a model's deciding figures, each in units of its margin.

    The sum never changes a rank. It only says which of several level models is listed first.
    """
    terms = []
    for row in figures.where(is_compared=True):
        if is_deciding(row) and row.name != AMONG_OWN_LABEL:
            unit = max(
                find_margin(row, thresholds), SMALLEST_HALF_WIDTH
            )  # a study may set a margin of 0
            terms.append(orient_as_gain(row).value / unit)
    return sum(terms)


def _compute_gaps(winner: str, by_model: dict[str, Figures]) -> Figures:
    """Computes the paired difference of the winner from each model, in each overall figure."""
    gaps = Figures()
    for model, name in product(by_model, FIGURES):
        winners_figure = by_model[winner].find(name)
        models_figure = by_model[model].find(name)
        if not (winners_figure and models_figure):
            continue

        if model == winner:
            gap = Figure(name=name, model=winner, versus=winner, value=0.0, low=0.0, high=0.0)
        else:
            gap = winners_figure.minus(models_figure)
        gaps.append(gap)
    return gaps


def _find_costs(winner: str, rivals: list[str], leads: Leads) -> Figures:
    """Finds, in each figure, the largest lead that any of the rivals has over the winner."""
    leads_over_winner = Figures()
    for rival in rivals:
        leads_over_winner += leads[rival, winner]

    by_figure = leads_over_winner.group_by("name", "target")
    return Figures(
        max(rows, key=lambda lead: orient_as_gain(lead).value) for rows in by_figure.values()
    )


def _find_mistaken_labels(
    by_model: dict[str, Figures], candidates: list[str], thresholds: Thresholds
) -> Figures:
    """Finds where a model's recall of a label is clearly below the best, the worst case first.

    The best is taken among the models that have not seen the labels.
    """
    recalls = {model: by_model[model].where(name="label_transfer") for model in candidates}

    honest_recalls = Figures()
    for model in candidates:
        if not by_model[model].first(name="has_seen", note="labels"):
            honest_recalls += [row for row in recalls[model] if row.label]
    by_label = honest_recalls.group_by("label")
    best_recalls = Figures(max(rows, key=lambda row: row.value) for rows in by_label.values())

    mistaken = Figures()
    for rows in recalls.values():
        mistaken += read_changes(best_recalls, rows, thresholds).where(reading="worse")
    return Figures(sorted(mistaken, key=lambda change: change.high))


def _find_obstacle(
    winner: str,
    rivals: list[str],
    leads: Leads,
    unjudged: Sequence[UnjudgedColumn],
    thresholds: Thresholds,
) -> UnjudgedColumn | None:
    """Finds a column that was not judged, if judging it could have put a rival first."""
    for column, rival in product(unjudged, rivals):
        if not column.could_decide:
            continue
        if not _beats(winner, rival, leads):
            return column

        deciding_lead = leads[winner, rival][0]
        if not _is_beyond_doubt(deciding_lead, column, thresholds):
            return column
    return None


def _is_beyond_doubt(lead: Figure, column: UnjudgedColumn, thresholds: Thresholds) -> bool:
    """Says whether a lead would stand, whatever the column that was not judged might have shown."""
    if column.key == "condition":
        # The response to a condition comes first in priority, so it could overturn any lead.
        return False
    if lead.priority == Priority.RESPONSE:
        return True

    # Labels and batches also decide which neighbours predict a cell's biology. So without them,
    # only a wide lead in the biology stands.
    return lead.priority == Priority.BIOLOGY and lead.low > thresholds.little_loss
