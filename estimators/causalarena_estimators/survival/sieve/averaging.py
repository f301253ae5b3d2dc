"""Estimates of the blip's coefficients from a quadratic pseudo-likelihood."""

from math import comb
from typing import NamedTuple

import numpy as np

CONSTANT = 0.3
"""The prior chance of a constant blip. Every other number of terms is equally likely."""
SIZES, SIZE_CHANCES = (0.07, 0.2), (0.8, 0.2)
"""The prior SD of all of a model's coefficients is one of these."""
AVERAGE_SIZE, WIDE_SIZE = 10.0, 0.3
ROOM = 3
SHORTLIST = 8


class Evidence(NamedTuple):
    """The pseudo-log-likelihood is score' theta - theta' information theta / 2."""

    information: np.ndarray
    score: np.ndarray


def average_effect(evidence: Evidence, averaged: np.ndarray) -> tuple[float, float]:
    """The first coefficient and its SE, with every term in and little shrunk. Averaging models would under-cover.

    More terms share one prior variance of psi, except that those with large `averaged` coefficients get room for them.
    """
    variances = WIDE_SIZE**2 / max(1, (len(averaged) - 1) / SHORTLIST) + (ROOM * averaged) ** 2
    variances[0] = AVERAGE_SIZE**2
    covariance = np.linalg.inv(evidence.information + np.diag(1 / variances))
    return covariance[0] @ evidence.score, covariance[0, 0] ** 0.5


def model_average(evidence: Evidence, needs: np.ndarray) -> np.ndarray:
    """The posterior mean of the coefficients.

    The models are the subsets of a shortlist, so their number is bounded. Each term in turn is swept into a copy of
    every model so far, which solves them all in a few array operations.
    """
    listed = _shortlist(evidence, needs)
    count = len(listed)
    tableau = _tableau(Evidence(evidence.information[np.ix_(listed, listed)], evidence.score[listed]), SIZES)
    size, included = np.array(SIZES), np.tile(np.arange(count) == 0, (len(SIZES), 1))
    log_weight, tableau = np.log(SIZE_CHANCES), _swept(tableau, 0)
    for term in range(1, count):
        allowed = included[:, needs[listed[term], listed]].all(axis=1)
        parents = tableau[allowed]
        occam = np.log(parents[:, term, term] * size[allowed] ** 2) / 2
        log_weight = np.append(log_weight, log_weight[allowed] - occam)
        tableau = np.concatenate([tableau, _swept(parents, term)])
        included = np.concatenate([included, included[allowed] | (np.arange(count) == term)])
        size = np.append(size, size[allowed])

    log_weight += _log_prior(included.sum(axis=1) - 1, len(needs) - 1) - tableau[:, -1, -1] / 2
    weight = np.exp(log_weight - log_weight.max())
    weight /= weight.sum()
    mean = np.zeros(len(needs))
    mean[listed] = weight @ (tableau[:, :-1, -1] * included)
    return mean


def _shortlist(evidence: Evidence, needs: np.ndarray) -> np.ndarray:
    """The constant, and the terms that forward selection takes first, each with those it needs."""
    if len(needs) <= 1 + SHORTLIST:
        return np.arange(len(needs))
    tableau, listed = _swept(_tableau(evidence, SIZES[-1:]), 0), np.arange(len(needs)) == 0
    while (room := 1 + SHORTLIST - listed.sum()) > 0:
        (left,) = np.nonzero(~listed & ((needs & ~listed).sum(axis=1) < room))
        best = left[(tableau[0, left, -1] ** 2 / tableau[0, left, left]).argmax()]
        for term in (*np.flatnonzero(needs[best] & ~listed), best):
            tableau, listed[term] = _swept(tableau, term), True
    return np.flatnonzero(listed)


def _tableau(evidence: Evidence, sizes: tuple[float, ...]) -> np.ndarray:
    """For each prior SD, the posterior precision of the full model, bordered by the score."""
    score = evidence.score[:, None]
    bordered = np.block([[evidence.information, score], [score.T, 0]])
    return np.array([bordered + np.diag([AVERAGE_SIZE**-2, *[size**-2] * (len(score) - 1), 0]) for size in sizes])


def _swept(tableau: np.ndarray, term: int) -> np.ndarray:
    """A Gauss-Jordan step. The last column then holds the model's solution, and the corner minus its fit."""
    row = tableau[:, term] / tableau[:, term, term, None]
    swept = tableau - tableau[:, :, term, None] * row[:, None]
    swept[:, term] = row
    return swept


def _log_prior(terms: np.ndarray, offered: int) -> np.ndarray:
    """Equal within a number of terms, and shared with the models of that number that miss the shortlist."""
    numbers = np.arange(terms.max() + 1)
    chance = np.append(CONSTANT, np.full(terms.max(), (1 - CONSTANT) / max(terms.max(), 1)))
    listed_share = np.array([comb(numbers[-1], number) / comb(offered, number) for number in numbers])
    return np.log(chance * listed_share / np.bincount(terms))[terms]
