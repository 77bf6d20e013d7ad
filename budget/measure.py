"""The measuring core: how much of each target can be read at each level. Every answer comes through `measure`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..probes.arrays import Array, thinned
from ..probes.blends import Blend, Given, Predictor
from ..probes.readers import Reader, fit_reader
from ..probes.sample import Sample, centred
from ..results.budget import Gaps
from .skills import Skill, Skills, mean_of, skill_of_blend, skill_of_errors

HEAD, RNA, CEILING, GAP = "head", "RNA", "ceiling", "mean gap"
SHOWN_PAIRS = 600


def at_depth(depth: str) -> str:
    return f"depth {depth}"


def alone(level: str) -> str:
    """A level's own readers, without those of later levels or the head."""
    return f"{level} alone"


@dataclass(frozen=True)
class Observed:
    """The targets in a sample's cells, each (cells, targets): as measured, as the head has them, and their noise."""

    values: Array
    head: Array | None = None
    noise: Array | None = None


@dataclass(frozen=True)
class Subset:
    """Which of the sample's cells count. One that `is_brief` gets only the levels that give a diagnosis."""

    is_counted: Array
    is_brief: bool = False
    is_pooled: bool = False


@dataclass(frozen=True)
class Mended:
    """z's level as a head: its out-of-sample `values` for the cells in `rows`, and R² over those cells."""

    rows: Array
    values: Array
    r_squared: float
    r_squared_of_head: float


@dataclass(frozen=True)
class Scored:
    """One target in one subset. Without pairs it has no skills."""

    on_pairs: Skills | None = None
    gaps: Gaps | None = None
    to_pool: dict[str, Skill] = field(default_factory=dict)


@dataclass(frozen=True)
class Measured:
    by_subset: list[Scored]
    mended: Mended | None = None


def measure(
    sample: Sample, levels: Mapping[str, Sequence[Array]], targets: Observed, subsets: Sequence[Subset]
) -> list[Measured]:
    """For each target. `levels` holds each level's feature tables, from the top to z. Arrays are by sample cell."""
    found = [Measured([Scored()] * len(subsets))] * targets.values.shape[1]
    for columns in _measured_alike(targets.values):
        known, is_left = sample.among(np.isfinite(targets.values[:, columns[0]]))
        if not len(known.pairs):
            continue
        values = np.nan_to_num(targets.values[:, columns]).astype(np.float64)
        readers = {name: [fit_reader(table, values, known) for table in tables] for name, tables in levels.items()}
        head = None if targets.head is None else Given(targets.head[:, columns], known.gaps(targets.head[:, columns]))
        for place, column in enumerate(columns):
            is_predicted = head and np.isfinite(head.cells[known.test, place]).all()
            noise = None if targets.noise is None else targets.noise[:, column]
            target = _Target(known, readers, head if is_predicted else None, values, place, noise)
            found[column] = Measured([target.scored(subset, is_left) for subset in subsets], target.mended())
    return found


def _measured_alike(values: Array) -> Iterator[list[int]]:
    """Columns that are measured in the same cells, and so share their fits."""
    by_pattern: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(np.isfinite(values).T):
        by_pattern.setdefault(pattern.tobytes(), []).append(column)
    yield from by_pattern.values()


class _Target:
    """One target's levels, which are blended when they are first asked for."""

    def __init__(
        self,
        sample: Sample,
        readers: dict[str, list[Reader]],
        head: Given | None,
        targets: Array,
        column: int,
        noise: Array | None,
    ) -> None:
        self.sample, self.head, self.column, self.noise = sample, head, column, noise
        self.readers, self.targets, self.gaps = readers, targets, sample.gaps(targets[:, column])
        self.top, *_ = readers
        *_, self.z = readers
        self.blends: dict[str, Blend] = {}

    def blend(self, level: str, is_alone: bool = False) -> Blend:
        """A level holds all that later ones do, so it may draw on their readers and on the head."""
        name = alone(level) if is_alone else level
        if name not in self.blends:
            names = list(self.readers)
            levels = [level] if is_alone else names[names.index(level) :]
            predictors: list[Predictor] = [reader for later in levels for reader in self.readers[later]]
            predictors += [self.head] if self.head and not is_alone else []
            self.blends[name] = Blend(predictors, self.targets, self.column, self.sample)
        return self.blends[name]

    def scored(self, subset: Subset, is_left: Array) -> Scored:
        is_counted = np.asarray(subset.is_counted[self.sample.pairs].all(1))
        if not is_counted.any():
            return Scored()
        on_pairs = self.gaps, self.sample, is_counted
        found = {GAP: mean_of(*on_pairs)}
        if self.head:
            found[HEAD] = skill_of_errors(np.square(self.head.gaps[:, self.column] - self.gaps), *on_pairs)
        if self.noise is not None:
            found[CEILING] = skill_of_errors(self.noise[self.sample.pairs].sum(1), *on_pairs)
        for level in dict.fromkeys([self.top, self.z]) if subset.is_brief else self.readers:
            found[level] = skill_of_blend(self.blend(level), *on_pairs)
            if not subset.is_brief:
                found[alone(level)] = skill_of_blend(self.blend(level, is_alone=True), *on_pairs)
        some = thinned(np.flatnonzero(is_counted), SHOWN_PAIRS)
        model = self.head.gaps[:, self.column] if self.head else self.blend(self.z).gaps
        gaps = None if subset.is_brief else Gaps(self.gaps[some], model[some], self.blend(self.top).gaps[some])
        to_pool = {name: skill.weighted(1, is_left) for name, skill in found.items()} if subset.is_pooled else {}
        return Scored(Skills.of(found, self.sample.pairs[is_counted]), gaps, to_pool)

    def mended(self) -> Mended | None:
        if not self.head:
            return None
        test, values = self.sample.test, self.blend(self.z).cells
        measured, batches = self.targets[test, self.column], self.sample.batches[test]

        def r_squared(predicted: Array) -> float:
            """Within batches, as the blend is told each batch's mean and the head is not."""
            left, total = (np.square(centred(of, batches)).sum() for of in (measured - predicted, measured))
            return float(1 - left / (total or np.nan))

        return Mended(self.sample.rows[test], values, r_squared(values), r_squared(self.head.cells[test, self.column]))
