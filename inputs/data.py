"""A study's data as jobs: its cells, panel, split and RNA. Nothing here knows the model."""

from typing import Any

import numpy as np

from ..data import jobs
from ..data.cells import Cells, Counts, Dataset, Rna, Targets
from ..data.downloads import local_file
from ..data.genes import Genes
from ..data.target_kinds import TargetKind
from ..data.unpacking import DataFile
from ..engine import cache
from ..engine.files import File
from ..engine.inputs import InMemory, Input
from ..engine.jobs import Job
from ..probes.arrays import Array
from ..study.errors import StudyError
from ..study.schema import Study


class StudyData:
    def __init__(self, study: Study, in_memory: Any = None, wanted: list[str] | None = None) -> None:
        """An AnnData or MuData `in_memory` takes the place of the study's data file."""
        self.study, keys = study, study.data
        self.source: Input[Any] = self._file(keys.path, keys.sha256) if in_memory is None else _known(in_memory)
        source = self.source.later
        panel_file, obs_file = (
            self._file(path).later if path else None for path in (keys.proteins_path, keys.obs_path)
        )
        placeless = keys.model_copy(update={"path": "", "proteins_path": None, "obs_path": None, "sha256": None})
        asked = study.asked_targets(wanted)
        self.annotations = Job("Reading the cells", jobs.annotations, source, panel_file, obs_file, placeless, asked)
        self.dataset: Job[Dataset] = Job(
            "Reading the cells",
            jobs.dataset,
            source,
            panel_file,
            obs_file,
            placeless,
            study.split,
            study.seed,
            study.method,
            asked,
        )
        self.cells: Input[Cells] = self.dataset.part("cells")
        self.ids: Input[Array] = self.dataset.part("cells", "ids")
        self.targets: Input[Targets] = self.dataset.part("targets")
        rna = Job("Reading the RNA", jobs.rna, source, keys.rna_key, keys.counts)
        self.rna: Input[Rna] = rna.part()
        self.counts: Input[Counts] = rna.part("counts")
        self.genes: Input[Genes] = rna.part("genes")
        self.study = study.of_labels() if self.kind.are_labels else study
        if self.kind.are_labels and not self.has_rna:
            raise StudyError("With the labels as the target, a study needs the cells' RNA, and the data has none.")

    @property
    def has_rna(self) -> bool:
        return not self.rna.result.is_empty

    @property
    def kind(self) -> TargetKind:
        return self.dataset.read("targets", "kind")

    @property
    def head_scale(self) -> str:
        return self.study.head.scale or self.kind.head_scale

    def by_id(self, rows: Array) -> Array:
        order = self.dataset.read("splits", "order")
        return order[np.isin(order, rows)]

    def obsm(self, key: str, other_file: File | None = None) -> Input[Array]:
        source, rna_key = (DataFile(other_file.path), None) if other_file else (self.source, self.study.data.rna_key)
        return Job("Reading embeddings", jobs.obsm, source.later, key, rna_key, self.ids.later).part()

    def _file(self, path: str, sha256: str | None = None) -> DataFile:
        return DataFile(local_file(self.study, path, cache.folder("downloads"), sha256))


def _known(cells: Any) -> InMemory[Any]:
    from ..data.memory import content_digest

    return InMemory(cells, content_digest(cells))
