"""Writes a methods paragraph that can be pasted into a paper.

It is put together from the study's setup, so it mentions only what applies to that study.
"""

from ..measure.neighbours.search import NEIGHBOURS, REACH
from ..measure.provenance.setup import Setup
from ..study.schema import ALL
from .formats.blocks import Page, paragraph, section
from .words import count_noun, join_first_few, name_both_groups

MOST_TARGETS_NAMED = 8


def show_methods(setup: Setup, model: str = "", addition: str = "") -> Page:
    """Shows the methods paragraph under its heading, with any `addition` at its end."""
    text = f"{describe_methods(setup, model)} {addition}".strip()
    return section("Methods", paragraph(text))


def describe_methods(setup: Setup, model: str = "") -> str:
    """Gives the methods paragraph. `model` names what was judged, if not the setup's own model."""
    sentences = [
        _describe_model_and_regressions(setup, model),
        *_describe_neighbours(setup),
        _describe_intervals(setup),
    ]
    return " ".join(sentences)


def show_scan_methods(setup: Setup) -> Page:
    """Shows the methods paragraph of a scan, which measures no figure of the neighbours."""
    margin_in_points = 100 * setup.question["thresholds"]["little_loss"]
    sentences = [
        _describe_model_and_regressions(setup, model=""),
        _describe_intervals(setup),
        "Confused pairs of labels, and each label's states, were tested at a false discovery rate "
        f"of 5%. A state's loss had to exceed {margin_in_points:g} percentage points.",
    ]
    return section("Methods", paragraph(" ".join(sentences)))


def _describe_model_and_regressions(setup: Setup, model: str) -> str:
    sentences = [
        _describe_evaluation(setup, model or f"the model {setup.model!r}"),
        f"The target was {_name_target(setup)}.",
        *_describe_regressions(setup),
    ]
    return " ".join(sentences)


def _describe_evaluation(setup: Setup, model: str) -> str:
    """Says what was evaluated, with which software, and on which cells."""
    versions = setup.provenance["versions"]
    software = (
        f"cellclaims {versions['cellclaims']} (Python {versions['python']}, "
        f"NumPy {versions['numpy']}, scikit-learn {versions['scikit-learn']})"
    )

    cells = f"{setup.cell_count:,} {name_both_groups(setup.groups)}"
    donor_column = setup.columns["donor"]
    if donor_column:
        cells += f" from {count_noun(setup.donor_count, 'donor')} (column {donor_column})"
    if setup.is_subsampled:
        cells += ", a subsample of the atlas that keeps its rare labels"

    return f"We evaluated {model} with {software} on {cells}."


def _name_target(setup: Setup) -> str:
    """Names what the embedding was asked to tell, as in "CD8a and CD4, as centred log ratios"."""
    kind = setup.kind
    if kind.are_labels:
        return f"the cells' labels (column {setup.columns['label']})"
    if not setup.targets:  # a scan, which has a target for each of its questions
        return "the label, between two labels; and within one, its own gene programmes"

    names = [setup.display_names[protein] for protein in setup.proteins if protein != ALL]
    if names:
        targets = join_first_few(names, MOST_TARGETS_NAMED)
    else:
        targets = kind.describe_count(len(setup.targets))

    if kind.are_programmes:
        return f"{targets}: {_define_programmes(setup)}"
    if kind.are_counts:
        return f"{targets}, as centred log ratios"
    return targets


def _define_programmes(setup: Setup) -> str:
    # Only whole counts can be split in two. Without them, the genes are split instead.
    if setup.has_umis:
        values = "Pearson residuals"
        split_data = "counts"
    else:
        values = "log expression"
        split_data = "genes"

    return (
        f"the leading within-donor components of the {values} that repeated between two halves of "
        f"the {split_data}, less the effect of sequencing depth among like cells"
    )


def _describe_regressions(setup: Setup) -> list[str]:
    sentences = [
        "What can be read from the embedding is the R² within donors of stacked ridge and kernel "
        "regressions, each cell being predicted by fits that left it out."
    ]
    if setup.has_head:
        sentences.append("The share kept is the same R² for the model's own predictions.")
    if setup.regression_cell_count < setup.cell_count:
        sentences.append(
            f"The regressions were scored on a subsample of {setup.regression_cell_count:,} cells."
        )
    return sentences


def _describe_neighbours(setup: Setup) -> list[str]:
    """Defines each figure that comes from a cell's neighbours, where the study has its column."""
    columns = setup.columns
    metric = setup.question.get("metric") or "Euclidean"
    neighbours = f"each cell's {NEIGHBOURS} nearest neighbours by {metric} distance"
    if setup.is_across_batches:
        neighbours += f" that had another {columns['batch']}, among its nearest {REACH}"

    sentences = [
        "Biology shown is the R² of the targets, less each donor's and batch's offset, "
        f"for the mean of {neighbours}."
    ]
    if setup.groups:
        sentences.append(
            "Confusion is the share of a cell's neighbours, among the two groups' cells of its "
            "donor, that were of the other group."
        )
    if not columns["label"]:
        cluster_count = len(setup.label_sizes)
        sentences.append(f"{cluster_count} k-means clusters of the RNA stood in for labels.")
    elif not setup.groups:
        sentences.append(
            "Label transfer is the balanced accuracy of the same neighbours' majority vote."
        )
    if columns["batch"]:
        sentences.append(
            "Batch mixing is the share of a cell's neighbours of the same label and condition "
            f"that had another {columns['batch']}, relative to chance."
        )
    if columns["condition"]:
        sentences.append(
            f"The response to {columns['condition']} is how much more often than by chance "
            "neighbours of the same label shared it, relative to the RNA's first 50 principal "
            "components."
        )

    control = setup.question.get("control")
    if control:
        sentences.append(
            f"Each perturbation was compared with {control}, at a false discovery rate of 5%."
        )
    return sentences


def _describe_intervals(setup: Setup) -> str:
    margin_in_points = 100 * setup.question["thresholds"]["skill_margin"]
    test_split, _, _ = setup.choices["Split"].partition("; validation is ")
    return (
        "Intervals are 95%, by the delta method, and paired between models. A loss was called "
        f"where its lower bound exceeded {margin_in_points:g} percentage points (method "
        f"{setup.method}; split: {test_split}; seed {setup.seed})."
    )
