"""scan.md and scan.html: the worst blind spots as sentences, a heatmap, and the study that gates each."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from ..measure.embedded import has_head
from ..measure.pipeline import Opened
from ..measure.scan import BlindSpot, Scanned, blind_spots
from ..reading.target_kinds import Labels, TargetKind
from ..study.errors import StudyError
from ..study.schema import LABEL
from ..study.text import as_toml
from .cautions import about_the_cells
from .first_screen import terms
from .formats.blocks import Bold, Caution, Code, Heading, Image, Page, bullets, paragraph, section
from .formats.charts import Chart, Heatmap, Interval, Intervals, Panel
from .formats.drawing import as_fragment, figure_of, write_pages
from .formats.notices import now
from .formats.text import plain_text
from .formats.writing import csv_text, frame
from .sentences import counted, in_a_row, named, with_range
from .setup import display_names, label_sizes

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

TOLD = 8
IN_PCA = {"loses": "PCA loses it too", "little": "PCA keeps it", "unsure": "PCA may lose it too"}
MOST_ROWS, MOST_COLUMNS = 20, 20
WORST, HEATMAP = "scan_worst", "scan_heatmap"


@dataclass(repr=False)
class Scan:
    """What `cellclaims.scan` returns. `spots` has every share that was tested, the worst first."""

    name: str
    spots: list[BlindSpot]
    labels: int
    mixed_pairs: int
    targets: int
    kind: TargetKind
    of_doublets: list[tuple[str, str]]  # these pairs of labels and the next were set aside
    of_noise: list[tuple[str, str]]
    unmeasured: list[tuple[str, str]]  # mixed pairs that were only screened, the likeliest to lose first
    display_names: dict[str, str]
    has_head: bool
    has_rna: bool
    cautions: list[str]

    @classmethod
    def of(cls, opened: Opened, scanned: Scanned) -> Self:
        pairs = scanned.pairs
        study, cells, question = opened.study, opened.cells, opened.question
        return cls(
            name=study.name,
            spots=blind_spots(scanned, study.thresholds),
            labels=len(label_sizes(question)),
            mixed_pairs=len(pairs) + len(scanned.unmeasured),
            targets=len(question.names),
            kind=question.kind if question.kind.is_measured else Labels(),
            of_doublets=[(pair.first, pair.second) for pair in pairs if pair.is_of_doublets],
            of_noise=[(pair.first, pair.second) for pair in pairs if pair.is_noise],
            unmeasured=[(pair.first, pair.second) for pair in scanned.unmeasured],
            display_names={LABEL: LABEL}
            | {one.name: one.name for one in scanned.states}
            | display_names(question.names, {}),
            has_head=has_head(study, opened.model, question),
            has_rna=cells.has_rna,
            cautions=about_the_cells(cells, question)
            + ([Labels.caution] if question.kind.are_programmes and pairs else []),
        )

    @property
    def table(self) -> "DataFrame":
        """As scan.csv."""
        return frame(self.spots, BlindSpot._fields)

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes scan.csv, scan.md, scan.html and their figures into `folder`."""
        page = [
            Heading(f"Blind spots: {self.name}", 1),
            *_first_screen(self),
            *_gates(self),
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


def _summary(scan: Scan) -> str:
    tests = len(scan.spots)
    mixed = f"{counted(scan.mixed_pairs, 'pair')} of the {scan.labels} labels"
    targets = "them" if scan.kind.are_labels else scan.kind.counted(scan.targets)
    size = f"The model mixes {mixed} enough to test {targets}."
    if found := sum(spot.reading == "loses" for spot in scan.spots):
        shown = f"Of {counted(tests, 'test')}, {found:,} showed a loss"
        return f"{size} {shown}; 1 in 20 such findings may be false. The worst:"
    if not tests:
        return f"{size} There is nothing to test."
    unsure = sum(spot.reading == "unsure" for spot in scan.spots)
    doubt = f"; {unsure:,} had too few cells to rule one out" if unsure else ""
    return f"{size} None of the {counted(tests, 'test')} shows a loss{doubt}."


def findings(scan: Scan) -> Page:
    page = paragraph(_summary(scan)) + bullets(_sentence(spots, scan) for spots in _worst_by_pair(scan)[:TOLD])
    page += bullets(map(_state, [spot for spot in scan.spots if spot.is_a_state and spot.reading == "loses"][:TOLD]))
    page += paragraph(f"{terms(scan.has_head, scan.kind)} They allow for the whole scan.")
    if scan.unmeasured:
        pairs = "; ".join(" and ".join(pair) for pair in scan.unmeasured[:3])
        measured = f"Only the {scan.mixed_pairs - len(scan.unmeasured)} pairs that look worst were measured"
        page.append(Caution(f"{measured}. To measure another, name it as groups. Next are {pairs}."))
    if scan.of_doublets:
        pairs = "; ".join(" and ".join(pair) for pair in scan.of_doublets)
        page.append(Caution(f"These were set aside, as their look-alike cells seem to be doublets: {pairs}."))
    if scan.of_noise:
        pairs = "; ".join(" and ".join(pair) for pair in scan.of_noise)
        page.append(Caution(f"These get no answer, as their difference in the RNA is not shown to repeat: {pairs}."))
    return page + [Caution(text) for text in scan.cautions]


def _sentence(spots: list[BlindSpot], scan: Scan) -> list[str | Bold]:
    worst, source = spots[0], "the RNA" if scan.has_rna else "the first layer"
    difference = (
        "what tells them apart" if scan.kind.are_labels else f"the difference in {scan.display_names[worst.protein]}"
    )
    holder = "the embedding" if worst.part == "head" else source
    text = f"the {worst.part} loses {with_range(worst)} of {difference}, though {holder} holds that part"
    if genes := worst.named_genes:
        text += f"; {in_a_row(genes)} {'carry' if len(genes) > 1 else 'carries'} it"
    text += f" ({worst.cause})" if worst.cause else ""
    others = list(dict.fromkeys(scan.display_names[spot.protein] for spot in spots if spot.protein != worst.protein))
    more = f" and {len(others) - 4} more" if len(others) > 4 else ""
    also = f" Also lost: {', '.join(others[:4])}{more}." if others else ""
    return [Bold(f"{named(worst.first)} and {named(worst.second)}."), f" Between look-alike cells, {text}.{also}"]


def _state(spot: BlindSpot) -> list[str | Bold]:
    lost = f" The embedding loses {with_range(spot)} of a state marked by {in_a_row(spot.named_genes)}"
    return [Bold(f"Within {named(spot.first)}."), f"{lost} ({spot.cause}); {IN_PCA[spot.in_pca]}."]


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
    for spot in [spot for spot in scan.spots if spot is worst[spot.first, spot.second]][:MOST_ROWS]:
        row = f"{spot.first} / {spot.second}" + (
            "" if scan.kind.are_labels else f": {scan.display_names[spot.protein]}"
        )
        row = f"within {spot.first}: {spot.protein}" if spot.is_a_state else row
        series.setdefault(f"in the {spot.part}", {})[row] = Interval.of(spot.value, spot.low, spot.high)
    return Intervals("The worst blind spots", {"": Panel("% lost between look-alikes", series)})


def _heatmap(scan: Scan) -> Heatmap:
    rows = list(dict.fromkeys((spot.first, spot.second) for spot in scan.spots if not spot.is_a_state))[:MOST_ROWS]
    shown = [spot for spot in scan.spots if (spot.first, spot.second) in rows]
    columns = list(dict.fromkeys(spot.protein for spot in shown))[:MOST_COLUMNS]
    lost, marks = np.full((len(rows), len(columns)), np.nan), [[""] * len(columns) for _ in rows]
    for spot in shown:
        if spot.protein in columns:
            row, column = rows.index((spot.first, spot.second)), columns.index(spot.protein)
            lost[row, column] = np.nan_to_num(lost[row, column]) + 100 * max(spot.value, 0)
            marks[row][column] += spot.part[0].upper() if spot.reading == "loses" else ""
    title = "Where the difference is lost"
    note = "A loss is shown in the head (H) or encoder (E). Grey: the cells are not shown to differ."
    names = [scan.display_names[name] for name in columns]
    return Heatmap(title, note, [" / ".join(row) for row in rows], names, lost, marks)
