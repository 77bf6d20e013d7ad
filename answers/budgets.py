"""A protein's measured skills, read as its budget."""

import numpy as np

from ..budget.lookalikes import WIDEST_SHARE
from ..budget.measure import HEAD, RNA, Measured, Scored, alone
from ..budget.mixing import Mixing
from ..budget.shares import Ladder
from ..data.cells import Selection
from ..inputs.inputs import Inputs
from ..results.budget import Budget, Mending
from ..results.scores import NamedScore
from ..results.sentences import NO_REPEAT
from .levels import layout_of, repeats
from .lookalikes import Lookalikes

ALL_BUT_EXACT = 0.9


class Budgets:
    """`selections` are in the order in which they were measured."""

    def __init__(self, inputs: Inputs, ladder: Ladder, lookalikes: Lookalikes, selections: list[Selection]) -> None:
        self.inputs, self.ladder, self.lookalikes, self.selections = inputs, ladder, lookalikes, selections
        self.layout, sample = layout_of(inputs).result, lookalikes.sample.result
        self.tested = sample.rows[sample.test]
        check = repeats(inputs, lookalikes.without_pairs, inputs.columns)
        self.is_noise = check is not None and not check.result.all()
        self.largest_batch = np.bincount(self.layout.batches[self.layout.tested]).max()

    def scored(self, measured: Measured, selection: Selection) -> Scored:
        return measured.by_subset[self.selections.index(selection)]

    def scores(self, pair_set: str, measured: dict[str, Measured], mixing: Mixing | None) -> list[NamedScore]:
        selection, found = self.inputs.selections[pair_set], []
        for protein, of_protein in measured.items():
            skills = self.scored(of_protein, selection).on_cells
            if skills and not self._obstacle(protein, selection):
                found.append(skills.score(alone(self.ladder.levels[-1])).named(pair_set, protein, "embedding"))
                found += [skills.score(HEAD).named(pair_set, protein, "head")] if self.ladder.has_head else []
        return [*found, mixing.score.named(pair_set, "", "mixing")] if found and mixing else found

    def of(self, protein: str, pair_set: str, measured: Measured, refits: list[Measured]) -> Budget:
        ladder, selection = self.ladder, self.inputs.selections[pair_set]
        budget, scored = self._shares(protein, pair_set, measured, selection), self.scored(measured, selection)
        for left in self.lookalikes.left_out(selection):
            budget.without[str(left)] = self._shares(protein, pair_set, measured, left.selection)
        if not (budget.overall and scored.on_cells):
            return budget
        budget.rests_on = {
            name: other.diagnosis for name, other in budget.without.items() if other.diagnosis != budget.diagnosis
        }
        budget.overall, budget.overall_so_far = (
            ladder.shares(scored.on_cells, with_steps=True),
            ladder.lost_so_far(scored.on_cells),
        )
        ladder.add_population(budget.overall, [self.scored(refit, selection).on_cells for refit in refits])
        budget.best_depth, budget.beyond_rna = ladder.best_depth(scored.on_cells), ladder.lead_over_rna(scored.on_cells)
        if ladder.has_head:
            after, before = (scored.on_cells.difference(level)[0] for level in (ladder.levels[-1], HEAD))
            budget.mending = Mending(r_squared=after, r_squared_before=before)
        if budget.shares and scored.on_pairs:
            budget.shares, budget.so_far = (
                ladder.shares(scored.on_pairs, with_steps=True),
                ladder.lost_so_far(scored.on_pairs),
            )
            ladder.add_population(budget.shares, [self.scored(refit, selection).on_pairs for refit in refits])
            budget.beyond_rna = ladder.lead_over_rna(scored.on_pairs) | budget.beyond_rna
            if self.inputs.data.kind.may_be_a_score and ladder.has_rna:
                budget.is_from_rna = scored.on_pairs.difference(alone(RNA))[0] > ALL_BUT_EXACT
        return budget

    def _shares(self, protein: str, pair_set: str, measured: Measured, selection: Selection) -> Budget:
        """Only the totals, which give the diagnosis."""
        scored, pairs = self.scored(measured, selection), len(self.lookalikes.pairs(selection))
        budget = Budget(protein=protein, pair_set=pair_set, pairs=scored.on_pairs.pairs if scored.on_pairs else 0)
        budget.overall_problem = self._obstacle(protein, selection)
        if budget.overall_problem or not scored.on_cells:
            budget.problem = budget.overall_problem = (
                budget.overall_problem or f"{protein} is the same in all cells of a donor"
            )
            return budget
        budget.overall = self.ladder.shares(scored.on_cells, with_steps=False)
        budget.problem = self.lookalikes.doublet_problem(selection) or self.ladder.obstacle(
            scored.on_pairs, protein, pairs
        )
        budget.lacks_pairs = not pairs or bool(scored.on_pairs and scored.on_pairs.cells < self.ladder.fewest_cells)
        if not pairs and self.largest_batch * WIDEST_SHARE < 1 and not self.inputs.study.pairs.given_neighbours:
            budget.problem = "each donor has too few cells for any two to count as look-alikes"
        if scored.on_pairs and not budget.problem:
            budget.shares = self.ladder.shares(scored.on_pairs, with_steps=False)
        return budget

    def _obstacle(self, protein: str, selection: Selection) -> str | None:
        """Why there is no answer over all cells."""
        inputs, least = self.inputs, self.ladder.fewest_cells
        counted = self.tested[selection.mask(inputs.cells)[self.tested]]
        rows = counted[np.isfinite(inputs.proteins.result.values[counted, inputs.study.proteins.index(protein)])]
        if len(counted) and not len(rows):
            return f"{protein} is not measured in these cells"
        groups = inputs.groups.result
        fewer = min((groups[rows] == group).sum() for group in (0, 1))
        if fewer < least:
            having = "" if inputs.data.kind.are_labels else f" with {protein}"
            return f"one group has {fewer} test cells{having}, where a verdict needs {least:g}"
        if self.layout.cells_that_meet(groups, rows) < least:
            return (
                "cells are compared within a donor or batch, and too few of those hold both groups. If that column "
                'only repeats the label, as with sorted samples, name another as data.donor, or "" for none'
            )
        return NO_REPEAT if self.is_noise else None
