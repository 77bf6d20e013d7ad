"""A study's data, model and question, joined. Building this checks all that can be checked quickly."""

from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..budget.lookalikes import MOST_CELLS, holdouts_of
from ..data import jobs as reading
from ..data.cells import Predictions, Selection
from ..data.contrast import Proteins, assign_groups, choose_proteins, require_groups_in_folds
from ..encoders.fitted import FittedModel
from ..encoders.kinds import model_of
from ..engine.files import File
from ..engine.inputs import Input
from ..engine.jobs import Job, gather
from ..engine.memo import remembered
from ..probes.arrays import Array, Fold, thinned
from ..study.errors import StudyError, listed
from ..study.schema import Study
from . import guards, jobs
from .computed import embeddings_of
from .data import StudyData


class FoundModel(NamedTuple):
    files: dict[str, str]
    behaviour: str | None


class Inputs:
    def __init__(
        self,
        study: Study,
        in_memory: Any = None,
        found: FoundModel | None = None,
        has_one_split: bool = False,
        wanted: list[str] | None = None,
        needs_question: bool = False,
    ) -> None:
        """A pytest worker is given what the controller `found` of the model, so that both use the same files.

        A model that learns from proteins has one split in place of folds. `has_one_split` gives that to another.
        """
        self.model, self.data = model_of(study), StudyData(study, in_memory, wanted)
        data, self.study, study = self.data, self.data.study, self.data.study
        if needs_question:
            study.require_question()
        if data.kind.are_labels and learns_proteins(study):
            raise StudyError("This model learns from antibodies, so it cannot be judged with the labels as the target.")
        excluded = [label for pair_set in study.pair_sets.values() for label in pair_set.exclude]
        self.groups: Input[Array] = Job(
            "Reading the groups", assign_groups, data.cells.later, study.groups, excluded
        ).part()
        self.proteins: Job[Proteins] = Job("Reading the proteins", choose_proteins, data.dataset.later, study.proteins)
        gather([self.proteins])
        self.cells, groups = data.cells.result, self.groups.result
        self.model_files = (
            {role: Path(path) for role, path in found.files.items()} if found else self.model.files(study.folder)
        )
        files = {role: File(path, top_level_only=role == "folder") for role, path in self.model_files.items()}
        self.embeddings = embeddings_of(data, self.model, files, found and found.behaviour)
        self.order: Input[Array] = data.dataset.part("splits", "order")
        self.panel: list[str] = data.dataset.read("targets", "names")
        self.folds: list[Fold] = data.dataset.read("splits").folds(self.embeddings.has_genes)
        self.is_halved = len(self.folds) > 1 and (has_one_split or learns_proteins(study))
        self.folds = [_every_other(self.folds)] if self.is_halved else self.folds
        require_groups_in_folds(groups, list(study.groups), self.folds)
        self.used = np.concatenate([self.folds[0].train, self.folds[0].validation, self.folds[0].test])
        self.tested = np.concatenate([fold.test for fold in self.folds])
        self.holdouts = holdouts_of(self.folds, is_explicit=self.is_halved or not study.split.folds)
        self.embeddings.use_split(self.folds)
        *earlier, self.z = self.embeddings.depths
        self.constant_depths = list(takewhile(self.embeddings.is_constant, earlier))
        self.depths = [depth for depth in self.embeddings.depths if depth not in self.constant_depths]
        self.has_head = bool(study.head.predictions) or (self.embeddings.has_head and not data.kind.are_labels)
        if study.head.scale and not self.has_head:
            raise StudyError("head.scale describes predictions, which are not given. Name them in head.predictions.")
        if self.embeddings.are_at_hand:
            self.check_depths()
        self.selections = {name: Selection(tuple(sorted(of.exclude))) for name, of in study.pair_sets.items()}
        self.paired_on = study.pairs.embedding or self.z
        if self.paired_on not in self.depths:
            self.by_fold(self.paired_on)  # a wrong key stops the run at once
        if study.head.predictions:
            assert self.predictions  # which checks them now

    @property
    def found_model(self) -> FoundModel:
        return FoundModel({role: str(path) for role, path in self.model_files.items()}, self.embeddings.behaviour)

    def require_depths(self, depths: list[str], key: str, among: list[str] | None = None) -> list[str]:
        """The `depths` that a setting names, shallow to deep."""
        among = among or self.depths
        if unknown := [depth for depth in depths if depth not in among]:
            raise StudyError(f"{key} names {listed(unknown)}, but the depths are {listed(among)}.")
        return [depth for depth in among if depth in depths]

    def check_depths(self) -> None:
        """For a model that is run here, this runs it."""
        gather(map(self.check, self.depths))

    @remembered
    def check(self, depth: str) -> Job[None]:
        embedding = self.embeddings.at(depth)
        if self.embeddings.are_at_hand:
            return self.check_stored(self.embeddings.name_of(depth), embedding, self.embeddings.is_by_position(depth))
        return Job(
            "Checking embeddings", guards.check_embedding, depth, embedding.later, self.used, self.data.ids.later
        )

    def check_stored(self, name: str, embedding: Input[Array], is_by_position: bool = False) -> Job[None]:
        rows, ids, seen = self.data.by_id(self.used), self.data.ids.later, self._witness(False).later
        return Job("Checking embeddings", guards.check_stored, name, embedding.later, rows, ids, seen, is_by_position)

    @remembered
    def _witness(self, of_test_cells: bool) -> Job[guards.Witness]:
        data, rows = self.data, self.data.by_id(self.tested if of_test_cells else self.used)
        if of_test_cells and data.kind.are_labels and self.study.groups:  # a classifier of two knows no other cells
            rows = rows[self.groups.result[rows] >= 0]
        return Job("Checking the data", guards.witness, data.rna.later, data.targets.later, data.cells.later, rows)

    @cached_property
    def components(self) -> list[Input[Array]]:
        """The RNA's principal components, from each fold's training cells."""
        return [self._components(fold.train) for fold in self.folds]

    @cached_property
    def components_of_all(self) -> Input[Array]:
        """The same, where they must not depend on the folds."""
        return self._components(thinned(self.data.by_id(self.used), MOST_CELLS))

    def _components(self, rows: Array) -> Job[Array]:
        return Job("Finding RNA components", jobs.components, self.data.rna.later, rows)

    @remembered
    def by_fold(self, name: str) -> list[Input[Array]]:
        """A depth, "pca" for the RNA's components, or an obsm table."""
        if name in self.depths:
            return [self.embeddings.at(name)] * len(self.folds)
        if name == "pca":
            if not self.data.has_rna:
                raise StudyError("pairs.embedding needs principal components, and the data has no RNA matrix.")
            return self.components
        stored = self.embeddings.in_obsm(name)
        gather([self.check_stored(name, stored)])
        return [stored] * len(self.folds)

    @property
    def pairing_embedding(self) -> Input[Array]:
        """The one in which the budget's look-alikes are neighbours. It does not depend on the folds."""
        is_components = self.paired_on == "pca" and "pca" not in self.depths
        return self.components_of_all if is_components else self.by_fold(self.paired_on)[0]

    @property
    def columns(self) -> Array:
        """Those of the study's proteins or, if it names none, of the whole panel."""
        return self.proteins.result.columns if self.study.proteins else np.arange(len(self.panel))

    @property
    def offsets(self) -> Array:
        """What was taken off each of the study's proteins."""
        return self.data.dataset.read("targets", "offsets")[self.proteins.result.columns]

    @property
    def may_know_answers(self) -> bool:
        """We feed a model RNA alone, but one that was trained elsewhere may have learnt these cells' labels."""
        return self.embeddings.are_at_hand or (self.data.kind.are_labels and bool(self.model_files))

    @cached_property
    def has_donors(self) -> bool:
        return len(np.unique(self.cells.donors[self.tested])) > 1

    @cached_property
    def predictions(self) -> Job[Predictions] | None:
        """Those of the model's own head, checked. For a model that is run here, asking for them runs it."""
        data, key = self.data, self.study.head.predictions
        targets, chosen, names = data.targets.later, self.proteins.part("columns").later, self.study.head.names
        if key:
            source, rna_key, ids = data.source.later, self.study.data.rna_key, data.ids.later
            job = Job(
                "Reading predictions",
                reading.predictions,
                source,
                key,
                rna_key,
                ids,
                names,
                data.head_scale,
                targets,
                chosen,
            )
        elif self.has_head:
            outputs, scale = self.embeddings.head()
            values, is_declared = outputs.part("predicted").later, self.embeddings.is_scale_declared
            named = [names.get(name, name) for name in map(str, outputs.read("proteins"))]
            job = Job(
                "Reading predictions",
                reading.model_predictions,
                values,
                named,
                scale or "counts",
                targets,
                chosen,
                is_declared,
            )
        else:
            return None
        asked = job.read("chosen" if self.study.proteins else "panel")[self.tested]
        is_known = np.isfinite(asked).all(1) if self.study.proteins else np.isfinite(asked).any(1)
        lacking = self.tested[~is_known]
        if len(lacking):
            raise StudyError(
                f"head.predictions has no value for {len(lacking):,} test cells, such as "
                f"{listed(self.cells.ids[lacking[:3]])}. Predict every test cell."
            )
        gather([Job("Checking the head", guards.check_head, key or "model", job.later, self._witness(True).later)])
        return job


def learns_proteins(study: Study) -> bool:
    model = model_of(study)
    return isinstance(model, FittedModel) and model.learns_proteins


def _every_other(folds: list[Fold]) -> Fold:
    """One split, which tests on the test cells of every other fold."""
    test, first = np.concatenate([fold.test for fold in folds[::2]]), folds[0]
    return Fold(first.train[~np.isin(first.train, test)], first.validation[~np.isin(first.validation, test)], test)
