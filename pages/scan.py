"""scan.md and scan.html: the worst blind spots as sentences, a heatmap, and the study that gates each."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from ..measure.pipeline import Opened
from ..measure.scan import BlindSpot, Scanned, blind_spots
from ..measure.unjudged import unjudged_in_a_scan
from ..reading.target_kinds import Labels, TargetKind
from ..study.errors import StudyError
from ..study.schema import LABEL
from ..study.text import as_toml
from .cautions import about_the_cells
from .formats.blocks import Bold, Caution, Code, Heading, Image, Page, paragraph, section, table
from .formats.charts import Chart, Heatmap, Interval, Intervals, Panel
from .formats.drawing import as_fragment, figure_of, write_pages
from .formats.notices import now
from .formats.text import plain_text
from .formats.writing import csv_text, frame
from .methods import methods_section
from .sentences import counted, named, with_range
from .setup import Setup, display_names, label_sizes, setup_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

TOLD, TOLD_STATES, MOST_LISTED = 5, 3, 100
WHOLE_SCAN = (
    "Confused pairs of labels, and each label's states, were tested at a false discovery rate of 5%. "
    "A state's loss had to exceed {:g} percentage points."
)
IN_PCA = {"loses": "PCA loses it too", "little": "PCA keeps it", "unsure": "PCA may lose it too"}
MOST_ROWS, MOST_COLUMNS = 20, 20
WORST, HEATMAP = "scan_worst", "scan_heatmap"


@dataclass(repr=False)
class Scan:
    """What `cellclaims.scan` returns. `spots` has every share that was tested, the worst first."""

    setup: Setup
    spots: list[BlindSpot]
    labels: int
    mixed_pairs: int
    kind: TargetKind
    of_doublets: list[tuple[str, str]]  # these pairs of labels and the next were set aside
    of_noise: list[tuple[str, str]]
    unmeasured: list[tuple[str, str]]  # mixed pairs that were only screened, the likeliest to lose first
    display_names: dict[str, str]
    cautions: list[str]

    @classmethod
    def of(cls, opened: Opened, scanned: Scanned) -> Self:
        pairs = scanned.pairs
        study, cells, question = opened.study, opened.cells, opened.question
        return cls(
            setup=setup_of(opened, scanned.depths),
            spots=blind_spots(scanned, study.thresholds),
            labels=len(label_sizes(question)),
            mixed_pairs=len(pairs) + len(scanned.unmeasured),
            kind=question.kind if question.kind.is_measured else Labels(),
            of_doublets=[(pair.first, pair.second) for pair in pairs if pair.is_of_doublets],
            of_noise=[(pair.first, pair.second) for pair in pairs if pair.is_noise],
            unmeasured=[(pair.first, pair.second) for pair in scanned.unmeasured],
            display_names={LABEL: LABEL}
            | {one.name: one.name for one in scanned.states}
            | display_names(question.names, {}),
            cautions=about_the_cells(cells, question, unjudged_in_a_scan(cells))
            + ([Labels.caution] if question.kind.are_programmes and pairs else []),
        )

    @property
    def table(self) -> "DataFrame":
        """As scan.csv."""
        return frame(self.spots, BlindSpot._fields)

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes scan.csv, scan.md, scan.html and their figures into `folder`."""
        page = [
            Heading(f"Blind spots: {self.setup.name}", 1),
            *_first_screen(self),
            *_all_losses(self),
            *_gates(self),
            *methods_section(
                self.setup, more=WHOLE_SCAN.format(100 * self.setup.question["thresholds"]["little_loss"])
            ),
            *paragraph(f"Run on {now()}."),
        ]
        write_pages(
            Path(folder).expanduser(), "scan", page, _charts(self), {"scan": csv_text(BlindSpot._fields, self.spots)}
        )

    def plot(self) -> "Figure":
        """The worst blind spot of each pair of labels, with its interval."""
        if not self.spots:
            raise StudyError("There is nothing to draw, as the scan had nothing to test.")
        return figure_of(_worst_chart(self))

    def __repr__(self) -> str:
        return plain_text(findings(self))

    def _repr_html_(self) -> str:
        return as_fragment(_first_screen(self), _charts(self))


def _first_screen(scan: Scan) -> Page:
    return findings(scan) + [Image(chart.title, name) for name, chart in _charts(scan).items()]


def _worst_by_pair(scan: Scan) -> list[list[BlindSpot]]:
    by_pair: dict[tuple[str, str], list[BlindSpot]] = {}
    for spot in scan.spots:
        if spot.reading == "loses" and not spot.is_a_state:
            by_pair.setdefault((spot.first, spot.second), []).append(spot)
    return list(by_pair.values())


def findings(scan: Scan) -> Page:
    pairs = [spots[0] for spots in _worst_by_pair(scan)]
    states = [spot for spot in scan.spots if spot.is_a_state and spot.reading == "loses"]
    rows = [_row(spot, scan) for spot in (*pairs[:TOLD], *states[:TOLD_STATES])]
    page = paragraph(Bold(_verdict(scan, pairs, states))) + table(["Cells", "Lost", "In", "Genes", ""], rows)
    if rows:
        found = sum(spot.reading == "loses" for spot in scan.spots)
        page += paragraph(
            f"{found:,} of {counted(len(scan.spots), 'test')} show a loss; 1 in 20 of those may be false."
        )
        step = "Diagnose the first pair as groups, to find its layer and gate it."
        page += paragraph(
            Bold("Next:"), f" {step if pairs else 'Check whether these genes mark a state that you need.'}"
        )
    return page + [Caution(text) for text in (*_set_aside(scan), *scan.cautions)]


def _verdict(scan: Scan, pairs: list[BlindSpot], states: list[BlindSpot]) -> str:
    if pairs:
        return f"The model's worst blind spot is between {named(pairs[0].first)} and {named(pairs[0].second)}."
    if states:
        return f"The model's worst blind spot is a state within {named(states[0].first)}."
    if not scan.spots:
        return f"Nothing to test: the model confuses {counted(scan.mixed_pairs, 'pair')} of the {scan.labels} labels."
    unsure = sum(spot.reading == "unsure" for spot in scan.spots)
    doubt = f"; {unsure:,} had too few cells to rule one out" if unsure else ""
    return f"None of the {counted(len(scan.spots), 'test')} shows a loss{doubt}."


def _row(spot: BlindSpot, scan: Scan) -> list[str]:
    cells = f"within {named(spot.first)}" if spot.is_a_state else f"{named(spot.first)} and {named(spot.second)}"
    of = "" if spot.is_a_state or scan.kind.are_labels else f" of {scan.display_names[spot.protein]}"
    return [cells, with_range(spot) + of, spot.part, ", ".join(spot.named_genes), IN_PCA.get(spot.in_pca, "")]


def _set_aside(scan: Scan) -> Iterator[str]:
    def in_words(pairs: list[tuple[str, str]]) -> str:
        return "; ".join(" and ".join(pair) for pair in pairs)

    if scan.unmeasured:
        measured = (
            f"Of {scan.mixed_pairs} confused pairs, the {scan.mixed_pairs - len(scan.unmeasured)} that look worst"
        )
        yield f"{measured} were measured. Name another as groups to measure it. Next: {in_words(scan.unmeasured[:3])}."
    if scan.of_doublets:
        yield f"These were set aside, as their look-alike cells seem to be doublets: {in_words(scan.of_doublets)}."
    if scan.of_noise:
        yield f"These get no answer, as their difference in the RNA is not shown to repeat: {in_words(scan.of_noise)}."


def _all_losses(scan: Scan) -> Page:
    note = (
        "Between two labels, a loss is a share of the difference between look-alike cells, which are neighbours in "
        "the embedding although their labels differ. Within one, it is a share of a gene programme's variation."
    )
    rows = [_row(spot, scan) for spot in scan.spots if spot.reading == "loses"][:MOST_LISTED]
    return section("The losses, worst first", table(["Cells", "Lost", "In", "Genes", ""], rows), note)


def _gates(scan: Scan) -> Page:
    page: Page = []
    for spots in _worst_by_pair(scan)[:TOLD]:
        first, second = as_toml(spots[0].first), as_toml(spots[0].second)
        proteins = as_toml(list(dict.fromkeys(spot.protein for spot in spots))[:3])
        target = 'target = "label"' if scan.kind.are_labels else f"proteins = {proteins}"
        page.append(Code(f"{target}\ngroups = {{ {first} = [{first}], {second} = [{second}] }}"))
    note = (
        "Put one of these at the top of a copy of the study, in place of its proteins and groups. "
        "Then pytest --claims-accept records the finding, and CI fails when it changes. "
        "The worst of many tests looks worse than it is, so confirm it on other cells."
    )
    return section("To gate a finding", page, note)


def _charts(scan: Scan) -> dict[str, Chart]:
    if not scan.spots:
        return {}
    has_heatmap = not (scan.kind.are_labels or all(spot.is_a_state for spot in scan.spots))
    return {WORST: _worst_chart(scan), **({HEATMAP: _heatmap(scan)} if has_heatmap else {})}


def _worst_chart(scan: Scan) -> Intervals:
    worst = {(spot.first, spot.second): spot for spot in reversed(scan.spots)}
    series: dict[str, dict[str, Interval]] = {}
    hollow = []
    for spot in [spot for spot in scan.spots if spot is worst[spot.first, spot.second]][:MOST_ROWS]:
        row = f"{spot.first} / {spot.second}" + (
            "" if scan.kind.are_labels else f": {scan.display_names[spot.protein]}"
        )
        row = f"within {spot.first}: {spot.protein}" if spot.is_a_state else row
        series.setdefault(f"in the {spot.part}", {})[row] = Interval.of(spot.value, spot.low, spot.high)
        hollow += [[f"in the {spot.part}", row]] * (spot.reading != "loses")
    return Intervals(f"The worst blind spots ({scan.setup.cells:,} cells)", {"": Panel("% lost", series, hollow)})


def _heatmap(scan: Scan) -> Heatmap:
    rows = list(dict.fromkeys((spot.first, spot.second) for spot in scan.spots if not spot.is_a_state))[:MOST_ROWS]
    shown = [spot for spot in scan.spots if (spot.first, spot.second) in rows]
    columns = list(dict.fromkeys(spot.protein for spot in shown))[:MOST_COLUMNS]
    lost, marks = np.full((len(rows), len(columns)), np.nan), [[""] * len(columns) for _ in rows]
    for spot in shown:
        if spot.protein in columns:
            row, column = rows.index((spot.first, spot.second)), columns.index(spot.protein)
            lost[row, column] = np.nan_to_num(lost[row, column]) + 100 * spot.value * (spot.reading == "loses")
            marks[row][column] += spot.part[0].upper() if spot.reading == "loses" else ""
    title = "Where the difference is lost"
    note = "H, E: lost in the head or encoder. Pale: no loss is shown. Grey: the cells are not shown to differ."
    names = [scan.display_names[name] for name in columns]
    return Heatmap(title, note, [" / ".join(row) for row in rows], names, lost, marks)
