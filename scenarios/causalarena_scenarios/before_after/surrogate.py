"""Training the surrogate on a panel of untreated trajectories."""

from dataclasses import dataclass

import numpy as np

from causalarena import Context
from causalarena_scenarios.before_after.learners import LEARNERS, Model
from causalarena_scenarios.before_after.process import END, OUTCOME_SD, Process, mean_outcome

TIMES = 10
SPANS = [(start, horizon) for horizon in range(1, END + 1) for start in range(TIMES - horizon)]
"""The training rows that one trajectory gives."""


@dataclass(frozen=True)
class Surrogate:
    model: Model
    diagnostics: dict[str, float]

    def predict(self, measurements: np.ndarray, horizon: int) -> np.ndarray:
        rows = np.column_stack([measurements, np.full(len(measurements), horizon)])
        return self.model.predict(rows).astype(float)


def train_surrogate(context: Context, process: Process, learner: str, n_train: int, n_holdout: int) -> Surrogate:
    """Held-out rows share trajectories with training rows, which flatters; the `_fresh` scores do not."""
    rng = context.rng
    rows, outcome = panel(rng, process, n_train)
    held_out = np.zeros(len(outcome), dtype=bool)
    held_out[rng.choice(len(outcome), n_holdout, replace=False)] = True
    model = LEARNERS[learner](rows.compress(~held_out, axis=0), outcome[~held_out], int(rng.integers(2**31)))

    diagnostics = {}
    fresh = panel(rng, process, -(-n_holdout // len(SPANS)))
    for suffix, (tested, actual) in (("", (rows[held_out], outcome[held_out])), ("_fresh", fresh)):
        error = model.predict(tested) - actual
        diagnostics[f"surrogate_mae{suffix}"] = np.abs(error).mean()
        diagnostics[f"surrogate_r2{suffix}"] = 1 - (error**2).mean() / actual.var()
    return Surrogate(model, diagnostics)


def panel(rng: np.random.Generator, process: Process, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (X1(t), X2(t), k), and their targets Y(t + k)."""
    path = [process.start(rng, n)[0]]
    for _ in range(TIMES - 1):
        path.append(process.advance(path[-1], 1))
    states = np.stack(path)
    measurements = process.measure(rng, states)
    outcomes = mean_outcome(states) + OUTCOME_SD * rng.standard_normal((TIMES, n))

    starts, horizons = np.array(SPANS).T
    rows = np.column_stack([measurements[starts].reshape(-1, 2), np.repeat(horizons, n)])
    return rows, outcomes[starts + horizons].ravel()
