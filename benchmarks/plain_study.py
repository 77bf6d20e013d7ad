"""The source study's fits and intervals as a plain scikit-learn and torch script: the baseline of study.py.

Every depth is the same work, so one depth and a few of the head's epochs are timed, and multiplied up.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import anndata
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize
from torch import nn

from cellclaims.probes.arrays import Array

HEAD_EPOCHS_TIMED = 4


def train(net: nn.Module, loss: Callable, x: torch.Tensor, y: torch.Tensor, batch: int) -> Iterator[None]:
    """Yields after each epoch."""
    optimiser = torch.optim.AdamW(net.parameters(), 1e-3, weight_decay=1e-4)
    while True:
        net.train()
        for rows in torch.randperm(len(x)).split(batch):
            optimiser.zero_grad()
            loss(net(x[rows]), y[rows]).backward()
            optimiser.step()
        net.eval()
        yield


class PlainStudy:
    def __init__(self, folder: Path) -> None:
        data = anndata.read_h5ad(folder / "cells.h5ad")
        self.raw, self.panel = np.load(folder / "z.npy"), data.obsm["adt"].to_numpy(np.float32)
        self.train, self.validation, self.test = (
            np.flatnonzero(data.obs["site"] == own) for own in ("train", "validation", "test")
        )
        self.y = np.clip(self.panel[:, :4] / np.percentile(self.panel[self.train, :4], 95, 0), 0, 1)
        self.first, self.second = (data.obs["label"].str.startswith(own).to_numpy() for own in "AB")

    def error(self, predicted: Array) -> Array:
        return np.square(predicted.clip(0, 1) - self.y[self.validation]).mean(0)

    def ridge(self) -> None:
        self.x = StandardScaler().fit(self.raw[self.train]).transform(self.raw)
        x, y = self.x[self.train], self.y[self.train]
        fits = [Ridge(alpha).fit(x, y) for alpha in np.logspace(-2, 6, 9)]
        best = np.argmin([self.error(fit.predict(self.x[self.validation])) for fit in fits], 0)
        self.predicted = np.stack([fits[at].predict(self.x)[:, column] for column, at in enumerate(best)], 1)

    def classifier(self) -> None:
        fit, held = (rows[(self.first | self.second)[rows]] for rows in (self.train, self.validation))
        models = [
            LogisticRegression(C=c, class_weight="balanced", max_iter=1000).fit(self.x[fit], self.first[fit])
            for c in (0.01, 0.1, 1)
        ]
        min(models, key=lambda own: log_loss(self.first[held], own.predict_proba(self.x[held]))).predict(
            self.x[self.test]
        )

    def geometry(self) -> None:
        around = NearestNeighbors(n_neighbors=10, metric="cosine").fit(self.raw[self.test]).kneighbors()[1]
        edges = np.c_[np.repeat(self.test, 10), self.test[around].ravel()]
        edges = np.unique(np.vstack([edges, edges[:, ::-1]]), axis=0)
        self.pairs = edges[self.first[edges[:, 0]] & self.second[edges[:, 1]]]
        rng = np.random.default_rng(0)
        self.random = np.stack(
            [rng.choice(self.test[own[self.test]], (5, 20_000)) for own in (self.first, self.second)], 2
        )
        for centre in (0, self.raw[self.train].mean(0)):
            unit = normalize(self.raw - centre)
            for pairs in [self.pairs, *self.random] * 2:  # two pair sets
                np.median(np.sum(unit[pairs[:, 0]] * unit[pairs[:, 1]], 1))

    def intervals(self) -> None:
        """Of one read-out, on two pair sets."""
        rng = np.random.default_rng(0)
        for pairs in (self.pairs, self.pairs[::3]):
            dp, dm = (np.abs(own[pairs[:, 0]] - own[pairs[:, 1]]) for own in (self.predicted, self.y))
            own = [np.flatnonzero(pairs[:, 0] == cell) for cell in np.unique(pairs[:, 0])]
            draws = (np.concatenate([own[at] for at in rng.integers(len(own), size=len(own))]) for _ in range(1000))
            np.percentile([np.median(dp[rows], 0) / np.median(dm[rows], 0) for rows in draws], [2.5, 97.5], 0)
            for apart in self.random:
                [np.median(np.abs(of[apart[:, 0]] - of[apart[:, 1]]), 0) for of in (self.predicted, self.y)]

    def knn(self) -> None:
        for x in (self.x, self.raw):
            search = NearestNeighbors(n_neighbors=200, metric="cosine").fit(x[self.train])
            held, test = (self.y[self.train][search.kneighbors(x[rows])[1]] for rows in (self.validation, self.test))
            ks = np.array([5, 10, 20, 50, 100, 200])
            [
                test[:, :k, column].mean(1)
                for column, k in enumerate(ks[np.argmin([self.error(held[:, :k].mean(1)) for k in ks], 0)])
            ]

    def mlp(self) -> None:
        x, y = torch.from_numpy(self.x), torch.from_numpy(self.y).float()
        for seed in range(3):
            torch.manual_seed(seed)
            hidden = [part for n in (x.shape[1], 256) for part in (nn.Linear(n, 256), nn.ReLU(), nn.Dropout(0.1))]
            net, errors = nn.Sequential(*hidden, nn.Linear(256, 4)), []
            for _ in train(net, nn.functional.mse_loss, x[self.train], y[self.train], 256):
                with torch.no_grad():
                    errors.append(self.error(net(x[self.validation]).numpy()).mean())
                if len(errors) == 100 or len(errors) - 1 - np.argmin(errors) >= 8:
                    break
            with torch.no_grad():
                net(x[self.test])

    def head(self) -> None:
        def block(inputs: int, outputs: int) -> list[nn.Module]:
            hidden = [part for n in (inputs, 512) for part in (nn.Linear(n, 512), nn.SiLU(), nn.Dropout(0.1))]
            return [*hidden, nn.Linear(512, outputs)]

        net = nn.Sequential(*block(self.raw.shape[1], 512), *block(512, self.panel.shape[1]), nn.Softplus())
        net.register_parameter("dispersion", nn.Parameter(torch.ones(self.panel.shape[1])))

        def loss(mean: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            logits = (mean + 1e-8).log() - net.dispersion
            return (
                -torch.distributions.NegativeBinomial(net.dispersion.exp(), logits=logits, validate_args=False)
                .log_prob(y)
                .mean()
            )

        x, y = torch.from_numpy(self.raw), torch.from_numpy(self.panel)
        for _ in zip(range(HEAD_EPOCHS_TIMED), train(net, loss, x[self.train], y[self.train], 512), strict=False):
            with torch.no_grad():
                loss(net(x[self.validation]), y[self.validation])


def plain_seconds(folder: Path, depths: int, nonlinear: int) -> dict[str, float]:
    study, taken = PlainStudy(folder), {}
    repeats = {"ridge": depths, "classifier": depths, "geometry": depths, "intervals": depths + 3 * nonlinear + 1}
    for step, times in (repeats | {"knn": nonlinear, "mlp": nonlinear, "head": 40 / HEAD_EPOCHS_TIMED}).items():
        start = time.perf_counter()
        getattr(study, step)()
        taken[step] = times * (time.perf_counter() - start)
    return taken
