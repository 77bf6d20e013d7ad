"""What a loaded model must offer, and what it may offer besides.

Only `embed` is required. Everywhere, `counts` is a SciPy CSR matrix of (cells, genes), and a
*depth* is a layer of the model. docs/models.md shows how to write a model of your own.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from ..probes.arrays import Array


class Encoder(Protocol):
    """A model that turns counts into embeddings."""

    def embed(self, counts: Any) -> Mapping[str, Array]:
        """Gives a (cells, width) array for each depth, from shallow to deep."""
        ...


@runtime_checkable
class KnowsGenes(Protocol):
    """An encoder that says which genes it reads. Any other is taken to read them all."""

    @property
    def known_genes(self) -> Array:
        """For each column of the counts, whether the model reads it."""
        ...


@runtime_checkable
class HasTokens(Protocol):
    """An encoder that reads a cell as tokens, and can say more of them than their mean."""

    def summarise_tokens(
        self, counts: Any, markers: Sequence[Sequence[int]], depths: Sequence[str]
    ) -> Mapping[str, Mapping[str, Array]]:
        """Gives three summaries of each cell's tokens, by depth and then by name.

        Each is an array of (cells, any width):

        - "gene_mean" is the mean over the tokens;
        - "tokens" holds the tokens of the marker genes;
        - "attention" is the mean over the tokens, weighted by the attention that they receive.

        `markers` lists, for each marker gene, its columns of the counts.
        """
        ...


@runtime_checkable
class HasHead(Protocol):
    """An encoder that also predicts proteins."""

    def predict(self, counts: Any) -> Mapping[str, Array]:
        """Gives a value for each cell under each protein's name. A DataFrame will do.

        The values are on the scale that the study declares as `head.scale`.
        """
        ...
