"""The features that a probe can read: the model's embedding, or a baseline to hold it against.

A read-out's name picks them, as `linear_on_pca` picks "pca". None is computed until it is read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...probes.arrays import Array
from .heads import Heads
from .inputs import ReadoutInputs
from .steps import controls
from .tokens import SUMMARIES, TokenInputs

ByFold = Sequence[Array]  # (cells, width) for each fold


@dataclass(frozen=True)
class FeatureSet:
    """One kind of features, and how to get them."""

    # Gives the features at a depth. Those that do not come from the model ignore the depth.
    load: Callable[[str], ByFold]
    # The depths at which they exist: [] if they have no depth, None for all where the probe runs.
    depths: list[str] | None = None
    # Says why this study cannot give them, or gives None if it can.
    explain_missing: Callable[[], str | None] = lambda: None
    # They are of the token probes' cells alone, which form a single fold.
    is_for_token_probes: bool = False


def list_feature_sets(
    inputs: ReadoutInputs, heads: Heads, tokens: TokenInputs | None
) -> dict[str, FeatureSet]:
    """Gives the study's feature sets, by the name that follows `_on_`. The embedding's is ""."""
    n_folds = len(inputs.folds)

    def load_embedding(depth: str) -> ByFold:
        return [inputs.get_embedding(depth)] * n_folds

    def load_untrained_embedding(depth: str) -> ByFold:
        return [inputs.get_untrained_embeddings()[depth]] * n_folds

    feature_sets = {"": FeatureSet(load_embedding)}
    feature_sets |= _list_rna_features(inputs)
    feature_sets |= _list_panel_features(inputs, heads)
    if inputs.study.controls.random_weights:
        feature_sets["random_weights"] = FeatureSet(load_untrained_embedding)
    if tokens:
        feature_sets |= _list_token_features(tokens)
    return feature_sets


def _list_rna_features(inputs: ReadoutInputs) -> dict[str, FeatureSet]:
    """Gives the baselines that read the RNA without the model."""
    cells = inputs.cells

    def load_components(_depth: str) -> ByFold:
        return inputs.get_rna_components()

    def load_library_size(_depth: str) -> ByFold:
        counts = cells.rna.counts
        sizes = inputs.runner.run("Fitting controls", controls.compute_library_size, counts)
        return [sizes] * len(inputs.folds)

    def explain_missing_rna() -> str | None:
        return None if cells.has_rna else "the data has no RNA matrix"

    def explain_missing_counts() -> str | None:
        has_counts = cells.has_rna and not cells.rna.why_not_counts
        return None if has_counts else "the data has no raw RNA counts"

    components = FeatureSet(load_components, depths=[], explain_missing=explain_missing_rna)
    library_size = FeatureSet(load_library_size, depths=[], explain_missing=explain_missing_counts)
    return {"pca": components, "library_size": library_size}


def _list_panel_features(inputs: ReadoutInputs, heads: Heads) -> dict[str, FeatureSet]:
    """Gives the whole antibody panel as features: as measured, and as the head predicts it."""
    runner = inputs.runner

    def make_features(panels_by_fold: list[list[Array]]) -> ByFold:
        calls = [
            runner.plan("Fitting controls", controls.make_panel_features, panels_by_seed, fold)
            for panels_by_seed, fold in zip(panels_by_fold, inputs.folds, strict=True)
        ]
        return runner.map(calls)

    def load_measured(_depth: str) -> ByFold:
        panel = inputs.question.targets.values
        return make_features([[panel]] * len(inputs.folds))

    def load_head_outputs(_depth: str) -> ByFold:
        return make_features(heads.predict_panels("head"))

    return {
        "measured": FeatureSet(load_measured, depths=[]),
        "head_outputs": FeatureSet(load_head_outputs, depths=[]),
    }


def _list_token_features(tokens: TokenInputs) -> dict[str, FeatureSet]:
    """Gives each summary of the tokens, and the markers' expression as their baseline."""

    def load_summary(name: str, depth: str) -> ByFold:
        return [tokens.get_summary(name, depth)]

    def load_expression(_depth: str) -> ByFold:
        return [tokens.get_marker_expression()]

    def make_feature_set(load: Callable[[str], ByFold], depths: list[str]) -> FeatureSet:
        return FeatureSet(load, depths, tokens.explain_missing_cells, is_for_token_probes=True)

    feature_sets = {}
    for name in SUMMARIES:
        feature_sets[name] = make_feature_set(partial(load_summary, name), tokens.depths)
    feature_sets["expression"] = make_feature_set(load_expression, depths=[])
    return feature_sets
