"""Sizes that are refused before anything is read. Each is far above real use."""

from .errors import StudyError

LIMITS = {
    "cells": 50_000_000,
    "features": 2_000_000,
    "antibodies": 10_000,
    "embedding columns": 65_536,
    "values in one matrix": 10**12,
    "bytes read at once": 32 << 30,
    "bytes in a study file": 1 << 20,
    "bytes in a text table": 4 << 30,
}


def check_size(size: int, of: str, where: object) -> None:
    if size > LIMITS[of]:
        raise StudyError(
            f"{where} has {size:,} {of}; the limit is {LIMITS[of]:,}. Use a smaller cut of it."
        )
