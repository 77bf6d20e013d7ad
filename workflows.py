"""The way from a study to each kind of result: `diagnose`, `scan`, `rank` and `compare`.

Each workflow has the same three steps. `measure` gives a table of figures, which are statistics
with their standard errors. `judge` draws verdicts from that table. Both are then handed to a class
from `pages`, which is the result that the user gets.
"""

from collections.abc import Sequence
from itertools import chain

from .engine.runner import Runner
from .judge.comparison import Outcome, compare_models, find_first_difference
from .judge.diagnosis import Assessment, assess_model
from .judge.pooling import pool_figures
from .judge.ranking import rank_models
from .judge.scan import read_scan
from .measure.details import collect_details
from .measure.figures import Figures
from .measure.measuring import measure_in_detail
from .measure.model_sets import MeasuredDataset, measure_all
from .measure.neighbours.maps import prepare_maps
from .measure.pipeline import (
    LoadedStudy,
    embed,
    get_lookalikes,
    measure_baselines,
    measure_other_seeds,
    plan_leak_checks,
    tabulate_facts,
)
from .measure.provenance.setup import describe_setup
from .measure.scan.label_pairs import scan_model
from .measure.unjudged import UnjudgedColumn, find_unjudged_in_a_scan
from .pages.comparison import ComparedSet, Comparison
from .pages.diagnosis.results import Results
from .pages.ranking.results import Ranking
from .pages.ranking.sets import RankedSet
from .pages.scan import Scan
from .study.model_studies import ModelStudies
from .study.schema import Thresholds


def diagnose_study(loaded: LoadedStudy) -> Results:
    """Finds what one model keeps and loses, and in which of its parts."""
    study = loaded.study
    cells = loaded.cells
    question = loaded.question
    runner = loaded.runner

    embedded = embed(loaded)
    lookalikes = get_lookalikes(loaded, embedded) if study.has_pairs else None
    neighbour_baseline, top_level = measure_baselines(cells, question, runner, embedded)

    # The checks of whether the model has seen the labels run beside the measuring.
    arguments = (cells, question, neighbour_baseline, top_level, embedded, lookalikes)
    measuring = runner.plan("Measuring the model", measure_in_detail, *arguments)
    runner.prepare([measuring, *plan_leak_checks(loaded, embedded)])
    measured = measuring.result
    assert measured.details

    figures = Figures(measured.figures + tabulate_facts(loaded, embedded))
    assessment = assess_model(figures, study.thresholds)

    # A diagnosis gives each protein a line of its own, so one that is not judged needs no caution.
    unjudged_columns = [column for column in measured.unjudged if column.key != "protein"]
    setup = describe_setup(loaded, list(embedded.depths), unjudged_columns)

    # Only a model's first seed is diagnosed, but all its seeds count when it is compared.
    final_figures = Figures(figures.where(is_final=True) + measure_other_seeds(loaded))
    return Results(
        setup=setup,
        figures=figures,
        final=pool_figures(final_figures),
        assessment=assessment,
        unjudged=measured.unjudged,
        details=collect_details(loaded, embedded, lookalikes, measured.details),
    )


def scan_study(loaded: LoadedStudy) -> Scan:
    """Finds where one model loses the most, between any two labels and within each."""
    scanned = scan_model(loaded)
    losses = read_scan(scanned.figures, len(scanned.unmeasured), loaded.study.thresholds)
    setup = describe_setup(loaded, scanned.depths, find_unjudged_in_a_scan(loaded.cells))
    return Scan(setup, losses, scanned.pairs, scanned.unmeasured)


def rank_studies(studies: ModelStudies, runner: Runner) -> Ranking:
    """Orders several models, in each data set and over all of them."""
    by_dataset = measure_all(studies, runner, "The models cannot be ranked", is_ranking=True)
    thresholds = _get_thresholds(by_dataset)

    ranked_sets = {}
    for dataset, measured in by_dataset.items():
        name = dataset or measured.loaded.study.name  # a single data set has no name of its own
        ranked_sets[name] = _rank_in_dataset(measured, thresholds)

    if len(ranked_sets) > 1:
        order = rank_models(_join_figures(by_dataset), thresholds, _join_unjudged(by_dataset))
    else:
        (only_set,) = ranked_sets.values()
        order = only_set.order
    return Ranking(order, ranked_sets)


def _rank_in_dataset(measured: MeasuredDataset, thresholds: Thresholds) -> RankedSet:
    loaded = measured.loaded
    return RankedSet(
        setup=describe_setup(loaded, measured.depths, measured.unjudged),
        order=rank_models(measured.figures, thresholds, measured.unjudged),
        assessments=_assess_models(measured.figures.group_by("model"), thresholds),
        maps=prepare_maps(loaded.cells, loaded.question, measured.geometries),
    )


def compare_studies(studies: ModelStudies, runner: Runner, names: Sequence[str]) -> Comparison:
    """Finds whether a new model is worse than an old one, in each data set and over all of them.

    In `studies` the models are called "old" and "new". The report shows their two `names`.
    """
    by_dataset = measure_all(studies, runner, "The models cannot be compared")
    thresholds = _get_thresholds(by_dataset)

    pooled = pool_figures(_join_figures(by_dataset).where(is_final=True))
    outcome = _compare_new_with_old(pooled, thresholds, _join_unjudged(by_dataset))

    compared_sets = {}
    for dataset, measured in by_dataset.items():
        in_dataset = pooled.where(dataset=dataset)
        compared_sets[dataset] = _compare_in_dataset(measured, in_dataset, thresholds)
    return Comparison(names[0], names[1], outcome, compared_sets)


def _compare_in_dataset(
    measured: MeasuredDataset, pooled: Figures, thresholds: Thresholds
) -> ComparedSet:
    # The verdict rests on all the seeds. What explains it is taken from each model's first.
    first_seeds = measured.figures.where(seed=0).group_by("model")
    return ComparedSet(
        setup=describe_setup(measured.loaded, measured.depths, measured.unjudged),
        outcome=_compare_new_with_old(pooled, thresholds, measured.unjudged),
        assessments=_assess_models(first_seeds, thresholds),
        first_difference=find_first_difference(first_seeds["old"], first_seeds["new"], thresholds),
        has_one_head=measured.has_head["old"] != measured.has_head["new"],
    )


def _compare_new_with_old(
    pooled: Figures, thresholds: Thresholds, unjudged: list[UnjudgedColumn]
) -> Outcome:
    old = pooled.where(model="old")
    new = pooled.where(model="new")
    return compare_models(old, new, thresholds, unjudged)


def _assess_models(by_model: dict[str, Figures], thresholds: Thresholds) -> dict[str, Assessment]:
    return {model: assess_model(rows, thresholds) for model, rows in by_model.items()}


def _get_thresholds(by_dataset: dict[str, MeasuredDataset]) -> Thresholds:
    """Gives the first data set's thresholds, by which all are judged."""
    first_set = next(iter(by_dataset.values()))
    return first_set.loaded.study.thresholds


def _join_figures(by_dataset: dict[str, MeasuredDataset]) -> Figures:
    return Figures(chain.from_iterable(measured.figures for measured in by_dataset.values()))


def _join_unjudged(by_dataset: dict[str, MeasuredDataset]) -> list[UnjudgedColumn]:
    return list(chain.from_iterable(measured.unjudged for measured in by_dataset.values()))
