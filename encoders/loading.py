"""From a study's [model] and its files to an encoder. A family is imported only when it is used."""

from pathlib import Path

from ..study.genes import Genes
from .dictionaries import read_symbols
from .protocol import Encoder


def load_encoder(
    kind: str, files: dict[str, Path], genes: Genes, top: int, precision: str, random_seed: int | None = None
) -> Encoder:
    """`top` is the length of a cell sentence. With a `random_seed` the weights are drawn afresh."""
    if kind == "python":
        from .custom import load_custom

        return load_custom(files["path"], files.get("weights"), genes)
    symbols = read_symbols(files["symbols"], {*genes.symbols, *genes.ids} - {""}) if "symbols" in files else {}
    if kind == "teddy":
        from .teddy import load_teddy

        return load_teddy(files, genes, symbols, precision, random_seed)
    if kind == "geneformer":
        from .geneformer import load_geneformer

        return load_geneformer(files, genes, symbols, precision, random_seed)
    from .sentence import load_sentence

    return load_sentence(files["folder"], genes, symbols, top, precision, random_seed)
