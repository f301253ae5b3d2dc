"""Terms, which are products of simple functions of one covariate each, and a fast screen of the terms to try next."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

BINS = 24
TAILS = (0.003, 0.01, 0.99, 0.997)
"""These quantiles are knots too, because a curve often bends most where few units lie."""
TREATMENT = 2**31
"""The treatment's number as a covariate. It is the largest, so the treatment comes last in a term."""


class Shape(IntEnum):
    LINE, SQUARE, CUBE, STEP_ABOVE, STEP_BELOW, HINGE_ABOVE, HINGE_BELOW = range(7)


POWERS = (Shape.LINE, Shape.SQUARE, Shape.CUBE)
STEPS = (Shape.STEP_ABOVE, Shape.STEP_BELOW)
HINGES = (Shape.HINGE_ABOVE, Shape.HINGE_BELOW)
SHAPE_PRIOR = (0.35, 0.1, 0.05, 0.125, 0.125, 0.125, 0.125)
DISTINCT_KNOTS = 10
"""Close knots fit alike, so the prior counts no more than this many for a covariate."""


class Factor(NamedTuple):
    """A function of one standardised covariate. A hinge is the distance beyond its knot, and 0 on the other side."""

    covariate: int
    shape: Shape
    knot: float = 0.0

    def at(self, z: np.ndarray) -> np.ndarray:
        if self.shape in POWERS:
            return z if self.shape == Shape.LINE else z * z if self.shape == Shape.SQUARE else z * z * z
        beyond = z - self.knot if self.shape in (Shape.STEP_ABOVE, Shape.HINGE_ABOVE) else self.knot - z
        return (beyond > 0).astype(float) if self.shape in STEPS else np.maximum(beyond, 0)


Term = tuple[Factor, ...]
"""Distinct factors in sorted order. The empty term is the constant 1."""
TREATED, CONTROL = Factor(TREATMENT, Shape.STEP_ABOVE, 0.5), Factor(TREATMENT, Shape.STEP_BELOW, 0.5)


def times(term: Iterable[Factor], *factors: Factor) -> Term:
    return tuple(sorted({*term, *factors}))


def without_arm(term: Term) -> Term:
    return term[:-1] if term and term[-1].covariate == TREATMENT else term


class Products:
    """Evaluates terms on some units. `z` holds their standardised covariates, one row for each covariate.

    Each factor has a mean square of 1 where it is not 0, on the units of `scaled_as`, so one prior suits every term.
    """

    def __init__(self, z: np.ndarray, treated: np.ndarray, scaled_as: "Products | None" = None) -> None:
        self.z, self.treated, self._scaled_as = z, treated, scaled_as
        self._factors = {TREATED: treated.astype(np.float32), CONTROL: (~treated).astype(np.float32)}

    def __call__(self, terms: Sequence[Term], weight: np.ndarray | float = 1.0) -> np.ndarray:
        values, weight = np.empty((len(terms), len(self.treated)), np.float32), np.asarray(weight, np.float32)
        for row, term in zip(values, terms, strict=True):
            np.multiply(weight, self._factor(term[0]) if term else 1, out=row)
            for factor in term[1:]:
                row *= self._factor(factor)
        return values

    def _factor(self, factor: Factor) -> np.ndarray:
        if factor not in self._factors:
            if len(self._factors) * len(self.treated) > 2e7:
                self._factors = {arm: self._factors[arm] for arm in (TREATED, CONTROL)}
            values = factor.at(self.z[factor.covariate])
            reference = values if self._scaled_as is None else factor.at(self._scaled_as.z[factor.covariate])
            scale = np.sqrt((reference @ reference or 1) / (np.count_nonzero(reference) or 1))
            self._factors[factor] = (values / scale).astype(np.float32)
        return self._factors[factor]


class Binned:
    """One covariate in bins, with its factors. `table` holds each factor's value at the middle of each bin."""

    def __init__(self, covariate: int, z: np.ndarray) -> None:
        self.order = np.argsort(z, kind="stable")
        ordered = z[self.order]
        self.gaps = np.flatnonzero(ordered[1:] > ordered[:-1])
        """The positions in `order` after which the value rises. `cuts` are the knots that fall there."""
        self.cuts = knots = (ordered[self.gaps] + ordered[self.gaps + 1]) / 2
        if len(knots) >= BINS:
            positions = np.append(TAILS, np.arange(1, BINS) / BINS) * len(z)
            knots = knots[np.unique(np.searchsorted(self.gaps[:-1], positions))]
        self.bin = np.searchsorted(knots, z)
        self.middles = np.bincount(self.bin, z) / np.bincount(self.bin)
        self.factors = [Factor(covariate, shape, knot) for shape in STEPS for knot in knots.tolist()]
        self.shape_prior = [0.5] * len(Shape)
        if len(knots) > 1:
            self.factors[:0] = [Factor(covariate, shape) for shape in POWERS]
            bends = knots[:: max(1, 2 * len(knots) // BINS)].tolist()
            self.factors += [Factor(covariate, shape, knot) for shape in HINGES for knot in bends]
            ways = min(len(knots), DISTINCT_KNOTS)
            self.shape_prior = [SHAPE_PRIOR[shape] / (1 if shape in POWERS else ways) for shape in Shape]
        self.table = np.array([factor.at(self.middles) for factor in self.factors], np.float32)

    def gains_beside(self, present: Sequence[Factor], weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Return what each factor adds to a constant and those present, given the sums in each bin."""
        known = np.array([np.ones(len(self.middles)), *(factor.at(self.middles) for factor in present)])
        weighted = known * weights
        gram = weighted @ known.T
        gram += np.diag(1e-8 * gram.diagonal() + 1e-9)
        new = self.table - np.linalg.solve(gram, weighted @ self.table.T).T @ known
        return (new @ residuals) ** 2 / ((new * new + 1e-4 * self.table**2) @ weights + 1e-9)


class Dictionary:
    """Every factor on a grid of knots. Sums within bins score all of them at the cost of one pass over the data."""

    def __init__(self, z: np.ndarray) -> None:
        self.covariates = [Binned(covariate, values) for covariate, values in enumerate(z)]
        self.factors = [factor for binned in self.covariates for factor in binned.factors]
        self.first_factor = np.cumsum([0, *(len(binned.factors) for binned in self.covariates)])
        self.shape_prior = np.array([self.covariates[f.covariate].shape_prior[f.shape] for f in self.factors])
        first_bin = np.cumsum([0, *(len(binned.middles) for binned in self.covariates)])
        self._bins = [slice(start, end) for start, end in pairwise(first_bin)]
        bins = np.array([binned.bin for binned in self.covariates]).T + first_bin[:-1]
        layout = np.ones(bins.size, np.float32), bins.ravel(), np.arange(len(bins) + 1) * len(z)
        self._membership = sparse.csr_array(layout, shape=(len(bins), first_bin[-1])).T

    def gains(self, parents: np.ndarray, residual: np.ndarray, present: Sequence[Sequence[Factor]]) -> np.ndarray:
        """Return about how much each parent times each factor would lower the residual sum of squares.

        `present` lists the factors that already multiply each parent. Other terms of the model are not allowed for.
        """
        squares = parents * parents
        sizes = squares.sum(axis=1) + np.float32(1e-20)
        residual = residual.astype(np.float32)
        products = parents * residual - squares * (parents @ residual / sizes)[:, None]
        sums = self._membership @ np.ascontiguousarray(np.vstack([squares, products]).T)
        weights, residuals = ([half[bins] for bins in self._bins] for half in np.hsplit(sums, 2))
        gains = []
        for binned, weight, rest in zip(self.covariates, weights, residuals, strict=True):
            square = binned.table**2 @ weight
            spread = square - (binned.table @ weight) ** 2 / sizes
            gains.append((binned.table @ rest) ** 2 / (np.abs(spread) + 1e-4 * square + 1e-9))
        for parent, factors in enumerate(present):
            for covariate in {factor.covariate for factor in factors} - {TREATMENT}:
                if len((binned := self.covariates[covariate]).cuts) > 1:
                    own = [factor for factor in factors if factor.covariate == covariate]
                    sums_in_bins = weights[covariate][:, parent], residuals[covariate][:, parent]
                    gains[covariate][:, parent] = binned.gains_beside(own, *sums_in_bins)
        return np.concatenate(gains).T
