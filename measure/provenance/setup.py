"""What was studied: every choice that was made for the user, and where a result comes from."""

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
from ...study.schema import ALL, LABEL, Split, Study
from ..pairs import NEAREST_SHARE
from ..pipeline import LoadedStudy
from ..question.question import Question
from ..unjudged import UnjudgedColumn
from .cautions import describe_cells_in_use, list_data_cautions
from .identity import identify_cells


@dataclass(frozen=True)
class Setup:
    """`given_head` is whether the study has the model's own predictions. `provenance` includes the `choices`."""

    name: str
    model: str
    given_head: bool
    columns: dict[str, str]  # their names in the data, by "label", "donor", "batch" and "condition"
    label_sizes: dict[str, int]
    cells: int  # that are asked about
    cells_read: int  # of those, by the readers
    targets: list[str]
    missing_cells: dict[str, int]  # by named protein, those in which it is not measured
    groups: list[str]
    proteins: list[str]
    display_names: dict[str, str]
    pair_set_titles: dict[str, str]
    has_rna: bool
    has_counts: bool  # whole ones, which can be split
    depths: list[str]
    is_derived: bool  # PCA, or an integration of it: it has no layers, and is not trained
    has_tokens: bool  # we tokenise the cells
    donors: int
    donors_with_each_group: int
    is_across_batches: bool  # a cell's voters are of other batches
    is_subsampled: bool
    splits_counts: bool
    kind: TargetKind
    method: str
    seed: int
    question: dict[str, Any]
    cell_digests: dict[str, str]
    provenance: dict[str, Any]
    cautions: list[str]  # about the cells

    @property
    def pair_sets(self) -> list[str]:
        return list(self.pair_set_titles)

    @property
    def z(self) -> str:
        return self.depths[-1]

    @property
    def choices(self) -> dict[str, str]:
        return self.provenance["choices"]


DERIVED = re.compile(
    r"pca|harmony|combat|diffmap|scanorama|lsi|(?<![a-z])ica|nmf|mde|phate|bbknn|mnn", re.IGNORECASE
)
LIBRARIES = ("numpy", "scikit-learn", "torch", "transformers")


def describe_setup(
    loaded: LoadedStudy, depths: list[str], unjudged: Sequence[UnjudgedColumn] = ()
) -> Setup:
    study, cells, model, question = loaded.study, loaded.cells, loaded.model, loaded.question
    versions = {"python": sys.version.split()[0], "cellclaims": __version__}
    provenance = {
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "data": digest([cells.ids, cells.labels, cells.donors, cells.targets, cells.rna]),
        "model": digest(model.inputs.files) if model.paths else None,
        "precision": model.choose_precision().format,
        "choices": list_choices(loaded, depths),
    }
    given_names = study.display_names or ({LABEL: "Labels"} if study.target == LABEL else {})
    return Setup(
        name=study.name,
        model=model.name_depth(depths[-1]) if model.is_stored else model.title,
        given_head=loaded.checks.has_head(model),
        columns=cells.columns,
        label_sizes=count_label_sizes(question),
        cells=int((question.groups[question.layout.tested] >= 0).sum()),
        cells_read=len(question.tested),
        targets=question.names,
        missing_cells=dict(zip(study.proteins, count_missing_cells(loaded), strict=True)),
        groups=list(study.groups),
        proteins=study.asked_about,
        display_names={ALL: f"All {question.kind.plural}"}
        | make_display_names(question.names, given_names),
        pair_set_titles={
            name: _title(pair_set.exclude) for name, pair_set in study.pair_sets.items()
        },
        has_rna=cells.has_rna,
        has_counts=cells.rna.has_umis,
        depths=depths,
        is_derived=study.model.get("kind") == "pca"
        or bool(model.is_stored and DERIVED.search(model.name_depth(depths[-1]))),
        donors=len(np.unique(question.layout.donors[question.layout.tested])),
        donors_with_each_group=len(question.donors_with_each_group),
        is_across_batches=bool(cells.columns["batch"])
        and "batch_mixing" not in question.uncompared,
        is_subsampled=question.is_subsampled,
        splits_counts=question.splits_counts,
        has_tokens=model.vocabulary is not None,
        kind=loaded.question.kind,
        method=study.method,
        seed=study.seed,
        question=study.question(),
        cell_digests=identify_cells(cells, question),
        provenance=provenance,
        cautions=_tell_seeds(study) + list_data_cautions(cells, question, list(unjudged)),
    )


def _title(excluded: list[str]) -> str:
    return f"Without {', '.join(excluded)}" if excluded else "All labels"


def _tell_seeds(study: Study) -> list[str]:
    seeds = len(study.split_seeds())
    if seeds == 1:
        return []
    return [
        f"The model has {seeds} seeds. The gate, and claims on its figures at z, take their mean and allow for their "
        "spread. The shares, the tables and the three rules are of the first seed."
    ]


def list_choices(loaded: LoadedStudy, depths: list[str]) -> dict[str, str]:
    study, cells, model, question = loaded.study, loaded.cells, loaded.model, loaded.question
    pair_sets = [
        f"{name} excludes {', '.join(pair_set.exclude)}" if pair_set.exclude else name
        for name, pair_set in study.pair_sets.items()
    ]
    neighbours = f"the nearest {NEAREST_SHARE:.1%} for the shares (twice that if too few)"
    neighbours += f", and {study.pairs.neighbours} for the claims"
    if study.pairs.given_neighbours:
        neighbours = f"the nearest {study.pairs.neighbours}"
    head = "not given; a claim that asks for one gets a small network that we train"
    if study.head.predictions:
        head = f"yours, from {study.head.predictions}, read as {loaded.checks.head_scale}"
    elif loaded.checks.has_head(model):
        head = "the model's own"
    found = {
        "Data": study.data.path.replace("\\", "/").rstrip("/").rsplit("/")[-1],
        "Cells": describe_cells_in_use(cells, question),
        "RNA": _rna(cells.rna),
        **cells.choices,
        **(
            {"Proteins": _proteins(loaded)}
            if question.kind.is_measured and question.are_named
            else {}
        ),
        "Groups": "; ".join(
            f"{name} is {', '.join(labels)}" for name, labels in study.groups.items()
        ),
        "Selections": "; ".join(pair_sets),
        "Split": _split(study.split, question),
        "Model": f"{model.title}; depths {', '.join(depths)}",
        **model.choices(model.paths),
        **model.describe_run(question.folds[0]),
        "Head": head,
        "Pairs": f"neighbours in {study.pairs.embedding or 'z'}: {neighbours}",
        "Method": f"{study.method}; seed {study.seed}",
    }
    if not study.has_pairs:
        del found["Groups"], found["Pairs"]
        if not study.head.predictions:
            del found["Head"]
    return found


def count_label_sizes(question: Question) -> dict[str, int]:
    """Among the cells that are asked about."""
    rows = question.layout.tested
    labels = question.labels[rows[question.groups[rows] >= 0]]
    sizes = np.bincount(labels[labels >= 0], minlength=len(question.label_names))
    return {
        name: size for name, size in zip(question.label_names, sizes.tolist(), strict=True) if size
    }


def _rna(rna: Rna) -> str:
    if rna.is_empty:
        return "none"
    return f"{rna.counts.width:,} genes from {rna.place}; {rna.saved_as}"


def _proteins(loaded: LoadedStudy) -> str:
    question, found = loaded.question, []
    for name, column, missing in zip(
        loaded.study.proteins, question.columns, count_missing_cells(loaded), strict=False
    ):
        lacking = f" (not measured in {missing:,} cells)" if missing else ""
        found.append(f"{name} is {question.targets.names[column]}{lacking}")
    return "; ".join(found)


def count_missing_cells(loaded: LoadedStudy) -> list[int]:
    """For each of the study's proteins, in how many cells it is not measured."""
    if not loaded.study.proteins:
        return []
    return np.isnan(loaded.question.values(loaded.cells.splits.order)).sum(0).tolist()


def _split(split: Split, question: Question) -> str:
    held_out, validation = (
        f"{len(question.folds)} folds, by {split.leave_out or 'label'}",
        "a fifth of the rest",
    )
    if question.splits_counts:
        held_out = f"one, as the model learns from proteins: every other fold by {split.leave_out or 'label'} is tested"
    if split.column:
        held_out = f"test is {split.column} {', '.join(split.test)}"
    if split.validation:
        validation = f"{split.validation_column or split.column} {', '.join(split.validation)}"
    return f"{held_out}; validation is {validation}"


VENDOR = re.compile(
    r"[-_.: ]+(total-?seq[-_ ]?[a-d]?|[acgt]{8,})$|^(adt|ab|prot)[-_:]|[-_:](adt|ab)$|[:|].*",
    re.IGNORECASE,
)


CD_NUMBER = re.compile(r"cd(\d+[a-z]*)([-._]\d)?", re.IGNORECASE)


def make_display_names(proteins: list[str], given: dict[str, str]) -> dict[str, str]:
    """Without vendor and clone number, `cd56.2` as CD56, where that confuses no two of them."""

    def plain(name: str) -> str:
        bare = VENDOR.sub("", name) or name
        return f"CD{found[1]}" if (found := CD_NUMBER.fullmatch(bare)) else bare.replace("_", " ")

    names = [given.get(name) or plain(name) for name in proteins]
    return {
        protein: name if protein in given or names.count(name) == 1 else protein
        for protein, name in zip(proteins, names, strict=True)
    }
