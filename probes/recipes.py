"""The settings with which the neural networks are trained.

They stand apart from the networks, so that planning a run does not import torch.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Schedule:
    """How long a network is trained, and in what steps."""

    batch: int  # cells in a mini-batch
    epochs: int  # at most
    patience: int  # epochs without a lower validation loss, after which training stops
    decay: float = 1e-4  # AdamW's weight decay


MLP = Schedule(batch=256, epochs=100, patience=8)
TOKEN_MLP = Schedule(batch=64, epochs=200, patience=10)  # for features of single tokens
FAIR_HEAD = Schedule(batch=64, epochs=200, patience=10, decay=0.01)


@dataclass(frozen=True)
class HeadRecipe:
    """How the reference head of `head.py` is built and trained.

    The defaults make a fair opponent for ridge regression from a few hundred cells upwards.
    """

    width: int = 128  # of each hidden layer
    schedule: Schedule = FAIR_HEAD
    standardise: bool = True  # whether the embedding's columns are standardised
    # Whether the predictions start at each antibody's mean. Without that, a network on counts sits
    # on a plateau that looks converged.
    start_at_mean: bool = True
    squared_error: bool = False  # on the scaled values, instead of the likelihood
    fit_counts: bool = True  # if not, the likelihood is that of the CLR values
    size_factor: bool = True  # whether the likelihood has a size factor for each cell
    all_antibodies: bool = True  # if not, only the study's proteins are fitted


# The head as the source study trained it (see docs/source-study.md).
SOURCE_RECIPE = HeadRecipe(
    width=512,
    schedule=Schedule(batch=512, epochs=40, patience=40, decay=0.01),
    standardise=False,
    start_at_mean=False,
    fit_counts=False,
)


def make_ablations(recipe: HeadRecipe) -> dict[str, HeadRecipe]:
    """Gives the variants of a recipe with one thing changed, by the names of their read-outs."""
    other_loss = "likelihood" if recipe.squared_error else "squared_error"
    other_inputs = "unstandardised" if recipe.standardise else "standardised"
    variants = {
        f"head_{other_loss}": replace(recipe, squared_error=not recipe.squared_error),
        "head_chosen_proteins": replace(recipe, all_antibodies=False),
        f"head_{other_inputs}": replace(recipe, standardise=not recipe.standardise),
    }

    # The squared error has no size factor to drop.
    if not recipe.squared_error:
        variants["head_no_size_factor"] = replace(recipe, size_factor=False)
    return variants
