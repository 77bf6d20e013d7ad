"""The plain baseline: principal components of the log-normalised, most variable genes."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from .fitted import FittedModel, Training
from .model import Files, Outputs


class Pca(FittedModel):
    components: Annotated[int, Field(ge=2, le=2000)] = 50

    uses_torch: ClassVar[bool] = False

    def files(self, home: Path) -> Files:
        return {}

    @property
    def planned_depths(self) -> list[str]:
        return ["z"]

    def run(self, files: Files, data: Training) -> Outputs:
        from ..probes.components import log_normalise, principal_components

        z = principal_components(
            lambda rows: log_normalise(data.counts.rows(rows)),
            len(data.counts),
            data.rows,
            self.components,
        )
        return Outputs({"z": z}, f"{z.shape[1]} components, fitted to {len(data.rows):,} cells")
