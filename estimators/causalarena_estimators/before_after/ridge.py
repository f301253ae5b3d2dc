import numpy as np

from causalarena_estimators.before_after.features import orthonormal

PENALTIES = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 1e9])
"""For each person in the fit."""


def ridge(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predictions at `at`, and leave-one-out residuals, with the penalty that makes those least.

    The features should be standardised. The intercept is free.
    """
    centre, mean = x.mean(axis=0), y.mean()
    x, y = x - centre, y - mean
    rotation, squares = orthonormal(x)
    basis = rotation.T @ x.T
    shrinkage = squares / (squares + len(y) * PENALTIES[:, None])
    coefficients = shrinkage * (basis @ y)
    left_out = (y - coefficients @ basis) / (1 - 1 / len(y) - shrinkage @ basis**2)
    best = np.einsum("ij,ij->i", left_out, left_out).argmin()
    slopes = rotation @ coefficients[best]
    return mean - centre @ slopes + at @ slopes, left_out[best]
