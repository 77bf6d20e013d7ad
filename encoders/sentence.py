"""Cell sentences: a cell's top genes, by symbol, read as text by a pretrained text model.

A cell becomes a sentence such as "KLRD1 HLA-DRA NKG7", in falling order of count. The text model's
tokeniser may cut each symbol into several tokens, so each token is traced back to its gene.
"""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from ..probes.arrays import Array
from ..reading.genes import Genes
from ..study.errors import StudyError
from .gene_ranks import MIN_KNOWN_FRACTION, Ranker
from .hub import HubModel, read_symbol_table
from .model import Files, resolve_files
from .protocol import Encoder
from .steps import Variant

if TYPE_CHECKING:
    from .transformer.pooling import Tokenise

NO_TOKEN_LIMIT = 1 << 20  # for a model whose configuration has no longest input


class Sentence(HubModel):
    """A Hugging Face text encoder that reads each cell as a sentence of gene symbols."""

    genes: Annotated[int, Field(ge=1, le=10_000)] = 30  # in one sentence, at most

    def files(self, home: Path) -> Files:
        folder = self.find_local_folder(home) or self.download(home, name=None)
        return resolve_files(home, symbols=self.symbols) | {"folder": folder}

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        from .transformer.pooling import TokenEncoder
        from .transformer.pretrained import convert_layers, load_pretrained

        symbols = _find_symbols(genes, read_symbol_table(files, genes))
        # Genes are numbered by symbol, so that ties do not depend on the order of the columns.
        words, numbers = np.unique(symbols, return_inverse=True)
        numbers = np.where(symbols == "", -1, numbers)
        ranker = Ranker(numbers, medians=np.ones(len(words)), max_genes=self.genes)

        model = load_pretrained(files["folder"])
        tokeniser = _load_tokeniser(files["folder"])
        n_positions = getattr(model.config, "max_position_embeddings", NO_TOKEN_LIMIT)
        max_tokens = min(tokeniser.model_max_length, n_positions)

        tokenise = _make_tokenise(tokeniser, words, max_tokens)
        layers = convert_layers(model, variant.precision, variant.random_seed)
        return TokenEncoder(ranker, tokenise, layers)


def _find_symbols(genes: Genes, ids_by_symbol: dict[str, str]) -> Array:
    """Gives each column's symbol, from the data or else from the table; "" if it has none."""
    symbols_by_id = {gene_id: symbol for symbol, gene_id in ids_by_symbol.items()}
    columns = zip(genes.symbols, genes.ids, strict=True)
    symbols = np.array([symbol or symbols_by_id.get(gene_id, "") for symbol, gene_id in columns])
    symbols[np.char.isdigit(symbols)] = ""  # a bare number is no symbol

    has_symbol = symbols != ""
    if np.mean(has_symbol) < MIN_KNOWN_FRACTION:
        raise StudyError(
            f"Cell sentences need gene symbols, and {np.sum(has_symbol):,} of {len(symbols):,} "
            "genes have one. Add a column gene_symbols to var, or name a table in model.symbols."
        )
    return symbols


def _load_tokeniser(folder: Path) -> Any:
    import transformers

    try:
        tokeniser: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if len(tokeniser) <= len(tokeniser.all_special_ids):
            raise ValueError("it has no vocabulary")
    except (OSError, ValueError) as error:
        raise StudyError(
            f"Cannot load the tokeniser in {folder}: {error}. Fetch its files again."
        ) from None
    return tokeniser


def _make_tokenise(tokeniser: Any, words: Array, max_tokens: int) -> "Tokenise":
    """Makes the function from cells' ranked genes to their tokens. `words` are by gene number."""
    from .transformer.pooling import TokenisedCell

    tokeniser_lock = threading.Lock()  # all threads share the one tokeniser

    def tokenise(rankings: list[Array]) -> list[TokenisedCell]:
        sentences = [" ".join(words[ranking]) for ranking in rankings]
        with tokeniser_lock:
            encoded = tokeniser(sentences, return_offsets_mapping=True)

        cells = []
        by_cell = zip(rankings, encoded["input_ids"], encoded["offset_mapping"], strict=True)
        for ranking, tokens, spans in by_cell:
            if len(tokens) > max_tokens:
                raise StudyError(
                    f"A sentence has {len(tokens)} pieces; the model reads {max_tokens}. "
                    "Lower model.genes."
                )
            token_genes = _trace_tokens_to_genes(spans, ranking, words)
            # Special tokens count in the mean too, as they do in sentence-transformers.
            is_pooled = np.ones(len(tokens), bool)
            cells.append(TokenisedCell(np.array(tokens), token_genes, is_pooled))
        return cells

    return tokenise


def _trace_tokens_to_genes(spans: list[tuple[int, int]], ranking: Array, words: Array) -> Array:
    """Gives the number of the gene that each token is a piece of, or -1 for a special token.

    `spans` has each token's start and end in the sentence, in characters. A special token covers
    no characters.
    """
    starts, ends = np.array(spans).T
    next_word_starts = np.cumsum(np.char.str_len(words[ranking]) + 1)  # a space follows each word
    word_positions = np.searchsorted(next_word_starts, ends, side="right")
    return np.where(ends > starts, ranking[word_positions], -1)
