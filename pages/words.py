"""Numbers, depths, groups and figures in a biologist's words."""

import re

from ..measure.catalogue import FIGURES
from ..measure.figures import READABLE, Figure, FigureKey
from ..measure.provenance.setup import Setup
from ..measure.regression.targets import TOKENS
from ..study.schema import ALL

GRAPH_AND_ANTIBODIES = (
    "is a graph, so we cannot check that it was made from the RNA alone. If it also used the antibodies, as Seurat's "
    "WNN does, its biology shown is no test of it."
)


def percent(fraction: float) -> str:
    return f"{points(fraction)}%"


def points(fraction: float) -> int:
    return round(100 * fraction)


def in_points(fraction: float) -> str:
    return f"{points(fraction)} points" if points(fraction) > 1 else "1 point"


def with_range(share: Figure) -> str:
    return f"{percent(share.value)} ({points(share.low)} to {points(share.high)})"


def depth_in_words(depth: str) -> str:
    if depth in ("in", "z"):
        return "the first layer's input" if depth == "in" else "the final embedding"
    return f"layer {depth}" if depth.isdigit() else f"the layer called {depth}"


def name_depth(depth: str, setup: Setup) -> str:
    return depth_in_words("z" if depth == setup.z else depth)


def name_step(depth: str, setup: Setup) -> str:
    """The step of the encoder that ends at `depth`."""
    if depth == TOKENS and depth not in setup.depths:
        return "in genes that never reach the model (tokenising)"
    if depth == setup.depths[0]:
        return f"up to {name_depth(depth, setup)}"
    before = setup.depths[setup.depths.index(depth) - 1]
    return f"between {name_depth(before, setup)} and {name_depth(depth, setup)}"


def name_label(label: str) -> str:
    return f"cluster {label}" if label.isdigit() else label


def count_noun(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def name_cells(group: str) -> str:
    """A group may be called "NK", "NK cells" or "monocytes", or by its cluster's number."""
    group = name_label(group)
    return (
        group
        if re.search(r"(cell|cyte|blast|phil|phage|itor)s\b", group, re.IGNORECASE)
        else f"{group} cells"
    )


def name_both_groups(groups: list[str]) -> str:
    if not groups:
        return "cells"
    first, second = map(name_cells, groups)
    return f"{first.removesuffix(' cells') if second.endswith(' cells') else first} and {second}"


def join_with_and(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def join_first_few(names: list[str], most: int) -> str:
    return join_with_and(
        names if len(names) <= most else [*names[:most], f"{len(names) - most} more"]
    )


def name_figure(key: FigureKey, names_set: bool) -> str:
    """What a figure is of, as in "CD56 in the embedding" or "biology shown within B cells"."""
    text = FIGURES[key.name].title
    if key.name in (READABLE, "head"):
        text = f"{'what can be read' if key.target == ALL else key.target} in the {text}"
    elif key.target not in ("", ALL):
        text += f" of {key.target}"
    text += f" within {name_label(key.label)}" if key.label else ""
    return f"{text} ({key.pair_set})" if names_set else text


def name_all_cells(setup: Setup) -> str:
    return "both groups" if setup.groups else "all cells"


def describe_leak(column: str) -> str:
    """Of a model that has seen the "labels" or the "conditions"."""
    example = " (as scANVI has)" if column == "labels" else ""
    return (
        f"gives the {column} far more exactly than the RNA does, so it has seen them{example}. "
        f"What it shows between {column} is no test of it."
    )
