"""Scans a model for blind spots: differences between cells that its final embedding z loses.

A diagnosis asks about two groups that the user names. A scan asks that of many pairs of labels:

1. It finds the pairs of labels that z mixes. Those have *look-alikes*: two cells, one of each
   label, that are neighbours in z.
2. For each such pair, it keeps the *targets* (the antibodies or, without any, the label itself) in
   which the look-alikes differ. A *gap* is the difference between two look-alikes in a target.
3. It predicts the gaps by regression from the RNA and from z. The encoder's *share* is how much
   more of them the RNA explains, and the head's is how much z explains beyond the model's own head.
4. It does the same for plain PCA in place of z. Every embedding drops something, so `judge/scan.py`
   calls the encoder's loss a blind spot only if it is larger than PCA's.

It also has `states.py` look within each label. Which layer loses is left to a diagnosis.
"""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...probes.arrays import Array, subsample
from ...probes.components import VARIABLE_GENE_COUNT
from ...probes.decoding import Decoder
from ...probes.feature_maps import RNA_COMPONENTS
from ...probes.significance import compute_critical_t
from ...reading.cells import Cells
from ...study.errors import StudyError
from ..figures import PAIRS, Figure, Figures, join_gene_names
from ..genes import NAMED_GENES, LostGenes, find_lost_genes
from ..levels import Embeddings, choose_top_level, get_components
from ..pairs import Lookalikes, find_close_pairs, find_lookalikes
from ..pipeline import LoadedStudy, embed, find_pairing_embedding
from ..question.layout import CELLS_OF_A_RARE_GROUP, group_by_batch
from ..question.question import Question, narrow_to_labels, narrow_to_targets
from ..regression.fitting import Regression, fit_regressions, fit_rna_decoder
from ..regression.layers import keep_promising_layers
from ..regression.shares import tabulate_parts
from ..regression.skills import Skills, average_over_pairs
from ..regression.targets import GAP, TOP, Z, name_depth_level
from ..regression.top_level import fit_top_level
from .screening import estimate_losses
from .states import list_labels_with_states, measure_states

# The cost of a pair of labels grows with the square of the genes that its regressions use, which
# are at most GENES. This budget allows 10 pairs with a whole transcriptome.
PAIRS_TIMES_SQUARED_GENES = 10 * VARIABLE_GENE_COUNT**2
PCA = "the RNA's components"  # the name under which plain PCA is read as if it were a layer


@dataclass(frozen=True)
class MixedLabels:
    """Names two labels that have look-alikes."""

    first: str
    second: str
    effective_cells: float  # Kish's effective number behind those, in the label that has fewer


@dataclass(frozen=True)
class Contrast:
    """Holds two groups, and the targets in which their look-alikes differ significantly."""

    question: Question  # narrowed to those groups and targets
    lookalikes: Lookalikes
    mean_squared_gaps: Array  # for each target, in the unit in which targets are compared
    effect_sizes: (
        Array  # for each target, the size of its mean gap over the gaps' standard deviation
    )

    @property
    def can_be_read(self) -> bool:
        """Says whether any target is left, and nothing else stands in the way of an answer."""
        if not self.question.target_names:
            return False
        return not (self.lookalikes.doublet_problem or self.question.label_problem)


@dataclass(frozen=True)
class ScannedPair:
    """Holds what was measured of one pair of labels."""

    first: str
    second: str
    has_many_doublets: bool  # their look-alikes seem to be doublets
    is_noise: bool  # their difference in the RNA is not shown to be more than counting noise
    figures: Figures  # empty in either of those cases


@dataclass(frozen=True)
class ScanFigures:
    """Holds all that a scan measured."""

    pairs: list[ScannedPair]
    figures: Figures  # of those pairs, and of the states within each label
    unmeasured: list[MixedLabels]  # the pairs beyond the budget, the likeliest to lose first
    depths: list[str]  # the names of the model's layers


def scan_model(loaded: LoadedStudy) -> ScanFigures:
    """Measures the losses between the labels that a model mixes, and within each label.

    If the study names two groups, it measures only those.
    """
    question = loaded.question
    runner = loaded.runner
    _require_something_to_scan(question)

    cells = replace(loaded.cells, labels=question.row_labels)  # which may be clusters
    embedded = embed(loaded)
    z = embedded.depths[embedded.z]
    pairing_embedding = find_pairing_embedding(loaded, embedded)
    pair_budget = count_affordable_pairs(cells)

    def decode_rna() -> tuple[Array, Decoder]:
        components = get_components(choose_top_level(cells, embedded), question.layout, runner)
        decoder = runner.run(
            "Decoding the RNA", fit_rna_decoder, z, question, components, question.layout.order
        )
        return components, decoder

    def choose_pairs() -> list[MixedLabels]:
        if question.group_names:
            return []
        mixed = runner.run("Finding mixed labels", find_mixed_labels, question, pairing_embedding)
        if len(mixed) <= pair_budget:
            return mixed
        return runner.run(
            "Screening pairs of labels", sort_by_likely_loss, mixed, cells, question, embedded
        )

    # Every pair of labels uses the same components of the RNA, and the same regression from z back
    # to the RNA. Those are found while the pairs are chosen.
    prepared: list[Any] = runner.overlap(operator.call, [decode_rna, choose_pairs])
    (components, decoder), mixed = prepared

    chosen_pairs = [None] if question.group_names else mixed[:pair_budget]
    pair_arguments = (cells, question, embedded, pairing_embedding, components, decoder)
    pair_calls = [
        runner.plan("Scanning", scan_pair, *pair_arguments, pair) for pair in chosen_pairs
    ]

    state_arguments = (cells.rna, question, z, components, decoder)
    state_calls = [
        runner.plan("Scanning", measure_states, label, *state_arguments)
        for label in _choose_labels_for_states(cells, question)
    ]

    results: list[Any] = runner.map([*pair_calls, *state_calls])
    scanned_pairs = results[: len(pair_calls)]
    state_figures = results[len(pair_calls) :]
    figures = _join_figures(scanned_pairs, state_figures, decoder.cells_needed or 0)
    return ScanFigures(scanned_pairs, figures, mixed[pair_budget:], list(embedded.depths))


def _require_something_to_scan(question: Question) -> None:
    if not question.label_names:
        raise StudyError(
            "A scan needs labels, or RNA to cluster, and the data has neither. "
            "Name them as data.label."
        )
    if question.label_problem and not question.group_names:
        raise StudyError(f"There is nothing to scan: {question.label_problem}.")


def _choose_labels_for_states(cells: Cells, question: Question) -> list[str]:
    """Chooses the labels to look within. A study that names groups or proteins asks about none."""
    if not cells.has_rna or question.group_names or question.has_named_targets:
        return []
    return list_labels_with_states(question)


def _join_figures(
    scanned_pairs: list[ScannedPair], state_figures: list[Figures], cells_needed: int
) -> Figures:
    """Joins all the rows of a scan, and notes `cells_needed` in each of the encoder's shares.

    That is 0, unless z has so many columns that these cells cannot show it to lack anything.
    """
    rows = Figures()
    for pair in scanned_pairs:
        rows += pair.figures
    for label_figures in state_figures:
        rows += label_figures

    figures = Figures()
    for row in rows:
        if row.name == "share" and row.part == "encoder":
            row = replace(row, cells_needed=cells_needed)
        figures.append(row)
    return figures


def count_affordable_pairs(cells: Cells) -> int:
    """Gives the number of pairs of labels that a scan measures, at most."""
    gene_count = int(np.clip(cells.rna.counts.width, 1, VARIABLE_GENE_COUNT))
    return PAIRS_TIMES_SQUARED_GENES // gene_count**2


def find_mixed_labels(question: Question, embedding: Array) -> list[MixedLabels]:
    """Finds the pairs of labels with enough look-alikes for a verdict, the most mixed first.

    One cell can be in many pairs, so what counts is Kish's effective number of cells. If each cell
    of one label has d look-alikes in the other, that is (Σd)² / Σd².
    """
    names = ["", *question.label_names]
    codes = question.labels + 1  # so that 0 stands for no label
    rows = _subsample_each_label(question.layout.test_rows, codes, names)
    degrees = _count_lookalikes(question, embedding, rows, codes)

    degree_sums = np.zeros((len(names), len(names)))
    squared_degree_sums = np.zeros((len(names), len(names)))
    np.add.at(degree_sums, codes[rows], degrees)
    np.add.at(squared_degree_sums, codes[rows], degrees**2)
    on_one_side = degree_sums**2 / np.maximum(squared_degree_sums, 1)
    effective_cells = np.minimum(on_one_side, on_one_side.T)

    is_mixed = np.triu(effective_cells >= question.fewest_cells, k=1)
    mixed = []
    for first, second in np.argwhere(is_mixed).tolist():
        pair = MixedLabels(str(names[first]), str(names[second]), effective_cells[first, second])
        mixed.append(pair)
    return sorted(mixed, key=lambda pair: -pair.effective_cells)


def _subsample_each_label(rows: Array, codes: Array, names: list[str]) -> Array:
    """Gives the sorted rows of a limited number of cells from every label that has a name."""
    by_label = [np.empty(0, int)]
    for code, name in enumerate(names):
        if name:
            by_label.append(subsample(rows[codes[rows] == code], CELLS_OF_A_RARE_GROUP))
    return np.sort(np.concatenate(by_label))


def _count_lookalikes(question: Question, embedding: Array, rows: Array, codes: Array) -> Array:
    """Counts each cell's look-alikes among the sorted `rows`, as (rows, codes of their label)."""
    layout = question.layout
    degrees = np.zeros((len(rows), 1 + len(question.label_names)))
    for in_batch, candidates in group_by_batch(layout.batches, rows, layout.test_rows):
        tiles = find_close_pairs(
            embedding, in_batch, in_batch, candidates, question.lookalike_neighbours
        )
        for pairs in tiles:
            positions = np.searchsorted(rows, pairs[:, 0])
            partner_codes = codes[pairs[:, 1]]
            np.add.at(degrees, (positions, partner_codes), 1)
    return degrees


def sort_by_likely_loss(
    mixed: list[MixedLabels], cells: Cells, question: Question, embedded: Embeddings
) -> list[MixedLabels]:
    """Puts first the pairs of labels whose difference the model most probably loses."""
    losses = estimate_losses(cells, question, embedded)
    names = question.label_names
    return sorted(
        mixed, key=lambda pair: -losses[names.index(pair.first), names.index(pair.second)]
    )


def find_contrast(
    cells: Cells, question: Question, embedding: Array, labels: MixedLabels | None
) -> Contrast:
    """Finds two labels' look-alikes, and the targets in which those differ.

    Without `labels`, it takes the question's own two groups. Each target gets a t-test of its mean
    gap, which allows for all the targets being tested.
    """
    if labels:
        question = narrow_to_labels(question, cells, labels.first, labels.second)
    lookalikes = find_lookalikes(cells, question, embedding)
    sample = replace(question.sample, pairs=lookalikes.pairs)

    target_count = len(question.target_names)
    differs = np.zeros(target_count, bool)
    mean_squared_gaps = []
    effect_sizes = []
    for position, values in enumerate(question.get_target_values(sample.rows).T):
        gaps = sample.compute_gaps(values)
        is_known = np.isfinite(gaps)
        if not is_known.any():
            continue

        average = average_over_pairs(gaps, sample, is_known)
        estimates = Skills.from_skills({GAP: average}, sample.pairs[is_known])
        if estimates.effective_size < question.fewest_cells:
            continue

        mean_gap, standard_error = estimates.compute_difference(GAP)
        if (
            abs(mean_gap)
            > compute_critical_t(estimates.effective_size - 1, target_count) * standard_error
        ):
            known_gaps = gaps[is_known]
            differs[position] = True
            mean_squared_gaps.append(np.mean(known_gaps**2) / question.kind.compute_unit(values))
            effect_sizes.append(abs(mean_gap) / max(known_gaps.std(), 1e-9))

    narrowed = narrow_to_targets(question, differs)
    return Contrast(narrowed, lookalikes, np.array(mean_squared_gaps), np.array(effect_sizes))


def scan_pair(
    cells: Cells,
    question: Question,
    embedded: Embeddings,
    pairing_embedding: Array,
    components: Array,
    decoder: Decoder,
    labels: MixedLabels | None,
) -> ScannedPair:
    """Measures the losses between two `labels` or, without those, the question's own groups.

    Look-alikes are neighbours in `pairing_embedding`, which is z unless the study names another.
    """
    contrast = find_contrast(cells, question, pairing_embedding, labels)
    figures = Figures()
    if contrast.can_be_read:
        figures = _measure_losses(cells, contrast, embedded, components, decoder)

    first, second = contrast.question.group_names
    return ScannedPair(
        first=first,
        second=second,
        has_many_doublets=bool(contrast.lookalikes.doublet_problem),
        is_noise=bool(contrast.question.label_problem),
        figures=figures.assign(label=first, versus=second, among=PAIRS),
    )


def _measure_losses(
    cells: Cells, contrast: Contrast, embedded: Embeddings, components: Array, decoder: Decoder
) -> Figures:
    """Fits the regressions of one contrast, finds its lost genes, and makes rows of both."""
    question = contrast.question
    top = fit_top_level(question, choose_top_level(cells, embedded), components)
    embedded = keep_promising_layers(embedded, question, top, cells.has_rna)
    if cells.has_rna:  # plain PCA is read beside z, as if it were an earlier layer
        depths = {PCA: components[:, :RNA_COMPONENTS]} | embedded.depths
        embedded = replace(embedded, depths=depths)

    regression = fit_regressions(cells, question, top, embedded, contrast.lookalikes, decoder)
    lost_genes = find_lost_genes(regression, cells, embedded)
    return _tabulate_losses(regression, lost_genes, contrast.mean_squared_gaps)


def _tabulate_losses(
    regression: Regression, lost_genes: list[LostGenes], mean_squared_gaps: Array
) -> Figures:
    """Gives each target's rows among the look-alikes of the study's first selection of cells.

    They are the shares of the head and the encoder, what PCA loses in the same pairs, what z loses
    beyond that, and the mean squared gap of which all those are shares.
    """
    first_genes = {lost.target: lost.names[:NAMED_GENES] for lost in lost_genes}
    pca_level = name_depth_level(PCA)

    figures = Figures()
    for position, target in enumerate(regression.question.target_names):
        skills = regression.get_skills(position, subset_index=0).get(PAIRS)
        if not skills:
            continue

        shares = tabulate_parts(regression, skills)
        gene_names = join_gene_names(first_genes.get(target, []))
        rows = shares.where(part="head")
        rows += shares.where(part="encoder").assign(note=gene_names)
        if regression.has_rna:
            lost_in_pca = skills.tabulate_difference("lost_in_pca", TOP, pca_level)
            beyond_pca = skills.tabulate_difference("beyond_pca", pca_level, Z)
            rows += Figures([lost_in_pca, beyond_pca]).assign(part="encoder")
        rows.append(Figure(name="squared_gap", value=float(mean_squared_gaps[position])))
        figures += rows.assign(target=target)
    return figures
