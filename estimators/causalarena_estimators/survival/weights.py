"""Inverse probability weights."""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.histories import Histories
from causalarena_estimators.survival.nuisance import Logistic, dropout_model, exposure_model


def stabilised_weights(data: Visits) -> np.ndarray:
    """How likely the treatments so far and staying until this row are, without the covariates over with them."""
    histories = Histories(data.is_first)
    log_weight = histories.so_far(_log_chance(exposure_model(data, adjusted=False)) - _log_chance(exposure_model(data)))
    if (loss := dropout_model(data)) and (crude := dropout_model(data, adjusted=False)):
        staying = np.where(data.is_last, 0, _log_chance(crude) - _log_chance(loss))
        log_weight += histories.so_far(staying) - staying
    return np.exp(log_weight)


def staying_weights(data: Visits, loss: Logistic) -> np.ndarray:
    """One over the probability of staying from each row until the person's last."""
    return np.exp(-Histories(data.is_first).from_here(np.where(data.is_last, 0, _log_chance(loss))))


def weight_diagnostics(weights: np.ndarray) -> dict[str, float]:
    return {
        "weight_mean": weights.mean(),
        "weight_max": weights.max(),
        "weight_efficiency": weights.mean() ** 2 / (weights**2).mean(),
    }


def _log_chance(model: Logistic) -> np.ndarray:
    """Of what happened."""
    return np.log1p(-np.abs(model.residual))
