"""All that is known of one study. Every page, table and figure of its report is a view of this."""

import os
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from ..measure.budget import COLUMNS, OVERALL_COLUMNS, Budget, Gaps, Gene
from ..measure.figures import Score, bounds, find_score
from ..measure.responses import Response
from ..measure.unjudged import Unjudged
from ..study.errors import StudyError, listed
from .claims.findings import Diagnosis, Findings
from .claims.measurements import Measurement
from .claims.published import Published
from .claims.run import ClaimsRun
from .files import DEPTH_COLUMNS, MIXING_COLUMNS, html_pictures, write_report
from .first_screen import first_screen
from .formats.charts import CellMap
from .formats.drawing import figure_of
from .formats.html import html_fragment
from .formats.text import plain_text
from .formats.writing import Columns, frame
from .interval_charts import budget_chart, genes_chart, labels_chart
from .label_tables import LABEL_COLUMNS, RESPONSE_COLUMNS, label_rows, response_rows
from .methods import methods
from .pictures import pictures
from .sentences import sentence
from .setup import Setup

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(repr=False)
class Results:
    """What `cellclaims.diagnose` returns. After a pytest run, it also has what the claims found.

    Attributes
    ----------
    setup
        What was studied, and every choice made about the data.
    budgets
        One for each protein and pair set. `overall` and `budget` have them as tables, and `diagnoses` in words.
    figures
        Every figure at every depth. `depths` and `mixing` are views of them.
    scores
        The figures by which this model is compared with another.
    responses, weak_labels
        The lines of `conditions`; and the labels in which the embedding shows less than the RNA's own components.
    unjudged
        The columns that the study names and that were not judged in full, with the reasons.
    donors, cautions
        Whom the answer rests on, and what else a reader must know to trust it.
    gaps
        By pair set and protein, the differences that the scatter shows.
    gene_lines, by_cell
        The lines of `genes`, and the columns of `cells`.
    cell_map
        The cells' places in a plane, and what is lost around each.
    budget_pairs, mended_head
        The columns of the CSV files of those names.
    claims, measurements, pairs, reference
        The verdicts and the figures behind them; only a pytest run has these.
    """

    setup: Setup
    budgets: list[Budget] = field(default_factory=list)
    figures: list[Score] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    responses: list[Response] = field(default_factory=list)
    weak_labels: list[str] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    has_seen: str = ""
    donors: str = ""
    cautions: list[str] = field(default_factory=list)
    gaps: dict[tuple[str, str], Gaps] = field(default_factory=dict)
    gene_lines: list[Gene] = field(default_factory=list)
    by_cell: Columns = field(default_factory=dict)
    cell_map: CellMap | None = None
    budget_pairs: Columns = field(default_factory=dict)
    mended_head: Columns = field(default_factory=dict)
    claims: ClaimsRun | None = None
    measurements: list[Measurement] = field(default_factory=list)
    pairs: Columns = field(default_factory=dict)
    reference: Published | None = None

    @property
    def overall(self) -> "DataFrame":
        """As overall.csv: the shares over all cells, as fractions. Rows with a `step` divide their part's."""
        return frame([row for budget in self.budgets for row in budget.overall_rows], OVERALL_COLUMNS)

    @property
    def budget(self) -> "DataFrame":
        """As budget.csv: the shares among look-alikes, as fractions. Rows with a `depth` divide the encoder's."""
        return frame([row for budget in self.budgets for row in budget.rows], COLUMNS)

    @property
    def mixing(self) -> "DataFrame":
        """As mixing.csv: the confusion, or share of a cell's neighbours that are of the other group."""
        return frame(self.mixing_rows, MIXING_COLUMNS)

    @property
    def by_label(self) -> "DataFrame":
        """As by_label.csv: how much of each label's own variation can be read, and is shown by neighbours."""
        return frame(self.label_rows, LABEL_COLUMNS)

    @property
    def conditions(self) -> "DataFrame":
        """As conditions.csv: the share of each label's response that is lost."""
        return frame(response_rows(self.setup.model, self.responses), RESPONSE_COLUMNS)

    @property
    def label_rows(self) -> list[tuple[object, ...]]:
        return label_rows(self.setup.model, self.setup.label_sizes, self.at(self.setup.z))

    def at(self, depth: str, pair_set: str | None = None) -> list[Score]:
        """The figures at one depth, or in the "RNA"; of the first pair set unless one is named."""
        pair_set = pair_set or self.setup.pair_sets[0]
        return [score for score in self.figures if (score.depth, score.pair_set) == (depth, pair_set)]

    @property
    def genes(self) -> "DataFrame":
        """As genes.csv: the genes that tell what the embedding does not, the strongest first."""
        return frame(self.gene_lines, Gene._fields)

    @property
    def cells(self) -> "DataFrame":
        """As cells.csv, by cell id: ``adata.obs.join(results.cells)``."""
        return frame(list(zip(*self.by_cell.values(), strict=True)), list(self.by_cell)).set_index("cell")

    @property
    def mixing_rows(self) -> list[tuple[object, ...]]:
        return [(one.pair_set, one.depth, one.value, one.low, one.high) for one in self.mixing_shares]

    @property
    def mixing_shares(self) -> list[Score]:
        return [score for score in self.figures if score.figure == "mixing"]

    @property
    def depths(self) -> "DataFrame":
        """As depths.csv: what can be read from each depth alone, and what its neighbours show."""
        return frame(self.depth_rows, DEPTH_COLUMNS)

    @property
    def depth_rows(self) -> list[tuple[object, ...]]:
        rows = []
        for pair_set, protein, depth in product(self.setup.pair_sets, self.setup.proteins, self.setup.depths):
            read, shown = (find_score(self.at(depth, pair_set), name, protein) for name in ("embedding", "shown"))
            if read:
                rows.append((pair_set, protein, depth, *bounds(read), *bounds(shown)))
        return rows

    def genes_of(self, protein: str, pair_set: str) -> list[Gene]:
        return [line for line in self.gene_lines if (line.protein, line.pair_set) == (protein, pair_set)]

    def mixing_of(self, pair_set: str) -> dict[str, Score]:
        return {share.depth: share for share in self.mixing_shares if share.pair_set == pair_set}

    @property
    def asked_budgets(self) -> list[Budget]:
        """Less those of an atlas's single targets, which only `overall` has."""
        return [budget for budget in self.budgets if budget.protein in self.setup.proteins]

    def budget_of(self, protein: str, pair_set: str) -> Budget:
        return next(one for one in self.budgets if (one.protein, one.pair_set) == (protein, pair_set))

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return [
            Diagnosis(
                protein=one.protein, pair_set=one.pair_set, diagnosis=one.diagnosis, detail=sentence(one, self.setup)
            )
            for one in self.asked_budgets
        ]

    @property
    def methods(self) -> str:
        """A paragraph for a paper."""
        return methods(self.setup)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(line.metric for line in self.measurements))

    def record(self) -> Findings:
        """As in findings.json."""
        return Findings(
            study=self.setup.name,
            question=self.setup.question,
            cells=self.setup.cell_digests,
            has_seen=self.has_seen,
            partial=not (self.claims and self.claims.is_full),
            diagnoses=self.diagnoses,
            budgets=self.asked_budgets,
            scores=self.scores,
            claims=self.claims.findings if self.claims else [],
            provenance=self.setup.provenance,
        )

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes the report into `folder`, which is made if need be. It stops if it would replace a file of yours."""
        write_report(self, Path(folder).expanduser())

    def plot(self, pair_set: str | None = None, *, genes: bool = False) -> "Figure":
        """The shares, an atlas's labels, or what the `genes` give back; of the first pair set unless one is named."""
        pair_set = pair_set or self.setup.pair_sets[0]
        if pair_set not in self.setup.pair_sets:
            raise StudyError(
                f"There is no {pair_set!r} under [pair_sets]. The study has {listed(self.setup.pair_sets)}."
            )
        main_chart = labels_chart if self.setup.is_of_an_atlas else budget_chart
        chart = (genes_chart if genes else main_chart)(self, pair_set)
        if not chart:
            raise StudyError(f"There is nothing to draw: {'no gene is named' if genes else 'there is no answer'}.")
        return figure_of(chart)

    def __repr__(self) -> str:
        return plain_text(first_screen(self))

    def _repr_html_(self) -> str:
        return html_fragment(first_screen(self) + pictures(self), html_pictures(self))
