"""scan.md and scan.html: the worst blind spots as sentences, a heatmap, and the study that gates each."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..judge.scan import ScannedLoss, is_of_a_state
from ..measure.figures import Figure, Figures, split_gene_names
from ..measure.provenance.setup import Setup
from ..measure.scan.label_pairs import MixedLabels, ScannedPair
from ..reading.target_kinds import Labels
from ..study.errors import StudyError
from ..study.text import as_toml
from .formats.blocks import Bold, Caution, Code, Heading, Page, paragraph, section, table
from .formats.html import html_fragment
from .formats.notices import now
from .formats.pictures import Plot, make_printable, render_svgs, show_plots, wrap_text, write_pages
from .formats.text import plain_text
from .methods import methods_section
from .plots import draw_intervals
from .tables import tabulate_scan
from .words import count_noun, name_label, percent, with_range

if TYPE_CHECKING:
    from pandas import DataFrame

    from .formats.canvas import EditableFigure

TOLD, TOLD_STATES, MOST_LISTED = 5, 3, 100
WHOLE_SCAN = (
    "Confused pairs of labels, and each label's states, were tested at a false discovery rate of 5%. "
    "A state's loss had to exceed {:g} percentage points."
)
MOST_ROWS, MOST_COLUMNS = 20, 20


@dataclass(repr=False)
class Scan:
    """What `cellclaims.scan` returns. `table` has every share that was tested, the blind spots first."""

    setup: Setup
    losses: list[ScannedLoss]
    pairs: list[ScannedPair]
    unmeasured: list[
        MixedLabels
    ]  # confused pairs that were only screened, the likeliest to lose first

    @property
    def table(self) -> "DataFrame":
        """As scan.csv."""
        return tabulate_scan(self.losses).to_frame()

    @property
    def cautions(self) -> list[str]:
        """What a reader must know to trust the answer."""
        if (
            self.setup.kind.are_programmes and self.pairs
        ):  # pairs of labels are then asked about the labels
            return [*self.setup.cautions, Labels.caution]
        return self.setup.cautions

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes scan.csv, scan.md, scan.html and their figures into `folder`."""
        plots = _plot_scan(self)
        state_margin = 100 * self.setup.question["thresholds"]["little_loss"]
        page = [
            Heading(f"Blind spots: {self.setup.name}", 1),
            *_show_first_screen(self),
            *show_plots(plots),
            *_show_all_losses(self),
            *_show_gates(self),
            *methods_section(self.setup, more=WHOLE_SCAN.format(state_margin)),
            *paragraph(f"Run on {now()}."),
        ]
        tables = {"scan": tabulate_scan(self.losses).to_csv()}
        write_pages(Path(folder).expanduser(), "scan", page, plots, tables)

    def plot(self) -> "EditableFigure":
        """The worst blind spot of each pair of labels, with its interval."""
        if not self.losses:
            raise StudyError("There is nothing to draw, as the scan had nothing to test.")
        return _plot_worst(self).to_figure()

    def __repr__(self) -> str:
        return plain_text(_show_first_screen(self))

    def _repr_html_(self) -> str:
        plots = _plot_scan(self)
        return html_fragment(_show_first_screen(self) + show_plots(plots), render_svgs(plots))


def _list_tests(scan: Scan) -> Figures:
    return Figures(one.loss for one in scan.losses)


def _list_blind_spots(scan: Scan) -> list[ScannedLoss]:
    return [one for one in scan.losses if one.is_blind_spot]


def _list_shared_losses(scan: Scan) -> list[ScannedLoss]:
    """Lists the losses that are not shown to be larger than PCA's."""
    return [one for one in scan.losses if one.loss.reading == "loses" and not one.is_blind_spot]


def _show_first_screen(scan: Scan) -> Page:
    """Each pair of labels gets one row, for its worst target."""
    spots, pairs, states = _list_blind_spots(scan), {}, []
    for spot in spots:
        if is_of_a_state(spot.loss):
            states.append(spot)
        else:
            pairs.setdefault((spot.loss.label, spot.loss.versus), spot)
    told = [*list(pairs.values())[:TOLD], *states[:TOLD_STATES]]

    page = paragraph(Bold(_tell_verdict(scan)))
    page += _show_losses(scan, [spot for spot in spots if any(spot is one for one in told)])
    if spots:
        more = ""
        if shared := _list_shared_losses(scan):
            more = f" Another {len(shared):,} show a loss that PCA may have too."
        tests = count_noun(len(scan.losses), "test")
        page += paragraph(
            f"{len(spots):,} of {tests} show a blind spot; 1 in 20 of those may be false.{more}"
        )
        step = "Check whether these genes mark a state that you need."
        if pairs:
            step = "Diagnose the first pair as groups, to find its layer and gate it."
        page += paragraph(Bold("Next:"), f" {step}")
    return page + [Caution(text) for text in (*_tell_set_aside(scan), *scan.cautions)]


def _tell_verdict(scan: Scan) -> str:
    if spots := _list_blind_spots(scan):
        worst = spots[0].loss
        if is_of_a_state(worst):
            return f"The model's worst blind spot is a state within {name_label(worst.label)}."
        return f"The model's worst blind spot is between {name_label(worst.label)} and {name_label(worst.versus)}."

    tests = _list_tests(scan)
    if not tests:
        if confused := len(scan.pairs) + len(scan.unmeasured):
            return (
                f"Nothing to test: the model confuses {count_noun(confused, 'pair')} of labels, but their look-alike "
                "cells are not shown to differ in any target."
            )
        return f"Nothing to test: the model confuses 0 pairs of the {len(scan.setup.label_sizes)} labels."
    if shared := _list_shared_losses(scan):
        return (
            f"No blind spot is shown: {len(shared):,} of {count_noun(len(tests), 'test')} show a loss, but none is shown "
            "to be larger than in plain PCA of the same cells."
        )
    unsure = len(tests.where(reading="unsure"))
    doubt = f"; {unsure:,} had too few cells to rule one out" if unsure else ""
    return f"None of the {count_noun(len(tests), 'test')} shows a loss{doubt}."


def _show_losses(scan: Scan, losses: list[ScannedLoss]) -> Page:
    rows = []
    for loss, in_pca, _ in losses:
        cells, lost = f"{name_label(loss.label)} and {name_label(loss.versus)}", with_range(loss)
        if is_of_a_state(loss):
            cells = f"within {name_label(loss.label)}"
        elif scan.setup.kind.is_measured:
            lost += f" of {scan.setup.display_names[loss.target]}"
        genes = ", ".join(split_gene_names(loss.note))
        rows.append(
            [cells, lost, loss.part, genes, percent(max(in_pca.value, 0)) if in_pca else ""]
        )
    return table(["Cells", "Lost", "In", "Genes", "PCA loses"], rows)


def _tell_set_aside(scan: Scan) -> Iterator[str]:
    def in_words(pairs: Sequence[ScannedPair | MixedLabels]) -> str:
        return "; ".join(f"{pair.first} and {pair.second}" for pair in pairs)

    if scan.unmeasured:
        yield (
            f"Of {len(scan.pairs) + len(scan.unmeasured)} confused pairs, the {len(scan.pairs)} that look worst were "
            f"measured. Name another as groups to measure it. Next: {in_words(scan.unmeasured[:3])}."
        )
    if of_doublets := [pair for pair in scan.pairs if pair.is_of_doublets]:
        yield f"These were set aside, as their look-alike cells seem to be doublets: {in_words(of_doublets)}."
    if of_noise := [pair for pair in scan.pairs if pair.is_noise]:
        yield f"These get no answer, as their difference in the RNA is not shown to repeat: {in_words(of_noise)}."


def _show_all_losses(scan: Scan) -> Page:
    note = (
        "Between two labels, a loss is a share of the difference between look-alike cells, which are neighbours in "
        "the embedding although their labels differ. Within one, it is a share of a gene programme's variation."
    )
    of_shared = "Every embedding drops something. These losses are not shown to be larger than those of plain PCA."
    return [
        *section(
            "The blind spots, worst first",
            _show_losses(scan, _list_blind_spots(scan)[:MOST_LISTED]),
            note,
        ),
        *section(
            "Losses that PCA may have too",
            _show_losses(scan, _list_shared_losses(scan)[:MOST_LISTED]),
            of_shared,
        ),
    ]


def _show_gates(scan: Scan) -> Page:
    page: Page = []
    of_pairs = Figures(
        spot.loss for spot in _list_blind_spots(scan) if not is_of_a_state(spot.loss)
    )
    for losses in list(of_pairs.group_by("label", "versus").values())[:TOLD]:
        first, second = as_toml(losses[0].label), as_toml(losses[0].versus)
        target = 'target = "label"'
        if scan.setup.kind.is_measured:
            target = f"proteins = {as_toml(list(losses.group_by('target'))[:3])}"
        page.append(Code(f"{target}\ngroups = {{ {first} = [{first}], {second} = [{second}] }}"))
    note = (
        "Put one of these at the top of a copy of the study, in place of its proteins and groups. "
        "Then pytest --claims-accept records the finding, and CI fails when it changes. "
        "The worst of many tests looks worse than it is, so confirm it on other cells."
    )
    return section("To gate a finding", page, note)


def _plot_scan(scan: Scan) -> dict[str, Plot]:
    if not scan.losses:
        return {}
    plots = {"scan_worst": _plot_worst(scan)}
    of_pairs = Figures(spot for spot in _list_tests(scan) if not is_of_a_state(spot))
    if of_pairs and scan.setup.kind.is_measured:
        plots["scan_heatmap"] = Plot(
            "Where the difference is lost", _draw_heatmap, of_pairs, scan.setup.display_names
        )
    return plots


def _plot_worst(scan: Scan) -> Plot:
    series: dict[str, dict[str, Figure]] = {}
    for worst, *_ in list(_list_tests(scan).group_by("label", "versus").values())[:MOST_ROWS]:
        row = f"{worst.label} / {worst.versus}"
        if is_of_a_state(worst):
            row = f"within {worst.label}: {worst.target}"
        elif scan.setup.kind.is_measured:
            row += f": {scan.setup.display_names[worst.target]}"
        series.setdefault(f"in the {worst.part}", {})[row] = worst
    return Plot(
        f"The worst losses ({scan.setup.cells:,} cells)", draw_intervals, {"": series}, "% lost"
    )


def _draw_heatmap(figure: Any, spots: Figures, display_names: dict[str, str]) -> None:
    pairs = list(spots.group_by("label", "versus"))[:MOST_ROWS]
    targets = list(
        dict.fromkeys(spot.target for spot in spots if (spot.label, spot.versus) in pairs)
    )[:MOST_COLUMNS]
    lost, marks = np.full((len(pairs), len(targets)), np.nan), {}
    for (first, second, target), parts in spots.group_by("label", "versus", "target").items():
        if (first, second) in pairs and target in targets:
            place = pairs.index((first, second)), targets.index(target)
            losses = parts.where(reading="loses")
            lost[place] = 100 * sum(loss.value for loss in losses)
            marks[place] = "".join(loss.part[0].upper() for loss in losses)

    labels = [" / ".join(pair) for pair in pairs]
    labels = [make_printable(label if len(label) <= 70 else f"{label[:69]}…") for label in labels]
    width = max(0.3 * len(targets), 3.5) + 0.065 * max(map(len, labels)) + 1.3
    figure.set_size_inches(width, 0.27 * len(labels) + 2.2)

    # A head that is worse than predicting no difference loses over 100%, which would wash out all else.
    top = float(np.clip(np.nanmax(lost), 20, 100))
    axes = figure.add_subplot(facecolor="#dddddd")
    image = axes.imshow(lost, cmap="Oranges", vmin=0, vmax=top, aspect="auto", interpolation="none")
    for (row, column), mark in marks.items():
        ink = "white" if lost[row, column] > 0.6 * top else "black"
        axes.text(column, row, mark, ha="center", va="center", color=ink)

    names = [make_printable(display_names[target]) for target in targets]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
    note = "H, E: lost in the head or encoder. Pale: no loss is shown. Grey: the cells are not shown to differ."
    figure.supxlabel(wrap_text(note, int(14 * figure.get_figwidth())), fontsize=9)
    figure.colorbar(image, label="% lost", shrink=0.7)
