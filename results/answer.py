"""All that is known of one study. Every page, table and figure is a view of this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .budget import COLUMNS, OVERALL_COLUMNS, Budget, Gaps, Gene, MixingShare
from .claims import ClaimsRun
from .findings import Diagnosis, Findings
from .measurements import Measurement
from .reference import Reference
from .scores import NamedScore
from .sentences import sentence
from .setup import Setup

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = dict[str, list[Any]]


@dataclass(repr=False)
class Answer:
    """What a diagnosis found and, after a pytest run, what its claims did.

    Attributes
    ----------
    setup
        What was studied, and every choice made about the data.
    budgets
        One for each protein and pair set. `overall` and `budget` have them as tables, and `diagnoses` in words.
    mixing_shares, rarer
        The lines of `mixing`, and by pair set the group that they are of.
    scores
        The figures by which this model is compared with another.
    donors, cautions
        Whom the answer rests on, and what else a reader must know to trust it.
    gaps
        By pair set and protein, the differences that the scatter shows.
    gene_lines, by_cell
        The lines of `genes`, and the columns of `cells`.
    budget_pairs, mended_head
        The columns of the CSV files of those names.
    claims, measurements, pairs, reference
        The verdicts and the figures behind them; only a pytest run has these.
    """

    setup: Setup
    budgets: list[Budget] = field(default_factory=list)
    mixing_shares: list[MixingShare] = field(default_factory=list)
    rarer: dict[str, int] = field(default_factory=dict)
    scores: list[NamedScore] = field(default_factory=list)
    donors: str = ""
    cautions: list[str] = field(default_factory=list)
    gaps: dict[tuple[str, str], Gaps] = field(default_factory=dict)
    gene_lines: list[Gene] = field(default_factory=list)
    by_cell: Columns = field(default_factory=dict)
    budget_pairs: Columns = field(default_factory=dict)
    mended_head: Columns = field(default_factory=dict)
    claims: ClaimsRun | None = None
    measurements: list[Measurement] = field(default_factory=list)
    pairs: Columns = field(default_factory=dict)
    reference: Reference | None = None

    @property
    def overall(self) -> "DataFrame":
        """As overall.csv: the shares over all cells, as fractions. Rows with a `step` divide their part's."""
        return _frame([row for budget in self.budgets for row in budget.overall_rows], OVERALL_COLUMNS)

    @property
    def budget(self) -> "DataFrame":
        """As budget.csv: the shares among look-alikes, as fractions. Rows with a `depth` divide the encoder's."""
        return _frame([row for budget in self.budgets for row in budget.rows], COLUMNS)

    @property
    def mixing(self) -> "DataFrame":
        """As mixing.csv: the share of the rarer group's neighbours that are of the other group."""
        return _frame(self.mixing_shares, MixingShare._fields)

    @property
    def genes(self) -> "DataFrame":
        """As genes.csv: the genes that tell what the embedding does not, the strongest first."""
        return _frame(self.gene_lines, Gene._fields)

    @property
    def cells(self) -> "DataFrame":
        """As cells.csv, by cell id: ``adata.obs.join(results.cells)``."""
        return _frame(list(zip(*self.by_cell.values(), strict=True)), list(self.by_cell)).set_index("cell")

    def genes_of(self, protein: str, pair_set: str) -> list[Gene]:
        return [line for line in self.gene_lines if (line.protein, line.pair_set) == (protein, pair_set)]

    def mixing_of(self, pair_set: str) -> dict[str, MixingShare]:
        return {share.depth: share for share in self.mixing_shares if share.pair_set == pair_set}

    def budget_of(self, protein: str, pair_set: str) -> Budget:
        return next(one for one in self.budgets if (one.protein, one.pair_set) == (protein, pair_set))

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return [
            Diagnosis(
                protein=one.protein, pair_set=one.pair_set, diagnosis=one.diagnosis, detail=sentence(one, self.setup)
            )
            for one in self.budgets
        ]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(line.metric for line in self.measurements))

    def record(self) -> Findings:
        """As in findings.json."""
        return Findings(
            study=self.setup.name,
            question=self.setup.question,
            partial=not (self.claims and self.claims.is_full),
            diagnoses=self.diagnoses,
            budgets=self.budgets,
            scores=[score.as_accepted() for score in self.scores],
            claims=self.claims.findings if self.claims else [],
            provenance=self.setup.provenance,
        )


def _frame(rows: Sequence[Sequence[object]], columns: Sequence[str]) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=pd.Index(columns))
