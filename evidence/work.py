"""All that is computed for one study. Each thing is computed once, when a claim first needs it.

There are two lines of work. The diagnosis is what `cellclaims.diagnose` gives, and answers the
claims about where a model loses. The read-outs, in `readouts/`, are predictors that are fitted on
cross-validation folds, and answer the claims that one predictor is better than another.
"""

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
from .readouts.estimates import ReadoutEstimates
from .readouts.figures import Resampling
from .readouts.fits import Fitting
from .readouts.inputs import ReadoutInputs
from .readouts.measurements import prepare_measurements
from .readouts.pairs import FoldPairs


class StudyWork:
    """Holds a study's diagnosis, fits and resamples, which an `Evidence` shares with its views."""

    def __init__(self, loaded: LoadedStudy) -> None:
        self.loaded = loaded
        self.label_sizes = count_label_sizes(loaded.question)
        self.labels = list(self.label_sizes)
        self.responses = self._list_responses()

        method = METHODS[loaded.study.method]
        self.inputs = ReadoutInputs(loaded, list_depths(loaded))
        self.fold_pairs = FoldPairs(self.inputs, method)
        self.fitting = Fitting(self.inputs, self.fold_pairs, method)
        self.resampling = Resampling(self.fitting, self.fold_pairs)

        # A pytest run sets this to the figures of the model in accepted.json.
        self.accepted = Figures()

    @cached_method
    def diagnose(self) -> Results:
        """Gives the study's diagnosis."""
        return diagnose_study(self.loaded)

    def compute_everything(self) -> None:
        """Fits the read-outs while it runs the diagnosis, much of which can use only one core."""
        self.inputs.get_embeddings()  # both need these, and a model is to be loaded only once
        estimates = self.get_estimates(self.loaded.study.method)
        fit_readouts = partial(prepare_measurements, estimates)
        self.loaded.runner.overlap(operator.call, [fit_readouts, self.diagnose])

    @cached_method
    def get_estimates(self, method_name: str) -> ReadoutEstimates:
        """Gives the read-outs' figures with the "calibrated" or the "published" intervals."""
        return ReadoutEstimates(self.resampling, METHODS[method_name])

    @cached_method
    def find_lookalikes(self) -> Lookalikes:
        """Gives the diagnosis's look-alike pairs. The read-outs have their own, within folds."""
        return get_lookalikes(self.loaded, self.inputs.get_embeddings())

    @cached_method
    def find_doublet_problem(self, pair_set: str) -> str | None:
        """Says if too many of a pair set's look-alikes seem to be doublets to blame the model."""
        is_counted = self.inputs.get_mask(self.loaded.question.pair_sets[pair_set])
        return self.find_lookalikes().select_pairs(is_counted).doublet_problem

    @cached_method
    def measure_rival(self, name: str, needs_regressions: bool) -> Figures:
        """Gives the figures of the "accepted" model, of a depth, of "pca" or of an obsm table."""
        if name == "accepted":
            return self.accepted
        if name in self.inputs.depths:
            return self.diagnose().figures.where(depth=name)
        if name == "pca" and not needs_regressions:
            # The diagnosis has already measured the neighbours in the RNA's principal components.
            return self.diagnose().figures.where(depth=RNA)

        rival = self._read_rival(name)
        figures = plan_measuring(self.loaded, rival).result.figures.where(is_final=True)
        return Figures([*figures, *find_leak(self.loaded, rival)])

    def _read_rival(self, name: str) -> Embeddings:
        """Reads another embedding of the same cells, as a model whose only depth is z."""
        try:
            embedding = self.loaded.checks.read_other_embedding(name, self.loaded.model)
        except StudyError as error:
            depths = quote_all(self.inputs.depths)
            fix = f'Name "pca", "accepted", an obsm key, or one of the depths {depths}.'
            raise ClaimError(f"A claim is held against {name!r}. {error} {fix}") from None
        return Embeddings({"z": embedding})

    def _list_responses(self) -> list[str]:
        """Names the responses to a condition: by label or, in a screen, by perturbation too."""
        question = self.loaded.question
        if not question.control:
            return self.labels

        responses = []
        for label, perturbation in product(question.screened_labels, question.perturbations):
            if label == "" or label in self.labels:
                responses.append(name_response(label, perturbation))
        return responses
