"""TEDDY-G, from its checkpoint's tensors alone: none of its authors' code is run."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ..reading.genes import Genes
from ..study.errors import StudyError
from ..study.text import read_text
from .hub import HubModel, read_symbol_table
from .model import Files, resolve_files
from .protocol import Encoder
from .steps import Variant

if TYPE_CHECKING:
    from .transformer.stack import Stack

SIZES = ("70M", "160M", "400M")
REVISION = "8c880aa67674042ccdc254bccb5de081092a48bf"
MEDIANS = "teddy/data_processing/utils/medians/data/teddy_gene_medians.json"


class Teddy(HubModel):
    size: str = SIZES[0]
    medians: str | None = None
    incidental_keys: ClassVar[tuple[str, ...]] = (*HubModel.incidental_keys, "size", "medians")
    tested_revisions: ClassVar[dict[str, str]] = {"Merck/TEDDY": REVISION}

    def files(self, home: Path) -> Files:
        self.require_size(self.size, SIZES)
        files = resolve_files(home, symbols=self.symbols, medians=self.medians)
        names = {"config": "config.json", "vocabulary": "vocab.txt", "weights": "model.safetensors"}
        files |= {
            role: self.fetch(home, f"teddy/models/teddy_g/{self.size}/{name}")
            for role, name in names.items()
        }
        return files | {"medians": files.get("medians") or self.fetch(home, MEDIANS)}

    def choices(self, files: Files) -> dict[str, str]:
        return {"Weights": f"TEDDY-G, from the folder {files['weights'].parent.name}"}

    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        from .gene_ranks import rank_by_median
        from .hub import read_dictionary
        from .transformer.pooling import TokenEncoder, genes_as_tokens

        stack = _stack(files, variant.precision, variant.random_seed)
        lines = read_text(files["vocabulary"]).splitlines()
        tokens = {name.strip(): token for token, name in enumerate(lines) if name.startswith("ENS")}
        medians = read_dictionary(files["medians"])
        if not tokens or max(tokens.values()) >= len(stack.tokens):
            raise StudyError(
                f"{files['vocabulary']} is not the vocabulary of these weights. Use their own."
            )
        if not medians.keys() & tokens.keys():
            raise StudyError(
                f"{files['medians']} has none of the model's genes. Use TEDDY's own medians."
            )
        ranker = rank_by_median(
            genes, read_symbol_table(files, genes), tokens, medians, len(stack.positions)
        )
        return TokenEncoder(ranker, genes_as_tokens, stack)


def _stack(files: Files, precision: str, random_seed: int | None) -> "Stack":
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from .hub import read_dictionary
    from .transformer.stack import Layer, Stack, Weights, randomise_weights

    config = read_dictionary(files["config"])
    for key in ("d_model", "d_hid", "nlayers", "nheads", "layer_activation"):
        if key not in config:
            raise StudyError(
                f"{files['config']} has no {key}. Use the config.json of a TEDDY-G checkpoint."
            )
    if config["layer_activation"] not in ("gelu", "relu"):
        raise StudyError(
            f"layer_activation is {config['layer_activation']!r}; TEDDY-G has gelu or relu."
        )
    try:
        tensors = load_file(files["weights"])
    except (SafetensorError, OSError) as error:
        raise StudyError(
            f"{files['weights']} is a broken download ({error}). Delete it and fetch it again."
        ) from None
    if f"encoder.layers.{config['nlayers']}.linear1.weight" in tensors:
        raise StudyError(
            f"The checkpoint has more than the {config['nlayers']} layers of {files['config']}."
        )
    weights = Weights(
        tensors if random_seed is None else randomise_weights(tensors, random_seed), precision
    )
    weights.take("encoder.layers.0.linear1.weight", config["d_hid"], config["d_model"])
    layers = [
        Layer(
            qkv=weights.product(f"{at}self_attn.in_proj_"),
            mix=weights.product(f"{at}self_attn.out_proj."),
            widen=weights.product(f"{at}linear1."),
            narrow=weights.product(f"{at}linear2."),
            first_norm=weights.norm(f"{at}norm1."),
            second_norm=weights.norm(f"{at}norm2."),
        )
        for at in (f"encoder.layers.{number}." for number in range(config["nlayers"]))
    ]
    tokens, positions = (
        weights.take("embeddings.weight"),
        weights.take("position_embeddings.weight"),
    )
    positions = positions[: config.get("max_position_embeddings")]
    heads, activation = config["nheads"], config["layer_activation"]
    return Stack(
        tokens, positions, layers, heads, activation, 1e-5, pre_norm=bool(config.get("pre_norm"))
    )
