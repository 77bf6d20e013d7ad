"""The probes, and how a read-out is named.

A probe is a kind of regression. A read-out is a probe together with the features that it reads:
`mlp` reads the embedding, `mlp@in` the embedding at the depth `in`, and `mlp_on_pca` the RNA's
principal components. docs/source-study.md lists the names.
"""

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
    """A kind of regression from features to proteins."""

    label: str  # what the progress bar says while it is fitted
    fit: Callable[[Array, Task, FitOptions], Fit]
    setting: str | None = None  # the name in measurements.csv of the setting that it tunes
    is_seeded: bool = False  # its prediction is the mean of fits from several seeds
    runs_at_every_depth: bool = False  # if not, only at the study's `nonlinear_depths`
    has_neighbours: bool = False  # its fits hold each test cell's nearest training cells


# A new probe takes a function like these and a line here. It then works on any features, and joins
# the tables.
PROBES = {
    "linear": Probe("Fitting ridge", fitting.fit_linear, "ridge_alpha", runs_at_every_depth=True),
    "mlp": Probe("Training MLPs", nets.train_mlp, is_seeded=True),
    "knn_std": Probe("Fitting kNN", fitting.fit_standardised_knn, "knn_k", has_neighbours=True),
    "knn_raw": Probe("Fitting kNN", fitting.fit_raw_knn, "knn_k", has_neighbours=True),
}


@dataclass(frozen=True)
class Readout:
    """A predictor of the proteins, known by its name and depth."""

    probe: str  # a key of PROBES, or the name of a head, a control or a user's regressor
    features: str = ""  # what follows `_on_` in its name; "" for the model's embedding
    depth: str | None = None  # None where there is no depth to choose, as for the head
    regressor: Regressor | None = None  # if it is a user's own

    @classmethod
    def parse(cls, name_or_regressor: Any, run_id: str = "") -> Self:
        """Makes a read-out from a scikit-learn regressor, or from a name such as `mlp@in`.

        `run_id` stands for any of the user's own code in the digest of a regressor.
        """
        if isinstance(name_or_regressor, str):
            name, _, depth = name_or_regressor.partition("@")
            probe, _, features = name.partition("_on_")
            return cls(probe, features, depth or None)

        # Without line breaks and memory addresses, its name is the same in every process.
        one_line = " ".join(repr(name_or_regressor).split())
        name = re.sub(r" at 0x\w+", "", one_line)
        key = digest_estimator(name_or_regressor, run_id)
        return cls(name, regressor=Regressor(key, name_or_regressor))

    @property
    def name(self) -> str:
        """Its name without the depth."""
        if self.features:
            return f"{self.probe}_on_{self.features}"
        return self.probe

    def __str__(self) -> str:
        if self.depth:
            return f"{self.name}@{self.depth}"
        return self.name


HEAD_READOUT = Readout("head")
