"""What `cellclaims.rank` returns."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..judge.ranking import Place, find_obstacle, in_order, merged, places_of
from ..measure.several import Judged, Judgements
from ..measure.unjudged import Unjudged
from .cautions import about_the_cells
from .formats.blocks import Heading, paragraph
from .formats.drawing import as_fragment, figure_of, write_pages
from .formats.notices import now
from .formats.text import plain_text
from .formats.writing import csv_text, frame
from .ranking_page import ranking_charts, ranking_details, ranking_screen, with_pictures
from .ranking_tables import ranking_tables
from .sentences import both_groups
from .setup import Setup, setup_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

NAMED = 6


@dataclass(frozen=True)
class RankedSet:
    """The models in one data set, best first."""

    places: list[Place]
    setup: Setup
    biology: str  # what a score is a share of, in words
    cautions: list[str]
    unjudged: list[Unjudged]


@dataclass(repr=False)
class Ranking:
    """What `cellclaims.rank` returns: the `places`, best first, of the `models` in the order given; over all `sets`."""

    places: list[Place]
    models: list[str]
    sets: dict[str, RankedSet]
    obstacle: Unjudged | None  # a column that was not judged, and could have put another model first

    @classmethod
    def of(cls, judgements: Judgements) -> Self:
        found = {name: places_of(models) for name, models in judgements.items()}
        sets = {}
        for name, models in judgements.items():
            first = next(iter(models.values()))[0]
            sets[name or first.opened.study.name] = _ranked_set(found[name], first)
        # A seed is the same model in every data set, so the sets are pooled first.
        models, pooled = list(next(iter(judgements.values()))), []
        for model in models:
            by_seed = zip(*(places[model] for places in found.values()), strict=True)
            pooled.append(merged([merged(in_sets, are_seeds=False) for in_sets in by_seed], are_seeds=True))
        study = next(iter(judgements.values()))[models[0]][0].opened.study
        unjudged = [one for ranked in sets.values() for one in ranked.unjudged]
        obstacle = find_obstacle(pooled, unjudged, study.thresholds)
        return cls(in_order(pooled, study.thresholds, study.is_of_an_atlas), models, sets, obstacle)

    @property
    def table(self) -> "DataFrame":
        """As ranking.csv. Over several data sets, each counts alike."""
        return frame(*ranking_tables(self)["ranking"])

    @property
    def by_dataset(self) -> "DataFrame":
        """As by_dataset.csv: each data set's figures and ranks, as it would have them alone."""
        return frame(*ranking_tables(self)["by_dataset"])

    @property
    def by_label(self) -> "DataFrame":
        """As by_label.csv: how much of each label's own variation can be read, and is shown by neighbours."""
        return frame(*ranking_tables(self)["by_label"])

    @property
    def conditions(self) -> "DataFrame":
        """As conditions.csv: the share of each label's response that each model loses."""
        return frame(*ranking_tables(self)["conditions"])

    @property
    def for_a_paper(self) -> "DataFrame":
        """As for_a_paper.csv: models by data sets, with each figure and its interval as text."""
        return frame(*ranking_tables(self)["for_a_paper"])

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes ranking.md, ranking.html, their tables and their figures into `folder`."""
        page = [Heading("Ranking", 1), *with_pictures(self), *ranking_details(self), *paragraph(f"Run on {now()}.")]
        tables = {name: csv_text(columns, rows) for name, (rows, columns) in ranking_tables(self).items()}
        write_pages(Path(folder).expanduser(), "ranking", page, ranking_charts(self), tables)

    def plot(self) -> "Figure":
        """Models by data sets; in one set, biology against batch mixing; without batches, each model's figures."""
        return figure_of(next(iter(ranking_charts(self).values())))

    def __repr__(self) -> str:
        return plain_text(ranking_screen(self))

    def _repr_html_(self) -> str:
        return as_fragment(with_pictures(self), ranking_charts(self))


def _ranked_set(models: dict[str, list[Place]], first: Judged) -> RankedSet:
    opened, embedded, scores = first
    study, question, setup = opened.study, opened.question, setup_of(opened, list(embedded.depths))
    cautions = about_the_cells(opened.cells, question, scores.unjudged)
    if question.is_halved:
        cautions.append("One model learnt from the proteins of half the cells, so all are scored on the other half.")
    names = [setup.display_names[name] for name in question.names]
    targets = ", ".join(names) if len(names) <= NAMED and setup.kind.is_measured else setup.kind.counted(len(names))
    biology = setup.kind.variation(f"{setup.cells:,} {both_groups(setup.groups)}", targets)
    places = [merged(seeds, are_seeds=True) for seeds in models.values()]
    return RankedSet(
        in_order(places, study.thresholds, study.is_of_an_atlas), setup, biology, cautions, scores.unjudged
    )
