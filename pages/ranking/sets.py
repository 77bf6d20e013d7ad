"""A ranking's data sets, and the look-ups that its text and its plots share.

An `Order` is the verdict of a ranking, with each model's rank and figures. There is one for each
data set, and one over all of them.
"""

from dataclasses import dataclass

from ...judge.diagnosis import Assessment
from ...judge.ranking import Order
from ...measure.catalogue import FIGURES, list_neighbour_figures
from ...measure.figures import READABLE, Figure, Priority
from ...measure.neighbours.maps import Maps
from ...measure.provenance.setup import Setup

READABLE_TITLE = "Readable"
MISSING_FIGURE = "\N{EN DASH}"  # in a table, where a model lacks a figure that others have


@dataclass(frozen=True)
class RankedSet:
    """The models in one data set, ranked as if it were the only one."""

    setup: Setup
    order: Order
    assessments: dict[str, Assessment]  # by model, in the order in which the user gave them
    maps: Maps

    @property
    def assessments_by_rank(self) -> dict[str, Assessment]:
        """Gives each model's assessment, the best model first."""
        return {model: self.assessments[model] for model in self.order.ranks}


def list_orders(overall: Order, sets: dict[str, RankedSet]) -> dict[str, Order]:
    """Lists each data set's order by its name. With several, the `overall` one comes last."""
    orders = {dataset: ranked.order for dataset, ranked in sets.items()}
    if len(orders) > 1:
        orders["mean of the sets"] = overall
    return orders


def title_deciding_figures(order: Order) -> dict[str, str]:
    """Gives the title of each figure that orders these models, the most important first.

    These are the figures of a cell's neighbours. What a regression reads is among them only where
    it stands in for the biology shown, as it does for two groups.
    """
    compared: list[Figure] = []
    for figures in order.figures.values():
        compared += figures.where(is_compared=True, label="")
    compared.sort(key=lambda figure: figure.priority)

    titles = {name: FIGURES[name].title.capitalize() for name in list_neighbour_figures()}
    if any(figure.name == READABLE and figure.priority == Priority.BIOLOGY for figure in compared):
        titles[READABLE] = READABLE_TITLE
    return {figure.name: titles[figure.name] for figure in compared if figure.name in titles}


def title_figures(order: Order) -> dict[str, str]:
    """Gives the title of each figure that a ranking shows.

    What a regression reads is always shown, although it decides nothing in an atlas.
    """
    return title_deciding_figures(order) | {READABLE: READABLE_TITLE}


def find_by_model(order: Order, name: str, models: list[str] | None = None) -> dict[str, Figure]:
    """Finds the named figure of each model that has it, by rank or in the order of `models`."""
    by_model = {}
    for model in models or order.ranks:
        figure = order.figures[model].find(name)
        if figure:
            by_model[model] = figure
    return by_model
