"""The paper's estimators for controls whose measurements are distributed unlike the treated people's."""

import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.exhibits import Exhibit
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.biases import HIDDEN_CONFOUNDING, NO_LABELS
from causalarena_estimators.before_after.means import require, require_remeasured, sum_of_means
from causalarena_estimators.before_after.ppi import prediction_powered
from causalarena_estimators.before_after.weights import baseline_weights, density_ratio, describe, spread


class Shift(Estimator[BeforeAfter]):
    """`ppi` with the controls weighted to the treated people's baseline measurements.

    Estimates the ATT if the labelled are a random subset, the untreated outcome given those measurements is alike in
    both groups, the groups overlap, and the log odds of treatment are linear. Proposition 8 of the paper.
    """

    name = "ppi-shift"
    estimands = ("att",)
    biased_on = HIDDEN_CONFOUNDING

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        weights = baseline_weights(data)
        return prediction_powered(data, weights, **describe(weights))

    def explain(self, data: BeforeAfter, context: Context) -> list[Exhibit]:
        return [spread(baseline_weights(data))]


class ShiftUnlabeled(Estimator[BeforeAfter]):
    """`naive`, corrected by the model's errors on weighted controls; it uses no treated person's outcome.

    One random half of the controls stands for the treated before treatment, and the other for them after. It adds to
    the assumptions of `ppi-shift` that treatment acts only through what is measured. Proposition 5 of the paper.
    """

    name = "ppi-shift-unlabeled"
    estimands = ("att",)
    biased_on = NO_LABELS

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        treated, controls = data.treated, data.controls.labeled
        require({"labelled controls": controls}, 4)
        require_remeasured(controls.features_post, controls.pred_post)
        is_first = np.arange(len(controls)) % 2 == 0
        context.rng.shuffle(is_first)
        before, after = controls.where(is_first), controls.where(~is_first)
        weights_pre = density_ratio(treated.features_pre, before.features_pre)
        weights_post = density_ratio(treated.features_post, after.features_post)
        terms = {
            "treated people": treated.pred_post - treated.pred_pre,
            "controls before": weights_pre * (before.pred_pre - before.outcome),
            "controls after": weights_post * (after.outcome - after.pred_post),
        }
        return sum_of_means(terms, **describe(weights_pre), **describe(weights_post, "_post"))
