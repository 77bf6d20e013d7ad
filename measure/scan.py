"""A model's blind spots: the pairs of labels that it mixes, and the states within each label."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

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
from .embedded import Embedded, top_of
from .fitting import decoder_of
from .genes import from_one_field, in_one_field
from .layers import keep_promising_layers
from .levels import components_of
from .model_checks import pairing_embedding
from .pipeline import Opened, embed
from .question import Question
from .reference import prepare
from .scores import Scores, measure
from .screening import affordable_pairs, likeliest_first
from .shares import parts_of_a_model
from .states import State, labels_with_states, states_of

LITTLE_OF_A_STATE = 0.25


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
    in_pca: str = ""  # of a state within one label: whether the RNA's own components lose it too

    @property
    def is_a_state(self) -> bool:
        return self.first == self.second

    @property
    def named_genes(self) -> list[str]:
        return from_one_field(self.genes)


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
    genes: str
    in_pca: float | None = None


@dataclass(frozen=True)
class ScannedPair:
    first: str
    second: str
    is_of_doublets: bool
    is_noise: bool
    trials: list[Trial]


@dataclass(frozen=True)
class Scanned:
    pairs: list[ScannedPair]
    states: list[State]
    unmeasured: list[MixedLabels]  # the likeliest to lose first
    depths: list[str]
    is_too_wide: bool  # the embedding, for these cells to show that it lacks anything


def scan_model(opened: Opened) -> Scanned:
    """Which layer loses is left to a diagnosis."""
    question = opened.question
    if not question.label_names:
        raise StudyError("A scan needs labels, or RNA to cluster, and the data has neither. Name them as data.label.")
    if question.problem and not question.group_names:
        raise StudyError(f"There is nothing to scan: {question.problem}.")
    cells = replace(opened.cells, labels=question.label_of_row)
    embedded = embed(opened)
    pairing = pairing_embedding(opened.model, cells, question, embedded)

    mixed = [] if question.group_names else cached("Finding mixed labels", mixed_labels, question, pairing)
    most = affordable_pairs(cells)
    if len(mixed) > most:
        mixed = cached("Screening pairs of labels", likeliest_first, mixed, cells, question, embedded)

    # All the questions share these.
    components = components_of(top_of(cells, embedded), question.layout)
    z = embedded.depths[embedded.z]
    decoder = cached("Decoding the RNA", decoder_of, z, question, components, question.layout.order)

    shared = cells, question, embedded, pairing, components, decoder
    pairs = [
        Job("Scanning", scan_pair, *shared, labels) for labels in ([None] if question.group_names else mixed[:most])
    ]
    is_whole = cells.has_rna and not (question.group_names or question.are_named)
    shared = cells.rna, question, z, components, decoder
    states = [Job("Scanning", states_of, label, *shared) for label in labels_with_states(question) if is_whole]
    found: list[Any] = results_of([*pairs, *states])
    return Scanned(
        found[: len(pairs)],
        list(chain(*found[len(pairs) :])),
        mixed[most:],
        list(embedded.depths),
        bool(decoder.cells_needed),
    )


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
        embedded = keep_promising_layers(embedded, question, reference, cells.has_rna)
        scores = measure(cells, question, reference, embedded, lookalikes, explains=True, decoder=decoder)
        trials = list(_trials(contrast, scores, cells, embedded))
    first, second = question.group_names
    return ScannedPair(first, second, bool(lookalikes.doublet_problem), bool(question.problem), trials)


def _trials(contrast: Contrast, scores: Scores, cells: Cells, embedded: Embedded) -> Iterator[Trial]:
    gene_names = cells.rna.genes.names
    parts = parts_of_a_model(bool(embedded.head), has_encoder=cells.has_rna or len(embedded.depths) > 1)
    del parts["kept"]  # only losses are tested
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
                    genes=in_one_field(genes) if part == "encoder" else "",
                )


def blind_spots(scanned: Scanned, limits: Thresholds) -> list[BlindSpot]:
    """Worst first: by the least squared difference that is surely lost, as a large share of a tiny gap is nothing.

    Pairs of labels come before states. A state's loss must be larger to count, as every embedding smooths some away.
    """
    trials = [(pair.first, pair.second, trial) for pair in scanned.pairs for trial in pair.trials]
    trials += [(state.label, state.label, _trial_of(state)) for state in scanned.states]
    margins = [limits.little_loss if first == second else limits.skill_margin for first, second, _ in trials]
    values, errors, freedoms = np.array([(one.value, one.error, one.freedom) for *_, one in trials]).reshape(-1, 3).T
    # The same cells chose which pairs to measure, so the others count as tests that found nothing.
    unmeasured = len(scanned.unmeasured) * max([len(pair.trials) for pair in scanned.pairs] or [0])
    halves = np.maximum(discovery_criticals(values - margins, errors, freedoms, unmeasured) * errors, NARROWEST)
    ranked = []
    for (first, second, trial), half, margin in zip(trials, halves.tolist(), margins, strict=True):
        low = min(trial.value - half, 0) if scanned.is_too_wide and trial.part == "encoder" else trial.value - half
        little = LITTLE_OF_A_STATE if first == second else limits.little_loss
        reading = reading_of(low, trial.value + half, margin, little)
        in_pca = "" if trial.in_pca is None else reading_of(trial.in_pca - half, trial.in_pca + half, margin, little)
        spot = BlindSpot(
            first=first,
            second=second,
            protein=trial.protein,
            pairs=trial.pairs,
            part=trial.part,
            value=trial.value,
            low=low,
            high=trial.value + half,
            reading=reading,
            genes=trial.genes if reading == "loses" else "",
            in_pca=in_pca,
        )
        surely_lost = low * trial.size if low > 0 else low
        ranked.append(((reading != "loses", spot.is_a_state, -surely_lost), spot))
    return [spot for _, spot in sorted(ranked)]


def _trial_of(state: State) -> Trial:
    return Trial(
        protein=state.name,
        part="encoder",
        pairs=state.cells,
        value=state.lost,
        error=state.error,
        freedom=state.cells - 1,
        size=1,
        genes=in_one_field(state.genes),
        in_pca=state.lost_in_pca,
    )
