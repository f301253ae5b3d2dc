from typing import Literal

from causalarena import ExternalEstimator
from causalarena.problems import Visits


class RCox(ExternalEstimator[Visits]):
    """R's survival::coxph on treatment and the covariates, with a sandwich SE over people."""

    name = "r-cox"
    estimands = ("log_hazard_ratio",)
    command = ("Rscript", "cox.R")

    ties: Literal["breslow", "efron"] = "breslow"
