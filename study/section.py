"""What all sections of a study file share. Models build on this and not on the schema, so a new key embeds nothing."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


def require(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


def explain(error: ValidationError) -> str:
    """A line for each of the first faults, in plain words."""
    lines = []
    for fault in error.errors()[:10]:
        plain = {
            "extra_forbidden": "unknown key; check its spelling and its section",
            "missing": "missing",
        }
        message = plain.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        if fault["type"] not in (*plain, "value_error", "json_invalid"):
            message += f", not {fault['input']!r:.80}"
        lines.append(f"  {'.'.join(map(str, fault['loc']))}{': ' if fault['loc'] else ''}{message}")
    return "\n".join(lines)
