"""Recognises the files of a report that has no manifest, as those of version 0.4.0 have none.

`folders.py` replaces only files that it knows to be ours. Without a manifest, a file counts as ours
if it has one of the report's names and has not been modified since the report was finished.
"""

import re
from pathlib import Path
from typing import NamedTuple

# Copying a folder gives its files new modification times, in any order.
TIME_TOLERANCE_SECONDS = 2
HTML_SIGNATURE = rb'(?s)<!doctype html>.*<div class="cellclaims">'


class EarlierReport(NamedTuple):
    """How to recognise one kind of report."""

    last_page: str  # the file that was written after all the others
    signature: bytes  # a regular expression for how that file begins
    path_pattern: str  # a regular expression for the paths of all the files, within the folder


EARLIER_REPORTS = {
    "report": EarlierReport(
        last_page="report.html",
        signature=HTML_SIGNATURE,
        path_pattern=(
            r"report\.(md|html)|findings\.json"
            r"|(overall|depths|by_label|conditions|genes|cells)\.csv"
            r"|details/(mixing|budget|budget_pairs|mended_head|measurements|pairs)\.csv"
            r"|details/(claims|tables|robustness|published)\.md"
            r"|figures/figure_(map|classifier|pearson|cosine_raw|cosine_centred|own_neighbours)"
            r"\.(svg|png)"
            r"|figures/figure_(labels|budget|depths|genes|gaps|gap_ratio|pairs)_\w+\.(svg|png)"
        ),
    ),
    "ranking": EarlierReport(
        last_page="ranking.html",
        signature=HTML_SIGNATURE,
        path_pattern=(
            r"ranking\.(md|html|csv)|(by_dataset|by_label|conditions|for_a_paper)\.csv"
            r"|ranking_(sets|plane|scores|curve)\.(svg|png)"
        ),
    ),
    "scan": EarlierReport(
        last_page="scan.html",
        signature=HTML_SIGNATURE,
        path_pattern=r"scan\.(md|html|csv)|scan_(worst|heatmap)\.(svg|png)",
    ),
    "comparison": EarlierReport(
        last_page="comparison.json",
        signature=rb'\{\s*"format": 1,\s*"(old|broke|not_comparable)"',
        path_pattern=r"comparison\.(md|json)",
    ),
}


def find_earlier_report_files(folder: Path, report: str) -> list[str]:
    """Finds the files that have this kind of report's names and are no newer than its last page.

    It finds none unless that page is ours. The paths are relative to the folder.
    """
    earlier_report = EARLIER_REPORTS[report]
    last_page = folder / earlier_report.last_page
    if not last_page.is_file():
        return []
    if not re.match(earlier_report.signature, last_page.read_bytes()):
        return []

    finish_time = last_page.stat().st_mtime + TIME_TOLERANCE_SECONDS
    names = []
    for path in [*folder.glob("*"), *folder.glob("*/*")]:
        name = path.relative_to(folder).as_posix()
        has_report_name = re.fullmatch(earlier_report.path_pattern, name)
        if has_report_name and path.is_file() and path.stat().st_mtime <= finish_time:
            names.append(name)
    return names
