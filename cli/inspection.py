"""The size of a study, and how long it should take."""

from ..engine.machine import settings
from ..evidence.evidence import Evidence

# Seconds of one core, fitted by eye to the runs in docs/speed.md.
SECONDS_A_TRAINING_CELL = {"mlp": 5e-4, "head": 2e-3}
SECONDS_A_COMPARED_PAIR = 2e-8
SECONDS_A_TABLE_ROW = 0.1


def cells_by_group(evidence: Evidence) -> dict[str, list[int]]:
    """Training, validation and test cells of the first fold, and the test cells of all folds."""
    groups, first = evidence.inputs.groups.result, evidence.inputs.folds[0]
    parts = [first.train, first.validation, first.test, evidence.inputs.tested]
    return {
        name: [int((groups[rows] == group).sum()) for rows in parts]
        for name, group in zip([*evidence.study.groups, "(neither)"], (0, 1, -1), strict=True)
    }


def expected_seconds(evidence: Evidence) -> dict[str, float]:
    """A rough guide for a cold run here."""
    study, folds = evidence.study, evidence.inputs.folds
    train, depths = sum(len(fold.train) for fold in folds), len(evidence.nonlinear_depths)
    heads = len(evidence.ablations) + (
        1 if evidence.ablations or evidence.fitting.has_head > evidence.inputs.has_head else 0
    )
    a_cell = depths * SECONDS_A_TRAINING_CELL["mlp"] + heads * SECONDS_A_TRAINING_CELL["head"]
    compared = sum(len(fold.train) * (len(fold.test) + len(fold.validation)) for fold in folds)
    tables = 4 * len(evidence.depths) * len(evidence.pair_sets) * len(evidence.proteins) * SECONDS_A_TABLE_ROW
    fits = study.probes.seeds * train * a_cell + 2 * depths * compared * SECONDS_A_COMPARED_PAIR + tables
    passes = 2 if study.controls.random_weights else 1
    return {
        "embedding": passes * evidence.inputs.embeddings.seconds_left() / settings.threads,
        "fits and intervals": 15 + fits / settings.threads,
    }
