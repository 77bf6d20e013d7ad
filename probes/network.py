"""A small dense network and its training loop, shared by the MLP and the head.

Every random draw comes from the network's own generators, so fits in parallel threads stay reproducible.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .arrays import Array, Features, Fold, blocks
from .hardware import device
from .recipes import Schedule
from .targets import clipped_error

DROPOUT = 0.1
Activation = Callable[[Tensor], Tensor]


class Network:
    """Linear layers of the given widths. Each that has an activation is followed by it and by dropout."""

    def __init__(
        self, widths: Sequence[int], activations: Sequence[Activation | None], seed: int
    ) -> None:
        self.device, self.activations = device(), activations
        self.rng = np.random.default_rng(seed)
        self.layers = [(self._draw(n, (m, n)), self._draw(n, (m,))) for n, m in pairwise(widths)]
        self.parameters = [parameter for layer in self.layers for parameter in layer]

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values, np.float32)).to(self.device)

    def _draw(self, inputs: int, shape: tuple[int, ...]) -> Tensor:
        return self.tensor(self.rng.uniform(-1, 1, shape) / inputs**0.5).requires_grad_()

    def _dropout(self, values: Tensor) -> Tensor:
        # Raw 16-bit draws cost a fifth of what torch's own dropout does on a CPU.
        bits = self.rng.bit_generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[
            : values.numel()
        ]
        kept = (bits >= int(DROPOUT * 65536)) * np.float32(1 / (1 - DROPOUT))
        return values * self.tensor(kept).view_as(values)

    def __call__(self, inputs: Array) -> Tensor:
        """The outputs; with dropout while gradients are on."""
        values = self.tensor(inputs)
        for (weight, bias), activation in zip(self.layers, self.activations, strict=True):
            values = torch.nn.functional.linear(values, weight, bias)
            if activation:
                values = activation(values)
                values = self._dropout(values) if torch.is_grad_enabled() else values
        return values

    @torch.no_grad()
    def predict(self, features: Features, rows: Array) -> Array:
        return np.concatenate([self(features[block]).cpu().numpy() for block in blocks(rows)])

    def fit(
        self,
        rows: Array,
        loss: Callable[[Array], Tensor],
        validate: Callable[[], float],
        schedule: Schedule,
    ) -> None:
        """Minimise `loss` over batches of `rows` with AdamW, and keep the best epoch by `validate`."""
        step = _adamw(self.parameters, schedule.decay)
        best, best_epoch, kept = (
            np.inf,
            0,
            [parameter.detach().clone() for parameter in self.parameters],
        )
        for epoch in range(schedule.epochs):
            with torch.enable_grad():
                for batch in blocks(self.rng.permutation(rows), schedule.batch):
                    step(loss(batch))
            with torch.no_grad():
                current = validate()
            if current < best:
                best, best_epoch, kept = (
                    current,
                    epoch,
                    [value.detach().clone() for value in self.parameters],
                )
            elif epoch - best_epoch >= schedule.patience:
                break
        for parameter, value in zip(self.parameters, kept, strict=True):
            parameter.data = value


def _adamw(parameters: list[Tensor], decay: float) -> Callable[[Tensor], None]:
    """A step of torch's AdamW on a loss. Its class would import the compiler, which takes longer than a small fit."""
    means, squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    counts = [torch.zeros((), device=parameter.device) for parameter in parameters]
    settings: Any = {
        "lr": 1e-3,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-8,
        "amsgrad": False,
        "maximize": False,
    }

    def step(loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        with torch.no_grad():
            dense = [gradient.contiguous() for gradient in gradients]
            adamw(
                parameters,
                dense,
                means,
                squares,
                [],
                counts,
                fused=True,
                weight_decay=decay,
                **settings,
            )

    return step


def measured_mean(loss: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """The mean of an element-wise loss over the targets that are not NaN."""
    measured = targets.isfinite()
    return (loss(targets.nan_to_num()) * measured).sum() / measured.sum().clamp(min=1)


def fit_mlp(features: Features, targets: Array, fold: Fold, schedule: Schedule, seed: int) -> Array:
    """Unclipped predictions (test cells, proteins) of one seed's net."""
    net = Network(
        [features.width, 256, 256, targets.shape[1]], [torch.relu, torch.relu, None], seed
    )

    def loss(rows: Array) -> torch.Tensor:
        return measured_mean(
            lambda known: (net(features[rows]) - known).square(), net.tensor(targets[rows])
        )

    def validate() -> float:
        return clipped_error(net.predict(features, fold.validation), targets[fold.validation])

    net.fit(fold.train, loss, validate, schedule)
    return net.predict(features, fold.test)
