"""What is found within each label: by_label.csv and conditions.csv, and the same for a page."""

from collections import Counter
from dataclasses import astuple

from ..measure.figures import Score, bounds, find_score
from ..measure.genes import from_one_field
from ..measure.responses import NO_RESPONSE, NO_VERDICT, Response
from .formats.blocks import Page, section, table
from .sentences import named, with_range

LABEL_COLUMNS = ("model", "label", "cells", "skill", "skill_low", "skill_high", "shown", "shown_low", "shown_high")
RESPONSE_COLUMNS = ("model", "label", "value", "low", "high", "reading", "genes")
NO_READINGS = {NO_RESPONSE: "the RNA shows no response", NO_VERDICT: "too few donors or cells have two conditions"}


def label_rows(model: str, sizes: dict[str, int], scores: list[Score]) -> list[tuple[object, ...]]:
    rows = []
    for label, cells in sizes.items():
        skill, shown = (find_score(scores, figure, label=label) for figure in ("embedding", "shown"))
        rows.append((model, label, cells, *bounds(skill), *bounds(shown)))
    return rows


def response_rows(model: str, responses: list[Response]) -> list[tuple[object, ...]]:
    return [(model, *astuple(response)) for response in responses]


def erased(responses: list[Response]) -> str:
    """What follows "it"; nothing if no response is shown to be lost."""
    losing = [response for response in responses if response.reading == "loses"]
    if not losing:
        return ""
    responding = sum(response.reading not in NO_READINGS for response in responses)
    genes = Counter(gene for response in losing for gene in from_one_field(response.genes))
    where = named(losing[0].label) if len(losing) == 1 else f"{len(losing)} of {responding} labels"
    return f"erases the response in {where} ({', '.join(gene for gene, _ in genes.most_common(3))})"


def responses_table(by_model: dict[str, list[Response]]) -> Page:
    def said(response: Response) -> str:
        return NO_READINGS.get(response.reading) or f"{with_range(response)} {response.reading} {response.genes}"

    rows = ([named(row[0].label), *map(said, row)] for row in zip(*by_model.values(), strict=True))
    return section("The response that is lost, by label", table(["", *by_model], rows))


def labels_table(sizes: dict[str, int], by_model: dict[str, list[Score]]) -> Page:
    rows = []
    for label, cells in sizes.items():
        scores = [find_score(of_model, "shown", label=label) for of_model in by_model.values()]
        if any(scores):
            rows.append([named(label), f"{cells:,}", *(with_range(score) if score else "" for score in scores)])
    note = (
        "How much of the variation within each label a cell's neighbours show. "
        "It is below 0 where they mislead, as when they are of other labels. "
        "At -50% their error is twice that variation."
    )
    return section("Biology shown, by label", table(["", "cells", *by_model], rows), note)
