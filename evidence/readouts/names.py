"""A read-out is a probe and the features that it reads: `mlp_on_pca`. docs/claims.md lists the names."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from ...engine.fingerprints import digest_estimator
from ...probes.arrays import Array
from .steps import fitting, nets
from .steps.fitting import Regressor
from .steps.values import Fit, FitOptions, Task


@dataclass(frozen=True)
class Probe:
    """`setting` names what it tunes. One that `is_seeded` is the mean of several fits."""

    label: str
    fit: Callable[[Array, Task, FitOptions], Fit]
    setting: str | None = None
    is_seeded: bool = False
    runs_at_every_depth: bool = False
    has_neighbours: bool = False


# A new read-out is a function like these and a line here. It then works on any features, and joins the tables.
PROBES = {
    "linear": Probe("Fitting ridge", fitting.ridge, "ridge_alpha", runs_at_every_depth=True),
    "mlp": Probe("Training MLPs", nets.mlp, is_seeded=True),
    "knn_std": Probe("Fitting kNN", fitting.knn_std, "knn_k", has_neighbours=True),
    "knn_raw": Probe("Fitting kNN", fitting.knn_raw, "knn_k", has_neighbours=True),
}


@dataclass(frozen=True)
class Readout:
    """`features` is "" for the embedding at `depth`. What reads no depth of one's choosing, like the head, has none."""

    probe: str
    features: str = ""
    depth: str | None = None
    regressor: Regressor | None = None

    @classmethod
    def parse(cls, named: Any, run: str = "") -> Self:
        """From a scikit-learn regressor, or a name such as `linear`, `mlp_on_pca` or `mlp@in`."""
        if not isinstance(named, str):
            name = re.sub(r" at 0x\w+", "", " ".join(repr(named).split()))
            return cls(name, regressor=Regressor(digest_estimator(named, run), named))
        name, _, depth = named.partition("@")
        probe, _, features = name.partition("_on_")
        return cls(probe, features, depth or None)

    @property
    def name(self) -> str:
        return f"{self.probe}_on_{self.features}" if self.features else self.probe

    def __str__(self) -> str:
        return f"{self.name}@{self.depth}" if self.depth else self.name


HEAD_READOUT = Readout("head")
