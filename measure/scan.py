"""A model's blind spots: every pair of labels that it mixes, in every antibody that tells them apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..engine.jobs import Job
from ..engine.steps import cached, results_of
from ..probes.arrays import Array
from ..probes.decoding import Decoder
from ..probes.significance import NARROWEST, discovery_criticals
from ..reading.cells import Cells
from ..study.errors import StudyError
from ..study.schema import Thresholds
from .budget import NAMED_GENES, reading_of
from .contrasts import Contrast, MixedLabels, contrast_of, mixed_labels
from .embedded import Embedded, pairing_embedding, top_of
from .fitting import decoder_of
from .genes import in_one_field
from .pipeline import Opened, embed
from .question import Question
from .reference import components_of, prepare
from .scores import Scores, measure
from .targets import HEAD, TOP, Z


class BlindSpot(NamedTuple):
    """A line of scan.csv. Its interval and reading allow for the whole scan."""

    first: str
    second: str
    protein: str
    pairs: int
    part: str
    value: float
    low: float
    high: float
    reading: str
    genes: str
    cause: str

    @property
    def named_genes(self) -> list[str]:
        return self.genes.removesuffix(";").split("; ") if ";" in self.genes else self.genes.split()


@dataclass(frozen=True)
class Trial:
    """One share of one target between look-alikes, before the whole scan's false discovery rate is known."""

    protein: str
    part: str
    pairs: int
    value: float
    error: float
    freedom: float
    size: float  # of the squared gap
    can_lose: bool  # unless the embedding is too wide for these cells
    genes: str
    cause: str


@dataclass(frozen=True)
class ScannedPair:
    first: str
    second: str
    is_of_doublets: bool
    is_noise: bool
    trials: list[Trial]


def scan_pairs(opened: Opened) -> list[ScannedPair]:
    """The layers before z are left to a diagnosis."""
    cells, question = opened.cells, opened.question
    if question.problem and not question.group_names:
        raise StudyError(f"There is nothing to scan: {question.problem}.")
    embedded = embed(opened)
    pairing = pairing_embedding(opened.model, cells, question, embedded)
    embedded = embedded.without_layers(cells.has_rna)
    mixed = [None] if question.group_names else cached("Finding mixed labels", mixed_labels, cells, question, pairing)
    components = components_of(top_of(cells, embedded), question)
    z, rows = embedded.depths[embedded.z], question.layout.order
    decoder = cached("Decoding the RNA", decoder_of, z, question, components, rows)
    shared = cells, question, embedded, pairing, components, decoder
    return results_of([Job("Scanning", scan_pair, *shared, labels) for labels in mixed])


def scan_pair(
    cells: Cells,
    question: Question,
    embedded: Embedded,
    pairing: Array,
    components: Array,
    decoder: Decoder,
    labels: MixedLabels | None,
) -> ScannedPair:
    contrast = contrast_of(cells, question, pairing, labels)
    question, lookalikes = contrast.question, contrast.lookalikes
    trials = []
    if contrast.can_be_read:
        reference = prepare(question, top_of(cells, embedded), components)
        scores = measure(cells, question, reference, embedded, lookalikes, decoder)
        trials = list(_trials(contrast, scores, cells, embedded))
    first, second = question.group_names
    return ScannedPair(first, second, bool(lookalikes.doublet_problem), bool(question.problem), trials)


def _trials(contrast: Contrast, scores: Scores, cells: Cells, embedded: Embedded) -> Iterator[Trial]:
    gene_names = cells.rna.genes.names
    parts = {"head": (Z, HEAD)} | ({"encoder": (TOP, Z)} if cells.has_rna or len(embedded.depths) > 1 else {})
    for protein, size, (scored, *_) in zip(contrast.question.names, contrast.sizes, scores.scored, strict=True):
        skills = scored.on_pairs
        genes = [gene_names[column] for column in scored.genes.columns[:NAMED_GENES]] if scored.genes else []
        for part, between in parts.items():
            if skills and between[1] in skills.names:
                value, error = skills.difference(*between)
                yield Trial(
                    protein=protein,
                    part=part,
                    pairs=skills.pairs,
                    value=value,
                    error=error,
                    freedom=skills.cells - 1,
                    size=float(size),
                    can_lose=part == "head" or embedded.z not in scores.cells_needed,
                    genes=in_one_field(genes) if part == "encoder" else "",
                    cause=scored.cause if part == "encoder" else "",
                )


def blind_spots(pairs: list[ScannedPair], limits: Thresholds) -> list[BlindSpot]:
    """Worst first: by the least squared difference that is surely lost, as a large share of a tiny gap is nothing."""
    trials = [(pair, trial) for pair in pairs for trial in pair.trials]
    values, errors, freedoms = np.array([(one.value, one.error, one.freedom) for _, one in trials]).reshape(-1, 3).T
    halves = np.maximum(discovery_criticals(values - limits.skill_margin, errors, freedoms) * errors, NARROWEST)
    ranked = []
    for (pair, trial), half in zip(trials, halves.tolist(), strict=True):
        low = trial.value - half if trial.can_lose else min(trial.value - half, 0)
        reading = reading_of(low, trial.value + half, limits.skill_margin, limits.little_loss)
        spot = BlindSpot(
            first=pair.first,
            second=pair.second,
            protein=trial.protein,
            pairs=trial.pairs,
            part=trial.part,
            value=trial.value,
            low=low,
            high=trial.value + half,
            reading=reading,
            genes=trial.genes if reading == "loses" else "",
            cause=trial.cause if reading == "loses" else "",
        )
        surely_lost = low * trial.size if low > 0 else low
        ranked.append(((reading != "loses", -surely_lost), spot))
    return [spot for _, spot in sorted(ranked)]
