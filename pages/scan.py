"""The result of `cellclaims.scan`, with its page, its table and its plots.

A scan tests for two kinds of loss: of the difference between two labels that the model confuses,
and of a state, which is a gene programme that varies within one label. A blind spot is a loss that
plain PCA of the same cells does not have.

The page names the worst blind spots, plots them, and gives the lines of a study file that would
make CI check each. The losses come here sorted, with the worst blind spot first.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..judge.scan import ScannedLoss, is_within_one_label
from ..measure.figures import Figure, Figures, split_gene_names
from ..measure.provenance.setup import Setup
from ..measure.scan.label_pairs import MixedLabels, ScannedPair
from ..probes.arrays import Array
from ..reading.target_kinds import Labels
from ..study.errors import StudyError
from ..study.text import format_toml
from .formats.blocks import Bold, Caution, Code, Heading, Page, paragraph, section, table
from .formats.html import render_html_fragment
from .formats.notices import format_current_time
from .formats.pictures import Plot, render_svgs, show_plots, wrap_text, write_pages
from .formats.text import make_printable, render_plain_text
from .methods import show_scan_methods
from .plots import draw_intervals
from .tables import tabulate_scan
from .words import count_noun, format_estimate, format_percent, name_label, name_part

if TYPE_CHECKING:
    from pandas import DataFrame

    from .formats.canvas import EditableFigure

MOST_PAIRS_SHOWN = 5  # on the first screen, and as lines of a study file
MOST_STATES_SHOWN = 3  # on the first screen
MOST_LOSSES_LISTED = 100  # in each of the page's full tables
MOST_UNMEASURED_NAMED = 3
MOST_PROTEINS_GATED = 3  # for each pair of labels

MOST_PLOT_ROWS = 20
MOST_HEATMAP_COLUMNS = 20
LONGEST_HEATMAP_LABEL = 70  # in characters


@dataclass(repr=False)
class Scan:
    """What `cellclaims.scan` returns. `table` has every loss that was tested, blind spots first."""

    setup: Setup
    losses: list[ScannedLoss]
    pairs: list[ScannedPair]  # the confused pairs of labels that were measured
    unmeasured: list[MixedLabels]  # those that were only screened, the likeliest to lose first

    @property
    def table(self) -> "DataFrame":
        """Gives a row for each loss that was tested, as in scan.csv."""
        return tabulate_scan(self.losses).to_frame()

    @property
    def cautions(self) -> list[str]:
        """Lists what a reader must know to trust the answer."""
        # Without a measured target, pairs of labels are asked about the labels themselves.
        if self.setup.kind.are_programmes and self.pairs:
            return [*self.setup.cautions, Labels.caution]
        return self.setup.cautions

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes scan.csv, scan.md, scan.html and their figures into `folder`."""
        plots = _plot_scan(self)
        page = [
            Heading(f"Blind spots: {self.setup.title}", level=1),
            *_show_first_screen(self),
            *show_plots(plots),
            *_show_all_losses(self),
            *_show_study_lines(self),
            *show_scan_methods(self.setup),
            *paragraph(f"Run on {format_current_time()}."),
        ]
        tables = {"scan": tabulate_scan(self.losses).to_csv()}
        write_pages(Path(folder).expanduser(), "scan", page, plots, tables)

    def plot(self) -> "EditableFigure":
        """Plots the worst blind spot of each pair of labels, with its interval."""
        if not self.losses:
            raise StudyError("There is nothing to draw, as the scan had nothing to test.")
        return _plot_worst_losses(self).to_figure()

    def __repr__(self) -> str:
        return render_plain_text(_show_first_screen(self))

    def _repr_html_(self) -> str:
        plots = _plot_scan(self)
        page = _show_first_screen(self) + show_plots(plots)
        return render_html_fragment(page, render_svgs(plots))


def _list_tested_losses(scan: Scan) -> Figures:
    return Figures(scanned.loss for scanned in scan.losses)


def _list_blind_spots(scan: Scan) -> list[ScannedLoss]:
    return [scanned for scanned in scan.losses if scanned.is_blind_spot]


def _list_losses_shared_with_pca(scan: Scan) -> list[ScannedLoss]:
    """Lists the losses that are shown, but are not shown to be larger than PCA's."""
    shown_losses = [scanned for scanned in scan.losses if scanned.loss.reading == "loses"]
    return [scanned for scanned in shown_losses if not scanned.is_blind_spot]


def _show_first_screen(scan: Scan) -> Page:
    """Shows the verdict, the worst blind spots, the next step and the cautions."""
    page = paragraph(Bold(_describe_verdict(scan)))

    blind_spots = _list_blind_spots(scan)
    if blind_spots:
        page += _show_losses(_select_worst(blind_spots), scan.setup)
        page += paragraph(_describe_counts(scan))
        page += paragraph(Bold("Next:"), f" {_suggest_next_step(blind_spots)}")

    cautions = _describe_skipped_pairs(scan) + scan.cautions
    return page + [Caution(text) for text in cautions]


def _select_worst(blind_spots: list[ScannedLoss]) -> list[ScannedLoss]:
    """Selects the first few states and pairs of labels. A pair gets only its worst loss."""
    selected = []
    selected_pairs = set()
    state_count = 0
    for blind_spot in blind_spots:
        pair = (blind_spot.loss.label, blind_spot.loss.versus)
        if is_within_one_label(blind_spot.loss):
            if state_count < MOST_STATES_SHOWN:
                selected.append(blind_spot)
                state_count += 1
        elif pair not in selected_pairs and len(selected_pairs) < MOST_PAIRS_SHOWN:
            selected.append(blind_spot)
            selected_pairs.add(pair)
    return selected


def _describe_verdict(scan: Scan) -> str:
    """Names the worst blind spot, or says why there is none."""
    blind_spots = _list_blind_spots(scan)
    if blind_spots:
        worst = blind_spots[0].loss
        if is_within_one_label(worst):
            return f"The model's worst blind spot is a state within {name_label(worst.label)}."
        return f"The model's worst blind spot is between {_name_label_pair(worst)}."

    if not scan.losses:
        return _explain_nothing_to_test(scan)

    tests = count_noun(len(scan.losses), "test")
    shared_losses = _list_losses_shared_with_pca(scan)
    if shared_losses:
        return (
            f"No blind spot is shown: {len(shared_losses):,} of {tests} show a loss, "
            "but none is shown to be larger than in plain PCA of the same cells."
        )

    unsure = _list_tested_losses(scan).where(reading="unsure")
    if unsure:
        return (
            f"None of the {tests} shows a loss; {len(unsure):,} had too few cells to rule one out."
        )
    return f"None of the {tests} shows a loss."


def _explain_nothing_to_test(scan: Scan) -> str:
    confused_count = len(scan.pairs) + len(scan.unmeasured)
    if confused_count:
        return (
            f"Nothing to test: the model confuses {count_noun(confused_count, 'pair')} of labels, "
            "but their look-alike cells are not shown to differ in any target."
        )

    label_count = len(scan.setup.label_sizes)
    return f"Nothing to test: the model confuses 0 pairs of the {label_count} labels."


def _describe_counts(scan: Scan) -> str:
    """Counts the blind spots, and the losses that PCA may have too."""
    blind_spots = _list_blind_spots(scan)
    tests = count_noun(len(scan.losses), "test")
    text = (
        f"The table has the surest. In all, {len(blind_spots):,} of {tests} show a blind spot, "
        "which is a loss that plain PCA does not have. The false discovery rate is 5%."
    )

    shared_losses = _list_losses_shared_with_pca(scan)
    if shared_losses:
        text += f" In {len(shared_losses):,} more, PCA may have the same loss."
    return text


def _suggest_next_step(blind_spots: list[ScannedLoss]) -> str:
    if all(is_within_one_label(blind_spot.loss) for blind_spot in blind_spots):
        return "Check whether these genes mark a state that you need."
    return "Give the first two labels to diagnose as its groups, for a full report on them."


def _describe_skipped_pairs(scan: Scan) -> list[str]:
    """Says which confused pairs of labels got no answer, and why."""
    sentences = []
    if scan.unmeasured:
        confused_count = len(scan.pairs) + len(scan.unmeasured)
        next_pairs = _join_pairs(scan.unmeasured[:MOST_UNMEASURED_NAMED])
        sentences.append(
            f"Of {confused_count} confused pairs, the {len(scan.pairs)} that look worst were "
            "measured. To measure another, give it to diagnose as its groups. The next worst are "
            f"{next_pairs}."
        )

    doublet_pairs = [pair for pair in scan.pairs if pair.has_many_doublets]
    if doublet_pairs:
        sentences.append(
            "These were set aside, as their look-alike cells seem to be doublets: "
            f"{_join_pairs(doublet_pairs)}."
        )

    noise_pairs = [pair for pair in scan.pairs if pair.is_noise]
    if noise_pairs:
        sentences.append(
            "These get no answer, as their difference in the RNA may be only counting noise: "
            f"{_join_pairs(noise_pairs)}."
        )
    return sentences


def _join_pairs(pairs: Sequence[ScannedPair | MixedLabels]) -> str:
    return "; ".join(f"{pair.first} and {pair.second}" for pair in pairs)


def _name_label_pair(loss: Figure) -> str:
    return f"{name_label(loss.label)} and {name_label(loss.versus)}"


def _show_all_losses(scan: Scan) -> Page:
    """Shows a table of the blind spots, and one of the losses that PCA may have too."""
    blind_spots = _list_blind_spots(scan)[:MOST_LOSSES_LISTED]
    note = (
        "Between two labels, a loss is a share of the difference between look-alike cells, which "
        "are neighbours in the embedding although their labels differ. Within one, it is a share "
        "of a gene programme's variation."
    )
    page = section(
        "The blind spots, by the least that is surely lost",
        _show_losses(blind_spots, scan.setup),
        note,
    )

    shared_losses = _list_losses_shared_with_pca(scan)[:MOST_LOSSES_LISTED]
    note = (
        "Every embedding drops something. "
        "These losses are not shown to be larger than those of plain PCA."
    )
    page += section("Losses that PCA may have too", _show_losses(shared_losses, scan.setup), note)
    return page


def _show_losses(losses: list[ScannedLoss], setup: Setup) -> Page:
    rows = []
    for loss, in_pca, _ in losses:
        lost = format_estimate(loss)
        if is_within_one_label(loss):
            cells = f"within {name_label(loss.label)}"
        else:
            cells = _name_label_pair(loss)
            if setup.kind.is_measured:
                lost += f" of {setup.display_names[loss.target]}"

        genes = ", ".join(split_gene_names(loss.note))
        lost_in_pca = format_percent(max(in_pca.value, 0)) if in_pca else ""
        rows.append([cells, lost, name_part(loss.part), genes, lost_in_pca])
    return table(["Cells", "Loss", "Lost by", "Genes", "PCA loses"], rows)


def _show_study_lines(scan: Scan) -> Page:
    """Shows, for each of the worst pairs of labels, the lines of a study file that ask about it."""
    blind_spots = Figures(scanned.loss for scanned in _list_blind_spots(scan))
    by_pair = _select_between_labels(blind_spots).group_by("label", "versus")

    page: Page = []
    for (label, other_label), losses in list(by_pair.items())[:MOST_PAIRS_SHOWN]:
        if scan.setup.kind.is_measured:
            proteins = list(losses.group_by("target"))[:MOST_PROTEINS_GATED]
            target_line = f"proteins = {format_toml(proteins)}"
        else:
            target_line = 'target = "label"'

        first = format_toml(label)
        second = format_toml(other_label)
        groups_line = f"groups = {{ {first} = [{first}], {second} = [{second}] }}"
        page.append(Code(f"{target_line}\n{groups_line}"))

    note = (
        "Put one of these at the top of a copy of the study, in place of its proteins and groups. "
        "Then pytest --claims-accept records the finding, and CI fails when it changes. "
        "The worst of many tests looks worse than it is, so confirm it on other cells."
    )
    return section("To check a finding in CI", page, note)


def _select_between_labels(losses: Figures) -> Figures:
    return Figures(loss for loss in losses if not is_within_one_label(loss))


def _plot_scan(scan: Scan) -> dict[str, Plot]:
    """Gives every plot that this scan has something for, by the stem of its file."""
    if not scan.losses:
        return {}
    plots = {"scan_worst": _plot_worst_losses(scan)}

    between_labels = _select_between_labels(_list_tested_losses(scan))
    if between_labels and scan.setup.kind.is_measured:
        title = "Where the difference is lost"
        plots["scan_heatmap"] = Plot(title, _draw_heatmap, between_labels, scan.setup.display_names)
    return plots


def _plot_worst_losses(scan: Scan) -> Plot:
    """Plots the worst loss of each pair of labels, and the worst state of each label."""
    setup = scan.setup
    by_labels = _list_tested_losses(scan).group_by("label", "versus")

    series: dict[str, dict[str, Figure]] = {}
    for losses in list(by_labels.values())[:MOST_PLOT_ROWS]:
        worst = losses[0]
        if is_within_one_label(worst):
            row_name = f"within {worst.label}: {worst.target}"
        elif setup.kind.is_measured:
            row_name = f"{worst.label} / {worst.versus}: {setup.display_names[worst.target]}"
        else:
            row_name = f"{worst.label} / {worst.versus}"
        series.setdefault(f"in the {name_part(worst.part)}", {})[row_name] = worst

    title = f"The worst losses ({setup.cell_count:,} cells)"
    return Plot(title, draw_intervals, {"": series}, axis_label="% lost")


def _draw_heatmap(figure: Any, losses: Figures, display_names: dict[str, str]) -> None:
    """Draws how much is lost, with a row for each pair of labels and a column for each protein."""
    pairs = list(losses.group_by("label", "versus"))[:MOST_PLOT_ROWS]
    in_drawn_pairs = Figures(loss for loss in losses if (loss.label, loss.versus) in pairs)
    targets = list(in_drawn_pairs.group_by("target"))[:MOST_HEATMAP_COLUMNS]
    percent_lost, initials = _fill_heatmap(in_drawn_pairs, pairs, targets)

    row_labels = [_label_heatmap_row(pair) for pair in pairs]
    longest_label = max(len(label) for label in row_labels)
    width = max(0.3 * len(targets), 3.5) + 0.065 * longest_label + 1.3  # in inches
    figure.set_size_inches(width, 0.27 * len(pairs) + 2.2)

    # A head that is worse than predicting no difference loses over 100%, which would wash out all
    # the other colours. So the scale ends there at the latest.
    top = float(np.clip(np.nanmax(percent_lost), 20, 100))
    axes = figure.add_subplot(facecolor="#dddddd")  # it shows through where nothing was tested
    image = axes.imshow(
        percent_lost, cmap="Oranges", vmin=0, vmax=top, aspect="auto", interpolation="none"
    )
    for (row, column), text in initials.items():
        is_dark = percent_lost[row, column] > 0.6 * top
        text_colour = "white" if is_dark else "black"
        axes.text(column, row, text, ha="center", va="center", color=text_colour)

    column_labels = [make_printable(display_names[target]) for target in targets]
    axes.set_yticks(range(len(pairs)), row_labels)
    axes.set_xticks(
        range(len(targets)), column_labels, rotation=60, ha="right", rotation_mode="anchor"
    )

    note = (
        "H, E: lost in the head or the embedding. Pale: no loss is shown. Grey: the cells are "
        "not shown to differ."
    )
    figure.supxlabel(wrap_text(note, width=int(14 * figure.get_figwidth())), fontsize=9)
    figure.colorbar(image, label="% lost", shrink=0.7)


def _fill_heatmap(
    losses: Figures, pairs: list[tuple[str, str]], targets: list[str]
) -> tuple[Array, dict[tuple[int, int], str]]:
    """Adds up what the head and the encoder are shown to lose, in percent.

    Gives a (pairs, targets) array, which is NaN where nothing was tested, and the initials of the
    parts that lose, by their position in that array.
    """
    percent_lost = np.full((len(pairs), len(targets)), np.nan)
    initials = {}
    for (first, second, target), by_part in losses.group_by("label", "versus", "target").items():
        if target in targets:
            position = (pairs.index((first, second)), targets.index(target))
            shown_losses = by_part.where(reading="loses")
            percent_lost[position] = 100 * sum(loss.value for loss in shown_losses)
            initials[position] = "".join(loss.part[0].upper() for loss in shown_losses)
    return percent_lost, initials


def _label_heatmap_row(pair: tuple[str, str]) -> str:
    label = " / ".join(pair)
    if len(label) > LONGEST_HEATMAP_LABEL:
        label = label[: LONGEST_HEATMAP_LABEL - 1] + "…"
    return make_printable(label)
