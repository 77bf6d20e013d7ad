"""A model's blind spots: the pairs of labels that it mixes, and the targets in which their look-alike cells differ."""

import operator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.linalg import solve
from scipy.special import ndtr

from ...probes.arrays import Array, subsample, subsample_evenly
from ...probes.components import GENES, find_variable_genes
from ...probes.decoding import Decoder
from ...probes.feature_maps import RNA_COMPONENTS, standardise
from ...probes.sample import centre_within
from ...probes.significance import critical_t
from ...reading.cells import Cells
from ...study.errors import StudyError
from ..figures import PAIRS, Figure, Figures, join_gene_names
from ..genes import NAMED_GENES, FoundGenes, find_lost_genes
from ..levels import Embeddings, choose_top_level, get_components, read_dense
from ..pairs import Lookalikes, find_close_pairs, find_lookalikes
from ..pipeline import LoadedStudy, embed, find_pairing_embedding
from ..question.layout import CELLS_OF_A_RARE_GROUP, group_by_batch
from ..question.question import Question, narrow_to_labels, narrow_to_targets
from ..regression.fitting import Regression, fit_rna_decoder, regress
from ..regression.layers import keep_promising_layers
from ..regression.shares import tabulate_parts
from ..regression.skills import Skills, average_over_pairs
from ..regression.targets import GAP, TOP, Z, name_depth_level
from ..regression.top_level import fit_top_level
from .states import list_labels_with_states, measure_states

# A pair's cost grows with the genes that its readers fit. With a whole transcriptome this allows 10 pairs.
PAIRS_TIMES_SQUARED_GENES = 10 * GENES**2
SCREENED_CELLS = 10_000
SHRINKAGE = 0.1
PCA = "the RNA's components"  # in place of a depth


@dataclass(frozen=True)
class MixedLabels:
    """Two labels, and the effective cells behind their look-alike pairs."""

    first: str
    second: str
    cells: float


def find_mixed_labels(question: Question, embedding: Array) -> list[MixedLabels]:
    """The pairs of labels that the embedding mixes enough for a verdict, the most mixed first."""
    names, labels = ["", *question.label_names], question.labels + 1
    layout = question.layout
    tested = layout.tested
    of_labels = [
        subsample(tested[labels[tested] == code], CELLS_OF_A_RARE_GROUP)
        for code, name in enumerate(names)
        if name
    ]
    anchors = np.sort(np.concatenate([np.empty(0, int), *of_labels]))
    degrees = np.zeros((len(anchors), len(names)))  # each cell's look-alikes, by their label
    for chosen, candidates in group_by_batch(layout.batches, anchors, tested):
        for pairs in find_close_pairs(embedding, chosen, chosen, candidates, question.neighbours):
            np.add.at(degrees, (np.searchsorted(anchors, pairs[:, 0]), labels[pairs[:, 1]]), 1)
    sums, squares = np.zeros((2, len(names), len(names)))
    np.add.at(sums, labels[anchors], degrees)
    np.add.at(squares, labels[anchors], degrees**2)
    of_side = sums**2 / np.maximum(squares, 1)
    effective = np.minimum(of_side, of_side.T)
    found = [
        MixedLabels(str(names[a]), str(names[b]), effective[a, b])
        for a, b in np.argwhere(np.triu(effective >= question.fewest_cells, 1)).tolist()
    ]
    return sorted(found, key=lambda mixed: -mixed.cells)


@dataclass(frozen=True)
class Contrast:
    """Two groups, narrowed to the targets that are shown to differ between their look-alikes.

    For each of those, `sizes` is the mean squared gap, and `clarity` the mean gap over its spread.
    """

    question: Question
    lookalikes: Lookalikes
    sizes: Array
    clarity: Array

    @property
    def can_be_read(self) -> bool:
        return bool(self.question.names) and not (
            self.lookalikes.doublet_problem or self.question.problem
        )


def find_contrast(
    cells: Cells, question: Question, embedding: Array, labels: MixedLabels | None
) -> Contrast:
    """Without `labels`, of the question's own groups."""
    if labels:
        question = narrow_to_labels(question, cells, labels.first, labels.second)
    lookalikes = find_lookalikes(cells, question, embedding)
    sample = replace(question.sample, pairs=lookalikes.pairs)
    differs, sizes, clarity = np.zeros(len(question.names), bool), [], []
    for place, values in enumerate(question.values(sample.rows).T):
        gaps = sample.gaps(values)
        is_known = np.isfinite(gaps)
        if not is_known.any():
            continue
        skills = Skills.from_skills(
            {GAP: average_over_pairs(gaps, sample, is_known)}, sample.pairs[is_known]
        )
        gap, error = skills.difference(GAP)
        if (
            skills.cells >= question.fewest_cells
            and abs(gap) > critical_t(skills.cells - 1, len(differs)) * error
        ):
            differs[place] = True
            sizes.append(np.mean(gaps[is_known] ** 2) / question.kind.unit(values))
            clarity.append(abs(gap) / max(gaps[is_known].std(), 1e-9))
    return Contrast(
        narrow_to_targets(question, differs), lookalikes, np.array(sizes), np.array(clarity)
    )


def count_affordable_pairs(cells: Cells) -> int:
    return PAIRS_TIMES_SQUARED_GENES // int(np.clip(cells.rna.counts.width, 1, GENES)) ** 2


def sort_by_likely_loss(
    mixed: list[MixedLabels], cells: Cells, question: Question, embedded: Embeddings
) -> list[MixedLabels]:
    """By how many more of their cells a straight cut confuses in z than in the RNA, times how far their targets differ.

    With a head, also by how far it misses that difference.
    """
    rows = question.layout.tested[question.labels[question.layout.tested] >= 0]
    rows = subsample_evenly(rows, question.labels[rows], SCREENED_CELLS)
    labels, donors = question.labels[rows], question.layout.strata[rows]
    members = (labels == np.arange(len(question.label_names))[:, None]).astype(np.float32)

    def means_of(table: Array) -> Array:
        return members @ np.nan_to_num(table) / np.maximum(members @ np.isfinite(table), 1)

    def confused_in(table: Array) -> Array:
        """(labels, labels), by Fisher's discriminant with one covariance for all labels."""
        table = centre_within(standardise(table), donors, np.float32)
        means, sizes = means_of(table), np.maximum(members.sum(1), 1)
        table -= means[labels]
        covariance = table.T @ table / len(table) + SHRINKAGE * np.eye(table.shape[1])
        products = means @ solve(covariance, means.T, assume_a="pos")
        squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
        by_chance = table.shape[1] * (1 / sizes + 1 / sizes[:, None])
        return ndtr(-np.sqrt(np.maximum(squares - by_chance, 0)) / 2)

    def squared_gaps(table: Array) -> Array:
        means = means_of(table)
        return np.square(means[:, None] - means).sum(2)

    in_rna = confused_in(
        read_dense(cells.rna.logs, rows, find_variable_genes(cells.rna.logs, rows)[0])
    )
    lost = confused_in(np.asarray(embedded.depths[embedded.z][rows])) - in_rna
    if question.kind.is_measured:
        lost *= squared_gaps(question.values(rows))
        if embedded.head:
            lost += squared_gaps(
                question.values(rows) - embedded.head.select(rows, question.columns)
            )
    place = question.label_names.index
    return sorted(mixed, key=lambda pair: -lost[place(pair.first), place(pair.second)])


@dataclass(frozen=True)
class ScannedPair:
    first: str
    second: str
    is_of_doublets: bool
    is_noise: bool
    figures: Figures


@dataclass(frozen=True)
class ScanFigures:
    pairs: list[ScannedPair]
    figures: Figures  # of those pairs, and of the states within each label
    unmeasured: list[MixedLabels]  # the likeliest to lose first
    depths: list[str]


def scan_model(loaded: LoadedStudy) -> ScanFigures:
    """Which layer loses is left to a diagnosis."""
    question, runner = loaded.question, loaded.runner
    if not question.label_names:
        raise StudyError(
            "A scan needs labels, or RNA to cluster, and the data has neither. Name them as data.label."
        )
    if question.problem and not question.group_names:
        raise StudyError(f"There is nothing to scan: {question.problem}.")
    cells = replace(loaded.cells, labels=question.label_of_row)
    embedded = embed(loaded)
    pairing = find_pairing_embedding(loaded, embedded)

    # All the questions share the components and the decoder. Those are found while the pairs of labels are chosen.
    z = embedded.depths[embedded.z]

    def decode_rna() -> tuple[Array, Decoder]:
        components = get_components(choose_top_level(cells, embedded), question.layout, runner)
        return components, runner.run(
            "Decoding the RNA", fit_rna_decoder, z, question, components, question.layout.order
        )

    most = count_affordable_pairs(cells)

    def choose_pairs() -> list[MixedLabels]:
        mixed = (
            []
            if question.group_names
            else runner.run("Finding mixed labels", find_mixed_labels, question, pairing)
        )
        if len(mixed) > most:
            return runner.run(
                "Screening pairs of labels", sort_by_likely_loss, mixed, cells, question, embedded
            )
        return mixed

    prepared: list[Any] = runner.overlap(operator.call, [decode_rna, choose_pairs])
    (components, decoder), mixed = prepared

    shared = cells, question, embedded, pairing, components, decoder
    pairs = [
        runner.plan("Scanning", scan_pair, *shared, labels)
        for labels in ([None] if question.group_names else mixed[:most])
    ]
    is_whole = cells.has_rna and not (question.group_names or question.are_named)
    shared = cells.rna, question, z, components, decoder
    states = [
        runner.plan("Scanning", measure_states, label, *shared)
        for label in list_labels_with_states(question)
        if is_whole
    ]
    found: list[Any] = runner.map([*pairs, *states])
    scanned_pairs, of_states = found[: len(pairs)], found[len(pairs) :]

    figures = Figures()
    for row in chain(*(pair.figures for pair in scanned_pairs), *of_states):
        is_of_z = row.name == "share" and row.part == "encoder"
        # An embedding that is too wide for these cells cannot be shown to lack anything.
        figures.append(replace(row, cells_needed=decoder.cells_needed or 0) if is_of_z else row)
    return ScanFigures(scanned_pairs, figures, mixed[most:], list(embedded.depths))


def scan_pair(
    cells: Cells,
    question: Question,
    embedded: Embeddings,
    pairing: Array,
    components: Array,
    decoder: Decoder,
    labels: MixedLabels | None,
) -> ScannedPair:
    contrast = find_contrast(cells, question, pairing, labels)
    question, lookalikes = contrast.question, contrast.lookalikes
    figures = Figures()
    if contrast.can_be_read:
        top = fit_top_level(question, choose_top_level(cells, embedded), components)
        embedded = keep_promising_layers(embedded, question, top, cells.has_rna)
        if cells.has_rna:  # plain PCA is read beside z, as if it were an earlier layer
            embedded = replace(
                embedded, depths={PCA: components[:, :RNA_COMPONENTS]} | embedded.depths
            )
        regression = regress(cells, question, top, embedded, lookalikes, decoder)
        figures = _tabulate_losses(
            regression, find_lost_genes(regression, cells, embedded), contrast.sizes
        )
    first, second = question.group_names
    figures = figures.assign(label=first, versus=second, among=PAIRS)
    return ScannedPair(
        first, second, bool(lookalikes.doublet_problem), bool(question.problem), figures
    )


def _tabulate_losses(
    regression: Regression, genes: list[FoundGenes], squared_gaps: Array
) -> Figures:
    """Gives each target's losses among the look-alikes, PCA's in the same pairs, and the squared gap behind them."""
    first_genes = {found.target: found.names[:NAMED_GENES] for found in genes}
    figures = Figures()
    for place, target in enumerate(regression.question.names):
        skills = regression.skills_in(place, 0).get(PAIRS)
        if not skills:
            continue
        shares = tabulate_parts(regression, skills).assign(target=target)
        figures += shares.where(part="head")
        figures += shares.where(part="encoder").assign(
            note=join_gene_names(first_genes.get(target, []))
        )
        if regression.has_rna:
            of_pca = [
                skills.contrast("lost_in_pca", TOP, name_depth_level(PCA)),
                skills.contrast("beyond_pca", name_depth_level(PCA), Z),
            ]
            figures += Figures(of_pca).assign(target=target, part="encoder")
        figures.append(Figure(name="squared_gap", target=target, value=float(squared_gaps[place])))
    return figures
