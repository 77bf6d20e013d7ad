"""The measuring step: every figure of one model, with what a paired interval needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from ..engine.threads import in_threads
from ..probes.arrays import Array
from ..probes.decoding import Decoder
from ..probes.sample import NO_PAIRS
from ..reading.cells import Cells
from ..study.schema import ALL, Study
from .embedded import Embedded, top_of
from .figures import Score
from .fitting import LevelReading, decoder_of
from .genes import with_genes
from .levels import logs_of
from .lookalikes import Lookalikes
from .neighbourhood import Neighbourhood, Survey, neighbourhood_of
from .neighbours import RNA
from .question import Question
from .reference import Reference
from .residuals import gene_residuals
from .responses import Response
from .shown import Variations
from .skills import Skills
from .targets import HEAD, TOP, Misses, Scored, Subset, own
from .unjudged import Unjudged, find_unjudged
from .within_labels import read_within_labels


@dataclass(frozen=True)
class Scores:
    subsets: list[Subset]
    scored: list[list[Scored]]  # by target, then by subset
    pooled: dict[str, Scored]  # by pair set: all the targets that have an answer, each by how much it varies
    figures: list[Score]  # at every depth
    mended: Array  # (cells of the sample, targets): z's level as a head
    cells_needed: dict[str, int]  # by a depth that is too wide for these cells to show that it lacks anything
    in_z: Neighbourhood | None  # a scan has none
    lost: Array  # by row of the data: its neighbours' error in z, less that in the RNA's components
    unjudged: list[Unjudged] = field(default_factory=list)

    def of(self, place: int, pair_set: str, without: str = "") -> Scored:
        names = [(subset.pair_set, subset.without) for subset in self.subsets]
        return self.scored[place][names.index((pair_set, without))]

    def at(self, depth: str) -> list[Score]:
        return [score for score in self.figures if score.depth == depth]

    @property
    def responses(self) -> list[Response]:
        return self.in_z.responses if self.in_z else []


def measure(
    cells: Cells,
    question: Question,
    reference: Reference,
    embedded: Embedded,
    lookalikes: Lookalikes | None = None,
    explains: bool = False,
    decoder: Decoder | None = None,
) -> Scores:
    """If it `explains`, a loss gets its genes. Many questions may share z's `decoder`."""
    sample = replace(question.sample, pairs=lookalikes.pairs if lookalikes else NO_PAIRS)
    subsets = _subsets(cells, question, lookalikes)
    reading = LevelReading(question, reference, logs_of(top_of(cells, embedded)), sample, subsets)

    # The layers before z are read one at a time, as all their tables would not fit in memory.
    *layers, z = embedded.depths
    layers = layers if cells.has_rna else layers[1:]
    of_layers = dict(zip(layers, in_threads(reading.of_layer, [embedded.depths[one] for one in layers]), strict=True))

    decoder = decoder.of(sample.rows) if decoder else decoder_of(embedded.depths[z], question, reference.components)
    scored, misses = [[Scored()] * len(subsets) for _ in question.names], {}
    is_z_the_top = not cells.has_rna and len(embedded.depths) == 1
    for targets in reading.targets(embedded, decoder, list(of_layers.values()), is_z_the_top):
        for place, by_subset in reading.scored(targets, of_layers).items():
            scored[place] = by_subset
        misses |= {place: target.misses() for place, target in targets.items()}
    can_tell_a_loss = cells.has_rna and len(sample.test) and not decoder.cells_needed
    if explains and can_tell_a_loss and (question.are_named or lookalikes):
        residuals = gene_residuals(sample, embedded.depths[z], cells.rna.logs, decoder)
        scored = with_genes(scored, misses, subsets, residuals, question.layout)

    needed = {name: layer.cells_needed for name, layer in of_layers.items()} | {z: decoder.cells_needed}
    scores = Scores(
        subsets=subsets,
        scored=scored,
        pooled={},
        figures=[],
        mended=_predictions(misses, question),
        cells_needed={depth: count for depth, count in needed.items() if count},
        in_z=None,
        lost=np.empty(0),
    )
    return _with_figures(scores, reference.survey, cells, question, embedded) if reference.survey else scores


def compared(scores: Scores, z: str, study: Study) -> list[Score]:
    """The figures by which a model is held against another: those at z, in the pair sets that have an answer."""
    return [score for score in scores.at(z) if score.pair_set in scores.pooled and is_compared(score, study)]


def is_compared(score: Score, study: Study) -> bool:
    """Two groups are held to their proteins and confusion, and to batches only if the study names them."""
    if study.is_of_an_atlas:
        return score.figure != "mixing"  # which a copy of the labels would win
    if score.figure == "batch_mixing":
        return bool(study.data.batch)
    return score.protein != ALL and score.figure != "shown"


def by_depth(scores: Scores, depths: list[str], proteins: list[str]) -> list[Score]:
    """What can be read of these from each depth alone, shallow to deep."""
    at_depths = [score for depth in depths for score in scores.at(depth)]
    return [one for one in at_depths if one.figure == "embedding" and one.protein in proteins and not one.label]


def _subsets(cells: Cells, question: Question, lookalikes: Lookalikes | None) -> list[Subset]:
    """Each pair set's cells, and those less each label or donor on which a finding could rest."""
    rows, subsets = question.sample.rows, []
    for name, selection in question.pair_sets.items():
        subsets.append(Subset(name, selection.mask(cells)[rows]))
        for left in lookalikes.left_out(cells, selection) if lookalikes else ():
            subsets.append(Subset(name, left.selection.mask(cells)[rows], str(left)))
    return subsets


def _with_figures(scores: Scores, survey: Survey, cells: Cells, question: Question, embedded: Embedded) -> Scores:
    depths, figures, pooled = list(embedded.depths), [], {}
    for asked in survey.asked:
        places = asked.variations.places.tolist()
        by_name = {question.names[place]: scores.of(place, asked.pair_set) for place in places}
        if not (together := _pooled(list(by_name.values()), asked.variations)):
            continue
        pooled[asked.pair_set] = together
        for protein, scored in ({ALL: together} | (by_name if question.are_named else {})).items():
            found = _read_figures(scored, depths, cells.has_rna)
            figures += [replace(score, pair_set=asked.pair_set, protein=protein) for score in found]
        within_labels = read_within_labels(embedded.depths[embedded.z], question, asked)
        figures += [replace(score, pair_set=asked.pair_set, protein=ALL, depth=embedded.z) for score in within_labels]

    def at(depth: str) -> Neighbourhood:
        return neighbourhood_of(embedded.depths[depth], depth, cells, question, survey.asked, depth == embedded.z)

    neighbourhoods = in_threads(at, depths)
    figures += [score for found in [survey.of_rna, *neighbourhoods] if found for score in found.scores]
    in_z = neighbourhoods[-1]
    lost = in_z.errors - (survey.of_rna.errors if survey.of_rna else 0)
    unjudged = find_unjudged(cells, question, survey.asked[0], in_z.scores)
    return replace(scores, pooled=pooled, figures=figures, in_z=in_z, lost=lost, unjudged=unjudged)


def _pooled(targets: list[Scored], variations: Variations) -> Scored | None:
    weights = np.array([one.on_cells.variance if one.on_cells else 0 for one in targets]) * np.square(variations.scales)
    targets, doubts, weights = list(compress(targets, weights)), variations.doubts[weights > 0], weights[weights > 0]
    if not targets:
        return None
    return Scored(on_cells=Skills.pooled([one.on_cells for one in targets if one.on_cells], weights, doubts))


def _read_figures(scored: Scored, depths: list[str], has_rna: bool) -> Iterator[Score]:
    """What readers get of one target, or of all together."""
    levels = [("embedding", depth, own(depth, depths, has_rna)) for depth in depths]
    levels += [("embedding", RNA, TOP)] if has_rna else []
    levels.append(("head", depths[-1], HEAD))
    for figure, depth, name in levels:
        if scored.on_cells and name in scored.on_cells.names:
            yield replace(scored.on_cells.score(name, figure), depth=depth)


def _predictions(misses: dict[int, Misses], question: Question) -> Array:
    """(cells of the sample, targets); NaN where there is none."""
    table = np.full((len(question.sample.rows), len(question.names)), np.nan, np.float32)
    for place, missed in misses.items():
        table[missed.sample.test, place] = missed.predicted
    return table
