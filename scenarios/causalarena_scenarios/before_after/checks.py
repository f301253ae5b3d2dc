"""The assumption checks, as a scenario's diagnostics."""

import numpy as np

from causalarena import Context
from causalarena.problems import BeforeAfter, check_assumptions
from causalarena_scenarios.before_after.panel import SPANS, Panel
from causalarena_scenarios.before_after.process import Process


def assumption_figures(context: Context, data: BeforeAfter, training: np.ndarray | None = None) -> dict[str, float]:
    checks = check_assumptions(data, training, int(context.rng.integers(2**31)))
    return {f"{check.name}_{figure}": value for check in checks for figure, value in check.figures.items()}


def figures_against_training(context: Context, data: BeforeAfter, process: Process) -> dict[str, float]:
    """The reference is one training row from each of as many new trajectories as there are treated people."""
    n = len(data.treated)
    starts = context.rng.choice([start for start, _ in SPANS], n)
    return assumption_figures(context, data, Panel.draw(context.rng, process, n).measurements[starts, np.arange(n)])
