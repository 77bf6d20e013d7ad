"""scan.md and scan.html: the worst blind spots as sentences, a heatmap, and the study that gates each."""

import json
import os
from pathlib import Path

import numpy as np

from ..results.scan import BlindSpot, BlindSpots
from ..results.sentences import COMPUTED_FROM_RNA, with_range
from .blocks import Bold, Caution, Code, Heading, Image, Page, bullets, paragraph, section
from .charts import Chart, Heatmap
from .first_screen import terms
from .notices import now
from .pages import as_fragment, write_pages
from .text import plain_text
from .writing import csv_text

TOLD = 8
MOST_ROWS, MOST_COLUMNS = 20, 20
HEATMAP = "scan_heatmap"


class Scan(BlindSpots):
    """What `cellclaims.scan` returns."""

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes scan.csv, scan.md, scan.html and the heatmap into `folder`."""
        page = [
            Heading(f"Blind spots: {self.name}", 1),
            *_first_screen(self),
            *_gates(self),
            *paragraph(f"Run on {now()}."),
        ]
        write_pages(Path(folder), "scan", page, _charts(self), csv_text(BlindSpot._fields, self.spots))

    def __repr__(self) -> str:
        return plain_text(findings(self))

    def _repr_html_(self) -> str:
        return as_fragment(_first_screen(self), _charts(self))


def _first_screen(scan: Scan) -> Page:
    return findings(scan) + [Image(chart.title, name) for name, chart in _charts(scan).items()]


def _worst_by_pair(scan: Scan) -> list[list[BlindSpot]]:
    by_pair: dict[tuple[str, str], list[BlindSpot]] = {}
    for spot in scan.spots:
        if spot.reading == "loses":
            by_pair.setdefault((spot.first, spot.second), []).append(spot)
    return list(by_pair.values())


def _summary(scan: Scan) -> str:
    tests = len(scan.spots)
    size = f"The model mixes {scan.mixed_pairs} pairs of the {scan.labels} labels enough to test {scan.targets}."
    if found := sum(spot.reading == "loses" for spot in scan.spots):
        return f"{size} Of {tests:,} tests, {found:,} show a loss; 1 in 20 of those may be false. The worst:"
    if not tests:
        return f"{size} There is nothing to test."
    unsure = sum(spot.reading == "unsure" for spot in scan.spots)
    return f"{size} None of {tests:,} tests shows a loss; {unsure:,} of them have too few cells to rule one out."


def findings(scan: Scan) -> Page:
    page = paragraph(_summary(scan)) + bullets(_sentence(spots, scan) for spots in _worst_by_pair(scan)[:TOLD])
    page += paragraph(f"{terms(scan.has_head)} They allow for the whole scan.")
    if scan.of_doublets:
        pairs = "; ".join(" and ".join(pair) for pair in scan.of_doublets)
        page.append(Caution(f"These were set aside, as their look-alike cells seem to be doublets: {pairs}."))
    if scan.may_come_from_rna:
        page.append(Caution(f"If a target was computed from this RNA, {COMPUTED_FROM_RNA}"))
    return page


def _sentence(spots: list[BlindSpot], scan: Scan) -> list[str | Bold]:
    worst, source = spots[0], "the RNA" if scan.has_rna else "the first layer"
    share = f"{with_range(worst)} of the difference in {scan.display_names[worst.protein]}"
    text = (
        f"the head loses {share} that the embedding holds"
        if worst.part == "head"
        else f"the encoder loses {share} that {source} holds"
    )
    others = list(dict.fromkeys(scan.display_names[spot.protein] for spot in spots if spot.protein != worst.protein))
    more = f" and {len(others) - 4} more" if len(others) > 4 else ""
    also = f" Also lost: {', '.join(others[:4])}{more}." if others else ""
    return [Bold(f"{worst.first} and {worst.second}."), f" Between look-alike cells, {text}.{also}"]


def _gates(scan: Scan) -> Page:
    page: Page = []
    for spots in _worst_by_pair(scan)[:TOLD]:
        first, second = (json.dumps(label, ensure_ascii=False) for label in (spots[0].first, spots[0].second))
        proteins = json.dumps(list(dict.fromkeys(spot.protein for spot in spots))[:3], ensure_ascii=False)
        page.append(Code(f"proteins = {proteins}\ngroups = {{ {first} = [{first}], {second} = [{second}] }}"))
    note = (
        "Put one of these at the top of a copy of the study, in place of its proteins and groups. "
        "Then pytest --claims-accept records the finding, and CI fails when it changes. "
        "The worst of many tests looks worse than it is, so confirm it on other cells."
    )
    return section("To gate a finding", page, note)


def _charts(scan: Scan) -> dict[str, Chart]:
    if not scan.spots:
        return {}
    rows = list(dict.fromkeys((spot.first, spot.second) for spot in scan.spots))[:MOST_ROWS]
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
    return {
        HEATMAP: Heatmap(
            title, note, [" / ".join(row) for row in rows], [scan.display_names[name] for name in columns], lost, marks
        )
    }
