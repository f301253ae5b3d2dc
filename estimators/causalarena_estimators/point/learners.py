"""The meta-learners, which turn any regression into an estimate of the effect on each unit.

S, T and X follow Künzel and others, "Metalearners for estimating heterogeneous treatment effects using machine
learning". R follows Nie and Wager, "Quasi-oracle estimation of heterogeneous treatment effects", and DR follows
Kennedy, "Towards optimal doubly robust estimation of heterogeneous causal effects".
"""

import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.problems import Point
from causalarena_estimators.point.crossfit import FEWEST_UNITS, CrossFitted, Model, fit, groups_of
from causalarena_estimators.point.inference import require_arms
from causalarena_estimators.point.weighting import scores


class OutcomeLearner(Estimator[Point]):
    """A learner that models the outcome alone."""

    estimands = ("cate",)
    assumes = ("no hidden confounding", "overlap")

    outcome_model: Model = None
    """A scikit-learn model for the outcome. By default, a penalised regression with boosted trees."""


class SLearner(OutcomeLearner):
    """A single model of the outcome, with treatment as one more covariate. It tends to shrink effects towards 0."""

    name = "s-learner"

    def estimate(self, data: Point, context: Context) -> Estimate:
        require_arms(data, FEWEST_UNITS, 1)
        x, new = np.column_stack([data.covariates, data.treated]), data.cate_covariates
        predict = fit(self.outcome_model, x, data.outcome, context, binary=data.binary, groups=groups_of(data))
        without, under = (predict(np.column_stack([new, np.full(len(new), arm)])) for arm in (0, 1))
        return _cate(under - without, data)


class TLearner(OutcomeLearner):
    """The difference between two models of the outcome, one for each arm. It is noisy where the effect is simple."""

    name = "t-learner"

    def estimate(self, data: Point, context: Context) -> Estimate:
        require_arms(data, FEWEST_UNITS, 1)
        without, under = (
            _predicted(self.outcome_model, data.outcome, data, context, rows=arm, binary=data.binary)
            for arm in (~data.treated, data.treated)
        )
        return _cate(under - without, data)


class EffectLearner(CrossFitted):
    """A learner that builds a noisy effect for each unit from the cross-fit, and then regresses that."""

    estimands = ("cate",)

    effect_model: Model = None
    """A scikit-learn regressor for the effect. By default, a penalised regression with boosted trees."""


class XLearner(EffectLearner):
    """Each arm's outcomes less the other arm's model, regressed and then blended. It suits arms of unequal size."""

    name = "x-learner"

    def estimate(self, data: Point, context: Context) -> Estimate:
        a, y = data.treated, data.outcome
        (e, _), (m0, m1) = self.propensity(data, context), self.outcomes(data, context)
        imputed = np.where(a, y - m0, m1 - y)
        of_controls, of_treated = (_predicted(self.effect_model, imputed, data, context, rows=arm) for arm in (~a, a))
        if data.new_covariates is not None:
            e = self.new_propensity(data, context)
        return _cate(e * of_controls + (1 - e) * of_treated, data)


class RLearner(EffectLearner):
    """The effect that best explains the outcome's residuals by the treatment's. It copes well with poor overlap.

    The model of the effect must take `sample_weight`.
    """

    name = "r-learner"

    def estimate(self, data: Point, context: Context) -> Estimate:
        (e, _), (m0, m1) = self.propensity(data, context), self.outcomes(data, context)
        outcome, treatment = data.outcome - (e * m1 + (1 - e) * m0), data.treated - e
        return _cate(_predicted(self.effect_model, outcome / treatment, data, context, weights=treatment**2), data)


class DrLearner(EffectLearner):
    """A regression of the scores whose mean is `aipw`. It is doubly robust, and noisy where weights are large."""

    name = "dr-learner"

    def estimate(self, data: Point, context: Context) -> Estimate:
        (e, _), (m0, m1) = self.propensity(data, context), self.outcomes(data, context)
        return _cate(_predicted(self.effect_model, scores(data, e, m0, m1), data, context), data)


def _predicted(
    model: Model,
    target: np.ndarray,
    data: Point,
    context: Context,
    rows: np.ndarray | slice = slice(None),
    binary: bool = False,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Regress the target of these rows on their covariates, and predict it for the units whose effect is asked for."""
    x, groups = data.covariates[rows], groups_of(data, rows)
    return fit(model, x, target[rows], context, binary=binary, weights=weights, groups=groups)(data.cate_covariates)


def _cate(effects: np.ndarray, data: Point) -> Estimate:
    return Estimate("cate", effects.clip(-1, 1) if data.binary else effects)
