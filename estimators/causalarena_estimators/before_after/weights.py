"""Weights that make the controls resemble the treated."""

import numpy as np

from causalarena import NotApplicable
from causalarena.exhibits import Histogram
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.features import standardised
from causalarena_estimators.before_after.means import require

PENALTY = 0.01
"""On standardised slopes. It only keeps them finite, as when a rare category occurs in one group."""
FAR, MOST_UNMATCHED = 20, 0.05
"""A treated person is unmatched if their odds are 20 times the largest control's. The weights would not show it."""


def density_ratio(treated: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """At each control, with mean 1: the odds of a logistic regression of group on the measurements."""
    require({"treated people": treated, "labelled controls": controls})
    n = len(treated)
    log_odds = _logistic(standardised(np.concatenate([treated, controls])), np.arange(n + len(controls)) < n)
    if (unmatched := np.mean(log_odds[:n] > log_odds[n:].max() + np.log(FAR))) > MOST_UNMATCHED:
        raise NotApplicable(
            f"{unmatched:.0%} of the treated are measured unlike any control, so no weights make the groups alike"
        )
    odds = np.exp(log_odds[n:] - log_odds[n:].max())
    return odds / odds.mean()


def baseline_weights(data: BeforeAfter) -> np.ndarray:
    return density_ratio(data.treated.features_pre, data.controls.labeled.features_pre)


def spread(weights: np.ndarray) -> Histogram:
    caption = (
        "They make the controls' baseline measurements resemble the treated people's, and average 1. "
        "A long right tail means that a few controls decide the correction."
    )
    return Histogram("Weights of the controls", caption, "weight", {"controls": weights}, logarithmic=True)


def describe(weights: np.ndarray, suffix: str = "") -> dict[str, float]:
    """Kish's effective sample size, and the largest weight in absolute value."""
    return {
        f"effective_controls{suffix}": weights.sum() ** 2 / (weights @ weights),
        f"largest_weight{suffix}": np.abs(weights).max(),
    }


def _logistic(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Fitted log odds, by Newton's method. scikit-learn's takes ten times as long as all the rest of an estimator."""
    design = np.vstack([np.ones(len(y)), x.T])
    penalty = np.r_[0, np.full(x.shape[1], PENALTY)]
    coefficients = np.r_[np.log(y.mean() / (1 - y.mean())), np.zeros(x.shape[1])]
    log_odds = coefficients @ design
    for _ in range(200):
        p = 1 / (1 + np.exp(-log_odds.clip(-500)))
        score = design @ (y - p) - penalty * coefficients
        step = np.linalg.solve((design * (p * (1 - p))) @ design.T + np.diag(penalty), score)
        moved = step @ design
        # A step that moves no one's log odds by much cannot overshoot. Those already certain may move freely.
        damping = 1 / max(1, np.abs(moved).max(where=np.abs(y - p) > 1e-8, initial=0) / 3)
        coefficients += damping * step
        log_odds += damping * moved
        if step @ score < 1e-4:  # the error left is of the order of this step's square
            return log_odds
    raise ArithmeticError("the logistic regression for the weights did not converge")
