"""The features that are always in a regression, beside its chosen terms."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from causalarena_estimators.numerics import logistic, logit
from causalarena_estimators.point.adaptive.smooth import Kernel, Linear, metric_of

LANDMARKS, EFFECT_LANDMARKS = 100, 60
BLEND = 0.3
EFFECT_SCALE = 0.3
TARGET_SCALE = 0.3
EVIDENCE = 5.0


class Units(NamedTuple):
    """Standardised covariates `z`, with a row for each covariate, and each unit's arm and log odds of treatment."""

    z: np.ndarray
    treated: np.ndarray
    log_odds: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Units":
        return Units(self.z[:, rows], self.treated[rows], self.log_odds[rows])

    def under(self, treated: bool) -> "Units":
        return self._replace(treated=np.full(len(self.treated), treated))


@dataclass(frozen=True)
class Background:
    """Groups of features, each with one prior variance. The first group is not shrunk.

    The regression of the treatment has three groups: a constant, the covariates and a kernel. That of the outcome adds
    treatment and the propensity to the first, and has three more: the covariates and a kernel as modifiers of the
    effect, and functions of the propensity that correct the average effects for what the rest misses.
    """

    linear: Linear
    kernel: Kernel
    effect_kernel: Kernel | None
    share: float

    @classmethod
    def plain(cls, units: Units, arms: bool, rng: np.random.Generator) -> Self:
        """Return a background whose kernels treat all covariates alike."""
        metric = np.eye(len(units.z))
        effect_kernel = Kernel(units.z, metric, EFFECT_LANDMARKS, rng) if arms else None
        return cls(Linear(units.z), Kernel(units.z, metric, LANDMARKS, rng), effect_kernel, units.treated.mean())

    def __call__(self, units: Units) -> np.ndarray:
        ones, linear, curved = np.ones(len(units.treated)), self.linear(units.z), self.kernel(units.z)
        if self.effect_kernel is None:
            return np.vstack([ones, linear, curved])
        a, e, share = units.treated, logistic(units.log_odds)[0], self.share
        # Centring treatment on the propensity keeps the effect's features from standing in for the baseline's.
        arm, excess, bounded = a - e, 4 * (e - share), e.clip(0.02, 0.98)
        corrections = [
            (units.log_odds - logit(share)).clip(-4, 4),
            excess**2,
            excess * arm,
            a * (share / bounded - 1) / 2,
            (1 - a) * ((1 - share) / (1 - bounded) - 1) / 2,
        ]
        return np.vstack([ones, a, e - share, linear, curved, linear * arm, self.effect_kernel(units.z) * arm, corrections])

    @property
    def sizes(self) -> list[int]:
        baseline = [len(self.linear.axes), self.kernel.size]
        return [1, *baseline] if self.effect_kernel is None else [3, *baseline, baseline[0], self.effect_kernel.size, 5]

    @property
    def groups(self) -> list[slice]:
        return [slice(end - size, end) for size, end in zip(self.sizes, accumulate(self.sizes), strict=True)]

    @property
    def scales(self) -> list[float]:
        """The prior SD of each group but the first is unlikely to be far above its scale."""
        return [1, 1] if self.effect_kernel is None else [1, 1, EFFECT_SCALE, EFFECT_SCALE, TARGET_SCALE]

    def reshaped(
        self, units: Units, mean: np.ndarray, covariance: np.ndarray, prior: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """Turn each kernel to the directions in which its part of the fit varies, given the coefficients' posterior."""
        z, groups = units.z, self.groups

        def directions(kernel: Kernel, linear: slice, curved: slice) -> np.ndarray:
            gradients = kernel.gradients(z, mean[curved]) + (mean[linear] @ self.linear.axes)[:, None]
            products = gradients @ gradients.T
            return products / (np.trace(products) or 1)

        baseline = directions(self.kernel, *groups[1:3])
        new = replace(self, kernel=Kernel(z, metric_of(baseline), LANDMARKS, rng))
        if self.effect_kernel is None:
            return new
        # A kernel that was turned to fit noise would find that noise again, so it turns only as far as the evidence for
        # a varying effect goes. That is the log Bayes factor, by Savage and Dickey's ratio.
        both = slice(groups[3].start, groups[4].stop)
        sds = np.sqrt(prior[both])
        left, shift = covariance[both, both] / np.outer(sds, sds), mean[both] / sds
        evidence = max(shift @ np.linalg.solve(left, shift) + np.linalg.slogdet(left)[1], 0) / 2
        own = (1 - BLEND) * evidence**2 / (evidence**2 + EVIDENCE**2)
        effect = own * directions(self.effect_kernel, *groups[3:5]) + (1 - own) * baseline
        return replace(new, effect_kernel=Kernel(z, metric_of(effect), EFFECT_LANDMARKS, rng))
