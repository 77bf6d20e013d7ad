"""A methods paragraph that can be pasted into a paper."""

from collections.abc import Iterator

from ..measure.neighbours.search import NEIGHBOURS, REACH
from ..measure.provenance.setup import Setup
from ..study.schema import ALL
from .formats.blocks import Page, paragraph, section
from .words import count_noun, join_first_few, name_both_groups


def describe_methods(setup: Setup, model: str = "") -> str:
    """`model` says what was judged, if that is not the setup's own."""
    versions, limits = setup.provenance["versions"], setup.question["thresholds"]
    cells = f"{setup.cells:,} {name_both_groups(setup.groups)}"
    cells += (
        f" from {count_noun(setup.donors, 'donor')} (column {setup.columns['donor']})"
        if setup.columns["donor"]
        else ""
    )
    cells += ", a subsample of the atlas that spares its rare labels" * setup.is_subsampled
    model = model or f"the model {setup.model!r}"
    sentences = [
        f"We evaluated {model} with cellclaims {versions['cellclaims']} (Python {versions['python']}, "
        f"NumPy {versions['numpy']}, scikit-learn {versions['scikit-learn']}) on {cells}.",
        f"The target was {_target(setup)}.",
        *_readers(setup),
        *_neighbours(setup),
        f"Intervals are 95%, from each cell's influence on the estimate, and paired between models. A loss was called "
        f"where its lower bound exceeded {100 * limits['skill_margin']:g} percentage points "
        f"(method {setup.method}; split: {setup.choices['Split'].split(';')[0]}; seed {setup.seed}).",
    ]
    return " ".join(sentences)


def methods_section(setup: Setup, model: str = "", more: str = "") -> Page:
    return section("Methods", paragraph(f"{describe_methods(setup, model)} {more}".strip()))


def _target(setup: Setup) -> str:
    kind = setup.kind
    if kind.are_labels:
        return f"the cells' labels (column {setup.columns['label']})"
    if not setup.targets:  # a scan
        return "the label, between two labels; and within one, its own gene programmes"
    names = [setup.display_names[name] for name in setup.proteins if name != ALL]
    targets = join_first_few(names, 8) if names else kind.counted(len(setup.targets))
    if not kind.are_programmes:
        return targets + ", as centred log ratios" * kind.are_counts
    values, halves = (
        ("Pearson residuals", "counts") if setup.has_counts else ("log expression", "genes")
    )
    return (
        f"{targets}: the leading within-donor components of the {values} that repeated between two halves of the "
        f"{halves}, less the effect of sequencing depth among like cells"
    )


def _readers(setup: Setup) -> Iterator[str]:
    yield (
        "What can be read from the embedding is the R² within donors of a blend of ridge and kernel regressions, each "
        "cell being predicted by fits that left it out."
    )
    if setup.given_head:
        yield "The share kept is the same R² for the model's own predictions."
    if setup.cells_read < setup.cells:
        yield f"The regressions were scored on a subsample of {setup.cells_read:,} cells."


def _neighbours(setup: Setup) -> Iterator[str]:
    columns = setup.columns
    voters = f"each cell's {NEIGHBOURS} nearest neighbours by {setup.question.get('metric') or 'Euclidean'} distance"
    if setup.is_across_batches:
        voters += f" that had another {columns['batch']}, among its nearest {REACH}"
    yield f"Biology shown is the R² of the targets, less each donor's and batch's offset, for the mean of {voters}."
    if columns["label"] and not setup.groups:
        yield "Label transfer is the balanced accuracy of the same neighbours' majority vote."
    if not columns["label"]:
        yield f"{len(setup.label_sizes)} k-means clusters of the RNA stood in for labels."
    if columns["batch"]:
        yield (
            f"Batch mixing is the share of a cell's neighbours of the same label and condition that had another "
            f"{columns['batch']}, relative to chance."
        )
    if columns["condition"]:
        yield (
            f"The response to {columns['condition']} is how much more often than by chance neighbours of the same "
            "label shared it, relative to the RNA's first 50 principal components."
        )
    if control := setup.question.get("control"):
        yield f"Each perturbation was held against {control}, at a false discovery rate of 5%."
