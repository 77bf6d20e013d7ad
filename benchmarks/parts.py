"""The command line of a benchmark that repeats simulated worlds in several parts."""

import argparse
from collections.abc import Callable, Sequence


def run_parts(description: str | None, parts: Sequence[Callable[[int], None]], worlds: int, note: str) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--worlds", type=int, default=worlds)
    parser.add_argument("parts", nargs="*", default=list(by_name))
    options = parser.parse_args()
    for name in options.parts:
        print(f"\n{name} ({note})")
        by_name[name](options.worlds)
