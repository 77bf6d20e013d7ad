"""The report folder. Each file is replaced whole, and only files of our own names are ever removed."""

import csv
import io
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...evidence.jobs import Job, gather
from ...evidence.overview import provenance
from ...evidence.readouts import Readout
from ...evidence.scores import Row
from ...evidence.tables import pair_table
from ...study.errors import StudyError
from ..findings import Findings
from ..outcome import Outcome
from .drawing import draw
from .figures import charts
from .front import PAGES, front_page
from .published import published_page
from .tables import tables_page
from .verdicts import claims_page, robustness_page


def write_text(path: Path, content: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(content, "utf-8", newline="\n")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StudyError(f"Cannot write {path}: {error.strerror}.") from None


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.6g}" if math.isfinite(value) else ""
        # A spreadsheet would run such text as a formula.
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value

    csv.writer(out := io.StringIO(), lineterminator="\n").writerows(map(cell, row) for row in (header, *rows))
    return out.getvalue()


def write_report(outcome: Outcome, folder: Path) -> None:
    evidence, study = outcome.evidence, outcome.evidence.study
    record = {"diagnoses": outcome.diagnoses, "claims": outcome.findings, "provenance": provenance(evidence)}
    files = {
        "findings.json": Findings(
            study=study.name, question=study.question(), partial=not outcome.is_full, **record
        ).text(),
        "measurements.csv": csv_text(Row._fields, outcome.rows),
        "claims.md": claims_page(outcome),
    }
    titles, note = {}, ""
    # A broken run may be unable to compute anything more.
    if outcome.rows and not outcome.broke:
        scored = {(row.readout, row.depth) for row in outcome.rows if row.metric in ("gap_ratio", "skill")}
        shown = [Readout("head"), Readout("linear", evidence.z), Readout("mlp", evidence.z)]
        pairs = pair_table(evidence.plan, [own for own in shown if (own.name, own.depth or "") in scored])
        drawn = {name: Job("Drawing figures", draw, chart) for name, chart in charts(outcome, pairs).items()}
        gather(drawn.values())
        titles = {name: job.arguments[0]["title"] for name, job in drawn.items()}
        files |= {name: job["svg"] for name, job in drawn.items()}
        files["pairs.csv"] = csv_text(list(pairs), zip(*pairs.values(), strict=True))
        files["tables.md"] = tables_page(outcome, titles)
        files["robustness.md"] = robustness_page(outcome) if outcome.is_full else ""
        files["published.md"], note = published_page(study, outcome.rows)
    files = {name: content for name, content in files.items() if content}
    files["report.md"] = front_page(outcome, titles, list(files), note)
    for name, content in files.items():
        write_text(folder / name, content)
    for path in [*folder.glob("figure_*.svg"), *map(folder.joinpath, PAGES)]:
        if path.name not in files:
            path.unlink(missing_ok=True)
