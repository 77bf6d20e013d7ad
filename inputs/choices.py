"""What was chosen for the user, and where a result comes from."""

import sys
from importlib.metadata import version

from .. import __version__
from ..budget.lookalikes import NEAREST_SHARE
from ..engine.fingerprints import digest
from ..results.sentences import display_names
from ..results.setup import Setup
from ..study.schema import LABEL, Split
from .inputs import Inputs

LIBRARIES = ("numpy", "scikit-learn", "torch", "transformers")


def setup_of(inputs: Inputs) -> Setup:
    study = inputs.study
    versions = {"python": sys.version.split()[0], "cellclaims": __version__}
    provenance = {
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "data": inputs.data.source.key,
        "model": digest(inputs.embeddings.files) if inputs.embeddings.files else None,
        "precision": inputs.embeddings.precision.format,
        "choices": choices(inputs),
    }
    return Setup(
        name=study.name,
        model=inputs.model.title,
        given_head=inputs.has_head,
        groups=list(study.groups),
        proteins=study.proteins,
        display_names=display_names(
            study.proteins, study.display_names or ({LABEL: "Labels"} if study.target == LABEL else {})
        ),
        pair_set_titles={name: _title(pair_set.exclude) for name, pair_set in study.pair_sets.items()},
        has_rna=inputs.data.has_rna,
        depths=inputs.depths,
        has_tokens=inputs.embeddings.vocabulary is not None,
        is_of_labels=inputs.data.kind.are_labels,
        method=study.method,
        question=study.question(),
        provenance=provenance,
    )


def _title(excluded: list[str]) -> str:
    return f"Without {', '.join(excluded)}" if excluded else "All labels"


def choices(inputs: Inputs) -> dict[str, str]:
    study = inputs.study
    pair_sets = [
        f"{name} excludes {', '.join(pair_set.exclude)}" if pair_set.exclude else name
        for name, pair_set in study.pair_sets.items()
    ]
    neighbours = f"the nearest {NEAREST_SHARE:.1%} for the shares (twice that if too few)"
    neighbours += f", and {study.pairs.neighbours} for the claims"
    if study.pairs.given_neighbours:
        neighbours = f"the nearest {study.pairs.neighbours}"
    head = f"not given; a claim that asks for one gets a stand-in, by the {study.head.recipe} recipe"
    if study.head.predictions:
        head = f"yours, from {study.head.predictions}, read as {inputs.data.head_scale}"
    elif inputs.has_head:
        head = "the model's own"
    return {
        "Data": study.data.path.replace("\\", "/").rstrip("/").rsplit("/")[-1],
        "Cells": _cells(inputs),
        "RNA": _rna(inputs),
        **inputs.data.dataset.read("choices"),
        **({} if inputs.data.kind.are_labels else {"Proteins": _proteins(inputs)}),
        "Groups": "; ".join(f"{name} is {', '.join(labels)}" for name, labels in study.groups.items()),
        "Pair sets": "; ".join(pair_sets),
        "Split": _split(study.split, inputs),
        "Model": f"{inputs.model.title}; depths {', '.join(inputs.depths)}",
        **inputs.model.choices(inputs.model_files),
        **inputs.embeddings.choices(),
        "Head": head,
        "Pairs": f"neighbours in {study.pairs.embedding or 'z'}: {neighbours}",
        "Method": f"{study.method}; seed {study.seed}",
    }


def _cells(inputs: Inputs) -> str:
    measured = inputs.data.dataset.read("splits", "order")
    with_genes = int(inputs.embeddings.has_genes[measured].sum())
    dropped = {
        f"without {'a label' if inputs.data.kind.are_labels else 'antibodies'}"
        + (" or excluded" if inputs.study.data.exclude else ""): len(inputs.cells) - len(measured),
        "without genes": len(measured) - with_genes,
        "without a value to split by": with_genes - len(inputs.used),
    }
    notes = [f"{count:,} dropped {why}" for why, count in dropped.items() if count]
    return "; ".join([f"{len(inputs.used):,} of {len(inputs.cells):,}", *notes])


def _rna(inputs: Inputs) -> str:
    rna = inputs.data.rna.result
    if rna.is_empty:
        return "none"
    kind = "counts" if rna.is_whole else "counts times a factor a cell"
    if rna.fault:
        kind = "not counts, so used as they are"
    return f"{rna.counts.width:,} genes from {rna.place}; {kind}"


def _proteins(inputs: Inputs) -> str:
    chosen, panel = inputs.proteins.result, inputs.data.dataset.read("targets", "names")
    return "; ".join(
        f"{name} is {panel[column]}" + (f" (not measured in {missing:,} cells)" if missing else "")
        for name, column, missing in zip(inputs.study.proteins, chosen.columns, chosen.missing, strict=True)
    )


def _split(split: Split, inputs: Inputs) -> str:
    held_out, validation = f"{len(inputs.folds)} folds, by {split.leave_out or 'label'}", "a fifth of the rest"
    if inputs.is_halved:
        held_out = f"one, as the model learns from proteins: every other fold by {split.leave_out or 'label'} is tested"
    if split.column:
        held_out = f"test is {split.column} {', '.join(split.test)}"
    if split.validation:
        validation = f"{split.validation_column or split.column} {', '.join(split.validation)}"
    return f"{held_out}; validation is {validation}"
