"""What is computed from a study's data before any question is asked of it."""

from ..data.cells import Rna
from ..probes.arrays import Array
from ..probes.components import principal_components


def components(rna: Rna, train: Array) -> Array:
    return principal_components(rna.logs, len(rna.counts), train)
