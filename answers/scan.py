"""A model's blind spots: every pair of labels that it mixes, in every antibody that tells them apart."""

from dataclasses import dataclass

import numpy as np

from ..budget.measure import Subset
from ..engine.jobs import gather
from ..inputs.inputs import Inputs
from ..probes.significance import NARROWEST, discovery_criticals
from ..results.budget import NAMED_GENES, reading_of
from ..results.scan import BlindSpot, BlindSpots
from ..results.sentences import display_names
from ..study.schema import LABEL
from .contrasts import Contrast, of_groups, of_mixed_labels
from .levels import Levels


def scan(inputs: Inputs) -> BlindSpots:
    inputs.check_depths()
    kind = inputs.data.kind
    pairs = [of_groups(inputs)] if inputs.study.groups else of_mixed_labels(inputs)
    return BlindSpots(
        name=inputs.study.name,
        spots=_blind_spots(inputs, _tests(inputs, [pair for pair in pairs if pair.can_be_read])),
        labels=len(set(inputs.cells.labels[inputs.tested].tolist()) - {""}),
        mixed_pairs=len(pairs),
        targets="" if kind.are_labels else f"{len(inputs.columns)} {kind.plural}",
        of_doublets=[(pair.first, pair.second) for pair in pairs if pair.is_of_doublets],
        of_noise=[(pair.first, pair.second) for pair in pairs if pair.is_noise],
        display_names=display_names([*inputs.panel, LABEL] if kind.are_labels else inputs.panel, {}),
        has_head=inputs.has_head,
        has_rna=inputs.data.has_rna,
        may_be_scores=kind.may_be_a_score,
        is_of_labels=kind.are_labels,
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
    can_settle: bool
    genes: str


def _tests(inputs: Inputs, pairs: list[Contrast]) -> list[_Test]:
    """The layers between the top level and z are left to a diagnosis."""
    read = [inputs.z] if inputs.data.has_rna else list(dict.fromkeys([inputs.depths[0], inputs.z]))
    if not pairs:
        return []
    rows = [pair.sample.read("rows") for pair in pairs]
    levels, found = Levels(inputs, read, np.unique(np.concatenate(rows))), []
    ladder = levels.ladder(1)
    parts, fits, names = ladder.parts, [], inputs.data.genes.result.names
    for pair, cells in zip(pairs, rows, strict=True):
        every = Subset(np.ones(len(cells), bool), is_brief=True)
        fits.append(levels.measured(pair.sample, pair.differences.result.columns, [every], keeps_top=False))
    gather(fits)
    for pair, fit in zip(pairs, fits, strict=True):
        differences = pair.differences.result
        for column, size, measured in zip(differences.columns, differences.sizes, fit.read(0), strict=True):
            skills, genes = measured.by_subset[0].on_pairs, measured.by_subset[0].genes
            named = " ".join(names[gene] for gene in genes.columns[:NAMED_GENES]) if genes else ""
            for part in ("head", "encoder"):
                if skills and part in parts and parts[part][1] in skills.names:
                    value, error = skills.difference(*parts[part])
                    found.append(
                        _Test(
                            pair,
                            LABEL if inputs.data.kind.are_labels else inputs.panel[column],
                            part,
                            skills.pairs,
                            value,
                            error,
                            skills.cells - 1,
                            size,
                            part == "head" or inputs.z not in ladder.too_wide,
                            named if part == "encoder" else "",
                        )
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
        low = low if test.can_settle else min(low, 0)
        reading = reading_of(low, high, margin, little)
        genes = test.genes if reading == "loses" else ""
        spot = BlindSpot(*labels, test.protein, test.pairs, test.part, test.value, low, high, reading, genes)
        ranked.append(((spot.reading != "loses", -low * test.size if low > 0 else -low), spot))
    return [spot for _, spot in sorted(ranked)]
