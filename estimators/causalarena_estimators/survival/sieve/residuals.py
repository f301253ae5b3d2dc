"""Survival after a decision, less what the history predicts.

It is measured on the untreated clock, where at the true blip it does not depend on the treatment just decided. Until
the next visit, later blips and dropout play no part. Until the end of follow-up, it also shows the time that treatment
has saved or cost, which is most of the information when intervals are short.
"""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.artificial_censoring import STRICTLY
from causalarena_estimators.survival.histories import Histories
from causalarena_estimators.survival.likelihood import CannotEstimate
from causalarena_estimators.survival.nuisance import dropout_model
from causalarena_estimators.survival.sieve.decisions import Decisions
from causalarena_estimators.survival.sieve.dictionary import Blips
from causalarena_estimators.survival.sieve.ridge import Ridge
from causalarena_estimators.survival.weights import staying_weights

SHIFT, SLOPES, SLOPE_SD = 0.5, (0.5, 3.0), 0.3
LOW_SHARE = 0.05


class UntilNextVisit:
    """Events and time at risk up to the least untreated time that the interval could hold, with a Poisson model."""

    def __init__(self, data: Visits, decisions: Decisions, planned: np.ndarray) -> None:
        self._decisions, self._event, self._planned = decisions, data.event[decisions.rows], planned[decisions.rows]
        self._hazard: Ridge | None = None

    def at(self, psi: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each decision's residual, weighted by its slope in psi; and the variance of that, which is its slope too."""
        decisions = self._decisions
        used, horizon = used[decisions.rows], self._planned * np.exp(np.minimum(psi[decisions.rows], 0))
        counted, at_risk = self._event & (used * STRICTLY < horizon), np.minimum(used, horizon)
        if not counted.any():
            raise CannotEstimate("there are too few events in the intervals where treatment is decided")
        self._hazard = self._hazard or Ridge(decisions.design, np.log(counted.sum() / at_risk.sum()))
        self._hazard.fit(counted, lambda log_rate: (expected := np.exp(log_rate) * at_risk, expected))
        rate = np.exp(self._hazard.predictor)

        def observed_over_expected(speed: float) -> np.ndarray:
            observed = self._event & (used * speed * STRICTLY < horizon)
            expected = rate * np.minimum(used * speed, horizon)
            by_period = decisions.periods @ (decisions.variance * np.array([observed, expected])).T
            return (by_period[:, 0] + 1e-9) / (by_period[:, 1] + 1e-9)

        # The slope is 1 if the hazard is flat within an interval. With few events, that is the better guess.
        slope = (np.log(observed_over_expected(1) / observed_over_expected(np.exp(SHIFT))) / SHIFT).clip(*SLOPES)
        trust = (events := decisions.periods @ counted) / (events + np.expm1(SHIFT) / (SHIFT * SLOPE_SD) ** 2)
        slope = (1 + trust * (slope - 1)) @ decisions.periods
        return slope * (counted - rate * at_risk), slope**2 * -np.expm1(-rate * horizon)


class UntilTheEnd:
    """A smooth stand-in for whether the event counts in G-estimation: 1 - (H / C)^2 where H < C, and otherwise 0.

    H is the untreated lifetime that remains. C takes the later intervals at this row's psi or a low quantile of
    everyone's, whichever is less. The least of all would be exact, but one outlier would then discard most events.
    The few lives that this misjudges end close to C, where the outcome is nearly 0 anyway.
    """

    def __init__(self, data: Visits, decisions: Decisions, planned: np.ndarray, blips: Blips) -> None:
        self._decisions = decisions
        # The outcome is 0 for everyone else.
        self._rows = rows = np.flatnonzero(Histories(data.is_first).from_here(data.event))
        self._histories, self._places = Histories(data.is_first[rows]), (data.is_decision.cumsum() - 1)[rows]
        loss = dropout_model(data)
        self._weight = data.is_decision[rows] * (staying_weights(data, loss)[rows] if loss else 1)
        self._first, self._rest = planned[rows], (data.require_planned_end() - data.start - planned)[rows]
        terms = blips.terms.take(rows, axis=1)
        self._treated_terms = terms * data.treatment[rows]
        self._instruments = terms[: blips.plain] * decisions.residual[self._places]
        self._moments = decisions.moments(blips.terms[: blips.plain, decisions.rows])
        information = decisions.design.information(decisions.variance)
        self._inverse = np.linalg.inv(information + np.eye(len(information)))

    def at(self, psi: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each decision's residual; the equations' slopes; and their covariance if residuals were all alike."""
        variance, design, used = self._decisions.variance, self._decisions.design.terms, used[self._rows]
        low = np.partition(psi, place := int(LOW_SHARE * len(psi)))[place]
        pace = np.exp(np.minimum(psi[self._rows], 0))
        horizon = self._first * pace + self._rest * np.minimum(pace, np.exp(low))
        remaining = self._histories.from_here(used)
        weight = self._weight * (remaining * STRICTLY < horizon)
        outcome = np.bincount(self._places, weight * (1 - (remaining / horizon) ** 2), len(variance))
        residual = outcome - self._inverse @ (design @ (variance * outcome)) @ design
        by_used = self._histories.so_far(self._instruments * (weight * 2 * remaining / horizon**2))
        spread = np.average(residual**2, weights=variance)
        return residual, by_used * used @ self._treated_terms.T, self._moments * spread
