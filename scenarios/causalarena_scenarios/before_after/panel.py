"""Untreated trajectories, and the training rows that they give."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalarena_scenarios.before_after.process import END, Process

TIMES = 10
SPANS = [(start, horizon) for horizon in range(1, END + 1) for start in range(TIMES - horizon)]
"""The rows that one trajectory gives: the measurements at `start`, and the outcome `horizon` steps later."""


@dataclass(frozen=True)
class Panel:
    measurements: np.ndarray
    """Times by people by features."""
    outcomes: np.ndarray
    """Times by people."""

    @classmethod
    def draw(cls, rng: np.random.Generator, process: Process, n: int) -> Self:
        path = [process.start(rng, n)[0]]
        for _ in range(TIMES - 1):
            path.append(process.advance(path[-1], 1))
        states = np.stack(path)
        return cls(process.measure(rng, states), process.mean_outcome(states) + process.noise(rng, (TIMES, n)))

    @property
    def shape(self) -> tuple[int, int]:
        """That of a mask of rows: spans by people."""
        return len(SPANS), self.outcomes.shape[1]

    def rows(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows (X1(t), X2(t), k) in a mask, and their targets Y(t + k)."""
        n = self.shape[1]
        span, person = np.divmod(np.flatnonzero(chosen), n)
        start, horizon = np.array(SPANS).take(span, axis=0).T
        measured = self.measurements.reshape(TIMES * n, -1).take(start * n + person, axis=0)
        return np.column_stack([measured, horizon]), self.outcomes.take((start + horizon) * n + person)
