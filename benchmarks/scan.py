"""False discoveries and power of a scan in simulated worlds of six labels and twelve antibodies.

python benchmarks/scan.py [--worlds 50] [lossless] [planted]
"""

from typing import Any

from cellclaims import scan
from common import scratch
from parts import run_parts
from simulated import simulate_atlas

CELLS = 1800


def scanned(seed: int, blind: str | None) -> list[Any]:
    """The rows of scan.csv."""
    with scratch():
        found = scan(
            simulate_atlas(CELLS, seed, blind), label="label", embedding="X_z", predictions="head", scale="clr"
        )
    return list(found.table.itertuples())


def lossless(worlds: int) -> None:
    found = [scanned(seed, None) for seed in range(worlds)]
    false = sum(any(spot.reading == "loses" for spot in spots) for spots in found)
    print(f"{false} of {worlds} scans have a discovery, in {sum(map(len, found)):,} tests")


def planted(worlds: int) -> None:
    print("| planted in | put first | discoveries | of other labels or the other part |")
    for part in ("head", "encoder"):
        found = [scanned(seed, part) for seed in range(worlds // 2)]
        first = sum(
            (spots[0].first, spots[0].protein, spots[0].part, spots[0].reading) == ("A0", "P0", part, "loses")
            for spots in found
        )
        losses = [spot for spots in found for spot in spots if spot.reading == "loses"]
        false = sum((spot.first, spot.second, spot.part) != ("A0", "B0", part) for spot in losses)
        print(f"| {part} | {first} of {len(found)} | {len(losses)} | {false} |", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, (lossless, planted), 50, "simulated")
