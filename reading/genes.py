"""Each gene column's symbol and Ensembl id, wherever the file keeps them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .features import without_genome

ENSEMBL = re.compile(r"(ENS[A-Z]*GR?\d{10,11})(\.\d+)?(_PAR_Y)?")
SYMBOL_COLUMN = re.compile(
    r"(gene|feature|hgnc)?[_. ]?(symbols?|(short_)?names?)|genes?|features?|_?index", re.IGNORECASE
)


@dataclass(frozen=True)
class Genes:
    """One item for each column of the counts; "" where it is not known."""

    symbols: list[str]
    ids: list[str]

    @cached_property
    def names(self) -> list[str]:
        """One that repeats gets a number, as anndata would give it."""
        seen, names = Counter[str](), []
        for name in (symbol or gene for symbol, gene in zip(self.symbols, self.ids, strict=True)):
            names.append(f"{name}-{seen[name]}" if seen[name] else name)
            seen[name] += 1
        return names


def ensembl_id(name: str) -> str:
    """Without its version; "" for any other name, such as ENSA or AC000068.10."""
    return found[1] if (found := ENSEMBL.fullmatch(name)) else ""


def describe_genes(var: Any, antibodies: set[str]) -> Genes:
    """`var` is the table of features."""
    from .joins import as_text  # it needs pandas, which a warm run does not load

    index = without_genome(list(map(str, var.index)))
    columns = {str(name): without_genome(as_text(column).tolist()) for name, column in var.items()}
    id_lists = [list(map(ensembl_id, names)) for names in (index, *columns.values())]
    ids = max(id_lists, key=lambda found: len(set(found) - {""}))
    named = [names for name, names in columns.items() if SYMBOL_COLUMN.fullmatch(name)]
    has_no_symbols = 2 * sum(map(bool, id_lists[0])) > len(index) or all(map(str.isdigit, index))
    symbols = named[0] if named and has_no_symbols else index
    # Making names unique turns the gene into CD4-1 when the antibody CD4 comes first.
    symbols = [
        name[:-2] if name[-2:] == "-1" and name[:-2] in antibodies else name for name in symbols
    ]
    return Genes(["" if ensembl_id(name) else name for name in symbols], ids)
