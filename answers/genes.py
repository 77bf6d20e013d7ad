"""The genes that a measurement found, by name and with what they give back."""

import math

from ..budget.measure import Genes
from ..budget.shares import Ladder
from ..data.cells import Selection
from ..engine.jobs import Job
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from ..results.budget import NAMED_GENES, Budget, Gene, GivenBack
from . import jobs


def gene_rows(
    inputs: Inputs, budget: Budget, found: Genes, ladder: Ladder, selection: Selection, rows: Array
) -> list[Gene]:
    """`rows` are the test cells."""
    tokens, vocabulary, names = inputs.embeddings.tokens(), inputs.embeddings.vocabulary, inputs.data.genes.result.names
    counted = rows[selection.mask(inputs.cells)[rows]]
    facts = Job(
        "Describing the genes",
        jobs.gene_facts,
        inputs.data.rna.later,
        tokens and tokens.later,
        inputs.groups.later,
        counted,
    ).result
    lines = []
    for place, column in enumerate(found.columns.tolist()):
        share = ladder.given_back(found.on_cells, place + 1)
        lines.append(
            Gene(
                budget.pair_set,
                budget.protein,
                names[column],
                list(inputs.study.groups)[facts.higher_in[column]],
                float(found.evidence[place]),
                float(found.rates[place]),
                *((share.value, share.low, share.high) if share else (math.nan, math.nan, math.nan)),
                None if vocabulary is None else bool(vocabulary[column]),
                math.nan if vocabulary is None else float(facts.received[column] / max(facts.expressed[column], 1)),
            )
        )
    return lines


def given_back(budget: Budget, found: Genes, lines: list[Gene], ladder: Ladder) -> GivenBack | None:
    """Only where the encoder loses, and the first genes do give something back in cells that did not choose them."""
    named = [line.gene for line in lines[:NAMED_GENES]]
    overall = ladder.given_back(found.on_cells, len(named))
    mixed = ladder.given_back(found.on_pairs, len(named)) if budget.shares else None
    if budget.reading("encoder") != "loses" or not overall or max(overall.value, mixed.value if mixed else 0) <= 0:
        return None
    return GivenBack(genes=named, overall=overall, mixed=mixed)
