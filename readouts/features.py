"""What a probe can read: the model's embedding, or something to hold it against."""

from collections.abc import Callable
from dataclasses import dataclass

from ..engine.inputs import Input, all_later
from ..engine.jobs import Job
from ..inputs.computed import Computed
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from .heads import Heads
from .jobs import controls
from .tokens import SUMMARIES, Tokens

ByFold = list[Input[Array]]


@dataclass(frozen=True)
class FeatureSet:
    """`depths` are where it exists; None for every depth at which the probe runs. Without it, the study `lacks`."""

    by_fold: Callable[[str], ByFold]
    depths: list[str] | None = None
    lacks: Callable[[], str | None] = lambda: None
    is_of_tokens: bool = False


def feature_sets(inputs: Inputs, heads: Heads, tokens: Tokens | None) -> dict[str, FeatureSet]:
    """By the name that follows `_on_`."""
    data, embeddings, folds = inputs.data, inputs.embeddings, inputs.folds

    def in_every_fold(features: Input[Array]) -> ByFold:
        return [features] * len(folds)

    def panels(by_fold: list[list[Input[Array]]]) -> ByFold:
        return [
            Job("Fitting controls", controls.panel_features, all_later(panels), fold)
            for panels, fold in zip(by_fold, folds, strict=True)
        ]

    sets = {
        "": FeatureSet(lambda depth: in_every_fold(embeddings.at(depth))),
        "pca": FeatureSet(
            lambda _: inputs.components, [], lambda: None if data.has_rna else "the data has no RNA matrix"
        ),
        "library_size": FeatureSet(
            lambda _: in_every_fold(Job("Fitting controls", controls.library_size, data.counts.later)),
            [],
            lambda: None if data.has_rna and data.rna.result.is_whole else "the data has no raw RNA counts",
        ),
        "measured": FeatureSet(lambda _: panels([[data.dataset.part("targets", "values")]] * len(folds)), []),
        "head_outputs": FeatureSet(lambda _: panels(heads.outputs("head")), []),
    }
    if inputs.study.controls.random_weights and isinstance(embeddings, Computed):
        sets["random_weights"] = FeatureSet(lambda depth: in_every_fold(embeddings.untrained.at(depth)))
    if tokens:
        sets |= {name: _of_tokens(tokens, name) for name in SUMMARIES}
        sets["expression"] = FeatureSet(lambda _: [tokens.expression], [], tokens.lacks, is_of_tokens=True)
    return sets


def _of_tokens(tokens: Tokens, summary: str) -> FeatureSet:
    return FeatureSet(lambda depth: [tokens.summary(summary, depth)], tokens.depths, tokens.lacks, is_of_tokens=True)
