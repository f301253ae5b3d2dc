"""Ranges of a parameter's values, and points that are spread evenly over several ranges."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

STEPS = 500
"""Values are rounded so that they read well, but a range keeps at least this many."""
BITS = 30
End = Annotated[float, Field(gt=-1e15, lt=1e15)]


class Range(BaseModel):
    """Any value from one number to another."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    low: End = Field(alias="from")
    high: End = Field(alias="to")
    log: bool = Field(False, description="Whether values are spread evenly on a logarithmic scale.")
    whole: bool = Field(False, description="Whether values are whole numbers; by default, if the parameter's are.")

    @model_validator(mode="after")
    def _has_values(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"`from` ({self.low:g}) must be below `to` ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError(f"a logarithmic range must start above 0, not at {self.low:g}")
        if self.whole and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("a range of whole numbers needs whole ends")
        return self

    def exact(self, share: Any) -> Any:
        """Return the value at a share of the range, before rounding. A whole number owns the stretch up to the next."""
        end = self.high + self.whole
        return self.low * (end / self.low) ** share if self.log else self.low + (end - self.low) * share

    def at(self, share: float, steps: int = STEPS) -> float:
        """Return the value at a share of the range, rounded to a power of ten that leaves at least `steps` of them."""
        value = float(self.exact(share))
        span = value * math.log(self.high / self.low) if self.log else self.high - self.low
        digits = math.ceil(math.log10(steps / span))
        value = round(math.floor(value), min(digits, 0)) if self.whole else round(value, digits)
        value = self.low if share <= 0 else self.high if share >= 1 else min(max(value, self.low), self.high)
        return int(value) if self.whole else value + 0.0  # This turns -0 into 0.


def is_range(value: Any, annotation: Any) -> bool:
    """Say whether a parameter's value is meant as a range. Where it could be a value of that type, it is one."""
    if not isinstance(value, Mapping) or any(map(_takes_a_mapping, kinds := _kinds(annotation))):
        return False
    if {Any, object} & kinds:
        return {"from", "to"} <= set(value) <= {"from", "to", "log", "whole"}
    return bool({"from", "to"} & set(value) or kinds <= {int, float})


def is_whole(annotation: Any) -> bool:
    return int in (kinds := _kinds(annotation)) and float not in kinds


def _kinds(annotation: Any) -> set[Any]:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return _kinds(arguments[0])
    return set().union(*map(_kinds, arguments)) - {NoneType} if origin in (Union, UnionType) else {origin}


def _takes_a_mapping(kind: Any) -> bool:
    return inspect.isclass(kind) and (issubclass(kind, Mapping | BaseModel) or is_dataclass(kind))


def even_points(count: int, dimensions: int, seed: int = 0) -> np.ndarray:
    """Return the start of a Sobol sequence, as shares from 0 to 1. Every shorter start is evenly spread too."""
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, scramble=False, bits=BITS).random_base2(math.ceil(math.log2(count)))[:count]
    # SciPy's own scrambling may change between its versions, which would move the cells of a stored study.
    shift = np.random.default_rng(seed).integers(2**BITS, size=dimensions)
    return ((points * 2**BITS).astype(np.int64) ^ shift) / 2**BITS
