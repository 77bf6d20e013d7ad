"""A ranking's data sets, and the views of an order that its text and its plots share."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...judge.diagnosis import Assessment
from ...judge.ranking import Order
from ...measure.catalogue import FIGURES, neighbour_figures
from ...measure.figures import Figure
from ...measure.maps import Maps
from ...measure.setup import Setup


@dataclass(frozen=True)
class RankedSet:
    """The models in one data set."""

    setup: Setup
    order: Order
    assessments: dict[str, Assessment]  # by model, in the order that they were given
    maps: Maps

    def in_order(self) -> Iterator[tuple[str, Assessment]]:
        return ((model, self.assessments[model]) for model in self.order.ranks)


def list_orders(whole: Order, sets: dict[str, RankedSet]) -> dict[str, Order]:
    """Lists each data set's order. With several, their mean comes last."""
    orders = {name: ranked.order for name, ranked in sets.items()}
    if len(orders) > 1:
        orders["mean of the sets"] = whole
    return orders


def title_compared_figures(order: Order) -> dict[str, str]:
    """Titles the neighbours' figures in which these models are compared, in the order in which they decide."""
    compared = {row.name for rows in order.figures.values() for row in rows.where(is_compared=True)}
    names = sorted(neighbour_figures(), key=lambda name: FIGURES[name].priority)
    return {name: FIGURES[name].title.capitalize() for name in names if name in compared}


def title_figures(order: Order) -> dict[str, str]:
    """Adds what a regression reads, which decides nothing."""
    return title_compared_figures(order) | {"embedding": "Readable"}


def find_by_model(order: Order, name: str, models: list[str] | None = None) -> dict[str, Figure]:
    """Finds one figure of every model that has it, in the order of their ranks or of the `models`."""
    return {model: row for model in models or order.ranks if (row := order.figures[model].find(name))}
