"""Which tokens are padding, told from the masks that the module's layers are given while a batch runs."""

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

LIKE_A_MASK = re.compile(r"mask|pad", re.IGNORECASE)
KEY_PADDING_MASKS = ("src_key_padding_mask", "tgt_key_padding_mask", "key_padding_mask")
EXCLUDED_BELOW = (
    -100
)  # an additive mask has -inf, -1e4 or the lowest float at the tokens that do not count


class Convention(IntEnum):
    """How a mask says which tokens count. The surest comes first."""

    USERS = 0  # from mask=: true where a token counts
    KEY_PADDING = 1  # torch's: true at the padding
    ADDITIVE = 2  # 0 where a token counts, and very negative at the padding
    ATTENTION = 3  # Hugging Face's: true where a token counts
    UNKNOWN = 4  # true could mean either


class Mask(NamedTuple):
    name: str
    values: torch.Tensor
    convention: Convention
    receiver: torch.nn.Module | None = None

    def counted_tokens(self) -> torch.Tensor:
        """Gives (cells, tokens), true where a token counts."""
        if _is_additive(self.values):
            is_counted = self.values > EXCLUDED_BELOW
        elif self.convention == Convention.KEY_PADDING:
            is_counted = self.values == 0
        else:
            is_counted = self.values != 0
        # An attention mask may have axes for heads and queries. A token counts if any query may attend to it.
        return is_counted.flatten(1, -2).any(1) if is_counted.dim() > 2 else is_counted

    def fits(self, cells: int, tokens: int) -> bool:
        shape = (self.values.size(0), self.values.size(-1)) if self.values.dim() > 1 else ()
        return shape == (cells, tokens) or self.values.shape == (tokens, cells)


@dataclass
class Masks:
    """Those of the batch that is running."""

    seen: list[Mask] = field(default_factory=list)

    def begin(self, batch: Any, users_mask: Any) -> None:
        self.seen.clear()
        if users_mask is not None:
            self.seen.append(Mask("the mask", torch.as_tensor(users_mask), Convention.USERS))
        elif isinstance(batch, Mapping):  # a forward= may pass it on in a way that no layer shows
            self._note(
                {name: batch.get(name) for name in ("attention_mask", "src_key_padding_mask")}, None
            )

    @contextmanager
    def watching(self, module: torch.nn.Module) -> Iterator[None]:
        with ExitStack() as removing:
            for submodule in module.modules():
                if not isinstance(submodule, torch.jit.ScriptModule):  # which takes no hooks
                    names = list(inspect.signature(submodule.forward).parameters)
                    hook = submodule.register_forward_pre_hook(
                        partial(self._note_call, names), with_kwargs=True
                    )
                    removing.callback(hook.remove)
            yield

    def counted_tokens(
        self, name: str, layer: torch.nn.Module, states: torch.Tensor, is_there: torch.Tensor | None
    ) -> torch.Tensor:
        """Gives (cells, tokens) for a layer's `states`, on their device. Nested ones come with `is_there`."""
        cells, tokens = states.shape[:2]
        if is_there is None:
            return self._by_surest_mask(name, layer, cells, tokens).to(states.device)
        # torch has dropped the padding already. A mask that we were given may leave out more, such as a CLS token.
        given = [
            mask
            for mask in self.seen
            if mask.receiver is None and mask.convention != Convention.UNKNOWN
        ]
        return (
            is_there & given[0].counted_tokens()[:, :tokens].to(states.device)
            if given
            else is_there
        )

    def _by_surest_mask(
        self, name: str, layer: torch.nn.Module, cells: int, tokens: int
    ) -> torch.Tensor:
        """Among equally sure masks that fit, the layer's own comes first."""
        own = set(layer.modules())
        fitting = [mask for mask in self.seen if mask.fits(cells, tokens)]
        surest = min(
            fitting, key=lambda mask: (mask.convention, mask.receiver not in own), default=None
        )

        if surest and surest.convention != Convention.UNKNOWN:
            is_counted = surest.counted_tokens()
            is_counted = is_counted if is_counted.shape == (cells, tokens) else is_counted.T
            # Some models call torch's kind of mask attention_mask. Read as Hugging Face's, it would keep the padding.
            if surest.convention == Convention.ATTENTION and not (
                is_counted[:, 0].any() or is_counted.any(1).all()
            ):
                raise _unclear(surest)
            return is_counted
        for mask in self.seen:
            if mask.convention != Convention.UNKNOWN:
                raise StudyError(
                    f"The layer {name!r} has {cells} cells of {tokens} tokens, and the mask has the shape "
                    f"{tuple(mask.values.shape)}. Give a mask= for all the tokens that the layer sees."
                )
        for mask in fitting:
            if mask.values.any() and not mask.values.all():
                raise _unclear(mask)
        return torch.ones((cells, tokens), dtype=torch.bool)

    def _note_call(
        self, names: list[str], receiver: torch.nn.Module, args: Any, kwargs: dict[str, Any]
    ) -> None:
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if isinstance(
            receiver, TORCH_LAYERS
        ):  # their other masks are between tokens, as a causal one is
            arguments = {name: arguments.get(name) for name in KEY_PADDING_MASKS}
        self._note(arguments, receiver)
        if isinstance(receiver, torch.nn.Embedding) and receiver.padding_idx is not None and args:
            self.seen.append(
                Mask("its padding token", args[0] == receiver.padding_idx, Convention.UNKNOWN)
            )

    def _note(self, arguments: Mapping[str, Any], receiver: torch.nn.Module | None) -> None:
        for name, values in arguments.items():
            if not isinstance(values, torch.Tensor) or values.is_nested or values.dim() < 2:
                continue
            if LIKE_A_MASK.search(name) or values.dtype == torch.bool:
                mask = Mask(repr(name), values, _tell_convention(name, values), receiver)
                if mask.convention == Convention.KEY_PADDING or not _is_causal(mask):
                    self.seen.append(mask)


def _unclear(mask: Mask) -> StudyError:
    return StudyError(
        f"The module is given {mask.name}, so some tokens seem to be padding, and we cannot tell which. "
        "Give mask=, a function from a batch to true for each token that counts."
    )


def _tell_convention(name: str, values: torch.Tensor) -> Convention:
    if name in KEY_PADDING_MASKS:
        return Convention.KEY_PADDING
    if _is_additive(values) and values.any():
        return Convention.ADDITIVE
    return Convention.ATTENTION if name == "attention_mask" else Convention.UNKNOWN


def _is_additive(values: torch.Tensor) -> bool:
    """A mask of floats that are all 0 is an additive one without padding, as no other would leave any token."""
    return values.is_floating_point() and bool(((values == 0) | (values < EXCLUDED_BELOW)).all())


def _is_causal(mask: Mask) -> bool:
    """Whether it is (tokens, tokens), and lets each token see those before it. That says nothing of padding."""
    size = len(mask.values)
    if mask.values.shape != (size, size) or mask.name == repr("attention_mask"):
        return False
    triangle = torch.ones((size, size), dtype=torch.bool, device=mask.values.device).tril()
    return torch.equal(mask.counted_tokens(), triangle) or torch.equal(
        mask.counted_tokens(), ~triangle
    )
