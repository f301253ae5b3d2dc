"""The sieve's estimating equations: the residual of treatment x a term of the blip x a residual of survival.

A residual of survival is the survival after a decision minus what the history predicts. It is measured in untreated
time, in which at the true blip it does not depend on the treatment just decided.

One residual looks a short way ahead: to the next visit if visits are shared, and otherwise a fixed time, because a
person's own next visit may depend on their treatment. The other looks to the end of follow-up. It also shows the time
that treatment has saved or cost, which is most of the information when intervals are short.
"""

from typing import NamedTuple

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.numerics import CannotEstimate, GroupRidge, poisson
from causalarena_estimators.survival.rows import Histories, total_by
from causalarena_estimators.survival.score_test import STRICT_MARGIN
from causalarena_estimators.survival.sieve.averaging import PseudoLikelihood, blip_coefficients
from causalarena_estimators.survival.sieve.decisions import SieveDecisions, until_next_visit
from causalarena_estimators.survival.sieve.dictionary import BlipTerms

MAX_PSI = 4.0
NUISANCE_TOLERANCE = 0.5
"""The model of the hazard stops at a step of this squared length in SEs, as the equations are robust to its error."""
COARSEST, SHAPES = 0.2, (0.5, 3.0)
"""For events dated to a visit: the largest share of follow-up in an interval, and the limits of a Weibull shape."""
SHORT = 1 / 3
"""The share of the longest follow-up that stands in for the time until the next visit, where that is unknown."""
EVENTS_PER_EQUATION = 100
"""With fewer events than this for each equation, further equations would lower the SE more than the error."""
FULL_STEPS, MAX_STEPS = 2, 15
CONVERGED, DIVERGED = 0.1, 10.0
"""Squared lengths of a step, in SEs. Iteration stops below the first, and fails if it ends above the second."""

SHIFT, SLOPES, SLOPE_SD = 0.5, (0.5, 3.0), 0.3
"""The change in psi over which a slope is measured, the limits of that slope, and its prior SD."""
RISK_GROUPS = 3
POWER = 3
"""The outcome of `WithinHorizon` falls to 0 with this power. A higher one counts more events, with a noisier slope."""
LOW_SHARE = 0.05
"""The quantile of psi that stands for its lowest value in `WithinHorizon` is 1 / sqrt(events), or this if less."""


class Linearised(NamedTuple):
    """One kind of residual of survival, at some blip."""

    residual: np.ndarray
    jacobian: np.ndarray
    """Minus the slopes of its equations in the blip's coefficients."""
    typical: np.ndarray
    """A cautious covariance of its equations, which counts when events are few."""


class Equations:
    """One equation for each term over a short horizon and, if `to_the_end`, one more for each linear term.

    A short horizon that cannot follow the rows tells less, so with enough events every term then gets both.
    """

    def __init__(self, data: Visits, blips: BlipTerms, decisions: SieveDecisions, *, to_the_end: bool) -> None:
        self._data, self._blips, self._decisions = data, blips, decisions
        planned = until_next_visit(data, slice(None), data.start) if data.is_visit.all() else None
        self._terms, self._lengths = blips.terms[:, decisions.rows], lengths_lived(data, planned)

        self._residuals: list[tuple[UntilNextVisit | WithinHorizon, int]] = []
        count = len(self._terms)
        if planned is not None:
            self._residuals.append((UntilNextVisit(data, decisions, planned, self._terms), count))
        else:
            self._residuals.append(
                (WithinHorizon(data, decisions, blips, count, short_horizon(data, decisions)), count)
            )
        if to_the_end and not data.is_first.all():
            if planned is not None or data.event.sum() < EVENTS_PER_EQUATION * 2 * count:
                count = blips.linear
            self._residuals.append((WithinHorizon(data, decisions, blips, count, np.inf), count))

    def solve(self) -> tuple[np.ndarray, PseudoLikelihood, np.ndarray]:
        """Linearise the equations at the model average, and average again, until the average stops changing.

        Return the average, and what `linearised` does there.
        """
        coefficients = np.zeros(len(self._terms))
        residual, jacobian, _ = self._residuals[0][0].at(*self._untreated_times(coefficients))
        if jacobian[0, 0] > 0:
            coefficients[0] = np.clip(self._decisions.residual @ residual / jacobian[0, 0], -1, 1)
        for step in range(MAX_STEPS):
            likelihood, influence = self.linearised(coefficients)
            averaged = blip_coefficients(likelihood, self._blips.parents, self._blips.curves)
            move = averaged - coefficients
            if (length := move @ likelihood.information @ move) < CONVERGED:
                break
            # The equations are step functions of psi, so full steps could cycle for ever.
            coefficients += move / max(1 if step < FULL_STEPS else 2, abs(move[0]))
        if not length < DIVERGED or abs(coefficients[0]) > MAX_PSI - 1:
            raise CannotEstimate(
                "the equations have no stable solution: too few events among the treated or the untreated"
            )
        return averaged, likelihood, influence

    def linearised(self, coefficients: np.ndarray) -> tuple[PseudoLikelihood, np.ndarray]:
        """Return the pseudo-likelihood near these coefficients, with the equations weighted optimally.

        Also return what each decision adds to its score, for each unit of the decision's residual of treatment.
        """
        from scipy.linalg import block_diag

        decisions, times = self._decisions, self._untreated_times(coefficients)
        residuals, jacobians, typical = zip(*(kind.at(*times) for kind, _ in self._residuals), strict=True)
        counts = [count for _, count in self._residuals]
        scores = np.vstack([self._terms[:count] * x for count, x in zip(counts, residuals, strict=True)])
        jacobian = np.vstack(jacobians)

        # Adding the variance of one average event for each equation keeps the covariance positive with few events.
        covariance = decisions.moments(scores) + block_diag(*typical) * len(scores) / self._data.event.sum()
        weighted = np.linalg.solve(covariance + 1e-8 * covariance.max() * np.eye(len(scores)), jacobian).T
        information, influence = weighted @ jacobian, weighted @ scores
        return PseudoLikelihood(information, information @ coefficients + influence @ decisions.residual), influence

    def _untreated_times(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's psi, and the untreated time that its interval is equivalent to."""
        psi = (coefficients @ self._blips.terms).clip(-MAX_PSI, MAX_PSI)
        return psi, self._lengths * np.exp(psi * self._data.treatment)


class UntilNextVisit:
    """The residual of a Poisson model of the event within one interval.

    Events and time at risk are artificially censored at the least untreated time that the interval could hold. An
    event also stands in for those that loss within the interval hid, and so does the time at risk that it cut off.
    """

    def __init__(self, data: Visits, decisions: SieveDecisions, planned: np.ndarray, terms: np.ndarray) -> None:
        self._decisions, self._event, self._planned = decisions, data.event[decisions.rows], planned[decisions.rows]
        self._terms = terms
        self._hazard: GroupRidge | None = None
        self._strata: list[np.ndarray] = []

    def at(self, psi: np.ndarray, untreated: np.ndarray) -> Linearised:
        decisions = self._decisions
        untreated, horizon = untreated[decisions.rows], self._planned * np.exp(np.minimum(psi[decisions.rows], 0))

        def events_and_time(speed: float) -> tuple[np.ndarray, np.ndarray]:
            events = decisions.weight * (self._event & (untreated * speed * STRICT_MARGIN < horizon))
            return events, horizon - events * (horizon - untreated * speed)

        events, time = events_and_time(1)
        counted, at_risk = events > 0, np.minimum(untreated, horizon)
        if not counted.any():
            raise CannotEstimate("there are too few events in the intervals where treatment is decided")
        self._hazard = self._hazard or GroupRidge(decisions.history, np.log(counted.sum() / at_risk.sum()))
        self._hazard.fit(counted, poisson(at_risk), NUISANCE_TOLERANCE)
        rate = np.exp(self._hazard.predictor)
        chance = -np.expm1(-rate * horizon)
        self._strata = self._strata or self._stratify(rate, chance)

        # The residual's slope in psi is 1 if the hazard is flat within an interval. Its shape differs with time and
        # with risk, so each period's slope is shrunk towards 1, and each risk group's towards its period's.
        faster_events, faster_time = events_and_time(np.exp(SHIFT))
        parts = decisions.variance * np.array([events, rate * time, faster_events, rate * faster_time])
        slope = np.ones(len(rate))
        for stratum in self._strata:
            observed, expected, faster_observed, faster_expected = np.maximum(total_by(stratum, parts), 1e-9)
            measured = (np.log(observed / expected * faster_expected / faster_observed) / SHIFT).clip(*SLOPES)
            count = np.bincount(stratum, counted)
            credibility = count / (count + np.expm1(SHIFT) / (SHIFT * SLOPE_SD) ** 2)
            slope += credibility[stratum] * (measured[stratum] - slope)
        # Times its slope, the residual has a variance that equals the product's own slope.
        moments = decisions.moments(self._terms, slope**2 * chance)
        return Linearised(slope * (events - rate * time), moments, moments)

    def _stratify(self, rate: np.ndarray, chance: np.ndarray) -> list[np.ndarray]:
        """Number each decision's period, and its risk group within that. Groups at low risk get more decisions."""
        order, period = rate.argsort(), self._decisions.periods.argmax(axis=0)
        sizes = (self._decisions.variance * np.sqrt(chance))[order].cumsum()
        cuts = rate[order[np.searchsorted(sizes, sizes[-1] * np.arange(1, RISK_GROUPS) / RISK_GROUPS)]]
        return [period, period * RISK_GROUPS + np.searchsorted(cuts * STRICT_MARGIN, rate)]


class WithinHorizon:
    """The residual of a smooth form of G-estimation's counted event: 1 - (H / C)^3 where H < C, and otherwise 0.

    H is the untreated lifetime that remains. C is the artificial censoring time, for at most `reach` of follow-up. C
    takes the time after the next visit, or after a typical row, at this row's psi or a low quantile of everyone's,
    whichever is less. The minimum over everyone would be exact, but one outlier would then discard most events. The few
    events that the quantile misclassifies are close to C, where the outcome is nearly 0 anyway.
    """

    def __init__(
        self, data: Visits, decisions: SieveDecisions, blips: BlipTerms, count: int, reach: np.ndarray | float
    ) -> None:
        """The equations are those of the first `count` terms."""
        self._decisions, self._low_share = decisions, min(LOW_SHARE, data.event.sum() ** -0.5)
        # Only people with an event are needed, because the outcome is 0 for everyone else.
        has_event = Histories(data.is_first).from_here(data.event) > 0
        self._rows, self._places = np.flatnonzero(has_event), np.flatnonzero(has_event[decisions.rows])
        rows, time = decisions.rows[self._places], decisions.time[self._places]
        self._histories, self._own = Histories(data.is_first[self._rows]), np.searchsorted(self._rows, rows)
        self._passed = (time - data.start[rows]) / (data.stop - data.start)[rows]
        left = data.require_planned_end()[rows] - time
        if decisions.until_visit is None:
            self._first = np.minimum(left, np.median(data.stop - data.start))
        else:
            self._first = decisions.until_visit[self._places]
        self._rest, self._reach = left - self._first, np.broadcast_to(reach, len(decisions.rows))[self._places]
        self._treated_terms = blips.terms.take(self._rows, axis=1) * data.treatment[self._rows]
        self._instruments = blips.terms[:count].take(rows, axis=1) * decisions.residual[self._places]
        self._moments = decisions.moments(blips.terms[:count, decisions.rows])
        information = decisions.history.information(decisions.variance)
        self._inverse = np.linalg.inv(information + np.eye(len(information)))

    def at(self, psi: np.ndarray, untreated: np.ndarray) -> Linearised:
        variance, design, untreated = self._decisions.variance, self._decisions.history.terms, untreated[self._rows]
        low = np.partition(psi, place := int(self._low_share * len(psi)))[place]
        rate = np.exp(np.minimum(psi[self._rows[self._own]], 0))
        horizon = np.minimum(self._first * rate + self._rest * np.minimum(rate, np.exp(low)), self._reach * rate)
        remaining = self._from_decision(untreated)
        weight = self._decisions.weight[self._places] * (remaining * STRICT_MARGIN < horizon)
        outcome = np.bincount(self._places, weight * (1 - (remaining / horizon) ** POWER), len(variance))
        residual = outcome - self._inverse @ (design @ (variance * outcome)) @ design
        by_remaining = self._instruments * (weight * POWER * (remaining / horizon) ** (POWER - 1) / horizon)
        by_terms = self._from_decision(untreated * self._treated_terms)
        # With few events one person can make the whole slope, so each one's part in it also counts as noise.
        parts = by_remaining * by_terms[0]
        typical = self._moments * np.average(residual**2, weights=variance) + parts @ parts.T
        return Linearised(residual, by_remaining @ by_terms.T, typical)

    def _from_decision(self, values: np.ndarray) -> np.ndarray:
        """Sum what accrues evenly within rows, from each decision on."""
        passed = self._passed * values.take(self._own, axis=-1)
        return self._histories.from_here(values).take(self._own, axis=-1) - passed


def short_horizon(data: Visits, decisions: SieveDecisions) -> np.ndarray | float:
    """Return how far `WithinHorizon` follows each decision to see the blip of its own row, rather than later ones."""
    longest = SHORT * data.stop.max()
    if decisions.until_visit is not None:
        return np.minimum(longest, decisions.until_visit)
    return longest / 2 if decisions.share.any() else longest  # between visits, half an interval is left on average


def lengths_lived(data: Visits, planned: np.ndarray | None) -> np.ndarray:
    """Return the time lived in each row.

    If most events fall on a visit, they were dated to the visit after they happened. Those are then spread over their
    intervals as a Weibull hazard would. Multiples of the golden ratio place them, with less noise than random draws.
    """
    lengths = data.stop - data.start
    rounded = data.event & (planned is not None and lengths * STRICT_MARGIN >= planned)
    if rounded.sum() <= data.event.sum() / 2:
        return lengths
    times, events = np.unique(data.stop[data.event], return_counts=True)
    if len(times) == 1 or lengths[rounded].mean() > COARSEST * STRICT_MARGIN * data.stop.max():
        raise CannotEstimate(
            "most events fall exactly on a visit, and visits are too far apart to stand for their times; give the "
            "time of each event"
        )
    at_risk = np.searchsorted(np.sort(data.start), times) - np.searchsorted(np.sort(data.stop), times)
    log_hazard = np.log(np.cumsum(events / (at_risk - events / 2)))
    shape = np.polyfit(np.log(times), log_hazard, 1, w=events**0.5)[0].clip(*SHAPES)
    start, stop = data.start[rounded], data.stop[rounded]
    share = np.arange(1, len(start) + 1) * (1 + 5**0.5) / 2 % 1
    lengths[rounded] = (start**shape + share * (stop**shape - start**shape)) ** (1 / shape) - start
    return lengths
