from typing import Literal

from causalarena import Context, Estimate, Estimator
from causalarena.exhibits import Exhibit
from causalarena.problems import Visits
from causalarena_estimators.survival.cox_model import cox_estimates
from causalarena_estimators.survival.exhibits import overlap, weight_spread
from causalarena_estimators.survival.weibull_model import weibull_estimates
from causalarena_estimators.survival.weights import stabilised_weights, weight_diagnostics


class MarginalStructuralModel(Estimator[Visits]):
    """A Weibull or Cox model of treatment alone, weighted to break its link with the covariates.

    Assumes no unmeasured confounding, overlap, correct logistic models for treatment and dropout, and a constant
    effect. The Cox form also assumes that the hazard depends on current treatment only.
    """

    name = "msm"
    estimands = ("psi", "average_psi", "log_hazard_ratio")

    model: Literal["weibull", "cox"] = "weibull"

    def reports(self) -> tuple[str, ...]:
        return ("log_hazard_ratio",) if self.model == "cox" else ("psi", "average_psi")

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        weights = stabilised_weights(data)
        fit = cox_estimates if self.model == "cox" else weibull_estimates
        return fit(data, data.treatment[None].astype(float), weights, weight_diagnostics(weights))

    def explain(self, data: Visits, context: Context) -> list[Exhibit]:
        return [overlap(data), weight_spread(data, stabilised_weights(data))]
