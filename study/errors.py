"""The errors that users are meant to read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class StudyError(Exception):
    """Something that the user can mend. The message names the cause and the fix."""


def quote_all(values: Iterable[object], most: int = 40) -> str:
    shown = [repr(str(value)) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more if shown else "none"


class NoColumnError(StudyError):
    """The study's `key` names a column that the cells do not have."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class ClaimError(StudyError):
    """A claim asks for something that the study does not have. It fails that claim alone."""


class ModelError(StudyError):
    """One that is about the model or its head, and not about the cells or the question."""


@contextmanager
def blaming_the_model() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except StudyError as error:
        raise ModelError(str(error)) from error.__cause__
