"""Diagnoses of simulated worlds through the whole pipeline.

python benchmarks/planted.py [--worlds 20]
"""

from collections import Counter

from joblib import Parallel, delayed

from cellclaims import diagnose
from common import scratch
from parts import run_parts
from simulated import WORLDS, simulate, write_study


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


if __name__ == "__main__":
    run_parts(__doc__, (diagnoses,), 20, "simulated")
