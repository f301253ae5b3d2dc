"""The paper's estimators for controls whose measurements are distributed unlike the treated people's.

Both weight the controls to resemble the treated, by the odds of a logistic regression.
"""

from dataclasses import replace

import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.exhibits import Exhibit
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.interval import sum_of_means
from causalarena_estimators.before_after.means import labeled_groups, labeled_mean, mean, require, require_remeasured
from causalarena_estimators.before_after.ppi import corrected_change
from causalarena_estimators.before_after.weights import (
    baseline_weights,
    density_ratio,
    weigh_labels,
    weight_diagnostics,
    weight_histogram,
)


class Shift(Estimator[BeforeAfter]):
    """`ppi` with the controls weighted to the treated people's baseline measurements.

    Estimates the ATT if the untreated outcome given those measurements is alike in both groups, the groups overlap,
    and the log odds of treatment are linear.

    It is from Proposition 8 of "Artificial intelligence surrogates for treatment effect estimation with
    before-and-after data".
    """

    name = "ppi-shift"
    estimands = ("att",)
    assumes = ("no hidden confounding",)

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        (_, controls), weights = labeled_groups(data), baseline_weights(data)
        control_error = labeled_mean(data.controls, controls.outcome - controls.pred_pre, weights)
        means = [*corrected_change(data.treated, weigh_labels(data.treated)), -control_error]
        return sum_of_means(data, means, context.level, **weight_diagnostics(weights))

    def explain(self, data: BeforeAfter, context: Context) -> list[Exhibit]:
        return [weight_histogram(baseline_weights(data))]


class ShiftUnlabeled(Estimator[BeforeAfter]):
    """`naive`, corrected by the model's errors on weighted controls; it uses no treated person's outcome.

    One random half of the controls stands for the treated before treatment, and the other for them after. It adds to
    the assumptions of `ppi-shift` that treatment acts only through what is measured.

    It is from Proposition 5 of "Artificial intelligence surrogates for treatment effect estimation with
    before-and-after data".
    """

    name = "ppi-shift-unlabeled"
    estimands = ("att",)
    assumes = (
        "full mediation",
        "no hidden confounding",
        "linear later odds",
        "Markov sufficiency",
        "baseline sufficiency",
    )

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        treated, controls = data.treated, data.controls.labeled
        require({"labelled controls": controls}, 4)
        require_remeasured(controls.features_post, controls.pred_post)
        is_first = np.arange(len(controls)) % 2 == 0
        context.rng.shuffle(is_first)
        before, after = controls.where(is_first), controls.where(~is_first)
        labels = weigh_labels(data.controls).weights
        weights_pre = density_ratio(treated.features_pre, before.features_pre, labels[is_first])
        weights_post = density_ratio(treated.features_post, after.features_post, labels[~is_first])
        error_pre = labeled_mean(before, before.outcome - before.pred_pre, weights_pre)
        error_post = labeled_mean(after, after.outcome - after.pred_post, weights_post)
        means = [
            mean(treated, treated.pred_post - treated.pred_pre),
            -replace(error_pre, group=controls, rows=np.flatnonzero(is_first)),
            replace(error_post, group=controls, rows=np.flatnonzero(~is_first)),
        ]
        diagnostics = weight_diagnostics(weights_pre) | weight_diagnostics(weights_post, "_post")
        return sum_of_means(data, means, context.level, **diagnostics)
