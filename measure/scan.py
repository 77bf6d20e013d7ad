"""A model's blind spots: the pairs of labels that it mixes, and the states within each label."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from ..probes.arrays import Array
from ..probes.decoding import Decoder
from ..reading.cells import Cells
from ..study.errors import StudyError
from .contrasts import MixedLabels, contrast_of, mixed_labels
from .embedded import Embedded, top_of
from .figures import PAIRS, Figure, Figures
from .genes import NAMED_GENES, FoundGenes, find_lost_genes, in_one_field
from .layers import keep_promising_layers
from .levels import components_of
from .pipeline import Opened, embed, find_pairing_embedding
from .question import Question
from .regression import Regression, decoder_of, regress
from .screening import affordable_pairs, likeliest_first
from .shares import tabulate_parts
from .states import labels_with_states, states_of
from .top_level import fit_top_level


@dataclass(frozen=True)
class ScannedPair:
    first: str
    second: str
    is_of_doublets: bool
    is_noise: bool
    figures: Figures


@dataclass(frozen=True)
class Scanned:
    pairs: list[ScannedPair]
    figures: Figures  # of those pairs, and of the states within each label
    unmeasured: list[MixedLabels]  # the likeliest to lose first
    depths: list[str]


def scan_model(opened: Opened) -> Scanned:
    """Which layer loses is left to a diagnosis."""
    question, runner = opened.question, opened.runner
    if not question.label_names:
        raise StudyError("A scan needs labels, or RNA to cluster, and the data has neither. Name them as data.label.")
    if question.problem and not question.group_names:
        raise StudyError(f"There is nothing to scan: {question.problem}.")
    cells = replace(opened.cells, labels=question.label_of_row)
    embedded = embed(opened)
    pairing = find_pairing_embedding(opened, embedded)

    mixed = [] if question.group_names else runner.run("Finding mixed labels", mixed_labels, question, pairing)
    most = affordable_pairs(cells)
    if len(mixed) > most:
        mixed = runner.run("Screening pairs of labels", likeliest_first, mixed, cells, question, embedded)

    # All the questions share these.
    components = components_of(top_of(cells, embedded), question.layout, runner)
    z = embedded.depths[embedded.z]
    decoder = runner.run("Decoding the RNA", decoder_of, z, question, components, question.layout.order)

    shared = cells, question, embedded, pairing, components, decoder
    pairs = [
        runner.plan("Scanning", scan_pair, *shared, labels)
        for labels in ([None] if question.group_names else mixed[:most])
    ]
    is_whole = cells.has_rna and not (question.group_names or question.are_named)
    shared = cells.rna, question, z, components, decoder
    states = [runner.plan("Scanning", states_of, label, *shared) for label in labels_with_states(question) if is_whole]
    found: list[Any] = runner.map([*pairs, *states])
    scanned_pairs, of_states = found[: len(pairs)], found[len(pairs) :]

    figures = Figures()
    for row in chain(*(pair.figures for pair in scanned_pairs), *of_states):
        # An embedding that is too wide for these cells cannot be shown to lack anything.
        figures.append(replace(row, cells_needed=decoder.cells_needed or 0) if row.part == "encoder" else row)
    return Scanned(scanned_pairs, figures, mixed[most:], list(embedded.depths))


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
    figures = Figures()
    if contrast.can_be_read:
        top = fit_top_level(question, top_of(cells, embedded), components)
        embedded = keep_promising_layers(embedded, question, top, cells.has_rna)
        regression = regress(cells, question, top, embedded, lookalikes, decoder)
        figures = _tabulate_losses(regression, find_lost_genes(regression, cells, embedded), contrast.sizes)
    first, second = question.group_names
    figures = figures.assign(label=first, versus=second, among=PAIRS)
    return ScannedPair(first, second, bool(lookalikes.doublet_problem), bool(question.problem), figures)


def _tabulate_losses(regression: Regression, genes: list[FoundGenes], squared_gaps: Array) -> Figures:
    """Gives each target's losses among the look-alikes, and the squared gap of which they are shares."""
    first_genes = {found.target: found.names[:NAMED_GENES] for found in genes}
    figures = Figures()
    for place, target in enumerate(regression.question.names):
        skills = regression.skills_in(place, 0).get(PAIRS)
        if not skills:
            continue
        shares = tabulate_parts(regression, skills).assign(target=target)
        figures += shares.where(part="head")
        figures += shares.where(part="encoder").assign(note=in_one_field(first_genes.get(target, [])))
        figures.append(Figure(name="squared_gap", target=target, value=float(squared_gaps[place])))
    return figures
