"""Training the surrogate on a panel of untreated trajectories."""

from dataclasses import dataclass

import numpy as np

from causalarena import Context
from causalarena_scenarios.before_after.learners import LEARNERS, Model
from causalarena_scenarios.before_after.panel import SPANS, Panel
from causalarena_scenarios.before_after.process import Process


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
    panel = Panel.draw(rng, process, n_train)
    held_out = np.zeros(panel.shape, dtype=bool)
    held_out.flat[rng.choice(held_out.size, n_holdout, replace=False)] = True
    model = LEARNERS[learner](panel, ~held_out, int(rng.integers(2**31)))

    diagnostics = {}
    fresh = Panel.draw(rng, process, -(-n_holdout // len(SPANS)))
    for suffix, (tested, actual) in (("", panel.rows(held_out)), ("_fresh", fresh.rows(np.ones(fresh.shape, bool)))):
        error = model.predict(tested) - actual
        diagnostics[f"surrogate_mae{suffix}"] = np.abs(error).mean()
        diagnostics[f"surrogate_r2{suffix}"] = 1 - (error**2).mean() / actual.var()
    return Surrogate(model, diagnostics)
