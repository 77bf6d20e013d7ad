"""Diagnoses of simulated worlds through the whole pipeline, and false alarms and power of `compare`.

python benchmarks/planted.py [--worlds 20] [diagnoses] [compare]
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from parts import run_parts

from cellclaims import diagnose
from cellclaims.answers.comparison import compare_models
from cellclaims.study.loading import load_study
from cellclaims.study.schema import Study
from cellclaims.study.simulated import WORLDS, simulate, write_study

BLURS = (0.2, 0.3, 0.35, 0.4, 0.5)  # the first is OLD's own


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CELLCLAIMS_CACHE"] = folder
        yield Path(folder)


def diagnosed(world: str, cells: int, seed: int) -> list[str]:
    with scratch() as folder:
        results = diagnose(write_study(simulate(WORLDS[world], cells, seed), folder))
        return [case.diagnosis for case in results.diagnoses]


def diagnoses(worlds: int) -> None:
    print("| world | cells | expected | also true | undecided or not evaluable | wrong |")
    for name, world in WORLDS.items():
        for cells in (250, 4000):
            runs = Parallel(-1)(delayed(diagnosed)(name, cells, seed) for seed in range(worlds))
            found = Counter(diagnosis for run in runs for diagnosis in run)
            expected, true = found.pop(world.right[0], 0), sum(found.pop(own, 0) for own in world.right)
            silent = found.pop("undecided", 0) + found.pop("not_evaluable", 0)
            print(f"| {name} | {cells} | {expected} | {true} | {silent} | {dict(found) or 0} |", flush=True)


def compared(seed: int, blurs: tuple[float, ...]) -> list[list[float]]:
    """For each blur: whether any protein is worse, whether any is better, and the mean change in skill."""
    with scratch() as folder:

        def model(number: int, blur: float) -> Study:
            data = simulate(WORLDS["no_loss"], 1500, seed, number, blur)
            return load_study(write_study(data, folder / f"{number}-{blur}"))

        old = model(0, BLURS[0])
        runs = [compare_models(old, model(1, blur)).standings for blur in blurs]
    return [
        [
            *(any(own.verdict == verdict for own in run) for verdict in ("worse", "better")),
            float(np.mean([own.gains[0].value for own in run])),
        ]
        for run in runs
    ]


def compare(worlds: int) -> None:
    print("| noise on NEW's signal | runs | change in skill | any worse | any better |")
    for blurs, runs in ((BLURS[:1], 5 * worlds), (BLURS[1:], worlds)):
        results = np.array(Parallel(-1)(delayed(compared)(seed, blurs) for seed in range(runs)), float)
        for blur, (worse, better, change) in zip(blurs, results.mean(0), strict=True):
            print(f"| {blur} | {runs} | {change:+.3f} | {worse:.0%} | {better:.0%} |", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, (diagnoses, compare), 20, "simulated")
