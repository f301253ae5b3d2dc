"""The sieve's estimating equations: the residual of treatment x a term of the blip x a residual of survival."""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.likelihood import CannotEstimate
from causalarena_estimators.survival.sieve.averaging import Evidence, model_average
from causalarena_estimators.survival.sieve.decisions import Decisions
from causalarena_estimators.survival.sieve.dictionary import Blips
from causalarena_estimators.survival.sieve.residuals import UntilNextVisit, UntilTheEnd

MAX_PSI = 4.0
FULL_STEPS, MAX_STEPS = 2, 15
SETTLED, ADRIFT = 0.1, 10.0
"""Squared lengths of a step, in SEs."""


class Equations:
    """One for each term until the next visit; and if `to_the_end`, one more for each plain term."""

    def __init__(
        self, data: Visits, blips: Blips, decisions: Decisions, planned: np.ndarray, *, to_the_end: bool
    ) -> None:
        self._data, self._blips, self._decisions = data, blips, decisions
        self._terms = blips.terms[:, decisions.rows]
        self._near = UntilNextVisit(data, decisions, planned)
        self._far = UntilTheEnd(data, decisions, planned, blips) if to_the_end else None
        self._scores = np.empty((len(self._terms) + blips.plain * to_the_end, self._terms.shape[1]))

    def solve(self) -> Evidence:
        """Linearise at the model average, and average again, until it stays put."""
        coefficients = np.zeros(len(self._terms))
        residual, slope = self._near.at(*self._clock(coefficients))
        coefficients[0] = np.clip(self._decisions.residual @ residual / (self._decisions.variance @ slope), -1, 1)
        for step in range(MAX_STEPS):
            evidence = self.linearised(coefficients)
            move = model_average(evidence, self._blips.needs) - coefficients
            if (length := move @ evidence.information @ move) < SETTLED:
                break
            # The equations are step functions of psi, so full moves could circle for ever.
            coefficients += move / max(1 if step < FULL_STEPS else 2, abs(move[0]))
        if not length < ADRIFT or abs(coefficients[0]) > MAX_PSI - 1:
            raise CannotEstimate(
                "the equations have no stable solution: too few events among the treated or the untreated"
            )
        return evidence

    def linearised(self, coefficients: np.ndarray) -> Evidence:
        """Near these coefficients, with the equations weighted by their inverse covariance."""
        decisions, terms, scores, clock = self._decisions, self._terms, self._scores, self._clock(coefficients)
        count, (residual, slope) = len(terms), self._near.at(*clock)
        typical = np.zeros((len(scores), len(scores)))
        typical[:count, :count] = jacobian = decisions.moments(terms, slope)
        np.multiply(terms, residual, out=scores[:count])
        if self._far:
            residual, further, typical[count:, count:] = self._far.at(*clock)
            np.multiply(terms[: self._blips.plain], residual, out=scores[count:])
            jacobian = np.vstack([jacobian, further])

        # One typical event for each equation keeps the covariance from vanishing where events are few.
        covariance = decisions.moments(scores) + typical * len(scores) / self._data.event.sum()
        weighted = np.linalg.solve(covariance + 1e-8 * covariance.max() * np.eye(len(scores)), jacobian).T
        information = weighted @ jacobian
        return Evidence(information, information @ coefficients + weighted @ (scores @ decisions.residual))

    def _clock(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's psi, and the untreated time that it used."""
        psi = (coefficients @ self._blips.terms).clip(-MAX_PSI, MAX_PSI)
        return psi, (self._data.stop - self._data.start) * np.exp(psi * self._data.treatment)
