"""The parts of a page that a diagnosis and a ranking share: labels, responses, and a budget as a bar."""

from collections import Counter
from collections.abc import Sequence

from ..judge.diagnosis import NO_READINGS
from ..measure.catalogue import FIGURES, list_neighbour_figures
from ..measure.conditions.in_rna import name_response
from ..measure.figures import Figure, Figures, split_gene_names
from .formats.blocks import PARTS, Bar, Legend, Page, Segment, paragraph, section, table
from .plots import in_percent
from .words import join_first_few, name_figure, name_label, percent, with_range

NAMED_PERTURBATIONS, NAMED_MISTAKES = 6, 2
OFTEN_RIGHT = 0.9
WORST_LABELS = 3
NOTES_ON_CHANGES = {
    "mixing": "Less confusion is better.",
    "outweighed": "A loss is outweighed if the new model leads in a figure that matters more.",
}


def tell_erased(responses: Figures) -> str:
    """Says what follows "it", or nothing if no response is shown to be lost."""
    losing = responses.where(reading="loses")
    if not losing:
        return ""
    responding = sum(response.reading not in NO_READINGS for response in responses)
    if losing[0].condition:
        worst_first = Figures(sorted(losing, key=lambda response: -response.low))
        where = f"to {join_first_few(list(worst_first.group_by('condition')), NAMED_PERTURBATIONS)}"
    elif len(losing) == 1:
        where = f"in {name_label(losing[0].label)}"
    else:
        where = f"in {len(losing)} of {responding} labels"
    genes = Counter(gene for response in losing for gene in split_gene_names(response.note))
    commonest = ", ".join(gene for gene, _ in genes.most_common(3))
    return f"erases the response {where} ({commonest})"


def tell_mistaken_labels(mistaken: Figures) -> str:
    """Says what follows "it", or nothing if every label is transferred as well as elsewhere."""
    mistakes = [
        f"{name_label(row.label)} for {name_label(row.note)}" for row in mistaken if row.note
    ]
    return f"takes {join_first_few(mistakes, NAMED_MISTAKES)}" if mistakes else ""


def show_responses(by_model: dict[str, Figures]) -> Page:
    """A screen's perturbations get a row only where the RNA shows a response."""

    def tell(response: Figure) -> str:
        return (
            NO_READINGS.get(response.reading)
            or f"{with_range(response)} {response.reading} {response.note}"
        )

    rows, left_out = [], 0
    for first, *others in zip(*by_model.values(), strict=True):
        if first.condition and first.reading in NO_READINGS:
            left_out += 1
        else:
            rows.append(
                [
                    name_response(name_label(first.label), first.condition),
                    *map(tell, (first, *others)),
                ]
            )
    note = ""
    if left_out:
        note = f"{left_out:,} more have no response in the RNA, or too few cells. conditions.csv lists all."
    return section("The response that is lost", table(["", *by_model], rows), note)


def show_labels(sizes: dict[str, int], by_model: dict[str, Figures]) -> Page:
    """Shows each label's biology and its transfer, with a column for each model."""

    def tabulate(name: str) -> Page:
        rows = []
        for label, cells in sizes.items():
            found = [figures.find(name, label=label) for figures in by_model.values()]
            if any(found):
                rows.append([name_label(label), f"{cells:,}", *map(_tell_of_a_label, found)])
        return table(["", "cells", *by_model], rows)

    of_biology = (
        "How much of the variation within each label a cell's neighbours in other batches show. "
        "It is below 0 where they mislead, as when they are of other labels. "
        "At -50% their error is twice that variation."
    )
    of_transfer = (
        "The share of each label's cells that get their own label from their neighbours in other batches. "
        "Where that is under 90%, the label that they are most often taken for follows."
    )
    return [
        *section("Biology shown, by label", tabulate("shown"), of_biology),
        *section("Label transfer, by label", tabulate("label_transfer"), of_transfer),
    ]


def _tell_of_a_label(row: Figure | None) -> str:
    if not row:
        return ""
    return (
        f"{with_range(row)}, {name_label(row.note)}"
        if row.note and row.value < OFTEN_RIGHT
        else with_range(row)
    )


def list_told_changes(changes: Figures) -> list[tuple[str, Figure]]:
    """Names the changes that get a row, by their priority. Labels get one only where they are worst."""
    told = []
    for dataset, in_dataset in changes.group_by("dataset").items():
        overall = sorted(in_dataset.where(label=""), key=lambda change: change.priority)
        worse_labels = [change for change in in_dataset.where(reading="worse") if change.label]
        worse_labels.sort(key=lambda change: change.high)
        names_pair_sets = len(in_dataset.group_by("pair_set")) > 1
        where = f" in {dataset}" if dataset else ""
        for change in overall + worse_labels[:WORST_LABELS]:
            told.append((name_figure(change.key, names_pair_sets) + where, change))
    return told


def tell_change(change: Figure) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*in_percent(change))


def show_changes(changes: Figures, header: Sequence[str]) -> Page:
    """Shows an old and a new model side by side."""
    rows, notes = [], []
    for subject, change in list_told_changes(changes):
        old, new = change.baseline, change.baseline + change.value
        rows.append([subject, f"{old:.1%}", f"{new:.1%}", tell_change(change), change.reading])
        notes += [
            NOTES_ON_CHANGES[word]
            for word in (change.name, change.reading)
            if word in NOTES_ON_CHANGES
        ]
    if not rows:
        return []
    return table(header, rows) + paragraph(
        " ".join([*dict.fromkeys(notes), "Brackets hold paired 95% intervals."])
    )


def show_bar(shares: Figures, title: str = "") -> Bar:
    """A share below nothing is drawn as nothing, and the rest still fill the bar."""
    parts = [share for share in shares.where(step="") if share.value > 0]
    total = sum(share.value for share in parts)
    segments = [
        Segment(part.part, part.value / total, percent(part.value), part.reading == "unsure")
        for part in parts
    ]
    return Bar(segments, title)


def show_legend(page: Page) -> Legend:
    segments = [segment for block in page if isinstance(block, Bar) for segment in block.segments]
    parts = [part for part in PARTS if any(segment.part == part for segment in segments)]
    return Legend(parts, any(segment.is_unsure for segment in segments))


def title_leading_figures() -> dict[str, str]:
    """Titles the figures that a first screen has, in the order in which they decide."""
    names = sorted(list_neighbour_figures(), key=lambda name: FIGURES[name].priority)
    return {name: FIGURES[name].title.capitalize() for name in names if name != "mixing"}
