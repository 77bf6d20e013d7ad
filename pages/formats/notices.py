"""Pages that stand in for a report while there is none to give, so that no old "passes" outlives a broken run."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ...study.errors import StudyError
from ...study.loading import find_study, locate_report_folder
from .blocks import Heading, Page, paragraph
from .folders import write_report_files
from .html import html_page
from .markdown import markdown


def now() -> str:
    return datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")


def notice(error: str | None) -> Page:
    if error is None:
        return [Heading("The last run has not finished", 1), *paragraph(f"It began on {now()}.")]
    said = f"It broke on {now()}, so nothing was checked. Other files in this folder are from an earlier run."
    return [Heading("The last run broke", 1), *paragraph(said), *paragraph(error)]


def replace_page(folder: Path, stem: str, error: str | None = None) -> None:
    """Puts a notice in place of the pages that are there already. Without an `error`, it says that a run began."""
    page = notice(error)
    pages = {f"{stem}.md": markdown(page), f"{stem}.html": html_page(folder.name, page, {})}
    present = {name: content for name, content in pages.items() if (folder / name).is_file()}
    if present:
        with suppress(
            StudyError
        ):  # the user's own pages stay, and the error that led here is the one to tell
            write_report_files(folder, stem, present, is_whole=False)


def append_summary(path: Path, page: Page) -> None:
    """Other steps of a CI job may have written to the same file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" * bool(file.tell()) + markdown(page))


def folder_of_refused(study: str, home: Path) -> Path | None:
    """Where the reports of a study that may not be valid, or even there, would be."""
    with suppress(StudyError, OSError):
        path = find_study(study, home)
        if name := re.search(
            r"""(?m)^\W*name\s*=\s*["']([\w][\w .+-]*)["']""", path.read_text("utf-8", "ignore")
        ):
            return locate_report_folder(path.parent, name[1], home)
    return None
