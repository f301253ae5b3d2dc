"""Regressions on groups of terms, each with a ridge penalty that is estimated as the fit proceeds."""

from collections.abc import Callable

import numpy as np

FIRST_PENALTY, PENALTIES, UNPENALISED = 10.0, (0.1, 1e4), 1e-6
LONGEST_MOVE = 2.0
MIN_STEPS, MAX_STEPS, SETTLED = 4, 50, 0.5

Moments = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the linear predictor to each row's mean and variance."""


class Design:
    def __init__(self, groups: list[list[np.ndarray]]) -> None:
        self.terms = np.array([term for group in groups for term in group])
        self.sizes = np.array([len(group) for group in groups])
        self._single = self.terms.astype(np.float32)

    def information(self, weights: np.ndarray) -> np.ndarray:
        """In single precision, for speed. It only sizes steps, and a heavier diagonal covers the rounding."""
        scaled = self._single * np.sqrt(weights, dtype=np.float32)
        return (scaled @ scaled.T) * (1 + 1e-5 * np.eye(len(scaled)))


class Ridge:
    """A generalised linear model with its canonical link. The first group, which spans 1, has no penalty."""

    def __init__(self, design: Design, level: float) -> None:
        self._design, self._firsts = design, design.sizes.cumsum() - design.sizes
        self._coefficients = np.where(np.arange(len(design.terms)) < design.sizes[0], level, 0.0)
        self._penalties = np.append(UNPENALISED, np.full(len(design.sizes) - 1, FIRST_PENALTY))
        self._steps = 0
        self.predictor = np.full(design.terms.shape[1], level)

    def fit(self, outcome: np.ndarray, moments: Moments) -> None:
        """Go on from the last fit until a step gains next to nothing."""
        for _ in range(MAX_STEPS):
            mean, variance = moments(self.predictor)
            if self._step(outcome - mean, variance) < SETTLED and self._steps >= MIN_STEPS:
                break

    def _step(self, residual: np.ndarray, variance: np.ndarray) -> float:
        """One Newton step and MacKay's update of the penalties. Returns the step's squared length in SEs."""
        design, penalty = self._design, self._penalties.repeat(self._design.sizes)
        inverse = np.linalg.inv(design.information(variance) + np.diag(penalty))
        gradient = design.terms @ residual - penalty * self._coefficients
        step = inverse @ gradient
        move = step @ design.terms
        share = LONGEST_MOVE / max(LONGEST_MOVE, np.abs(move).max())
        self._coefficients += share * step
        self.predictor += share * move
        if self._steps:
            freedom = np.add.reduceat(1 - penalty * inverse.diagonal(), self._firsts)
            squares = np.add.reduceat(self._coefficients**2, self._firsts)
            self._penalties[1:] = (freedom / (squares + 1e-30))[1:].clip(*PENALTIES)
        self._steps += 1
        return step @ gradient
