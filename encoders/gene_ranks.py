"""From counts to each cell's genes in falling order, for every model family."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array
from ..reading.genes import Genes
from ..study.errors import StudyError, quote_all

KNOWN_FLOOR = 0.1


@dataclass(frozen=True)
class Ranker:
    """`genes` has the model's number for each column of the counts, or -1. Ties go to the lower number."""

    genes: Array
    medians: Array
    most: int

    def __call__(self, counts: Any) -> list[Array]:
        columns = np.flatnonzero(self.genes >= 0)
        shape = (len(self.genes), len(self.medians))
        # The product sums the columns of one gene, so that no token comes twice.
        merged = counts @ csr_array((np.ones(len(columns)), (columns, self.genes[columns])), shape)
        merged.sort_indices()
        falling = -merged.data / self.medians[merged.indices]
        spans = map(slice, merged.indptr[:-1], merged.indptr[1:])
        return [
            merged.indices[span][np.argsort(falling[span], kind="stable")[: self.most]]
            for span in spans
        ]

    def received(self, counts: Any) -> Any:
        """As CSR in the columns of the counts: which genes reach the model, the higher the earlier they come."""
        ranked, columns = self(counts), np.flatnonzero(self.genes >= 0)
        heights = np.log1p(
            1000 / np.concatenate([np.arange(1, len(genes) + 1) for genes in ranked])
        )
        ends = np.cumsum([0, *map(len, ranked)])
        by_gene = csr_array(
            (heights, np.concatenate(ranked), ends), (len(ranked), len(self.medians)), np.float32
        )
        shape = (len(self.medians), len(self.genes))
        return by_gene @ csr_array(
            (np.ones(len(columns), np.float32), (self.genes[columns], columns)), shape
        )


def rank_by_median(
    genes: Genes,
    symbols: Mapping[str, str],
    tokens: Mapping[str, int],
    medians: Mapping[str, float],
    most: int,
    renamed: Mapping[str, str] | None = None,
) -> Ranker:
    """A ranker over a vocabulary of Ensembl ids. A column without an id is looked up in `symbols`."""
    ids = [
        known or symbols.get(symbol, "")
        for known, symbol in zip(genes.ids, genes.symbols, strict=True)
    ]
    numbers = np.array([tokens.get((renamed or {}).get(gene, gene), -1) for gene in ids])
    if np.mean(numbers >= 0) < KNOWN_FLOOR:
        raise StudyError(
            f"The model knows {np.sum(numbers >= 0):,} of the data's {len(ids):,} genes, under "
            f"{KNOWN_FLOOR:.0%}. {_why_unknown(genes, bool(symbols))}"
        )
    divisors = np.ones(max(tokens.values()) + 1)
    for gene, token in tokens.items():
        divisors[token] = medians.get(gene, 1)
    return Ranker(numbers, np.where(divisors > 0, divisors, 1), most)


def _why_unknown(genes: Genes, has_table: bool) -> str:
    names = [known or symbol for known, symbol in zip(genes.ids, genes.symbols, strict=True)]
    if np.mean([bool(re.match(r"ENSMUSG|[A-Z][a-z]", name)) for name in names]) > 0.5:
        return f"They look like mouse genes ({quote_all(names[:3])}) and the model is human: map them to orthologues."
    if not any(genes.ids) and not has_table:
        return "The data has no Ensembl ids. Add them as a column of var, or name a table in model.symbols."
    return f"The model reads human Ensembl ids; the data has {quote_all(names[:3])}."
