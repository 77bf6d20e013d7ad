"""The parts of a page that several kinds of result share.

They are the tables by label, the responses to a condition, the changes between two models, and the
bars of where a target's variation goes.

A response is how the cells of one label differ between conditions, such as treated and control. In
a perturbation screen, each perturbation has its own. A figure's `reading` is the word that the
judge gave it, such as "loses", "unsure" or "worse".
"""

from collections import Counter
from collections.abc import Sequence

from ..judge.diagnosis import NO_READINGS
from ..measure.conditions.in_rna import name_response
from ..measure.figures import Figure, Figures, split_gene_names
from .formats.blocks import PARTS, Bar, Legend, Page, Segment, paragraph, section, table
from .plots import scale_to_percent
from .words import format_estimate, format_percent, join_first_few, name_figure, name_label

MOST_PERTURBATIONS_NAMED = 6
MOST_GENES_NAMED = 3
MOST_MISTAKES_NAMED = 2
MOST_WORSE_LABELS = 3  # in a table of changes, for each data set

# A label that is transferred less often than this is shown with the label that it is taken for.
GOOD_TRANSFER = 0.9

RESPONSE_READINGS = {"loses": "lost", "little": "kept", "unsure": "unsure"}

# A table of changes gets each note if it has a figure with that name, or with that reading.
NOTES_ON_CHANGES = {
    "mixing": "Less confusion is better.",
    "not worse": "A change counts only if its whole interval is beyond that figure's margin.",
    "undecided": "A figure is undecided if a loss as large as its margin is not ruled out.",
    "outweighed": "A loss is outweighed if the new model leads in a figure that matters more.",
}


def describe_erased_responses(responses: Figures) -> str:
    """Says which responses a model is shown to lose, or nothing if there are none.

    It follows the model's name: "erases the response in 5 of 5 labels (ISG15, ISG20, IFIT3)".
    """
    erased = responses.where(reading="loses")
    if not erased:
        return ""

    is_a_screen = bool(erased[0].condition)
    if is_a_screen:
        worst_first = Figures(sorted(erased, key=lambda response: -response.low))
        perturbations = list(worst_first.group_by("condition"))
        scope = f"to {join_first_few(perturbations, MOST_PERTURBATIONS_NAMED)}"
    elif len(erased) == 1:
        scope = f"in {name_label(erased[0].label)}"
    else:
        judged_count = sum(response.reading not in NO_READINGS for response in responses)
        scope = f"in {len(erased)} of {judged_count} labels"

    gene_counts: Counter[str] = Counter()
    for response in erased:
        gene_counts.update(split_gene_names(response.note))
    commonest_genes = ", ".join(gene for gene, _ in gene_counts.most_common(MOST_GENES_NAMED))
    return f"erases the response {scope} ({commonest_genes})"


def show_responses(by_model: dict[str, Figures]) -> Page:
    """Shows how much of each response is lost, with a column for each model.

    All models have the same responses in the same order. A screen's perturbations get a row only
    where the RNA shows a response.
    """
    rows = []
    left_out_count = 0
    for in_each_model in zip(*by_model.values(), strict=True):
        response = in_each_model[0]
        if response.condition and response.reading in NO_READINGS:
            left_out_count += 1
            continue
        name = name_response(name_label(response.label), response.condition)
        entries = [_format_response(in_model) for in_model in in_each_model]
        rows.append([name, *entries])

    note = (
        "This is how much less the conditions are apart in the embedding than in the RNA. Chance "
        "can take it below 0 or above 100%."
    )
    if left_out_count:
        note += (
            f" {left_out_count:,} more have no response in the RNA, or too few cells. "
            "conditions.csv lists all."
        )
    return section("The response that is lost", table(["", *by_model], rows), note)


def _format_response(response: Figure) -> str:
    """Gives the loss with its reading and genes, or else the reason why it was not judged."""
    if response.reading in NO_READINGS:
        return NO_READINGS[response.reading]

    text = f"{format_estimate(response)}: {RESPONSE_READINGS[response.reading]}"
    genes = split_gene_names(response.note)
    if genes:
        text += f", in {', '.join(genes)}"
    return text


def describe_mistaken_labels(transfers: Figures) -> str:
    """Says which labels a model takes for others, or nothing if there are none.

    `transfers` are the labels that it transfers clearly worse than another model does. The text
    follows the model's name: "takes NK cells for T cells".
    """
    mistakes = []
    for transfer in transfers:
        taken_for = transfer.note
        if taken_for:
            mistakes.append(f"{name_label(transfer.label)} for {name_label(taken_for)}")

    if not mistakes:
        return ""
    return f"takes {join_first_few(mistakes, MOST_MISTAKES_NAMED)}"


def show_labels(label_sizes: dict[str, int], by_model: dict[str, Figures]) -> Page:
    """Shows each label's biology shown and its label transfer, with a column for each model."""
    biology_table = _show_figure_by_label("shown", label_sizes, by_model)
    biology_note = (
        "This is the R² with which a cell's neighbours in other batches predict how it differs "
        "from the other cells of its label. That is far harder than telling labels apart, so "
        "compare the columns. It is below 0 where they mislead, as when they are of other "
        "labels. Below 0 it is rescaled to end at -100%, so that -50% means an error of twice "
        "the label's variance."
    )

    transfer_table = _show_figure_by_label("label_transfer", label_sizes, by_model)
    transfer_note = (
        "This is the share of each label's cells that get their own label from their neighbours "
        "in other batches. Under 90%, the commonest mistake is named."
    )

    return [
        *section("Biology shown within each label", biology_table, biology_note),
        *section("Label transfer, by label", transfer_table, transfer_note),
    ]


def _show_figure_by_label(
    name: str, label_sizes: dict[str, int], by_model: dict[str, Figures]
) -> Page:
    """Shows one figure in a table, with a row for each label in which any model has it."""
    rows = []
    for label, size in label_sizes.items():
        in_each_model = [figures.find(name, label=label) for figures in by_model.values()]
        if any(in_each_model):
            entries = [_format_label_figure(figure) for figure in in_each_model]
            rows.append([name_label(label), f"{size:,}", *entries])
    return table(["", "cells", *by_model], rows)


def _format_label_figure(figure: Figure | None) -> str:
    """Gives "80% (68 to 88), taken for CD4 T cells", or only the figure if it is high."""
    if not figure:
        return ""

    taken_for = figure.note
    if taken_for and figure.value < GOOD_TRANSFER:
        return f"{format_estimate(figure)}, taken for {name_label(taken_for)}"
    return format_estimate(figure)


def show_changes(changes: Figures, header: Sequence[str]) -> Page:
    """Shows an old and a new model side by side, from their paired differences.

    The `header` titles five columns: the figure, its two values, the change and its reading.
    """
    rows = []
    notes = []
    for subject, change in list_reported_changes(changes):
        old = change.baseline
        new = change.baseline + change.value
        rows.append([subject, f"{old:.1%}", f"{new:.1%}", format_change(change), change.reading])

        for key in (change.name, change.reading):
            note = NOTES_ON_CHANGES.get(key)
            if note and note not in notes:
                notes.append(note)

    if not rows:
        return []
    notes.append("Brackets hold paired 95% intervals.")
    return table(header, rows) + paragraph(" ".join(notes))


def list_reported_changes(changes: Figures) -> list[tuple[str, Figure]]:
    """Lists the changes that a report shows, each after the name of its figure.

    In each data set, the figures of all cells come first, in the order in which they decide. Of the
    figures within one label, only the few in which the new model is most surely worse follow.
    """
    reported = []
    for dataset, in_dataset in changes.group_by("dataset").items():
        overall = sorted(in_dataset.where(label=""), key=lambda change: change.priority)
        worse_labels = [change for change in in_dataset.where(reading="worse") if change.label]
        worse_labels.sort(key=lambda change: change.high)

        has_several_pair_sets = len(in_dataset.group_by("pair_set")) > 1
        for change in overall + worse_labels[:MOST_WORSE_LABELS]:
            subject = name_figure(change.key, with_pair_set=has_several_pair_sets)
            if dataset:
                subject += f" in {dataset}"
            reported.append((subject, change))
    return reported


def format_change(change: Figure) -> str:
    """Formats a difference in points, as in "-17.8 (-21.7 to -14.0)"."""
    value, low, high = scale_to_percent(change)
    return f"{value:+.1f} ({low:+.1f} to {high:+.1f})"


def show_bar(shares: Figures, title: str = "") -> Bar:
    """Shows the parts of a target's variation as one stacked bar.

    Chance can take a share below 0. Such a share is left out, and the rest still fill the bar.
    """
    positive_shares = [share for share in shares.where(step="") if share.value > 0]
    total = sum(share.value for share in positive_shares)

    segments = []
    for share in positive_shares:
        segment = Segment(
            part=share.part,
            width=share.value / total,
            text=format_percent(share.value),
            is_unsure=share.reading == "unsure",
        )
        segments.append(segment)
    return Bar(segments, title)


def show_legend(page: Page) -> Legend:
    """Gives the legend for just those parts that the bars on a page have."""
    segments: list[Segment] = []
    for block in page:
        if isinstance(block, Bar):
            segments += block.segments

    drawn_parts = {segment.part for segment in segments}
    parts = [part for part in PARTS if part in drawn_parts]
    has_unsure = any(segment.is_unsure for segment in segments)
    return Legend(parts, has_unsure)
