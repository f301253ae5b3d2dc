"""The simple estimators that prediction-powered inference is compared with. Each uses predictions or outcomes alone."""

from dataclasses import replace

import numpy as np

from causalarena import Context, Estimate, Estimator, NotApplicable
from causalarena.problems import BeforeAfter, Group
from causalarena_estimators.before_after.correction import arm_mean
from causalarena_estimators.before_after.interval import sum_of_means
from causalarena_estimators.before_after.means import (
    Mean,
    labeled_groups,
    labeled_rows,
    leverage,
    mean,
    require,
    require_remeasured,
)
from causalarena_estimators.before_after.weights import Labels, random_labels, weigh_labels
from causalarena_estimators.numerics import standardised, whitening


class Naive(Estimator[BeforeAfter]):
    """The mean change in the treated people's predictions; it uses no outcomes.

    Estimates the ATT if treatment acts only through what the measurements show, the model carries over to
    the treated, and its mean error is the same before and after.

    It is from Proposition 2 of "Artificial intelligence surrogates for treatment effect estimation with
    before-and-after data".
    """

    name = "naive"
    estimands = ("att",)
    assumes = ("full mediation", "an exact model", "Markov sufficiency", "baseline sufficiency")
    uses_covariates = False

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        treated = data.treated
        require({"treated people": treated})
        return sum_of_means(data, [mean(treated, treated.pred_post - treated.pred_pre)], context.level)


class SurrogateIndex(Estimator[BeforeAfter]):
    """The treated people's mean later prediction minus the controls'; it uses no outcomes.

    Estimates the ATT if there is no confounding, treatment acts only through what is measured, and the model is right.

    It is the surrogate index of Athey et al., as given in Appendix A of "Artificial intelligence surrogates for
    treatment effect estimation with before-and-after data".
    """

    name = "surrogate-index"
    estimands = ("att",)
    assumes = ("full mediation", "an exact model", "no hidden confounding", "equal baselines")
    uses_covariates = False

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        treated, controls = data.treated, data.controls
        require({"treated people": treated, "controls": controls})
        require_remeasured(controls.pred_post)
        return sum_of_means(
            data, [mean(treated, treated.pred_post), -mean(controls, controls.pred_post)], context.level
        )


class DifferenceInMeans(Estimator[BeforeAfter]):
    """The difference in means: the labelled treated people's mean outcome minus the controls'.

    Estimates the ATT if there is no confounding. The labelled are the people whose outcome is known. If they differ
    from the others in their predictions, it weights them to resemble their whole group. It makes no other use of the
    predictions.
    """

    name = "dim"
    estimands = ("att",)
    assumes = ("no hidden confounding", "equal baselines")
    uses_covariates = False

    as_published: bool = False
    """Whether to use the method as it was published: take the labels as random, and give a normal interval."""

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        labeled, controls = labeled_groups(data)
        weigh = random_labels if self.as_published else weigh_labels
        means = [
            *arm_mean(data.treated, labeled.outcome, weigh(data.treated)),
            *(-part for part in arm_mean(data.controls, controls.outcome, weigh(data.controls))),
        ]
        return sum_of_means(data, means, None if self.as_published else context.level)


class Regression(Estimator[BeforeAfter]):
    """Least squares of labelled outcomes on treatment and the baseline measurements, but not the predictions.

    Estimates the ATT if those measurements hold all the confounding, the outcome is linear in them, and the effect is
    constant or the controls far outnumber the labelled. The SE is robust (HC2).

    It is from Section 8.3 of "Artificial intelligence surrogates for treatment effect estimation with before-and-after
    data".
    """

    name = "regression"
    estimands = ("att",)
    assumes = ("no hidden confounding", "equal baselines")

    def estimate(self, data: BeforeAfter, context: Context) -> Estimate:
        labeled, controls = labeled_groups(data)
        n, arms = len(labeled) + len(controls), (data.treated, data.controls)
        labels = [weigh_labels(arm) for arm in arms]
        # Weighted least squares is ordinary least squares after every row is multiplied by the root of its weight.
        root = np.sqrt(np.concatenate([len(arm.weights) * arm.weights for arm in labels]))
        covariates = standardised(np.concatenate([labeled.x_pre, controls.x_pre]).T, n)
        covariates = (np.vstack([np.ones(n), covariates]) * root).T
        basis = covariates @ whitening(covariates.T @ covariates)[0]
        if n <= basis.shape[1] + 1:
            raise NotApplicable(f"needs more than {n} labelled people to adjust for {basis.shape[1] - 1} measurements")

        def adjusted(values: np.ndarray) -> np.ndarray:
            return root * values - basis @ (root * values @ basis)

        treatment = adjusted((np.arange(n) < len(labeled)).astype(float))
        outcome = adjusted(np.concatenate([labeled.outcome, controls.outcome]))
        if (information := treatment @ treatment) < 1e-8:
            raise NotApplicable("the baseline measurements determine who is treated")
        att = treatment @ outcome / information
        hat = np.einsum("ij,ij->i", basis, basis) + treatment**2 / information
        columns = root * treatment / information, (outcome - att * treatment) / root, hat
        of_treated, of_controls = np.split(np.array(columns), [len(labeled)], axis=1)
        first, *means = [*_errors(arms[0], labels[0], *of_treated), *_errors(arms[1], labels[1], *of_controls)]
        return sum_of_means(data, [replace(first, value=att + first.value), *means], context.level)


def _errors(arm: Group, labels: Labels, weights: np.ndarray, residuals: np.ndarray, hat: np.ndarray) -> list[Mean]:
    """Return one arm's part in the error of a coefficient, in which its outcomes have these weights.

    With selected labels, the arm's mean residual is estimated again with the predictions' help, and corrects it.
    """
    if labels.terms.size:
        return [part if weights.sum() > 0 else -part for part in arm_mean(arm, residuals, labels)]
    rows = labeled_rows(arm)
    fellows = leverage(arm, rows, weights) - np.abs(weights) / np.abs(weights).sum()  # the others in one's cluster
    scaled = residuals / np.sqrt(np.maximum(1 - hat, 1e-12) * (1 - fellows))
    return [Mean(0.0, arm, rows, weights, scaled, of_outcomes=True)]
