"""The terms of regression models. A design has one row per term, which suits the memory layout."""

from collections.abc import Sequence
from itertools import combinations
from typing import TypeVar

import numpy as np

from causalarena.problems import Visits

KNOT_QUANTILES = (0.05, 0.275, 0.5, 0.725, 0.95)
MIN_ROWS_PER_OUTCOME = 5
MAX_CROSSED = 4

Name = TypeVar("Name")


def basis(terms: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Centred, uncorrelated terms of variance 1 with the same span, less what is constant or collinear."""
    design = np.array(terms, dtype=float).reshape(len(terms), rows)
    means = design.mean(axis=1)
    design -= means[:, None]
    covariance = design @ design.T / rows
    spread = np.sqrt(covariance.diagonal())
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12 * np.abs(means))
    variances, axes = np.linalg.eigh(covariance * scale * scale[:, None])
    kept = variances > 1e-11
    return (axes[:, kept] * scale[:, None] / np.sqrt(variances[kept])).T @ design


def crossed(covariates: Sequence[Name]) -> list[tuple[Name, Name]]:
    """The pairs whose products are terms: all among a few covariates, and none among many, where they are noise."""
    return list(combinations(covariates, 2)) if len(covariates) <= MAX_CROSSED else []


def spline(x: np.ndarray) -> list[np.ndarray]:
    """A natural cubic spline, which is a line if there are fewer than 3 distinct knots."""
    knots = np.unique(np.quantile(x, KNOT_QUANTILES))
    if len(knots) < 3:
        return [x]
    cubes = np.maximum(x - knots[:, None], 0) ** 3
    slopes = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return [x, *(slopes[:-1] - slopes[-1])]


def time_terms(data: Visits, rows: np.ndarray | slice, outcome: np.ndarray) -> list[np.ndarray]:
    """An indicator for each visit if visits are shared and each has both outcomes often enough, or else a spline."""
    start = data.start[rows]
    if data.schedule is not None and len(data.schedule) * MIN_ROWS_PER_OUTCOME <= len(start):
        at_visit = [here for time in data.schedule if (here := start == time).any()]
        rarest = min(np.count_nonzero(here & side) for here in at_visit for side in (outcome, ~outcome))
        if rarest >= MIN_ROWS_PER_OUTCOME:
            return at_visit[1:]
    return spline(start)
