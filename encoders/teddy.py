"""TEDDY-G, a transformer that reads a cell's genes in the order of their ranks.

It is rebuilt from its checkpoint's tensors alone, so none of its authors' code is run. The tensors
are named as in `torch.nn.TransformerEncoder`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..reading.genes import Genes
from ..study.errors import StudyError
from ..study.text import read_text
from .gene_ranks import build_median_ranker
from .hub import HubModel, read_dictionary, read_symbol_table
from .model import Files, resolve_files
from .protocol import Encoder
from .steps import Variant

if TYPE_CHECKING:
    from torch import Tensor

    from .transformer.stack import Layer, Stack, Weights

SIZES = ("70M", "160M", "400M")
REVISION = "8c880aa67674042ccdc254bccb5de081092a48bf"

# Where the authors' repository has the genes' medians, and what each size's folder holds, by role.
MEDIANS_PATH = "teddy/data_processing/utils/medians/data/teddy_gene_medians.json"
CHECKPOINT_FILES = {
    "config": "config.json",
    "vocabulary": "vocab.txt",
    "weights": "model.safetensors",
}

LAYER_NORM_EPSILON = 1e-5  # torch's default


class Teddy(HubModel):
    """TEDDY-G, in one of its published sizes."""

    size: str = SIZES[0]
    medians: str | None = None  # the file of the genes' medians, if it is not with the model

    incidental_keys: ClassVar[tuple[str, ...]] = (*HubModel.incidental_keys, "size", "medians")
    tested_revisions: ClassVar[dict[str, str]] = {"Merck/TEDDY": REVISION}

    def files(self, home: Path) -> Files:
        self.require_size(self.size, SIZES)

        files = resolve_files(home, symbols=self.symbols, medians=self.medians)
        for role, name in CHECKPOINT_FILES.items():
            files[role] = self.fetch(home, f"teddy/models/teddy_g/{self.size}/{name}")
        if "medians" not in files:
            files["medians"] = self.fetch(home, MEDIANS_PATH)
        return files

    def describe_files(self, files: Files) -> dict[str, str]:
        return {"Weights": f"TEDDY-G, from the folder {files['weights'].parent.name}"}

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        from .transformer.pooling import TokenEncoder, use_genes_as_tokens

        stack = _build_stack(files, variant)
        tokens = _read_gene_tokens(files["vocabulary"])
        medians = read_dictionary(files["medians"])

        if not tokens or max(tokens.values()) >= len(stack.token_embeddings):
            raise StudyError(
                f"{files['vocabulary']} is not the vocabulary of these weights. Use their own."
            )
        if not medians.keys() & tokens.keys():
            raise StudyError(
                f"{files['medians']} has none of the model's genes. Use TEDDY's own medians."
            )

        ids_by_symbol = read_symbol_table(files, genes)
        max_genes = len(stack.position_embeddings)
        ranker = build_median_ranker(genes, ids_by_symbol, tokens, medians, max_genes)
        return TokenEncoder(ranker, use_genes_as_tokens, stack)


def _read_gene_tokens(vocabulary: Path) -> dict[str, int]:
    """Reads each gene's token, which is its line's number. Other tokens are left out."""
    lines = read_text(vocabulary).splitlines()
    return {line.strip(): token for token, line in enumerate(lines) if line.startswith("ENS")}


def _build_stack(files: Files, variant: Variant) -> "Stack":
    """Builds the transformer, after checking that its configuration fits its weights."""
    from .transformer.stack import Stack, Weights, randomise_weights

    config = _read_config(files["config"])
    tensors = _read_tensors(files["weights"])
    n_layers = config["nlayers"]
    if f"encoder.layers.{n_layers}.linear1.weight" in tensors:
        raise StudyError(
            f"The checkpoint has more than the {n_layers} layers of {files['config']}."
        )

    if variant.random_seed is not None:
        tensors = randomise_weights(tensors, variant.random_seed)
    weights = Weights(tensors, variant.precision)
    weights.require_shape("encoder.layers.0.linear1.weight", (config["d_hid"], config["d_model"]))

    layers = [_build_layer(weights, f"encoder.layers.{number}.") for number in range(n_layers)]
    token_embeddings = weights.take("embeddings.weight")
    position_embeddings = weights.take("position_embeddings.weight")
    n_positions = config.get("max_position_embeddings")  # None keeps them all
    return Stack(
        token_embeddings=token_embeddings,
        position_embeddings=position_embeddings[:n_positions],
        layers=layers,
        n_heads=config["nheads"],
        activation=config["layer_activation"],
        epsilon=LAYER_NORM_EPSILON,
        is_pre_norm=bool(config.get("pre_norm")),
    )


def _build_layer(weights: "Weights", prefix: str) -> "Layer":
    from .transformer.stack import Layer

    return Layer(
        query_key_value=weights.take_linear(f"{prefix}self_attn.in_proj_"),
        attention_output=weights.take_linear(f"{prefix}self_attn.out_proj."),
        feed_forward_input=weights.take_linear(f"{prefix}linear1."),
        feed_forward_output=weights.take_linear(f"{prefix}linear2."),
        attention_norm=weights.take_affine(f"{prefix}norm1."),
        feed_forward_norm=weights.take_affine(f"{prefix}norm2."),
    )


def _read_config(path: Path) -> dict[str, Any]:
    config = read_dictionary(path)
    for key in ("d_model", "d_hid", "nlayers", "nheads", "layer_activation"):
        if key not in config:
            raise StudyError(f"{path} has no {key}. Use the config.json of a TEDDY-G checkpoint.")

    activation = config["layer_activation"]
    if activation not in ("gelu", "relu"):
        raise StudyError(f"layer_activation is {activation!r}; TEDDY-G has gelu or relu.")
    return config


def _read_tensors(path: Path) -> dict[str, "Tensor"]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise StudyError(
            f"{path} is a broken download ({error}). Delete it and fetch it again."
        ) from None
