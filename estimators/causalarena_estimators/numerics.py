"""The numerical tools that the estimators share: terms, whitening, Newton's method and penalised regressions.

A term is one predictor of a regression, with a value for each observation. Unless a function says otherwise, an array
of terms has one row for each term, because NumPy is many times faster along a long, contiguous axis.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np

KNOT_QUANTILES = (0.05, 0.275, 0.5, 0.725, 0.95)
MAX_CROSSED = 4
RIDGE_PENALTIES = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 1e9])
"""The candidates of `ridge`, which multiplies each by the number of observations."""
ROUNDING = 1e-14
"""A part of a term that is under this share of the whole may be rounding error."""
CONVERGED = 1e-12
"""Newton's method stops when the squared length of a step, in standard errors, is below this."""
SAFE_MOVE = 3.0
"""Newton's method cannot swing to and fro on a logistic model while no log odds move by more than this."""

Name = TypeVar("Name")
Family = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A function that gives each observation's mean and variance from its linear predictor."""


class CannotEstimate(Exception):
    """These data do not determine an answer. The fit counts as failed."""


def standardised(terms: Sequence[np.ndarray] | np.ndarray, n: int, tolerance: float = 1e-12) -> np.ndarray:
    """Scale each term, of `n` values, to mean 0 and SD 1.

    A term is left out as constant if its SD is at most `tolerance` times its mean, which rounding alone could cause.
    """
    scaled = np.array(terms, dtype=float, order="C").reshape(len(terms), n)
    mean = scaled.mean(axis=1, keepdims=True)
    scaled -= mean
    sd = np.sqrt(np.einsum("ij,ij->i", scaled, scaled) / n)[:, None]
    varies = (sd > tolerance * np.abs(mean)).ravel()
    scaled = scaled if varies.all() else scaled[varies]
    scaled *= 1 / sd[varies]
    return scaled


def whitening(moments: np.ndarray, smallest: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix W for which W' `moments` W is the identity, and the eigenvalue behind each of its columns.

    Directions with an eigenvalue up to `smallest` are left out as collinear. By default that is 1e-10 of the largest.
    """
    eigenvalues, axes = np.linalg.eigh(moments)
    kept = eigenvalues > (1e-10 * eigenvalues.max(initial=0) if smallest is None else smallest)
    return axes[:, kept] / np.sqrt(eigenvalues[kept]), eigenvalues[kept]


def orthonormal(terms: Sequence[np.ndarray], n: int) -> tuple[np.ndarray, list[int]]:
    """Return centred, uncorrelated terms of variance 1 with the same span, and the positions of the terms behind them.

    A term is left out only if what it adds to the earlier ones is within its own rounding error. This is Gram and
    Schmidt's method. The terms' correlations would not do: they cannot tell the cube of a year from its square.
    """
    basis = np.ones((len(terms) + 1, n))
    kept: list[int] = []
    for position, term in enumerate(terms):
        earlier, rest = basis[: len(kept) + 1], np.array(term, dtype=float)
        rest /= np.abs(rest).max() or 1
        size = np.linalg.norm(rest)
        for _ in range(2):  # where little remains, a second pass removes what rounding left of the earlier terms
            rest -= earlier @ rest / n @ earlier
            if (length := np.linalg.norm(rest)) > size / 10:
                break
        if length > ROUNDING * size:
            kept.append(position)
            basis[len(kept)] = rest * (np.sqrt(n) / length)
    return basis[1 : len(kept) + 1], kept


def whitened(terms: Sequence[np.ndarray], n: int) -> np.ndarray:
    """Return centred, uncorrelated terms of variance 1 with the same span. Constant and collinear terms drop out."""
    return orthonormal(terms, n)[0]


def spline(x: np.ndarray) -> list[np.ndarray]:
    """Return the terms of a natural cubic spline in x. With fewer than 3 distinct knots, the only term is x."""
    knots = np.unique(np.quantile(x, KNOT_QUANTILES))
    if len(knots) < 3:
        return [x]
    beyond = np.maximum(x - knots[:, None], 0)
    cubes = beyond * beyond * beyond  # several times faster than a power
    slopes = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return [x, *(slopes[:-1] - slopes[-1])]


def interaction_pairs(covariates: Sequence[Name]) -> list[tuple[Name, Name]]:
    """Return every pair of a few covariates, and no pair of many, whose products would add mostly noise."""
    return list(combinations(covariates, 2)) if len(covariates) <= MAX_CROSSED else []


class LogLikelihood(NamedTuple):
    """A log-likelihood at one point, with its gradient and the negative of its Hessian."""

    value: float
    gradient: np.ndarray
    information: np.ndarray


def maximise(
    likelihood_at: Callable[[np.ndarray], LogLikelihood], start: np.ndarray, model: str
) -> tuple[np.ndarray, LogLikelihood]:
    """Maximise any log-likelihood by Newton's method, halving a step that lowers it. `model` names it in errors."""
    point, likelihood = start, likelihood_at(start)
    for _ in range(100):
        step = _positive_inverse(likelihood.information) @ likelihood.gradient
        if step @ likelihood.gradient < CONVERGED:
            return point, likelihood
        lowest = likelihood.value - 1e-12 * abs(likelihood.value)
        with np.errstate(all="ignore"):
            for _ in range(50):
                tried = likelihood_at(point + step)
                if tried.value > lowest and np.isfinite(tried.information).all():
                    break
                step = step / 2
            else:
                break
        point, likelihood = point + step, tried
    raise CannotEstimate(f"the {model} model did not converge")


def _positive_inverse(information: np.ndarray) -> np.ndarray:
    """Invert with every eigenvalue made positive, so that a step climbs even where the likelihood is not concave."""
    curvatures, axes = np.linalg.eigh(information)
    return axes / np.maximum(np.abs(curvatures), 1e-10) @ axes.T


def logistic(log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The family of logistic regression: return the probability and the variance of a binary outcome."""
    probability = 1 / (1 + np.exp(-np.maximum(log_odds, -500)))
    return probability, probability * (1 - probability)


def poisson(exposure: np.ndarray) -> Family:
    """Return the family of Poisson regression, whose linear predictor is the log of a rate per unit of `exposure`."""

    def family(log_rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected = exposure * np.exp(np.minimum(log_rate, 500))
        return expected, expected

    return family


def logit(probability: float) -> float:
    return np.log(probability / (1 - probability))


class Glm:
    """A generalised linear model with its canonical link, such as logistic regression, fitted by Newton's method.

    scikit-learn's logistic regression would take ten times as long as all the rest of an estimator.

    `start` holds the first coefficients, and `penalty` a ridge penalty for each. With `longest_move`, every step is
    cut so that no linear predictor moves by more than that. Without it, only a step that overshoots is shortened.
    Observations with a residual under `exempt_below` are already predicted perfectly, and may move any distance.

    After a fit, `coefficients` and `predictor` are the solution. `residual`, `information` and `curvature`, which is
    the information plus the penalty, date from just before the last step, which is negligible at the default tolerance.
    """

    max_steps = 200

    def __init__(
        self,
        terms: np.ndarray,
        start: np.ndarray,
        penalty: np.ndarray | None = None,
        longest_move: float | None = None,
        exempt_below: float = 0.0,
    ) -> None:
        self.terms, self.coefficients, self.predictor = terms, start, start @ terms
        self._penalty = np.zeros(len(terms)) if penalty is None else penalty
        self._longest_move, self._exempt_below = longest_move, exempt_below

    def fit(self, outcome: np.ndarray, family: Family, tolerance: float = CONVERGED) -> bool:
        """Go on from the present coefficients, and return whether a step's squared length fell below `tolerance`."""
        return any(self._step(outcome, family) < tolerance for _ in range(self.max_steps))

    def _step(self, outcome: np.ndarray, family: Family) -> float:
        """Take one Newton step, and return its full squared length in standard errors."""
        mean, variance = family(self.predictor)
        self.residual, self.information = outcome - mean, self._information(variance)
        # Without a penalty the information becomes singular where a term predicts some outcomes perfectly.
        invert = np.linalg.inv if self._penalty.any() else _positive_inverse
        self.curvature = self.information + np.diag(self._penalty)
        self._covariance = invert(self.curvature)
        gradient = self.terms @ self.residual - self._penalty * self.coefficients
        step = self._covariance @ gradient
        move = step @ self.terms

        def overshoots(share: float) -> bool:
            residual = outcome - family(self.predictor + share * move)[0]
            return move @ residual < step @ (self._penalty * (self.coefficients + share * step))

        counted = np.abs(self.residual) > self._exempt_below if self._exempt_below else True
        share, longest = 1.0, np.abs(move).max(where=counted, initial=0)
        if self._longest_move:
            share = self._longest_move / max(self._longest_move, longest)
        else:
            while share * longest > SAFE_MOVE and overshoots(share):
                share /= 2
        self.coefficients = self.coefficients + share * step
        self.predictor += share * move
        return step @ gradient

    def _information(self, variance: np.ndarray) -> np.ndarray:
        return self.terms * variance @ self.terms.T


class GroupedTerms:
    """Terms in groups, each of which gets one ridge penalty."""

    def __init__(self, groups: list[list[np.ndarray]]) -> None:
        self.terms = np.array([term for group in groups for term in group])
        self.sizes = np.array([len(group) for group in groups])
        self._single = self.terms.astype(np.float32)

    def information(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sums of products of the terms, in single precision for speed.

        That is enough to size a step. The diagonal is raised a little, so that rounding cannot make it singular.
        """
        scaled = self._single * np.sqrt(weights, dtype=np.float32)
        return (scaled @ scaled.T) * (1 + 1e-5 * np.eye(len(scaled)))


class GroupRidge(Glm):
    """A `Glm` that estimates each group's penalty while it fits, by MacKay's update.

    The first group's coefficients begin at `start` and keep `penalty`, each one number or one for every term. If that
    group's terms add up to 1, one number is the first linear predictor.
    """

    min_steps, max_steps = 4, 50
    first_penalty, penalty_limits = 10.0, (0.1, 1e4)

    def __init__(self, grouped: GroupedTerms, start: np.ndarray | float, penalty: np.ndarray | float = 1e-6) -> None:
        coefficients, penalties = np.zeros(len(grouped.terms)), np.full(len(grouped.terms), self.first_penalty)
        coefficients[: grouped.sizes[0]], penalties[: grouped.sizes[0]] = start, penalty
        super().__init__(grouped.terms, coefficients, penalties, longest_move=2.0)
        self._grouped, self._steps = grouped, 0

    def _step(self, outcome: np.ndarray, family: Family) -> float:
        length, sizes = super()._step(outcome, family), self._grouped.sizes
        if self._steps:
            firsts = sizes.cumsum() - sizes
            freedom = np.add.reduceat(1 - self._penalty * self._covariance.diagonal(), firsts)
            squares = np.add.reduceat(self.coefficients**2, firsts)
            self._penalty[sizes[0] :] = (freedom / (squares + 1e-30)).clip(*self.penalty_limits)[1:].repeat(sizes[1:])
        self._steps += 1
        return length if self._steps >= self.min_steps else np.inf  # the penalties need a few updates

    def _information(self, variance: np.ndarray) -> np.ndarray:
        return self._grouped.information(variance)
