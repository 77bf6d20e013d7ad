"""What was chosen for the user, where a result comes from, and how long it should take."""

import sys
from importlib.metadata import version
from typing import Any

import numpy as np

from .evidence import Evidence
from .fingerprints import digest
from .jobs import Job
from .machine import hardware_name, settings
from .steps.embedding import time_encoder

# Seconds of one core, fitted by eye to the runs in docs/speed.md.
SECONDS_A_TRAINING_CELL = {"mlp": 5e-4, "head": 2e-3}
SECONDS_A_COMPARED_PAIR = 2e-8
SECONDS_A_TABLE_ROW = 0.1


def choices(evidence: Evidence) -> dict[str, str]:
    inputs, study = evidence.inputs, evidence.study
    rna, model = inputs.rna, study.model
    kind = (
        "not counts, so used for principal components only"
        if rna["fault"]
        else "counts"
        if inputs.counts and rna["whole"]
        else "counts times a factor a cell"
    )
    measured = inputs.cells["order"]
    dropped = {
        "without antibodies": rna["cells"] - len(measured),
        "without genes": int((~inputs.has_genes[measured]).sum()),
        "without a value to split by": int(inputs.has_genes[measured].sum()) - len(inputs.used),
    }
    split = study.split
    held_out = (
        f"test is {split.column} {', '.join(split.test)}"
        if split.column
        else f"{len(inputs.tasks)} folds, by {split.leave_out or 'label'}"
    )
    validation = (
        f"{split.validation_column or split.column} {', '.join(split.validation)}"
        if split.validation
        else "a fifth of the rest"
    )
    found = {
        "Data": study.data.path.replace("\\", "/").rstrip("/").rsplit("/")[-1],
        "Cells": f"{len(inputs.used):,} of {rna['cells']:,}"
        + "".join(f"; {n:,} dropped {why}" for why, n in dropped.items() if n),
        "RNA": f"{len(rna['symbols']):,} genes from {rna['place']}; {kind}" if inputs.counts else "none",
        **inputs.cells["choices"],
        "Groups": "; ".join(f"{name} is {', '.join(labels)}" for name, labels in study.groups.items()),
        "Pair sets": "; ".join(
            name + f" excludes {', '.join(own.exclude)}" * bool(own.exclude) for name, own in study.pair_sets.items()
        ),
        "Split": f"{held_out}; validation is {validation}",
        "Model": f"{model.kind}{f' {model.path}' * bool(model.path)}; depths {', '.join(inputs.depths)}",
    }
    if not inputs.is_precomputed:
        found |= {
            "Known genes": inputs.description["matched"],
            "Precision": "{} ({})".format(*inputs.precision()),
        }
    elif any(role.startswith("depth") for role in inputs.files) and not model.ids:
        found["Arrays"] = "rows are taken to be in the cells' order, since model.ids is not given"
    scale = study.head.scale or study.data.protein_scale
    found["Head"] = (
        f"yours, from {study.head.predictions}, read as {scale}"
        if study.head.predictions
        else f"a stand-in, by the {study.head.recipe} recipe"
    )
    return found | {"Method": f"{study.method}; seed {study.seed}; {study.pairs.neighbours} neighbours"}


def provenance(evidence: Evidence) -> dict[str, Any]:
    inputs = evidence.inputs
    libraries = ("cellclaims", "numpy", "scikit-learn", "torch", "transformers")
    return {
        "versions": {"python": sys.version.split()[0]} | {name: version(name) for name in libraries},
        "data": inputs.data.key,
        "model": digest(inputs.files) if inputs.files else None,
        "precision": inputs.precision()[0],
        "choices": choices(evidence),
    }


def cells_by_group(evidence: Evidence) -> dict[str, list[int]]:
    """Training, validation and test cells of the first fold, and the test cells of all folds."""
    groups, tasks = evidence.inputs.cells["groups"], evidence.inputs.tasks
    parts = [
        tasks[0]["train"],
        tasks[0]["validation"],
        tasks[0]["test"],
        np.concatenate([own["test"] for own in tasks]),
    ]
    names = [*evidence.study.groups, "(neither)"]
    return {
        name: [int((groups[rows] == group).sum()) for rows in parts]
        for name, group in zip(names, (0, 1, -1), strict=True)
    }


def expected_seconds(evidence: Evidence) -> dict[str, float]:
    """A rough guide for a cold run here. Embedding is timed on a few of the study's own cells."""
    inputs, study, embedding = evidence.inputs, evidence.study, 0.0
    if not inputs.is_precomputed and (left := sum(not shard.is_done() for shard in inputs.shards())):
        timed = Job(
            "Timing the model",
            time_encoder,
            inputs.encoding(),
            inputs.description,
            hardware_name(),
            holds_model=True,
        )
        embedding = timed["seconds_a_cell"] * inputs.rna["cells"] * left / len(inputs.shards())
    train, depths = sum(len(task["train"]) for task in inputs.tasks), len(evidence.nonlinear_depths)
    heads = len(evidence.ablations) + bool(evidence.ablations or not study.head.predictions)
    nets = (
        study.probes.seeds * train * (depths * SECONDS_A_TRAINING_CELL["mlp"] + heads * SECONDS_A_TRAINING_CELL["head"])
    )
    compared = sum(len(task["train"]) * (len(task["test"]) + len(task["validation"])) for task in inputs.tasks)
    tables = 4 * len(evidence.depths) * len(evidence.pair_sets) * len(evidence.proteins) * SECONDS_A_TABLE_ROW
    fits = nets + 2 * depths * compared * SECONDS_A_COMPARED_PAIR + tables
    return {
        "embedding": embedding * (1 + study.controls.random_weights) / settings.threads,
        "fits and intervals": 15 + fits / settings.threads,
    }
