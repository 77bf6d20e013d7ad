"""The gate for two models: whether NEW holds each protein's gaps as well as OLD."""

from dataclasses import replace

import numpy as np

from ..budget.measure import HEAD, alone, at_depth
from ..budget.skills import Skills, half_width
from ..probes.verdicts import Estimate
from ..readouts.methods import METHODS
from ..readouts.pairs import FoldPairs
from ..results.comparison import ModelComparison, Standing
from ..results.sentences import beyond_rna
from ..study.errors import StudyError
from ..study.schema import Study
from .jobs import of_model
from .models import ComparedModels

ONE_HEAD = "Only one of the studies gives its head's predictions, so the heads are not compared."


def compare_models(old: Study, new: Study) -> ModelComparison:
    old.require_question()
    compared_models = ComparedModels([old, new])
    pair, selections = compared_models.of_groups(), compared_models.first.selections
    if pair.is_of_doublets:
        raise StudyError("Most look-alike pairs hold a cell that looks like a doublet. Use data.exclude.")
    columns, heads = compared_models.first.proteins.result.columns, [model.has_head for model in compared_models.models]
    pooled = compared_models.pooled(pair, list(selections.values()), columns, np.eye(len(columns)), only_z=True).result
    compared = {"embedding": [alone(at_depth(model.z)) for model in compared_models.models]}
    compared |= {"head": [HEAD, HEAD]} if all(heads) else {}
    family = len(compared) * len(selections) * len(columns)  # one, since any `worse` fails the run
    standings, notes = [], [ONE_HEAD] if any(heads) and not all(heads) else []
    for pair_set, by_protein in zip(selections, pooled, strict=True):
        for protein, found in zip(old.proteins, by_protein, strict=True):
            pooled_skills = found.skills if found and found.skills.cells >= old.thresholds.min_cells else None
            gains = [_gain(name, pooled_skills, sides, family) for name, sides in compared.items()]
            standings.append(Standing(pair_set, protein, _verdict(gains, old.thresholds.skill_margin), gains))
            for number, name in enumerate(
                ("OLD", "NEW") if pooled_skills and pair_set == next(iter(selections)) else ()
            ):
                assert pooled_skills
                skills = pooled_skills.within(of_model(number, ""))
                leads = replace(
                    compared_models.models[number].ladder(len(columns)), has_head=HEAD in skills.names
                ).lead_over_rna(skills)
                notes += [f"{name}, {protein}: {doubt}" for doubt in beyond_rna(leads)]
    if all(gain.problem for standing in standings for gain in standing.gains):
        raise StudyError("There are too few look-alike pairs for any comparison. Raise pairs.neighbours in both.")
    mixing = [FoldPairs(model, METHODS[old.method]).mixing_rate(model.z).result for model in compared_models.models]
    return ModelComparison(old.name, new.name, list(compared), old.thresholds.skill_margin, standings, mixing, notes)


def _gain(name: str, pooled_skills: Skills | None, sides: list[str], family: int) -> Estimate:
    if not pooled_skills:
        return Estimate(f"skill({name})", problem="too few cells")
    value, error = pooled_skills.difference(of_model(1, sides[1]), of_model(0, sides[0]))
    half = half_width(error, pooled_skills.cells - 1, family)
    return Estimate(f"skill({name})", value, value - half, value + half)


def _verdict(gains: list[Estimate], margin: float) -> str:
    if any(gain.high < -margin for gain in gains):
        return "worse"
    if not all(gain.low > -margin for gain in gains):
        return "undecided"
    return "better" if any(gain.low > margin for gain in gains) else "not worse"
