"""Prediction-powered inference (PPI): the paper's estimator, and a version that scales the predictions."""

from dataclasses import replace

import numpy as np

from causalarena import Context, Estimate, Estimator
from causalarena.problems import BeforeAfter, Group
from causalarena_estimators.before_after.correction import arm_mean, corrected
from causalarena_estimators.before_after.interval import sum_of_means
from causalarena_estimators.before_after.means import Mean, labeled_groups, labeled_mean, labeled_rows, mean, require
from causalarena_estimators.before_after.terms import side_by_side, standard_columns
from causalarena_estimators.before_after.weights import Labels, random_labels, weigh_labels


class PredictionPowered(Estimator[BeforeAfter]):
    """Prediction-powered inference: the mean change in predictions, corrected by the model's errors on labelled people.

    Estimates the ATT, however poor the model, if the controls share the treated people's distribution of baseline
    measurements and untreated outcomes.

    It is from Proposition 3 of "Artificial intelligence surrogates for treatment effect estimation with
    before-and-after data".
    """

    name = "ppi"
    estimands = ("att",)
    assumes = ("no hidden confounding", "equal baselines")
    uses_covariates = False

    as_published: bool = False
    """Whether to use the method as it was published: take the labels as random, and give a normal interval."""

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        _, controls = labeled_groups(data)
        weigh = random_labels if self.as_published else weigh_labels
        control_error = arm_mean(data.controls, controls.outcome - controls.pred_pre, weigh(data.controls))
        means = [*corrected_change(data.treated, weigh(data.treated)), *(-part for part in control_error)]
        return sum_of_means(data, means, None if self.as_published else context.level)


def corrected_change(treated: Group, labels: Labels) -> list[Mean]:
    """Return the treated people's mean change in predictions, and the mean error of their later prediction.

    The paper takes the change from the unlabelled alone. That is right only as far as the labels are random.
    """
    labeled, is_unlabeled = treated.labeled, np.isnan(treated.outcome)
    require({"unlabelled treated people": np.flatnonzero(is_unlabeled)})
    change = mean(treated, treated.pred_post - treated.pred_pre, np.where(is_unlabeled, 1, labels.selection))
    return [change, *arm_mean(treated, labeled.outcome - labeled.pred_post, labels)]


class Tuned(Estimator[BeforeAfter]):
    """`ppi` with each prediction scaled by the factor that minimises the variance.

    It adds no assumption about the model, and in large samples is never wider than `dim`. It depends more than `ppi` on
    the controls having the treated people's baseline distribution: a poor model is scaled towards zero, and then
    adjusts for nothing. It follows "PPI++: Efficient prediction-powered inference".
    """

    name = "ppi-tuned"
    estimands = ("att",)
    assumes = ("no hidden confounding", "equal baselines")
    uses_covariates = False

    as_published: bool = False
    """Whether to do as PPI++ does: take the labels as random and the factors as known, and give a normal interval."""

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        treated, (labeled, controls) = data.treated, labeled_groups(data, fewest=5)
        post = _ratio(_covariance(labeled.outcome, labeled.pred_post), _covariance(labeled.pred_post))
        pre = _ratio(
            post * _covariance(treated.pred_post, treated.pred_pre) + _covariance(controls.outcome, controls.pred_pre),
            _covariance(treated.pred_pre) + _covariance(controls.pred_pre),
        )
        if self.as_published:
            g, error = post * treated.pred_post, labeled_mean(treated, labeled.outcome - post * labeled.pred_post)
        else:
            g, error = _fitted_outcome(treated, labeled.outcome)
        labels = (random_labels if self.as_published else weigh_labels)(data.controls)
        control_error = arm_mean(data.controls, controls.outcome - pre * controls.pred_pre, labels)
        means = [mean(treated, g - pre * treated.pred_pre), error, *(-part for part in control_error)]
        return sum_of_means(data, means, None if self.as_published else context.level, scale_pre=pre, scale_post=post)


def _fitted_outcome(treated: Group, outcomes: np.ndarray) -> tuple[np.ndarray, Mean]:
    """Return a fit of the outcome and its mean error. With random labels it is a line in the later prediction."""
    labels, prediction = weigh_labels(treated), standard_columns(treated.pred_post)
    terms = side_by_side(prediction, labels.selection * labels.terms)
    g, error = corrected(treated, terms[labeled_rows(treated)], outcomes, terms, labels.weights, prediction.shape[1])
    # As in PPI++, the left-out residuals of random labels serve the SE alone.
    return g, replace(error, value=labels.selection * error.value)


def _covariance(x: np.ndarray, y: np.ndarray | None = None) -> float:
    """Return the covariance of two sample means, or the variance of one. It is exactly zero for a constant."""
    x, y = x - x[0], x - x[0] if y is None else y - y[0]
    return (x - x.mean()) @ y / (len(x) * (len(x) - 1))


def _ratio(covariance: float, variance: float) -> float:
    """A prediction that does not vary cannot be tuned, and is left out."""
    return covariance / variance if variance else 0.0
