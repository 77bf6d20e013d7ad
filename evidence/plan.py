"""Every pair list and figure of a study, as jobs. Naming a job computes nothing."""

from functools import cached_property

from ..probes.arrays import seed_for
from .inputs import Inputs
from .jobs import Job, per_instance
from .readouts import Readout, Readouts
from .steps import controls, pairing, scoring, tasks
from .steps.pairing import Selection
from .steps.shared import Result
from .tokens import TokenPlan


class Plan:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.study, self.tasks = inputs, inputs.study, inputs.tasks
        self.cells = inputs.cells.part("labels", "donors", "groups")
        self.measured = Job("Scaling", tasks.measured, self.tasks)
        self.selections = {name: Selection(tuple(sorted(s.exclude))) for name, s in self.study.pair_sets.items()}
        self.seed = seed_for(self.study.seed, "resamples")
        self.tokens = TokenPlan(self) if self.study.tokens else None
        self.readouts = Readouts(inputs, self.tokens)
        chosen = self.study.pairs.embedding
        if chosen and chosen not in (*inputs.depths, "pca"):
            self._stored = inputs.stored(chosen)
            inputs.check_of(chosen, self._stored).entry  # noqa: B018 (a wrong key stops the run at once)
        elif chosen == "pca":
            self.readouts.require_rna_for("pairs.embedding")

    @cached_property
    def lookalike_edges(self) -> list[Job]:
        chosen = self.study.pairs.embedding or self.inputs.z
        if chosen in self.inputs.depths:
            return self.edges(chosen)
        return self._edges(self.readouts.components if chosen == "pca" else [self._stored] * len(self.tasks))

    @per_instance
    def edges(self, depth: str) -> list[Job]:
        return self._edges([self.inputs.features(depth)] * len(self.tasks))

    def _edges(self, features: list[Result]) -> list[Job]:
        k, labels = self.study.pairs.neighbours, self.inputs.cells.part("labels")
        return [
            Job("Finding neighbours", pairing.edges, *own, k, labels) for own in zip(features, self.tasks, strict=True)
        ]

    @per_instance
    def pairs(self, selection: Selection) -> Job:
        return Job("Selecting pairs", pairing.select, self.lookalike_edges, self.cells, selection)

    @per_instance
    def random_pairs(self, selection: Selection) -> Job:
        arguments = (
            self.tasks,
            self.pairs(Selection()),
            self.cells,
            selection,
            seed_for(self.study.seed, "random"),
        )
        return Job("Drawing random pairs", pairing.draw_random, *arguments)

    @per_instance
    def measured_gaps(self, selection: Selection) -> Job:
        return Job("Resampling", scoring.measured_gaps, self.measured, self.pairs(selection), self.seed)

    @per_instance
    def on_pairs(self, readout: Readout, selection: Selection) -> Job:
        return self.on_these_pairs(readout, self.pairs(selection))

    def on_these_pairs(self, readout: Readout, pairs: Result) -> Job:
        return Job("Resampling", scoring.on_pairs, self.readouts.fits(readout), self.measured, pairs, self.seed)

    @per_instance
    def on_random_pairs(self, readout: Readout, selection: Selection) -> Job:
        arguments = self.measured, self.pairs(selection), self.random_pairs(selection), self.seed
        return Job("Resampling random pairs", scoring.on_random_pairs, self.readouts.fits(readout), *arguments)

    @per_instance
    def ordering(self, readout: Readout, selection: Selection) -> Job:
        fits = self.readouts.classifiers(readout)
        return Job("Resampling", scoring.ordering, fits, self.inputs.rna["cells"], self.pairs(selection), self.seed)

    @per_instance
    def on_cells(self, readout: Readout) -> Job:
        return Job("Scoring", scoring.on_cells, self.readouts.fits(readout), self.measured)

    @per_instance
    def learning(self, readout: Readout) -> Job:
        return Job("Scoring", scoring.learning, self.readouts.fits(readout), self.tasks)

    @per_instance
    def classification(self, readout: Readout, selection: Selection) -> Job:
        return Job("Scoring", scoring.classification, self.readouts.classifiers(readout), self.cells, selection)

    @per_instance
    def geometry(self, depth: str, selection: Selection) -> Job:
        lists = self.pairs(selection), self.random_pairs(selection)
        return Job("Measuring cosines", pairing.geometry, self.inputs.features(depth), self.tasks, *lists)

    @per_instance
    def shared_neighbours(self, readout: Readout, selection: Selection | None) -> Job:
        """Of random pairs where there is no selection."""
        lists = (self.pairs(selection), "pairs") if selection else (self.random_pairs(Selection()), "0")
        return Job(
            "Counting shared neighbours",
            pairing.shared_neighbours,
            self.readouts.fits(readout),
            self.tasks,
            *lists,
        )

    @per_instance
    def ceiling(self, selection: Selection) -> Job:
        counts, seed = self.inputs.cells.part("counts", "chosen"), seed_for(self.study.seed, "ceiling")
        return Job("Splitting counts", controls.ceiling, counts, self.tasks, self.pairs(selection), seed)

    @cached_property
    def rna_explained(self) -> Job:
        z = self.inputs.features(self.inputs.z)
        return Job("Checking embeddings", controls.rna_explained, z, self.readouts.components[0], self.tasks[0])
