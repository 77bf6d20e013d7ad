"""From a study and its cells to the question. Every guard on cells and targets runs here, whatever the call."""

from dataclasses import replace

import numpy as np

from ..engine.runner import Call, Runner
from ..probes.arrays import Array, Fold, factorise
from ..reading.cells import Cells
from ..reading.features import match_antibody
from ..reading.labels import UNKNOWN, require_one_spelling, require_values
from ..study.errors import StudyError, quote_all
from ..study.schema import PROGRAMMES, Study
from .guards.cells import (
    NUMBER,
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

NOT_THEIR_LABELS = (
    "the labels say nothing of their cells' RNA or antibodies. Unless they mark no real difference, they are in "
    "another order than the cells, as after obs.sort_index(inplace=True): join them to the cells by id"
)


AS_COPIES = "as copies of others"


def resolve_target(study: Study, cells: Cells) -> Study:
    """Unless the study names it, the data decides what the target is."""
    kind = cells.targets.kind
    if study.data.condition and not cells.has_rna:
        raise StudyError(
            "A response to data.condition is measured in the cells' RNA, and the data has none."
        )
    if kind.is_measured:
        return study
    if not cells.has_rna:
        raise StudyError(
            f"With the {kind.plural} as the target, a study needs the cells' RNA, and the data has none."
        )
    if kind.are_programmes and study.head.predictions:
        raise StudyError(
            'No head predicts gene programmes. Leave out head.predictions, or target = "rna".'
        )
    return (
        study.with_labels_as_targets()
        if kind.are_labels
        else study.model_copy(update={"target": PROGRAMMES})
    )


def build_question(
    study: Study,
    cells: Cells,
    runner: Runner,
    is_usable: Array,
    splits_counts: bool = False,
    is_scan: bool = False,
) -> Question:
    """`is_usable` marks the cells that the model can read. A scan finds each label's own programmes, later."""
    groups = _groups(study, cells.labels)
    is_copy = mark_duplicates(cells, cells.splits.order[is_usable[cells.splits.order]])
    folds = cells.splits.folds(is_usable & ~is_copy)
    splits_counts = splits_counts and len(folds) > 1
    if splits_counts:
        folds = [_every_other(folds)]
    _require_groups_in_folds(groups, list(study.groups), folds)
    holdouts = make_holdouts(folds, is_explicit=splits_counts or not study.split.folds)
    # One donor may be in several batches. What differs between those is no biology that an integration should keep.
    strata = None if study.groups else factorise(cells.donors, cells.batches)
    layout = Layout.from_cells(cells.ids, cells.donors, cells.splits.order, holdouts, strata)
    left_out = _left_out(cells, is_usable, is_copy, layout)
    require_cells_to_compare(cells, layout)

    label_names, labels = _coded(cells.labels)
    batches_to_mix = factorise(
        cells.batches
    )  # cells without one are a batch of their own, as a reference's often are
    condition_names, conditions = _coded(
        np.where(cells.conditions == UNKNOWN, "", cells.conditions)
    )
    is_thinned = not study.groups and len(layout.order) > CELLS_OF_AN_ATLAS
    if is_thinned:
        layout = subsample_atlas(layout, labels, conditions, batches_to_mix)
    if not study.data.label and cells.has_rna:
        settings = factorise(
            *(column[layout.order] for column in (layout.donors, batches_to_mix, conditions))
        )
        labels = runner.run(
            "Clustering",
            cluster_cells,
            get_components(cells.rna, layout, runner),
            layout.order,
            settings,
        )
        label_names = [f"cluster {number + 1}" for number in range(labels.max() + 1)]
    label_check = runner.plan("Checking the labels", are_labels_informative, cells, layout.order)
    targets = cells.targets
    if targets.kind.are_programmes and not is_scan:
        rows = layout.order[groups[layout.order] >= 0]
        finding = runner.plan(
            "Finding gene programmes",
            make_programme_targets,
            cells.rna,
            rows,
            layout.strata,
            labels,
        )
        runner.prepare(
            [finding, plan_components(cells.rna, layout, runner), label_check]
        )  # side by side
        targets = finding.result

    sample = choose_sample(layout, groups, None if study.groups else labels)
    question = Question(
        group_names=list(study.groups),
        groups=groups,
        label_names=label_names,
        labels=labels,
        batches_to_mix=batches_to_mix,
        condition_names=condition_names,
        conditions=conditions,
        control=_find_control(study, condition_names),
        has_labels=bool(study.data.label),
        metric=study.metric,
        pair_sets={
            name: Selection(tuple(sorted(kept.exclude))) for name, kept in study.pair_sets.items()
        },
        targets=targets,
        columns=_columns(study.proteins, cells)
        if study.proteins
        else np.arange(len(targets.names)),
        names=study.proteins or targets.names,
        are_named=bool(study.proteins),
        reported=study.asked_about,
        uncompared=_list_uncompared(study),
        folds=folds,
        splits_counts=splits_counts,
        layout=layout,
        is_subsampled=is_thinned,
        sample=sample,
        neighbours=study.pairs.given_neighbours,
        donors_with_each_group=_find_shared_donors(cells.donors, groups, sample.rows[sample.test]),
        fewest_cells=study.thresholds.min_cells,
        margin=study.thresholds.skill_margin,
        little_loss=study.thresholds.little_loss,
        left_out=left_out,
    )
    if study.data.condition and not is_scan:
        require_clear_conditions(cells, question, runner)
    return _with_labels_checked(question, cells, runner, label_check)


def _find_control(study: Study, conditions: list[str]) -> str:
    """A column of numbers may spell its control 0 as "0.0"."""
    control = study.data.control
    if control is None:
        return ""
    for condition in conditions:
        are_numbers = NUMBER.fullmatch(condition) and NUMBER.fullmatch(control)
        if condition == control or (are_numbers and float(condition) == float(control)):
            return condition
    raise StudyError(
        f"The control {control!r} is no value of the condition {study.data.condition!r}. It has {quote_all(conditions)}."
    )


def _list_uncompared(study: Study) -> list[str]:
    if not study.has_pairs:
        return ["mixing"]  # label transfer takes its place
    # Two groups are held to their proteins and their confusion, and to batches only if the study names them.
    of_an_atlas = ["shown", "shown_among_own_label", "label_transfer"]
    return of_an_atlas if study.data.batch else [*of_an_atlas, "batch_mixing"]


def _find_shared_donors(donors: Array, groups: Array, rows: Array) -> list[str]:
    """Finds the donors that have cells of every group among `rows`."""
    by_group = [
        set(donors[rows[groups[rows] == group]].tolist()) for group in range(groups.max() + 1)
    ]
    return sorted(set.intersection(*by_group) - {""})


def _coded(column: Array) -> tuple[list[str], Array]:
    """Its values, and each cell's place among them; -1 for none."""
    names, codes = np.unique(column, return_inverse=True)
    has_none = names[0] == ""
    return names[int(has_none) :].tolist(), (codes - has_none).astype(np.int32)


def _with_labels_checked(
    question: Question, cells: Cells, runner: Runner, label_check: Call[bool]
) -> Question:
    layout = question.layout
    if not question.group_names:
        require_labels_to_compare(cells, layout, question.kind, question.fewest_cells)
    if not label_check.result:
        return replace(question, problem=NOT_THEIR_LABELS)
    if not question.kind.are_labels:
        return question
    values = question.values(question.sample.rows)
    return drop_irreproducible_labels(
        question,
        runner.run(
            "Splitting the counts", measure_reproducibility, cells.rna, values, question.sample
        ),
    )


def _groups(study: Study, labels: Array) -> Array:
    grouped = [label for group in study.groups.values() for label in group]
    excluded = [label for pair_set in study.pair_sets.values() for label in pair_set.exclude]
    for name, group in study.groups.items():
        require_values(group, labels, f"Group {name!r}")
    require_values(excluded, labels, "[pair_sets]")
    require_one_spelling(labels, "[groups]" if grouped else "data.label", grouped or None)
    require_one_spelling(labels, "[pair_sets]", excluded)
    if not study.groups:
        return np.zeros(len(labels), np.int8)
    return np.select(
        [np.isin(labels, group) for group in study.groups.values()], [0, 1], -1
    ).astype(np.int8)


def _columns(names: list[str], cells: Cells) -> Array:
    genes = set(cells.gene_names.tolist())
    columns = [match_antibody(name, cells.targets.names, genes, "the antibodies") for name in names]
    if len(set(columns)) < len(columns):
        raise StudyError(
            f"Two of the proteins {quote_all(names)} are the same antibody. Remove one."
        )
    return np.array(columns, int)


def _every_other(folds: list[Fold]) -> Fold:
    """One split, which tests on the test cells of every other fold."""
    test, first = np.concatenate([fold.test for fold in folds[::2]]), folds[0]
    return Fold(
        first.train[~np.isin(first.train, test)],
        first.validation[~np.isin(first.validation, test)],
        test,
    )


def _require_groups_in_folds(groups: Array, names: list[str], folds: list[Fold]) -> None:
    parts = {
        "training": [fold.train for fold in folds],
        "validation": [fold.validation for fold in folds],
    }
    for group, name in enumerate(names):
        for part, least in (("training", 2), ("validation", 1)):
            if (fewest := min((groups[rows] == group).sum() for rows in parts[part])) < least:
                raise StudyError(
                    f"Group {name!r} has {fewest} {part} cells in a fold. Give it more cells, or choose another split."
                )
        if not any((groups[fold.test] == group).any() for fold in folds):
            raise StudyError(f"Group {name!r} has no test cells. Choose another split.")
    if min(len(fold.test) for fold in folds) < 2:
        raise StudyError("A fold has fewer than two test cells. Choose another split.")


def _left_out(cells: Cells, is_usable: Array, is_copy: Array, layout: Layout) -> dict[str, int]:
    measured, copies = cells.splits.order, int(is_copy.sum())
    with_genes = int(is_usable[measured].sum())
    kind = cells.targets.kind
    lacking = (
        "without a label"
        if kind.are_labels
        else ""
        if kind.are_programmes
        else "without antibodies"
    )
    reasons = {
        " or ".join(filter(None, [lacking, "excluded" if cells.excluded else ""])): len(cells)
        - len(measured),
        "without genes": len(measured) - with_genes,
        AS_COPIES: copies,
        "without a value to split by": with_genes - copies - len(layout.order),
    }
    return {reason: count for reason, count in reasons.items() if count}
