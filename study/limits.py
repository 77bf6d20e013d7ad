"""Limits on the size of inputs, which are checked before the input is read.

Each is far above real use. They turn a file that declares an absurd size into a message, where it
would otherwise exhaust the memory.
"""

from .errors import StudyError

MEBIBYTE = 2**20
GIBIBYTE = 2**30

# The largest size that is allowed, by its unit as the message names it.
LIMITS = {
    "cells": 50_000_000,
    "features": 2_000_000,
    "antibodies": 10_000,
    "embedding columns": 65_536,
    "values in one matrix": 10**12,
    "bytes read at once": 32 * GIBIBYTE,
    "bytes in a study file": MEBIBYTE,
    "bytes in a text table": 4 * GIBIBYTE,
}


def check_size(size: int, unit: str, source: object) -> None:
    """Refuses a size that is above the limit for its unit, which is a key of `LIMITS`.

    The last argument names the file or table that has this size, and begins the message.
    """
    limit = LIMITS[unit]
    if size > limit:
        raise StudyError(
            f"{source} has {size:,} {unit}; the limit is {limit:,}. Use a smaller cut of it."
        )
