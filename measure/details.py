"""What a diagnosis says of single cells, pairs and genes, beside its figures."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..probes.arrays import Array, Features, subsample
from ..probes.feature_maps import find_principal_axes
from ..probes.neighbours import find_nearest
from ..reading.cells import Cells
from .genes import FoundGenes, collect_gene_facts
from .levels import Embeddings, get_components
from .measuring import Details
from .neighbours.search import Neighbours
from .pairs import Lookalikes, mark_mislabelled
from .pipeline import LoadedStudy
from .question.question import Question
from .regression.targets import Gaps

Columns = dict[str, list[Any]]  # a table, by the names of its columns

CELLS_ON_A_MAP = 6000
SMOOTHED_OVER = 25  # cells; one alone is mostly noise


class Gene(NamedTuple):
    """A gene that tells something of a protein which the embedding does not. The last two need tokens."""

    pair_set: str
    protein: str
    gene: str
    higher_in: str
    evidence: float
    false_discovery_rate: float
    in_vocabulary: bool | None
    share_among_tokens: float


@dataclass(frozen=True)
class CellMap:
    """Some cells' places in a plane, and the share of the variation that is lost around each."""

    is_umap: bool
    places: Array
    lost: Array


@dataclass(frozen=True, kw_only=True)
class DiagnosisDetails:
    by_cell: Columns = field(default_factory=dict)  # cells.csv
    pairs: Columns = field(default_factory=dict)  # budget_pairs.csv
    refitted_head: Columns = field(default_factory=dict)  # for each target
    genes: list[Gene] = field(default_factory=list)
    gaps: list[Gaps] = field(default_factory=list)
    cell_map: CellMap | None = None
    odd_share: float = (
        0  # of the confusion, in which either cell looks like a doublet or mislabelled
    )
    doublet_problem: str | None = None
    pairs_by_donor: list[int] = field(default_factory=list)  # rising, of the donors that have any
    constant_depths: list[str] = field(default_factory=list)


def collect_details(
    loaded: LoadedStudy, embedded: Embeddings, lookalikes: Lookalikes | None, details: Details
) -> DiagnosisDetails:
    cells, question = loaded.cells, loaded.question
    particulars = DiagnosisDetails(
        refitted_head=_tabulate_refitted_head(cells, question, details.refitted_head),
        genes=_describe_genes(loaded, embedded, details.genes),
        gaps=details.gaps,
        cell_map=_map_cells(loaded, embedded.depths[embedded.z], details.lost),
        constant_depths=embedded.constant_depths,
    )
    if not lookalikes:
        return replace(particulars, by_cell=_tabulate_cells(cells, question, details))

    # Any good model puts doublets and mislabelled cells among other types, so they are marked.
    components = (
        get_components(cells.rna, question.layout, loaded.runner) if cells.has_rna else None
    )
    is_doublet, is_mislabelled = np.zeros((2, len(cells)), bool)
    is_doublet[question.sample.rows] = lookalikes.is_doublet
    is_mislabelled[question.sample.rows] = loaded.runner.run(
        "Checking the labels", mark_mislabelled, cells, question, components
    )
    is_mislabelled &= ~is_doublet
    marks = {"looks_like_doublet": is_doublet, "looks_mislabelled": is_mislabelled}

    _, pairs_by_donor = np.unique(cells.donors[lookalikes.rows[:, 0]], return_counts=True)
    return replace(
        particulars,
        by_cell=_tabulate_cells(cells, question, details, marks),
        pairs=_tabulate_pairs(cells, question, lookalikes),
        odd_share=_measure_odd_share(is_doublet | is_mislabelled, details.neighbours, question),
        doublet_problem=lookalikes.doublet_problem,
        pairs_by_donor=sorted(pairs_by_donor.tolist()),
    )


def _tabulate_cells(
    cells: Cells, question: Question, details: Details, marks: dict[str, Array] | None = None
) -> Columns:
    """Lists the test cells in the order of the data. Those that have `marks` are listed by group, and not by label."""
    neighbours = details.neighbours
    mixing = np.full(len(cells), np.nan)
    mixing[neighbours.rows] = neighbours.mixing(
        question.groups if question.group_names else question.labels
    )

    rows, group = np.sort(neighbours.rows), question.label_of_row
    if marks:
        rows, group = np.sort(question.tested), np.array(question.group_names)[question.groups]
    columns = {
        "cell": cells.ids,
        "group": group,
        "mixing": mixing,
        **(marks or {}),
        "lost": details.lost,
    }
    return {name: column[rows].tolist() for name, column in columns.items()}


def _tabulate_pairs(cells: Cells, question: Question, lookalikes: Lookalikes) -> Columns:
    by_set = [lookalikes.among(selection.mask(cells)) for selection in question.pair_sets.values()]
    first, second = np.concatenate([in_set.rows for in_set in by_set]).T
    columns = {
        "pair_set": np.repeat(list(question.pair_sets), [len(in_set.rows) for in_set in by_set]),
        "first": cells.ids[first],
        "second": cells.ids[second],
        "first_label": cells.labels[first],
        "second_label": cells.labels[second],
        "donor": cells.donors[first],
        "looks_like_doublet": np.concatenate([in_set.has_doublet for in_set in by_set]),
    }
    return {name: column.tolist() for name, column in columns.items()}


def _tabulate_refitted_head(cells: Cells, question: Question, predictions: Array) -> Columns:
    on_measured_scale = (
        predictions[question.sample.test] + question.targets.offsets[question.columns]
    )
    by_target = dict(zip(question.names, on_measured_scale.T.tolist(), strict=True))
    return {"cell": cells.ids[question.tested].tolist()} | by_target


def _measure_odd_share(is_odd: Array, neighbours: Neighbours, question: Question) -> float:
    """Of the cells' neighbours that are of the other group: in how many cases either cell is odd."""
    is_odd = is_odd & np.isin(np.arange(len(is_odd)), question.tested)
    are_other = neighbours.are_other(question.groups)
    has_odd_cell = is_odd[neighbours.nearest] | is_odd[neighbours.rows, None]
    return float((are_other & has_odd_cell).sum() / max(are_other.sum(), 1))


def _describe_genes(
    loaded: LoadedStudy, embedded: Embeddings, found_genes: list[FoundGenes]
) -> list[Gene]:
    cells, question, vocabulary = loaded.cells, loaded.question, loaded.model.vocabulary
    genes = []
    for pair_set, selection in question.pair_sets.items() if found_genes else ():
        rows = question.tested[selection.mask(cells)[question.tested]]
        facts = loaded.runner.run(
            "Describing the genes",
            collect_gene_facts,
            cells.rna,
            embedded.tokens,
            question.groups,
            rows,
        )
        answered = [question.names[place] for place in question.answered(selection.mask(cells))]
        in_set = [
            found
            for found in found_genes
            if found.pair_set == pair_set and found.target in answered
        ]
        for found in sorted(in_set, key=lambda found: answered.index(found.target)):
            for number, column in enumerate(found.columns.tolist()):
                gene = Gene(
                    pair_set=pair_set,
                    protein=found.target,
                    gene=found.names[number],
                    higher_in=question.group_names[facts.higher_in[column]]
                    if question.group_names
                    else "",
                    evidence=float(found.evidence[number]),
                    false_discovery_rate=float(found.rates[number]),
                    in_vocabulary=None if vocabulary is None else bool(vocabulary[column]),
                    share_among_tokens=math.nan
                    if vocabulary is None
                    else float(facts.share_among_tokens[column]),
                )
                genes.append(gene)
    return genes


def _map_cells(loaded: LoadedStudy, z: Array, lost: Array) -> CellMap | None:
    """Places the cells on the user's UMAP if there is one, and else on the embedding's first two components."""
    cells = loaded.cells
    rows = subsample(cells.by_id(np.flatnonzero(np.isfinite(lost))), CELLS_ON_A_MAP)
    if len(rows) < 2 * SMOOTHED_OVER or not cells.has_rna:
        return None

    umap = loaded.model.inputs.source.read_umap(cells.ids)
    is_umap = bool(len(umap) and np.isfinite(umap[rows]).all())
    if is_umap:
        places = umap[rows]
    else:
        values = np.asarray(z[rows], np.float32)
        places = np.pad(values @ find_principal_axes(values, 2), ((0, 0), (0, 1)))[
            :, :2
        ]  # z may have one column

    every = np.arange(len(rows))
    around = find_nearest(Features.raw(places), every, every, SMOOTHED_OVER, by_cosine=False)
    return CellMap(is_umap, places, lost[rows][around].mean(1))
