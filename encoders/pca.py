"""The plain baseline: principal components of the log-normalised, most variable genes."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ..probes.arrays import Array
from .fitted import FittedModel, Training
from .model import Files, Outputs


class Pca(FittedModel):
    """PCA that is fitted to the training cells and applied to all cells."""

    components: Annotated[int, Field(ge=2, le=2000)] = 50

    uses_torch: ClassVar[bool] = False

    def files(self, home: Path) -> Files:
        return {}

    @property
    def planned_depths(self) -> list[str]:
        return ["z"]

    def run(self, files: Files, training: Training) -> Outputs:
        from ..probes.components import compute_principal_components, log_normalise

        def read_logs(rows: Array) -> Any:
            return log_normalise(training.counts.read_rows(rows))

        n_cells = len(training.counts)
        z = compute_principal_components(read_logs, n_cells, training.rows, self.components)
        note = f"{z.shape[1]} components, fitted to {len(training.rows):,} cells"
        return Outputs({"z": z}, note)
