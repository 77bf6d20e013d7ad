"""From a path, or the name of a study that we ship, to a validated study."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from .errors import StudyError, listed
from .limits import check_size
from .schema import Study

SHIPPED = Path(__file__).resolve().parent / "shipped"


def read_text(path: Path, limit: str = "bytes in a text table") -> str:
    try:
        check_size(path.stat().st_size, limit, path)
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def find_study(name: str | Path, folder: Path | None = None) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = (folder or Path.cwd()) / name
    if path.is_file():
        return path.absolute()
    if str(name) in shipped:
        return shipped[str(name)]
    raise StudyError(f"There is no study file {path}. Name a .toml file, or one of {listed(shipped)}.")


def load_study(name: str | Path, data: str | None = None, model: str | None = None) -> Study:
    """`data` and `model` are local copies that stand in for the paths in the file."""
    path = find_study(name)
    try:
        study = Study.model_validate(tomllib.loads(read_text(path, "bytes in a study file")))
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, and a Windows path needs single ones."
        raise StudyError(f"{path} is not valid TOML: {error}. {hint}") from None
    except ValidationError as error:
        raise StudyError(f"{path} is not a valid study:\n{explain(error)}") from None
    for section, local in (("data", data), ("model", model)):
        if local:
            moved = getattr(study, section).model_copy(update={"path": str(Path(local).absolute())})
            study = study.model_copy(update={section: moved})
    study._folder = path.parent
    return study


def explain(error: ValidationError) -> str:
    lines = []
    for fault in error.errors()[:10]:
        plain = {"extra_forbidden": "unknown key; check its spelling and its section", "missing": "missing"}
        message = plain.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        if fault["type"] not in (*plain, "value_error", "json_invalid"):
            message += f", not {fault['input']!r:.80}"
        lines.append(f"  {'.'.join(map(str, fault['loc']))}{': ' if fault['loc'] else ''}{message}")
    return "\n".join(lines)


def report_folder(study: Study, home: Path) -> Path:
    """Beside the study file; under `home` for a study that we ship."""
    return (home if study.folder.resolve() == SHIPPED else study.folder) / "reports" / study.name
