"""A model's blind spots: every pair of labels that it mixes, in every antibody that tells them apart."""

from dataclasses import dataclass, replace

import numpy as np

from ..budget.measure import Subset
from ..budget.skills import NARROWEST, discovery_criticals
from ..engine.inputs import all_later
from ..engine.jobs import Job, gather
from ..inputs.inputs import Inputs
from ..results.budget import reading_of
from ..results.scan import BlindSpot, BlindSpots
from ..results.sentences import display_names
from . import jobs
from .contrasts import Contrast, of_groups, of_mixed_labels


def scan(inputs: Inputs) -> BlindSpots:
    inputs.check_depths()
    embeddings, kind = [inputs.pairing_embedding], inputs.data.kind
    pairs = [of_groups(inputs, embeddings)] if inputs.study.groups else of_mixed_labels(inputs, embeddings)
    return BlindSpots(
        name=inputs.study.name,
        spots=_blind_spots(inputs, _tests(inputs, [pair for pair in pairs if pair.can_be_read])),
        labels=len(set(inputs.cells.labels[inputs.tested].tolist()) - {""}),
        mixed_pairs=len(pairs),
        targets=f"{len(inputs.columns)} {kind.plural}",
        of_doublets=[(pair.first, pair.second) for pair in pairs if pair.is_of_doublets],
        display_names=display_names(inputs.panel, {}),
        has_head=inputs.has_head,
        has_rna=inputs.data.has_rna,
        may_come_from_rna=kind.may_come_from_rna,
    )


@dataclass(frozen=True)
class _Test:
    contrast: Contrast
    protein: str
    part: str
    pairs: int
    value: float
    error: float
    freedom: float
    size: float


def _tests(inputs: Inputs, pairs: list[Contrast]) -> list[_Test]:
    """The layers between the top level and z are left to a diagnosis."""
    read = [inputs.z] if inputs.data.has_rna else list(dict.fromkeys([inputs.depths[0], inputs.z]))
    parts = replace(inputs.ladder(1), depths=read).parts
    rna, targets, head = (
        inputs.data.rna.later,
        inputs.data.targets.later,
        inputs.predictions and inputs.predictions.later,
    )
    depths, fits, found = all_later({depth: inputs.embeddings.at(depth) for depth in read}), [], []
    for pair in pairs:
        columns, every = pair.differences.result.columns, np.ones(len(pair.sample.result.rows), bool)
        fits.append(
            Job(
                "Scanning",
                jobs.measure_model,
                pair.sample.later,
                rna,
                depths,
                targets,
                head,
                columns,
                [Subset(every, is_brief=True)],
            )
        )
    gather(fits)
    for pair, fit in zip(pairs, fits, strict=True):
        differences = pair.differences.result
        for column, size, measured in zip(differences.columns, differences.sizes, fit.result, strict=True):
            skills = measured.by_subset[0].on_pairs
            for part in ("head", "encoder"):
                if skills and part in parts and parts[part][1] in skills.names:
                    value, error = skills.difference(*parts[part])
                    found.append(
                        _Test(pair, inputs.panel[column], part, skills.pairs, value, error, skills.cells - 1, size)
                    )
    return found


def _blind_spots(inputs: Inputs, tests: list[_Test]) -> list[BlindSpot]:
    """Worst first: by the least squared difference that is surely lost, as a large share of a tiny gap is nothing."""
    margin, little = inputs.study.thresholds.skill_margin, inputs.study.thresholds.little_loss
    values, errors, freedoms = np.array([(test.value, test.error, test.freedom) for test in tests]).reshape(-1, 3).T
    halves = np.maximum(discovery_criticals(values - margin, errors, freedoms) * errors, NARROWEST)
    ranked = []
    for test, half in zip(tests, halves.tolist(), strict=True):
        low, high, labels = test.value - half, test.value + half, (test.contrast.first, test.contrast.second)
        spot = BlindSpot(
            *labels, test.protein, test.pairs, test.part, test.value, low, high, reading_of(low, high, margin, little)
        )
        ranked.append(((spot.reading != "loses", -low * test.size if low > 0 else -low), spot))
    return [spot for _, spot in sorted(ranked)]
