"""Fitting a model's levels to a question's targets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..probes.arrays import Array, blocks
from ..probes.blends import Blend, fit_blend
from ..probes.decoding import Decoder, fit_decoder, training_rows_of
from ..probes.feature_maps import RNA_COMPONENTS
from ..probes.readers import Predictor
from ..probes.sample import Sample
from .budget import TOKENS
from .embedded import Embedded
from .layers import LayerPredictions, find_layer_above_the_top
from .levels import Basis, Level, Logs, embedding_level, expression_level, programme_level
from .question import Question
from .reference import Reference, fit_level
from .targets import (
    TOP,
    Both,
    Counted,
    Scored,
    Subset,
    Target,
    Z,
    alone,
    blend_levels,
    rescalings,
    scored_together,
    skills_of_blends,
)

TARGETS_AT_ONCE = 25  # whose blends are held together


class LayerSkills(NamedTuple):
    skills: dict[int, list[Both]]  # by the target's place, then by subset
    predictions: dict[int, LayerPredictions]  # by the target's place
    cells_needed: int | None


def decoder_of(embedding: Array, question: Question, components: Array, rows: Array | None = None) -> Decoder:
    """From the embedding back to the RNA, for some `rows`; by default, the question's."""
    order = question.layout.order
    training = training_rows_of(order, embedding.shape[1])
    known = components[training, :RNA_COMPONENTS]
    return fit_decoder(embedding, order, training, known, question.sample.rows if rows is None else rows)


@dataclass(frozen=True)
class LevelReading:
    """`sample` is the question's with any look-alike pairs, and `logs` are the top level's."""

    question: Question
    reference: Reference
    logs: Logs
    sample: Sample
    subsets: list[Subset]

    def of_layer(self, embedding: Array) -> LayerSkills:
        """What a depth's own readers get of each target."""
        decoder = decoder_of(embedding, self.question, self.reference.components)
        level = self._level(embedding, decoder)
        skills, predictions = {}, {}
        for block in self.reference.blocks:
            sample = self.sample.among(block.is_known)
            by_target = fit_level(level, block, sample).predictors(block.values, sample)
            for numbers in blocks(np.arange(len(block.places)), TARGETS_AT_ONCE):
                values = {fit_blend(by_target[at], block.values[:, at], sample): block.values[:, at] for at in numbers}
                by_subset = [_skills_in(subset, values, sample) for subset in self.subsets]
                for at, (place, blend) in enumerate(zip(block.places[numbers].tolist(), values, strict=True)):
                    skills[place] = [found[at] for found in by_subset]
                    predictions[place] = LayerPredictions.from_blend(blend, sample)
        return LayerSkills(skills, predictions, decoder.cells_needed)

    def targets(
        self, embedded: Embedded, decoder: Decoder, layers: Sequence[LayerSkills], is_z_the_top: bool
    ) -> Iterator[dict[int, Target]]:
        """By place, a few at a time: those that some test cells have, with the blends of each level and the head."""
        rows, levels = self.sample.rows, {}
        if not is_z_the_top:
            levels[Z] = self._level(embedded.depths[embedded.z], decoder)
        if embedded.tokens:
            levels[TOKENS] = expression_level(embedded.tokens.rows, rows, Basis.of(embedded.tokens.rows, self.question))
        head = embedded.head.of(rows, self.question.columns) if embedded.head else None
        for block in self.reference.blocks:
            sample = self.sample.among(block.is_known)
            fits = {TOP: block.top} | {name: fit_level(level, block, sample) for name, level in levels.items()}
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
                        target = self._target(place, values, sample, predictors, predicted, embedded)
                    found[place] = target
                yield found

    def scored(self, targets: Mapping[int, Target], layers: Mapping[str, LayerSkills]) -> dict[int, list[Scored]]:
        """By place, and then for each subset."""
        by_subset = []
        for number, subset in enumerate(self.subsets):
            of_layers = [{alone(name): one.skills[place][number] for name, one in layers.items()} for place in targets]
            by_subset.append(scored_together(list(targets.values()), subset, of_layers, self.question.layout))
        return {place: [found[at] for found in by_subset] for at, place in enumerate(targets)}

    def _level(self, embedding: Array, decoder: Decoder) -> Level:
        if self.reference.basis:
            return embedding_level(embedding, decoder, self.logs, self.reference.basis)
        rows = decoder.training_rows
        return programme_level(embedding, decoder, self.reference.components[rows], self.question.values(rows))

    def _target(
        self,
        place: int,
        values: Array,
        sample: Sample,
        levels: dict[str, list[Predictor]],
        predicted: Array | None,
        embedded: Embedded,
    ) -> Target:
        head = None
        if predicted is not None and np.isfinite(predicted[sample.test]).all():
            head = Predictor(predicted, sample.gaps(predicted))
        blends = blend_levels(values, sample, levels, embedded.z, rescalings(head, values, sample) if head else [])
        is_scaled = embedded.head and embedded.head.is_scaled
        noise = None if self.reference.noise is None else self.reference.noise[:, place]
        return Target(values, sample, blends, head if is_scaled else None, noise, self.question.kind.are_programmes)


def _skills_in(subset: Subset, values: Mapping[Blend, Array], sample: Sample) -> list[Both]:
    """Of a layer, which is not asked about the subsets without a label or donor."""
    if subset.without:
        return [(None, None)] * len(values)
    counted = {blend: Counted.of(target, sample, subset) for blend, target in values.items()}
    return list(skills_of_blends(counted).values())
