from causalarena import Context, Estimate, Estimator
from causalarena.problems import BeforeAfter
from causalarena_estimators.before_after.biases import NO_WEIGHTS
from causalarena_estimators.before_after.means import sum_of_means


class DifferenceInMeans(Estimator[BeforeAfter]):
    """Labelled treated people's mean outcome less the controls'; it uses no predictions.

    Estimates the ATT if there is no confounding and the labelled are a random subset.
    """

    name = "dim"
    estimands = ("att",)
    biased_on = NO_WEIGHTS
    uses_covariates = False

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        return sum_of_means(
            {
                "labelled treated people": data.treated.labeled.outcome,
                "labelled controls": -data.controls.labeled.outcome,
            }
        )
