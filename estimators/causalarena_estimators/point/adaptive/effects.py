"""From the table to the two regressions, and from those to the effects and their intervals."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from causalarena import Estimate
from causalarena.problems import Point
from causalarena_estimators.numerics import logistic
from causalarena_estimators.point.adaptive.background import Units
from causalarena_estimators.point.adaptive.noise import Outcome
from causalarena_estimators.point.adaptive.regression import Chain, Model, chunks
from causalarena_estimators.point.adaptive.terms import Dictionary
from causalarena_estimators.point.inference import given_overlap, population_effect, sample_effect, unmatched
from causalarena_estimators.point.regression import least_squares

SEARCHED = 20_000
"""Terms are sought among at most this many units. The coefficients are then fitted to all."""
ALIGNMENT = 0.5
"""The intervals allow for a correlation of about this size between what the two regressions miss."""
TREATMENT_ROUNDS = (4, 4)
OUTCOME_ROUNDS = (7, 12)
"""The rounds of each chain: those of the warm-up, and those that follow."""


def estimate_effects(data: Point, level: float, rng: np.random.Generator) -> list[Estimate]:
    """Return `ate`, `att`, `satt` and `cate`."""
    order = np.arange(len(data)) if data.cluster is None else np.argsort(data.cluster, kind="stable")
    z, asked = _standardised(data)
    if not len(z):
        return least_squares(data, level)
    data, z = data.take(order), z[:, order]
    spread = 1.0 if data.binary else float(data.outcome.std())
    treatment, outcome = _regressions(data, z, rng)
    alone = unmatched(logistic(treatment.predictor)[0], data.treated)

    units = Units(asked, np.zeros(asked.shape[1], bool), np.zeros(asked.shape[1]))
    units = units._replace(log_odds=treatment.predict(units))
    without, under = (outcome.outcome.mean(outcome.predict(units.under(arm)))[0] for arm in (False, True))

    outcome.target()
    # Confounding remains only where both regressions miss the same thing. This is its square, in units of the variance.
    remainder = ALIGNMENT**2 * treatment.missed * outcome.missed / len(data)
    averages = [given_overlap(each, alone) for each in _average_effects(outcome, data, spread, remainder, level)]
    return [*averages, Estimate("cate", spread * (under - without))]


def _standardised(data: Point) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariates that vary, a row for each, for the sample and for the units whose `cate` is asked for."""
    x, asked = data.covariates.T, data.cate_covariates.T
    if data.cluster is not None:  # A unit's weight depends on its cluster's size, so the effect may depend on it too.
        size = np.log(np.bincount(data.cluster))[data.cluster]
        x = np.vstack([x, size])
        asked = x if data.new_covariates is None else np.vstack([asked, np.full(asked.shape[1], size.mean())])
    low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
    varies = (high > low).ravel()
    low, high = low[varies], high[varies]
    z, asked = ((np.ascontiguousarray(values[varies]) - low) / (high - low) for values in (x, asked))
    mean, sd = z.mean(axis=1, keepdims=True), z.std(axis=1, keepdims=True)
    return (z - mean) / sd, (asked.clip(0, 1) - mean) / sd


def _regressions(data: Point, z: np.ndarray, rng: np.random.Generator) -> tuple[Model, Model]:
    """Return the regression of the treatment, and that of the outcome, which uses the first one's propensity."""
    rows = _searched(data, z, rng)
    dictionary = Dictionary(z[:, rows])

    def regress(units: Units, outcome: Outcome, arms: bool, rounds: tuple[int, int]) -> Model:
        chain = Chain(units.take(rows), outcome[rows], dictionary, arms, rng)
        return Model(chain, chain.run(*rounds), units, outcome)

    units, y, arm = Units(z, data.treated, np.zeros(len(data))), data.outcome, data.treated.astype(float)
    treatment = regress(units, Outcome(arm, True, z, data.cluster), False, TREATMENT_ROUNDS)
    binary = data.binary and np.ptp(y) > 0
    explanatory = np.vstack([z, (arm - arm.mean()) / arm.std()]).clip(-3, 3)
    outcome = Outcome(y if binary else (y - y.mean()) / (y.std() or 1), binary, explanatory, data.cluster)
    return treatment, regress(units._replace(log_odds=treatment.predictor), outcome, True, OUTCOME_ROUNDS)


def _searched(data: Point, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rows among which terms are sought. A small arm keeps all its units."""
    treated = data.treated
    if len(treated) <= SEARCHED:
        return np.arange(len(treated))
    smaller, larger = sorted((np.flatnonzero(treated), np.flatnonzero(~treated)), key=len)
    count = min(len(smaller), SEARCHED // 2)
    drawn = rng.choice(smaller, count, replace=False), rng.choice(larger, SEARCHED - count, replace=False)
    # With its extremes, nothing that varies is constant among these rows, and no term extrapolates beyond them.
    extremes = z.argmin(axis=1), z.argmax(axis=1), [data.outcome.argmin(), data.outcome.argmax()]
    return np.unique(np.concatenate([*drawn, *extremes]))


def _average_effects(model: Model, data: Point, spread: float, remainder: float, level: float) -> list[Estimate]:
    """Return `ate`, `att` and `satt`. `spread` turns the model's scale into the outcome's.

    Each variance is a sandwich variance times 1 + `remainder`, plus the uncertainty that no residual shows.
    """
    treated, n = data.treated, len(data)
    shares = np.array([np.full(n, 1 / n), treated / treated.sum()])
    means, gradients = np.zeros((2, n)), np.zeros((2, 2, len(model.coefficients)))
    for rows in chunks(n):
        for arm in (0, 1):
            features = model.features(model.units.take(rows).under(bool(arm)))
            means[arm, rows], slopes = model.outcome.mean(model.coefficients @ features)
            gradients[arm] += shares[:, rows] * slopes @ features.T
    weights, residuals, unseen = model.unit_errors(np.vstack([gradients[1] - gradients[0], gradients[0, 1]]))
    effects, residuals, unseen = spread * (means[1] - means[0]), spread * residuals, spread**2 * unseen

    estimates = []
    for estimand, share, weight in zip(("ate", "att"), shares, weights, strict=False):
        value = share @ effects
        estimates.append(
            population_effect(estimand, value, weight * residuals + share * (effects - value), data, level)
        )
    value = spread * shares[1] @ (model.outcome.values - means[0])
    estimates.append(sample_effect(value, shares[1] - weights[2], residuals, data, level))
    return [
        _widened(estimate, more + remainder * estimate.se**2, data.binary, level)
        for estimate, more in zip(estimates, unseen, strict=True)
    ]


def _widened(estimate: Estimate, variance: float, binary: bool, level: float) -> Estimate:
    """Add an independent normal error with this variance to the estimate's SE and interval."""
    margin, most = ndtri((1 + level) / 2) * variance**0.5, 1 if binary else np.inf
    return replace(
        estimate,
        se=float(np.hypot(estimate.se, variance**0.5)),
        lower=max(estimate.value - np.hypot(estimate.value - estimate.lower, margin), -most),
        upper=min(estimate.value + np.hypot(estimate.upper - estimate.value, margin), most),
    )
