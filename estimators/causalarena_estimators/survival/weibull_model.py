"""A Weibull accelerated failure time model on a cumulative clock.

A person's clock K advances by length x exp(eta) in each row, and survival is exp(-K^shape). Unlike the
proportional-hazards form, this holds for any shape when treatment changes over time.
"""

from collections.abc import Mapping

import numpy as np

from causalarena import Estimate
from causalarena.problems import Visits
from causalarena_estimators.survival.histories import Histories
from causalarena_estimators.survival.likelihood import CannotEstimate, Curve, maximise, robust_se


def weibull_estimates(
    data: Visits, terms: np.ndarray, weights: np.ndarray, diagnostics: Mapping[str, float]
) -> list[Estimate]:
    """psi is the coefficient of the first of `terms`."""
    if not data.event.any():
        raise CannotEstimate("there are no events")
    histories = Histories(data.is_first)
    design = np.vstack([terms, np.ones(len(data))])
    events = weights * data.event
    length = data.stop - data.start
    length *= events.sum() / (weights @ length)  # on this scale the exponential model has no intercept
    # Each row contributes weight x (K^shape at its start - K^shape at its stop), which telescopes to these.
    exits = weights - np.where(data.is_last, 0, np.roll(weights, -1))

    def derivatives(point: np.ndarray) -> tuple[Curve, np.ndarray]:
        eta, shape = point[:-1] @ design, point[-1]
        advance = length * np.exp(eta)
        clock = histories.so_far(advance)
        log_clock = np.log(clock)
        hazard = exits * np.exp(shape * log_clock)
        value = events @ (np.log(shape) + (shape - 1) * log_clock + eta) - hazard.sum()

        by_log_clock = (shape - 1) * events - shape * hazard
        by_eta = advance * histories.from_here(by_log_clock / clock)
        scores = np.vstack([design * (events + by_eta), events / shape + (events - hazard) * log_clock])

        moves = histories.so_far(design * advance) / clock  # the gradient of log_clock
        information = np.empty((len(point), len(point)))
        information[:-1, :-1] = moves * (shape**2 * hazard + by_log_clock) @ moves.T - design * by_eta @ design.T
        information[-1, :-1] = information[:-1, -1] = moves @ (hazard * (1 + shape * log_clock) - events)
        information[-1, -1] = events.sum() / shape**2 + hazard @ log_clock**2
        return Curve(value, scores.sum(axis=1), information), scores

    point, _ = maximise(lambda point: derivatives(point)[0], np.append(np.zeros(len(design)), 1), "Weibull")
    curve, scores = derivatives(point)
    se = robust_se(curve.information, histories.total(scores))
    average = Estimate("average_psi", point[0], se, diagnostics={**diagnostics, "weibull_shape": point[-1]})
    return [Estimate("psi", np.full(len(data), point[0])), average]
