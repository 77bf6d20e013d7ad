"""What a single-cell model or integration keeps and loses, with intervals, as pytest tests.

Importing this loads nothing heavy: each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import Monitor, compare, diagnose, rank, scan
    from .encoders.live.capture import capture
    from .encoders.live.modules import evaluating
    from .evidence.evidence import Evidence
    from .pages.diagnosis.results import Results
    from .study.errors import StudyError

__version__ = "0.5.0"
__all__ = [
    "Evidence",
    "Monitor",
    "Results",
    "StudyError",
    "__version__",
    "capture",
    "compare",
    "diagnose",
    "evaluating",
    "rank",
    "scan",
]
# The modules of the public names that `api` does not have.
_MODULES = {
    "Evidence": "evidence.evidence",
    "capture": "encoders.live.capture",
    "evaluating": "encoders.live.modules",
}


def __getattr__(name: str) -> Any:
    """Imports a public name when it is first used (PEP 562)."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    module_name = _MODULES.get(name, "api")
    module = importlib.import_module(f"{__name__}.{module_name}")
    return getattr(module, name)


def __dir__() -> list[str]:
    """Lists the public names too, so that completion offers them before they are imported."""
    return sorted({*globals(), *__all__})
