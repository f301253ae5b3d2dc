"""Cox's model on (start, stop] rows, with Breslow's handling of ties."""

from collections.abc import Mapping

import numpy as np

from causalarena import Estimate
from causalarena.problems import Visits
from causalarena_estimators.survival.histories import Histories
from causalarena_estimators.survival.likelihood import CannotEstimate, Curve, maximise, robust_se
from causalarena_estimators.survival.stretches import sum_where_active


def cox_estimates(
    data: Visits, terms: np.ndarray, weights: np.ndarray, diagnostics: Mapping[str, float]
) -> list[Estimate]:
    """The log hazard ratio is the coefficient of the first of `terms`."""
    if not data.event.any():
        raise CannotEstimate("there are no events")
    times = np.unique(data.stop[data.event])
    enters, leaves = (np.searchsorted(times, ends, side="right") for ends in (data.start, data.stop))
    events = weights * data.event
    deaths = np.bincount(leaves, events, len(times) + 1)[1:]
    with_one = np.vstack([np.ones(len(data)), terms])

    def while_at_risk(increments: np.ndarray) -> np.ndarray:
        totals = np.cumsum(np.insert(increments, 0, 0, axis=-1), axis=-1)
        return totals.take(leaves, axis=-1) - totals.take(enters, axis=-1)

    def risk_sets(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's risk; and at each event time the total risk, and the risk-weighted mean of the terms."""
        risk = weights * np.exp(coefficients @ terms)
        sums = sum_where_active(enters[None], leaves[None], (with_one * risk).T, len(times))[0].T
        return risk, sums[0], sums[1:] / sums[0]

    def curve_at(coefficients: np.ndarray) -> Curve:
        risk, total, mean = risk_sets(coefficients)
        expected = risk * while_at_risk(deaths / total)
        information = terms * expected @ terms.T - mean * deaths @ mean.T
        return Curve(coefficients @ terms @ events - deaths @ np.log(total), terms @ (events - expected), information)

    coefficients, curve = maximise(curve_at, np.zeros(len(terms)), "Cox")
    risk, total, mean = risk_sets(coefficients)
    observed = events * (terms - mean.take(leaves - 1, axis=1))
    expected = risk * (terms * while_at_risk(deaths / total) - while_at_risk(mean * deaths / total))
    se = robust_se(curve.information, Histories(data.is_first).total(observed - expected))
    return [Estimate("log_hazard_ratio", coefficients[0], se, diagnostics=diagnostics)]
