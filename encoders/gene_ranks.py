"""Rank-value encoding: from a cell's counts to its genes in falling order of expression.

Geneformer and TEDDY-G rank a cell's genes by each count over that gene's median, and cell sentences
rank them by the count itself. In each case the model's genes are known by *numbers*, which for the
first two are the ids of their tokens.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array
from ..reading.genes import Genes
from ..study.errors import StudyError, quote_all

MIN_KNOWN_FRACTION = 0.1  # of the data's genes; a model that knows fewer stops the run
RANK_SCALE = 1000  # the gene of rank r is given the weight log(1 + RANK_SCALE / r)
# A mouse's Ensembl id, or a symbol in the mouse's style, such as Ncr1.
MOUSE_GENE = re.compile(r"ENSMUSG|[A-Z][a-z]")


@dataclass(frozen=True)
class Ranker:
    """Ranks each cell's genes by count over median. Ties go to the gene with the lower number."""

    genes: Array  # the model's number for each column of the counts, or -1 if it has none
    medians: Array  # by the model's number
    max_genes: int  # of one cell; the rest are cut off

    def __call__(self, counts: Any) -> list[Array]:
        """Gives the numbers of each cell's genes, highest first, from CSR (cells, columns)."""
        columns = np.flatnonzero(self.genes >= 0)
        columns_to_genes = csr_array(
            (np.ones(len(columns)), (columns, self.genes[columns])),
            shape=(len(self.genes), len(self.medians)),
        )
        # The product sums the columns of one gene, so that no token comes twice.
        by_gene = counts @ columns_to_genes
        by_gene.sort_indices()  # the stable sort below then breaks ties by number
        sort_keys = -by_gene.data / self.medians[by_gene.indices]

        rankings = []
        for start, end in pairwise(by_gene.indptr):
            order = np.argsort(sort_keys[start:end], kind="stable")
            rankings.append(by_gene.indices[start:end][order[: self.max_genes]])
        return rankings

    def compute_rank_weights(self, counts: Any) -> Any:
        """Gives what the model receives of the counts, as a CSR matrix of the same shape.

        A gene that reaches the model has a weight that falls with its rank, and any other has 0.
        """
        rankings = self(counts)
        ranks = np.concatenate([np.arange(1, len(ranking) + 1) for ranking in rankings])
        weights = np.log1p(RANK_SCALE / ranks)
        row_pointers = np.cumsum([0, *map(len, rankings)])
        by_gene = csr_array(
            (weights, np.concatenate(rankings), row_pointers),
            shape=(len(rankings), len(self.medians)),
            dtype=np.float32,
        )

        columns = np.flatnonzero(self.genes >= 0)
        genes_to_columns = csr_array(
            (np.ones(len(columns), np.float32), (self.genes[columns], columns)),
            shape=(len(self.medians), len(self.genes)),
        )
        return by_gene @ genes_to_columns


def build_median_ranker(
    genes: Genes,
    ids_by_symbol: Mapping[str, str],
    tokens: Mapping[str, int],
    medians: Mapping[str, float],
    max_genes: int,
    current_ids: Mapping[str, str] | None = None,
) -> Ranker:
    """Builds a ranker for a model whose `tokens` and `medians` are keyed by Ensembl id.

    A column of the data without an id is looked up in `ids_by_symbol`, and `current_ids` replaces
    outdated ids. A gene without a positive median is divided by 1.
    """
    current_ids = current_ids or {}
    column_tokens = []
    for own_id, symbol in zip(genes.ids, genes.symbols, strict=True):
        gene_id = own_id or ids_by_symbol.get(symbol, "")
        gene_id = current_ids.get(gene_id, gene_id)
        column_tokens.append(tokens.get(gene_id, -1))
    numbers = np.array(column_tokens)

    is_known = numbers >= 0
    if np.mean(is_known) < MIN_KNOWN_FRACTION:
        cause = _explain_unknown_genes(genes, has_symbol_table=bool(ids_by_symbol))
        raise StudyError(
            f"The model knows {np.sum(is_known):,} of the data's {len(numbers):,} genes, under "
            f"{MIN_KNOWN_FRACTION:.0%}. {cause}"
        )

    divisors = np.ones(max(tokens.values()) + 1)
    for gene_id, token in tokens.items():
        divisors[token] = medians.get(gene_id, 1)
    return Ranker(numbers, np.where(divisors > 0, divisors, 1), max_genes)


def _explain_unknown_genes(genes: Genes, has_symbol_table: bool) -> str:
    """Gives the likeliest reason why a model knows so few of the data's genes."""
    names = [gene_id or symbol for gene_id, symbol in zip(genes.ids, genes.symbols, strict=True)]
    examples = quote_all(names[:3])

    mouse_fraction = np.mean([bool(MOUSE_GENE.match(name)) for name in names])
    if mouse_fraction > 0.5:
        return (
            f"They look like mouse genes ({examples}) and the model is human: "
            "map them to orthologues."
        )
    if not any(genes.ids) and not has_symbol_table:
        return (
            "The data has no Ensembl ids. Add them as a column of var, or name a table in "
            "model.symbols."
        )
    return f"The model reads human Ensembl ids; the data has {examples}."
