"""Validating keys and values against a pydantic model, with faults in plain words."""

import re
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from causalarena.errors import InputError, describe, unknown

TYPE_NAMES = ("bool", "int", "float", "str")

Model = TypeVar("Model", bound=BaseModel)
Fault = Callable[[tuple[str | int, ...], str], InputError]


def validate(
    model: type[Model], values: Mapping[str, Any], noun: str, fault: Fault, also: tuple[str, ...] = ()
) -> Model:
    """Build `model`, or raise `fault(place, message)`. `noun` is what a key is called; `also` are other keys."""
    known = [field.alias or name for name, field in model.model_fields.items()]
    for key in values:
        if key not in known:
            raise fault((key,), unknown(noun, key, [*known, *also]))
    try:
        validated = model.model_validate(values, extra="forbid")
    except ValidationError as error:
        detail = error.errors()[0]
        raise fault(detail["loc"], _explain(detail, noun)) from None
    except Exception as error:  # a plugin's own validator
        raise fault((), describe(error)) from error
    for key, value in values.items():
        if isinstance(value, bool) and not isinstance(getattr(validated, key, value), bool):
            raise fault((key,), f"{key} must be a number, not {str(value).lower()}")
    return validated


def _explain(detail: Any, noun: str) -> str:
    message = detail["msg"].removeprefix("Value error, ")
    if not detail["loc"]:
        return message
    first, *steps = detail["loc"]
    # Nested fields are among positions in lists and the names of a union's members.
    nested = [step for step in map(str, steps) if step.isidentifier() and step.islower() and step not in TYPE_NAMES]
    key, value = ".".join([str(first), *nested]), detail["input"]
    if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown {noun} {key!r}"
    if detail["type"] == "missing":
        return f"the {noun} {key!r} is missing"
    if detail["type"] == "too_short" and not value:
        return f"{key} is an empty list"
    if detail["type"] == "literal_error" and (choices := re.findall("'(.*?)'", detail["ctx"]["expected"])):
        return unknown(str(key), value, choices)
    return f"{key} is {'empty' if value is None else reprlib.repr(value)}: {message[0].lower()}{message[1:]}"
