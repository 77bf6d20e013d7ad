"""Geneformer V1 and V2."""

import re
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..probes.arrays import Array
from ..reading.genes import Genes
from ..study.errors import StudyError
from .hub import HubModel, read_symbol_table
from .model import Files, require_existing, resolve_files
from .protocol import Encoder
from .steps import Variant

SIZES = ("V1-10M", "V2-104M", "V2-316M")
SHAPES = dict(zip([(6, 256), (12, 768), (18, 1152)], SIZES, strict=True))  # layers and width
DICTIONARIES = (
    "token_dictionary",
    "gene_median_dictionary",
    "gene_name_id_dict",
    "ensembl_mapping_dict",
)


class Geneformer(HubModel):
    size: str = SIZES[0]
    dictionaries: str | None = None
    incidental_keys: ClassVar[tuple[str, ...]] = (*HubModel.incidental_keys, "size", "dictionaries")

    def files(self, home: Path) -> Files:
        self.require_size(self.size, SIZES)
        files = resolve_files(home, symbols=self.symbols)
        files["config"] = self.fetch(home, f"Geneformer-{self.size}/config.json")
        found = _size_of(files["config"])
        is_a_clone = any((files["config"].parent / f"Geneformer-{size}").is_dir() for size in SIZES)
        if found != self.size and (
            is_a_clone or (found in SIZES and "size" in self.model_fields_set)
        ):
            raise StudyError(
                f"model.size is {self.size}, but {files['config'].parent} holds {found} and no folder "
                f"Geneformer-{self.size}. Fetch that folder, or change model.size."
            )
        # The generation comes from the weights' own input length, not from what the study calls them.
        is_first = not re.search(
            rb'"max_position_embeddings"\s*:\s*4096', files["config"].read_bytes()
        )
        pattern = "gene_dictionaries_30m/{}_gc30M.pkl" if is_first else "{}_gc104M.pkl"
        for stem in DICTIONARIES:
            try:
                files[stem] = self._dictionary(home, pattern.format(stem))
            except StudyError as error:
                # Only a local copy may go without the table of outdated ids.
                if stem != "ensembl_mapping_dict" or not (
                    self.dictionaries or self.local_folder(home)
                ):
                    generation = "V1" if is_first else "V2"
                    raise StudyError(
                        f"{error} These {generation} weights need that generation's dictionaries."
                    ) from None
        if self.local_folder(home):  # never the weights of another folder than the configuration's
            return files | {
                "weights": require_existing(files["config"].with_name("model.safetensors"))
            }
        return files | {"weights": self.download(home, f"Geneformer-{self.size}/model.safetensors")}

    def choices(self, files: Files) -> dict[str, str]:
        return {"Weights": f"Geneformer, {_size_of(files['config'])}"}

    def _dictionary(self, home: Path, name: str) -> Path:
        if self.dictionaries:
            return require_existing(home / Path(self.dictionaries).expanduser() / Path(name).name)
        return self.fetch(home, f"geneformer/{name}")

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        from .gene_ranks import rank_by_median
        from .hub import read_dictionary
        from .transformer.pooling import Cell, TokenEncoder, genes_as_tokens
        from .transformer.pretrained import convert_layers, load_pretrained

        vocabulary, medians, names, renamed = (
            read_dictionary(files[stem], pickled=True) if stem in files else {}
            for stem in DICTIONARIES
        )
        model = load_pretrained(files["weights"].parent)
        tokens = {
            gene: int(token) for gene, token in vocabulary.items() if medians.get(gene, 0) > 0
        }
        # Each generation has a median for all of its own genes and for few others.
        medians_fit = len(tokens) > 0.95 * len(vocabulary) - 4 and len(tokens) > 0.4 * len(medians)
        if len(vocabulary) != model.config.vocab_size or not medians_fit:
            raise StudyError(
                f"The weights have {model.config.vocab_size:,} tokens, but the dictionaries have {len(vocabulary):,} "
                f"tokens and {len(medians):,} medians: another generation's. V1 takes gc30M, and V2 gc104M."
            )
        is_framed = "<cls>" in vocabulary

        def between_cls_and_eos(ranked: list[Array]) -> list[Cell]:
            ids = [np.r_[vocabulary["<cls>"], cell, vocabulary["<eos>"]] for cell in ranked]
            owners = [np.r_[-1, cell, -1] for cell in ranked]
            return [Cell(cell, owner, owner >= 0) for cell, owner in zip(ids, owners, strict=True)]

        most = model.config.max_position_embeddings - (2 if is_framed else 0)
        ranker = rank_by_median(
            genes, names | read_symbol_table(files, genes), tokens, medians, most, renamed
        )
        layers = convert_layers(model, variant.precision, variant.random_seed)
        return TokenEncoder(ranker, between_cls_and_eos if is_framed else genes_as_tokens, layers)


def _size_of(config: Path) -> str:
    from .hub import read_dictionary

    about = read_dictionary(config)
    layers, width = about.get("num_hidden_layers", 0), about.get("hidden_size", 0)
    return SHAPES.get((layers, width), f"a model of {layers} layers of width {width}")
