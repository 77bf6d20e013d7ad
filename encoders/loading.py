"""The second step of the pipeline: a study's model, found and made ready to run."""

import uuid
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..engine.files import File
from ..engine.fingerprints import digest
from ..engine.steps import cached
from ..engine.threads import single_threaded
from ..reading.cells import Cells, Rna
from ..study.errors import StudyError
from ..study.schema import Study
from . import jobs
from .adapter import EncodingModel, Variant
from .fitted import FittedModel
from .kinds import model_of
from .loaded import LoadedModel, StoredModel, TrainedModel
from .precomputed import Precomputed
from .sharded import ShardedModel, resident


class FoundModel(NamedTuple):
    """What pytest's controller tells its workers, so that all use the same files."""

    files: dict[str, str]
    behaviour: str | None

    @classmethod
    def of(cls, model: LoadedModel) -> "FoundModel":
        return cls({role: str(path) for role, path in model.paths.items()}, model.behaviour)


def load_model(study: Study, cells: Cells, found: FoundModel | None = None) -> LoadedModel:
    section = model_of(study)
    paths = {role: Path(path) for role, path in found.files.items()} if found else section.files(study.folder)
    files = {role: File(path, top_level_only=role == "folder") for role, path in paths.items()}
    if isinstance(section, Precomputed):
        return StoredModel(study=study, section=section, files=files, has_genes=cells.rna.has_genes)
    _require_counts(cells.rna)
    if isinstance(section, EncodingModel):
        return _sharded(study, section, files, cells, found.behaviour if found else None)
    assert isinstance(section, FittedModel)
    kind = cells.targets.kind
    if section.learns_proteins and not kind.is_measured:
        raise StudyError(
            f"This model learns from antibodies, so it cannot be judged with the {kind.plural} as the target."
        )
    return TrainedModel(
        study=study,
        section=section,
        files=files,
        has_genes=cells.rna.has_genes,
        depths=section.planned_depths,
        has_head=section.learns_proteins,
    )


def learns_proteins(study: Study) -> bool:
    section = model_of(study)
    return isinstance(section, FittedModel) and section.learns_proteins


def _sharded(
    study: Study, section: EncodingModel, files: dict[str, File], cells: Cells, behaviour: str | None
) -> ShardedModel:
    if section.is_users_code and not behaviour:
        with single_threaded():
            encoder = section.load({role: file.path for role, file in files.items()}, cells.rna.genes, Variant())
            probe_outputs = jobs.behaviour(encoder, cells.rna.counts)
        # Code can read files, variables and the network in ways that nothing can trace, and a few cells do not show
        # every change. So unless the study lists what it reads, its key is that of no other run.
        behaviour = digest(probe_outputs) if section.is_reusable else uuid.uuid4().hex
    exact = resident(section, files, cells, Variant(), behaviour)
    description = cached("Loading the model", jobs.describe, exact.later, cells.rna.counts)
    *earlier, z = description.depths
    constant = list(takewhile(description.constant_depths.__contains__, earlier))
    return ShardedModel(
        study=study,
        section=section,
        files=files,
        has_genes=description.genes_a_cell > 0,
        depths=[*earlier[len(constant) :], z],
        has_head=description.has_head,
        vocabulary=description.vocabulary,
        behaviour=behaviour,
        description=description,
    )


def _require_counts(rna: Rna) -> None:
    if rna.fault or rna.is_empty:
        raise StudyError(
            f"The model needs each gene's counts, and the RNA has none: {rna.fault or 'it is empty'}. "
            'Store raw counts for every cell in layers["counts"].'
        )
