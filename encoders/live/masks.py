"""Telling which tokens are padding, from the masks that a module's layers are given.

A mean over a cell's tokens must leave out the padding. The tokens that remain are said to *count*.
Unless the user says which they are, hooks record every argument that looks like a mask while a
batch runs. Libraries disagree on whether true marks the padding or the tokens that count, so each
mask is given a `Convention`, and the surest one that fits a layer is used. If the masks show that
there is padding but not where, the run stops rather than guess.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import torch

from ...study.errors import StudyError
from .pooling import TORCH_LAYERS

MASK_LIKE_NAME = re.compile(r"mask|pad", re.IGNORECASE)
# The arguments by which torch's own layers take a padding mask.
KEY_PADDING_MASKS = ("src_key_padding_mask", "tgt_key_padding_mask", "key_padding_mask")
# The keys under which a batch itself may hold a padding mask.
BATCH_MASKS = ("attention_mask", "src_key_padding_mask")
# An additive mask has -inf, -1e4 or the lowest float at the tokens that do not count.
EXCLUDED_BELOW = -100


class Convention(IntEnum):
    """How a mask says which tokens count. The surest comes first."""

    USERS = 0  # from mask=: true where a token counts
    KEY_PADDING = 1  # torch's: true at the padding
    ADDITIVE = 2  # 0 where a token counts, and very negative at the padding
    ATTENTION = 3  # Hugging Face's: true where a token counts
    UNKNOWN = 4  # true could mean either


class Mask(NamedTuple):
    """A tensor that may mark the padding."""

    name: str  # as a message calls it
    values: torch.Tensor
    convention: Convention
    # The submodule that was given it. It is None for a mask from the user or from the batch.
    receiver: torch.nn.Module | None = None

    @property
    def has_known_convention(self) -> bool:
        return self.convention != Convention.UNKNOWN

    def mark_counted_tokens(self) -> torch.Tensor:
        """Gives a boolean tensor of (cells, tokens), which is true where a token counts."""
        if _is_additive(self.values):
            is_counted = self.values > EXCLUDED_BELOW
        elif self.convention == Convention.KEY_PADDING:
            is_counted = self.values == 0
        else:
            is_counted = self.values != 0

        # An attention mask may have axes for heads and queries. A token counts if any query may
        # attend to it.
        if is_counted.dim() > 2:
            return is_counted.flatten(1, -2).any(dim=1)
        return is_counted

    def fits(self, n_cells: int, n_tokens: int) -> bool:
        """Says whether its shape is (cells, ..., tokens) or (tokens, cells)."""
        if self.values.dim() < 2:
            return False
        outer_sizes = (self.values.size(0), self.values.size(-1))
        return outer_sizes == (n_cells, n_tokens) or self.values.shape == (n_tokens, n_cells)


@dataclass
class Masks:
    """The masks that have been seen in the batch that is running."""

    seen: list[Mask] = field(default_factory=list)

    def begin_batch(self, batch: Any, users_mask: Any) -> None:
        """Starts on a new batch, with the user's mask for it or else any that the batch holds."""
        self.seen.clear()
        if users_mask is not None:
            self.seen.append(Mask("the mask", torch.as_tensor(users_mask), Convention.USERS))
        elif isinstance(batch, Mapping):
            # The user's forward= may pass such a mask on in a way that no layer shows.
            self._record_arguments({name: batch.get(name) for name in BATCH_MASKS}, receiver=None)

    @contextmanager
    def record_from(self, module: torch.nn.Module) -> Iterator[None]:
        """Records, within this context, the masks that the module and its submodules are given."""
        with ExitStack() as undo:
            for submodule in module.modules():
                if isinstance(submodule, torch.jit.ScriptModule):  # which takes no hooks
                    continue
                parameter_names = list(inspect.signature(submodule.forward).parameters)
                record = partial(self._record_call, parameter_names)
                hook = submodule.register_forward_pre_hook(record, with_kwargs=True)
                undo.callback(hook.remove)
            yield

    def mark_counted_tokens(
        self,
        name: str,
        layer: torch.nn.Module,
        states: torch.Tensor,
        is_present: torch.Tensor | None,
    ) -> torch.Tensor:
        """Marks the tokens that count in a layer's `states`, which are (cells, tokens, width).

        The result is (cells, tokens), on the same device. If the layer gave a nested tensor, which
        has been padded since, then `is_present` marks the tokens that each cell had.
        """
        n_cells, n_tokens = states.shape[:2]
        if is_present is None:
            return self._mark_by_surest_mask(name, layer, n_cells, n_tokens).to(states.device)

        # torch has dropped the padding already. But a mask from the user or from the batch may
        # leave out more, such as a CLS token.
        for mask in self.seen:
            if mask.receiver is None and mask.has_known_convention:
                return is_present & mask.mark_counted_tokens()[:, :n_tokens].to(states.device)
        return is_present

    def _mark_by_surest_mask(
        self, name: str, layer: torch.nn.Module, n_cells: int, n_tokens: int
    ) -> torch.Tensor:
        """Marks the tokens that count by the surest mask that fits, or all if nothing is padded.

        Among equally sure masks, one that was given to the layer itself or to a part of it wins.
        """
        fitting = [mask for mask in self.seen if mask.fits(n_cells, n_tokens)]
        readable = [mask for mask in fitting if mask.has_known_convention]
        if readable:
            own_parts = set(layer.modules())
            surest = min(
                readable, key=lambda mask: (mask.convention, mask.receiver not in own_parts)
            )
            return _read_mask(surest, n_cells, n_tokens)

        # Any mask of a known convention that is left has the wrong shape.
        for mask in self.seen:
            if mask.has_known_convention:
                raise StudyError(
                    f"The layer {name!r} has {n_cells} cells of {n_tokens} tokens, and the mask "
                    f"has the shape {tuple(mask.values.shape)}. Give a mask= for all the tokens "
                    "that the layer sees."
                )

        # A mask that is the same everywhere shows no padding, whichever way it is meant.
        for mask in fitting:
            if mask.values.any() and not mask.values.all():
                raise _make_ambiguity_error(mask)
        return torch.ones((n_cells, n_tokens), dtype=torch.bool)

    def _record_call(
        self,
        parameter_names: list[str],
        receiver: torch.nn.Module,
        args: Any,
        kwargs: dict[str, Any],
    ) -> None:
        """Records the masks in one call of a submodule. This is the forward pre-hook."""
        arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
        if isinstance(receiver, TORCH_LAYERS):
            # Their other masks are between tokens, as a causal mask is, and do not mark padding.
            arguments = {name: arguments.get(name) for name in KEY_PADDING_MASKS}
        self._record_arguments(arguments, receiver)

        # A padding token is taken only as a hint that there is padding, and never as the mask.
        if isinstance(receiver, torch.nn.Embedding) and receiver.padding_idx is not None and args:
            is_padding = args[0] == receiver.padding_idx
            self.seen.append(Mask("its padding token", is_padding, Convention.UNKNOWN))

    def _record_arguments(
        self, arguments: Mapping[str, Any], receiver: torch.nn.Module | None
    ) -> None:
        for name, values in arguments.items():
            if not _looks_like_mask(name, values):
                continue
            mask = Mask(repr(name), values, _infer_convention(name, values), receiver)
            if mask.convention == Convention.KEY_PADDING or not _is_causal(mask):
                self.seen.append(mask)


def _read_mask(mask: Mask, n_cells: int, n_tokens: int) -> torch.Tensor:
    """Gives the tokens that count by a mask that fits, as (cells, tokens)."""
    is_counted = mask.mark_counted_tokens()
    if is_counted.shape != (n_cells, n_tokens):
        is_counted = is_counted.T

    # Some models call torch's kind of mask attention_mask. Read as Hugging Face's, it would keep
    # only the padding: no cell's first token would count, and the longest cell would have none.
    if mask.convention == Convention.ATTENTION:
        seems_inverted = not is_counted[:, 0].any() and not is_counted.any(dim=1).all()
        if seems_inverted:
            raise _make_ambiguity_error(mask)
    return is_counted


def _make_ambiguity_error(mask: Mask) -> StudyError:
    return StudyError(
        f"The module is given {mask.name}, so some tokens seem to be padding, and we cannot tell "
        "which. Give mask=, a function from a batch to true for each token that counts."
    )


def _looks_like_mask(name: str, values: Any) -> bool:
    if not isinstance(values, torch.Tensor) or values.is_nested or values.dim() < 2:
        return False
    return bool(MASK_LIKE_NAME.search(name)) or values.dtype == torch.bool


def _infer_convention(name: str, values: torch.Tensor) -> Convention:
    if name in KEY_PADDING_MASKS:
        return Convention.KEY_PADDING
    if _is_additive(values) and values.any():
        return Convention.ADDITIVE
    if name == "attention_mask":
        return Convention.ATTENTION
    return Convention.UNKNOWN


def _is_additive(values: torch.Tensor) -> bool:
    """Says whether a mask is of floats that are each 0 or very negative.

    Floats that are all 0 are an additive mask without padding, as read in any other way they
    would leave no token.
    """
    if not values.is_floating_point():
        return False
    return bool(((values == 0) | (values < EXCLUDED_BELOW)).all())


def _is_causal(mask: Mask) -> bool:
    """Says whether a mask is (tokens, tokens), and lets each token see only those up to itself.

    Such a mask says nothing of padding. It is recognised whichever way its values are meant.
    """
    size = len(mask.values)
    if mask.values.shape != (size, size) or mask.name == repr("attention_mask"):
        return False

    triangle = torch.ones((size, size), dtype=torch.bool, device=mask.values.device).tril()
    is_counted = mask.mark_counted_tokens()
    return torch.equal(is_counted, triangle) or torch.equal(is_counted, ~triangle)
