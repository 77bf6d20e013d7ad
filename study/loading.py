"""From a path, or the name of a study that we ship, to a validated study."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .errors import StudyError, quote_all
from .schema import Study
from .section import explain
from .text import read_text

SHIPPED = Path(__file__).resolve().parent / "shipped"


def find_study(name: str | Path, folder: Path | None = None) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = (folder or Path.cwd()) / name
    if path.is_file():
        return path.absolute()
    if str(name) in shipped:
        return shipped[str(name)]
    raise StudyError(
        f"There is no study file {path}. Name a .toml file, or one of {quote_all(shipped)}."
    )


def load_study(name: str | Path, data: str | None = None, model: str | None = None) -> Study:
    """`data` and `model` are local copies that stand in for the paths in the file."""
    path = find_study(name)
    keys = read_study_file(path)
    for section, local in (("data", data), ("model", model)):
        if local and isinstance(keys.get(section), dict):
            keys[section]["path"] = str(Path(local).absolute())
    return validate_study(keys, path.parent, f"{path} is")


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, "bytes in a study file"))
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, and a Windows path needs single ones."
        raise StudyError(f"{path} is not valid TOML: {error}. {hint}") from None


def validate_study(keys: dict[str, Any], folder: Path, subject: str) -> Study:
    """Paths among the `keys` start at `folder`. `subject` begins the message if they are wrong."""
    try:
        study = Study.model_validate(keys)
    except ValidationError as error:
        raise StudyError(f"{subject} not a valid study:\n{explain(error)}") from None
    study._folder = folder
    return study


def report_folder(study: Study, home: Path) -> Path:
    return locate_report_folder(study.folder, study.name, home)


def locate_report_folder(study_folder: Path, name: str, home: Path) -> Path:
    """Beside the study file; under `home` for a study that we ship."""
    return (home if study_folder.resolve() == SHIPPED else study_folder) / "reports" / name


def relative_path(path: Path, start: Path = Path()) -> str:
    """Gives the way from `start` to `path`. On Windows two drives have none between them, so it is then absolute."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return path.absolute().as_posix()
