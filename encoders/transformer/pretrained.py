"""Models that transformers loads. BERT runs on our stack; any other runs as transformers has it."""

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

from ...probes.arrays import Array
from ...probes.hardware import device
from ...study.errors import StudyError, quote_all
from .stack import DTYPES, Layer, Layers, Stack, Weights, randomise_weights


@contextmanager
def _quiet() -> Iterator[None]:
    log = transformers.logging
    verbosity, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if had_bars:
            log.enable_progress_bar()


@_quiet()
def load_pretrained(folder: Path) -> Any:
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
    model, report = loaded
    # transformers would fill these with random numbers.
    if missing := sorted(
        key for key in report["missing_keys"] if not key.startswith(("pooler.", "decoder."))
    ):
        raise StudyError(
            f"The checkpoint in {folder} lacks {quote_all(missing, 3)}. It is incomplete."
        )
    if extra := sorted(
        key for key in report["unexpected_keys"] if "encoder.layer." in key and "weight" in key
    ):
        raise StudyError(
            f"The checkpoint in {folder} has {quote_all(extra, 1)}, which its config.json does not."
        )
    return (model.get_encoder() if model.config.is_encoder_decoder else model).eval()


def convert_layers(model: Any, precision: str, random_seed: int | None) -> Layers:
    if random_seed is not None:
        model.load_state_dict(randomise_weights(model.state_dict(), random_seed))
    config = model.config
    if (
        config.model_type != "bert"
        or config.is_decoder
        or config.hidden_act not in ("gelu", "relu")
    ):
        model.set_attn_implementation("eager")  # the only kind that returns its weights
        return UnpaddedModel(model.to(device()), precision)
    weights = Weights(model.state_dict(), precision)
    layers = [
        Layer(
            qkv=weights.product(
                *(f"{at}attention.self.{part}." for part in ("query", "key", "value"))
            ),
            mix=weights.product(f"{at}attention.output.dense."),
            widen=weights.product(f"{at}intermediate.dense."),
            narrow=weights.product(f"{at}output.dense."),
            first_norm=weights.norm(f"{at}attention.output.LayerNorm."),
            second_norm=weights.norm(f"{at}output.LayerNorm."),
        )
        for at in (f"encoder.layer.{number}." for number in range(config.num_hidden_layers))
    ]
    tokens, positions, types = (
        weights.take(f"embeddings.{table}_embeddings.weight")
        for table in ("word", "position", "token_type")
    )
    heads, norm = config.num_attention_heads, weights.norm("embeddings.LayerNorm.")
    return Stack(
        tokens, positions + types[0], layers, heads, config.hidden_act, config.layer_norm_eps, norm
    )


@dataclass(frozen=True)
class UnpaddedModel:
    """Cells of one length go through together, so none is padded."""

    model: Any
    precision: str

    def __call__(
        self, cells: Sequence[Array], watch: Collection[int]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        runs = [
            torch.from_numpy(np.stack(list(alike))).long().to(device())
            for _, alike in groupby(cells, len)
        ]
        with torch.autocast(
            device().type, DTYPES[self.precision], enabled=self.precision != "fp32"
        ):
            passed = [
                self.model(input_ids=run, output_hidden_states=True, output_attentions=bool(watch))
                for run in runs
            ]
        for number in range(len(passed[0].hidden_states)):
            states = torch.cat([run.hidden_states[number].flatten(0, 1) for run in passed]).float()
            if number in watch:
                yield (
                    states,
                    torch.cat(
                        [
                            run.attentions[number - 1].float().mean((1, 2)).flatten()
                            for run in passed
                        ]
                    ),
                )
            else:
                yield states, None
