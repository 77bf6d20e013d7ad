"""The measuring step: every figure of one model, with what a paired interval needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..engine.threads import in_threads
from ..probes.arrays import Array
from ..probes.decoding import Decoder
from ..probes.sample import NO_PAIRS
from ..reading.cells import Cells
from .cause import with_causes
from .embedded import Embedded, top_of
from .figures import Score
from .fitting import LevelReading, decoder_of
from .genes import with_genes
from .levels import logs_of
from .lookalikes import Lookalikes
from .neighbours import RNA, Neighbours, neighbour_figures
from .question import Question
from .reference import Reference
from .residuals import gene_residuals
from .skills import Skills
from .targets import HEAD, TOP, Misses, Scored, Subset, own


@dataclass(frozen=True)
class Scores:
    subsets: list[Subset]
    scored: list[list[Scored]]  # by target, then by subset
    figures: list[Score]  # at every depth
    mended: Array  # (cells of the sample, targets): z's level as a head
    lost: Array  # the same shape: by how much z's squared error is above the top level's
    cells_needed: dict[str, int]  # by a depth that is too wide for these cells to show that it lacks anything
    neighbours: Neighbours  # in z, of the first pair set

    def of(self, place: int, pair_set: str, without: str = "") -> Scored:
        names = [(subset.pair_set, subset.without) for subset in self.subsets]
        return self.scored[place][names.index((pair_set, without))]

    def at(self, depth: str) -> list[Score]:
        return [score for score in self.figures if score.depth == depth]


def measure(
    cells: Cells,
    question: Question,
    reference: Reference,
    embedded: Embedded,
    lookalikes: Lookalikes | None = None,
    decoder: Decoder | None = None,
) -> Scores:
    """A caller that asks many questions of one model may give z's `decoder`, for all their cells."""
    sample = replace(question.sample, pairs=lookalikes.pairs if lookalikes else NO_PAIRS)
    subsets = _subsets(cells, question, lookalikes)
    reading = LevelReading(question, reference, logs_of(top_of(cells, embedded)), sample, subsets)

    # The layers before z are read one at a time, as all their tables would not fit in memory.
    *layers, z = embedded.depths
    layers = layers if cells.has_rna else layers[1:]
    of_layers = dict(zip(layers, in_threads(reading.of_layer, [embedded.depths[one] for one in layers]), strict=True))

    decoder = decoder.of(sample.rows) if decoder else decoder_of(embedded.depths[z], question, reference.components)
    scored, misses = [[Scored()] * len(subsets) for _ in question.names], {}
    for place, target in reading.targets(
        embedded, decoder, is_z_the_top=not cells.has_rna and len(embedded.depths) == 1
    ):
        scored[place] = reading.scored(target, place, of_layers)
        misses[place] = target.misses()
    if lookalikes and cells.has_rna and len(sample.test) and not decoder.cells_needed:  # else no loss can be told
        scored = with_causes(scored, embedded.depths[z], reading)
        residuals = gene_residuals(sample, embedded.depths[z], cells.rna.logs, decoder)
        scored = with_genes(scored, misses, subsets, residuals, question.layout)

    spaces = ({RNA: reference.components} if cells.has_rna else {}) | embedded.depths
    of_neighbours, neighbours = neighbour_figures(cells, question, spaces)
    needed = {name: layer.cells_needed for name, layer in of_layers.items()} | {z: decoder.cells_needed}
    mended, lost = _by_cell(misses, len(sample.rows), len(question.names))
    return Scores(
        subsets=subsets,
        scored=scored,
        figures=[*_read_figures(cells, question, subsets, scored, list(embedded.depths)), *of_neighbours],
        mended=mended,
        lost=lost,
        cells_needed={depth: count for depth, count in needed.items() if count},
        neighbours=neighbours,
    )


def compared(scores: Scores, z: str) -> list[Score]:
    """The figures by which a model is held against another: those at z, in the pair sets that have an answer."""
    answered = {score.pair_set for score in scores.figures if score.protein}
    return [score for score in scores.at(z) if score.pair_set in answered]


def by_depth(scores: Scores, depths: list[str]) -> list[Score]:
    """What can be read from each depth alone, shallow to deep."""
    return [score for depth in depths for score in scores.at(depth) if score.figure == "embedding"]


def pooled(question: Question, scores: Scores, is_counted: Array) -> Skills | None:
    """Over all the targets that have an answer, in the first pair set. Each counts by how much it varies."""
    parts, weights, values = [], [], question.values(question.sample.rows)
    for place, (scored, *_) in enumerate(scores.scored):
        if scored.on_cells and not question.obstacle(place, is_counted):
            parts.append(scored.on_cells)
            weights.append(scored.on_cells.variance / question.kind.unit(values[:, place]))
    return Skills.pooled(parts, np.array(weights)) if parts else None


def _subsets(cells: Cells, question: Question, lookalikes: Lookalikes | None) -> list[Subset]:
    """Each pair set's cells, and those less each label or donor on which a finding could rest."""
    rows, subsets = question.sample.rows, []
    for name, selection in question.pair_sets.items():
        subsets.append(Subset(name, selection.mask(cells)[rows]))
        for left in lookalikes.left_out(cells, selection) if lookalikes else ():
            subsets.append(Subset(name, left.selection.mask(cells)[rows], str(left)))
    return subsets


def _read_figures(
    cells: Cells, question: Question, subsets: list[Subset], scored: list[list[Scored]], depths: list[str]
) -> Iterator[Score]:
    """What readers get of each target that has an answer."""
    levels = [("embedding", depth, own(depth, depths, cells.has_rna)) for depth in depths]
    levels += [("embedding", RNA, TOP)] if cells.has_rna else []
    levels.append(("head", depths[-1], HEAD))
    masks = {name: selection.mask(cells) for name, selection in question.pair_sets.items()}
    for number, subset in enumerate(subsets):
        for place, protein in enumerate(question.names):
            skills = scored[place][number].on_cells
            if subset.without or not skills or question.obstacle(place, masks[subset.pair_set]):
                continue
            for figure, depth, name in levels:
                if name in skills.names:
                    yield replace(skills.score(name, figure), pair_set=subset.pair_set, protein=protein, depth=depth)


def _by_cell(misses: dict[int, Misses], cells: int, targets: int) -> tuple[Array, Array]:
    mended, lost = np.full((2, cells, targets), np.nan, np.float32)
    for place, missed in misses.items():
        mended[missed.sample.test, place] = missed.predicted
        lost[missed.sample.test, place] = missed.lost
    return mended, lost
