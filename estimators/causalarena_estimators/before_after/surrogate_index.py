from causalarena import Context, Estimate, Estimator
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.biases import NO_LABELS
from causalarena_estimators.before_after.means import require_remeasured, sum_of_means


class SurrogateIndex(Estimator[BeforeAfter]):
    """The treated people's mean later prediction less the controls'; it uses no outcomes.

    Estimates the ATT if there is no confounding, treatment acts only through what is measured, and the model is
    right. The surrogate index of Athey et al., as Appendix A of the paper gives it.
    """

    name = "surrogate-index"
    estimands = ("att",)
    biased_on = NO_LABELS
    uses_covariates = False

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        require_remeasured(data.controls.pred_post)
        return sum_of_means({"treated people": data.treated.pred_post, "controls": -data.controls.pred_post})
