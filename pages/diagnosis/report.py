"""All that is known of one model. Every page, table and plot of its report is a view of this."""

from dataclasses import dataclass, field

from ...judge.diagnosis import Assessment
from ...judge.shares import Budget
from ...measure.details import Columns, DiagnosisDetails, Gene
from ...measure.figures import Figure, Figures
from ...measure.measurements import Measurement, Published
from ...measure.provenance.setup import Setup
from ...measure.unjudged import UnjudgedColumn
from ...study.schema import ALL
from ..claims.run import ClaimsRun


@dataclass(repr=False)
class Report:
    setup: Setup
    figures: Figures = field(default_factory=Figures)
    final: Figures = field(
        default_factory=Figures
    )  # those by which it is compared: at z, as the mean of any seeds
    assessment: Assessment = field(default_factory=Assessment)
    unjudged: list[UnjudgedColumn] = field(default_factory=list)
    particulars: DiagnosisDetails = field(default_factory=DiagnosisDetails)
    # Only a pytest run has these.
    claims: ClaimsRun | None = None
    measurements: list[Measurement] = field(default_factory=list)
    pairs: Columns = field(default_factory=dict)
    reference: Published | None = None
    absent_markers: list[str] = field(default_factory=list)

    @property
    def budgets(self) -> list[Budget]:
        """One for each protein and pair set, and one for all targets together where those are reported."""
        budgets = self.assessment.budgets
        return [budget for budget in budgets if budget.protein != ALL or ALL in self.setup.proteins]

    @property
    def asked_budgets(self) -> list[Budget]:
        """Less those of an atlas's single targets, which only `overall` has."""
        return [budget for budget in self.budgets if budget.protein in self.setup.proteins]

    @property
    def pooled_budget(self) -> Budget | None:
        """That of all the targets together in the first pair set, if it is reported."""
        return next((budget for budget in self.budgets if budget.protein == ALL), None)

    def at(self, depth: str, pair_set: str | None = None) -> Figures:
        """Selects the figures at one depth, or in the "RNA". They are of the first pair set unless one is named."""
        return self.figures.where(depth=depth, pair_set=pair_set or self.setup.pair_sets[0])

    def confusion_by_depth(self, pair_set: str) -> dict[str, Figure]:
        return {row.depth: row for row in self.figures.where(name="mixing", pair_set=pair_set)}

    def find_genes(self, budget: Budget) -> list[Gene]:
        about = budget.protein, budget.pair_set
        return [gene for gene in self.particulars.genes if (gene.protein, gene.pair_set) == about]
