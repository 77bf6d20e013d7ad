"""The second step of the pipeline: a study's model, found and made ready to run."""

from pathlib import Path
from typing import NamedTuple

from ..engine.files import File
from ..engine.runner import Runner
from ..reading.cells import Cells
from ..reading.read import DataSource
from ..study.schema import Study
from .fitted import FittedModel
from .kinds import parse_model
from .model import Model, ModelInputs


class FoundModel(NamedTuple):
    """What pytest's controller tells its workers, so that all use the same files and the same run of a user's code."""

    files: dict[str, str]
    run_key: str | None

    @classmethod
    def from_model(cls, model: Model) -> "FoundModel":
        return cls({role: str(path) for role, path in model.paths.items()}, model.inputs.run_key)


def load_model(
    study: Study, cells: Cells, runner: Runner, found: FoundModel | None = None
) -> Model:
    model = parse_model(study)
    paths = (
        {role: Path(path) for role, path in found.files.items()}
        if found
        else model.files(study.folder)
    )
    inputs = ModelInputs(
        source=DataSource.from_study(study, runner),
        cells=cells,
        files={role: File(path, top_level_only=role == "folder") for role, path in paths.items()},
        seed=study.seed,
        are_test_cells_named=bool(study.split.column),
        run_key=found.run_key if found else None,
    )
    return model.open(inputs)


def learns_proteins(study: Study) -> bool:
    model = parse_model(study)
    return isinstance(model, FittedModel) and model.learns_proteins
