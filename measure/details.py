"""Collects what a diagnosis says of single cells, pairs and genes, beside its figures.

None of this bears on a verdict. It fills the tables and plots in which a user looks for the cause
of one: which cells are confused, which genes the final embedding z has lost, and where on a map of
the cells it does worse than the RNA.

A *target* is a number for each cell that the model should keep, such as an antibody. A *pair set*
is a selection of cells that the study names. *Look-alikes* are two cells of different groups that
are neighbours in the embedding, and an *odd* cell looks like a doublet or seems to be mislabelled.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..probes.arrays import Array, Features, subsample
from ..probes.feature_maps import find_principal_axes
from ..probes.neighbours import find_nearest
from ..reading.cells import Cells
from .genes import GeneFacts, LostGenes, collect_gene_facts
from .levels import Embeddings, get_components
from .measuring import MeasuredDetails
from .neighbours.search import Neighbours
from .odd_cells import mark_mislabelled
from .pairs import Lookalikes
from .pipeline import LoadedStudy
from .question.question import Question
from .regression.targets import Gaps

Columns = dict[str, list[Any]]  # a table, by the names of its columns

MOST_CELLS_ON_A_MAP = 6000
MAP_DIMENSIONS = 2
SMOOTHING_NEIGHBOURS = 25  # a map shows the mean of so many cells, as one alone is mostly noise


class Gene(NamedTuple):
    """Describes a gene that tells something of a protein which z does not, as a row of genes.csv.

    The last two fields are known only if we turn cells into the model's tokens ourselves.
    """

    pair_set: str
    protein: str
    gene: str
    higher_in: str  # the name of a group; empty if the study has none
    evidence: float  # in standard errors
    false_discovery_rate: float
    in_vocabulary: bool | None
    share_among_tokens: float  # of the cells that express it, those in which it reaches the model


@dataclass(frozen=True)
class CellMap:
    """Holds a map of some cells, which shows where z keeps less of the targets than the RNA."""

    is_umap: bool  # if not, its axes are z's first two principal components
    coordinates: Array  # (cells, 2) coordinates
    lost: Array  # around each cell, as a share of the targets' variation


@dataclass(frozen=True, kw_only=True)
class DiagnosisDetails:
    """Holds all that a diagnosis shows beside its figures."""

    by_cell: Columns = field(default_factory=dict)  # cells.csv
    pairs: Columns = field(default_factory=dict)  # budget_pairs.csv
    refitted_head: Columns = field(default_factory=dict)  # each target, as we predict it from z
    genes: list[Gene] = field(default_factory=list)
    gaps: list[Gaps] = field(default_factory=list)  # between look-alikes, measured and predicted
    cell_map: CellMap | None = None
    odd_share: float = 0  # of the neighbours from the other group, those where either cell is odd
    doublet_problem: str | None = None  # why the look-alikes are not judged, if they are doublets
    pairs_by_donor: list[int] = field(default_factory=list)  # rising, of the donors that have any
    constant_depths: list[str] = field(default_factory=list)  # first layers that were left out


def collect_details(
    loaded: LoadedStudy,
    embedded: Embeddings,
    lookalikes: Lookalikes | None,
    measured: MeasuredDetails,
) -> DiagnosisDetails:
    """Turns the arrays that were kept while measuring into tables with names, and a map."""
    cells = loaded.cells
    question = loaded.question
    details = DiagnosisDetails(
        refitted_head=_tabulate_refitted_head(cells, question, measured.refitted_head),
        genes=_describe_genes(loaded, embedded, measured.genes),
        gaps=measured.gaps,
        cell_map=_map_cells(loaded, embedded.depths[embedded.z], measured.excess_errors),
        constant_depths=embedded.constant_depths,
    )
    if not lookalikes:
        return replace(details, by_cell=_tabulate_cells(cells, question, measured))

    # Any good model puts doublets and mislabelled cells among other types, so they are marked.
    is_doublet, is_mislabelled = _mark_odd_cells(loaded, lookalikes)
    marks = {"looks_like_doublet": is_doublet, "looks_mislabelled": is_mislabelled}

    pair_donors = cells.donors[lookalikes.rows[:, 0]]
    _, pairs_by_donor = np.unique(pair_donors, return_counts=True)
    return replace(
        details,
        by_cell=_tabulate_cells(cells, question, measured, marks),
        pairs=_tabulate_pairs(cells, question, lookalikes),
        odd_share=_measure_odd_share(is_doublet | is_mislabelled, measured.neighbours, question),
        doublet_problem=lookalikes.doublet_problem,
        pairs_by_donor=sorted(pairs_by_donor.tolist()),
    )


def _mark_odd_cells(loaded: LoadedStudy, lookalikes: Lookalikes) -> tuple[Array, Array]:
    """Marks, by row of the data, the likely doublets and the other cells that look mislabelled."""
    cells = loaded.cells
    question = loaded.question

    is_doublet = np.zeros(len(cells), bool)
    is_doublet[question.sample.rows] = lookalikes.is_doublet

    components = None
    if cells.has_rna:
        components = get_components(cells.rna, question.layout, loaded.runner)
    is_mislabelled = np.zeros(len(cells), bool)
    is_mislabelled[question.sample.rows] = loaded.runner.run(
        "Checking the labels", mark_mislabelled, cells, question, components
    )
    return is_doublet, is_mislabelled & ~is_doublet


def _measure_odd_share(is_odd: Array, neighbours: Neighbours, question: Question) -> float:
    """Gives the share of the links between the two groups in which either cell is odd."""
    is_tested = np.isin(np.arange(len(is_odd)), question.sample_test_rows)
    is_odd = is_odd & is_tested

    links_groups = neighbours.mark_different(question.groups)
    has_odd_cell = is_odd[neighbours.nearest] | is_odd[neighbours.rows, None]
    return float((links_groups & has_odd_cell).sum() / max(links_groups.sum(), 1))


def _tabulate_cells(
    cells: Cells,
    question: Question,
    measured: MeasuredDetails,
    marks: dict[str, Array] | None = None,
) -> Columns:
    """Lists the test cells in the order of the data.

    A study with look-alikes gives its `marks` of odd cells, and each cell is then listed with its
    group. In any other study it is listed with its label.
    """
    neighbours = measured.neighbours
    cell_types = question.groups if question.group_names else question.labels
    mixing = np.full(len(cells), np.nan)
    mixing[neighbours.rows] = neighbours.compute_mixing(cell_types)

    if marks:
        rows = np.sort(question.sample_test_rows)
        type_names = np.array(question.group_names)[question.groups]
    else:
        rows = np.sort(neighbours.rows)
        type_names = question.row_labels

    columns = {"cell": cells.ids, "group": type_names, "mixing": mixing}
    if marks:
        columns |= marks
    columns["lost"] = measured.excess_errors
    return {name: column[rows].tolist() for name, column in columns.items()}


def _tabulate_pairs(cells: Cells, question: Question, lookalikes: Lookalikes) -> Columns:
    """Lists the look-alike pairs of each pair set."""
    by_set = [
        lookalikes.select_pairs(selection.mark_cells(cells))
        for selection in question.pair_sets.values()
    ]
    pair_counts = [len(in_set.rows) for in_set in by_set]
    first, second = np.concatenate([in_set.rows for in_set in by_set]).T

    columns = {
        "pair_set": np.repeat(list(question.pair_sets), pair_counts),
        "first": cells.ids[first],
        "second": cells.ids[second],
        "first_label": cells.labels[first],
        "second_label": cells.labels[second],
        "donor": cells.donors[first],
        "looks_like_doublet": np.concatenate([in_set.has_doublet for in_set in by_set]),
    }
    return {name: column.tolist() for name, column in columns.items()}


def _tabulate_refitted_head(cells: Cells, question: Question, predictions: Array) -> Columns:
    """Lists what our regressions predict from z for each test cell, on the measured scale."""
    offsets = question.targets.offsets[question.target_columns]
    on_measured_scale = predictions[question.sample.test] + offsets
    by_target = dict(zip(question.target_names, on_measured_scale.T.tolist(), strict=True))
    return {"cell": cells.ids[question.sample_test_rows].tolist()} | by_target


def _describe_genes(
    loaded: LoadedStudy, embedded: Embeddings, lost_genes: list[LostGenes]
) -> list[Gene]:
    """Lists the lost genes of every target that has an answer, by pair set and then by target."""
    if not lost_genes:
        return []
    cells = loaded.cells
    question = loaded.question

    genes = []
    for pair_set, selection in question.pair_sets.items():
        is_counted = selection.mark_cells(cells)
        rows = question.sample_test_rows[is_counted[question.sample_test_rows]]
        facts = loaded.runner.run(
            "Describing the genes",
            collect_gene_facts,
            cells.rna,
            embedded.tokens,
            question.groups,
            rows,
        )

        answered = [
            question.target_names[position]
            for position in question.list_answerable_targets(is_counted)
        ]
        in_set = [lost for lost in lost_genes if lost.pair_set == pair_set]
        with_answer = [lost for lost in in_set if lost.target in answered]
        for lost in sorted(with_answer, key=lambda lost: answered.index(lost.target)):
            genes += _describe_target_genes(loaded, lost, facts)
    return genes


def _describe_target_genes(loaded: LoadedStudy, lost: LostGenes, facts: GeneFacts) -> list[Gene]:
    """Makes a row for each gene that z has lost of one target, the strongest first."""
    group_names = loaded.question.group_names
    vocabulary = loaded.model.vocabulary

    genes = []
    for rank, column in enumerate(lost.columns.tolist()):
        higher_in = ""
        if group_names:
            higher_in = group_names[facts.higher_in[column]]

        in_vocabulary = None
        share_among_tokens = math.nan
        if vocabulary is not None:
            in_vocabulary = bool(vocabulary[column])
            share_among_tokens = float(facts.share_among_tokens[column])

        gene = Gene(
            pair_set=lost.pair_set,
            protein=lost.target,
            gene=lost.names[rank],
            higher_in=higher_in,
            evidence=float(lost.evidence[rank]),
            false_discovery_rate=float(lost.q_values[rank]),
            in_vocabulary=in_vocabulary,
            share_among_tokens=share_among_tokens,
        )
        genes.append(gene)
    return genes


def _map_cells(loaded: LoadedStudy, z: Array, excess_errors: Array) -> CellMap | None:
    """Puts cells on the user's UMAP if there is one, and else on z's first two components.

    There is no map of very few cells, nor without RNA to hold z against.
    """
    cells = loaded.cells
    scored_rows = cells.sort_by_id(np.flatnonzero(np.isfinite(excess_errors)))
    rows = subsample(scored_rows, MOST_CELLS_ON_A_MAP)
    if len(rows) < 2 * SMOOTHING_NEIGHBOURS or not cells.has_rna:
        return None

    umap = loaded.model.inputs.source.read_umap(cells.ids)
    is_umap = bool(len(umap) and np.isfinite(umap[rows]).all())
    coordinates = umap[rows] if is_umap else _project_on_a_plane(z[rows])

    positions = np.arange(len(rows))
    nearest = find_nearest(
        Features.from_raw(coordinates), positions, positions, SMOOTHING_NEIGHBOURS, by_cosine=False
    )
    smoothed_errors = excess_errors[rows][nearest].mean(axis=1)
    return CellMap(is_umap, coordinates, smoothed_errors)


def _project_on_a_plane(embedding: Array) -> Array:
    """Gives the first two principal components. An embedding of one column gets 0 as its second."""
    values = np.asarray(embedding, np.float32)
    components = values @ find_principal_axes(values, MAP_DIMENSIONS)
    with_zero_column = np.pad(components, ((0, 0), (0, 1)))
    return with_zero_column[:, :MAP_DIMENSIONS]
