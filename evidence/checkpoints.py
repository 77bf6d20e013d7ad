"""Two models on the same cells: whether NEW's z holds the gaps as well as OLD's."""

from dataclasses import dataclass

import numpy as np

from ..probes.arrays import Array
from ..probes.intervals import Statistic, calibrated_interval, critical_value
from ..probes.verdicts import Estimate
from ..study.errors import StudyError
from ..study.schema import Study
from .evidence import Evidence
from .jobs import gather
from .readouts import Readout

PROBES = ("linear", "mlp")
Case = tuple[str, str, str]  # pair set, protein, probe


class NotComparableError(StudyError):
    def __init__(self, what: str) -> None:
        super().__init__(f"The studies are not comparable: they differ in their {what}. Only [model] may differ.")


@dataclass(frozen=True)
class Standing:
    """NEW's skill minus OLD's, for each of PROBES."""

    pair_set: str
    protein: str
    verdict: str
    on_old_pairs: list[Estimate]
    on_both: list[Estimate]


def open_both(old: Study, new: Study) -> tuple[Evidence, Evidence]:
    asked, now = old.question(), new.question()
    if differing := [name for name in asked if asked[name] != now[name] and name not in ("thresholds", "label")]:
        raise NotComparableError(", ".join(differing))
    # OLD's seed, so that both get the same folds and the same training seeds.
    alike = new.model_copy(
        update={
            "seed": old.seed,
            "proteins": old.proteins,
            "probes": new.probes.model_copy(update={"seeds": old.probes.seeds}),
        }
    )
    return Evidence(old), Evidence(alike)


def compare_models(old: Evidence, new: Evidence) -> list[Standing]:
    to_new, to_old = _row_maps(old, new)
    frozen = {name: old.plan.pairs(selection)["pairs"] for name, selection in old.selections.items()}
    both = {}
    for name, pairs in frozen.items():
        joined = np.vstack([pairs, to_old[new.plan.pairs(new.selections[name])["pairs"]]])
        both[name] = joined[np.sort(np.unique(joined, axis=0, return_index=True)[1])]
    on_old, on_both = (
        _gains(old, new, lists, to_new, title) for lists, title in ((frozen, "OLD's"), (both, "both models'"))
    )
    standings = []
    for pair_set in old.pair_sets:
        for protein in old.proteins:
            first, second = ([gains[pair_set, protein, probe] for probe in PROBES] for gains in (on_old, on_both))
            standings.append(
                Standing(pair_set, protein, _verdict(first, second, old.thresholds.skill_margin), first, second)
            )
    return standings


def _verdict(on_old: list[Estimate], on_both: list[Estimate], margin: float) -> str:
    if any(gain.high < -margin for gain in on_old):
        return "worse"
    # OLD chose its pairs for being close, which flatters any other model on them.
    if not all(gain.low > -margin for gain in on_old + on_both):
        return "undecided"
    is_better = any(min(one.low, other.low) > margin for one, other in zip(on_old, on_both, strict=True))
    return "better" if is_better else "not worse"


def _row_maps(old: Evidence, new: Evidence) -> tuple[Array, Array]:
    """From OLD's rows to NEW's and back. Cells are listed by id, so the files' orders may differ."""
    ours, theirs = old.inputs, new.inputs
    if not np.array_equal(np.sort(ours.cells["ids"][ours.used]), np.sort(theirs.cells["ids"][theirs.used])):
        raise NotComparableError("cells")
    by_id = [own.cells["order"][np.isin(own.cells["order"], own.used)] for own in (ours, theirs)]
    to_new, to_old = (np.full(own.rna["cells"], -1) for own in (ours, theirs))
    to_new[by_id[0]], to_old[by_id[1]] = by_id[1], by_id[0]
    if not np.array_equal(ours.cells["labels"][by_id[0]], theirs.cells["labels"][by_id[1]]):
        raise NotComparableError("labels")
    if not np.array_equal(ours.cells["roles"][:, by_id[0]], theirs.cells["roles"][:, by_id[1]]):
        raise NotComparableError("splits")
    measured = [
        own.cells["values"][:, own.cells["chosen"]][rows] for own, rows in zip((ours, theirs), by_id, strict=True)
    ]
    if not np.allclose(measured[0], measured[1], rtol=1e-4, atol=1e-5, equal_nan=True):
        raise NotComparableError("measurements")
    for own in (ours, theirs):  # one model in memory at a time
        gather([own.check(own.z)])
    return to_new, to_old


def _gains(old: Evidence, new: Evidence, lists: dict[str, Array], to_new: Array, title: str) -> dict[Case, Estimate]:
    jobs = {
        (name, probe): [
            own.plan.on_these_pairs(Readout(probe, own.z), {"pairs": rows})
            for own, rows in ((new, to_new[pairs]), (old, pairs))
        ]
        for name, pairs in lists.items()
        for probe in PROBES
    }
    gather(job for both in jobs.values() for job in both)
    gains: dict[Case, Statistic] = {}
    for (name, probe), both in jobs.items():
        for at, protein in enumerate(old.proteins):
            now, then = (Statistic(job["skill"][at], float(job["cells"][at]), job["skill by seed"][at]) for job in both)
            gains[name, protein, probe] = now - then
    usable = {case: gain for case, gain in gains.items() if gain.cells >= old.thresholds.min_cells and gain.is_defined}
    # One family, since any one `worse` fails the run.
    critical, found = critical_value(list(usable.values())), {}
    for case, gain in gains.items():
        name = f"skill({case[2]}) on {title} pairs"
        is_usable = case in usable
        found[case] = (
            Estimate(name, gain.value, *calibrated_interval(gain, critical))
            if is_usable
            else Estimate(name, problem="too few cells")
        )
    return found
