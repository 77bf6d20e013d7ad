"""Finding, reading and validating a study file, and locating the folder of its report."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .errors import StudyError, quote_all
from .schema import Study
from .section import explain_validation_error
from .text import read_text

# The folder of the studies that come with cellclaims.
SHIPPED = Path(__file__).resolve().parent / "shipped"


def load_study(name: str | Path, data: str | None = None, model: str | None = None) -> Study:
    """Loads a study from its file's path, or from the name of a shipped study.

    `data` and `model` are local copies, which replace `data.path` and `model.path` in the file.
    """
    path = find_study(name)
    keys = read_study_file(path)

    local_copies = {"data": data, "model": model}
    for section, local_copy in local_copies.items():
        if local_copy and isinstance(keys.get(section), dict):
            keys[section]["path"] = str(Path(local_copy).absolute())

    return validate_study(keys, path.parent, subject=f"{path} is")


def find_study(name: str | Path, folder: Path | None = None) -> Path:
    """Finds the study file of this name in `folder`, or else among the shipped studies.

    The folder is the current one by default.
    """
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = (folder or Path.cwd()) / name
    if path.is_file():
        return path.absolute()
    if str(name) in shipped:
        return shipped[str(name)]
    raise StudyError(
        f"There is no study file {path}. Name a .toml file, or one of {quote_all(shipped)}."
    )


def read_study_file(path: Path) -> dict[str, Any]:
    """Reads the keys of a study file, without validating them."""
    try:
        return tomllib.loads(read_text(path, limit="bytes in a study file"))
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, and a Windows path needs single ones."
        raise StudyError(f"{path} is not valid TOML: {error}. {hint}") from None


def validate_study(keys: dict[str, Any], folder: Path, subject: str) -> Study:
    """Makes a study from its keys, or says in plain words what is wrong with them.

    Paths among the keys are relative to `folder`. `subject` begins the error message, as in
    "study.toml is" or "These arguments are".
    """
    try:
        study = Study.model_validate(keys)
    except ValidationError as error:
        raise StudyError(
            f"{subject} not a valid study:\n{explain_validation_error(error)}"
        ) from None
    study._folder = folder
    return study


def find_report_folder(study: Study, home: Path) -> Path:
    """Gives the folder of a study's report, by the rule of `locate_report_folder`."""
    return locate_report_folder(study.folder, study.name, home)


def locate_report_folder(study_folder: Path, name: str, home: Path) -> Path:
    """Gives reports/<name> beside the study file or, for a shipped study, under `home`."""
    is_shipped = study_folder.resolve() == SHIPPED
    parent = home if is_shipped else study_folder
    return parent / "reports" / name


def format_relative_path(path: Path, start: Path = Path()) -> str:
    """Formats `path` relative to `start`, with forward slashes.

    On Windows there is no relative path between two drives, so the result is then absolute.
    """
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return path.absolute().as_posix()
