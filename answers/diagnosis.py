"""From a study's inputs to its answer."""

from dataclasses import dataclass

import numpy as np

from ..budget.measure import RNA, Measured, Mended, Observed, Scored, Subset, alone, at_depth, measure
from ..budget.shares import Ladder
from ..data.cells import Selection
from ..engine.inputs import Input, all_later
from ..engine.jobs import Job, gather
from ..inputs.choices import setup_of
from ..inputs.inputs import Inputs
from ..probes.arrays import Array, blocks
from ..results.answer import Answer, Columns
from ..results.budget import Budget, Mending
from . import jobs
from .cautions import cautions
from .lookalikes import Lookalikes, find_lookalikes

PROTEINS_A_JOB = 16
POPULATION_DONORS = 6
MOST_REFITS = 10
ALL_BUT_EXACT = 0.9


def diagnose(inputs: Inputs) -> Answer:
    # The cells of the two groups, and which of them count: each pair set's, and those less a label or donor.
    lookalikes, pair_sets = lookalikes_of(inputs), inputs.selections
    sample, rows = lookalikes.sample, lookalikes.sample.result.rows
    fewer = [left.selection for selection in pair_sets.values() for left in lookalikes.left_out(selection)]
    selections = list(dict.fromkeys([*pair_sets.values(), *fewer]))
    subsets = [Subset(one.mask(inputs.cells)[rows], is_brief=one not in pair_sets.values()) for one in selections]

    # What readers can get of each protein from each level; and again without each donor, if there are enough.
    levels, chunks = all_later(_levels(inputs, rows)), _targets(inputs, rows)
    fits = [Job("Reading each level", measure, sample.later, levels, chunk.later, subsets) for chunk in chunks]
    brief = [Subset(subset.is_counted, is_brief=True) for subset in subsets if not subset.is_brief]
    refits = [
        [
            Job("Leaving out each donor", jobs.measure_without, sample.later, levels, chunk.later, brief, is_left_out)
            for chunk in chunks
        ]
        for is_left_out in _donors_in_turn(inputs, lookalikes)
    ]
    gather(job for of_fit in (fits, *refits) for job in of_fit)
    measured, *refitted = (_by_protein(inputs, of_fit) for of_fit in (fits, *refits))

    # Each protein's shares.
    answer = Answer(setup_of(inputs))
    reading = _Reading(inputs, inputs.ladder(len(inputs.study.proteins)), lookalikes, selections)
    for pair_set, selection in pair_sets.items():
        for protein, found in measured.items():
            budget = reading.budget(protein, pair_set, found, [refit[protein] for refit in refitted])
            answer.budgets.append(budget)
            if (gaps := reading.scored(found, selection).gaps) and not budget.problem:
                answer.gaps[pair_set, protein] = gaps

    # What else the report needs.
    answer.budget_pairs = _pair_table(inputs, lookalikes)
    losing = [budget.protein for budget in answer.budgets if budget.diagnosis in ("head", "both")]
    answer.mended_head = _mended_head(
        inputs, rows[sample.result.test], {name: measured[name].mended for name in losing}
    )
    answer.cautions = cautions(inputs, lookalikes, answer)
    return answer


def lookalikes_of(inputs: Inputs) -> Lookalikes:
    inputs.check_depths()
    return find_lookalikes(inputs, inputs.groups, [inputs.pairing_embedding])


def _levels(inputs: Inputs, rows: Array) -> dict[str, Input[list[Array]]]:
    found: dict[str, Input[list[Array]]] = {}
    if inputs.data.has_rna:
        found[RNA] = Job("Preparing readers", jobs.rna_level, inputs.data.rna.later, rows)
    for depth in inputs.depths:
        found[at_depth(depth)] = Job("Preparing readers", jobs.embedding_level, inputs.embeddings.at(depth).later, rows)
    return found


def _targets(inputs: Inputs, rows: Array) -> list[Job[Observed]]:
    targets, head = inputs.data.targets.later, inputs.predictions and inputs.predictions.later
    return [
        Job("Reading the proteins", jobs.observed, targets, head, rows, some)
        for some in blocks(inputs.columns, PROTEINS_A_JOB)
    ]


def _donors_in_turn(inputs: Inputs, lookalikes: Lookalikes) -> list[Array]:
    """For each donor, or each lot of them if they are many: which of the sample's cells are theirs."""
    donors = inputs.cells.donors
    paired = sorted(set(donors[lookalikes.pairs(Selection())[:, 0]].tolist()) - {""})
    lots = min(len(paired), MOST_REFITS) if len(paired) >= POPULATION_DONORS else 0
    return [np.isin(donors[lookalikes.sample.result.rows], paired[start::MOST_REFITS]) for start in range(lots)]


def _by_protein(inputs: Inputs, chunks: list[Job[list[Measured]]]) -> dict[str, Measured]:
    return dict(zip(inputs.study.proteins, (one for chunk in chunks for one in chunk.result), strict=True))


@dataclass(frozen=True)
class _Reading:
    """Reads a protein's skills as its budget. `selections` are in the order in which they were measured."""

    inputs: Inputs
    ladder: Ladder
    lookalikes: Lookalikes
    selections: list[Selection]

    def scored(self, measured: Measured, selection: Selection) -> Scored:
        return measured.by_subset[self.selections.index(selection)]

    def budget(self, protein: str, pair_set: str, measured: Measured, refits: list[Measured]) -> Budget:
        ladder, selection = self.ladder, self.inputs.selections[pair_set]
        budget, skills = self._totals(protein, pair_set, measured, selection), self.scored(measured, selection).on_pairs
        budget.without = {
            str(left): self._totals(protein, pair_set, measured, left.selection)
            for left in self.lookalikes.left_out(selection)
        }
        if budget.problem or not skills:
            return budget
        budget.rests_on = {
            name: other.diagnosis for name, other in budget.without.items() if other.diagnosis != budget.diagnosis
        }
        budget.shares, budget.so_far = ladder.shares(skills, with_steps=True), ladder.lost_so_far(skills)
        for share in budget.shares:
            if not share.depth:
                share.population = ladder.population(
                    share, [self.scored(refit, selection).on_pairs for refit in refits]
                )
        budget.best_depth, budget.beyond_rna = ladder.best_depth(skills), ladder.lead_over_rna(skills)
        if self.inputs.data.kind.may_come_from_rna and ladder.has_rna:
            budget.is_from_rna = skills.difference(alone(RNA))[0] > ALL_BUT_EXACT
        if measured.mended:
            budget.mending = Mending(
                r_squared=measured.mended.r_squared, r_squared_before=measured.mended.r_squared_of_head
            )
        return budget

    def _totals(self, protein: str, pair_set: str, measured: Measured, selection: Selection) -> Budget:
        skills, pairs = self.scored(measured, selection).on_pairs, len(self.lookalikes.pairs(selection))
        problem = self.lookalikes.doublet_problem(selection) or self.ladder.obstacle(skills, protein, pairs)
        shares = self.ladder.shares(skills, with_steps=False) if skills and not problem else []
        return Budget(
            protein=protein, pair_set=pair_set, pairs=skills.pairs if skills else 0, problem=problem, shares=shares
        )


def _pair_table(inputs: Inputs, lookalikes: Lookalikes) -> Columns:
    cells, selections = inputs.cells, inputs.selections
    lists = [lookalikes.pairs(selection) for selection in selections.values()]
    first, second = np.concatenate(lists).T
    columns = {
        "pair_set": np.repeat(list(selections), list(map(len, lists))),
        "first": cells.ids[first],
        "second": cells.ids[second],
        "first_label": cells.labels[first],
        "second_label": cells.labels[second],
        "donor": cells.donors[first],
        "looks_like_doublet": np.concatenate(list(map(lookalikes.has_doublet, selections.values()))),
    }
    return {name: column.tolist() for name, column in columns.items()}


def _mended_head(inputs: Inputs, rows: Array, by_protein: dict[str, Mended | None]) -> Columns:
    table = {"cell": inputs.cells.ids[rows].tolist()} if by_protein else {}
    for protein, mended in by_protein.items():
        values = np.full(len(inputs.cells), np.nan)
        if mended:
            values[mended.rows] = mended.values
        table[protein] = (values[rows] + inputs.offsets[inputs.study.proteins.index(protein)]).tolist()
    return table
