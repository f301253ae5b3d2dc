"""Performance measures and their Monte Carlo SEs.

They follow Morris, White and Crowther, "Using simulation studies to evaluate statistical methods", with errors
in place of estimates, so that they hold where the truth differs between replicates.
"""

import numpy as np
import pandas as pd

from causalarena.scoring.groups import Groups, Measure


def error_measures(fits: pd.DataFrame, groups: Groups) -> dict[str, Measure]:
    truth = fits.truth.to_numpy()
    error = fits.estimate.to_numpy() - truth
    n, bias, variance = groups.moments(error)
    spread = np.sqrt(variance)
    mse = groups.mean(fits.mse.to_numpy())
    rmse = np.sqrt(mse.value)

    n_se, mean_square, square_variance = groups.moments(fits.se.to_numpy() ** 2)
    model_se = np.sqrt(mean_square)
    ratio = model_se / spread
    ratio_mcse = ratio * np.sqrt(square_variance / (4 * n_se * mean_square**2) + 1 / (2 * (n - 1)))

    relative = groups.mean(error / truth)
    undefined = groups.sum(truth == 0) > 0
    return {
        "bias": Measure(bias, spread / np.sqrt(n)),
        "relative_bias": Measure(*(np.where(undefined, np.nan, part) for part in relative)),
        "empirical_se": Measure(spread, spread / np.sqrt(2 * (n - 1))),
        "model_se": Measure(model_se, np.sqrt(square_variance / (4 * n_se * mean_square))),
        "model_se_error": Measure(100 * (ratio - 1), 100 * ratio_mcse),
        "mse": mse,
        "rmse": Measure(rmse, np.where(rmse > 0, mse.mcse / (2 * rmse), mse.mcse)),
        "mae": groups.mean(fits.mae.to_numpy()),
    }


def interval_measures(fits: pd.DataFrame, groups: Groups, bias: np.ndarray, level: float) -> dict[str, Measure]:
    lower, upper, truth = (fits[column].to_numpy() for column in ("lower", "upper", "truth"))
    given = ~np.isnan(lower)
    centre = truth + groups.each(bias)
    return {
        "coverage": groups.share((lower <= truth) & (truth <= upper), given),
        "bias_eliminated_coverage": groups.share((lower <= centre) & (centre <= upper), given),
        "width": groups.mean(upper - lower),
        "interval_score": groups.mean(interval_scores(lower, upper, truth, level)),
        "power": groups.share((lower > 0) | (upper < 0), given),
    }


def interval_scores(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray, level: float) -> np.ndarray:
    return upper - lower + 2 / (1 - level) * np.maximum(np.maximum(lower - truth, truth - upper), 0)


def relative_precision(error: np.ndarray, reference_error: np.ndarray, groups: Groups) -> Measure:
    """The gain in precision over the reference, in per cent, on the replicates that both fitted."""
    unpaired = np.isnan(error + reference_error)
    error, reference_error = (np.where(unpaired, np.nan, e) for e in (error, reference_error))
    n, _, own = groups.moments(error)
    other = groups.moments(reference_error).variance
    covariance = (own + other - groups.moments(error - reference_error).variance) / 2
    unexplained = np.maximum(1 - covariance**2 / (own * other), 0)
    return Measure(100 * (other / own - 1), 200 * other / own * np.sqrt(unexplained / (n - 1)))
