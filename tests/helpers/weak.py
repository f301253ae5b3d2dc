"""A scenario with many kinds of parameter, and estimators whose weaknesses in it are known."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from causalarena import Estimand, Estimate, Estimator, Sample, Scenario


@dataclass(frozen=True)
class Told:
    """The data give the parameters away, so that an estimator can go wrong where a test wants it to."""

    z: np.ndarray
    b: float
    n: int
    shape: str


class Space(Scenario[Told]):
    name = "space"
    estimands = ("mean", "other", "each", Estimand("lags", elements=[1, 2]))
    a: float = 0.5
    b: float = Field(0.5, le=1)
    n: int = 1000
    shape: Literal["flat", "round", "steep"] = "flat"
    tags: list[str] = Field(default_factory=list)
    rejects_above: float = 9
    fails_below: float = -9

    @model_validator(mode="after")
    def _is_allowed(self):
        if self.a > self.rejects_above:
            raise ValueError("a is too large")
        return self

    def simulate(self, context):
        if self.a < self.fails_below:
            raise RuntimeError("a is too small")
        truth = {"mean": 0.0, "other": 0.0, "each": np.arange(4.0), "lags": np.zeros(2)}
        return Sample(Told(context.rng.normal(size=4), self.b, self.n, self.shape), truth)


class Elsewhere(Scenario[Told]):
    name = "elsewhere"
    estimands = ("mean",)
    a: float = 0.5

    def simulate(self, context):
        return Sample(Told(context.rng.normal(size=4), 0.9, 1000, "flat"), {"mean": 0.0})


def is_weak(data):
    return 0.2 < data.b < 0.4 and data.n < 300


class Weak(Estimator[Told]):
    name = "weak"
    estimands = ("mean",)
    how: Literal["not", "bias", "noise", "limits", "open", "raise", "always", "bare", "steep"] = "noise"

    def estimate(self, data, context):
        z, there = data.z[0], is_weak(data)
        match self.how:
            case "bias":
                return Estimate("mean", z - 3 * there, se=1)
            case "noise":
                return Estimate("mean", z * (1 + 4 * there), se=1)
            case "limits":
                return Estimate("mean", z, lower=z - 1.96 + 3 * there, upper=z + 1.96 + 3 * there)
            case "open":
                return Estimate("mean", z, lower=z - 1.645 + 2 * there, upper=np.inf)
            case "bare":
                return Estimate("mean", z * (1 + 4 * there))
            case "steep":
                return Estimate("mean", z * (1 + 4 * (data.shape == "steep" and data.b > 0.7)), se=1)
            case "always":
                raise ZeroDivisionError("no luck")
            case "raise" if there and z > 0:
                raise ZeroDivisionError("no luck")
        return Estimate("mean", z, se=1)


class Many(Estimator[Told]):
    """Sound for `mean` and the first lag, and weak for the rest: `other` at a high b."""

    name = "many"
    estimands = ("mean", "other", "each", "lags")

    def estimate(self, data, context):
        z, factor = data.z, 1 + 4 * is_weak(data)
        return [
            Estimate("mean", z[0], se=1),
            Estimate("other", z[1] * (1 + 4 * (data.b > 0.8)), se=1),
            Estimate("each", np.arange(4) + z * factor, se=np.ones(4)),
            Estimate("lags", z[:2] * [1, factor], se=np.ones(2)),
        ]
