"""Training settings of the nets. They stand apart so that planning a run needs no torch."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Schedule:
    batch: int
    epochs: int
    patience: int
    decay: float = 1e-4


MLP = Schedule(batch=256, epochs=100, patience=8)
TOKEN_MLP = Schedule(batch=64, epochs=200, patience=10)
FAIR_HEAD = Schedule(batch=64, epochs=200, patience=10, decay=0.01)


@dataclass(frozen=True)
class HeadRecipe:
    """The defaults make a fair opponent for ridge from a few hundred cells upwards."""

    width: int = 128
    schedule: Schedule = FAIR_HEAD
    standardise: bool = True
    start_at_mean: bool = (
        True  # without this, a net on counts sits on a plateau that looks converged
    )
    squared_error: bool = False  # on the scaled values, in place of the likelihood
    fit_counts: bool = True  # else the likelihood is that of the CLR values
    size_factor: bool = True
    all_antibodies: bool = True


SOURCE_RECIPE = HeadRecipe(
    width=512,
    schedule=Schedule(batch=512, epochs=40, patience=40, decay=0.01),
    standardise=False,
    start_at_mean=False,
    fit_counts=False,
)


def ablations(recipe: HeadRecipe) -> dict[str, HeadRecipe]:
    """The recipe with one thing changed at a time."""
    loss = "likelihood" if recipe.squared_error else "squared_error"
    inputs = "unstandardised" if recipe.standardise else "standardised"
    changed = {
        f"head_{loss}": replace(recipe, squared_error=not recipe.squared_error),
        "head_chosen_proteins": replace(recipe, all_antibodies=False),
        f"head_{inputs}": replace(recipe, standardise=not recipe.standardise),
    }
    if not recipe.squared_error:  # which has no size factor to drop
        changed["head_no_size_factor"] = replace(recipe, size_factor=False)
    return changed
