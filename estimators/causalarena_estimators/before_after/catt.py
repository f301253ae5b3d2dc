"""The conditional average effect on the treated (CATT), given a person's baseline measurements."""

import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.means import require

ROUNDS, RATE, LEAVES, MIN_LEAF = 100, 0.05, 8, 50


class TwoStage(Estimator[BeforeAfter]):
    """Each treated person's effect: boosted trees of the change in predictions on all that is known at baseline.

    It uses no outcomes and has no interval. It assumes what `naive` does, at every value of the measurements, and that
    earlier measurements add nothing to later ones in predicting the outcome.

    It is from Appendix E of "Artificial intelligence surrogates for treatment effect estimation with before-and-after
    data".
    """

    name = "catt"
    estimands = ("catt",)
    assumes = ("full mediation", "an exact model", "Markov sufficiency", "baseline sufficiency")

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        treated = data.treated
        require({"treated people": treated}, 2 * MIN_LEAF)
        return Estimate("catt", context.shared(smooth, treated.features_pre, treated.pred_post - treated.pred_pre))


# The name of this function must stay, because a shared step's name seeds its random stream.
def smooth(context: Context, x: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Regress the change on x by boosting. It is a shared step, because it does not depend on who is labelled."""
    import xgboost

    settings = {"eta": RATE, "max_leaves": LEAVES, "min_child_weight": MIN_LEAF, "lambda": 0, "base_score": 0}
    # XGBoost makes no split that gains under 1e-6, whatever the unit. A power of two rescales without rounding.
    unit = 2.0 ** np.frexp(change.std())[1]
    rows = xgboost.DMatrix(x, (change - change.mean()) / unit)
    model = xgboost.train(settings | {"max_depth": 0, "grow_policy": "lossguide"}, rows, ROUNDS)
    return change.mean() + unit * model.predict(rows).astype(float)
