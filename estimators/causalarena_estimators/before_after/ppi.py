import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.biases import NO_WEIGHTS
from causalarena_estimators.before_after.means import sum_of_means


class PredictionPowered(Estimator[BeforeAfter]):
    """The mean change in predictions, corrected by the model's errors on labelled people.

    Estimates the ATT, however poor the model, if the labelled are a random subset and the controls share the
    treated people's distribution of baseline measurements and untreated outcomes. Proposition 3 of the paper.
    """

    name = "ppi"
    estimands = ("att",)
    biased_on = NO_WEIGHTS
    uses_covariates = False

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        return prediction_powered(data, weights=1.0)


def prediction_powered(data: BeforeAfter, weights: np.ndarray | float, **diagnostics: float) -> Estimate:
    unlabeled, labeled, controls = data.treated.unlabeled, data.treated.labeled, data.controls.labeled
    terms = {
        "unlabelled treated people": unlabeled.pred_post - unlabeled.pred_pre,
        "labelled treated people": labeled.outcome - labeled.pred_post,
        "labelled controls": weights * (controls.pred_pre - controls.outcome),
    }
    return sum_of_means(terms, **diagnostics)
