"""The non-linear read-out: one net for all proteins."""

import torch

from .arrays import Array, Features, Fold
from .network import Network, measured_mean
from .recipes import Schedule
from .targets import clipped_error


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
