"""All that is computed for one study. Each thing is computed once, when a claim first needs it."""

import operator
from functools import partial
from itertools import product

from ..engine.memo import cached_method
from ..judge.methods import METHODS
from ..measure.conditions.in_rna import name_response
from ..measure.figures import RNA, Figures
from ..measure.levels import Embeddings
from ..measure.pairs import Lookalikes
from ..measure.pipeline import LoadedStudy, find_leak, get_lookalikes, list_depths, plan_measuring
from ..measure.provenance.setup import count_label_sizes
from ..pages.diagnosis.results import Results
from ..study.errors import ClaimError, StudyError, quote_all
from ..workflows import diagnose_study
from .readouts.figures import Resampling
from .readouts.fits import Fitting
from .readouts.material import ReadoutInputs
from .readouts.measurements import compute_all
from .readouts.pairs import FoldPairs
from .readouts.readouts import Readouts


class StudyWork:
    """An `Evidence` and its views share this."""

    def __init__(self, loaded: LoadedStudy) -> None:
        method = METHODS[loaded.study.method]
        self.loaded = loaded
        self.label_sizes = count_label_sizes(loaded.question)
        self.labels = list(self.label_sizes)
        self.responses = self.labels
        if loaded.question.control:
            screened = product(loaded.question.screened_labels, loaded.question.perturbations)
            self.responses = [
                name_response(label, name)
                for label, name in screened
                if label in ("", *self.labels)
            ]
        self.material = ReadoutInputs(loaded, list_depths(loaded))
        self.fold_pairs = FoldPairs(self.material, method)
        self.fitting = Fitting(self.material, self.fold_pairs, method)
        self.resampling = Resampling(self.fitting, self.fold_pairs)
        self.accepted = Figures()  # the accepted model's, in a pytest run

    @cached_method
    def diagnose(self) -> Results:
        return diagnose_study(self.loaded)

    def compute_everything(self) -> None:
        """Runs the diagnosis beside the fits of the read-outs, as much of it can use only one core."""
        self.material.embedded()  # both need it, and a model is loaded only once
        fit_readouts = partial(compute_all, self.read_by(self.loaded.study.method))
        self.loaded.runner.overlap(operator.call, [fit_readouts, self.diagnose])

    @cached_method
    def read_by(self, method: str) -> Readouts:
        return Readouts(self.resampling, METHODS[method])

    @cached_method
    def find_lookalikes(self) -> Lookalikes:
        return get_lookalikes(self.loaded, self.material.embedded())

    @cached_method
    def find_doublet_problem(self, pair_set: str) -> str | None:
        is_counted = self.material.mask(self.loaded.question.pair_sets[pair_set])
        return self.find_lookalikes().among(is_counted).doublet_problem

    @cached_method
    def measure_rival(self, name: str, needs_regressions: bool) -> Figures:
        """Gives the figures of the "accepted" model, of a depth, of "pca" or of an obsm table."""
        loaded, depths = self.loaded, self.material.depths
        if name == "accepted":
            return self.accepted
        if name in depths:
            return self.diagnose().figures.where(depth=name)
        if (
            name == "pca" and not needs_regressions
        ):  # what neighbours show in the RNA's components is known already
            return self.diagnose().figures.where(depth=RNA)
        try:
            values = loaded.checks.read_other_embedding(name, loaded.model)
        except StudyError as error:
            fix = f'Name "pca", "accepted", an obsm key, or one of the depths {quote_all(depths)}.'
            raise ClaimError(f"A claim is held against {name!r}. {error} {fix}") from None
        rival = Embeddings({"z": values})
        return Figures(
            [
                *plan_measuring(loaded, rival).result.figures.where(is_final=True),
                *find_leak(loaded, rival),
            ]
        )
