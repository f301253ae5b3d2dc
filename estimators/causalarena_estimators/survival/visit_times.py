"""When people are seen: the gaps between their visits, and whether they leave at a visit or between two."""

from itertools import pairwise
from math import gamma
from typing import NamedTuple

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.numerics import LogLikelihood, maximise, orthonormal, spline, whitened

LARGEST_SHAPE = 20
"""Roughly the largest Weibull shape of the gaps between visits."""
FEW_EXITS = 20
"""Fewer exits than this cannot show when they happen, and count as between visits."""
GAP_QUANTILES = (0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97)
"""The hazard of the next visit is constant between these quantiles of the gaps."""


def relative_gaps(data: Visits, leaves_at_visit: np.ndarray | bool = False) -> tuple[np.ndarray, float]:
    """Return the time to expect from each row's visit to the next, over that of others at the same time and treatment.

    Also return the squared coefficient of variation of a gap, given that history.
    """
    by_covariates, _, shape = _gap_regression(data, leaves_at_visit)
    gaps = np.exp(by_covariates)
    return gaps / gaps[data.is_visit].mean(), gamma(1 + 2 / shape) / gamma(1 + 1 / shape) ** 2 - 1


def _gap_regression(data: Visits, leaves_at_visit: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Return what the covariates add to the log of each row's gap, what its whole history adds, and the Weibull shape.

    In this Weibull regression, each person's last gap is censored unless they leave at a visit.
    """
    visits, visit = np.flatnonzero(data.is_visit), data.is_visit.cumsum() - 1
    log_gap = np.log(np.bincount(visit, data.stop - data.start))
    complete = np.bincount(visit, is_seen_again(data) | leaves_at_visit) > 0
    known = [data.previous_treatment[visits], *spline(data.start[visits])]
    covariates = [term for values in data.covariates.values() for term in spline(values[visits])]
    basis, kept = orthonormal([*known, *covariates, data.treatment[visits]], len(visits))
    of_covariates = np.isin(kept, len(known) + np.arange(len(covariates)))
    terms = np.vstack([basis, np.ones(len(visits)), log_gap - log_gap.mean()])
    # The penalty keeps the shape finite where the covariates fix the gap exactly, as a protocol may.
    penalty = np.append(np.ones(len(terms) - 1), complete.sum() / LARGEST_SHAPE**2)

    def likelihood_at(point: np.ndarray) -> LogLikelihood:
        hazard, shape, count = np.exp(point @ terms), point[-1], complete.sum()
        value = complete @ (point @ terms) - hazard.sum() + count * np.log(shape) - penalty @ point**2 / 2
        gradient, information = (
            terms @ (complete - hazard) - penalty * point,
            terms * hazard @ terms.T + np.diag(penalty),
        )
        gradient[-1] += count / shape
        information[-1, -1] += count / shape**2
        return LogLikelihood(value, gradient, information)

    point = maximise(likelihood_at, np.append(np.zeros(len(terms) - 1), 1), "visit")[0]
    slopes = -point[:-2] / point[-1]
    return (slopes * of_covariates @ basis)[visit], (slopes @ basis)[visit], point[-1]


def is_seen_again(data: Visits) -> np.ndarray:
    """Mark the rows that stop at the person's next visit."""
    return np.roll(data.is_visit, -1) & ~data.is_last


class Exits(NamedTuple):
    """The rows that one cause ends before the planned end."""

    at_visit: np.ndarray
    between: np.ndarray


def exits_by_cause(data: Visits) -> dict[str, Exits]:
    """Return the exits by loss and by the competing event, if each happens."""
    early = data.stop < (data.stop.max() if data.planned_end is None else data.planned_end)
    exits = {}
    for what, ends in {"loss": data.dropout, "the competing event": data.competing}.items():
        if ends is not None and (ends := ends & early).any():
            at_visit = _at_own_visits(data, ends) if data.schedule is None else np.isin(data.stop, data.schedule)
            exits[what] = Exits(ends & at_visit, ends & ~at_visit)
    return exits


def _at_own_visits(data: Visits, exits: np.ndarray) -> np.ndarray:
    """Mark the exits that stand for those at a visit, where each person has their own visit times.

    No single exit shows its kind. But exits at a visit come when the next visit is due, and the others come at any
    time. So the hazard of an exit is a rate plus odds times the hazard of a visit, with both the rate and the odds
    log-linear in the history. Akaike's criterion keeps one of the two parts, or both.
    """
    at_visit, seen = np.zeros(len(data), dtype=bool), is_seen_again(data)
    if min(exits.sum(), seen.sum()) < FEW_EXITS:
        return at_visit
    history = whitened([data.treatment, data.start, *data.covariates.values()], len(data))
    terms = np.vstack([np.ones(len(data)), history])
    hazard, expected_visits = _visit_hazard(data)
    exposures, hazards = (
        np.array([data.stop - data.start, expected_visits]),
        np.array([np.ones(len(data)), hazard])[:, exits],
    )
    fits = [_fit_exits(terms, exits, exposures[kinds], hazards[kinds]) for kinds in ([0], [1], [0, 1])]
    best = np.argmax([criterion for criterion, _ in fits])
    if best < 2:
        return exits & (best == 1)
    # In the order of their chances, an exit is marked whenever these add up to one more. That needs no random draw.
    chance = fits[2][1][1]
    order = np.argsort(chance.round(9), kind="stable")
    at_visit[np.flatnonzero(exits)[order]] = np.diff(chance[order].cumsum().round(), prepend=0) > 0
    return at_visit


def _visit_hazard(data: Visits) -> tuple[np.ndarray, np.ndarray]:
    """Return the hazard of being seen again at each row's stop, and its integral over the row.

    The hazard may have any shape, in time since the last visit over the gap that the history predicts.
    """
    gaps, seen = np.exp(_gap_regression(data, leaves_at_visit=False)[1]), is_seen_again(data)
    begins, ends = ((time - data.last_visit) / gaps for time in (data.start, data.stop))
    cuts = np.unique(np.quantile(ends[seen], GAP_QUANTILES, method="lower"))
    cuts = np.append(0, cuts * (1 - 1e-6))  # so that equal gaps share a span, whatever their rounding error
    at_risk = np.array([ends.clip(*span) - begins.clip(*span) for span in pairwise([*cuts, np.inf])])
    span = np.searchsorted(cuts, ends, side="right") - 1
    rates = (np.bincount(span[seen], minlength=len(cuts)) + 0.5) / at_risk.sum(axis=1)  # no time is ruled out
    return rates[span] / gaps, rates @ at_risk


def _fit_exits(
    terms: np.ndarray, exits: np.ndarray, exposures: np.ndarray, hazards: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit a sum of Poisson regressions, one for each kind of exit, of which only the total is seen.

    A kind has an exposure in each row, which accrues at the rate `hazards` at each exit. Return the log-likelihood
    minus the number of coefficients, and each exit's chance of being of each kind.
    """
    from scipy.linalg import block_diag

    kinds, at_exits = len(exposures), terms[:, exits]
    start = np.zeros((kinds, len(terms)))
    start[:, 0] = np.log(exits.sum() / kinds / exposures.sum(axis=1))

    def parts(point: np.ndarray) -> np.ndarray:
        return np.exp(point.reshape(kinds, -1) @ at_exits) * hazards

    def likelihood_at(point: np.ndarray) -> LogLikelihood:
        # A weak ridge penalty keeps the coefficients of a kind that never happens finite.
        expected, shift = np.exp(point.reshape(kinds, -1) @ terms) * exposures, point - start.ravel()
        total = (part := parts(point)).sum(axis=0)
        chance = part / total
        scores = np.vstack([at_exits * share for share in chance])
        known = [terms * e @ terms.T - at_exits * c @ at_exits.T for e, c in zip(expected, chance, strict=True)]
        return LogLikelihood(
            np.log(total).sum() - expected.sum() - shift @ shift / 2,
            scores.sum(axis=1) - (expected @ terms.T).ravel() - shift,
            block_diag(*known) + scores @ scores.T + np.eye(len(point)),
        )

    point, likelihood = maximise(likelihood_at, start.ravel(), "exit")
    return likelihood.value - len(point), parts(point) / parts(point).sum(axis=0)
