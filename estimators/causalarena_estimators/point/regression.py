"""The difference in means, and its adjustment by least squares."""

from dataclasses import replace

import numpy as np

from causalarena import Context, Estimate, Estimator, NotApplicable
from causalarena.problems import Point
from causalarena_estimators.point.inference import population_effect, require_arms, sample_effect

COLLINEAR = 1e-11
"""A term is left out if the earlier ones explain all but this share of its sum of squares."""


class Unadjusted(Estimator[Point]):
    """The treated units' mean outcome less the controls', with Welch's interval. It suits a randomised trial."""

    name = "unadjusted"
    estimands = ("ate", "att", "satt")
    assumes = ("no hidden confounding", "no confounding")
    uses_covariates = False

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        require_arms(data, 2)
        return least_squares(replace(data, covariates=data.covariates[:, :0], new_covariates=None), context.level)[:3]


class LeastSquares(Estimator[Point]):
    """A linear regression in each arm, whose difference is averaged over the units, with robust SEs.

    In a randomised trial it is valid whatever the outcome's shape: see Lin, "Agnostic notes on regression adjustments
    to experimental data". Otherwise the outcome must be linear in the covariates.
    """

    name = "ols"
    estimands = ("ate", "att", "satt", "cate")
    assumes = ("no hidden confounding", "linear outcomes")

    interactions: bool = True
    """Whether the arms have slopes of their own. If not, every estimate is the coefficient of treatment."""

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        require_arms(data, 2)
        return least_squares(data, context.level, self.interactions)


def least_squares(data: Point, level: float, interactions: bool = True) -> list[Estimate]:
    """Regress the outcome on x and on treatment times x, where x starts with 1. Return the four effects."""
    treated, y = data.treated, data.outcome - data.outcome.mean()
    centre, spread = data.covariates.mean(axis=0), np.ptp(data.covariates, axis=0)
    x, new = (
        np.column_stack([np.ones(len(rows)), (rows - centre) / np.where(spread, spread, np.inf)])
        for rows in (data.covariates, data.cate_covariates)
    )
    d, modifiers = x.shape[1], x.shape[1] if interactions else 1
    terms = np.hstack([x, treated[:, None] * x[:, :modifiers]])
    products = terms.T @ terms
    # A slope that one arm cannot show, as for a category that it lacks, is thereby taken from the other arm.
    kept = _independent(products)
    own = kept >= d
    each_arm = int(own.sum())
    if interactions and d > 1 and (fewest := np.bincount(treated).min()) <= each_arm:
        raise NotApplicable(f"an arm has {fewest} units, too few for its {each_arm} terms. Try interactions=false")
    if len(kept) >= len(y):
        raise NotApplicable(f"{len(y)} units are too few for {d - 1} covariates")
    if d not in kept:
        raise NotApplicable("there is no overlap: the covariates decide the treatment")

    terms, x, new = terms[:, kept], x[:, kept[own] - d], new[:, kept[own] - d]
    unit_weights = terms @ np.linalg.inv(products[np.ix_(kept, kept)])
    coefficients = y @ unit_weights
    residuals = _rescaled(y - terms @ coefficients, np.einsum("ij,ij->i", unit_weights, terms))
    effects = x @ coefficients[own]

    estimates = []
    for estimand, shares in (("ate", np.full(len(y), 1 / len(y))), ("att", treated / treated.sum())):
        value, weights = shares @ effects, unit_weights[:, own] @ (shares @ x)
        errors = weights * residuals + shares * (effects - value)
        estimates.append(population_effect(estimand, value, errors, data, level, each_arm))
    estimates.append(sample_effect(value, weights, residuals, data, level, each_arm))
    cate = new @ coefficients[own]
    return [*estimates, Estimate("cate", cate.clip(-1, 1) if data.binary else cate)]


def _independent(products: np.ndarray) -> np.ndarray:
    """Return the positions of the terms that add something to those before them, given their sums of products."""
    rest, kept = products.copy(), []
    for j in range(len(rest)):
        if rest[j, j] > COLLINEAR * products[j, j]:
            kept.append(j)
            rest[j:, j:] -= np.outer(rest[j:, j], rest[j, j:] / rest[j, j])
    return np.array(kept)


def _rescaled(residuals: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """Undo the fit's shrinking of each residual, as in the HC2 variance. A unit that is fitted exactly gets the SD."""
    exact = leverage > 1 - 1e-8
    sd = np.sqrt(residuals @ residuals / np.sum(1 - leverage))
    return np.where(exact, sd, residuals / np.sqrt(np.where(exact, 1, 1 - leverage)))
