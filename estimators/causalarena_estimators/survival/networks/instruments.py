"""The instruments of `ge-basis`: the residual of treatment times each term of a basis."""

import numpy as np

from causalarena_estimators.survival.networks.loss import FIELDS
from causalarena_estimators.survival.networks.panel import Fields
from causalarena_estimators.survival.terms import crossed

RANK = 1e-6


def with_instruments(table: np.ndarray, probability: np.ndarray, covariates: list[int]) -> np.ndarray:
    """The table, followed at each visit by orthonormal instruments that are orthogonal to the basis.

    The basis is 1, the inputs, and the products of those at the positions `covariates`.
    """
    row = Fields(*table[:, :FIELDS].swapaxes(0, 1))
    pairs = crossed(covariates)
    instruments = np.zeros((len(table), 1 + table.shape[1] - FIELDS + len(pairs), table.shape[2]), dtype=table.dtype)
    for visit, at_risk in enumerate(row.at_risk > 0):
        inputs = table[visit, FIELDS:][:, at_risk].astype(float)
        basis = _orthonormal(np.array([np.ones(at_risk.sum()), *inputs, *(inputs[i] * inputs[j] for i, j in pairs)]))
        scores = basis * (row.contrast[visit] - probability[visit])[at_risk]
        found = _orthonormal(scores - scores @ basis.T @ basis, largest=1)
        instruments[visit, : len(found)][:, at_risk] = found
    return np.concatenate([table, instruments], axis=1)


def _orthonormal(terms: np.ndarray, largest: float | None = None) -> np.ndarray:
    """Give the `largest` possible singular value where the terms could be nothing but rounding error."""
    _, sizes, axes = np.linalg.svd(terms, full_matrices=False)
    return axes[sizes > RANK * (largest or sizes[0])]
