"""The regressions: how much of each target can be read at each level of a model, from the RNA to the head."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...engine.threads import in_threads
from ...probes.arrays import Array, blocks
from ...probes.blends import Blend, fit_blend
from ...probes.decoding import Decoder, choose_training_rows, fit_decoder
from ...probes.feature_maps import RNA_COMPONENTS
from ...probes.readers import Predictor
from ...probes.sample import NO_PAIRS, Sample
from ...reading.cells import Cells
from ..levels import (
    Basis,
    Embeddings,
    Level,
    LogReader,
    choose_top_level,
    embedding_level,
    expression_level,
    make_log_reader,
    programme_level,
)
from ..pairs import Lookalikes
from ..question.question import Question
from .layers import LayerPredictions, find_layer_above_the_top
from .skills import Skills
from .targets import (
    TOKENS,
    TOP,
    CellAndPairSkills,
    CountedTarget,
    Gaps,
    Residuals,
    Subset,
    Target,
    Z,
    blend_levels,
    fit_rescalings,
    name_depth_level,
    score_blends,
    score_targets,
)
from .top_level import TopLevel, fit_level

TARGETS_AT_ONCE = 25  # whose blends are held together


@dataclass(frozen=True)
class Regression:
    """What the regressions found of one model. It lasts only until `shares.py` and `genes.py` have made rows of it."""

    question: Question
    sample: Sample  # the question's, with any look-alike pairs
    lookalikes: Lookalikes | None
    subsets: list[Subset]
    depths: list[str]
    has_rna: bool
    has_tokens: bool
    is_head_scaled: bool
    skills: dict[
        int, list[dict[str, Skills]]
    ]  # by the target's place, by subset, and among CELLS or PAIRS
    residuals: dict[int, Residuals]  # of z, by the target's place
    gaps: list[Gaps]
    decoder: Decoder  # z's
    cells_needed: dict[
        str, int
    ]  # by depth; 0 unless it is too wide for these cells to show that it lacks anything

    def skills_in(self, place: int, subset: int) -> dict[str, Skills]:
        """Gives a target's skills in one subset. One that no test cell has gets none."""
        return self.skills[place][subset] if place in self.skills else {}

    def refitted_head(self) -> Array:
        """Gives z's predictions as (cells of the sample, targets), with NaN where there is none."""
        table = np.full((len(self.sample.rows), len(self.question.names)), np.nan, np.float32)
        for place, residuals in self.residuals.items():
            table[residuals.sample.test, place] = residuals.predicted
        return table


def regress(
    cells: Cells,
    question: Question,
    top: TopLevel,
    embedded: Embeddings,
    lookalikes: Lookalikes | None = None,
    decoder: Decoder | None = None,
) -> Regression:
    """Reads every target from every level. The many questions of a scan share z's `decoder`."""
    sample = replace(question.sample, pairs=lookalikes.pairs if lookalikes else NO_PAIRS)
    subsets = _list_subsets(cells, question, lookalikes)
    reading = LevelReading(
        question, top, make_log_reader(choose_top_level(cells, embedded)), sample, subsets
    )

    # The layers before z are read one at a time, as all their tables would not fit in memory.
    *earlier, z = embedded.depths
    if not cells.has_rna:
        earlier = earlier[1:]  # the first depth is then the top level
    layer_skills = in_threads(reading.read_layer, [embedded.depths[depth] for depth in earlier])
    layers = dict(zip(earlier, layer_skills, strict=True))

    decoder = (
        decoder.select_cells(sample.rows)
        if decoder
        else fit_rna_decoder(embedded.depths[z], question, top.components)
    )
    is_z_the_top = not cells.has_rna and len(embedded.depths) == 1
    pair_sets = [subset for subset in subsets if not subset.without]
    skills, residuals, gaps = {}, {}, []
    for targets in reading.targets(embedded, decoder, layer_skills, is_z_the_top):
        skills |= reading.skills(targets, layers)
        for place, target in targets.items():
            residuals[place] = target.residuals()
            gaps += filter(
                None, (target.gaps_to_draw(subset, question.names[place]) for subset in pair_sets)
            )

    cells_needed = {depth: layer.cells_needed or 0 for depth, layer in layers.items()}
    return Regression(
        question=question,
        sample=sample,
        lookalikes=lookalikes,
        subsets=subsets,
        depths=list(embedded.depths),
        has_rna=cells.has_rna,
        has_tokens=embedded.tokens is not None,
        is_head_scaled=embedded.head is None or embedded.head.is_scaled,
        skills=skills,
        residuals=residuals,
        gaps=gaps,
        decoder=decoder,
        cells_needed=cells_needed | {z: decoder.cells_needed or 0},
    )


def _list_subsets(cells: Cells, question: Question, lookalikes: Lookalikes | None) -> list[Subset]:
    """Lists each pair set's cells, and those less each label or donor on which a finding could rest."""
    rows, subsets = question.sample.rows, []
    for pair_set, selection in question.pair_sets.items():
        subsets.append(Subset(pair_set, selection.mask(cells)[rows]))
        for left_out in lookalikes.left_out(cells, selection) if lookalikes else ():
            subsets.append(Subset(pair_set, left_out.selection.mask(cells)[rows], str(left_out)))
    return subsets


class LayerSkills(NamedTuple):
    skills: dict[int, list[CellAndPairSkills]]  # by the target's place, then by subset
    predictions: dict[int, LayerPredictions]  # by the target's place
    cells_needed: int | None


def fit_rna_decoder(
    embedding: Array, question: Question, components: Array, rows: Array | None = None
) -> Decoder:
    """From the embedding back to the RNA, for some `rows`; by default, the question's."""
    order = question.layout.order
    training = choose_training_rows(order, embedding.shape[1])
    known = components[training, :RNA_COMPONENTS]
    return fit_decoder(
        embedding, order, training, known, question.sample.rows if rows is None else rows
    )


@dataclass(frozen=True)
class LevelReading:
    """`sample` is the question's with any look-alike pairs, and `logs` are the top level's."""

    question: Question
    top: TopLevel
    logs: LogReader
    sample: Sample
    subsets: list[Subset]

    def read_layer(self, embedding: Array) -> LayerSkills:
        """What a depth's own readers get of each target."""
        decoder = fit_rna_decoder(embedding, self.question, self.top.components)
        level = self._level(embedding, decoder)
        skills, predictions = {}, {}
        for block in self.top.blocks:
            sample = self.sample.among(block.is_known)
            by_target = fit_level(level, block, sample).predictors(block.values, sample)
            for numbers in blocks(np.arange(len(block.places)), TARGETS_AT_ONCE):
                values = {
                    fit_blend(by_target[at], block.values[:, at], sample): block.values[:, at]
                    for at in numbers
                }
                by_subset = [_skills_in(subset, values, sample) for subset in self.subsets]
                for at, (place, blend) in enumerate(
                    zip(block.places[numbers].tolist(), values, strict=True)
                ):
                    skills[place] = [found[at] for found in by_subset]
                    predictions[place] = LayerPredictions.from_blend(blend, sample)
        return LayerSkills(skills, predictions, decoder.cells_needed)

    def targets(
        self,
        embedded: Embeddings,
        decoder: Decoder,
        layers: Sequence[LayerSkills],
        is_z_the_top: bool,
    ) -> Iterator[dict[int, Target]]:
        """By place, a few at a time: those that some test cells have, with the blends of each level and the head."""
        rows, levels = self.sample.rows, {}
        if not is_z_the_top:
            levels[Z] = self._level(embedded.depths[embedded.z], decoder)
        if embedded.tokens:
            levels[TOKENS] = expression_level(
                embedded.tokens.rows, rows, Basis.from_rna(embedded.tokens.rows, self.question)
            )
        head = embedded.head.select(rows, self.question.columns) if embedded.head else None
        for block in self.top.blocks:
            sample = self.sample.among(block.is_known)
            fits = {TOP: block.top} | {
                name: fit_level(level, block, sample) for name, level in levels.items()
            }
            by_level = {name: fit.predictors(block.values, sample) for name, fit in fits.items()}
            by_level.setdefault(Z, by_level[TOP])
            for numbers in blocks(np.arange(len(block.places)), TARGETS_AT_ONCE):
                found = {}
                for number, place in zip(numbers, block.places[numbers].tolist(), strict=True):
                    predictors = {name: by_target[number] for name, by_target in by_level.items()}
                    predicted = None if head is None else head[:, place]
                    values = block.values[:, number]
                    target = self._target(place, values, sample, predictors, predicted, embedded)
                    of_layers = [layer.predictions[place] for layer in layers]
                    if better := find_layer_above_the_top(target, of_layers, self.question.margin):
                        for name in predictors.keys() - {Z}:
                            predictors[name] = [*predictors[name], better]
                        target = self._target(
                            place, values, sample, predictors, predicted, embedded
                        )
                    found[place] = target
                yield found

    def skills(
        self, targets: Mapping[int, Target], layers: Mapping[str, LayerSkills]
    ) -> dict[int, list[dict[str, Skills]]]:
        """By place, and then for each subset."""
        by_subset = []
        for number, subset in enumerate(self.subsets):
            of_layers = [
                {name_depth_level(name): one.skills[place][number] for name, one in layers.items()}
                for place in targets
            ]
            by_subset.append(
                score_targets(list(targets.values()), subset, of_layers, self.question.layout)
            )
        return {place: [found[at] for found in by_subset] for at, place in enumerate(targets)}

    def _level(self, embedding: Array, decoder: Decoder) -> Level:
        if self.top.basis:
            return embedding_level(embedding, decoder, self.logs, self.top.basis)
        rows = decoder.training_rows
        return programme_level(
            embedding, decoder, self.top.components[rows], self.question.values(rows)
        )

    def _target(
        self,
        place: int,
        values: Array,
        sample: Sample,
        levels: dict[str, list[Predictor]],
        predicted: Array | None,
        embedded: Embeddings,
    ) -> Target:
        head = None
        if predicted is not None and np.isfinite(predicted[sample.test]).all():
            head = Predictor(predicted, sample.gaps(predicted))
        blends = blend_levels(
            values, sample, levels, embedded.z, fit_rescalings(head, values, sample) if head else []
        )
        is_scaled = embedded.head and embedded.head.is_scaled
        noise = None if self.top.noise is None else self.top.noise[:, place]
        return Target(
            values,
            sample,
            blends,
            head if is_scaled else None,
            noise,
            self.question.kind.are_programmes,
        )


def _skills_in(
    subset: Subset, values: Mapping[Blend, Array], sample: Sample
) -> list[CellAndPairSkills]:
    """Of a layer, which is not asked about the subsets without a label or donor."""
    if subset.without:
        return [(None, None)] * len(values)
    counted = {
        blend: CountedTarget.from_sample(target, sample, subset) for blend, target in values.items()
    }
    return list(score_blends(counted).values())
