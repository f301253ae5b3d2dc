"""What each fit loses on the measure that ranks it. The mean of an entry's losses orders entries as the measure does.

A measure that is no mean is linearised, so that any two estimators can be compared replicate by replicate.
"""

import numpy as np
import pandas as pd

from causalarena.scoring.fits import Fits
from causalarena.scoring.measures import interval_scores

ROOTS = ("rmse", "empirical_se", "model_se", "relative_precision")
"""Measures whose losses are on the squared scale."""
SIZES = (*ROOTS, "mse", "mae", "width", "interval_score", "seconds", "shared_seconds")
"""Measures that are compared across cells as multiples of the best. The others have a best near 0."""
LINEARISED = ("bias", "relative_bias", "model_se_error", "coverage", "bias_eliminated_coverage")


def losses(fits: Fits, board: pd.DataFrame, measure: str, level: float) -> np.ndarray:
    """NaN where a fit has none."""

    def of_entry(values: pd.Series) -> np.ndarray:
        return fits.entries.each(values.to_numpy())

    def side(distance: pd.Series) -> np.ndarray:
        return np.where(of_entry(distance) < 0, -1, 1)

    def holds(value: np.ndarray | float) -> np.ndarray:
        return np.where(np.isnan(lower), np.nan, (lower <= value) & (value <= upper))

    def squared_deviation() -> np.ndarray:
        n = board.replicates - board.failed
        return (fits.error - of_entry(board.bias)) ** 2 * of_entry(n / (n - 1))

    lower, upper, truth = fits["lower"], fits["upper"], fits["truth"]
    match measure:
        case "interval_score":
            return interval_scores(lower, upper, truth, level)
        case "width":
            return upper - lower
        case "rmse":
            return fits["mse"]
        case "bias":
            return side(board.bias) * fits.error
        case "relative_bias":
            return np.where(of_entry(board.relative_bias.isna()), np.nan, side(board[measure]) * fits.error / truth)
        case "empirical_se" | "relative_precision":
            return squared_deviation()
        case "model_se":
            return fits["se"] ** 2
        case "model_se_error":
            ratio = of_entry(board.model_se / board.empirical_se)
            swing = (fits["se"] / of_entry(board.model_se)) ** 2 - squared_deviation() / of_entry(board.empirical_se**2)
            return 100 * side(board[measure]) * (ratio * (1 + swing / 2) - 1)
        case "coverage":
            return side(board[measure] - level) * (holds(truth) - level)
        case "bias_eliminated_coverage":
            return side(board[measure] - level) * (holds(truth + of_entry(board.bias)) - level)
        case "power":
            return holds(0)
        case "failure_rate":
            return np.where(fits.attempted, fits.failed, np.nan)
    return np.where(fits.ok, fits[measure], np.nan)
