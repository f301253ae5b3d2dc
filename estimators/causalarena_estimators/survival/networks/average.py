"""The average of psi over the rows: a correction of the network's own average, and an interval, without refits.

A network is shrunk and stops after a fixed number of steps, so its average has no known distribution. Here it supplies
only the differences between rows. Their common level solves one estimating equation,

    sum over rows of  r (A - p) (Y - m) = 0,

where Y is the share of the horizon that a person's untreated lifetime falls short of, times the weight of their event,
and m is its regression on the history. The instrument r is a function of the history too. It is chosen so that the
equation responds to the average of psi, and as little as it can to an error in psi that is linear in time and the
inputs. The interval holds the levels at which the sum is within its SE times the normal quantile.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from causalarena import Estimate
from causalarena_estimators.numerics import CannotEstimate, spline, standardised, whitened
from causalarena_estimators.survival.networks.panel import Fields, Panel
from causalarena_estimators.survival.rows import Histories, independent_units, total_by
from causalarena_estimators.survival.sandwich import sandwich_se

ERROR_SD = 0.2
"""The likely SD over rows of the network's error in psi. The slopes of time and of the inputs share it equally."""
FOLDS = 10
STEP, REACH = 0.15, 3.0
"""The level is searched in such steps, and up to this far from where the search starts."""


class LevelEquation:
    """The estimating equation for a shift that is added to psi in every row."""

    def __init__(self, panel: Panel, row: Fields, psi: np.ndarray, inputs: Sequence[np.ndarray]) -> None:
        """The contrast of `row` must be the residual of treatment."""
        data = panel.data
        self._panel, self._row, self._histories = panel, row, Histories(data.is_first)
        self._treated_time = row.treated_time * np.exp(psi)
        self._treated_rest = self._histories.from_here(self._treated_time)
        covariates = panel.inputs()
        history = [*spline(data.start), *panel.design_inputs(), *covariates, *(x * row.remaining for x in covariates)]
        self._history = np.vstack([np.ones(len(data)), whitened(history, len(data))])
        terms = np.vstack([np.ones(len(data)), standardised([data.start, *inputs], len(data))])
        self._contrast, self._slope_variance = self._instrument(terms)

    def z(self, shift: float) -> float:
        """Return the sum over its SE. It rises with the shift."""
        parts = self._contrast * self._outcome(shift)[0]
        variance = sandwich_se(self._panel.data, parts) ** 2 + self._slope_variance
        return parts.sum() / np.sqrt(max(variance, 1e-20))

    def _outcome(self, shift: float) -> tuple[np.ndarray, np.ndarray]:
        """Return Y - m at each row, and the derivative of Y in the untreated lifetime."""
        row, panel = self._row, self._panel
        lifetime = np.exp(shift) * self._treated_rest + row.untreated_rest
        speed = np.full(panel.shape[0], np.inf)
        np.minimum.at(speed, panel.cells[0], (lifetime + row.unobserved) / row.remaining)
        horizon = speed[panel.cells[0]] * row.remaining
        derivative = -row.weight * (lifetime < horizon) / horizon
        y = derivative * (lifetime - horizon)
        return y - self._history @ y @ self._history / len(y), derivative

    def _instrument(self, terms: np.ndarray) -> tuple[np.ndarray, float]:
        """Return r (A - p), and the variance that errors in the slopes would still add to the sum.

        Each of the `terms` gives a moment, and r combines the moments so that the level has the least mean squared
        error. A person's r is found from the other folds, since their own outcome in it would bias the sum.
        """
        y, derivative = self._outcome(0)
        unit, contrasts = independent_units(self._panel.data), terms * self._row.contrast
        moments = total_by(unit, contrasts * y)
        changes = derivative * self._histories.from_here(terms * self._treated_time)
        folds = [unit % FOLDS == fold for fold in range(FOLDS)]
        jacobians = np.array([contrasts[:, rows] @ changes[:, rows].T for rows in folds])
        instrument, total, prior = np.zeros(len(y)), jacobians.sum(0), ERROR_SD**2 / max(len(terms) - 1, 1)
        for fold, rows in enumerate(folds):
            jacobian, others = total - jacobians[fold], moments[:, np.arange(moments.shape[1]) % FOLDS != fold]
            errors = others @ others.T + prior * jacobian[:, 1:] @ jacobian[:, 1:].T
            instrument[rows] = np.linalg.lstsq(errors, jacobian[:, 0], rcond=1e-10)[0] @ terms[:, rows]
        contrast = instrument * self._row.contrast
        return contrast, prior * np.sum((changes[1:] @ contrast) ** 2)


def corrected_average(equation: LevelEquation, average: float, level: float) -> Estimate:
    """Return the estimate and interval of `average_psi`, given the network's own `average`."""
    shift = _crossing(equation.z, 0, 0)
    if np.isinf(shift):
        raise CannotEstimate("no level of psi solves the estimating equation; there are too few events to estimate it")
    quantile = NormalDist().inv_cdf((1 + level) / 2)
    lower, upper = (average + _crossing(equation.z, z, shift) for z in (-quantile, quantile))
    return Estimate("average_psi", average + shift, lower=lower, upper=upper)


def _crossing(rising: Callable[[float], float], target: float, start: float) -> float:
    """Walk from `start` to where a rising function first meets the target. Return an infinity if it is out of reach."""
    from scipy.optimize import brentq

    direction = 1 if rising(start) < target else -1
    for point in start + direction * np.arange(STEP, REACH, STEP):
        if direction * (rising(point) - target) > 0:
            return brentq(lambda x: rising(x) - target, point - direction * STEP, point, xtol=1e-5)
    return direction * np.inf
