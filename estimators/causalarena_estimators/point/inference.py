"""The SEs and intervals of average effects, with allowance for clusters, small arms and rare events."""

import warnings
from dataclasses import replace

import numpy as np

from causalarena import Estimate, NotApplicable
from causalarena.problems import Point

CLIP = 0.01
WARN_ABOVE, UNBOUNDED_ABOVE, REFUSE_ABOVE = 0.05, 0.25, 0.5
"""What follows when this share of the units that an estimand is about has almost no chance of the other arm."""


def require_arms(data: Point, units: int, clusters: int = 2) -> None:
    """Skip the fit unless each arm has this many units, and is spread over this many clusters."""
    for name, arm in (("treated", data.treated), ("untreated", ~data.treated)):
        if (count := np.count_nonzero(arm)) < units:
            raise NotApplicable(f"it needs {units} {name} units, and there are {count}")
        if data.cluster is not None and (spread := len(np.unique(data.cluster[arm]))) < clusters:
            raise NotApplicable(f"it needs {name} units in {clusters} clusters, and they are in {spread}")


def propensity_limits(treated: np.ndarray) -> tuple[float, float]:
    """Return the propensities beyond which a unit has almost no counterparts in the other arm."""
    share = treated.mean()
    return min(CLIP, share / 20), 1 - min(CLIP, (1 - share) / 20)


def unmatched(fitted: np.ndarray, treated: np.ndarray) -> dict[str, float]:
    """Return the share of units beyond those limits, for `ate` and for `att`. Warn or skip the fit if it is large."""
    low, high = propensity_limits(treated)
    alone = {"ate": np.mean((fitted < low) | (fitted > high)), "att": np.mean(fitted[treated] > high)}
    if alone["att"] > REFUSE_ABOVE:
        raise NotApplicable(
            f"there is too little overlap: most treated units have a fitted propensity above {high:.3g}. Remove "
            "a covariate that treatment itself decides, or restrict the table to units that could be in either arm"
        )
    if poor := [name for name in alone if alone[name] > WARN_ABOVE]:
        warnings.warn(
            f"poor overlap for {' and '.join(poor)}: over {WARN_ABOVE:.0%} of the units concerned have almost no "
            "counterparts in the other arm, so the estimate rests on extrapolation",
            stacklevel=1,
        )
    return alone


def population_effect(
    estimand: str, value: float, errors: np.ndarray, data: Point, level: float, terms: int = 1
) -> Estimate:
    """Return an estimate whose error is the sum of the units' `errors`: their influences, divided by their number.

    `terms` is the number of coefficients that were fitted to each arm's own outcomes.
    """
    parts = np.bincount(data.treated, errors**2, minlength=2)
    if data.cluster is None:
        return _with_interval(estimand, value, float(parts.sum()), parts, data, level, terms)
    # Deviations from a mean of g clusters are too small by the factor (g - 1) / g in variance.
    clusters = _independent_units(data)
    totals = np.bincount(data.cluster, errors * np.sqrt(clusters / (clusters - 1))[data.treated.astype(int)])
    return _with_interval(estimand, value, float(totals @ totals), parts, data, level)


def sample_effect(
    value: float, weights: np.ndarray, residuals: np.ndarray, data: Point, level: float, terms: int = 1
) -> Estimate:
    """Return `satt`, estimated as the treated units' mean outcome less a prediction of it without treatment.

    Its error is the sum of `weights` times the `residuals` of the untreated outcomes. Those of the treated are never
    seen, so they are given the variance of the controls who stand for them.
    """
    controls = ~data.treated
    own, seen = weights[controls], residuals[controls]
    noise = np.average(seen**2, weights=np.abs(own))
    parts = np.array([own**2 @ seen**2, noise * np.sum(weights[data.treated] ** 2)])
    variance = parts.sum()
    if data.cluster is not None:
        # Two untreated outcomes in one cluster are taken to have one covariance, whichever arms they are in.
        pairs = _sum_over_pairs(np.ones(len(seen)), data.cluster[controls])
        if not pairs:  # Nothing shows the correlation, so it is given the value that makes the interval widest.
            correlation = float(_sum_over_pairs(weights, data.cluster) > 0)
        else:
            correlation = np.clip(_sum_over_pairs(seen, data.cluster[controls]) / (pairs * np.mean(seen**2) or 1), 0, 1)
        clusters = _independent_units(data)[0]
        variance *= 1 + correlation * _sum_over_pairs(weights, data.cluster) / (weights @ weights)
        variance *= clusters / (clusters - 1)
    # All of this variance is estimated from the controls.
    return _with_interval("satt", value, max(variance, 0), np.array([1.0, 0.0]), data, level, terms)


def given_overlap(estimate: Estimate, alone: dict[str, float]) -> Estimate:
    """Note the share of unmatched units that the estimand concerns. If it is large, nothing bounds the effect."""
    name = "ate" if estimate.estimand == "ate" else "att"
    estimate = replace(estimate, diagnostics={f"unmatched_{name}": alone[name]})
    return replace(estimate, se=None, lower=-np.inf, upper=np.inf) if alone[name] > UNBOUNDED_ABOVE else estimate


def _sum_over_pairs(values: np.ndarray, cluster: np.ndarray) -> float:
    """Add up the products of the values of every two units that share a cluster, in both orders."""
    return float(np.sum(np.bincount(cluster, values) ** 2) - values @ values)


def _independent_units(data: Point) -> np.ndarray:
    """Count each arm's units or, with clusters, the clusters of equal size that would be as informative."""
    if data.cluster is None:
        return np.bincount(data.treated, minlength=2)
    sizes = (np.bincount(data.cluster[arm]) for arm in (~data.treated, data.treated))
    return np.array([size.sum() ** 2 / (size @ size) for size in sizes])


def _with_interval(
    estimand: str, value: float, variance: float, parts: np.ndarray, data: Point, level: float, terms: int = 1
) -> Estimate:
    """Add Welch's interval. `parts` are in proportion to the variance that is estimated from each arm."""
    from scipy.special import stdtrit

    shares = parts / parts.sum() if parts.any() else np.full(2, 0.5)
    freedom = np.maximum(_independent_units(data) - (terms if data.cluster is None else 1), 1)
    df = 1 / np.sum(shares**2 / freedom)
    if data.cluster is not None:  # Arms that share clusters do not add their degrees of freedom.
        sizes = np.bincount(data.cluster)
        df = min(df, max(sizes.sum() ** 2 / (sizes @ sizes) - 1, 1))
    # An arm with few events shows too little variance, so the interval allows for one more in each.
    unseen = np.sum(1 / np.bincount(data.treated) ** 2) if data.binary else 0
    rounding = 16 * np.spacing(np.abs(data.outcome).max())
    margin, most = stdtrit(df, (1 + level) / 2) * (variance + unseen) ** 0.5 + rounding, 1 if data.binary else np.inf
    value = np.clip(value, -most, most)
    return Estimate(estimand, value, variance**0.5, max(value - margin, -most), min(value + margin, most))
