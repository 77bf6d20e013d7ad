"""One model's scores, read as a budget for each protein and pair set, with the genes that carry its loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..engine.steps import cached
from ..reading.cells import Cells
from ..study.schema import ALL
from .budget import NAMED_GENES, Budget, Gene, GivenBack, Mending
from .embedded import Embedded
from .genes import gene_facts
from .lookalikes import WIDEST_SHARE, Lookalikes
from .pipeline import Opened, embed, lookalikes_of, score
from .question import Question, Selection
from .scores import Scores
from .shares import ShareRules, rules_for
from .targets import HEAD, TOP_ALONE, FoundGenes, Scored, Z

LOOKS = 2  # a part is judged over all cells, and again among look-alikes
POPULATION_DONORS = 6
ALL_BUT_EXACT = 0.9
NO_PAIRS_IN_AN_ATLAS = "look-alike pairs need two groups, and their proteins or labels as the target"


@dataclass(frozen=True)
class Diagnosed:
    """What the pipeline gave for one study."""

    opened: Opened
    embedded: Embedded
    lookalikes: Lookalikes | None  # an atlas has none
    scores: Scores

    @property
    def rules(self) -> ShareRules:
        return rules_for(self.opened, self.embedded, self.scores, LOOKS * len(self.opened.question.names))


def diagnose_study(opened: Opened) -> Diagnosed:
    embedded = embed(opened)
    lookalikes = None if opened.study.is_of_an_atlas else lookalikes_of(opened, embedded)
    return Diagnosed(opened, embedded, lookalikes, score(opened, embedded, lookalikes, explains=True))


def pooled_budget(opened: Opened, embedded: Embedded, scores: Scores, pair_set: str) -> Budget:
    """Of all the targets together."""
    question, budget = opened.question, Budget(protein=ALL, pair_set=pair_set)
    scored = scores.pooled.get(pair_set)
    if not (scored and scored.on_cells):
        problem = question.obstacle(0, question.pair_sets[pair_set].mask(opened.cells))
        budget.problem = budget.overall_problem = problem or "no target varies within a donor"
        return budget
    budget.problem = NO_PAIRS_IN_AN_ATLAS
    _add_overall(budget, scored, rules_for(opened, embedded, scores, 1), opened)
    return budget


def _add_overall(budget: Budget, scored: Scored, rules: ShareRules, opened: Opened) -> None:
    """All that is said over all cells. Any shares among look-alikes must be there already."""
    cells, question, skills = opened.cells, opened.question, scored.on_cells
    assert skills
    rules = rules.for_skills(skills)
    budget.overall = rules.shares(skills, with_steps=True)
    budget.overall_so_far = rules.lost_so_far(skills)
    budget.best_depth = rules.best_depth(skills)
    budget.beyond_rna = rules.lead_over_rna(skills)
    if (donors := len(donors_with_each_group(cells, question))) >= POPULATION_DONORS:
        rules.add_population(budget.overall, skills, donors)
    if rules.has_head:
        after, before = (skills.difference(level)[0] for level in (Z, HEAD))
        budget.mending = Mending(r_squared=after, r_squared_before=before)
    budget.cells = int(question.pair_sets[budget.pair_set].mask(cells)[question.tested].sum())


def budget_of(found: Diagnosed, place: int, pair_set: str) -> Budget:
    """For the target at this `place` among the question's."""
    cells, question, rules = found.opened.cells, found.opened.question, found.rules
    selection, scored = question.pair_sets[pair_set], found.scores.of(place, pair_set)
    budget = _totals(found, place, pair_set, selection, scored)
    for left in found.lookalikes.left_out(cells, selection) if found.lookalikes else ():
        fewer = found.scores.of(place, pair_set, str(left))
        budget.without[str(left)] = _totals(found, place, pair_set, left.selection, fewer)
    if not (budget.overall and scored.on_cells):
        return budget
    others = {name: other.diagnosis for name, other in budget.without.items()}
    budget.rests_on = {name: diagnosis for name, diagnosis in others.items() if diagnosis != budget.diagnosis}
    _add_overall(budget, scored, rules, found.opened)
    if budget.shares and scored.on_pairs:
        budget.shares = rules.shares(scored.on_pairs, with_steps=True)
        budget.so_far = rules.lost_so_far(scored.on_pairs)
        budget.beyond_rna = rules.lead_over_rna(scored.on_pairs) | budget.beyond_rna
        if question.kind.may_be_a_score and rules.has_rna:
            budget.is_from_rna = scored.on_pairs.difference(TOP_ALONE)[0] > ALL_BUT_EXACT
    if scored.genes:
        budget.given_back = _given_back(budget, scored.genes, cells.rna.genes.names, rules)
    return budget


def donors_with_each_group(cells: Cells, question: Question) -> list[str]:
    donors, groups = cells.donors[question.tested], question.groups[question.tested]
    by_group = [set(donors[groups == group].tolist()) for group in range(len(question.group_names) or 1)]
    return sorted(set.intersection(*by_group) - {""})


def _totals(found: Diagnosed, place: int, pair_set: str, selection: Selection, scored: Scored) -> Budget:
    """Without steps. These give the diagnosis."""
    question, rules = found.opened.question, found.rules
    protein, is_counted = question.names[place], selection.mask(found.opened.cells)
    budget = Budget(protein=protein, pair_set=pair_set, pairs=scored.on_pairs.pairs if scored.on_pairs else 0)
    problem = question.obstacle(place, is_counted)
    if problem or not scored.on_cells:
        budget.problem = budget.overall_problem = problem or f"{protein} is the same in all cells of a donor"
        return budget
    budget.overall = rules.for_skills(scored.on_cells).shares(scored.on_cells, with_steps=False)
    if not found.lookalikes:
        budget.problem = NO_PAIRS_IN_AN_ATLAS
        return budget
    lookalikes = found.lookalikes.among(is_counted)
    pairs = len(lookalikes.pairs)
    budget.problem = lookalikes.doublet_problem or rules.obstacle(scored.on_pairs, protein, pairs)
    budget.lacks_pairs = not pairs or bool(scored.on_pairs and scored.on_pairs.cells < question.fewest_cells)
    largest_batch = np.bincount(question.layout.batches[question.layout.tested]).max()
    if not pairs and largest_batch * WIDEST_SHARE < 1 and not question.neighbours:
        budget.problem = "each donor has too few cells for any two to count as look-alikes"
    if scored.on_pairs and not budget.problem:
        budget.shares = rules.shares(scored.on_pairs, with_steps=False)
    return budget


def _given_back(budget: Budget, genes: FoundGenes, names: list[str], rules: ShareRules) -> GivenBack | None:
    """Only where the encoder loses, and the first genes do give something back in cells that did not choose them."""
    named = [names[column] for column in genes.columns[:NAMED_GENES]]
    overall = rules.given_back(genes.on_cells, len(named))
    mixed = rules.given_back(genes.on_pairs, len(named)) if budget.shares else None
    if budget.reading("encoder") != "loses" or not overall or max(overall.value, mixed.value if mixed else 0) <= 0:
        return None
    return GivenBack(genes=named, overall=overall, mixed=mixed)


def gene_lines(found: Diagnosed, budgets: list[Budget]) -> Iterator[Gene]:
    cells, question, rules = found.opened.cells, found.opened.question, found.rules
    if not (cells.has_rna and question.are_named):
        return
    names, vocabulary = cells.rna.genes.names, found.opened.model.vocabulary
    for pair_set, selection in question.pair_sets.items():
        rows = question.tested[selection.mask(cells)[question.tested]]
        facts = cached("Describing the genes", gene_facts, cells.rna, found.embedded.tokens, question.groups, rows)
        for place, budget in enumerate(one for one in budgets if one.pair_set == pair_set and one.protein != ALL):
            genes = found.scores.of(place, pair_set).genes
            if not (genes and budget.overall):
                continue
            for number, column in enumerate(genes.columns.tolist()):
                share = rules.given_back(genes.on_cells, number + 1)
                yield Gene(
                    pair_set=pair_set,
                    protein=budget.protein,
                    gene=names[column],
                    higher_in=question.group_names[facts.higher_in[column]] if question.group_names else "",
                    evidence=float(genes.evidence[number]),
                    false_discovery_rate=float(genes.rates[number]),
                    gives_back=share.value if share else math.nan,
                    low=share.low if share else math.nan,
                    high=share.high if share else math.nan,
                    in_vocabulary=None if vocabulary is None else bool(vocabulary[column]),
                    share_among_tokens=math.nan if vocabulary is None else float(facts.share_among_tokens[column]),
                )
