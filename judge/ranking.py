"""Models in order, by the rule of `comparison.py`: the first figure in which one of two models leads decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

from ..measure.catalogue import AMONG_OWN_LABEL, FIGURES
from ..measure.figures import Figure, Figures, Priority
from ..measure.unjudged import UnjudgedColumn
from ..probes.significance import NARROWEST
from ..study.schema import Thresholds
from .comparison import as_gain, compare_models, find_leads, find_margin, is_deciding, read_changes
from .pooling import pool_figures, select_whole

Leads = dict[
    tuple[str, str], Figures
]  # by two models: the figures in which the first leads, by priority


@dataclass(frozen=True)
class Order:
    """The verdict of a ranking, in one data set or over several."""

    ranks: dict[str, int]  # by model, the best first; models that are level share a rank
    figures: dict[
        str, Figures
    ]  # by model: those of z in the first pair set, pooled, and the facts about it
    gaps: Figures  # the first model's figures, less those of the model that each is `versus`
    reasons: Figures  # for each model that the first is ahead of, the lead that decided; the best such model first
    costs: (
        Figures  # the largest lead in each figure that a model without a caution has over the first
    )
    mistaken_labels: Figures  # the labels that a model transfers clearly worse than another does, the worst first
    limits: Thresholds
    obstacle: (
        UnjudgedColumn | None
    )  # a column that was not judged, and could have put another model first


def rank_models(figures: Figures, limits: Thresholds, unjudged: Sequence[UnjudgedColumn]) -> Order:
    """Orders the models of a table. Negative controls come last, whatever they lead in."""
    by_model = _select_ranked_rows(figures).group_by("model")
    controls = [model for model, rows in by_model.items() if rows.first(name="negative_control")]
    candidates = [model for model in by_model if model not in controls]
    leads: Leads = {}
    for model, other in permutations(by_model, 2):
        leads[model, other] = find_leads(
            compare_models(by_model[other], by_model[model], limits).changes
        )

    ranks: dict[str, int] = {}
    for left in (list(candidates), controls):
        while left:
            level = _find_best(left, leads, by_model, limits)
            ranks |= dict.fromkeys(level, len(ranks) + 1)
            left = [model for model in left if model not in level]

    first, *others = (model for model in ranks if model in candidates)
    beaten = [model for model in others if _beats(first, model, leads)]
    honest = [model for model in others if not by_model[model].first(name="has_seen")]
    return Order(
        ranks=ranks,
        figures=by_model,
        gaps=_measure_gaps(first, by_model),
        reasons=Figures(leads[first, model][0] for model in beaten),
        costs=_find_costs(first, honest, leads),
        mistaken_labels=_find_mistaken_labels(by_model, candidates, limits),
        limits=limits,
        obstacle=_find_obstacle(first, honest, leads, unjudged, limits),
    )


def _select_ranked_rows(figures: Figures) -> Figures:
    """Pools each data set's first pair set, whatever that is called."""
    in_first_sets = Figures()
    for rows in figures.where(is_final=True).group_by("dataset").values():
        first_set = rows[0].pair_set
        in_first_sets += [row for row in rows if row.pair_set in (first_set, "")]
    return select_whole(pool_figures(in_first_sets.assign(pair_set="")))


def _find_first_priority(leads: Figures) -> int:
    return leads[0].priority if leads else Priority.NONE


def _beats(model: str, other: str, leads: Leads) -> bool:
    return model != other and _find_first_priority(leads[model, other]) < _find_first_priority(
        leads[other, model]
    )


def _find_best(
    models: list[str], leads: Leads, by_model: dict[str, Figures], limits: Thresholds
) -> list[str]:
    """Finds the models that no other beats. They share a rank."""
    best = [model for model in models if not any(_beats(other, model, leads) for other in models)]
    if not best:
        # Margins let three models beat each other in a circle. Then those that trail drop out, figure by figure.
        best = models
        for priority in Priority:
            trailing = [
                model
                for other, model in permutations(best, 2)
                if any(lead.priority == priority for lead in leads[other, model])
            ]
            best = [model for model in best if model not in trailing] or best

    # A model that was given the labels has to do better than one that was not.
    best = [model for model in best if not by_model[model].first(name="has_seen")] or best
    return sorted(best, key=lambda model: _sum_in_margins(by_model[model], limits), reverse=True)


def _sum_in_margins(figures: Figures, limits: Thresholds) -> float:
    """Adds up the deciding figures, each in units of its margin. It only says which of level models is listed first."""
    rows = [
        row
        for row in figures.where(is_compared=True)
        if is_deciding(row) and row.name != AMONG_OWN_LABEL
    ]
    return sum(as_gain(row).value / max(find_margin(row, limits), NARROWEST) for row in rows)


def _measure_gaps(first: str, by_model: dict[str, Figures]) -> Figures:
    gaps = Figures()
    for model, name in product(by_model, FIGURES):
        ours, theirs = by_model[first].find(name), by_model[model].find(name)
        if ours and model == first:
            gaps.append(Figure(name=name, model=first, versus=first, value=0.0, low=0.0, high=0.0))
        elif ours and theirs:
            gaps.append(ours.minus(theirs))
    return gaps


def _find_costs(first: str, rivals: list[str], leads: Leads) -> Figures:
    over_first = Figures(lead for rival in rivals for lead in leads[rival, first])
    by_figure = over_first.group_by("name", "target").values()
    return Figures(max(rows, key=lambda lead: as_gain(lead).value) for rows in by_figure)


def _find_mistaken_labels(
    by_model: dict[str, Figures], candidates: list[str], limits: Thresholds
) -> Figures:
    """Each label is held against the model that transfers it best, of those that have not seen the labels."""
    recalls = {model: by_model[model].where(name="label_transfer") for model in candidates}
    honest = [
        model for model in candidates if not by_model[model].first(name="has_seen", note="labels")
    ]
    by_label = Figures(row for model in honest for row in recalls[model] if row.label).group_by(
        "label"
    )
    best = Figures(max(rows, key=lambda row: row.value) for rows in by_label.values())

    mistaken = Figures()
    for rows in recalls.values():
        mistaken += read_changes(best, rows, limits).where(reading="worse")
    return Figures(sorted(mistaken, key=lambda change: change.high))


def _find_obstacle(
    first: str,
    rivals: list[str],
    leads: Leads,
    unjudged: Sequence[UnjudgedColumn],
    limits: Thresholds,
) -> UnjudgedColumn | None:
    """Finds a column that was not judged, if it could have put a rival first."""
    for column, rival in product(unjudged, rivals):
        lead = leads[first, rival][0] if _beats(first, rival, leads) else None
        if column.could_decide and not (lead and _is_beyond_doubt(lead, column, limits)):
            return column
    return None


def _is_beyond_doubt(lead: Figure, column: UnjudgedColumn, limits: Thresholds) -> bool:
    """Labels and batches also decide who votes. So without them, only a wide lead in the biology stands."""
    if column.key == "condition":
        return False
    return lead.priority == Priority.RESPONSE or (
        lead.priority == Priority.BIOLOGY and lead.low > limits.little_loss
    )
