"""Puts numbers, layers, cell types and figures into a biologist's words.

A point is 1% of the variation. A depth is a layer of the model: "in" is what the first layer
receives, then come "1", "2" and so on, and "z" is the final embedding.
"""

import re

from ..measure.catalogue import FIGURES
from ..measure.figures import READABLE, Figure, FigureKey
from ..measure.provenance.setup import Setup
from ..measure.regression.targets import TOKENS
from ..study.schema import ALL

# This follows the name of a model that is given as a graph, and is judged against antibodies.
GRAPH_CAUTION = (
    "is a graph, so we cannot check that it was made from the RNA alone. If it also used the "
    'antibodies, as Seurat\'s WNN does, its biology shown is too high: give target="rna" to judge '
    "it without them."
)
# Matches a name that already says that it is of cells, as "monocytes" and "progenitors" do.
PLURAL_OF_CELLS = re.compile(r"(cell|cyte|blast|phil|phage|itor)s\b", re.IGNORECASE)


def round_to_points(fraction: float) -> int:
    """Converts a fraction to whole percentage points."""
    return round(100 * fraction)


def format_percent(fraction: float) -> str:
    """Formats 0.234 as "23%"."""
    return f"{round_to_points(fraction)}%"


def format_points(fraction: float) -> str:
    """Formats 0.06 as "6 points". It never says less than "1 point"."""
    whole_points = round_to_points(fraction)
    if whole_points > 1:
        return f"{whole_points} points"
    return "1 point"


def format_interval(figure: Figure) -> str:
    """Formats the ends of a figure's interval in points, as in "17 to 28"."""
    return f"{round_to_points(figure.low)} to {round_to_points(figure.high)}"


def format_estimate(figure: Figure) -> str:
    """Formats a figure with its interval, as in "23% (17 to 28)"."""
    return f"{format_percent(figure.value)} ({format_interval(figure)})"


def count_noun(count: int, noun: str) -> str:
    """Counts with a regular noun, as in "1 test" and "1,200 tests"."""
    plural_ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural_ending}"


def join_with_and(names: list[str]) -> str:
    """Joins one or more names, as in "CD3, CD4 and CD8"."""
    all_but_last = ", ".join(names[:-1])
    last = names[-1]
    if all_but_last and last:
        return f"{all_but_last} and {last}"
    return all_but_last or last


def join_first_few(names: list[str], most: int) -> str:
    """Joins the first `most` names and counts the rest, as in "CD3, CD4 and 5 more"."""
    if len(names) <= most:
        return join_with_and(names)
    return join_with_and([*names[:most], f"{len(names) - most} more"])


def name_layer(depth: str) -> str:
    """Names a depth from its key alone, as in "layer 2" or "the final embedding"."""
    if depth == "in":
        return "the first layer's input"
    if depth == "z":
        return "the final embedding"
    if depth.isdigit():
        return f"layer {depth}"
    return f"the layer called {depth}"


def name_depth(depth: str, setup: Setup) -> str:
    """Names one of a model's depths. The last is "the final embedding", whatever its key is."""
    if depth == setup.z:
        return name_layer("z")
    return name_layer(depth)


def name_step(depth: str, setup: Setup) -> str:
    """Names the step of the encoder that ends at `depth`, as in "between layer 1 and layer 2"."""
    if depth == TOKENS and depth not in setup.depths:
        return "in genes that never reach the model (tokenising)"
    if depth == setup.depths[0]:
        return f"up to {name_depth(depth, setup)}"

    previous_depth = setup.depths[setup.depths.index(depth) - 1]
    return f"between {name_depth(previous_depth, setup)} and {name_depth(depth, setup)}"


def name_part(part: str) -> str:
    """Names the "head" or the "encoder" as the part that loses.

    The encoder's loss is put down to "the embedding", as PCA and Harmony have no encoder.
    """
    return "embedding" if part == "encoder" else part


def name_label(label: str) -> str:
    """Names a label. One that is only a number becomes "cluster 3"."""
    if label.isdigit():
        return f"cluster {label}"
    return label


def name_cells(group: str) -> str:
    """Names a group's cells: "NK" becomes "NK cells", but "NK cells" and "monocytes" stay."""
    name = name_label(group)
    if PLURAL_OF_CELLS.search(name):
        return name
    return f"{name} cells"


def name_both_groups(groups: list[str]) -> str:
    """Names the cells of two groups, as in "NK and T cells". Without groups, they are "cells"."""
    if not groups:
        return "cells"

    first_group, second_group = groups
    first = name_cells(first_group)
    second = name_cells(second_group)
    if second.endswith(" cells"):
        first = first.removesuffix(" cells")
    return f"{first} and {second}"


def name_all_cells(setup: Setup) -> str:
    """Names all the cells that were asked about, as opposed to the look-alikes among them."""
    return "both groups" if setup.groups else "all cells"


def name_figure(key: FigureKey, with_pair_set: bool = False) -> str:
    """Names a figure, as in "CD56 in the embedding" or "biology shown within B cells"."""
    name = FIGURES[key.name].title
    if key.name == "head" and key.target == ALL:
        name = "what the head predicts"
    elif key.name in (READABLE, "head"):
        subject = "what can be read" if key.target == ALL else key.target
        name = f"{subject} in the {name}"
    elif key.target not in ("", ALL):
        name += f" of {key.target}"

    if key.label:
        name += f" within {name_label(key.label)}"
    if with_pair_set:
        name += f" ({key.pair_set})"
    return name


def describe_leak(column: str) -> str:
    """Says that a model has seen the "labels" or the "conditions". It follows the model's name."""
    example = " (as scANVI has)" if column == "labels" else ""
    return (
        f"gives the {column} far more exactly than the RNA does, so it was probably trained on "
        f"them{example}. That it tells the {column} apart proves nothing."
    )
