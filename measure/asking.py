"""Builds the `Question` from a study and its cells: which cells are tested, and on which targets.

A study is what the user wrote, with columns and proteins given by name. The question is the same
thing in arrays, with every default filled in. A target is what an embedding should predict of a
cell: an antibody, a gene programme's score, or its label. A study either compares two groups of
labels, or is an atlas, which asks about all of its cells.

Every way of calling the library comes through here, so all get the same checks on their cells and
targets. A check that fails raises a `StudyError` that says how to put it right.
"""

from dataclasses import replace

import numpy as np

from ..engine.runner import Call, Runner
from ..probes.arrays import Array, Fold, factorise
from ..reading.cells import Cells, Targets
from ..reading.features import match_antibody
from ..reading.labels import UNKNOWN, require_one_spelling, require_values
from ..study.errors import StudyError, quote_all
from ..study.schema import PROGRAMMES, Study
from .guards.cells import (
    NUMBER_PATTERN,
    are_labels_informative,
    mark_duplicates,
    require_cells_to_compare,
    require_clear_conditions,
    require_labels_to_compare,
)
from .levels import get_components, plan_components
from .question.clusters import cluster_cells
from .question.count_split import measure_reproducibility
from .question.layout import (
    CELLS_OF_AN_ATLAS,
    Layout,
    choose_sample,
    make_holdouts,
    subsample_atlas,
)
from .question.programmes import make_programme_targets
from .question.question import Question, Selection, drop_irreproducible_labels

UNINFORMATIVE_LABELS = (
    "the labels say nothing of their cells' RNA or antibodies. Unless they mark no real "
    "difference, they are in another order than the cells, as after obs.sort_index(inplace=True): "
    "join them to the cells by id"
)
AS_COPIES = "as copies of others"  # one of the reasons for which cells are left out


def resolve_target(study: Study, cells: Cells) -> Study:
    """Writes into the study what its target is, where reading the data had to decide that.

    Labels, gene programmes and conditions are all judged against the RNA, so this also refuses
    them for data that has none.
    """
    if study.data.condition and not cells.has_rna:
        raise StudyError(
            "A response to data.condition is measured in the cells' RNA, and the data has none."
        )

    kind = cells.targets.kind
    if kind.is_measured:  # beside the RNA, as antibodies are
        return study
    if not cells.has_rna:
        raise StudyError(
            f"With the {kind.plural} as the target, a study needs the cells' RNA, and the data "
            "has none."
        )
    if kind.are_programmes and study.head.predictions:
        raise StudyError(
            "No head predicts gene programmes. Remove head.predictions, or choose a target other "
            'than "rna".'
        )

    if kind.are_labels:
        return study.copy_with_labels_as_targets()
    return study.model_copy(update={"target": PROGRAMMES})


def build_question(
    study: Study,
    cells: Cells,
    runner: Runner,
    is_usable: Array,
    holds_out_half: bool = False,
    is_scan: bool = False,
) -> Question:
    """Chooses the cells and the targets of a study, and checks that they can give an answer.

    `is_usable` marks the cells that the model can read, by row of the data. `holds_out_half` is
    for a model that trains on proteins, which must be tested on other cells than it trained on.
    A scan, which searches all labels for losses, gets no gene programmes here, because it finds
    each label's own later. The `runner` caches the slow steps.
    """
    # Decide which cells are used, and which of them are tested.
    groups = _assign_groups(study, cells.labels)
    usable_rows = cells.splits.order[is_usable[cells.splits.order]]
    is_copy = mark_duplicates(cells, usable_rows)

    folds = cells.splits.list_folds(is_usable & ~is_copy)
    holds_out_half = holds_out_half and len(folds) > 1
    if holds_out_half:
        folds = [_join_alternate_folds(folds)]
    _require_enough_cells_in_folds(groups, list(study.groups), folds)

    layout = _lay_out_cells(study, cells, folds, holds_out_half)
    left_out = _count_left_out_cells(cells, is_usable, is_copy, layout)
    require_cells_to_compare(cells, layout)

    # Turn the annotations into integer codes. Cells without a batch, as those of a reference
    # often are, become a batch of their own.
    label_names, labels = _encode_column(cells.labels)
    batches_to_mix = factorise(cells.batches)
    known_conditions = np.where(cells.conditions == UNKNOWN, "", cells.conditions)
    condition_names, conditions = _encode_column(known_conditions)

    is_subsampled = not study.groups and len(layout.order) > CELLS_OF_AN_ATLAS
    if is_subsampled:
        layout = subsample_atlas(layout, labels, conditions, batches_to_mix)

    # Where labels or measured targets are lacking, make substitutes from the RNA.
    if not study.data.label and cells.has_rna:
        label_names, labels = _find_clusters(cells, layout, batches_to_mix, conditions, runner)

    label_check = runner.plan("Checking the labels", are_labels_informative, cells, layout.order)
    targets = cells.targets
    if targets.kind.are_programmes and not is_scan:
        targets = _find_programme_targets(cells, layout, groups, labels, runner, label_check)

    sample = choose_sample(layout, groups, labels=None if study.groups else labels)
    question = Question(
        group_names=list(study.groups),
        groups=groups,
        label_names=label_names,
        labels=labels,
        has_labels=bool(study.data.label),
        batches_to_mix=batches_to_mix,
        condition_names=condition_names,
        conditions=conditions,
        control=_find_control(study, condition_names),
        targets=targets,
        target_columns=_find_target_columns(study.proteins, cells, targets),
        target_names=study.proteins or targets.names,
        has_named_targets=bool(study.proteins),
        reported_targets=study.reported_targets,
        uncompared_figures=_list_uncompared_figures(study),
        pair_sets=_make_selections(study),
        folds=folds,
        holds_out_half=holds_out_half,
        layout=layout,
        is_subsampled=is_subsampled,
        sample=sample,
        donors_with_each_group=_find_shared_donors(cells.donors, groups, sample.rows[sample.test]),
        left_out=left_out,
        metric=study.metric,
        lookalike_neighbours=study.pairs.explicit_neighbours,
        fewest_cells=study.thresholds.min_cells,
        margin=study.thresholds.skill_margin,
        little_loss=study.thresholds.little_loss,
    )

    if study.data.condition and not is_scan:
        require_clear_conditions(cells, question, runner)
    return _apply_label_checks(question, cells, runner, label_check)


def _assign_groups(study: Study, labels: Array) -> Array:
    """Gives each cell its group: 0, 1, or -1 for neither. In an atlas, every cell is in group 0."""
    _require_named_labels(study, labels)
    if not study.groups:
        return np.zeros(len(labels), np.int8)

    memberships = [np.isin(labels, group_labels) for group_labels in study.groups.values()]
    return np.select(memberships, [0, 1], default=-1).astype(np.int8)


def _require_named_labels(study: Study, labels: Array) -> None:
    """Requires that each label which the study names is in the data, and is spelt in one way."""
    grouped_labels = []
    for name, group_labels in study.groups.items():
        require_values(group_labels, labels, f"Group {name!r}")
        grouped_labels += group_labels

    excluded_labels = []
    for pair_set in study.pair_sets.values():
        excluded_labels += pair_set.exclude
    require_values(excluded_labels, labels, "[pair_sets]")

    if grouped_labels:
        require_one_spelling(labels, "[groups]", grouped_labels)
    else:
        require_one_spelling(labels, "data.label", None)
    require_one_spelling(labels, "[pair_sets]", excluded_labels)


def _join_alternate_folds(folds: list[Fold]) -> Fold:
    """Makes a single split that tests about half of the cells: those of every other fold."""
    test_rows = np.concatenate([fold.test for fold in folds[::2]])
    first = folds[0]
    training_rows = first.train[~np.isin(first.train, test_rows)]
    validation_rows = first.validation[~np.isin(first.validation, test_rows)]
    return Fold(training_rows, validation_rows, test_rows)


def _require_enough_cells_in_folds(
    groups: Array, group_names: list[str], folds: list[Fold]
) -> None:
    """Requires that every fold can train and validate on each group, and some fold tests it."""
    training_sets = [fold.train for fold in folds]
    validation_sets = [fold.validation for fold in folds]
    requirements = [("training", training_sets, 2), ("validation", validation_sets, 1)]

    for group, name in enumerate(group_names):
        for role, row_sets, cells_needed in requirements:
            fewest_cells = min((groups[rows] == group).sum() for rows in row_sets)
            if fewest_cells < cells_needed:
                raise StudyError(
                    f"Group {name!r} has {fewest_cells} {role} cells in a fold. "
                    "Give it more cells, or choose another split."
                )
        if not any((groups[fold.test] == group).any() for fold in folds):
            raise StudyError(f"Group {name!r} has no test cells. Choose another split.")

    if min(len(fold.test) for fold in folds) < 2:
        raise StudyError("A fold has fewer than two test cells. Choose another split.")


def _lay_out_cells(study: Study, cells: Cells, folds: list[Fold], holds_out_half: bool) -> Layout:
    """Decides which fit predicts each cell, and within which stratum the cell is compared."""
    are_folds_random = bool(study.split.folds) and not holds_out_half
    holdouts = make_holdouts(folds, is_explicit=not are_folds_random)

    # Two groups are compared within donors. In an atlas one donor may be in several batches, and
    # what differs between those is no biology that an integration should keep.
    strata = None if study.groups else factorise(cells.donors, cells.batches)
    return Layout.from_cells(cells.ids, cells.donors, cells.splits.order, holdouts, strata)


def _count_left_out_cells(
    cells: Cells, is_usable: Array, is_copy: Array, layout: Layout
) -> dict[str, int]:
    """Counts the cells that are not used, by a reason that completes "120 dropped ..."."""
    eligible_rows = cells.splits.order  # the cells that have a target, and are not excluded
    usable_count = int(is_usable[eligible_rows].sum())
    copy_count = int(is_copy.sum())

    counts_by_reason = {
        _describe_ineligible_cells(cells): len(cells) - len(eligible_rows),
        "without genes": len(eligible_rows) - usable_count,
        AS_COPIES: copy_count,
        "without a value to split by": usable_count - copy_count - len(layout.order),
    }
    return {reason: count for reason, count in counts_by_reason.items() if count}


def _describe_ineligible_cells(cells: Cells) -> str:
    """Says why reading the data may have set a cell aside, as in "without a label or excluded"."""
    reasons = []
    if cells.targets.kind.are_labels:
        reasons.append("without a label")
    elif not cells.targets.kind.are_programmes:
        reasons.append("without antibodies")
    if cells.excluded_count:
        reasons.append("excluded")
    return " or ".join(reasons)


def _encode_column(column: Array) -> tuple[list[str], Array]:
    """Gives a text column's sorted values, and each cell's position among them, or -1 for ""."""
    names, codes = np.unique(column, return_inverse=True)
    if names[0] == "":  # which sorts first
        names = names[1:]
        codes = codes - 1
    return names.tolist(), codes.astype(np.int32)


def _find_clusters(
    cells: Cells, layout: Layout, batches: Array, conditions: Array, runner: Runner
) -> tuple[list[str], Array]:
    """Clusters the RNA to stand in for labels. Gives the clusters' names, and each cell's code."""
    rows = layout.order
    samples = factorise(layout.donors[rows], batches[rows], conditions[rows])
    components = get_components(cells.rna, layout, runner)
    clusters = runner.run("Clustering", cluster_cells, components, rows, samples)

    names = [f"cluster {number + 1}" for number in range(clusters.max() + 1)]
    return names, clusters


def _find_programme_targets(
    cells: Cells,
    layout: Layout,
    groups: Array,
    labels: Array,
    runner: Runner,
    label_check: Call[bool],
) -> Targets:
    """Finds the gene programmes of the cells that are in a group, to serve as their targets.

    The RNA's principal components and the `label_check` are needed later in any case, so they are
    computed in parallel and left in the cache.
    """
    rows = layout.order[groups[layout.order] >= 0]
    programmes_call = runner.plan(
        "Finding gene programmes", make_programme_targets, cells.rna, rows, layout.strata, labels
    )
    components_call = plan_components(cells.rna, layout, runner)
    runner.prepare([programmes_call, components_call, label_check])
    return programmes_call.result


def _find_control(study: Study, condition_names: list[str]) -> str:
    """Finds a screen's control as the data spells it, or gives "" if the study is no screen."""
    control = study.data.control
    if control is None:
        return ""

    for condition in condition_names:
        # A column of numbers may spell the control 0 as "0.0".
        are_numbers = NUMBER_PATTERN.fullmatch(condition) and NUMBER_PATTERN.fullmatch(control)
        if condition == control or (are_numbers and float(condition) == float(control)):
            return condition
    raise StudyError(
        f"The control {control!r} is not a value of the condition {study.data.condition!r}. It "
        f"has {quote_all(condition_names)}."
    )


def _find_target_columns(proteins: list[str], cells: Cells, targets: Targets) -> Array:
    """Finds the panel's column for each named protein. If none is named, it gives all columns."""
    if not proteins:
        return np.arange(len(targets.names))

    gene_names = set(cells.gene_names.tolist())
    panel_names = cells.targets.names
    columns = [match_antibody(name, panel_names, gene_names, "the antibodies") for name in proteins]
    if len(set(columns)) < len(columns):
        raise StudyError(
            f"Two of the proteins {quote_all(proteins)} are the same antibody. Remove one."
        )
    return np.array(columns, int)


def _list_uncompared_figures(study: Study) -> list[str]:
    """Names the figures in which two models are not compared in this kind of study."""
    if not study.has_pairs:
        # "mixing" is how often a cell's neighbours are of another type. Label transfer replaces it.
        return ["mixing"]

    # Two groups are judged on their proteins and on how they are confused with each other. They
    # are judged on batch mixing only if the study names its batches.
    uncompared = ["shown", "shown_among_own_label", "label_transfer"]
    if not study.data.batch:
        uncompared.append("batch_mixing")
    return uncompared


def _make_selections(study: Study) -> dict[str, Selection]:
    """Gives the cells of each pair set, which is a named subset that leaves out some labels."""
    return {
        name: Selection(without_labels=tuple(sorted(pair_set.exclude)))
        for name, pair_set in study.pair_sets.items()
    }


def _find_shared_donors(donors: Array, groups: Array, rows: Array) -> list[str]:
    """Names the donors that have cells of every group among `rows`."""
    donors_by_group = []
    for group in range(groups.max() + 1):
        group_rows = rows[groups[rows] == group]
        donors_by_group.append(set(donors[group_rows].tolist()))
    return sorted(set.intersection(*donors_by_group) - {""})


def _apply_label_checks(
    question: Question, cells: Cells, runner: Runner, label_check: Call[bool]
) -> Question:
    """Checks the labels, and gives the question with only what they can answer.

    Labels that say nothing of their cells leave no target with an answer. Where the labels are
    themselves the targets, those that may be mere counting noise are dropped.
    """
    if not question.group_names:
        require_labels_to_compare(cells, question.layout, question.kind, question.fewest_cells)

    are_informative = label_check.result
    if not are_informative:
        return replace(question, label_problem=UNINFORMATIVE_LABELS)
    if not question.kind.are_labels:
        return question

    indicators = question.get_target_values(question.sample.rows)
    reproducibility = runner.run(
        "Splitting the counts", measure_reproducibility, cells.rna, indicators, question.sample
    )
    return drop_irreproducible_labels(question, reproducibility)
