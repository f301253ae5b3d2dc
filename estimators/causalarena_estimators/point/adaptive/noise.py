"""The noise of a regression: its variance for each unit, and its correlation within clusters."""

from dataclasses import dataclass, replace

import numpy as np

from causalarena_estimators.numerics import logistic, logit, standardised

SMALLEST_VARIANCE = 1e-5
"""Less noise than this share of the outcome's variance would let rounding error choose the terms."""
LARGEST_RATIO = 10.0
"""No unit's variance is taken to be further than this factor from the typical one."""


@dataclass(frozen=True)
class Noise:
    """A working model, with which any outcome is fitted by least squares. The sandwich SE does not rely on it.

    Args:
        response: The outcome or, if that is binary, its linear approximation on the scale of the log odds.
        weight: One over the SD of each unit's response.
        cluster: Each unit's cluster, in ascending order, or None.
        correlation: That of two units in one cluster.
    """

    response: np.ndarray
    weight: np.ndarray
    cluster: np.ndarray | None = None
    correlation: float = 0.0

    def __getitem__(self, rows: slice) -> "Noise":
        cluster = None if self.cluster is None else self.cluster[rows]
        return Noise(self.response[rows], self.weight[rows], cluster, self.correlation)

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """Return these rows of values, transformed so that the noise is independent with variance 1."""
        return self.decorrelate(values * self.weight)

    def decorrelate(self, weighted: np.ndarray, power: float = 0.5) -> np.ndarray:
        """Multiply by the inverse of the correlation matrix to this power."""
        if not self.correlation:
            return weighted
        sizes, rest = self.sums(np.ones(len(self.weight))), 1 - self.correlation
        removed = (1 - (rest / (rest + sizes * self.correlation)) ** power) / sizes
        shared = (self.sums(weighted) * removed).astype(weighted.dtype)
        return (weighted - np.repeat(shared, sizes.astype(int), axis=-1)) / float(rest**power)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Add up the last axis within each cluster."""
        if self.cluster is None:
            return values
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.cluster, prepend=-1)), axis=-1)


@dataclass(frozen=True)
class Outcome:
    """What a regression predicts. `values` are 0 and 1 if it is binary, and are otherwise standardised.

    `explanatory` has a row for each standardised variable on which the noise's variance may depend.
    """

    values: np.ndarray
    binary: bool
    explanatory: np.ndarray
    cluster: np.ndarray | None

    def __getitem__(self, rows: np.ndarray) -> "Outcome":
        cluster = None if self.cluster is None else self.cluster[rows]
        return Outcome(self.values[rows], self.binary, self.explanatory[:, rows], cluster)

    @property
    def level(self) -> float:
        """The linear predictor that is right on average."""
        return float(logit(self.values.mean())) if self.binary else 0.0

    def step(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Return the new linear predictor. Log odds move only as far as their linear approximation holds."""
        return new.clip(old - 2, old + 2) if self.binary else new

    def mean(self, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected outcome at this linear predictor, and its slope."""
        return logistic(predictor) if self.binary else (predictor, np.ones_like(predictor))

    def noise(self, predictor: np.ndarray, freedom: float) -> Noise:
        """Estimate the noise around a fit that has spent these degrees of freedom."""
        mean, slope = self.mean(predictor)
        residual = self.values - mean
        if self.binary:
            slope = np.maximum(slope, 1e-4)
            noise = Noise(predictor + residual / slope, np.sqrt(slope), self.cluster)
        else:
            shape = self._relative_variance(residual, predictor)
            size = np.sum(residual**2 / shape) / max(len(residual) - freedom, 1)
            noise = Noise(self.values, 1 / np.sqrt(max(size, SMALLEST_VARIANCE) * shape), self.cluster)
        if self.cluster is None:
            return noise
        standard = (noise.response - predictor) * noise.weight
        pairs = np.sum(noise.sums(np.ones(len(standard))) ** 2) - len(standard)
        products = np.sum(noise.sums(standard) ** 2) - standard @ standard
        return replace(noise, correlation=np.clip(products / (pairs * np.mean(standard**2) + 1e-300), 0, 0.95))

    def _relative_variance(self, residual: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        """Regress the log of the squared residual on each variable, and keep the clear slopes.

        A weight that followed the unit's own residual would pull a skewed outcome's mean towards its median.
        """
        n = len(residual)
        size = np.log(residual**2 + 0.1 * np.mean(residual**2) + SMALLEST_VARIANCE)
        size -= size.mean()
        fitted = standardised([predictor], n).clip(-3, 3)
        variables = [*self.explanatory, *fitted, *standardised(fitted**2, n)]
        rest = size.copy()
        for _ in range(6):
            slopes = np.array([variable @ rest for variable in variables]) / n
            best = np.abs(slopes).argmax()
            if n * slopes[best] ** 2 <= (2 * np.log(len(variables)) + 6) * rest.var():
                break
            rest -= slopes[best] * (variables[best] - variables[best].mean())
        return np.exp(1.3 * (size - rest)).clip(1 / LARGEST_RATIO, LARGEST_RATIO)
