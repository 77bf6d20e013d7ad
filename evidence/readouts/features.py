"""What a probe can read: the model's embedding, or something to hold it against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...probes.arrays import Array
from .heads import Heads
from .material import ReadoutInputs
from .steps import controls
from .tokens import SUMMARIES, Tokens

ByFold = Sequence[Array]


@dataclass(frozen=True)
class FeatureSet:
    """`depths` are where it exists; None for every depth at which the probe runs. Without it, the study `lacks`."""

    by_fold: Callable[[str], ByFold]
    depths: list[str] | None = None
    lacks: Callable[[], str | None] = lambda: None
    is_of_tokens: bool = False


def list_feature_sets(
    material: ReadoutInputs, heads: Heads, tokens: Tokens | None
) -> dict[str, FeatureSet]:
    """By the name that follows `_on_`."""
    cells, folds = material.cells, material.folds
    runner = material.runner

    def in_every_fold(features: Array) -> ByFold:
        return [features] * len(folds)

    def panels(by_fold: list[list[Array]]) -> ByFold:
        pairs = zip(by_fold, folds, strict=True)
        return runner.map(
            [
                runner.plan("Fitting controls", controls.panel_features, panels, fold)
                for panels, fold in pairs
            ]
        )

    sets = {
        "": FeatureSet(lambda depth: in_every_fold(material.at(depth))),
        "pca": FeatureSet(
            lambda _: material.components(),
            [],
            lambda: None if cells.has_rna else "the data has no RNA matrix",
        ),
        "library_size": FeatureSet(
            lambda _: in_every_fold(
                runner.run("Fitting controls", controls.library_size, cells.rna.counts)
            ),
            [],
            lambda: (
                None if cells.has_rna and not cells.rna.fault else "the data has no raw RNA counts"
            ),
        ),
        "measured": FeatureSet(
            lambda _: panels([[material.question.targets.values]] * len(folds)), []
        ),
        "head_outputs": FeatureSet(lambda _: panels(heads.outputs("head")), []),
    }
    if material.study.controls.random_weights:
        sets["random_weights"] = FeatureSet(
            lambda depth: in_every_fold(material.untrained()[depth])
        )
    if tokens:
        sets |= {name: _of_tokens(tokens, name) for name in SUMMARIES}
        sets["expression"] = FeatureSet(
            lambda _: [tokens.expression()], [], tokens.lacks, is_of_tokens=True
        )
    return sets


def _of_tokens(tokens: Tokens, summary: str) -> FeatureSet:
    return FeatureSet(
        lambda depth: [tokens.summary(summary, depth)],
        tokens.depths,
        tokens.lacks,
        is_of_tokens=True,
    )
