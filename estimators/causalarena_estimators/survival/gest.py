import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.exhibits import Exhibit
from causalarena.problems import Visits
from causalarena_estimators.survival.exhibits import constant_curve, overlap, profile_curve
from causalarena_estimators.survival.inversion import Blip, invert_constant, invert_linear
from causalarena_estimators.survival.likelihood import CannotEstimate
from causalarena_estimators.survival.score_test import ScoreTest


class ConstantBlip(Estimator[Visits]):
    """G-estimation of one psi for everyone, with a test-inversion interval.

    Assumes a structural nested accelerated failure time model with a constant blip, no unmeasured confounding,
    and correct logistic models for treatment and dropout.
    """

    name = "gest-1d"
    estimands = ("psi", "average_psi")

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        blip = invert_constant(ScoreTest(data), context.level)
        return [Estimate("psi", np.full(len(data), blip.intercept)), _average(blip)]

    def explain(self, data: Visits, context: Context) -> list[Exhibit]:
        return [overlap(data), constant_curve(ScoreTest(data), context.level)]


class LinearBlip(Estimator[Visits]):
    """G-estimation of a psi that is linear in one covariate, with a profile interval for its average.

    Assumes what `gest-1d` does, with the blip intercept + slope x `modifier`.
    """

    name = "gest-2d"
    estimands = ("psi", "average_psi")

    modifier: str = "L"

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        z, spread = self._standardised_modifier(data)
        blip = invert_linear(ScoreTest(data, z), context.level, data.event.sum())
        return [Estimate("psi", blip.intercept + blip.slope * z), _average(blip, slope=blip.slope / spread)]

    def explain(self, data: Visits, context: Context) -> list[Exhibit]:
        return [overlap(data), profile_curve(ScoreTest(data, self._standardised_modifier(data)[0]), context.level)]

    def _standardised_modifier(self, data: Visits) -> tuple[np.ndarray, float]:
        """With its standard deviation. Centring makes the intercept the average psi."""
        if self.modifier not in data.covariates:
            raise CannotEstimate(f"the modifier {self.modifier!r} is none of the covariates {list(data.covariates)}")
        values = data.covariates[self.modifier]
        if not np.ptp(values):
            raise CannotEstimate(f"the modifier {self.modifier!r} is constant")
        return (values - values.mean()) / values.std(), values.std()


def _average(blip: Blip, **diagnostics: float) -> Estimate:
    diagnostics["g_statistic"] = blip.statistic
    return Estimate("average_psi", blip.intercept, lower=blip.lower, upper=blip.upper, diagnostics=diagnostics)
