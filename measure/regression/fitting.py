"""Predicts every target from every level of one model, from the RNA down to the head.

A *target* is a number for each cell that the model should keep, such as an antibody. The *levels*
are the stages from which it is predicted: the *top level* (the RNA or, where the data has none, the
model's first layer), the tokens that the model is fed, each layer of the encoder (a *depth*), the
final embedding z, and the model's own prediction head.

At each level several ridge regressions, the *readers*, are fitted to the target. A *blend* joins
their out-of-sample predictions, and its R² is the level's *skill*. An embedding is read both as it
is and through a *decoder*, a linear regression from it back to the RNA.

The top level comes already fitted, as all models share it. `fit_regressions` adds the rest:

1. It fits and scores each layer before z, and keeps only its skills and predictions.
2. It fits z and the tokens, and blends them with the top level and the head, for a few targets at
   a time.
3. It scores those blends in every subset of the cells, and keeps only the skills and residuals.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...engine.threads import map_in_threads
from ...probes.arrays import Array, split_into_blocks
from ...probes.blends import Blend, fit_blend
from ...probes.decoding import Decoder, choose_training_rows, fit_decoder
from ...probes.feature_maps import RNA_COMPONENTS
from ...probes.readers import Predictor
from ...probes.sample import NO_PAIRS, Sample
from ...reading.cells import Cells
from ..levels import (
    Embeddings,
    Level,
    LogLoader,
    RnaBasis,
    build_embedding_level,
    build_expression_level,
    build_programme_level,
    choose_top_level,
    make_log_loader,
)
from ..pairs import Lookalikes
from ..question.question import Question
from .layers import LayerPredictions, find_layer_above_the_top
from .skills import Skills
from .targets import (
    TOKENS,
    TOP,
    CellAndPairSkills,
    FittedTarget,
    Gaps,
    Residuals,
    Subset,
    TargetScorer,
    Z,
    blend_levels,
    fit_rescalings,
    name_depth_level,
    score_blends,
    score_targets,
)
from .top_level import TargetBlock, TopLevel, fit_level

TARGETS_AT_ONCE = 25  # whose blends are held in memory together


@dataclass(frozen=True)
class Regression:
    """Holds what the regressions found of one model.

    It lasts only until `shares.py` and `genes.py` have made rows of the table of figures from it.
    Targets are known by their position among the question's. One that no test cell has is missing.
    """

    question: Question
    sample: Sample  # the question's, with any look-alike pairs
    lookalikes: Lookalikes | None
    subsets: list[Subset]
    depths: list[str]  # from shallow to deep; the last is z
    has_rna: bool
    has_tokens: bool
    is_head_scaled: bool  # False only for a head that predicts on a scale of its own
    skills: dict[int, list[dict[str, Skills]]]  # by target, by subset, and then CELLS or PAIRS
    residuals: dict[int, Residuals]  # of z, by target
    gaps: list[Gaps]  # for the plots of the look-alike pairs
    decoder: Decoder  # from z to the RNA
    # By depth. It is 0, unless the depth has so many columns that these cells cannot show it to
    # lack anything. Then it is the number of cells that could.
    cells_needed: dict[str, int]

    def get_skills(self, position: int, subset_index: int) -> dict[str, Skills]:
        """Gives a target's skills in one subset, under CELLS and PAIRS as far as it has any."""
        if position not in self.skills:
            return {}
        return self.skills[position][subset_index]

    def collect_z_predictions(self) -> Array:
        """Gives z's predictions as (cells of the sample, targets), with NaN where there is none."""
        shape = (len(self.sample.rows), len(self.question.target_names))
        predictions = np.full(shape, np.nan, np.float32)
        for position, residuals in self.residuals.items():
            predictions[residuals.sample.test, position] = residuals.predictions
        return predictions


def fit_regressions(
    cells: Cells,
    question: Question,
    top: TopLevel,
    embedded: Embeddings,
    lookalikes: Lookalikes | None = None,
    decoder: Decoder | None = None,
) -> Regression:
    """Predicts every target from every level, and scores that over cells and any `lookalikes`.

    z's `decoder` is fitted here unless it is given. A scan gives one, as its many questions can
    share it.
    """
    sample = replace(question.sample, pairs=lookalikes.pairs if lookalikes else NO_PAIRS)
    subsets = _list_subsets(cells, question, lookalikes)
    load_logs = make_log_loader(choose_top_level(cells, embedded))
    fitter = _LevelFitter(question, embedded, top, load_logs, sample, subsets)

    # Each layer before z is scored by itself, as the features of all would not fit in memory.
    *earlier_depths, z_depth = embedded.depths
    if not cells.has_rna:
        earlier_depths = earlier_depths[1:]  # the first depth is then the top level
    layer_results = map_in_threads(fitter.score_layer, earlier_depths)
    layers = dict(zip(earlier_depths, layer_results, strict=True))

    if decoder:
        decoder = decoder.select_cells(sample.rows)
    else:
        decoder = fit_rna_decoder(embedded.depths[z_depth], question, top.components)

    skills = {}
    residuals = {}
    gaps = []
    is_z_the_top = not cells.has_rna and len(embedded.depths) == 1
    for targets in fitter.fit_targets(decoder, layer_results, is_z_the_top):
        skills |= fitter.score_in_subsets(targets, layers)
        for position, target in targets.items():
            residuals[position] = target.compute_residuals()
            gaps += _collect_gaps(target, question.target_names[position], subsets)

    cells_needed = {depth: layer.cells_needed or 0 for depth, layer in layers.items()}
    cells_needed[z_depth] = decoder.cells_needed or 0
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
        cells_needed=cells_needed,
    )


def fit_rna_decoder(
    embedding: Array, question: Question, components: Array, rows: Array | None = None
) -> Decoder:
    """Fits the regression from an embedding back to the RNA, whose `components` set its penalty.

    It decodes these `rows` of the data, which are by default those of the question's sample.
    """
    if rows is None:
        rows = question.sample.rows
    all_rows = question.layout.order
    training_rows = choose_training_rows(all_rows, embedding.shape[1])
    training_components = components[training_rows, :RNA_COMPONENTS]
    return fit_decoder(embedding, all_rows, training_rows, training_components, rows)


def _list_subsets(cells: Cells, question: Question, lookalikes: Lookalikes | None) -> list[Subset]:
    """Lists each of the study's selections of cells, whole and less each notable label or donor."""
    rows = question.sample.rows
    subsets = []
    for pair_set, selection in question.pair_sets.items():
        subsets.append(Subset(pair_set, selection.mark_cells(cells)[rows]))
        if not lookalikes:
            continue
        for left_out in lookalikes.list_left_out(cells, selection):
            is_counted = left_out.selection.mark_cells(cells)[rows]
            subsets.append(Subset(pair_set, is_counted, without=str(left_out)))
    return subsets


def _collect_gaps(target: FittedTarget, target_name: str, subsets: list[Subset]) -> list[Gaps]:
    """Gives a target's gaps to plot, for each whole pair set that has look-alike pairs."""
    by_pair_set = []
    for subset in subsets:
        if subset.without:
            continue
        gaps = target.choose_gaps_to_plot(subset, target_name)
        if gaps:
            by_pair_set.append(gaps)
    return by_pair_set


class _LayerResult(NamedTuple):
    """Holds all that is kept of a layer before z, once its readers are gone."""

    skills: dict[int, list[CellAndPairSkills]]  # by the target's position, and then by subset
    predictions: dict[int, LayerPredictions]  # by the target's position
    cells_needed: int | None  # as in `Regression`


@dataclass(frozen=True)
class _LevelFitter:
    """Fits and scores the levels of one model, all on the same cells and targets."""

    question: Question
    embedded: Embeddings
    top: TopLevel
    load_logs: LogLoader  # of the top level
    sample: Sample  # the question's, with any look-alike pairs
    subsets: list[Subset]

    def score_layer(self, depth: str) -> _LayerResult:
        """Scores the blend of one layer's own readers, for each target in each subset."""
        embedding = self.embedded.depths[depth]
        decoder = fit_rna_decoder(embedding, self.question, self.top.components)
        level = self._build_level(embedding, decoder)

        skills = {}
        predictions = {}
        for block in self.top.blocks:
            sample = self.sample.restrict_to(block.is_measured)
            predictors = fit_level(level, block, sample).list_predictors(block.values, sample)
            for columns in _split_columns(block):
                blends = {}
                for column in columns:
                    blends[column] = fit_blend(predictors[column], block.values[:, column], sample)
                by_subset = [_score_layer(blends, block, sample, subset) for subset in self.subsets]

                for column, blend in blends.items():
                    position = int(block.positions[column])
                    skills[position] = [skills_by_blend[blend] for skills_by_blend in by_subset]
                    predictions[position] = LayerPredictions.from_blend(blend, sample)
        return _LayerResult(skills, predictions, decoder.cells_needed)

    def fit_targets(
        self, decoder: Decoder, layers: Sequence[_LayerResult], is_z_the_top: bool
    ) -> Iterator[dict[int, FittedTarget]]:
        """Yields a few targets at a time, by position, with their blends at the main levels."""
        levels = self._build_lower_levels(decoder, is_z_the_top)
        head_table = None
        if self.embedded.head:
            head_table = self.embedded.head.select(self.sample.rows, self.question.target_columns)

        for block in self.top.blocks:
            sample = self.sample.restrict_to(block.is_measured)
            by_level = _fit_predictors(levels, block, sample)
            for columns in _split_columns(block):
                targets = {}
                for column in columns:
                    position = int(block.positions[column])
                    targets[position] = self._fit_target(
                        position=position,
                        values=block.values[:, column],
                        sample=sample,
                        predictors={name: lists[column] for name, lists in by_level.items()},
                        head=_select_head(head_table, position, sample),
                        layers=[layer.predictions[position] for layer in layers],
                    )
                yield targets

    def score_in_subsets(
        self, targets: Mapping[int, FittedTarget], layers: Mapping[str, _LayerResult]
    ) -> dict[int, list[dict[str, Skills]]]:
        """Gives the skills of all levels, by the target's position and then by subset."""
        skills = {position: [] for position in targets}
        for index, subset in enumerate(self.subsets):
            layer_skills = [_get_layer_skills(layers, position, index) for position in targets]
            by_target = score_targets(
                list(targets.values()), subset, layer_skills, self.question.layout
            )
            for position, target_skills in zip(targets, by_target, strict=True):
                skills[position].append(target_skills)
        return skills

    def _build_level(self, embedding: Array, decoder: Decoder) -> Level:
        if self.top.basis:
            return build_embedding_level(embedding, decoder, self.load_logs, self.top.basis)

        # Without a basis, the targets are gene programmes.
        rows = decoder.training_rows
        return build_programme_level(
            embedding, decoder, self.top.components[rows], self.question.get_target_values(rows)
        )

    def _build_lower_levels(self, decoder: Decoder, is_z_the_top: bool) -> dict[str, Level]:
        """Builds the features of z, unless it is itself the top level, and of any tokens."""
        levels = {}
        if not is_z_the_top:
            levels[Z] = self._build_level(self.embedded.depths[self.embedded.z], decoder)

        tokens = self.embedded.tokens
        if tokens:  # they have a column for each gene, and so are read as the RNA is
            basis = RnaBasis.from_expression(tokens.read_rows, self.question)
            levels[TOKENS] = build_expression_level(tokens.read_rows, self.sample.rows, basis)
        return levels

    def _fit_target(
        self,
        position: int,
        values: Array,
        sample: Sample,
        predictors: dict[str, list[Predictor]],
        head: Predictor | None,
        layers: Sequence[LayerPredictions],
    ) -> FittedTarget:
        """Blends each level's `predictors` of one target."""
        z_depth = self.embedded.z
        head_predictors = fit_rescalings(head, values, sample) if head else []
        is_head_scaled = self.embedded.head and self.embedded.head.is_scaled
        noise_variances = None
        if self.top.noise_variances is not None:
            noise_variances = self.top.noise_variances[:, position]

        target = FittedTarget(
            values=values,
            sample=sample,
            blends=blend_levels(values, sample, predictors, z_depth, head_predictors),
            head=head if is_head_scaled else None,
            noise_variances=noise_variances,
            is_a_programme=self.question.kind.are_programmes,
        )
        layer_predictor = find_layer_above_the_top(target, layers, self.question.margin)
        if not layer_predictor:
            return target

        # What that layer holds was in the model's input, so the levels above z may draw on it.
        extended = dict(predictors)
        for name in predictors.keys() - {Z}:
            extended[name] = [*predictors[name], layer_predictor]
        blends = blend_levels(values, sample, extended, z_depth, head_predictors)
        return replace(target, blends=blends)


def _split_columns(block: TargetBlock) -> Iterator[Array]:
    """Yields the columns of a block's values, a few at a time."""
    return split_into_blocks(np.arange(len(block.positions)), TARGETS_AT_ONCE)


def _fit_predictors(
    lower_levels: Mapping[str, Level], block: TargetBlock, sample: Sample
) -> dict[str, list[list[Predictor]]]:
    """Gives what the blends may draw on: by level, and then by column of the block."""
    fits = {TOP: block.top_fit}
    for name, level in lower_levels.items():
        fits[name] = fit_level(level, block, sample)

    by_level = {name: fit.list_predictors(block.values, sample) for name, fit in fits.items()}
    if Z not in by_level:  # it is itself the top level
        by_level[Z] = by_level[TOP]
    return by_level


def _select_head(head_table: Array | None, position: int, sample: Sample) -> Predictor | None:
    """Gives the head's predictions of one target, if it has one for every test cell."""
    if head_table is None:
        return None
    predictions = head_table[:, position]
    if not np.isfinite(predictions[sample.test]).all():
        return None
    return Predictor(predictions, sample.compute_gaps(predictions))


def _score_layer(
    blends: Mapping[int, Blend], block: TargetBlock, sample: Sample, subset: Subset
) -> dict[Blend, CellAndPairSkills]:
    """Scores a layer's `blends`, which are by column of the block, in one subset.

    Layers are not scored in the many subsets that leave out a label or donor.
    """
    if subset.without:
        return dict.fromkeys(blends.values(), CellAndPairSkills(on_cells=None, on_pairs=None))

    scorers = {}
    for column, blend in blends.items():
        scorers[blend] = TargetScorer.from_values(block.values[:, column], sample, subset)
    return score_blends(scorers)


def _get_layer_skills(
    layers: Mapping[str, _LayerResult], position: int, subset_index: int
) -> dict[str, CellAndPairSkills]:
    """Gives one target's skills in one subset at each layer, under the name of that level."""
    return {
        name_depth_level(depth): layer.skills[position][subset_index]
        for depth, layer in layers.items()
    }
