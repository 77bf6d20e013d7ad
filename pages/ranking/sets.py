"""A ranking's data sets, and the views of an order that its text and its plots share."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...judge.diagnosis import Assessment
from ...judge.ranking import Order
from ...measure.catalogue import FIGURES, list_neighbour_figures
from ...measure.figures import READABLE, Figure, Priority
from ...measure.neighbours.maps import Maps
from ...measure.provenance.setup import Setup

READABLE_TITLE = "Readable"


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


def title_deciding_figures(order: Order) -> dict[str, str]:
    """Titles the figures that order these models, by their priority."""
    compared = [
        row for rows in order.figures.values() for row in rows.where(is_compared=True, label="")
    ]
    titles = {name: FIGURES[name].title.capitalize() for name in list_neighbour_figures()}
    if any(row.name == READABLE and row.priority == Priority.BIOLOGY for row in compared):
        titles[READABLE] = READABLE_TITLE
    by_priority = sorted(compared, key=lambda row: row.priority)
    return {row.name: titles[row.name] for row in by_priority if row.name in titles}


def title_figures(order: Order) -> dict[str, str]:
    """Adds what a regression reads, which decides nothing in an atlas."""
    return title_deciding_figures(order) | {READABLE: READABLE_TITLE}


def find_by_model(order: Order, name: str, models: list[str] | None = None) -> dict[str, Figure]:
    """Finds one figure of every model that has it, in the order of their ranks or of the `models`."""
    return {
        model: row for model in models or order.ranks if (row := order.figures[model].find(name))
    }
