"""The way from a study to each kind of result: measure its figures, judge them, and hand both to a page."""

from collections.abc import Sequence
from itertools import chain

from .engine.runner import Runner
from .judge.comparison import compare_models, find_first_difference
from .judge.diagnosis import assess_model
from .judge.pooling import pool_figures
from .judge.ranking import rank_models
from .judge.scan import read_scan
from .measure.details import collect_details
from .measure.figures import Figures
from .measure.measuring import measure_in_detail
from .measure.model_sets import MeasuredSet, measure_all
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


def diagnose_study(loaded: LoadedStudy) -> Results:
    study, cells, question = loaded.study, loaded.cells, loaded.question
    embedded = embed(loaded)
    lookalikes = get_lookalikes(loaded, embedded) if study.has_pairs else None
    reference, top = measure_baselines(cells, question, loaded.runner, embedded)
    measuring = loaded.runner.plan(
        "Reading each level",
        measure_in_detail,
        cells,
        question,
        reference,
        top,
        embedded,
        lookalikes,
    )
    loaded.runner.prepare([measuring, *plan_leak_checks(loaded, embedded)])
    measured = measuring.result
    figures = Figures(measured.figures + tabulate_facts(loaded, embedded))

    assessment = assess_model(figures, study.thresholds)

    assert measured.details
    # A diagnosis gives each protein a line of its own, so that needs no caution.
    unjudged_columns = [column for column in measured.unjudged if column.key != "protein"]
    return Results(
        setup=describe_setup(loaded, list(embedded.depths), unjudged_columns),
        figures=figures,
        final=pool_figures(Figures(figures.where(is_final=True) + measure_other_seeds(loaded))),
        assessment=assessment,
        unjudged=measured.unjudged,
        particulars=collect_details(loaded, embedded, lookalikes, measured.details),
    )


def scan_study(loaded: LoadedStudy) -> Scan:
    scanned = scan_model(loaded)
    losses = read_scan(scanned.figures, len(scanned.unmeasured), loaded.study.thresholds)
    setup = describe_setup(loaded, scanned.depths, find_unjudged_in_a_scan(loaded.cells))
    return Scan(setup, losses, scanned.pairs, scanned.unmeasured)


def rank_studies(entrants: ModelStudies, runner: Runner) -> Ranking:
    measured = measure_all(entrants, runner, "The models cannot be ranked", is_ranking=True)
    limits = next(iter(measured.values())).loaded.study.thresholds

    sets = {}
    for dataset, one in measured.items():
        by_model = one.figures.group_by("model")
        sets[dataset or one.loaded.study.name] = RankedSet(
            setup=describe_setup(one.loaded, one.depths, one.unjudged),
            order=rank_models(one.figures, limits, one.unjudged),
            assessments={model: assess_model(rows, limits) for model, rows in by_model.items()},
            maps=prepare_maps(one.loaded.cells, one.loaded.question, one.geometries),
        )
    order = next(iter(sets.values())).order
    if len(sets) > 1:
        order = rank_models(_join_figures(measured), limits, _join_unjudged(measured))
    return Ranking(order, sets)


def compare_studies(entrants: ModelStudies, runner: Runner, names: Sequence[str]) -> Comparison:
    """Each data set has the models "old" and "new", whose `names` are for the page."""
    measured = measure_all(entrants, runner, "The models cannot be compared")
    limits = next(iter(measured.values())).loaded.study.thresholds

    pooled = pool_figures(_join_figures(measured).where(is_final=True))
    old, new = pooled.where(model="old"), pooled.where(model="new")
    outcome = compare_models(old, new, limits, _join_unjudged(measured))

    sets = {}
    for dataset, one in measured.items():
        first_seeds = one.figures.where(seed=0).group_by("model")
        sets[dataset] = ComparedSet(
            setup=describe_setup(one.loaded, one.depths, one.unjudged),
            outcome=compare_models(
                old.where(dataset=dataset), new.where(dataset=dataset), limits, one.unjudged
            ),
            assessments={model: assess_model(rows, limits) for model, rows in first_seeds.items()},
            first_difference=find_first_difference(first_seeds["old"], first_seeds["new"], limits),
            has_one_head=one.has_head["old"] != one.has_head["new"],
        )
    return Comparison(names[0], names[1], outcome, sets)


def _join_figures(measured: dict[str, MeasuredSet]) -> Figures:
    return Figures(chain.from_iterable(one.figures for one in measured.values()))


def _join_unjudged(measured: dict[str, MeasuredSet]) -> list[UnjudgedColumn]:
    return [column for one in measured.values() for column in one.unjudged]
