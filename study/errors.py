"""The one error that users are meant to read."""

from collections.abc import Iterable


class StudyError(Exception):
    """Something that the user can mend. The message names the cause and the fix."""


def listed(values: Iterable[object], most: int = 40) -> str:
    shown = [repr(str(value)) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more if shown else "none"
