"""Finds each gene's symbol and Ensembl id, in whichever columns of `var` a file keeps them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .features import strip_genome_prefix

# The id itself, then an optional version and GENCODE's mark for a copy on the Y chromosome.
ENSEMBL_ID = re.compile(r"(ENS[A-Z]*GR?\d{10,11})(\.\d+)?(_PAR_Y)?")

# The names of columns that hold gene symbols.
SYMBOL_COLUMN = re.compile(
    r"(gene|feature|hgnc)?[_. ]?(symbols?|(short_)?names?)|genes?|features?|_?index", re.IGNORECASE
)


@dataclass(frozen=True)
class Genes:
    """The symbol and the Ensembl id of each column of the counts, or "" where one is not known."""

    symbols: list[str]
    ids: list[str]

    @cached_property
    def names(self) -> list[str]:
        """Gives each gene's symbol, or else its id. Repeats are numbered as anndata does it."""
        occurrences = Counter[str]()
        names = []
        for symbol, gene_id in zip(self.symbols, self.ids, strict=True):
            name = symbol or gene_id
            earlier = occurrences[name]
            names.append(f"{name}-{earlier}" if earlier else name)
            occurrences[name] += 1
        return names


def parse_ensembl_id(name: str) -> str:
    """Gives an Ensembl id without its version, or "" for a name such as ENSA or AC000068.10."""
    match = ENSEMBL_ID.fullmatch(name)
    return match[1] if match else ""


def describe_genes(var: Any, antibodies: set[str]) -> Genes:
    """Finds the symbols and ids in a table of features. `antibodies` names those of the same file.

    The ids come from the index or column that has the most distinct ones. The symbols are the
    index, unless that holds ids or row numbers and a column is named like one of symbols.
    """
    from .joins import convert_to_text  # it needs pandas, which a run from the cache does not load

    index = strip_genome_prefix(list(map(str, var.index)))
    columns = {
        str(name): strip_genome_prefix(convert_to_text(column).tolist())
        for name, column in var.items()
    }

    ids_in_index = list(map(parse_ensembl_id, index))
    ids_in_columns = [list(map(parse_ensembl_id, column)) for column in columns.values()]
    ids = max([ids_in_index, *ids_in_columns], key=_count_distinct_ids)

    symbol_columns = [columns[name] for name in columns if SYMBOL_COLUMN.fullmatch(name)]
    is_index_of_ids = 2 * sum(map(bool, ids_in_index)) > len(index)
    is_index_of_numbers = all(map(str.isdigit, index))
    names = index
    if symbol_columns and (is_index_of_ids or is_index_of_numbers):
        names = symbol_columns[0]

    symbols = [_extract_symbol(name, antibodies) for name in names]
    return Genes(symbols, ids)


def _count_distinct_ids(ids: list[str]) -> int:
    return len(set(ids) - {""})


def _extract_symbol(name: str, antibodies: set[str]) -> str:
    # Making names unique turns the gene into CD4-1 when the antibody CD4 comes first.
    unnumbered = name.removesuffix("-1")
    if unnumbered in antibodies:
        name = unnumbered

    return "" if parse_ensembl_id(name) else name
