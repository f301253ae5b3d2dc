"""The people on whom the effect is estimated, before anyone's outcome is hidden."""

from dataclasses import dataclass

import numpy as np

from causalarena import Context
from causalarena.problems import Group
from causalarena_scenarios.before_after.process import END, OUTCOME_SD, POST, Process, Treatment, mean_outcome
from causalarena_scenarios.before_after.surrogate import train_surrogate


@dataclass(frozen=True)
class Paths:
    treated: np.ndarray
    pre: np.ndarray
    post: np.ndarray
    outcome: np.ndarray
    effect: np.ndarray
    """Zero for the untreated."""


@dataclass(frozen=True)
class Cohort:
    treated: Group
    untreated: Group
    sample_att: float
    diagnostics: dict[str, float]


def draw_paths(rng: np.random.Generator, process: Process, treatment: Treatment, n: int) -> Paths:
    pre, propensity = process.start(rng, n)
    treated = rng.random(n) < propensity
    post = process.advance(pre, POST)
    untreated_outcome = mean_outcome(process.advance(post, END - POST))
    post[treated, 0] = treatment.apply(post[treated, 0])
    outcome = mean_outcome(process.advance(post, END - POST))
    return Paths(treated, pre, post, outcome + OUTCOME_SD * rng.standard_normal(n), outcome - untreated_outcome)


def draw_cohort(context: Context, process: Process, treatment: Treatment, n: int, training: tuple) -> Cohort:
    surrogate = context.shared(train_surrogate, process, *training)
    paths = draw_paths(context.rng, process, treatment, n)
    x_pre, x_post = process.measure(context.rng, paths.pre), process.measure(context.rng, paths.post)
    people = Group(x_pre, x_post, surrogate.predict(x_pre, END), surrogate.predict(x_post, END - POST), paths.outcome)
    sample_att = paths.effect[paths.treated].mean()
    return Cohort(people[paths.treated], people[~paths.treated], sample_att, surrogate.diagnostics)
