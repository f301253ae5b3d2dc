"""Unweighted regressions. Both adjusting and not adjusting are biased if treatment affects a later confounder."""

from typing import ClassVar

import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.problems import Visits
from causalarena_estimators.survival.cox_model import cox_estimates
from causalarena_estimators.survival.terms import basis
from causalarena_estimators.survival.weibull_model import weibull_estimates


class Regression(Estimator[Visits]):
    biased_on: ClassVar = {
        "snaftm": "with strong confounding, L is both a cause and a result of exposure",
        "cohort": "smoking changes the covariates that drive it",
    }

    time_dependent: bool = True
    """Otherwise the first row's treatment and covariates stand for all of a person's rows."""
    adjusted: bool = True

    def terms(self, data: Visits) -> np.ndarray:
        rows = slice(None) if self.time_dependent else data.first_row
        covariates = [values[rows] for values in data.covariates.values()] if self.adjusted else []
        return np.vstack([data.treatment[rows], basis(covariates, len(data))])


class Weibull(Regression):
    """Weibull regression of survival on treatment and the covariates; a baseline for the g-methods."""

    name = "weibull"
    estimands = ("psi", "average_psi")

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        return weibull_estimates(data, self.terms(data), np.ones(len(data)), {})


class Cox(Regression):
    """Cox regression of survival on treatment and the covariates; a baseline for the g-methods."""

    name = "cox"
    estimands = ("log_hazard_ratio",)

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        return cox_estimates(data, self.terms(data), np.ones(len(data)), {})
