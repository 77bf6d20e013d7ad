import importlib
import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
from simulated import WORLDS, simulate

from cellclaims import Evidence
from cellclaims.judge.conditions import Estimate
from cellclaims.judge.methods import METHODS, Comparison
from cellclaims.measure.measurements import read_reference
from cellclaims.study.loading import load_study
from helpers import KEYS

ORDER = ["refuted", "inconclusive", "supported"]
TINY_MARGINS = {"gap_margin": 0.001, "skill_margin": 0.001}


@pytest.fixture
def kept(data):
    return Evidence(data, **KEYS).overall("kept", "P1", "all")


def test_three_valued_logic(kept):
    conditions = [kept.above(bound) for bound in (kept.high + 0.1, kept.value, kept.low - 0.1)]
    assert [condition.verdict for condition in conditions] == ORDER
    for (one, a), (other, b) in itertools.product(enumerate(conditions), repeat=2):
        expected = [ORDER[min(one, other)], ORDER[max(one, other)], ORDER[2 - one]]
        assert [(a & b).verdict, (a | b).verdict, (~a).verdict] == expected


def test_nan_and_pythons_own_and_never_give_a_verdict(kept):
    undefined, known = replace(kept, low=math.nan, high=math.nan).above(0), kept.above(2)
    assert {own.verdict for own in (undefined, ~undefined, undefined & known, undefined | known)} == {"not_evaluable"}
    with pytest.raises(TypeError, match="three values"):
        bool(known)


def side(estimate, margin):
    """Where its interval lies."""
    if estimate.low > margin or estimate.high < 0:
        return "gain" if estimate.low > margin else "loss"
    if estimate.low > 0 and estimate.high < margin:
        return "small gain"
    return "either" if estimate.low < 0 < margin < estimate.high else "none of these"


@pytest.mark.parametrize(
    ("world", "readouts", "margins", "sides", "calibrated", "published"),
    [
        ("loss_in_head", ("linear", "head"), {}, ("gain", "gain"), "supported", "supported"),
        ("noise_head", ("head", "shuffled"), {}, ("gain", "loss"), "refuted", "supported"),
        ("loss_in_head", ("head", "shuffled"), {"gap_margin": 0.5}, ("small gain", "gain"), "refuted", "supported"),
        ("no_loss", ("linear", "mlp"), TINY_MARGINS, ("either", "either"), "inconclusive", "inconclusive"),
        ("noise_head", ("shuffled", "head"), {}, ("loss", "gain"), "refuted", "refuted"),
    ],
)
def test_is_better(world, readouts, margins, sides, calibrated, published):
    data = simulate(WORLDS[world], 600, 0)
    for method, verdict in (("calibrated", calibrated), ("published", published)):
        evidence = Evidence(data, **KEYS, **margins, method=method)
        gain, least = evidence.compare(*readouts, "z", "P1", "all"), evidence.thresholds
        assert (side(gain.gap_ratio, least.gap_margin), side(gain.skill, least.skill_margin)) == sides
        assert gain.is_better().verdict == verdict


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("loss_in_head", [(56, 56), (1, 56)]),
        ("loss_in_representation", [(0, 56), (0, 56)]),
        ("mlp_beats_linear", [(18, 24), (24, 24)]),
        ("mlp_beats_head", [(24, 24), (18, 24)]),
    ],
)
def test_the_published_method_on_the_published_figures(name, counts):
    study = load_study("bone-marrow")
    rows = {line.identity: (line.value, line.low, line.high) for line in read_reference(study).figures}
    evidence = SimpleNamespace(
        method=METHODS["published"],
        thresholds=study.thresholds,
        order_rate=lambda depth, pair_set: Estimate(
            "order", *rows["order_rate", pair_set, depth, "linear", "", ""], by_point=True
        ),
        compare=lambda a, b, depth, protein, pair_set: Comparison(
            Estimate("D", *rows["gap_ratio_difference", pair_set, depth, a, b, protein]),
            Estimate("S"),
            METHODS["published"],
            study.thresholds,
        ),
    )
    rule = getattr(importlib.import_module(f"cellclaims.claims.test_{name}"), f"test_{name}")
    depths = study.probes.nonlinear_depths if name.startswith("mlp") else ["in", *map(str, range(1, 13)), "z"]
    for pair_set, (supported, members) in zip(study.pair_sets, counts, strict=True):
        claims = {member: [] for member in itertools.product(depths, study.proteins)}
        for member, claim in claims.items():
            rule(claim.append, evidence, *member, pair_set)
        held = [member for member, (condition,) in claims.items() if condition.verdict == "supported"]
        assert (len(held), len(claims)) == (supported, members)
        assert supported != 1 or held == [("z", "CD94")]
