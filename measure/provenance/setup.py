"""Records what was studied, so that a report can be written without the cells or the model.

The `Setup` has the study's sizes and names, every choice that was made for the user in words, the
warnings about the data, and the versions and digests that say where a result comes from.

A depth is a layer of the model, and z is the last. A head predicts proteins from z. A pair set is a
named subset of the cells, in which look-alike pairs are sought: cells of the study's two groups
that are neighbours in the embedding.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from ... import __version__
from ...engine.fingerprints import digest
from ...reading.cells import Rna
from ...reading.target_kinds import TargetKind
from ...study.schema import ALL, DEFAULT_NAME, LABEL, Split, Study
from ..pairs import NEAREST_SHARE
from ..pipeline import LoadedStudy
from ..question.question import Question
from ..unjudged import UnjudgedColumn
from .cautions import describe_cells_in_use, list_data_cautions
from .identity import identify_cells

REPORTED_LIBRARIES = ("numpy", "scikit-learn", "torch", "transformers")

# The name of a stored embedding that is PCA or the like, or an integration of one, as "X_harmony".
DERIVED_EMBEDDING_NAME = re.compile(
    r"pca|harmony|combat|diffmap|scanorama|lsi|(?<![a-z])ica|nmf|mde|phate|bbknn|mnn", re.IGNORECASE
)

# What vendors and pipelines add to an antibody's name.
VENDOR_AFFIX = re.compile(
    r"[-_.: ]+(total-?seq[-_ ]?[a-d]?|[acgt]{8,})$"  # "CD4_TotalSeqB", or a barcode
    r"|^(adt|ab|prot)[-_:]"  # "adt_CD4"
    r"|[-_:](adt|ab)$"  # "CD4-AB"
    r"|[:|].*",  # "CD4:SK3"
    re.IGNORECASE,
)
CD_NUMBER = re.compile(r"cd(\d+[a-z]*)([-._]\d)?", re.IGNORECASE)  # with any clone number after it


@dataclass(frozen=True)
class Setup:
    """All that a report says of a study, other than its figures and verdicts."""

    # The study.
    name: str
    method: str  # "calibrated" or "published"
    seed: int
    groups: list[str]  # two names, or none if the study asks about all of its cells
    pair_set_titles: dict[str, str]  # by the pair set's name
    question: dict[str, Any]  # the study's keys that must agree for two results to be compared

    # The model.
    model: str
    depths: list[str]  # from shallow to deep
    has_head: bool  # the model has a head, or the study gives its predictions
    is_derived: bool  # it is PCA or an integration of that, so it has no layers and is not trained
    has_tokens: bool  # we tokenise the cells for it

    # The cells.
    columns: dict[str, str]  # their names in the data, by "label", "donor", "batch" and "condition"
    cell_count: int  # the test cells that are asked about
    regression_cell_count: int  # how many of those the regressions are scored on
    label_sizes: dict[str, int]
    donor_count: int
    donors_with_each_group: int
    has_rna: bool
    has_umis: bool  # the RNA counts single molecules, so it can be split into halves
    is_across_batches: bool  # a cell is predicted from its neighbours in other batches
    is_subsampled: bool
    holds_out_half: bool  # a model trains on half of the cells' proteins, so the rest are tested

    # The targets, which are what is predicted from the embedding.
    kind: TargetKind
    targets: list[str]  # all that are asked about
    proteins: list[str]  # those that get an answer of their own; ALL is all of them pooled
    missing_cells: dict[str, int]  # for each named protein, the cells in which it is not measured
    display_names: dict[str, str]

    # Where the result comes from.
    cell_digests: dict[str, str]
    provenance: dict[str, Any]  # versions, digests of the data and the model, and the choices
    cautions: list[str]

    @property
    def title(self) -> str:
        """What heads the report: the study's name or, if the user gave none, the model's."""
        return self.model if self.name == DEFAULT_NAME else self.name

    @property
    def pair_sets(self) -> list[str]:
        return list(self.pair_set_titles)

    @property
    def z(self) -> str:
        """The name of the last depth, which is the final embedding."""
        return self.depths[-1]

    @property
    def choices(self) -> dict[str, str]:
        """Each choice that was made for the user, in words, by its topic."""
        return self.provenance["choices"]


def describe_setup(
    loaded: LoadedStudy, depths: list[str], unjudged: Sequence[UnjudgedColumn] = ()
) -> Setup:
    """Gathers the setup of a study whose model has these `depths`.

    The `unjudged` columns, which the user named but which got no figure, add to its cautions.
    """
    study = loaded.study
    cells = loaded.cells
    model = loaded.model
    question = loaded.question

    provenance = _record_provenance(loaded, depths)
    test_rows = question.layout.test_rows
    compares_batch_mixing = "batch_mixing" not in question.uncompared_figures
    pair_set_titles = {
        name: _make_pair_set_title(pair_set.exclude) for name, pair_set in study.pair_sets.items()
    }
    return Setup(
        name=study.name,
        method=study.method,
        seed=study.seed,
        groups=list(study.groups),
        pair_set_titles=pair_set_titles,
        question=study.describe_question(),
        model=model.name_depth(depths[-1]) if model.is_stored else model.title,
        depths=depths,
        has_head=loaded.checks.has_head(model),
        is_derived=_is_derived(loaded, depths[-1]),
        has_tokens=model.vocabulary is not None,
        columns=cells.columns,
        cell_count=int((question.groups[test_rows] >= 0).sum()),
        regression_cell_count=len(question.sample_test_rows),
        label_sizes=count_label_sizes(question),
        donor_count=len(np.unique(question.layout.donors[test_rows])),
        donors_with_each_group=len(question.donors_with_each_group),
        has_rna=cells.has_rna,
        has_umis=cells.rna.has_umis,
        is_across_batches=bool(cells.columns["batch"]) and compares_batch_mixing,
        is_subsampled=question.is_subsampled,
        holds_out_half=question.holds_out_half,
        kind=question.kind,
        targets=question.target_names,
        proteins=study.reported_targets,
        missing_cells=dict(zip(study.proteins, _count_missing_cells(loaded), strict=True)),
        display_names=_name_targets_for_display(study, question),
        cell_digests=identify_cells(cells, question),
        provenance=provenance,
        cautions=_warn_of_seeds(study) + list_data_cautions(cells, question, list(unjudged)),
    )


def _record_provenance(loaded: LoadedStudy, depths: list[str]) -> dict[str, Any]:
    cells = loaded.cells
    model = loaded.model

    versions = {"python": sys.version.split()[0], "cellclaims": __version__}
    for library in REPORTED_LIBRARIES:
        versions[library] = version(library)

    return {
        "versions": versions,
        "data": digest([cells.ids, cells.labels, cells.donors, cells.targets, cells.rna]),
        "model": digest(model.inputs.files) if model.paths else None,
        "precision": model.choose_precision().format,
        "choices": list_choices(loaded, depths),
    }


def _is_derived(loaded: LoadedStudy, z: str) -> bool:
    """Says whether the model is our PCA, or is stored under a name like "X_pca" or "X_harmony"."""
    if loaded.study.model.get("kind") == "pca":
        return True
    model = loaded.model
    return model.is_stored and DERIVED_EMBEDDING_NAME.search(model.name_depth(z)) is not None


def _make_pair_set_title(excluded_labels: list[str]) -> str:
    if excluded_labels:
        return f"Without {', '.join(excluded_labels)}"
    return "All labels"


def _warn_of_seeds(study: Study) -> list[str]:
    """Says which results use all of a model's seeds, if it was trained with several."""
    seed_count = len(study.split_seeds())
    if seed_count == 1:
        return []
    return [
        f"The model has {seed_count} seeds. The gate uses their mean and allows for their spread, "
        "as do claims on a figure of the final embedding. The rest of this report is of the "
        "first seed alone."
    ]


def count_label_sizes(question: Question) -> dict[str, int]:
    """Counts the test cells that are asked about by their label. An empty label is left out."""
    test_rows = question.layout.test_rows
    labels = question.labels[test_rows[question.groups[test_rows] >= 0]]
    sizes = np.bincount(labels[labels >= 0], minlength=len(question.label_names))
    named_sizes = zip(question.label_names, sizes.tolist(), strict=True)
    return {name: size for name, size in named_sizes if size}


def _count_missing_cells(loaded: LoadedStudy) -> list[int]:
    """Counts, for each protein that the study names, the cells in which it is not measured."""
    if not loaded.study.proteins:
        return []
    values = loaded.question.get_target_values(loaded.cells.splits.order)
    return np.isnan(values).sum(axis=0).tolist()


def list_choices(loaded: LoadedStudy, depths: list[str]) -> dict[str, str]:
    """Says in words how the study was read and what was chosen for it, by topic."""
    study = loaded.study
    cells = loaded.cells
    model = loaded.model
    question = loaded.question

    file_name = study.data.path.replace("\\", "/").rstrip("/").rsplit("/")[-1]
    choices = {
        "Data": file_name,
        "Cells": describe_cells_in_use(cells, question),
        "RNA": _describe_rna(cells.rna),
    }
    choices |= cells.choices
    if question.kind.is_measured and question.has_named_targets:
        choices["Proteins"] = _describe_proteins(loaded)
    if study.has_pairs:
        choices["Groups"] = _describe_groups(study)
    choices["Selections"] = _describe_pair_sets(study)
    choices["Split"] = _describe_split(study.split, question)

    choices["Model"] = f"{model.title}; depths {', '.join(depths)}"
    choices |= model.describe_files(model.paths)
    choices |= model.describe_run(question.folds[0])
    if study.has_pairs or loaded.checks.has_head(model):
        choices["Head"] = _describe_head(loaded)

    if study.has_pairs:
        choices["Pairs"] = _describe_lookalikes(study)
    choices["Method"] = f"{study.method}; seed {study.seed}"
    return choices


def _describe_rna(rna: Rna) -> str:
    if rna.is_empty:
        return "none"
    return f"{rna.counts.width:,} genes from {rna.matrix_name}; {rna.saved_as}"


def _describe_proteins(loaded: LoadedStudy) -> str:
    """Says which antibody of the panel each named protein was taken to be."""
    question = loaded.question
    missing_counts = _count_missing_cells(loaded)
    proteins = zip(loaded.study.proteins, question.target_columns, missing_counts, strict=False)

    descriptions = []
    for name, column, missing_count in proteins:
        description = f"{name} is {question.targets.names[column]}"
        if missing_count:
            description += f" (not measured in {missing_count:,} cells)"
        descriptions.append(description)
    return "; ".join(descriptions)


def _describe_groups(study: Study) -> str:
    return "; ".join(f"{name} is {', '.join(labels)}" for name, labels in study.groups.items())


def _describe_pair_sets(study: Study) -> str:
    descriptions = []
    for name, pair_set in study.pair_sets.items():
        if pair_set.exclude:
            descriptions.append(f"{name} excludes {', '.join(pair_set.exclude)}")
        else:
            descriptions.append(name)
    return "; ".join(descriptions)


def _describe_split(split: Split, question: Question) -> str:
    """Says which cells are held out for testing, and which for validation."""
    fold_column = split.leave_out or "label"
    if split.column:
        held_out = f"test is {split.column} {', '.join(split.test)}"
    elif question.holds_out_half:
        held_out = (
            "a single split, as the model learns from proteins: half of the cells of each "
            f"{fold_column} is tested"
        )
    else:
        held_out = f"{len(question.folds)} folds, by {fold_column}"

    if split.validation:
        validation = f"{split.validation_column or split.column} {', '.join(split.validation)}"
    else:
        validation = "a fifth of the rest"
    return f"{held_out}; validation is {validation}"


def _describe_head(loaded: LoadedStudy) -> str:
    source = loaded.study.head.predictions
    if source:
        return f"yours, from {source}, read as {loaded.checks.head_scale}"
    if loaded.checks.has_head(loaded.model):
        return "the model's own"
    return "not given; a claim that asks for one gets a small network that we train"


def _describe_lookalikes(study: Study) -> str:
    """Says in which embedding, and how near, two cells must be to make a look-alike pair."""
    pairs = study.pairs
    if pairs.explicit_neighbours:
        nearness = f"the nearest {pairs.neighbours}"
    else:
        nearness = (
            f"the nearest {NEAREST_SHARE:.1%} of the cells for the losses (twice that if too "
            f"few), and the nearest {pairs.neighbours} for the read-outs"
        )
    return f"neighbours in {pairs.embedding or 'z'}: {nearness}"


def _name_targets_for_display(study: Study, question: Question) -> dict[str, str]:
    """Gives the name that reports show for each target, and for all of them pooled."""
    chosen_names = study.display_names
    if not chosen_names and study.target == LABEL:
        chosen_names = {LABEL: "Labels"}
    return {ALL: f"All {question.kind.plural}"} | make_display_names(
        question.target_names, chosen_names
    )


def make_display_names(proteins: list[str], chosen_names: dict[str, str]) -> dict[str, str]:
    """Gives each protein a tidy name, as "CD56" for "cd56.2", unless the user has chosen one.

    Proteins whose tidy names would be the same keep their own.
    """
    candidates = [chosen_names.get(protein) or _tidy_name(protein) for protein in proteins]

    display_names = {}
    for protein, candidate in zip(proteins, candidates, strict=True):
        if protein in chosen_names or candidates.count(candidate) == 1:
            display_names[protein] = candidate
        else:
            display_names[protein] = protein
    return display_names


def _tidy_name(protein: str) -> str:
    """Takes the vendor's additions and any clone number off an antibody's name."""
    bare_name = VENDOR_AFFIX.sub("", protein) or protein
    match = CD_NUMBER.fullmatch(bare_name)
    if match:
        return f"CD{match[1]}"
    return bare_name.replace("_", " ")
