"""Holds the one model that is loaded in this process.

The model serves all the calls and threads of a parallel map, and is never stored in the cache.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

Model = TypeVar("Model")

_loaded: dict[str, Any] = {}  # at most one model, by its key
_loading_lock = threading.Lock()


def load_once(key: str, load: Callable[[], Model]) -> Model:
    """Gives the model with this key, and calls `load` only if it is not the one that is loaded.

    Any other model is dropped first, to make room.
    """
    with _loading_lock:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = load()
        return _loaded[key]


def unload() -> None:
    """Drops the loaded model, so that its memory can be freed."""
    _loaded.clear()
