"""The measuring core: how much of each target can be read at each level. Every answer comes through `measure`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ..probes.arrays import Array, blocks, thinned
from ..probes.blends import Blend
from ..probes.feature_maps import curve_maps, is_rising
from ..probes.readers import Predictor, Reader, fit_reader
from ..probes.sample import Holdout, Sample
from ..results.budget import Gaps
from .expression import Remainders
from .genes import Carriers, find_carriers
from .skills import Skill, Skills, Variation, mean_of, skill_of_blend, skill_of_errors

HEAD, RESCALED, RNA, CEILING, GAP = "head", "head rescaled", "RNA", "ceiling", "mean gap"
Fitted = dict[bytes, dict[str, list[Reader]]]
SHOWN_PAIRS = 600
GENES_READ = (3, 10, 30)  # a level also reads its first so many genes that z lacks
MOST_VALUES = 1 << 25  # that the readers hold at once, which bounds how many targets are fitted together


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
    is_head_scaled: bool = True  # if not, it is judged as it would be on the best scale


@dataclass(frozen=True)
class Subset:
    """Which of the sample's cells count. One that `is_brief` gets only the levels that give a diagnosis."""

    is_counted: Array
    is_brief: bool = False

    @property
    def choosing(self) -> bytes:
        """Which cells choose its genes. Brief ones are many, so they share those of all cells."""
        return (self.is_counted | self.is_brief).tobytes()


@dataclass(frozen=True)
class Genes:
    """The discoveries among the `columns` of the RNA. The skills named "0", "1" and so on are z's with so many."""

    columns: Array
    evidence: Array
    rates: Array
    on_cells: Skills | None = None
    on_pairs: Skills | None = None


@dataclass(frozen=True)
class Scored:
    """One target in one subset: over all its cells, and on its look-alike pairs, if it has any."""

    on_cells: Skills | None = None
    on_pairs: Skills | None = None
    gaps: Gaps | None = None
    genes: Genes | None = None


@dataclass(frozen=True)
class Measured:
    """One target. By cell of the sample: z's level as a head, and by how much its squared error is above the top's."""

    by_subset: list[Scored]
    mended: Array | None = None
    lost: Array | None = None


def measure(
    sample: Sample,
    levels: Mapping[str, Sequence[Array]],
    targets: Observed,
    subsets: Sequence[Subset],
    remainders: Remainders | None = None,
    fitted: Fitted | None = None,
) -> list[Measured]:
    """For each target. `levels` holds each level's feature tables, from the top to z. Arrays are by sample cell.

    With `remainders`, genes are named, and no level above z counts them as unread.
    `fitted` keeps the top level's readers, for a caller that measures many models on one sample and its targets.
    """
    found = [Measured([Scored()] * len(subsets))] * targets.values.shape[1]
    readers_in_all = sum(map(len, levels.values()))
    at_once = max(MOST_VALUES // (readers_in_all * (len(sample.pairs) + 6 * len(sample.rows) + 1)), 8)
    for columns in _measured_alike(targets.values, at_once):
        known, _ = sample.among(np.isfinite(targets.values[:, columns[0]]))
        if not len(known.test):
            continue
        values = np.nan_to_num(targets.values[:, columns]).astype(np.float64)
        readers = {} if fitted is None else dict(fitted.get(columns.tobytes(), {}))
        for name in [name for name in levels if name not in readers]:
            readers[name] = [fit_reader(table, values, known) for table in levels[name]]
        if fitted is not None:
            fitted[columns.tobytes()] = dict(islice(readers.items(), 1))
        ours = [_Target(known, readers, at, values[:, at], targets, column) for at, column in enumerate(columns)]
        if remainders:
            _add_genes(ours, subsets, remainders)
        for column in columns.tolist():
            found[column] = ours.pop(0).measured(subsets)  # which lets go of its blends
    return found


def _add_genes(targets: list["_Target"], subsets: Sequence[Subset], remainders: Remainders) -> None:
    asked = [(target, key) for target in targets for key in dict.fromkeys(subset.choosing for subset in subsets)]
    errors = [target.left_by_z(np.frombuffer(key, bool))[remainders.cells] for target, key in asked]
    in_full = {subset.choosing for subset in subsets if not subset.is_brief}
    for (target, key), carriers in zip(asked, find_carriers(remainders, errors), strict=True):
        target.add_genes(key, carriers, remainders.cells, is_brief=key not in in_full)


def _measured_alike(values: Array, at_once: int) -> Iterator[Array]:
    """Columns that are measured in the same cells, and so share their fits."""
    by_pattern: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(np.isfinite(values).T):
        by_pattern.setdefault(pattern.tobytes(), []).append(column)
    for columns in by_pattern.values():
        yield from blocks(np.array(columns), at_once)


class _Target:
    """One target's levels, which are blended when they are first asked for."""

    def __init__(
        self,
        sample: Sample,
        readers: dict[str, list[Reader]],
        place: int,
        values: Array,
        targets: Observed,
        column: int,
    ) -> None:
        self.sample, self.values, self.gaps = sample, values, sample.gaps(values)
        self.noise = None if targets.noise is None else targets.noise[:, column]
        self.predictors = {level: [reader.of(place) for reader in of_level] for level, of_level in readers.items()}
        self.levels, self.top, self.z = list(readers), next(iter(readers)), list(readers)[-1]
        self.blends: dict[tuple[str | bytes, ...], Blend] = {}
        # By the cells that chose them: the genes, and each level's predictors from those.
        self.genes: dict[bytes, Genes] = {}
        self.of_genes: dict[bytes, dict[str, list[Predictor]]] = {}
        self.head = None
        if targets.head is not None and np.isfinite(targets.head[sample.test, column]).all():
            given = Predictor(targets.head[:, column], sample.gaps(targets.head[:, column]))
            # One that runs backwards would let a blend subtract, and so read each cell's value off left-out fits.
            as_given = [given] if is_rising(given.cells[sample.test], values[sample.test]) else []
            self.predictors[RESCALED] = as_given + _curves(given.cells, values, sample)
            self.head = given if targets.is_head_scaled else None

    def blend(self, level: str, subset: Subset | None = None, is_alone: bool = False) -> Blend:
        """A level holds all that later ones do, so it may draw on their readers and on the head."""
        names = list(self.predictors)
        drawn_on = [level] if is_alone else names[names.index(level) :]
        of_genes = self.of_genes.get(subset.choosing, {}) if subset else {}
        key = (*drawn_on, subset.choosing) if subset and level in of_genes else tuple(drawn_on)
        if key not in self.blends:
            predictors = [one for name in drawn_on for one in (*self.predictors[name], *of_genes.get(name, ()))]
            self.blends[key] = Blend(predictors, self.values, self.sample)
        return self.blends[key]

    def left_by_z(self, is_counted: Array) -> Array:
        """By cell of the sample; 0 in those that do not count."""
        errors, variation = np.zeros(len(self.values)), Variation(self.values, self.sample, is_counted)
        if variation.varies:
            errors[variation.cells] = variation.within(self.blend(self.z).errors_in_batch)
        return errors

    def add_genes(self, choosing: bytes, carriers: Carriers, cells: Array, is_brief: bool) -> None:
        """The gains are those of `cells`."""

        def predictor(level: str, count: int) -> Predictor:
            values = np.zeros(len(self.values))
            values[cells] = carriers.gains[level][:, count - 1] if count else 0
            return Predictor(values, self.sample.gaps(values))

        measured = carriers.gains[self.top].shape[1] if carriers.gains else 0
        counts = sorted({min(count, measured) for count in GENES_READ})
        self.of_genes[choosing] = {level: [predictor(level, count) for count in counts] for level in carriers.gains}
        self.genes[choosing] = genes = Genes(carriers.genes, carriers.evidence, carriers.rates)
        if measured and not is_brief:
            gains = {str(count): predictor(self.top, count) for count in range(measured + 1)}
            self.genes[choosing] = self._with_gains(genes, gains, np.frombuffer(choosing, bool))

    def _with_gains(self, genes: Genes, gains: dict[str, Predictor], is_counted: Array) -> Genes:
        z, sample, variation = self.blend(self.z), self.sample, Variation(self.values, self.sample, is_counted)
        found = {name: variation.of_errors(z.errors_in_batch - gain.cells[sample.test]) for name, gain in gains.items()}
        genes = replace(genes, on_cells=Skills.of_cells_alone(found, variation, None))
        pairs = np.asarray(is_counted[sample.pairs].all(1))
        if not pairs.any():
            return genes
        misses = {name: np.square(self.gaps - z.gaps - gain.gaps) for name, gain in gains.items()}
        found = {name: skill_of_errors(squares, self.gaps, sample, pairs) for name, squares in misses.items()}
        return replace(genes, on_pairs=Skills.of(found, sample.pairs[pairs]))

    def measured(self, subsets: Sequence[Subset]) -> Measured:
        scored = [Scored(self._on_cells(one), *self._on_pairs(one), self.genes.get(one.choosing)) for one in subsets]
        z, top = self.blend(self.z), self.blend(self.top, subsets[0])
        mended, lost = np.full((2, len(self.values)), np.nan, np.float32)
        mended[self.sample.test], lost[self.sample.test] = z.cells, z.errors_in_batch**2 - top.errors_in_batch**2
        return Measured(scored, mended, lost)

    def _on_cells(self, subset: Subset) -> Skills | None:
        variation = Variation(self.values, self.sample, subset.is_counted)
        if not variation.varies:
            return None
        found = self._of_blends(variation.of_blend, subset)
        if self.head:
            found[HEAD] = variation.of_errors((self.values - self.head.cells)[self.sample.test])
        if self.noise is not None:
            found[CEILING] = variation.of_noise(self.noise)
        return Skills.of_cells_alone(found, variation, None if subset.is_brief else self.sample.lots)

    def _on_pairs(self, subset: Subset) -> tuple[Skills | None, Gaps | None]:
        is_counted = np.asarray(subset.is_counted[self.sample.pairs].all(1))
        if not is_counted.any():
            return None, None
        on_pairs = self.gaps, self.sample, is_counted
        found = self._of_blends(lambda blend: skill_of_blend(blend, *on_pairs), subset) | {GAP: mean_of(*on_pairs)}
        if self.head:
            found[HEAD] = skill_of_errors(np.square(self.head.gaps - self.gaps), *on_pairs)
        if self.noise is not None:
            found[CEILING] = skill_of_errors(self.noise[self.sample.pairs].sum(1), *on_pairs)
        gaps = None if subset.is_brief else self._shown(thinned(np.flatnonzero(is_counted), SHOWN_PAIRS), subset)
        return Skills.of(found, self.sample.pairs[is_counted]), gaps

    def _shown(self, pairs: Array, subset: Subset) -> Gaps:
        model = self.head or self.blend(list(self.predictors)[-1])
        return Gaps(self.gaps[pairs], model.gaps[pairs], self.blend(self.top, subset).gaps[pairs])

    def _of_blends(self, skill_of: Callable[[Blend], Skill], subset: Subset) -> dict[str, Skill]:
        levels = [self.top, self.z] if subset.is_brief else self.levels
        blends = {level: self.blend(level, subset) for level in levels}
        if not subset.is_brief:
            blends |= {alone(level): self.blend(level, is_alone=True) for level in self.levels}
        if RESCALED in self.predictors:  # a head on a known scale then takes its own place
            blends |= dict.fromkeys([RESCALED, HEAD], self.blend(RESCALED))
        skills = {blend: skill_of(blend) for blend in dict.fromkeys(blends.values())}
        return {name: skills[blend] for name, blend in blends.items()}


def _curves(predicted: Array, values: Array, sample: Sample) -> list[Predictor]:
    """Readers of the head's own prediction alone. They fit the test cells, as it may predict no others."""
    of_test, found = replace(sample, holdouts=[Holdout(sample.test, sample.test)]), []
    for table in curve_maps(predicted[sample.test], values[sample.test]):
        features = np.zeros((len(values), table.shape[1]), np.float32)
        features[sample.test] = table
        found.append(fit_reader(features, values[:, None], of_test).of(0))
    return found
