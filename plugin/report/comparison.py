"""comparison.md and comparison.json, the result of `cellclaims compare`."""

import json
import math
from pathlib import Path
from typing import Any

from ...evidence.checkpoints import PROBES, Standing
from ...evidence.evidence import Evidence
from ...evidence.tables import mixing_rate
from ...probes.verdicts import Estimate
from .files import write_text
from .markdown import page, section, table, text


def shown(estimate: Estimate) -> str:
    return estimate.problem or f"{estimate.value:+.3f} [{estimate.low:+.3f}, {estimate.high:+.3f}]"


def mixing_rates(old: Evidence, new: Evidence) -> list[float]:
    return [mixing_rate(own.plan.edges(own.z)) for own in (old, new)]


def write_comparison(old: Evidence, new: Evidence, standings: list[Standing], folder: Path) -> None:
    rates = mixing_rates(old, new)
    header = ["pair set", "protein", "NEW is", *(f"{probe}: skill gain" for probe in PROBES)]
    on_old = [[own.pair_set, own.protein, own.verdict, *map(shown, own.on_old_pairs)] for own in standings]
    on_both = [[own.pair_set, own.protein, own.verdict, *map(shown, own.on_both)] for own in standings]
    content = page(
        f"# {text(new.study.name)} (NEW) against {text(old.study.name)} (OLD)",
        "Each model's probes are refitted at z, and scored on OLD's pairs in the same resamples. "
        f"Intervals are simultaneous, and the margin is {old.thresholds.skill_margin:g}.",
        table(header, on_old),
        section(
            "On both models' pairs",
            "OLD's own pairs handicap OLD, so `better` and `not worse` must hold here too.",
            table(header, on_both),
        ),
        section(
            "Mixing",
            "The share of cross-group edges among each model's own neighbours. No verdict uses it.",
            table(["OLD", "NEW"], [[f"{rate:.4f}" for rate in rates]]),
        ),
    )
    write_text(folder / "comparison.md", content)

    def numbers(estimates: list[Estimate]) -> list[dict[str, Any]]:
        parts = ("value", "low", "high")
        return [
            {"name": own.name} | {at: v if math.isfinite(v := getattr(own, at)) else None for at in parts}
            for own in estimates
        ]

    results = [
        {
            "protein": own.protein,
            "pair_set": own.pair_set,
            "verdict": own.verdict,
            "conditions": numbers([*own.on_old_pairs, *own.on_both]),
        }
        for own in standings
    ]
    mixing = dict(zip(("old", "new"), (rate if math.isfinite(rate) else None for rate in rates), strict=True))
    record = {
        "format": 1,
        "old": old.study.name,
        "new": new.study.name,
        "proteins": results,
        "mixing": mixing,
    }
    write_text(folder / "comparison.json", json.dumps(record, indent=1) + "\n")


def write_not_comparable(reason: str, folder: Path) -> None:
    write_text(folder / "comparison.md", page("# Not comparable", text(reason)))
    write_text(folder / "comparison.json", json.dumps({"format": 1, "not_comparable": reason}) + "\n")
