"""What a report shows of the survival estimators' insides."""

import numpy as np

from causalarena.exhibits import Histogram, Line
from causalarena.problems import Visits
from causalarena_estimators.survival.inversion import (
    INTERCEPT_RANGE,
    INTERCEPT_STEP,
    SLOPE_RANGE,
    SLOPE_STEP,
    critical_value,
)
from causalarena_estimators.survival.nuisance import exposure_model
from causalarena_estimators.survival.score_test import ScoreTest

POINTS = 600
HEIGHT = 4
"""A curve is shown up to this many times the critical value."""


def overlap(data: Visits, propensity: np.ndarray | None = None) -> Histogram:
    """`propensity` has one value for each row, and is by default that of the pooled logistic model."""
    chance = exposure_model(data).probability if propensity is None else propensity
    return Histogram(
        "Overlap",
        "The fitted probability of treatment in the rows where treatment is decided. Where only one group has rows, "
        "the data say nothing of the effect.",
        "probability of treatment",
        {"untreated": chance[data.is_decision & ~data.treatment], "treated": chance[data.is_decision & data.treatment]},
    )


def weight_spread(data: Visits, weights: np.ndarray) -> Histogram:
    return Histogram(
        "Weights",
        f"The stabilised weights run from {weights.min():.3g} to {weights.max():.3g}, with a mean of "
        f"{weights.mean():.3f}. A mean far from 1, or a long tail, points to poor overlap or a wrong model.",
        "weight",
        {"untreated": weights[~data.treatment], "treated": weights[data.treatment]},
        logarithmic=True,
    )


def constant_curve(test: ScoreTest, level: float) -> Line:
    breaks, statistic = test.everywhere()
    low = np.flatnonzero(statistic <= max(HEIGHT * critical_value(level), 2 * statistic.min()))
    first, last = breaks[[low[0], low[-1] + 1]].clip(breaks[1], breaks[-2])
    psi = np.linspace(first, last, POINTS)
    return _curve("psi", psi, statistic[np.searchsorted(breaks, psi, side="right") - 1], level)


def profile_curve(test: ScoreTest, level: float) -> Line:
    """The least statistic over the slopes of the first search, at each of its intercepts."""
    slopes = np.arange(-SLOPE_RANGE, SLOPE_RANGE + SLOPE_STEP / 2, SLOPE_STEP)
    psi = np.arange(-INTERCEPT_RANGE, INTERCEPT_RANGE + INTERCEPT_STEP / 2, INTERCEPT_STEP)
    least = test.on_grid(slopes, psi[0], INTERCEPT_STEP, len(psi)).min(axis=0)
    low = np.flatnonzero(least <= max(HEIGHT * critical_value(level), 2 * least.min()))
    shown = slice(max(low[0] - 1, 0), low[-1] + 2)
    return _curve("average psi, at the best slope", psi[shown], least[shown], level)


def _curve(name: str, psi: np.ndarray, statistic: np.ndarray, level: float) -> Line:
    caption = (
        "The evidence against each value. The estimate is at the lowest point, and the "
        f"{level * 100:g}% interval spans the values under the rule. A ragged or flat floor means few events."
    )
    return Line("G-test", caption, name, psi, "test statistic", statistic, critical_value(level))
