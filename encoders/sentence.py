"""Cell sentences: a cell's top genes, by symbol, read as text by a pretrained text model."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from ..probes.arrays import Array
from ..study.errors import StudyError
from ..study.genes import Genes
from .pooling import Cell, TokenEncoder
from .pretrained import layers_of, load_pretrained
from .ranking import KNOWN_FLOOR, Ranker


def load_sentence(
    folder: Path, genes: Genes, symbols: dict[str, str], top: int, precision: str, random_seed: int | None
) -> TokenEncoder:
    by_id = {gene: symbol for symbol, gene in symbols.items()}
    names = np.array([name or by_id.get(gene, "") for name, gene in zip(genes.symbols, genes.ids, strict=True)])
    names[np.char.isdigit(names)] = ""
    if np.mean(names != "") < KNOWN_FLOOR:
        raise StudyError(
            f"Cell sentences need gene symbols, and {np.sum(names != ''):,} of {len(names):,} genes have one. "
            "Add a column gene_symbols to var, or name a table in model.symbols."
        )
    # Numbered by symbol, so that ties do not depend on the order of the columns.
    words, numbers = np.unique(names, return_inverse=True)
    ranker = Ranker(np.where(names == "", -1, numbers), np.ones(len(words)), top)
    model = load_pretrained(folder)
    try:
        tokeniser: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if len(tokeniser) <= len(tokeniser.all_special_ids):
            raise ValueError("it has no vocabulary")
    except (OSError, ValueError) as error:
        raise StudyError(f"Cannot load the tokeniser in {folder}: {error}. Fetch its files again.") from None
    longest = min(tokeniser.model_max_length, getattr(model.config, "max_position_embeddings", 1 << 20))
    one_at_a_time = threading.Lock()

    def tokenise(ranked: list[Array]) -> list[Cell]:
        with one_at_a_time:
            encoded = tokeniser([" ".join(words[own]) for own in ranked], return_offsets_mapping=True)
        cells = []
        for own, ids, spans in zip(ranked, encoded["input_ids"], encoded["offset_mapping"], strict=True):
            if len(ids) > longest:
                raise StudyError(f"A sentence has {len(ids)} pieces; the model reads {longest}. Lower model.genes.")
            start, end = np.array(spans).T
            word = np.searchsorted(np.cumsum(np.char.str_len(words[own]) + 1), end, "right")
            cells.append(Cell(np.array(ids), np.where(end > start, own[word], -1), np.ones(len(ids), bool)))
        return cells

    return TokenEncoder(ranker, tokenise, layers_of(model, precision, random_seed))
