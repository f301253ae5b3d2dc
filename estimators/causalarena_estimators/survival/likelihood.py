"""Newton's method, and the robust standard error of a treatment coefficient."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_STEPS = 100
UNINFORMATIVE_VARIANCE = 1e4


class CannotEstimate(Exception):
    """These data do not determine an answer. The fit counts as failed."""


class Curve(NamedTuple):
    """A log-likelihood at one point."""

    value: float
    gradient: np.ndarray
    information: np.ndarray


def maximise(curve_at: Callable[[np.ndarray], Curve], start: np.ndarray, model: str) -> tuple[np.ndarray, Curve]:
    point, curve = start, curve_at(start)
    for _ in range(MAX_STEPS):
        # Absolute curvatures make the step an ascent even where the likelihood is not concave.
        curvatures, axes = np.linalg.eigh(curve.information)
        step = axes @ (axes.T @ curve.gradient / np.maximum(np.abs(curvatures), 1e-10))
        if step @ curve.gradient < 1e-12:
            return point, curve
        with np.errstate(all="ignore"):
            for _ in range(50):
                tried = curve_at(point + step)
                if tried.value > curve.value - 1e-12 * abs(curve.value) and np.isfinite(tried.information).all():
                    break
                step = step / 2
            else:
                break
        point, curve = point + step, tried
    raise CannotEstimate(f"the {model} model did not converge")


def robust_se(information: np.ndarray, scores_by_person: np.ndarray) -> float:
    """The sandwich SE of the first coefficient. Weights count as known, which is conservative."""
    curvatures, axes = np.linalg.eigh(information)
    inverse_row = axes @ (axes[0] / np.maximum(curvatures, 1e-10))
    # Where the coefficient runs off to infinity, the sandwich shrinks rather than grows.
    if inverse_row[0] > UNINFORMATIVE_VARIANCE:
        raise CannotEstimate("the effect is not identified: the treated or the untreated have no events, or no peers")
    return float(np.linalg.norm(inverse_row @ scores_by_person))
