"""Progress lines that get past pytest's capture, from workers too."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def shown() -> Iterator[None]:
    log = logging.getLogger("cellclaims")
    with os.fdopen(os.dup(2), "w", errors="replace") as stream:
        handler = logging.StreamHandler(stream)
        handler.setFormatter(logging.Formatter("cellclaims: %(message)s"))
        log.setLevel(logging.INFO)
        log.propagate = False
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)
