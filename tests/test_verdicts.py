import importlib
import itertools
import math
from types import SimpleNamespace

import pytest

from cellclaims.fixtures.claim import Claim
from cellclaims.judge.conditions import Condition, Estimate, Verdict
from cellclaims.judge.methods import METHODS, Comparison
from cellclaims.measure.measurements import read_reference
from cellclaims.study.loading import load_study
from cellclaims.study.schema import Thresholds

ORDER = [Verdict.REFUTED, Verdict.INCONCLUSIVE, Verdict.SUPPORTED]


@pytest.mark.parametrize(("one", "other"), list(itertools.product(range(3), repeat=2)))
def test_three_valued_logic(one, other):
    a, b = Condition(ORDER[one], "a"), Condition(ORDER[other], "b")
    assert [(a & b).verdict, (a | b).verdict, (~a).verdict] == [
        ORDER[min(one, other)],
        ORDER[max(one, other)],
        ORDER[2 - one],
    ]


def test_nan_and_pythons_own_and_never_give_a_verdict():
    undefined, known = Estimate("x", 0.5, math.nan, math.nan).above(0), Estimate("y", 1, 0.9, 1.1).above(2)
    assert {own.verdict for own in (undefined, ~undefined, undefined & known, undefined | known)} == {"not_evaluable"}
    with pytest.raises(TypeError, match="three values"):
        bool(known)


@pytest.mark.parametrize(
    ("gap", "skill", "calibrated", "published"),
    [
        ((0.06, 0.2), (0.03, 0.1), "supported", "supported"),
        ((0.1, 0.12), (-0.3, -0.2), "refuted", "supported"),  # noise
        ((0.01, 0.04), (0.03, 0.1), "refuted", "supported"),  # under the margin
        ((-0.1, 0.2), (-0.1, 0.1), "inconclusive", "inconclusive"),
        ((-0.2, -0.1), (0.1, 0.2), "refuted", "refuted"),
    ],
)
def test_is_better(gap, skill, calibrated, published):
    estimates = Estimate("D", sum(gap) / 2, *gap), Estimate("S", sum(skill) / 2, *skill)
    assert [Comparison(*estimates, method, Thresholds()).is_better().verdict for method in METHODS.values()] == [
        calibrated,
        published,
    ]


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
        claims = {member: Claim() for member in itertools.product(depths, study.proteins)}
        for member, claim in claims.items():
            rule(claim, evidence, *member, pair_set)
        held = [member for member, claim in claims.items() if claim.condition.verdict == "supported"]
        assert (len(held), len(claims)) == (supported, members)
        assert supported != 1 or held == [("z", "CD94")]
