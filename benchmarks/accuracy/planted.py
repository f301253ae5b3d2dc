"""Estimators with a weakness planted in six parameters, whose true coverage in every cell is known in closed form."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, stdtr, stdtrit

from causalarena import Estimate, Estimator, Sample, Scenario

Z, LEVEL, WORST_COVERAGE = 1.959963984540054, 0.95, 0.65
NAMES = "abcdef"
Kind = Literal["pocket", "ridge", "corner", "box", "needle", "decoy", "sound"]


def severity(kind, x, centre):
    """From 0 to 1, at rows of the six parameters. `centre` places the weakness."""

    def bump(distance, sd):
        return np.exp(-0.5 * (distance / sd) ** 2)

    away = x - centre
    match kind:
        case "pocket":  # round, in three parameters
            return bump(np.linalg.norm(away[..., :3], axis=-1), 0.15)
        case "ridge":  # thin and diagonal in two, and fading along a third
            return bump((away[..., 0] - away[..., 1]) / 2**0.5, 0.012) * bump(away[..., 2], 0.2)
        case "corner":  # rising to a corner of four
            return np.prod(1 - np.abs(x[..., :4] - (centre[:4] > 0.5)), axis=-1) ** 0.8
        case "box":  # with sharp edges and no slope to follow, in three
            return (np.abs(away[..., :3]) < 0.1).all(axis=-1) * 1.0
        case "needle":  # at the low end of one parameter, within a band of another
            return np.exp(-x[..., 0] / 0.04) * bump(away[..., 1], 0.15)
        case "decoy":  # a small pocket in two, beside 40% of the space that is half as bad
            return np.maximum(bump(np.linalg.norm(away[..., :2], axis=-1), 0.05), 0.5 * (x[..., 3] > 0.6))
    return np.zeros(x.shape[:-1])


FAULTS = {
    "pocket": "bias",
    "ridge": "small SE",
    "corner": "bias",
    "box": "t limits",
    "needle": "wild",
    "decoy": "small SE",
}
"""`t limits` have heavy tails, and `wild` is a share of gross errors. Those two give limits and no SE."""
DF = 3
T = float(stdtrit(DF, 0.975))


def coverage_at(fault, size):
    match fault:
        case "bias":
            return ndtr(Z - size) - ndtr(-Z - size)
        case "t limits":
            return 2 * stdtr(DF, T / (1 + size)) - 1
        case "wild":
            return LEVEL * (1 - size)
    return 2 * ndtr(Z / (1 + size)) - 1


@cache
def full_size(fault):
    return brentq(lambda size: coverage_at(fault, size) - WORST_COVERAGE, 0, 5)


@cache
def centre_of(place):
    return np.random.default_rng([place, 19]).uniform(0.2, 0.8, len(NAMES))


def coverage(kind, x, place):
    fault = FAULTS.get(kind, "small SE")
    return coverage_at(fault, full_size(fault) * severity(kind, x, centre_of(place)))


@dataclass(frozen=True)
class Noise:
    x: np.ndarray
    normal: float
    heavy: float
    uniform: float


class Six(Scenario[Noise]):
    """Random errors, and the parameters themselves for the estimator to go wrong at."""

    name = "six"
    estimands = ("theta",)
    a: float = 0.5
    b: float = 0.5
    c: float = 0.5
    d: float = 0.5
    e: float = 0.5
    f: float = 0.5

    def simulate(self, context):
        rng, x = context.rng, np.array([self.a, self.b, self.c, self.d, self.e, self.f])
        return Sample(Noise(x, rng.normal(), rng.standard_t(DF), rng.random()), truth={"theta": 1.0})


class Planted(Estimator[Noise]):
    """Covers exactly 95%, apart from its weakness."""

    name = "planted"
    estimands = ("theta",)
    kind: Kind = "pocket"
    place: int = 0

    def estimate(self, data, context):
        fault = FAULTS.get(self.kind, "small SE")
        size = full_size(fault) * float(severity(self.kind, data.x, centre_of(self.place)))
        if fault == "t limits":
            value = 1 + data.heavy * (1 + size)
            return Estimate("theta", value, lower=value - T, upper=value + T)
        if fault == "wild":
            value = 1 + data.normal + 50 * (data.uniform < size)
            return Estimate("theta", value, lower=value - Z, upper=value + Z)
        return Estimate("theta", 1 + (data.normal + size if fault == "bias" else data.normal * (1 + size)), se=1)
