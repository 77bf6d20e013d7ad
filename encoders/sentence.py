"""Cell sentences: a cell's top genes, by symbol, read as text by a pretrained text model."""

import threading
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ..probes.arrays import Array
from ..reading.genes import Genes
from ..study.errors import StudyError
from .hub import HubModel, read_symbol_table
from .model import Files, resolve_files
from .protocol import Encoder
from .steps import Variant


class Sentence(HubModel):
    genes: Annotated[int, Field(ge=1, le=10_000)] = 30

    def files(self, home: Path) -> Files:
        folder = self.local_folder(home) or self.download(home, None)
        return resolve_files(home, symbols=self.symbols) | {"folder": folder}

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        return _encoder(
            files["folder"], genes, read_symbol_table(files, genes), self.genes, variant
        )


def _encoder(
    folder: Path, genes: Genes, symbols: dict[str, str], top: int, variant: Variant
) -> Encoder:
    import transformers

    from .gene_ranks import KNOWN_FLOOR, Ranker
    from .transformer.pooling import Cell, TokenEncoder
    from .transformer.pretrained import convert_layers, load_pretrained

    by_id = {gene: symbol for symbol, gene in symbols.items()}
    names = np.array(
        [name or by_id.get(gene, "") for name, gene in zip(genes.symbols, genes.ids, strict=True)]
    )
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
        raise StudyError(
            f"Cannot load the tokeniser in {folder}: {error}. Fetch its files again."
        ) from None
    longest = min(
        tokeniser.model_max_length, getattr(model.config, "max_position_embeddings", 1 << 20)
    )
    one_at_a_time = threading.Lock()

    def tokenise(ranked: list[Array]) -> list[Cell]:
        with one_at_a_time:
            encoded = tokeniser(
                [" ".join(words[in_order]) for in_order in ranked], return_offsets_mapping=True
            )
        cells = []
        for in_order, ids, spans in zip(
            ranked, encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            if len(ids) > longest:
                raise StudyError(
                    f"A sentence has {len(ids)} pieces; the model reads {longest}. Lower model.genes."
                )
            start, end = np.array(spans).T
            word = np.searchsorted(np.cumsum(np.char.str_len(words[in_order]) + 1), end, "right")
            cells.append(
                Cell(
                    np.array(ids),
                    np.where(end > start, in_order[word], -1),
                    np.ones(len(ids), bool),
                )
            )
        return cells

    return TokenEncoder(
        ranker, tokenise, convert_layers(model, variant.precision, variant.random_seed)
    )
