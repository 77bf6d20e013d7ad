"""Coverage, false-claim rate and power of both methods, on simulated pairs with a known truth.

python benchmarks/error_rates.py [--worlds 1000] [coverage] [minimum] [families] [power] [ceiling]
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from cellclaims.judge.conditions import Estimate, Verdict
from cellclaims.judge.methods import METHODS, Comparison
from cellclaims.probes import metrics
from cellclaims.probes.arrays import Array
from cellclaims.probes.ceiling import estimate_noise_ceiling
from cellclaims.probes.intervals import (
    Statistic,
    compute_calibrated_interval,
    compute_critical_value,
    compute_published_interval,
)
from cellclaims.probes.pairs import compute_gaps, count_effective_cells
from cellclaims.probes.resamples import draw_resample_weights
from cellclaims.probes.targets import compute_clr, compute_upper_bounds, scale_to_bounds
from cellclaims.study.schema import Thresholds
from parts import run_parts

SIZES = (100, 300, 1000, 2000)
SHAPES = ("even", "hubs", "ties")
MANY = 2_000_000  # unrelated pairs, whose figures stand for the truth
METRICS = (metrics.compute_gap_ratio, metrics.compute_skill)
MARGINS = Thresholds()
NO_MARGINS = Thresholds.model_construct(gap_margin=0, skill_margin=-9)
Rng = np.random.Generator


def draw_pairs(rng: Rng, count: int, shape: str, first_cells: int | None = None) -> Array:
    """Rows below `count` are the first group. With hubs, a cell's chance to pair is log-normal."""
    sides = []
    for cells in (first_cells or count // 2, int(count * 0.7)):
        chance = rng.lognormal(0, 1.0 if shape == "hubs" else 0.3, cells)
        sides.append(rng.choice(cells, count, p=chance / chance.sum()))
    return np.stack([sides[0], sides[1] + count], 1)


def draw_cells(rng: Rng, count: int, shape: str) -> tuple[Array, Array]:
    """The true and the measured level of 2 x `count` cells. With ties, about a third sit at the clip."""
    first, second, spread = (0.9, 0.6, 0.3) if shape == "ties" else (0.65, 0.35, 0.15)
    true = np.repeat([first, second], count) + rng.normal(0, spread, 2 * count)
    return true, np.clip(true + rng.normal(0, 0.08, 2 * count), 0, 1)


def read_out(rng: Rng, true: Array, shape: str, keeps: float, noise: float = 0.06) -> Array:
    centre = 0.95 if shape == "ties" else 0.5
    return np.clip(centre + keeps * (true - centre) + rng.normal(0, noise, len(true)), 0, 1)


def figures(rng: Rng, pairs: Array, shape: str, keeps: tuple[float, float], weights: Array) -> dict[str, Array]:
    true, measured = draw_cells(rng, len(pairs), shape)
    one, other = (compute_gaps(read_out(rng, true, shape, share), pairs) for share in keeps)
    dm = compute_gaps(measured, pairs)
    ratio = metrics.compute_gap_ratio(one, dm, weights)
    return {
        "gap ratio": ratio,
        "gap difference": ratio - metrics.compute_gap_ratio(other, dm, weights),
        "skill difference": metrics.compute_skill(one, dm, weights) - metrics.compute_skill(other, dm, weights),
        "order rate": metrics.compute_order_rate(compute_gaps(true + rng.normal(0, 0.25, len(true)), pairs), weights),
    }


def truth(shape: str, keeps: tuple[float, float]) -> dict[str, float]:
    rng, pairs = np.random.default_rng(0), np.arange(2 * MANY).reshape(2, -1).T
    true, measured = draw_cells(rng, MANY, shape)
    one, other = (compute_gaps(read_out(rng, true, shape, share), pairs) for share in keeps)
    dm = compute_gaps(measured, pairs)
    ratios = [np.median(np.abs(dp)) / np.median(np.abs(dm)) for dp in (one, other)]
    return {
        "gap ratio": ratios[0],
        "gap difference": ratios[0] - ratios[1],
        "skill difference": (np.sum((other - dm) ** 2) - np.sum((one - dm) ** 2)) / np.sum(dm**2),
        "order rate": np.mean(compute_gaps(true + rng.normal(0, 0.25, len(true)), pairs) > 0),
    }


def repeat(world: Callable[..., Any], worlds: int, *arguments: Any) -> Array:
    return np.array(Parallel(-1)(delayed(world)(seed, *arguments) for seed in range(worlds)), float)


def covers(seed: int, count: int, shape: str, known: dict[str, float], first_cells: int | None) -> list[float]:
    """The effective cells, then for each figure whether `calibrated` and `published` cover it."""
    rng = np.random.default_rng([seed, count, SHAPES.index(shape), first_cells or 0])
    pairs = draw_pairs(rng, count, shape, first_cells)
    cells = count_effective_cells(pairs)
    hits = []
    for name, draws in figures(rng, pairs, shape, (0.6, 0.4), draw_resample_weights(pairs, seed)).items():
        statistic = Statistic(draws, cells, is_proportion=name == "order rate")
        for low, high in (compute_calibrated_interval(statistic), compute_published_interval(statistic)):
            hits.append(low <= known[name] <= high if statistic.is_defined else np.nan)
    return [cells, *hits]


def coverage_row(label: str, results: Array) -> None:
    shares = 100 * np.nanmean(results[:, 1:], 0).reshape(-1, 2)
    cells = " | ".join(f"{ours:.1f} / {theirs:.1f}" for ours, theirs in shares)
    print(f"| {label} | {np.median(results[:, 0]):.0f} | {cells} |", flush=True)


def coverage(worlds: int) -> None:
    print("| pairs | effective cells | gap ratio | gap difference | skill difference | order rate |")
    for shape in SHAPES:
        known = truth(shape, (0.6, 0.4))
        for count in SIZES:
            coverage_row(f"{count}, {shape}", repeat(covers, worlds, count, shape, known, None))


def minimum(worlds: int) -> None:
    """Coverage as the first group's cells run out, at 300 pairs with hubs."""
    known = truth("hubs", (0.6, 0.4))
    for cells in (5, 10, 20, 30, 45, 70):
        coverage_row(f"{cells} cells", repeat(covers, worlds, 300, "hubs", known, cells))


def supported(members: list[tuple[Statistic, Statistic]], calibrated: bool, margins: Thresholds) -> list[bool]:
    """Whether `is better` is supported for each (gap difference, skill difference) of one family."""
    criticals = [compute_critical_value(family) for family in zip(*members, strict=True)]

    def estimate(statistic: Statistic, critical: float) -> Estimate:
        interval = (
            compute_calibrated_interval(statistic, critical) if calibrated else compute_published_interval(statistic)
        )
        return Estimate("", statistic.value, *interval)

    method = METHODS["calibrated" if calibrated else "published"]
    found = [Comparison(*map(estimate, member, criticals), method, margins).is_better() for member in members]
    return [own.verdict == Verdict.SUPPORTED for own in found]


def family(
    rng: Rng, count: int, shape: str, rivals: list[tuple[float, float]]
) -> list[list[tuple[Statistic, Statistic]]]:
    """For each rival (share kept, noise) and each of four proteins: its gains over a read-out that keeps 0.4."""
    pairs = draw_pairs(rng, count, shape)
    weights, cells, gains = draw_resample_weights(pairs, 0), count_effective_cells(pairs), [[] for _ in rivals]
    for _ in range(4):
        true, measured = draw_cells(rng, count, shape)
        found = [compute_gaps(read_out(rng, true, shape, *own), pairs) for own in [(0.4, 0.06), *rivals]]
        scores = [[metric(dp, compute_gaps(measured, pairs), weights) for metric in METRICS] for dp in found]
        for own, rival in zip(gains, scores[1:], strict=True):
            own.append(tuple(Statistic(a - b, cells) for a, b in zip(rival, scores[0], strict=True)))
    return gains


def false_claims(seed: int, count: int, shape: str) -> list[bool]:
    """Four proteins at three depths, all equal to their rival; then four where the rival is merely noisier."""
    rng = np.random.default_rng([seed, count, SHAPES.index(shape), 1])
    *equal, noisier = family(rng, count, shape, [(0.4, 0.06)] * 3 + [(0.4, 0.2)])
    whole = [member for depth in equal for member in depth]

    def any_claim(calibrated: bool, margins: Thresholds) -> bool:
        return any(supported(equal[0], calibrated, margins) + supported(whole, calibrated, margins)[4:])

    as_noisier = [any(supported(noisier, calibrated, MARGINS)) for calibrated in (True, False)]
    return [any_claim(True, MARGINS), any_claim(False, MARGINS), any_claim(True, NO_MARGINS), *as_noisier]


def families(worlds: int) -> None:
    print("| pairs | equal read-outs | the same, no margins, gap ratio only | a noisier read-out |")
    for shape in SHAPES:
        for count in SIZES:
            rates = 100 * repeat(false_claims, worlds // 4, count, shape).mean(0)
            print(
                "| {}, {} | {:.1f} / {:.1f} | {:.1f} | {:.1f} / {:.1f} |".format(count, shape, *rates),
                flush=True,
            )


def detected(seed: int, count: int, shape: str, keeps: list[float]) -> list[list[float]]:
    rng = np.random.default_rng([seed, count, SHAPES.index(shape), 2])
    gains = family(rng, count, shape, [(share, 0.06) for share in keeps])
    return [[float(np.mean(supported(own, method, MARGINS))) for own in gains] for method in (True, False)]


def power(worlds: int) -> None:
    """The true gain in gap ratio that is supported four times in five, in a family of four proteins."""
    keeps = [0.42, 0.46, 0.5, 0.55, 0.62, 0.7, 0.8, 0.95]
    print("| shape | " + " | ".join(f"{count} pairs" for count in SIZES) + " |")
    for shape in SHAPES:
        gains, cells = [truth(shape, (share, 0.4))["gap difference"] for share in keeps], []
        for count in SIZES:
            rates = np.maximum.accumulate(repeat(detected, worlds // 20, count, shape, keeps).mean(0), 1)
            found = [
                f"{np.interp(0.8, own, gains):.2f}" if own[-1] >= 0.8 else f"over {gains[-1]:.2f}" for own in rates
            ]
            cells.append(" / ".join(found))
        print(f"| {shape} | {' | '.join(cells)} |", flush=True)


def ceiling_world(seed: int, level: float, effect: float) -> list[float]:
    """The true and the estimated ceilings of gap ratio and skill, for 1,000 pairs and 20 antibodies."""
    rng, pairs = np.random.default_rng(seed), np.arange(2000).reshape(2, -1).T
    logs = rng.normal(0, 0.3, (2000, 20))
    logs[:1000, 0] += effect
    counts = rng.poisson(expected := level * np.exp(logs)).astype(float)
    bounds = compute_upper_bounds(compute_clr(counts))

    def to_gaps(values: Array) -> Array:
        return compute_gaps(scale_to_bounds(compute_clr(values), bounds)[:, :1], pairs)

    # The best possible read-out knows each cell's mean over its counting noise.
    best, measured = (
        np.mean([to_gaps(rng.poisson(expected)) for _ in range(100)], 0)[:, 0],
        to_gaps(counts)[:, 0],
    )
    true = [metric(best, measured, metrics.make_unit_weights(1000))[0] for metric in METRICS]
    return [*true, *np.ravel(estimate_noise_ceiling(counts, to_gaps, seed))]


def ceiling(worlds: int) -> None:
    print("| mean count | log fold change | gap ratio: true / estimated | skill: true / estimated |")
    for level in (2, 10, 100):
        for effect in (0.3, 1.5):
            found = repeat(ceiling_world, worlds // 50, level, effect).mean(0)[[0, 2, 1, 3]]
            print("| {} | {} | {:.2f} / {:.2f} | {:.2f} / {:.2f} |".format(level, effect, *found), flush=True)


if __name__ == "__main__":
    run_parts(__doc__, (coverage, minimum, families, power, ceiling), 1000, "simulated; calibrated / published")
