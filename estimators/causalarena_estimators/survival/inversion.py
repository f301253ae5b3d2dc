"""Estimates and confidence intervals from the blips that the G-test does not reject."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from causalarena_estimators.survival.likelihood import CannotEstimate
from causalarena_estimators.survival.score_test import ScoreTest

INTERCEPT_RANGE, INTERCEPT_STEP = 1.5, 0.005
SLOPE_RANGE, SLOPE_STEP = 1.28, 0.02
WIDENINGS = (1, 2, 4)
EVENTS_FOR_FULL_STEPS = 2500
NEAR = 6.0
"""A slope whose statistic is within this of mattering has its neighbours examined."""

EMPTY = "the confidence set is empty: the G-test rejects every psi, so the blip or the exposure model is wrong"


@dataclass(frozen=True)
class Blip:
    intercept: float
    lower: float
    upper: float
    statistic: float
    slope: float = 0.0


def invert_constant(test: ScoreTest, level: float) -> Blip:
    """The whole line is searched, so the only edge is at infinity."""
    breaks, statistic = test.everywhere()
    accepted, best = np.flatnonzero(statistic < critical_value(level)), statistic.argmin()
    if not len(accepted):
        raise CannotEstimate(EMPTY)
    if best in (0, len(statistic) - 1):
        raise CannotEstimate("the G-test is smallest as psi goes to infinity; there are too few events to estimate it")
    return Blip(breaks[best : best + 2].mean(), breaks[accepted[0]], breaks[accepted[-1] + 1], statistic[best])


def invert_linear(test: ScoreTest, level: float, events: int) -> Blip:
    """The minimiser, with the profile interval of the intercept. The search widens while the set meets its edge."""
    # The set shrinks as events accrue, and the steps must stay small beside it.
    halvings = max(0, int(np.ceil(np.log2(events / EVENTS_FOR_FULL_STEPS) / 2)))
    step, slope_step = INTERCEPT_STEP / 2**halvings, SLOPE_STEP / 2**halvings
    for widening in WIDENINGS:
        reach, slope_reach = round(widening * INTERCEPT_RANGE / step), round(widening * SLOPE_RANGE / slope_step)
        intercepts = step * np.arange(-reach, reach + 1)
        slopes, statistic = _profile(test, intercepts, slope_reach, slope_step, critical_value(level))
        accepted = statistic < critical_value(level)
        at_slope_edge = accepted[[0, -1]].any()
        if accepted.any() and not at_slope_edge and not accepted[:, [0, -1]].any():
            break
    if not accepted.any():
        raise CannotEstimate(EMPTY)
    i, j = np.unravel_index(statistic.argmin(), statistic.shape)
    if i in (0, len(slopes) - 1) or j in (0, len(intercepts) - 1):
        raise CannotEstimate("the estimate is on the edge of the widest search; there are too few events for two terms")
    inside = np.flatnonzero(accepted.any(axis=0))
    lower = -np.inf if at_slope_edge or inside[0] == 0 else intercepts[inside[0]] - step / 2
    upper = np.inf if at_slope_edge or inside[-1] == len(intercepts) - 1 else intercepts[inside[-1]] + step / 2
    return Blip(intercepts[j], lower, upper, statistic[i, j], slopes[i])


def _profile(
    test: ScoreTest, intercepts: np.ndarray, reach: int, step: float, critical: float
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes, and the statistic at each over all intercepts: coarse at first, then halving where it is low."""
    stride = reach // 4
    lines: dict[int, np.ndarray] = {}
    wanted = list(range(-reach, reach + 1, stride))
    while wanted:
        found = test.on_grid(step * np.array(wanted), intercepts[0], intercepts[1] - intercepts[0], len(intercepts))
        lines.update(zip(wanted, found, strict=True))
        places = np.array(sorted(lines))
        lowest = np.array([lines[place].min() for place in places])
        dips = (lowest < np.append(lowest[1:], -np.inf)) & (lowest < np.append(-np.inf, lowest[:-1]))
        near = lowest < max(critical, lowest.min()) + NEAR
        near |= dips & (lowest < 4 * max(critical + NEAR, lowest.min()))
        gaps = (near[:-1] | near[1:]) & (np.diff(places) > 1)
        wanted = ((places[:-1] + places[1:])[gaps] // 2).tolist()
    return step * places, np.array([lines[place] for place in places])


def critical_value(level: float) -> float:
    """Of chi-square with one degree of freedom."""
    return NormalDist().inv_cdf((1 + level) / 2) ** 2
