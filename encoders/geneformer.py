"""Geneformer, a BERT that reads a cell's genes in the order of their ranks.

There are two *generations*, V1 and V2. Each has its own pickled dictionaries of tokens and medians,
and another generation's could give wrong tokens without any error. So most of this file makes sure
that the size, the weights and the dictionaries belong together.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..probes.arrays import Array
from ..reading.genes import Genes
from ..study.errors import StudyError
from .gene_ranks import build_median_ranker
from .hub import HubModel, read_dictionary, read_symbol_table
from .model import Files, require_existing, resolve_files
from .protocol import Encoder
from .steps import Variant

if TYPE_CHECKING:
    from .transformer.pooling import Tokenise

# By the number of layers and their width.
SIZES_BY_SHAPE = {(6, 256): "V1-10M", (12, 768): "V2-104M", (18, 1152): "V2-316M"}
SIZES = tuple(SIZES_BY_SHAPE.values())

# The roles of the dictionaries, with which their files' names begin.
TOKENS = "token_dictionary"  # from Ensembl id to token
MEDIANS = "gene_median_dictionary"  # from Ensembl id to median
IDS_BY_SYMBOL = "gene_name_id_dict"
CURRENT_IDS = "ensembl_mapping_dict"  # from an outdated Ensembl id to the current one
DICTIONARIES = (TOKENS, MEDIANS, IDS_BY_SYMBOL, CURRENT_IDS)

V2_INPUT_LENGTH = re.compile(rb'"max_position_embeddings"\s*:\s*4096')  # in config.json

# A generation has a median for all of its own genes, and for few others. These are the least
# fractions of the tokens, and of the medians, that must be of genes that have both.
MIN_TOKENS_MATCHED = 0.95
MIN_MEDIANS_MATCHED = 0.4
SPECIAL_TOKENS = 4  # <pad>, <mask>, <cls> and <eos>, which have no median


class Geneformer(HubModel):
    """Geneformer, in one of its published sizes."""

    size: str = SIZES[0]
    dictionaries: str | None = None  # their folder, if they are not with the model

    incidental_keys: ClassVar[tuple[str, ...]] = (*HubModel.incidental_keys, "size", "dictionaries")

    def files(self, home: Path) -> Files:
        self.require_size(self.size, SIZES)
        files = resolve_files(home, symbols=self.symbols)

        config = self.fetch(home, f"Geneformer-{self.size}/config.json")
        self._require_matching_size(config)
        files["config"] = config
        files |= self._find_dictionaries(home, config)

        if self.find_local_folder(home):
            # `fetch` could find the weights of another folder than the configuration's.
            files["weights"] = require_existing(config.with_name("model.safetensors"))
        else:
            files["weights"] = self.download(home, f"Geneformer-{self.size}/model.safetensors")
        return files

    def describe_files(self, files: Files) -> dict[str, str]:
        return {"Weights": f"Geneformer, {_read_size(files['config'])}"}

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        from .transformer.pooling import TokenEncoder, use_genes_as_tokens
        from .transformer.pretrained import convert_layers, load_pretrained

        vocabulary = _read_pickled(files, TOKENS)
        medians = _read_pickled(files, MEDIANS)
        ids_by_symbol = _read_pickled(files, IDS_BY_SYMBOL)
        current_ids = _read_pickled(files, CURRENT_IDS)

        model = load_pretrained(files["weights"].parent)
        tokens = _select_gene_tokens(vocabulary, medians, model.config.vocab_size)

        if "<cls>" in vocabulary:
            tokenise = _make_framing_tokenise(vocabulary)
            max_genes = model.config.max_position_embeddings - 2  # for <cls> and <eos>
        else:
            tokenise = use_genes_as_tokens
            max_genes = model.config.max_position_embeddings

        ids_by_symbol = ids_by_symbol | read_symbol_table(files, genes)
        ranker = build_median_ranker(genes, ids_by_symbol, tokens, medians, max_genes, current_ids)
        layers = convert_layers(model, variant.precision, variant.random_seed)
        return TokenEncoder(ranker, tokenise, layers)

    def _require_matching_size(self, config: Path) -> None:
        """Stops the run if `config` is that of another model than the study means.

        Another size is allowed in a folder of one model, if the study names no size or the model
        is of none of the published sizes.
        """
        actual_size = _read_size(config)
        if actual_size == self.size:
            return

        folder = config.parent
        is_repository_root = any((folder / f"Geneformer-{size}").is_dir() for size in SIZES)
        contradicts_study = actual_size in SIZES and "size" in self.model_fields_set
        if is_repository_root or contradicts_study:
            raise StudyError(
                f"model.size is {self.size}, but {folder} holds {actual_size} and no folder "
                f"Geneformer-{self.size}. Fetch that folder, or change model.size."
            )

    def _find_dictionaries(self, home: Path, config: Path) -> Files:
        """Finds the dictionaries of the generation that `config` belongs to."""
        # The weights' own input length tells the generation, whatever the study calls them.
        if V2_INPUT_LENGTH.search(config.read_bytes()):
            generation = "V2"
            name_template = "{}_gc104M.pkl"
        else:
            generation = "V1"
            name_template = "gene_dictionaries_30m/{}_gc30M.pkl"

        files = {}
        for role in DICTIONARIES:
            try:
                files[role] = self._fetch_dictionary(home, name_template.format(role))
            except StudyError as error:
                # Only a local copy may go without the table of outdated ids.
                if role == CURRENT_IDS and (self.dictionaries or self.find_local_folder(home)):
                    continue
                raise StudyError(
                    f"{error} These {generation} weights need that generation's dictionaries."
                ) from None
        return files

    def _fetch_dictionary(self, home: Path, name: str) -> Path:
        if self.dictionaries:
            folder = home / Path(self.dictionaries).expanduser()
            return require_existing(folder / Path(name).name)
        return self.fetch(home, f"geneformer/{name}")


def _read_size(config_path: Path) -> str:
    """Names the published size that a configuration has, or else describes its shape."""
    config = read_dictionary(config_path)
    n_layers = config.get("num_hidden_layers", 0)
    width = config.get("hidden_size", 0)
    return SIZES_BY_SHAPE.get((n_layers, width), f"a model of {n_layers} layers of width {width}")


def _read_pickled(files: Files, role: str) -> dict[str, Any]:
    if role not in files:
        return {}
    return read_dictionary(files[role], is_pickled=True)


def _select_gene_tokens(
    vocabulary: dict[str, Any], medians: dict[str, Any], n_model_tokens: int
) -> dict[str, int]:
    """Gives the tokens of the genes that have a median. Geneformer drops any other gene.

    It stops the run if the dictionaries are not of the same generation as the weights.
    """
    tokens = {gene: int(token) for gene, token in vocabulary.items() if medians.get(gene, 0) > 0}

    fits_weights = len(vocabulary) == n_model_tokens
    covers_tokens = len(tokens) > MIN_TOKENS_MATCHED * len(vocabulary) - SPECIAL_TOKENS
    covers_medians = len(tokens) > MIN_MEDIANS_MATCHED * len(medians)
    if not (fits_weights and covers_tokens and covers_medians):
        raise StudyError(
            f"The weights have {n_model_tokens:,} tokens, but the dictionaries have "
            f"{len(vocabulary):,} tokens and {len(medians):,} medians: another generation's. "
            "V1 takes gc30M, and V2 gc104M."
        )
    return tokens


def _make_framing_tokenise(vocabulary: dict[str, Any]) -> "Tokenise":
    """Makes the function that puts each cell's genes between <cls> and <eos>, as V2 reads them.

    Those two tokens belong to no gene, and are left out of the mean.
    """
    from .transformer.pooling import TokenisedCell

    def tokenise(rankings: list[Array]) -> list[TokenisedCell]:
        cells = []
        for ranking in rankings:
            tokens = np.r_[vocabulary["<cls>"], ranking, vocabulary["<eos>"]]
            token_genes = np.r_[-1, ranking, -1]
            cells.append(TokenisedCell(tokens, token_genes, is_pooled=token_genes >= 0))
        return cells

    return tokenise
