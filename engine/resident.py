"""The one model that is loaded. It serves all the calls and threads of a parallel map, and is never stored."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_loaded: dict[str, Any] = {}
_loading = threading.Lock()


def load_once(key: str, load: Callable[[], T]) -> T:
    with _loading:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = load()
        return _loaded[key]


def unload() -> None:
    _loaded.clear()
