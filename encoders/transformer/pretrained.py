"""Models that Hugging Face's transformers loads.

A plain BERT's weights are moved to our own `Stack`, which needs no padding. Any other architecture
is run by transformers itself, on cells of one length at a time.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from ...engine.hardware import choose_device
from ...probes.arrays import Array
from ...study.errors import StudyError, quote_all
from .stack import DTYPES, Layer, Layers, Stack, Weights, randomise_weights

UNUSED_PARTS = ("pooler.", "decoder.")  # no embedding comes from these, so they may be missing


def load_pretrained(folder: Path) -> Any:
    """Loads the model in a folder, in float32 and eval mode, without running any code from it.

    Of a model with an encoder and a decoder, it gives the encoder.
    """
    with _suppress_logging():
        try:
            loaded: Any = transformers.AutoModel.from_pretrained(
                folder,
                dtype=torch.float32,
                output_loading_info=True,
                trust_remote_code=False,
                local_files_only=True,
            )
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise StudyError(
                f"Cannot load the model in {folder}: {error} Fetch its files again."
            ) from None

        model, loading_info = loaded
        _require_matching_weights(loading_info, folder)
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        return model.eval()


@contextmanager
def _suppress_logging() -> Iterator[None]:
    """Turns off transformers' warnings and progress bars, and restores the caller's settings."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def _require_matching_weights(loading_info: dict[str, Any], folder: Path) -> None:
    """Stops the run if the checkpoint lacks weights, or has layers that the model does not.

    transformers would go on, with random numbers in place of the missing weights.
    """
    missing = [key for key in loading_info["missing_keys"] if not key.startswith(UNUSED_PARTS)]
    if missing:
        examples = quote_all(sorted(missing), 3)
        raise StudyError(f"The checkpoint in {folder} lacks {examples}. It is incomplete.")

    unexpected = loading_info["unexpected_keys"]
    extra_layers = [key for key in unexpected if "encoder.layer." in key and "weight" in key]
    if extra_layers:
        example = quote_all(sorted(extra_layers), 1)
        raise StudyError(
            f"The checkpoint in {folder} has {example}, which its config.json does not."
        )


def convert_layers(model: Any, precision: str, random_seed: int | None) -> Layers:
    """Gives a loaded model as `Layers`. With a `random_seed`, its weights are drawn afresh."""
    if random_seed is not None:
        model.load_state_dict(randomise_weights(model.state_dict(), random_seed))

    if _is_plain_bert(model.config):
        return _build_bert_stack(model, precision)
    model.set_attn_implementation("eager")  # the only kind that returns the attention weights
    return UnpaddedModel(model.to(choose_device()), precision)


def _is_plain_bert(config: Any) -> bool:
    if config.model_type != "bert" or config.is_decoder:
        return False
    return config.hidden_act in ("gelu", "relu")


def _build_bert_stack(model: Any, precision: str) -> Stack:
    config = model.config
    weights = Weights(model.state_dict(), precision)
    prefixes = [f"encoder.layer.{number}." for number in range(config.num_hidden_layers)]
    layers = [_build_bert_layer(weights, prefix) for prefix in prefixes]

    token_embeddings = weights.take("embeddings.word_embeddings.weight")
    position_embeddings = weights.take("embeddings.position_embeddings.weight")
    type_embeddings = weights.take("embeddings.token_type_embeddings.weight")
    return Stack(
        token_embeddings=token_embeddings,
        # Every token is of type 0, so that type's embedding is added to each position's.
        position_embeddings=position_embeddings + type_embeddings[0],
        layers=layers,
        n_heads=config.num_attention_heads,
        activation=config.hidden_act,
        epsilon=config.layer_norm_eps,
        input_norm=weights.take_affine("embeddings.LayerNorm."),
    )


def _build_bert_layer(weights: Weights, prefix: str) -> Layer:
    projections = [f"{prefix}attention.self.{part}." for part in ("query", "key", "value")]
    return Layer(
        query_key_value=weights.take_linear(*projections),
        attention_output=weights.take_linear(f"{prefix}attention.output.dense."),
        feed_forward_input=weights.take_linear(f"{prefix}intermediate.dense."),
        feed_forward_output=weights.take_linear(f"{prefix}output.dense."),
        attention_norm=weights.take_affine(f"{prefix}attention.output.LayerNorm."),
        feed_forward_norm=weights.take_affine(f"{prefix}output.LayerNorm."),
    )


@dataclass(frozen=True)
class UnpaddedModel:
    """Any model of transformers, called as `Layers` describes.

    Each run of consecutive cells of one length goes through together, so no cell is padded.
    """

    model: Any
    precision: str

    def __call__(
        self, cells: Sequence[Array], attention_layers: Collection[int]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        outputs = self._run_model(cells, with_attention=bool(attention_layers))

        n_depths = len(outputs[0].hidden_states)
        for number in range(n_depths):
            states = torch.cat([output.hidden_states[number].flatten(0, 1) for output in outputs])
            states = states.float()

            attention = None
            if number in attention_layers:
                # Each is (cells, heads, queries, keys). Unlike the states, they begin at layer 1.
                weights = [output.attentions[number - 1] for output in outputs]
                attention = torch.cat([run.float().mean(dim=(1, 2)).flatten() for run in weights])
            yield states, attention

    def _run_model(self, cells: Sequence[Array], with_attention: bool) -> list[Any]:
        """Gives the model's output for each run of cells of one length."""
        runs = [np.stack(list(run)) for _, run in groupby(cells, key=len)]
        inputs = [torch.from_numpy(run).long().to(choose_device()) for run in runs]

        is_16_bit = self.precision != "fp32"
        with torch.autocast(choose_device().type, DTYPES[self.precision], enabled=is_16_bit):
            return [
                self.model(
                    input_ids=ids, output_hidden_states=True, output_attentions=with_attention
                )
                for ids in inputs
            ]
