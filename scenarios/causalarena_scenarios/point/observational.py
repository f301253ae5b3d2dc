"""The scenario `observational`, with a parameter for each thing that makes a point treatment hard to analyse."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from causalarena_scenarios.numerics import expit
from causalarena_scenarios.point.population import (
    CONFOUNDED,
    NOT_LINEAR,
    NOT_LOGISTIC,
    Population,
    Units,
    correlated,
    evenly_spread,
)

Share = Annotated[float, Field(ge=0, le=1)]
MOST_RELEVANT = 10
CURVED_TERMS = 6
CURVES = (
    lambda a, b, knot: np.sin(2 * a + knot),
    lambda a, b, knot: np.tanh(a - knot) ** 2,
    lambda a, b, knot: 1.0 * (a > knot),
    lambda a, b, knot: np.abs(a - knot),
    lambda a, b, knot: np.tanh(a) * np.tanh(b),
    lambda a, b, knot: np.maximum(a, b + knot).clip(max=2),
    lambda a, b, knot: np.exp(-((a - knot) ** 2 + b**2) / 2),
)
"""The kinds of non-linear term, each of one or two covariates."""
SKEW = 0.7
"""Skewed noise is the exponential of a normal with this SD, which has a skewness of 2.9."""
CLUSTER_SHARE = 0.3


class Observational(Population):
    """An observational study with dials for overlap, non-linearity, heterogeneity, dimension, noise and clusters.

    The covariates are correlated, and are normal, binary or skewed. Three random functions of the first 10 set the
    log odds of treatment, the untreated outcome and the effect. Each mixes a linear part with waves, steps, kinks,
    bumps and products. The first is part of the other two, which is what confounds.
    """

    name = "observational"
    easy_case: ClassVar = {"n": 200, "d": 2, "overlap": 1, "nonlinearity": 0}

    n: Annotated[int, Field(ge=20, le=10_000_000)] = 1000
    """The number of units."""
    d: Annotated[int, Field(ge=1, le=1000)] = 10
    """The number of covariates, of which at most 10 matter."""
    overlap: Share = 0.75
    """From 1, a randomised trial, to 0: the log odds of treatment have an SD of 4 (1 - overlap)."""
    nonlinearity: Share = 0.5
    """The weight of the non-linear part of each function, from 0, all linear, to 1."""
    heterogeneity: Annotated[float, Field(ge=0, le=5)] = 0.5
    """The SD of the effect over units. The untreated mean outcome has an SD of 1."""
    effect: Annotated[float, Field(ge=-5, le=5)] = 1.0
    """The mean effect. For a binary outcome this and `heterogeneity` are in log odds."""
    outcome: Literal["continuous", "binary", "rare"] = "continuous"
    """A binary outcome has an untreated risk of about 30%, and a rare one of about 5%."""
    errors: Literal["normal", "skewed", "heavy-tailed", "unequal"] = "normal"
    """A continuous outcome's noise. Unequal noise is larger under treatment, and where treatment is likelier."""
    sigma: Annotated[float, Field(gt=0, le=1000)] = 1.0
    """The SD of a continuous outcome's noise."""
    treated_share: Annotated[float, Field(gt=0, lt=1)] = 0.4
    """The propensity of a unit whose log odds of treatment are average."""
    cluster_size: Annotated[int, Field(ge=1)] = 1
    """The units in a cluster. They share 30% of the variance of their covariates, noise and draw of treatment."""
    functions: Annotated[int, Field(ge=0)] = 0
    """Which random functions to use. They are the same in every replicate."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.cluster_size > (most := self.n // 10):
            raise ValueError(f"cluster_size is {self.cluster_size}, but n = {self.n} allows at most {most}, a tenth")
        if self.outcome != "continuous" and (self.errors, self.sigma) != ("normal", 1):
            raise ValueError(f"errors and sigma are for a continuous outcome, not a {self.outcome} one")
        return self

    def sizes(self) -> tuple[int, int, int]:
        return self.n, self.d, min(self.d, MOST_RELEVANT)

    def units(self, normals: np.ndarray) -> Units:
        x, relevant = _covariates(normals), self.sizes()[2]
        centres, weights = _weights(self.functions, relevant, self.nonlinearity)
        selection, baseline, modifier = weights @ (_terms(self.functions, x[:, :relevant]) - centres)
        propensity = expit(np.log(self.treated_share / (1 - self.treated_share)) + 4 * (1 - self.overlap) * selection)
        effect = self.effect + self.heterogeneity * modifier
        if self.outcome == "continuous":
            return Units(x, propensity, baseline, effect)
        log_odds = baseline + (-1.0 if self.outcome == "binary" else -3.4)
        return Units(x, propensity, expit(log_odds), expit(log_odds + effect) - expit(log_odds))

    def draw(self, rng: np.random.Generator, n: int, d: int) -> tuple[Units, np.ndarray, np.ndarray]:
        from scipy.special import ndtr, stdtrit

        cluster = np.arange(n) // self.cluster_size

        def normals(columns: int, common_columns: int) -> np.ndarray:
            own = rng.standard_normal((n, columns))
            if self.cluster_size == 1:
                return own
            common = rng.standard_normal((cluster[-1] + 1, common_columns))[cluster]
            return (1 - CLUSTER_SHARE) ** 0.5 * own + CLUSTER_SHARE**0.5 * common

        units = replace(self.units(normals(d, d)), cluster=cluster if self.cluster_size > 1 else None)
        treated, noise = ndtr(normals(1, 1)[:, 0]) < units.propensity, normals(2, 1).T
        if self.outcome != "continuous":
            return units, treated, 1.0 * (ndtr(noise) < units.means)
        if self.errors == "skewed":
            noise = (np.exp(SKEW * noise - SKEW**2 / 2) - 1) / np.expm1(SKEW**2) ** 0.5
        elif self.errors == "heavy-tailed":
            noise = stdtrit(3, ndtr(noise)) / 3**0.5
        elif self.errors == "unequal":
            noise = noise * [[0.7], [1.3]] * (0.3 + 1.5 * units.propensity)
        return units, treated, units.means + self.sigma * noise

    def violates(self) -> dict[str, str]:
        broken = dict(CONFOUNDED) if self.overlap < 1 else {}
        if self.nonlinearity or self.outcome != "continuous":
            broken |= NOT_LINEAR
        if self.nonlinearity and self.overlap < 1:
            broken |= NOT_LOGISTIC
        if self.overlap < 0.6:
            broken["overlap"] = "many units have a propensity near 0 or 1"
        return broken


def _covariates(normals: np.ndarray) -> np.ndarray:
    """Of every four covariates, the third is binary and the fourth skewed."""
    x = correlated(normals, 0.3)
    x[:, 2::4] = x[:, 2::4] > 0.3
    x[:, 3::4] = np.exp(x[:, 3::4] / 2)
    return x


def _terms(functions: int, x: np.ndarray) -> np.ndarray:
    """Return the covariates, and then the non-linear terms of the three functions, with a row for each."""
    rng, d = np.random.default_rng([functions, 0]), x.shape[1]
    standard = np.array(x.T)
    standard[2::4], standard[3::4] = 2 * standard[2::4] - 1, (standard[3::4] - 1.1) / 0.6
    chances = 1 / np.arange(1, d + 1)
    curves = []
    for _ in range(3 * CURVED_TERMS):
        first, second = rng.choice(d, 2, replace=d == 1, p=chances / chances.sum())
        curves.append(CURVES[rng.integers(len(CURVES))](standard[first], standard[second], rng.uniform(-0.9, 0.9)))
    return np.vstack([standard, curves])


@lru_cache(maxsize=256)
def _weights(functions: int, d: int, nonlinearity: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms' means, and their weights in the three functions, each of which has an SD of 1."""
    terms, rng = _terms(functions, _covariates(evenly_spread(d))), np.random.default_rng([functions, 1])
    covariance = np.cov(terms, bias=True)

    def scaled(weights: np.ndarray) -> np.ndarray:
        return weights / np.sqrt(np.sum(weights @ covariance * weights, axis=-1, keepdims=True))

    sizes = rng.choice([-1, 1], (3, len(terms))) * rng.uniform(0.5, 1.5, (3, len(terms)))
    linear, curved = np.zeros((2, 3, len(terms)))
    linear[:, :d] = sizes[:, :d] / np.arange(1, d + 1)
    curved[:, d:] = sizes[:, d:] * np.eye(3).repeat(CURVED_TERMS, axis=1) / np.sqrt(covariance.diagonal()[d:] + 0.01)
    selection, *own = scaled((1 - nonlinearity) ** 0.5 * scaled(linear) + nonlinearity**0.5 * scaled(curved))
    # A function's own part is turned so that it cannot cancel the part that it shares with selection.
    baseline, modifier = (part * (1 if part @ covariance @ selection >= 0 else -1) for part in own)
    weights = scaled(np.array([selection, baseline + 0.7 * selection, modifier + 0.4 * selection]))
    return terms.mean(axis=1, keepdims=True), weights
