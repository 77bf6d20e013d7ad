"""The errors that users are meant to read, and helpers for raising them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class StudyError(Exception):
    """Something that the user can mend. The message names the cause and the fix."""


class NoColumnError(StudyError):
    """The study names a column that the cells do not have. `key` is the study's key that does."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class ClaimError(StudyError):
    """A claim asks for something that the study does not have. It fails that claim alone."""


class ModelError(StudyError):
    """An error about the model or its head, and not about the cells or the question."""


@contextmanager
def blame_model_for_errors() -> Iterator[None]:
    """Turns any `StudyError` of the block into a `ModelError` with the same message and cause."""
    try:
        yield
    except ModelError:
        raise
    except StudyError as error:
        raise ModelError(str(error)) from error.__cause__


def quote_all(values: Iterable[object], limit: int = 40) -> str:
    """Quotes the first values for a message and counts the rest, as in "'a', 'b' and 3 more"."""
    quoted = [repr(str(value)) for value in values]
    if not quoted:
        return "none"

    listed = ", ".join(quoted[:limit])
    if len(quoted) > limit:
        return f"{listed} and {len(quoted) - limit} more"
    return listed
