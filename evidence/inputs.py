"""A study's cells and embeddings, as jobs. Building this reads and checks all that can be checked quickly."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..encoders.files import Files, model_files
from ..probes.arrays import Array, seed_for
from ..study.downloads import local_file
from ..study.errors import StudyError, listed
from ..study.schema import Study
from . import cache
from .fingerprints import File
from .jobs import Job, gather, per_instance
from .machine import hardware_name
from .steps import embedding, reading, tasks
from .steps.shared import Result


class Inputs:
    def __init__(self, study: Study, files: Files | None = None) -> None:
        """`files` saves a worker from asking the Hub again for what its controller has found."""
        self.study, data = study, study.data
        self.data = File(local_file(study, data.path, cache.folder("downloads"), data.sha256))
        beside = [
            File(local_file(study, at, cache.folder("downloads"))) if at else None
            for at in (data.proteins_path, data.obs_path)
        ]
        placeless = data.model_copy(update={"path": "", "proteins_path": None, "obs_path": None, "sha256": None})
        excluded = [label for pair_set in study.pair_sets.values() for label in pair_set.exclude]
        question = placeless, study.proteins, study.groups, excluded, study.split, study.seed
        self.cells = Job("Reading the cells", reading.cells, [self.data, *beside], *question)
        self.rna = Job("Reading the RNA", reading.rna, self.data, data.rna_key, data.counts)
        self.ids = self.cells.part("ids")
        self.paths = model_files(study) if files is None else files
        self.files = {role: File(path, top_level_only=role == "folder") for role, path in self.paths.items()}
        self.is_precomputed = study.model.kind == "precomputed"
        has_rna = self.rna["place"] and len(self.rna["data"])
        self.counts = self.rna.part("data", "indices", "indptr", "symbols", "ids") if has_rna else None
        if self.is_precomputed:
            self.depths = list(study.model.depths)
            is_counts = self.counts and not self.rna["fault"]
            has_genes = np.diff(self.rna["indptr"]) > 0 if is_counts else np.ones(self.rna["cells"], bool)
        else:
            self.depths: list[str] = self.description["depths"]
            has_genes = self.description["genes"] > 0
        self.z = self.depths[-1]
        self.has_genes: Array = has_genes
        design = self.cells.part("roles", "order", "groups", "values", "chosen")
        self.tasks = [Job("Scaling", tasks.task, design, has_genes, fold) for fold in range(len(design["roles"]))]
        gather(self.tasks)
        self.used = np.concatenate([self.tasks[0][part] for part in ("train", "validation", "test")])
        if self.is_precomputed:
            gather(self.check(depth) for depth in self.depths)

    def require_depths(self, depths: list[str], key: str, among: list[str] | None = None) -> list[str]:
        """The `depths` that a setting names, shallow to deep."""
        among = among or self.depths
        if unknown := [depth for depth in depths if depth not in among]:
            raise StudyError(f"{key} names {listed(unknown)}, but the depths are {listed(among)}.")
        return [depth for depth in among if depth in depths]

    @cached_property
    def exact_encoding(self) -> embedding.Encoding:
        if self.rna["fault"] or not self.counts:
            raise StudyError(
                f"The model ranks genes by their counts, and the RNA has none: {self.rna['fault'] or 'it is empty'}. "
                'Store raw counts for every cell in layers["counts"].'
            )
        return embedding.Encoding(self.study.model.kind, self.files, self.counts, self.study.model.genes)

    @cached_property
    def description(self) -> Job:
        return Job("Loading the model", embedding.describe, self.exact_encoding, holds_model=True)

    @per_instance
    def precision(self, random: bool = False) -> tuple[str, str]:
        """The format, and why."""
        model = self.study.model
        if model.kind in ("precomputed", "python"):
            return "fp32", "as given"
        if model.precision != "auto":
            return model.precision, "pinned by the study"
        arguments = self._exact(random), self.description, hardware_name()
        check = Job("Checking precision", embedding.choose_precision, *arguments, holds_model=True)
        return check["precision"], check["why"]

    def _exact(self, random: bool) -> embedding.Encoding:
        return replace(self.exact_encoding, random_seed=seed_for(self.study.seed, "weights") if random else None)

    @per_instance
    def encoding(self, random: bool = False) -> embedding.Encoding:
        return replace(self._exact(random), precision=self.precision(random)[0])

    @per_instance
    def shards(self, random: bool = False) -> list[Job]:
        starts = range(0, self.rna["cells"], embedding.SHARD)
        return [Job("Embedding", embedding.shard, self.encoding(random), start, holds_model=True) for start in starts]

    @per_instance
    def features(self, depth: str, random: bool = False) -> Result:
        """Has `values`, (cells, width) in the file's order."""
        if self.is_precomputed:
            return self.stored(self.study.model.depths[depth], self.files.get(f"depth {depth}"))
        return Job("Joining shards", embedding.join, self.shards(random), depth)

    def stored(self, key: str, array: File | None = None) -> Result:
        file = array or (self.files.get("path") if self.is_precomputed else None) or self.data
        place = (None, None) if array else (key, self.study.data.rna_key if file is self.data else None)
        ids = self.files.get("ids") if array else None
        return Job("Reading embeddings", reading.embedding, file, *place, self.ids, ids).part("values")

    @per_instance
    def check(self, depth: str) -> Job:
        return self.check_of(depth, self.features(depth))

    def check_of(self, name: str, features: Result) -> Job:
        return Job("Checking embeddings", reading.check_embedding, name, features, self.used, self.ids)
