"""The features that are always in a regression, beside its chosen terms."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from causalarena_estimators.numerics import logistic, logit
from causalarena_estimators.point.adaptive.smooth import Kernel, Linear, Waves, metric_of

BASELINE_SIZES, EFFECT_SIZES = (70, 50, 40), (40, 30, 0)
"""The most features of a surface's kernel, of its curves and of its pairs."""
EFFECT_SCALE = 0.3
"""The effect is expected to vary by this share of what the baseline does, or less."""
OWN_SHARE, EVIDENCE = 0.7, 5.0
"""The effect's own slopes set up to this share of its directions, and half as much at this log Bayes factor."""


class Units(NamedTuple):
    """Standardised covariates `z`, with a row for each covariate, and each unit's arm and log odds of treatment."""

    z: np.ndarray
    treated: np.ndarray
    log_odds: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Units":
        return Units(self.z[:, rows], self.treated[rows], self.log_odds[rows])

    def under(self, treated: bool) -> "Units":
        return self._replace(treated=np.full(len(self.treated), treated))


class Surface:
    """Four groups of features for one smooth function: the covariates, a kernel, curves in one and waves in pairs.

    `slopes` holds the expected products of the function's slopes along the covariates, with a trace of 1. Every group
    has most freedom where those are largest.
    """

    def __init__(self, z: np.ndarray, slopes: np.ndarray, sizes: tuple[int, int, int], rng: np.random.Generator):
        relevance = np.sqrt(slopes.diagonal() + 0.1 / len(z))  # The addition leaves every covariate a chance.
        self._linear, self._kernel = Linear(z, relevance), Kernel(z, metric_of(slopes), sizes[0], rng)
        self._waves = Waves(z, relevance, sizes[1], pairs=False), Waves(z, relevance, sizes[2], pairs=True)
        self.sizes = [len(self._linear.axes), self._kernel.size, *(waves.size for waves in self._waves)]

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.vstack([self._linear(z), self._kernel(z), *(waves(z) for waves in self._waves)])

    def slopes(self, z: np.ndarray, coefficients: np.ndarray, more: np.ndarray) -> np.ndarray:
        """Return the mean products of the fitted slopes, with `more` on the diagonal, scaled to a trace of 1."""
        linear, kernel, *of_waves = np.split(coefficients, np.cumsum(self.sizes[:-1]))
        gradients = self._kernel.gradients(z, kernel) + (linear @ self._linear.axes)[:, None]
        more = more + sum(waves.variances(own) for waves, own in zip(self._waves, of_waves, strict=True))
        products = gradients @ gradients.T / z.shape[1] + np.diag(more)
        return products / (np.trace(products) or 1)


@dataclass(frozen=True)
class Background:
    """Groups of features, each with one prior variance. The first group is not shrunk.

    The regression of the treatment has a constant and a surface. That of the outcome has a constant with treatment and
    the propensity, a surface for the baseline, one for the effect, and a curve in the propensity. Its last two
    groups are a trend of the effect in the propensity, and inverse propensities. They correct the average effects for
    what the rest misses, as the targeting step of TMLE does.
    """

    baseline: Surface
    effect: Surface | None
    share: float

    @classmethod
    def plain(cls, units: Units, arms: bool, rng: np.random.Generator) -> Self:
        """Return a background that treats all covariates alike."""
        z, alike = units.z, np.eye(len(units.z)) / len(units.z)
        effect = Surface(z, alike, EFFECT_SIZES, rng) if arms else None
        return cls(Surface(z, alike, BASELINE_SIZES, rng), effect, units.treated.mean())

    def __call__(self, units: Units) -> np.ndarray:
        ones, baseline = np.ones(len(units.treated)), self.baseline(units.z)
        if self.effect is None:
            return np.vstack([ones, baseline])
        a, e, share = units.treated, logistic(units.log_odds)[0], self.share
        # Centring treatment on the propensity keeps the effect's features from standing in for the baseline's.
        arm, excess, bounded = a - e, (e - share) / (share * (1 - share)), e.clip(share / 20, 1 - (1 - share) / 20)
        of_propensity = [(units.log_odds - logit(share)).clip(-4, 4), excess**2]
        targeting = [excess * arm, a * (share / bounded - 1) / 2, (1 - a) * ((1 - share) / (1 - bounded) - 1) / 2]
        return np.vstack([ones, a, excess, baseline, self.effect(units.z) * arm, of_propensity, targeting])

    @property
    def sizes(self) -> list[int]:
        if self.effect is None:
            return [1, *self.baseline.sizes]
        return [3, *self.baseline.sizes, *self.effect.sizes, 2, 1, 2]

    @property
    def groups(self) -> list[slice]:
        return [slice(end - size, end) for size, end in zip(self.sizes, accumulate(self.sizes), strict=True)]

    @property
    def scales(self) -> list[float]:
        """The prior SD of each group but the first is unlikely to be far above its scale."""
        return [1.0] * 4 + ([] if self.effect is None else [EFFECT_SCALE] * 7)

    def reshaped(
        self,
        z: np.ndarray,
        mean: np.ndarray,
        covariance: np.ndarray,
        prior: np.ndarray,
        of_terms: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        """Turn each surface to the directions in which its fit varies.

        The coefficients have this posterior `mean` and `covariance`, and `prior` variances. The two rows of `of_terms`
        hold the variance that the chosen terms owe to each covariate: those of the baseline, then those of the effect.
        """
        groups = self.groups
        slopes = self.baseline.slopes(z, mean[groups[1].start : groups[4].stop], of_terms[0])
        new = replace(self, baseline=Surface(z, slopes, BASELINE_SIZES, rng))
        if self.effect is None:
            return new
        # A surface that was turned to fit noise would find that noise again, so it turns only as far as the evidence
        # for a varying effect goes. That is the log Bayes factor, by Savage and Dickey's ratio.
        own = slice(groups[5].start, groups[8].stop)
        sds = np.sqrt(prior[own])
        left, shift = covariance[own, own] / np.outer(sds, sds), mean[own] / sds
        evidence = max(shift @ np.linalg.solve(left, shift) + np.linalg.slogdet(left)[1], 0) / 2
        share = OWN_SHARE * (1 if of_terms[1].any() else evidence**2 / (evidence**2 + EVIDENCE**2))
        slopes = share * self.effect.slopes(z, mean[own], of_terms[1]) + (1 - share) * slopes
        return replace(new, effect=Surface(z, slopes, EFFECT_SIZES, rng))
