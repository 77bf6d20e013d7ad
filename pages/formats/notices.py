"""Pages that stand in for a report while there is none to give.

A run replaces the last report's page with a notice when it begins, and again if it breaks. So an
old page that says "passes" never outlives a run that was killed or broke.
"""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ...study.errors import StudyError
from ...study.loading import find_study, locate_report_folder
from .blocks import Heading, Page, paragraph
from .folders import write_report_files
from .html import render_html_page
from .markdown import render_markdown

# Matches the line `name = "..."` of a study file, even if the file is not valid TOML.
STUDY_NAME = re.compile(r"""(?m)^\W*name\s*=\s*["']([\w][\w .+-]*)["']""")


def format_current_time() -> str:
    """Gives the local time, as in "2025-03-14 09:26 CET"."""
    return datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")


def show_notice(error: str | None) -> Page:
    """Says that the last run broke with this error or, without one, that it has not finished."""
    if error is None:
        heading = Heading("The last run has not finished", level=1)
        return [heading, *paragraph(f"It began on {format_current_time()}.")]

    heading = Heading("The last run broke", level=1)
    explanation = (
        f"It broke on {format_current_time()}, so nothing was checked. "
        "Other files in this folder are from an earlier run."
    )
    return [heading, *paragraph(explanation), *paragraph(error)]


def replace_page(folder: Path, stem: str, error: str | None = None) -> None:
    """Replaces `<stem>.md` and `<stem>.html` with a notice, where they exist already.

    Without an `error`, the notice says that a run has begun.
    """
    page = show_notice(error)
    files = {
        f"{stem}.md": render_markdown(page),
        f"{stem}.html": render_html_page(folder.name, page, svgs={}),
    }
    existing = {name: content for name, content in files.items() if (folder / name).is_file()}
    if not existing:
        return

    # If the pages are the user's own, they stay. That refusal must not hide the run's own error.
    with suppress(StudyError):
        write_report_files(folder, stem, existing, is_whole=False)


def append_summary(path: Path, page: Page) -> None:
    """Appends a page to a CI job's summary file, which other steps may have written to as well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        separator = "\n" if file.tell() else ""
        file.write(separator + render_markdown(page))


def guess_report_folder(study: str, home: Path) -> Path | None:
    """Finds where a study's reports would be, without loading the study.

    The study may be invalid or missing, and its old report then needs a notice all the same. This
    gives None if the study's name cannot be read.
    """
    with suppress(StudyError, OSError):
        path = find_study(study, home)
        match = STUDY_NAME.search(path.read_text(encoding="utf-8", errors="ignore"))
        if match:
            return locate_report_folder(path.parent, match[1], home)
    return None
