"""From a study's inputs to its answer."""

import numpy as np

from ..budget.measure import RNA, Measured, Subset
from ..budget.mixing import group_mixing, rarer_of
from ..engine.jobs import gather
from ..inputs.choices import setup_of
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from ..results.answer import Answer, Columns
from ..results.budget import MixingShare
from . import donors
from .budgets import Budgets
from .cautions import cautions
from .cells import OddCells
from .genes import gene_rows, given_back
from .levels import Levels, layout_of, neighbours_in
from .lookalikes import Lookalikes, find_lookalikes

LOOKS = 2  # a part is judged over all cells, and again among look-alikes


def diagnose(inputs: Inputs) -> Answer:
    # The cells of the two groups, and which of them count: each pair set's, and those less a label or donor.
    lookalikes, pair_sets, proteins = lookalikes_of(inputs), inputs.selections, inputs.study.proteins
    sample = lookalikes.sample.result
    fewer = [left.selection for selection in pair_sets.values() for left in lookalikes.left_out(selection)]
    selections = list(dict.fromkeys([*pair_sets.values(), *fewer]))
    subsets = [
        Subset(one.mask(inputs.cells)[sample.rows], is_brief=one not in pair_sets.values()) for one in selections
    ]

    # What readers get of each protein from each level, with all donors and without each; and each cell's neighbours.
    levels, tested = Levels(inputs, inputs.depths, sample.rows, with_tokens=True), sample.rows[sample.test]
    names = donors.with_both_groups(inputs.cells.donors[tested], inputs.groups.result[tested])
    left_out = donors.in_turn(inputs.cells.donors[sample.rows], names)
    fits = levels.measured(lookalikes.sample, inputs.columns, subsets, left_out)
    spaces = ({RNA: inputs.components_of_all} if inputs.data.has_rna else {}) | levels.depths
    neighbours = {name: neighbours_in(inputs, embedding, tested) for name, embedding in spaces.items()}
    gather([fits, *neighbours.values()])
    measured, *refits = (dict(zip(proteins, fit, strict=True)) for fit in fits.result)

    # For each pair set: how far the groups are mixed, and each protein's shares and genes.
    answer = Answer(setup_of(inputs))
    budgets = Budgets(inputs, levels.ladder(LOOKS * len(proteins)), lookalikes, selections)
    for pair_set, selection in pair_sets.items():
        groups = np.where(selection.mask(inputs.cells), inputs.groups.result, -1)
        answer.rarer[pair_set] = rarer_of(groups, tested)
        mixing = {name: group_mixing(job.result, groups, layout_of(inputs).result) for name, job in neighbours.items()}
        answer.mixing_shares += [
            MixingShare(pair_set, name, of.value, of.low, of.high) for name, of in mixing.items() if of
        ]
        answer.scores += budgets.scores(pair_set, measured, mixing[inputs.z])
        for protein in proteins:
            budget = budgets.of(protein, pair_set, measured[protein], [refit[protein] for refit in refits])
            answer.budgets.append(budget)
            scored = budgets.scored(measured[protein], selection)
            if scored.gaps and budget.shares:
                answer.gaps[pair_set, protein] = scored.gaps
            if scored.genes and budget.overall:
                lines = gene_rows(inputs, budget, scored.genes, budgets.ladder, selection, tested)
                budget.given_back = given_back(budget, scored.genes, lines, budgets.ladder)
                answer.gene_lines += lines

    # What else the report needs.
    answer.budget_pairs = _pair_table(inputs, lookalikes)
    has_population = any(share.population for budget in answer.budgets for share in budget.overall)
    answer.donors = donors.in_words(names, inputs.cells.donors[sample.rows[sample.pairs[:, 0]]], has_population)
    losing = {
        budget.protein: measured[budget.protein] for budget in answer.budgets if budget.diagnosis in ("head", "both")
    }
    answer.mended_head = _mended_head(inputs, sample.rows, sample.test, losing) if losing else {}
    odd = OddCells(
        inputs, lookalikes, neighbours[inputs.z].result, neighbours[RNA].result if inputs.data.has_rna else None
    )
    answer.by_cell, answer.cautions = odd.table(), cautions(inputs, odd, answer)
    return answer


def lookalikes_of(inputs: Inputs) -> Lookalikes:
    inputs.check_depths()
    return find_lookalikes(inputs, inputs.groups)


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


def _mended_head(inputs: Inputs, rows: Array, test: Array, by_protein: dict[str, Measured]) -> Columns:
    table = {"cell": inputs.cells.ids[rows[test]].tolist()}
    for protein, measured in by_protein.items():
        assert measured.mended is not None
        table[protein] = (measured.mended[test] + inputs.offsets[inputs.study.proteins.index(protein)]).tolist()
    return table
