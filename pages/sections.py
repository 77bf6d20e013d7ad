"""The parts of a page that a diagnosis and a ranking share: labels, responses, and a budget as a bar."""

from collections import Counter

from ..judge.diagnosis import NO_READINGS
from ..measure.catalogue import FIGURES, neighbour_figures
from ..measure.figures import Figure, Figures, from_one_field
from .formats.blocks import PARTS, Bar, Legend, Page, Segment, section, table
from .words import named, percent, with_range


def tell_erased(responses: Figures) -> str:
    """Says what follows "it", or nothing if no response is shown to be lost."""
    losing = responses.where(reading="loses")
    if not losing:
        return ""
    responding = sum(response.reading not in NO_READINGS for response in responses)
    where = named(losing[0].label) if len(losing) == 1 else f"{len(losing)} of {responding} labels"
    genes = Counter(gene for response in losing for gene in from_one_field(response.note))
    commonest = ", ".join(gene for gene, _ in genes.most_common(3))
    return f"erases the response in {where} ({commonest})"


def show_responses(by_model: dict[str, Figures]) -> Page:
    def tell(response: Figure) -> str:
        return NO_READINGS.get(response.reading) or f"{with_range(response)} {response.reading} {response.note}"

    rows = ([named(row[0].label), *map(tell, row)] for row in zip(*by_model.values(), strict=True))
    return section("The response that is lost, by label", table(["", *by_model], rows))


def show_labels(sizes: dict[str, int], by_model: dict[str, Figures]) -> Page:
    rows = []
    for label, cells in sizes.items():
        shown = [figures.find("shown", label=label) for figures in by_model.values()]
        if any(shown):
            rows.append([named(label), f"{cells:,}", *(with_range(row) if row else "" for row in shown)])
    note = (
        "How much of the variation within each label a cell's neighbours show. "
        "It is below 0 where they mislead, as when they are of other labels. "
        "At -50% their error is twice that variation."
    )
    return section("Biology shown, by label", table(["", "cells", *by_model], rows), note)


def show_bar(shares: Figures, title: str = "") -> Bar:
    """A share below nothing is drawn as nothing, and the rest still fill the bar."""
    parts = [share for share in shares.where(step="") if share.value > 0]
    total = sum(share.value for share in parts)
    segments = [Segment(part.part, part.value / total, percent(part.value), part.reading == "unsure") for part in parts]
    return Bar(segments, title)


def show_legend(page: Page) -> Legend:
    segments = [segment for block in page if isinstance(block, Bar) for segment in block.segments]
    parts = [part for part in PARTS if any(segment.part == part for segment in segments)]
    return Legend(parts, any(segment.is_unsure for segment in segments))


def title_leading_figures() -> dict[str, str]:
    """Titles the figures that a first screen has. Confusion is not among them, as a copy of the labels would win it."""
    return {name: FIGURES[name].title.capitalize() for name in neighbour_figures() if name != "mixing"}
