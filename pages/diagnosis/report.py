"""Holds all that is known of one model. Every page, table and plot of its report is a view of this.

A budget divides one target's variation into what the model keeps and where the rest goes. A pair
set is a selection of the cells, such as all but one label, with the look-alike pairs among them.
Each target has a budget in each pair set, and the first pair set is the main one.
"""

from dataclasses import dataclass, field

from ...judge.diagnosis import Assessment
from ...judge.shares import Budget
from ...measure.details import Columns, DiagnosisDetails, Gene
from ...measure.figures import Figure, Figures
from ...measure.measurements import Measurement, PublishedMeasurements
from ...measure.provenance.setup import Setup
from ...measure.unjudged import UnjudgedColumn
from ...study.schema import ALL
from ..claims.run import ClaimsRun
from ..tables import select_genes


@dataclass(repr=False)
class Report:
    """One model's figures, with the verdicts on them."""

    setup: Setup
    figures: Figures = field(default_factory=Figures)
    # The figures by which it is compared: those of the final embedding, as the mean of any seeds.
    final: Figures = field(default_factory=Figures)
    assessment: Assessment = field(default_factory=Assessment)
    unjudged: list[UnjudgedColumn] = field(default_factory=list)
    # What is known of single cells, pairs and genes.
    details: DiagnosisDetails = field(default_factory=DiagnosisDetails)

    # Only a pytest run has these.
    claims: ClaimsRun | None = None
    measurements: list[Measurement] = field(default_factory=list)
    pairs: Columns = field(default_factory=dict)
    reference: PublishedMeasurements | None = None
    absent_markers: list[str] = field(default_factory=list)

    @property
    def budgets(self) -> list[Budget]:
        """Lists a budget for each target and pair set.

        That of all the targets together is included only if the study asks about them together.
        """
        budgets = self.assessment.budgets
        if ALL in self.setup.proteins:
            return list(budgets)
        return [budget for budget in budgets if budget.protein != ALL]

    @property
    def asked_budgets(self) -> list[Budget]:
        """Lists the budgets of the targets that the study asks about.

        That leaves out the single targets of an atlas's whole panel, unless the study names them.
        """
        return [budget for budget in self.budgets if budget.protein in self.setup.proteins]

    @property
    def pooled_budget(self) -> Budget | None:
        """Gives the budget of all the targets together in the first pair set, if it is reported."""
        for budget in self.budgets:
            if budget.protein == ALL:
                return budget
        return None

    def select_asked_budgets(self, pair_set: str) -> list[Budget]:
        """Selects those of `asked_budgets` that are of one pair set."""
        return [budget for budget in self.asked_budgets if budget.pair_set == pair_set]

    def select_depth(self, depth: str, pair_set: str | None = None) -> Figures:
        """Selects the figures of one depth, or of "RNA", in the first pair set or a named one."""
        return self.figures.where(depth=depth, pair_set=pair_set or self.setup.pair_sets[0])

    def find_confusion_by_depth(self, pair_set: str) -> dict[str, Figure]:
        """Finds how often a cell's neighbours are of another type, at each depth and in "RNA"."""
        confusions = self.figures.where(name="mixing", pair_set=pair_set)
        return {confusion.depth: confusion for confusion in confusions}

    def find_genes(self, budget: Budget) -> list[Gene]:
        """Finds the genes that tell more of a budget's target than the embedding does."""
        return select_genes(self.details.genes, budget)
