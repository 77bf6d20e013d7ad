"""What all sections of a study file share: their base class, and plain words for their errors.

The settings of each kind of model are a section too. They build on this file and not on
schema.py, so that they do not depend on the study's other keys.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Text = Annotated[str, Field(min_length=1)]

MAX_ERRORS_SHOWN = 10

# Our words for pydantic's commonest types of error.
PLAIN_MESSAGES = {
    "extra_forbidden": "unknown key; check its spelling and its section",
    "missing": "missing",
}
# The types of error whose message is complete without the value that was refused.
SELF_EXPLANATORY = (*PLAIN_MESSAGES, "value_error", "json_invalid")


class Section(BaseModel):
    """A table of a study file. It is immutable, and refuses unknown keys, NaN and infinity."""

    # Numbers are taken as text where text is expected, since labels are often cluster numbers.
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


def require(condition: object, message: str) -> None:
    """Fails a pydantic validator with this message, unless the condition holds."""
    if not condition:
        raise ValueError(message)


def explain_validation_error(error: ValidationError) -> str:
    """Describes the first few failures of a validation in plain words, one indented line each."""
    failures = error.errors()[:MAX_ERRORS_SHOWN]
    return "\n".join(f"  {_describe_failure(failure)}" for failure in failures)


def _describe_failure(failure: Mapping[str, Any]) -> str:
    pydantic_message: str = failure["msg"].removeprefix("Value error, ")
    message = PLAIN_MESSAGES.get(failure["type"], pydantic_message)
    if failure["type"] not in SELF_EXPLANATORY:
        message += f", not {failure['input']!r:.80}"

    if not failure["loc"]:
        return message
    dotted_key = ".".join(map(str, failure["loc"]))
    return f"{dotted_key}: {message}"
