"""Inverse probability weighting, and the two doubly robust estimators that add a model of the outcome to it.

Throughout, e is the propensity, and m0 and m1 are the mean outcomes without and with treatment.
"""

import numpy as np

from causalarena import Context, Estimate, NotApplicable
from causalarena.problems import Point
from causalarena_estimators.numerics import Glm, logistic, logit, whitened
from causalarena_estimators.point.crossfit import FEWEST_UNITS, CrossFitted, Model, UsesPropensity
from causalarena_estimators.point.inference import given_overlap, population_effect, require_arms, sample_effect

MARGIN = 0.0005
"""TMLE keeps its scaled predictions this far from 0 and 1, so that they have log odds."""


class Weighting(UsesPropensity):
    """Each arm's mean outcome, with units weighted by the inverse of their probability of being in that arm.

    By default the propensity is a logistic regression on all units, and the SE allows for its being fitted. Any other
    model is cross-fitted, and the SE takes its weights as known.
    """

    name = "ipw"
    estimands = ("ate", "att", "satt")
    assumes = ("no hidden confounding", "overlap", "logistic propensity")

    propensity_model: Model = None
    """A scikit-learn classifier for the treatment. By default, a logistic regression with no penalty."""

    def fitted_propensity(self, data: Point, context: Context) -> np.ndarray:
        if self.propensity_model is not None:
            return super().fitted_propensity(data, context)
        require_arms(data, FEWEST_UNITS)
        terms = _linear_terms(data)
        if (fewest := np.bincount(data.treated).min()) < 2 * len(terms):
            raise NotApplicable(f"an arm has {fewest} units, too few for a logistic model with {len(terms)} terms")
        model = Glm(terms, np.zeros(len(terms)), penalty=np.full(len(terms), 1e-8))
        model.fit(data.treated, logistic)
        return logistic(model.predictor)[0]

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        a, y = data.treated, data.outcome
        e, alone = self.propensity(data, context)
        weights = {"m1": a / e, "m0": ~a / (1 - e), "m0 of treated": ~a * e / (1 - e)}
        means = {name: np.average(y, weights=w) for name, w in weights.items()}
        m1, m0, m0_of_treated = (np.full(len(y), mean) for mean in means.values())
        leverage = np.zeros(len(y))
        if self.propensity_model is None:
            # The sandwich variance of fitted weights equals that of AIPW with these three models of the outcome.
            terms = _linear_terms(data)
            slopes = np.linalg.solve(terms * (e * (1 - e)) @ terms.T, terms)
            m1 += e * (slopes @ (weights["m1"] * (1 - e) * (y - m1)) @ terms)
            m0 += (1 - e) * (slopes @ (weights["m0"] * e * (y - m0)) @ terms)
            m0_of_treated += (1 - e) * (slopes @ (weights["m0 of treated"] * (y - m0_of_treated)) @ terms)
            leverage = e * (1 - e) * np.einsum("ij,ij->j", slopes, terms)
        values = means["m1"] - means["m0"], y[a].mean() - means["m0 of treated"]
        # A unit pulls the fitted weights and its arm's mean towards itself, which hides part of its error.
        own = np.where(a, weights["m1"] / weights["m1"].sum(), weights["m0"] / weights["m0"].sum())
        inflation = 1 / ((1 - leverage) * (1 - own)).clip(0.1)
        return effects(data, e, m0, m1, m0_of_treated, alone, context.level, values, inflation)


class Augmented(CrossFitted):
    """The mean difference between two outcome models, corrected by their weighted residuals (AIPW).

    It is consistent if either the propensity or the outcome models are right, and its interval is valid if both are
    nearly right. This is the estimator of "Double/debiased machine learning for treatment and structural parameters".
    """

    name = "aipw"
    estimands = ("ate", "att", "satt")

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        (e, alone), (m0, m1) = self.propensity(data, context), self.outcomes(data, context)
        return effects(data, e, m0, m1, m0, alone, context.level)


class Targeted(CrossFitted):
    """The mean difference between two outcome models, each first shifted until its weighted residuals add up to 0.

    This is cross-fitted targeted maximum likelihood estimation (TMLE). It shares the theory of `aipw`, but its
    predictions stay within the outcome's range, which helps with large weights and binary outcomes.
    """

    name = "tmle"
    estimands = ("ate", "att", "satt")

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        a, y = data.treated, data.outcome
        (e, alone), (m0, m1) = self.propensity(data, context), self.outcomes(data, context)
        limits = (0, 1) if data.binary else (np.min([y, m0, m1]), np.max([y, m0, m1]))
        pairs = (m0, ~a / (1 - e)), (m1, a / e), (m0, ~a * e / (1 - e))
        m0, m1, m0_of_treated = (targeted(y, m, weights, *limits) for m, weights in pairs)
        return effects(data, e, m0, m1, m0_of_treated, alone, context.level)


def targeted(y: np.ndarray, predictions: np.ndarray, weights: np.ndarray, low: float, high: float) -> np.ndarray:
    """Shift the predictions' log odds, on a scale from `low` to `high`, until their weighted mean is that of y."""
    from scipy.optimize import brentq

    mean, used = np.average(y, weights=weights), weights > 0
    if not low + 1e-12 * (high - low) < mean < high - 1e-12 * (high - low):
        return np.full(len(y), mean)
    scaled = ((predictions - low) / (high - low)).clip(MARGIN, 1 - MARGIN)
    log_odds, goal = np.log(scaled / (1 - scaled)), (mean - low) / (high - low)
    own, shares, reach = log_odds[used], weights[used] / weights.sum(), abs(logit(goal)) - logit(MARGIN) + 1
    shift = brentq(lambda shift: shares @ logistic(own + shift)[0] - goal, -reach, reach)
    return low + (high - low) * logistic(log_odds + shift)[0]


def scores(data: Point, e: np.ndarray, m0: np.ndarray, m1: np.ndarray) -> np.ndarray:
    """Return each unit's doubly robust score, whose mean given the covariates is the effect."""
    a, y = data.treated, data.outcome
    return m1 - m0 + a * (y - m1) / e - ~a * (y - m0) / (1 - e)


def effects(
    data: Point,
    e: np.ndarray,
    m0: np.ndarray,
    m1: np.ndarray,
    m0_of_treated: np.ndarray,
    alone: dict[str, float],
    level: float,
    values: tuple[float, float] | None = None,
    inflation: np.ndarray | float = 1.0,
) -> list[Estimate]:
    """Return `ate`, `att` and `satt` with the variances of AIPW. Their `values` are those of AIPW too, if not given.

    Each unit's part in the error is multiplied by its `inflation`.
    """
    a, n, treated = data.treated, len(data), np.count_nonzero(data.treated)
    for_all = scores(data, e, m0, m1)
    weights, residuals = np.where(a, 1, -e / (1 - e)) / treated, data.outcome - m0_of_treated
    ate, att = for_all.mean(), weights @ residuals
    shown_ate, shown_att = values or (ate, att)
    estimates = [
        population_effect("ate", shown_ate, inflation * (for_all - ate) / n, data, level),
        population_effect("att", shown_att, inflation * (weights * residuals - a * att / treated), data, level),
        sample_effect(shown_att, weights, inflation * residuals, data, level),
    ]
    return [given_overlap(each, alone) for each in estimates]


def _linear_terms(data: Point) -> np.ndarray:
    return np.vstack([np.ones(len(data)), whitened(list(data.covariates.T), len(data))])
