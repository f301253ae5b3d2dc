"""Two latent coordinates that drift without noise, an outcome of their sum, and noisy measurements of each."""

from dataclasses import dataclass

import numpy as np

POST, END = 2, 7
"""Measurements are taken at times 0 and POST, and the outcome at END."""
OUTCOME_SD = 0.05


@dataclass(frozen=True)
class Process:
    dynamics: str
    rho: tuple[float, float]
    confounding: float
    """The weight of a hidden normal variable, both in Z2 and in the log odds of treatment."""

    def start(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Each person's state at time 0, and their probability of treatment."""
        state = rng.standard_normal((n, 2))
        hidden = self.confounding * rng.standard_normal(n)
        state[:, 1] += hidden
        return state, _expit(hidden)

    def advance(self, state: np.ndarray, steps: int) -> np.ndarray:
        for _ in range(steps):
            state = 1.01 * state if self.dynamics == "linear" else 0.85 * state + 0.25 * np.tanh(state)
        return state

    def measure(self, rng: np.random.Generator, state: np.ndarray) -> np.ndarray:
        rho = np.array(self.rho)
        return rho * state + np.sqrt(1 - rho**2) * rng.standard_normal(state.shape)


@dataclass(frozen=True)
class Treatment:
    bump: float
    reset: bool = False
    """Whether the treated path of Z1 starts from 0 rather than from the person's own baseline."""

    def apply(self, z1: np.ndarray) -> np.ndarray:
        return self.bump + (np.zeros_like(z1) if self.reset else z1)


def mean_outcome(state: np.ndarray) -> np.ndarray:
    total = state[..., 0] + state[..., 1]
    return 1 + total + total**2 / 2


def population_att(process: Process, treatment: Treatment) -> float:
    """By quadrature: the coordinates are independent, and treatment selects on Z2 alone."""
    z = np.linspace(-9, 9, 361)
    normal = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    untreated = process.advance(z, END)
    treated = process.advance(treatment.apply(process.advance(z, POST)), END - POST)

    hidden = process.confounding * z[::6]
    selected = normal[::6] * _expit(hidden)
    z2 = np.average(process.advance(hidden[:, None] + z, END) @ normal, weights=selected)
    return float((treated - untreated) @ normal * (1 + z2) + (treated**2 - untreated**2) @ normal / 2)


def _expit(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))
