"""The plugin, apart from its numerical parts so that listing it is quick."""

from causalarena import Context, Estimate, Estimator
from causalarena.problems import Point
from causalarena_estimators.point.inference import require_arms


class Adaptive(Estimator[Point]):
    """A Bayesian regression that finds its own terms and smoothness, and is corrected by the propensity.

    It needs no tuning. Steps, kinks and products of covariates are chosen where the data show them, and smooth
    functions of all covariates take up the rest. The intervals allow for that choice and for what was shrunk away.
    """

    name = "adaptive"
    estimands = ("ate", "att", "satt", "cate")
    assumes = ("no hidden confounding", "overlap")

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        from causalarena_estimators.point.adaptive.effects import estimate_effects

        require_arms(data, 5)
        return estimate_effects(data, context.level, context.rng)
