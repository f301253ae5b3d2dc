"""The smooth part of a regression: groups of features with a normal prior each, and the draw of its variance."""

import numpy as np
from scipy.linalg import lapack

from causalarena_estimators.point.adaptive.selection import draw

MAX_DIRECTIONS = 150
VARIANCES = np.exp(np.linspace(np.log(1e-9), np.log(100), 80))
"""The variances that a group may have, as shares of the outcome's or on the scale of the log odds."""
FREQUENCIES = 8
WIDTH = 2.0
"""The kernel falls to a half at this multiple of the mean squared distance between two units."""


class Linear:
    """The covariates, each scaled by its `relevance`, or if they are many the principal components of those."""

    def __init__(self, z: np.ndarray, relevance: np.ndarray) -> None:
        self.axes = np.diag(relevance / np.linalg.norm(relevance))
        if len(z) > MAX_DIRECTIONS:
            scaled = self.axes @ z
            self.axes = np.linalg.eigh(scaled @ scaled.T)[1][:, -MAX_DIRECTIONS:].T @ self.axes

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.axes @ z


class Kernel:
    """Features whose normal prior approximates a Gaussian process, by Nystrom's method. Their variances add up to 1.

    The kernel is 1 / (1 + d^2), where d is the distance between two units after `metric` has stretched the covariates.
    """

    def __init__(self, z: np.ndarray, metric: np.ndarray, count: int, rng: np.random.Generator) -> None:
        stretched = metric @ z.clip(-3, 3)
        scale = np.sqrt(2 * WIDTH * stretched.var(axis=1).sum()) or 1
        self._metric, stretched = metric / scale, stretched / scale
        self._landmarks = stretched[:, rng.choice(z.shape[1], min(count, z.shape[1]), replace=False)].T
        eigenvalues, axes = np.linalg.eigh(self._similarity(self._landmarks.T))
        kept = eigenvalues > 1e-7 * eigenvalues[-1]
        self._mixing = (axes[:, kept] / np.sqrt(eigenvalues[kept])).T
        self.size = len(self._mixing)
        features = self._mixing @ self._similarity(stretched)
        scale = np.sqrt(features.var(axis=1).sum()) or 1
        self._mixing, self._centre = self._mixing / scale, features.mean(axis=1, keepdims=True) / scale

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self._mixing @ self._similarity(self._metric @ z.clip(-3, 3)) - self._centre

    def _similarity(self, stretched: np.ndarray) -> np.ndarray:
        squares = -2 * self._landmarks @ stretched
        squares += np.sum(stretched**2, axis=0)
        squares += 1 + np.sum(self._landmarks**2, axis=1, keepdims=True)
        return np.reciprocal(squares, out=squares)

    def gradients(self, z: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return the slope of the fitted function along each covariate, at each unit."""
        stretched = self._metric @ z.clip(-3, 3)
        pulls = 2 * (coefficients @ self._mixing)[:, None] * self._similarity(stretched) ** 2
        return self._metric.T @ (self._landmarks.T @ pulls - stretched * pulls.sum(axis=0))


class Waves:
    """Cosines of the covariates' ranks: single ones for the curve of one covariate, or products of two for a pair.

    A wave's prior SD is its covariate's `relevance` over its frequency, and the `count` with the largest are kept.
    """

    def __init__(self, z: np.ndarray, relevance: np.ndarray, count: int, pairs: bool) -> None:
        self._grids = [_ranks(values) for values in z]
        waves = [
            (j, k) for j, (values, _) in enumerate(self._grids) for k in range(1, min(len(values), FREQUENCIES + 1))
        ]
        covariate, frequency = np.array(waves).T
        sds = relevance[covariate] / frequency
        if pairs:
            best = np.argsort(-sds, kind="stable")[: count + FREQUENCIES]
            members = best[np.array(np.triu_indices(len(best), 1))]
            members = members[:, covariate[members[0]] != covariate[members[1]]]
        else:
            members = np.flatnonzero([len(self._grids[j][0]) > 2 for j in covariate])[None]
        members = members[:, np.argsort(-sds[members].prod(axis=0), kind="stable")[:count]]
        self._covariates, self._frequencies = covariate[members], frequency[members]
        self._sds = sds[members].prod(axis=0) / (np.linalg.norm(sds[members].prod(axis=0)) or 1)
        self.size = len(self._sds)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        used, position = np.unique(self._covariates, return_inverse=True)
        angles = np.array([np.pi * np.interp(z[j], *self._grids[j]) for j in used], np.float32).reshape(-1, z.shape[1])
        waves = np.cos(angles[position] * self._frequencies[..., None].astype(np.float32))
        return waves.prod(axis=0) * (self._sds * 2 ** (len(waves) / 2))[:, None]

    def variances(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the variance of the fitted waves in which each covariate takes part."""
        parts = np.tile((coefficients * self._sds) ** 2, len(self._covariates))
        return np.bincount(self._covariates.ravel(), parts, len(self._grids))


def _ranks(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return some values of a covariate, and the share of units below each, counting ties as half."""
    ordered = np.sort(z)
    values = np.unique(ordered[np.linspace(0, len(z) - 1, 33).astype(int)])
    return values, (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / (2 * len(z))


def metric_of(products: np.ndarray) -> np.ndarray:
    """Return the metric that stretches the directions in which a function varies, from its gradients' products."""
    eigenvalues, axes = np.linalg.eigh(products)
    return (axes * np.maximum(eigenvalues, 1e-12 * eigenvalues[-1] + 1e-300) ** 0.25).T[-MAX_DIRECTIONS:]


def inverse(precision: np.ndarray) -> np.ndarray:
    """Invert a positive definite matrix. Its diagonal is raised by a rounding error, so that it surely is one."""
    factor, failed = lapack.dpotrf(precision + np.diag(1e-12 * precision.diagonal()), lower=True)
    if failed:
        raise np.linalg.LinAlgError("the regression's equations cannot be solved")
    lower = lapack.dpotri(factor, lower=True)[0]
    return lower + np.tril(lower, -1).T


def draw_variance(
    covariance: np.ndarray, score: np.ndarray, group: slice, variance: float, scale: float, rng: np.random.Generator
) -> float:
    """Draw a group's prior variance with all coefficients integrated out, and update their `covariance` to match.

    `score` holds the products of the features with the outcome. The prior of the SD is flat near 0 in its square root,
    and falls off beyond `scale`.
    """
    if group.start == group.stop:
        return variance
    shares, axes = np.linalg.eigh(covariance[group, group])
    shares = np.maximum(shares, 1e-14 * variance)
    information = np.maximum(1 / shares - 1 / variance, 0)
    pull = axes.T @ (covariance[group] @ score) / shares
    inflation = 1 + VARIANCES[:, None] * information
    log_likelihood = (VARIANCES[:, None] * pull**2 / inflation - np.log(inflation)).sum(axis=1) / 2
    drawn = VARIANCES[draw(log_likelihood + np.log(VARIANCES) / 4 - np.log1p(VARIANCES / scale**2), rng)]
    links = covariance[:, group] @ axes / shares
    covariance += links * (1 / (information + 1 / drawn) - shares) @ links.T
    return drawn
