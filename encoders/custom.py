"""A user's own model: a Python file with `load(genes, weights)`, which returns an Encoder."""

import importlib.util
import sys
from pathlib import Path

from ..study.errors import StudyError
from ..study.genes import Genes
from .files import imported_beside
from .protocol import Encoder


def load_custom(path: Path, weights: Path | None, genes: Genes) -> Encoder:
    spec = importlib.util.spec_from_file_location("cellclaims_own_model", path)
    if not spec or path.suffix != ".py":
        raise StudyError(f"A python model's path must be a .py file, not {path}.")
    # Another model in this process may have had other modules under the same names.
    beside = {own.relative_to(path.parent).parts[0].removesuffix(".py") for own in imported_beside(path)}
    for name in [name for name in sys.modules if name.partition(".")[0] in beside]:
        del sys.modules[name]
    sys.path[:] = dict.fromkeys([str(path.parent), *sys.path])
    importlib.invalidate_caches()
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From the source, since bytecode can outlive an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    if not hasattr(module, "load"):
        raise StudyError(f"{path} has no function load(genes, weights). See docs/models.md.")
    return module.load(genes, weights)
