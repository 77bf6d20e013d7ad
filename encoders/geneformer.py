"""Geneformer V1 and V2."""

from pathlib import Path

import numpy as np

from ..probes.arrays import Array
from ..study.errors import StudyError
from ..study.genes import Genes
from .dictionaries import read_dictionary
from .files import DICTIONARIES
from .pooling import Cell, TokenEncoder, genes_as_tokens
from .pretrained import layers_of, load_pretrained
from .ranking import rank_by_median


def load_geneformer(
    files: dict[str, Path], genes: Genes, symbols: dict[str, str], precision: str, random_seed: int | None
) -> TokenEncoder:
    vocabulary, medians, names, renamed = (
        read_dictionary(files[stem], pickled=True) if stem in files else {} for stem in DICTIONARIES
    )
    model = load_pretrained(files["weights"].parent)
    tokens = {gene: int(token) for gene, token in vocabulary.items() if medians.get(gene, 0) > 0}
    # Each generation has a median for all of its own genes and for few others.
    is_own_medians = len(tokens) > 0.95 * len(vocabulary) - 4 and len(tokens) > 0.4 * len(medians)
    if len(vocabulary) != model.config.vocab_size or not is_own_medians:
        raise StudyError(
            f"The weights have {model.config.vocab_size:,} tokens, but the dictionaries have {len(vocabulary):,} "
            f"tokens and {len(medians):,} medians: another generation's. V1 takes gc30M, and V2 gc104M."
        )
    framed = "<cls>" in vocabulary

    def between_cls_and_eos(ranked: list[Array]) -> list[Cell]:
        ids = [np.r_[vocabulary["<cls>"], own, vocabulary["<eos>"]] for own in ranked]
        owners = [np.r_[-1, own, -1] for own in ranked]
        return [Cell(own, owner, owner >= 0) for own, owner in zip(ids, owners, strict=True)]

    most = model.config.max_position_embeddings - 2 * framed
    ranker = rank_by_median(genes, names | symbols, tokens, medians, most, renamed)
    layers = layers_of(model, precision, random_seed)
    return TokenEncoder(ranker, between_cls_and_eos if framed else genes_as_tokens, layers)
