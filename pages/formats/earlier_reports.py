"""Which files are ours in a report that has no list of them, as those of 0.4.0 have none."""

import re
from pathlib import Path
from typing import NamedTuple

SLACK_SECONDS = 2  # copying a folder gives its files new times, in any order
OUR_HTML = rb'(?s)<!doctype html>.*<div class="cellclaims">'


class EarlierReport(NamedTuple):
    """`last_page` was written after all other files, and begins with `signature`. `names` matches all its paths."""

    last_page: str
    signature: bytes
    names: str


EARLIER_REPORTS = {
    "report": EarlierReport(
        "report.html",
        OUR_HTML,
        r"report\.(md|html)|findings\.json|(overall|depths|by_label|conditions|genes|cells)\.csv"
        r"|details/(mixing|budget|budget_pairs|mended_head|measurements|pairs)\.csv"
        r"|details/(claims|tables|robustness|published)\.md"
        r"|figures/figure_(map|classifier|pearson|cosine_raw|cosine_centred|own_neighbours)\.(svg|png)"
        r"|figures/figure_(labels|budget|depths|genes|gaps|gap_ratio|pairs)_\w+\.(svg|png)",
    ),
    "ranking": EarlierReport(
        "ranking.html",
        OUR_HTML,
        r"ranking\.(md|html|csv)|(by_dataset|by_label|conditions|for_a_paper)\.csv"
        r"|ranking_(sets|plane|scores|curve)\.(svg|png)",
    ),
    "scan": EarlierReport(
        "scan.html", OUR_HTML, r"scan\.(md|html|csv)|scan_(worst|heatmap)\.(svg|png)"
    ),
    "comparison": EarlierReport(
        "comparison.json",
        rb'\{\s*"format": 1,\s*"(old|broke|not_comparable)"',
        r"comparison\.(md|json)",
    ),
}


def files_without_a_list(folder: Path, report: str) -> list[str]:
    """Finds the files that have this report's names and are no newer than its last page, if that page is ours."""
    earlier = EARLIER_REPORTS[report]
    last_page = folder / earlier.last_page
    if not (last_page.is_file() and re.match(earlier.signature, last_page.read_bytes())):
        return []

    written_by = last_page.stat().st_mtime + SLACK_SECONDS
    found = []
    for path in [*folder.glob("*"), *folder.glob("*/*")]:
        name = path.relative_to(folder).as_posix()
        if (
            re.fullmatch(earlier.names, name)
            and path.is_file()
            and path.stat().st_mtime <= written_by
        ):
            found.append(name)
    return found
