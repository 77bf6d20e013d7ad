"""A study's cells held in memory, to score many embeddings of them. It needs no job and no cache."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..budget.lookalikes import Layout, choose_sample, holdouts_of
from ..budget.measure import HEAD, RNA, Fitted, Subset, at_depth
from ..budget.mixing import find_neighbours, group_mixing
from ..data import jobs as reading
from ..data.cells import Counts, Predictions, Rna
from ..data.contrast import assign_groups, choose_proteins
from ..inputs.guards import check_embedding, check_filled
from ..probes.arrays import Array
from ..probes.decoding import fit_decoder, teachers_of
from ..results.sentences import NO_REPEAT
from ..study.errors import StudyError
from ..study.schema import Study
from . import jobs

Z = at_depth("z")


class MonitoredCells:
    def __init__(self, study: Study, in_memory: Any) -> None:
        keys = study.data
        source = study.locate(keys.path) if in_memory is None else in_memory
        panel_file, obs_file = (study.locate(path) if path else None for path in (keys.proteins_path, keys.obs_path))
        data = reading.dataset(
            source, panel_file, obs_file, keys, study.split, study.seed, study.method, study.asked_targets()
        )
        self.study = study = study.of_labels() if data.targets.kind.are_labels else study
        study.require_question()
        self.ids, self.targets, self.columns = (
            data.cells.ids,
            data.targets,
            choose_proteins(data, study.proteins).columns,
        )
        self.rna = _joined(list(reading.rna(source, keys.rna_key, keys.counts)))
        holdouts = holdouts_of(data.splits.folds(self.rna.has_genes), is_explicit=not study.split.folds)
        self.layout = Layout.of(self.ids, data.cells.donors, data.splits.order, holdouts)
        self.groups = assign_groups(data.cells, study.groups, [])
        self.sample = choose_sample(self.layout, self.groups)
        self.tested = self.sample.rows[self.sample.test]
        if self.rna.is_empty:
            raise StudyError("A Monitor needs RNA, and the data has none.")
        if (cells := self.layout.cells_that_meet(self.groups, self.tested)) < study.thresholds.min_cells:
            raise StudyError(
                f"A Monitor needs {study.thresholds.min_cells:g} test cells of each group, in donors that have both. "
                f"One group has {cells}."
            )
        if self.targets.kind.are_labels and not jobs.repeats(self.rna, self.targets, self.columns, self.sample).all():
            raise StudyError(f"There is nothing to monitor: {NO_REPEAT}.")
        self.top, self.fitted = jobs.top_level(self.rna, self.sample.rows), Fitted()
        self.components: dict[int, Array] = {}  # by the number of teachers

    def score(self, embedding: Any, predictions: Any) -> dict[str, float]:
        z, head = self._table(embedding, "The embedding"), None if predictions is None else self._head(predictions)
        parts = {"kept": (HEAD, None), "head": (Z, HEAD)} if head else {"kept": (Z, None)}
        parts = {**parts, "encoder": (RNA, Z)}
        figures = dict.fromkeys(
            [*(f"{part}/{protein}" for protein in self.study.proteins for part in parts), "mixing"], math.nan
        )
        try:
            check_embedding("z", z, self.layout.order, self.ids)
            check_filled("z", z, self.layout.order, self.ids)
        except StudyError:
            return figures
        teachers, sample = teachers_of(self.layout.order, z.shape[1]), self.sample
        if len(teachers) not in self.components:
            self.components[len(teachers)] = jobs.components(self.rna, teachers)
        decoder = fit_decoder(z, self.layout.order, teachers, self.components[len(teachers)], sample.rows)
        every = [Subset(np.ones(len(sample.rows), bool), is_brief=True)]
        (measured,) = jobs.measure_model(
            sample,
            self.rna,
            self.top,
            {"z": z},
            {"z": decoder},
            None,
            self.targets,
            head,
            self.columns,
            every,
            [],
            fitted=self.fitted,
        )
        for protein, found in zip(self.study.proteins, measured, strict=True):
            skills = found.by_subset[0].on_cells
            for part, between in parts.items():
                if skills and set(between) <= {*skills.names, None}:
                    figures[f"{part}/{protein}"] = skills.difference(*between)[0]
        mixing = group_mixing(find_neighbours(z, self.layout, self.tested), self.groups, self.layout)
        return figures | {"mixing": mixing.value if mixing else math.nan}

    def _head(self, predictions: Any) -> Predictions:
        """Its scale is not checked, as a head early in its training is far from any."""
        from ..data.predictions import on_measured_scale

        values, names = self._table(predictions, "The predictions"), list(map(str, getattr(predictions, "columns", ())))
        names = [self.study.head.names.get(name, name) for name in names]
        if not names and values.shape[1] == len(self.columns):
            names = [self.targets.names[column] for column in self.columns]
        scale = self.study.head.scale or self.targets.kind.head_scale
        return on_measured_scale(
            values, names, scale, self.targets, self.columns, "the predictions", checks_scale=False
        )

    def _table(self, given: Any, what: str) -> Array:
        """A DataFrame that has every cell's id goes by those."""
        if hasattr(given, "detach"):
            given = given.detach().cpu().float().numpy()
        elif hasattr(given, "reindex") and given.index.is_unique and set(given.index) >= set(self.ids.tolist()):
            given = given.reindex(self.ids)
        values = np.asarray(given, np.float32)
        if values.ndim != 2 or len(values) != len(self.ids):
            raise StudyError(
                f"{what} must have a row for each of the {len(self.ids):,} cells, and its shape is {values.shape}."
            )
        return values


def _joined(pieces: list[Rna]) -> Rna:
    data, columns, ends = (
        np.concatenate([getattr(piece.counts, name) for piece in pieces]) for name in ("data", "columns", "ends")
    )
    return replace(pieces[-1], counts=Counts(data, columns, ends, pieces[-1].counts.width))
