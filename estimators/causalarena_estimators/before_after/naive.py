from causalarena import Context, Estimate, Estimator
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.biases import NO_LABELS
from causalarena_estimators.before_after.means import sum_of_means


class Naive(Estimator[BeforeAfter]):
    """The mean change in the treated people's predictions; it uses no outcomes.

    Estimates the ATT if treatment acts only through what the measurements show, the model carries over to
    the treated, and its mean error is the same before and after. Proposition 2 of the paper.
    """

    name = "naive"
    estimands = ("att",)
    biased_on = NO_LABELS
    uses_covariates = False

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        return sum_of_means({"treated people": data.treated.pred_post - data.treated.pred_pre})
