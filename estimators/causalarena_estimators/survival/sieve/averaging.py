"""Bayesian model averaging of the blip's coefficients, from a quadratic pseudo-likelihood.

The first term is the intercept, and is in every model. `parents[i, j]` says that term i may be in a model only together
with term j.
"""

from math import comb
from typing import NamedTuple

import numpy as np

from causalarena_estimators.numerics import logistic, logit

CONSTANT_PRIOR = 0.3
"""The prior probability of a constant blip. Every other number of terms is equally likely."""
PRIOR_SDS, PRIOR_SD_CHANCES = (0.07, 0.2), (0.8, 0.2)
"""All of a model's coefficients share one prior SD, which is one of these, with these probabilities."""
INTERCEPT_SD, WIDE_SD = 10.0, 0.3
"""The prior SD of the intercept, and that of the other coefficients in `average_effect`."""
SD_PER_COEFFICIENT = 5
"""In `average_effect`, a term's prior variance grows by the square of this times its averaged coefficient."""
CURVES_PRIOR, CURVE_SD = 0.1, 0.15
"""The prior probability that the blip needs curves beyond squares, and their prior SD when that is judged."""
NEGLIGIBLE = 0.01
"""Curves with a posterior probability under this are not fitted."""
SHORTLIST = 8
"""The models are the subsets of this many terms."""


class PseudoLikelihood(NamedTuple):
    """For coefficients theta, the pseudo-log-likelihood is score' theta - theta' information theta / 2."""

    information: np.ndarray
    score: np.ndarray


def average_effect(likelihood: PseudoLikelihood, averaged: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Return the intercept, its SE and its slope in the score, in the model with every term and a wide prior.

    The SE counts the estimate's variance and the estimated bias from that prior. An interval from the model average
    would under-cover. Where the terms outnumber the shortlist, their prior variances shrink so that the total stays the
    same. A term with a large `averaged` coefficient gets a wider prior.
    """
    variances = WIDE_SD**2 / max(1, (len(averaged) - 1) / SHORTLIST) + (SD_PER_COEFFICIENT * averaged) ** 2
    variances[0] = INTERCEPT_SD**2
    covariance = np.linalg.inv(likelihood.information + np.diag(1 / variances))
    slope, coefficients = covariance[0], covariance @ likelihood.score
    variance, bias = slope @ likelihood.information @ slope, slope @ (coefficients / variances)
    return coefficients[0], np.sqrt(variance + bias**2), slope


def blip_coefficients(likelihood: PseudoLikelihood, parents: np.ndarray, curves: int) -> np.ndarray:
    """Return the mean of two model averages, with and without the last `curves` terms, weighted by the evidence.

    Offering the curves always would dilute the prior of the simpler terms.
    """
    plain = len(parents) - curves
    precisions = np.repeat([INTERCEPT_SD, WIDE_SD, CURVE_SD], [1, plain - 1, curves]) ** -2.0
    root = np.linalg.cholesky(likelihood.information + np.diag(precisions))
    log_bayes_factors = np.linalg.solve(root, likelihood.score) ** 2 / 2 - np.log(root.diagonal() / precisions**0.5)
    chance = logistic(logit(CURVES_PRIOR) + log_bayes_factors[plain:].sum())[0]

    without = PseudoLikelihood(likelihood.information[:plain, :plain], likelihood.score[:plain])
    simple = np.append(model_average(without, parents[:plain, :plain]), np.zeros(curves))
    if not curves or chance < NEGLIGIBLE:
        return simple
    return simple + chance * (model_average(likelihood, parents) - simple)


def model_average(likelihood: PseudoLikelihood, parents: np.ndarray) -> np.ndarray:
    """Return the posterior mean of the coefficients.

    The models are the subsets of a shortlist, so their number is bounded. The sweep operator adds each term in turn to
    a copy of every model so far, which solves them all in a few array operations.
    """
    listed = _shortlist(likelihood, parents)
    count = len(listed)
    shortlisted = PseudoLikelihood(likelihood.information[np.ix_(listed, listed)], likelihood.score[listed])
    tableau = _tableau(shortlisted, PRIOR_SDS)
    sd, included = np.array(PRIOR_SDS), np.tile(np.arange(count) == 0, (len(PRIOR_SDS), 1))
    log_weight, tableau = np.log(PRIOR_SD_CHANCES), _swept(tableau, 0)
    for term in range(1, count):
        allowed = included[:, parents[listed[term], listed]].all(axis=1)
        smaller = tableau[allowed]
        complexity = np.log(smaller[:, term, term] * sd[allowed] ** 2) / 2
        log_weight = np.concatenate([log_weight, log_weight[allowed] - complexity])
        tableau = np.concatenate([tableau, _swept(smaller, term)])
        included = np.concatenate([included, included[allowed] | (np.arange(count) == term)])
        sd = np.concatenate([sd, sd[allowed]])

    log_weight += _log_prior(included.sum(axis=1) - 1, len(parents) - 1) - tableau[:, -1, -1] / 2
    weight = np.exp(log_weight - log_weight.max())
    weight /= weight.sum()
    mean = np.zeros(len(parents))
    mean[listed] = weight @ (tableau[:, :-1, -1] * included)
    return mean


def _shortlist(likelihood: PseudoLikelihood, parents: np.ndarray) -> np.ndarray:
    """Return the intercept and the terms that forward selection takes first, each with its parents."""
    if len(parents) <= 1 + SHORTLIST:
        return np.arange(len(parents))
    tableau, listed = _swept(_tableau(likelihood, PRIOR_SDS[-1:]), 0), np.arange(len(parents)) == 0
    while (room := 1 + SHORTLIST - listed.sum()) > 0:
        (left,) = np.nonzero(~listed & ((parents & ~listed).sum(axis=1) < room))
        best = left[(tableau[0, left, -1] ** 2 / tableau[0, left, left]).argmax()]
        for term in (*np.flatnonzero(parents[best] & ~listed), best):
            tableau, listed[term] = _swept(tableau, term), True
    return np.flatnonzero(listed)


def _tableau(likelihood: PseudoLikelihood, sds: tuple[float, ...]) -> np.ndarray:
    """For each prior SD, return the full model's posterior precision, with the score as a last row and column."""
    terms = np.arange(1, len(likelihood.score))
    tableau = np.zeros((len(sds), len(terms) + 2, len(terms) + 2))
    tableau[:, :-1, :-1] = likelihood.information
    tableau[:, -1, :-1] = tableau[:, :-1, -1] = likelihood.score
    tableau[:, 0, 0] += INTERCEPT_SD**-2
    tableau[:, terms, terms] += np.array(sds)[:, None] ** -2
    return tableau


def _swept(tableau: np.ndarray, term: int) -> np.ndarray:
    """Add a term to each model by a Gauss-Jordan step, which is the sweep operator.

    The last column then holds the model's coefficients, and its last entry is -score' coefficients.
    """
    row = tableau[:, term] / tableau[:, term, term, None]
    swept = tableau - tableau[:, :, term, None] * row[:, None]
    swept[:, term] = row
    return swept


def _log_prior(terms: np.ndarray, offered: int) -> np.ndarray:
    """Return the log prior of each model, from its number of `terms` out of the `offered` ones.

    Models with equally many terms are equally likely, and those outside the shortlist keep their share of the prior.
    """
    numbers = np.arange(terms.max() + 1)
    chance = np.append(CONSTANT_PRIOR, np.full(terms.max(), (1 - CONSTANT_PRIOR) / max(terms.max(), 1)))
    listed_share = np.array([comb(numbers[-1], number) / comb(offered, number) for number in numbers])
    return np.log(chance * listed_share / np.bincount(terms))[terms]
