"""The multilayer perceptron (MLP) read-out, and the small dense network behind it and the head.

Every random draw comes from a network's own generator, and none from torch's global one. So fits
in parallel threads stay reproducible.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..engine.hardware import apply_linear, choose_device
from .arrays import Array, Features, Fold, split_into_blocks
from .recipes import Schedule
from .targets import compute_clipped_error

Activation = Callable[[Tensor], Tensor]

MLP_WIDTH = 256  # of both hidden layers
DROPOUT = 0.1
LEARNING_RATE = 1e-3


def fit_mlp(features: Features, targets: Array, fold: Fold, schedule: Schedule, seed: int) -> Array:
    """Trains one MLP on all proteins by squared error, and predicts the test cells.

    `targets` is (cells, proteins). The predictions are (test cells, proteins), and are not clipped.
    """
    widths = [features.width, MLP_WIDTH, MLP_WIDTH, targets.shape[1]]
    network = Network(widths, [torch.relu, torch.relu, None], seed)

    def compute_loss(rows: Array) -> Tensor:
        predictions = network(features[rows])
        observed = network.to_tensor(targets[rows])
        return average_measured_losses(lambda measured: (predictions - measured).square(), observed)

    def validate() -> float:
        predictions = network.predict(features, fold.validation)
        return compute_clipped_error(predictions, targets[fold.validation])

    network.fit(fold.train, compute_loss, validate, schedule)
    return network.predict(features, fold.test)


def average_measured_losses(compute_losses: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """Averages an element-wise loss over the targets that are not NaN.

    The loss is given 0 for a missing target, since a NaN would reach the gradient through the mask.
    """
    is_measured = targets.isfinite()
    losses = compute_losses(targets.nan_to_num())
    return (losses * is_measured).sum() / is_measured.sum().clamp(min=1)


class Network:
    """A stack of linear layers. Each that has an activation is followed by it and by dropout.

    `widths` are those of the input and of each layer's output, so there is one more of them than
    there are `activations`.
    """

    def __init__(
        self, widths: Sequence[int], activations: Sequence[Activation | None], seed: int
    ) -> None:
        self.device = choose_device()
        self.activations = activations
        self.rng = np.random.default_rng(seed)

        self.layers: list[tuple[Tensor, Tensor]] = []
        self.parameters: list[Tensor] = []
        for fan_in, fan_out in pairwise(widths):
            weight = self._draw_parameter(fan_in, shape=(fan_out, fan_in))
            bias = self._draw_parameter(fan_in, shape=(fan_out,))
            self.layers.append((weight, bias))
            self.parameters += [weight, bias]

    def __call__(self, inputs: Array) -> Tensor:
        """Runs the forward pass. Dropout applies only while gradients are enabled."""
        values = self.to_tensor(inputs)
        for (weight, bias), activation in zip(self.layers, self.activations, strict=True):
            values = apply_linear(values, weight, bias)
            if activation is None:
                continue
            values = activation(values)
            if torch.is_grad_enabled():
                values = self._apply_dropout(values)
        return values

    def fit(
        self,
        rows: Array,
        compute_loss: Callable[[Array], Tensor],
        validate: Callable[[], float],
        schedule: Schedule,
    ) -> None:
        """Minimises the loss over mini-batches of `rows`, by AdamW with early stopping.

        The network ends with the parameters of the epoch in which `validate` was lowest.
        """
        take_step = _make_adamw_step(self.parameters, schedule.decay)
        best_loss = np.inf
        best_epoch = 0
        best_parameters = self._copy_parameters()

        for epoch in range(schedule.epochs):
            with torch.enable_grad():
                for batch in split_into_blocks(self.rng.permutation(rows), schedule.batch):
                    take_step(compute_loss(batch))
            with torch.no_grad():
                validation_loss = validate()

            if validation_loss < best_loss:
                best_loss = validation_loss
                best_epoch = epoch
                best_parameters = self._copy_parameters()
            elif epoch - best_epoch >= schedule.patience:
                break

        for parameter, best_value in zip(self.parameters, best_parameters, strict=True):
            parameter.data = best_value

    @torch.no_grad()
    def predict(self, features: Features, rows: Array) -> Array:
        """Gives the outputs for `rows`, without dropout."""
        return np.concatenate(
            [self(features[block]).cpu().numpy() for block in split_into_blocks(rows)]
        )

    def to_tensor(self, values: Array) -> Tensor:
        """Gives the values as a float32 tensor on the network's device."""
        return torch.from_numpy(np.ascontiguousarray(values, np.float32)).to(self.device)

    def _draw_parameter(self, fan_in: int, shape: tuple[int, ...]) -> Tensor:
        """Draws initial values uniformly within ±1 / √fan_in, as torch.nn.Linear does."""
        return self.to_tensor(self.rng.uniform(-1, 1, shape) / fan_in**0.5).requires_grad_()

    def _apply_dropout(self, values: Tensor) -> Tensor:
        # Raw 16-bit draws, four from each 64-bit word, cost a fifth of what torch's own dropout
        # does on a CPU.
        count = values.numel()
        words = self.rng.bit_generator.random_raw(count // 4 + 1)
        draws = words.view(np.uint16)[:count]

        is_kept = draws >= int(DROPOUT * 2**16)
        mask = is_kept * np.float32(1 / (1 - DROPOUT))
        return values * self.to_tensor(mask).view_as(values)

    def _copy_parameters(self) -> list[Tensor]:
        return [parameter.detach().clone() for parameter in self.parameters]


def _make_adamw_step(parameters: list[Tensor], weight_decay: float) -> Callable[[Tensor], None]:
    """Gives a function that takes one step of AdamW on a loss.

    It calls torch's functional form. The optimiser's class would import torch's compiler, which
    takes longer than a small fit.
    """
    first_moments = [torch.zeros_like(parameter) for parameter in parameters]
    second_moments = [torch.zeros_like(parameter) for parameter in parameters]
    step_counts = [torch.zeros((), device=parameter.device) for parameter in parameters]

    def take_step(loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        with torch.no_grad():
            adamw(
                parameters,
                grads=[gradient.contiguous() for gradient in gradients],
                exp_avgs=first_moments,
                exp_avg_sqs=second_moments,
                max_exp_avg_sqs=[],
                state_steps=step_counts,
                fused=True,
                weight_decay=weight_decay,
                lr=LEARNING_RATE,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    return take_step
