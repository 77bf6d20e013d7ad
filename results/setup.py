"""What was studied."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setup:
    """`given_head` is whether the study has the model's own predictions. `provenance` includes the `choices`."""

    name: str
    model: str
    given_head: bool
    groups: list[str]
    proteins: list[str]
    display_names: dict[str, str]
    pair_set_titles: dict[str, str]
    has_rna: bool
    depths: list[str]
    has_tokens: bool  # we tokenise the cells
    is_of_labels: bool
    method: str
    question: dict[str, Any]
    provenance: dict[str, Any]

    @property
    def pair_sets(self) -> list[str]:
        return list(self.pair_set_titles)

    @property
    def z(self) -> str:
        return self.depths[-1]

    @property
    def choices(self) -> dict[str, str]:
        return self.provenance["choices"]
