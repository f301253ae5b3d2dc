"""Fitting the models of treatment and of the outcome, so that no unit is predicted by a model that saw it.

Each cross-fit is a shared step, so estimators that ask for the same model and folds pay for it once between them.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from causalarena import Context, Estimator, NotApplicable
from causalarena.exhibits import Histogram
from causalarena.problems import Point
from causalarena_estimators.point.default_model import Predictor, fit_default
from causalarena_estimators.point.inference import propensity_limits, require_arms, unmatched

FEWEST_UNITS, FEWEST_CLUSTERS = 10, 3
"""An arm needs this many for models to be fitted to it."""


def _checked(model: Any) -> Any:
    if model is not None and (isinstance(model, type) or not all(hasattr(model, m) for m in ("fit", "get_params"))):
        raise ValueError(
            "give a scikit-learn model: in Python an object such as Ridge(), and elsewhere "
            "{class: sklearn.linear_model.Ridge}"
        )
    return model


Model = Annotated[Any, AfterValidator(_checked)]
"""A scikit-learn model, or None for the default."""


def fit(
    model: Model,
    x: np.ndarray,
    y: np.ndarray,
    context: Context,
    *,
    binary: bool = False,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> Predictor:
    """Fit a copy of the model, and return a function that predicts the mean of y: if `binary`, a probability."""
    if not np.ptp(y) or not x.shape[1]:
        return lambda rows: np.full(len(rows), np.average(y, weights=weights))
    if model is None:
        return fit_default(x, y, binary, weights, groups)

    from sklearn.base import is_classifier

    model, name = seeded(model, context), type(model).__name__
    if not is_classifier(model):
        model.fit(x, y, **({} if weights is None else {_weight_parameter(model): weights}))
        return lambda rows: np.clip(np.ravel(model.predict(rows)), *((0, 1) if binary else (-np.inf, np.inf)))
    if not binary:
        raise ValueError(f"{name} is a classifier, but what it must predict is not 0 or 1. Give a regressor")
    if not hasattr(model, "predict_proba"):
        raise ValueError(f"{name} gives no probabilities. Wrap it in CalibratedClassifierCV")
    model.fit(x, y.astype(int))
    return lambda rows: model.predict_proba(rows)[:, 1]


def seeded(model: Any, context: Context) -> Any:
    """Return an unfitted copy, in which every `random_state` that the user left open is drawn from the context."""
    from sklearn.base import clone

    unseeded = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
    return clone(model).set_params(**dict.fromkeys(unseeded, int(context.rng.integers(2**31))))


def _weight_parameter(model: Any) -> str:
    """A pipeline takes the weights under the name of its last step."""
    if steps := getattr(model, "steps", None):
        return f"{steps[-1][0]}__{_weight_parameter(steps[-1][1])}"
    return "sample_weight"


def groups_of(data: Point, rows: Any = ...) -> np.ndarray | None:
    """Return the number that dependent units share: copies in a bootstrap resample, or members of a cluster."""
    groups = data.cluster if data.source is None else data.source
    return None if groups is None else groups[rows]


def folds_of(data: Point, folds: int, context: Context) -> np.ndarray:
    """Return each unit's fold. The folds hold like shares of the treated, and whole clusters."""
    require_arms(data, FEWEST_UNITS, FEWEST_CLUSTERS)
    fold = context.shared(_deal, data.treated, groups_of(data), folds)
    if any(len(np.unique(fold[arm])) < 2 for arm in (data.treated, ~data.treated)):
        raise NotApplicable("one fold holds a whole arm, so no model can be fitted to that arm without it")
    return fold


def _deal(context: Context, treated: np.ndarray, groups: np.ndarray | None, folds: int) -> np.ndarray:
    group = np.arange(len(treated)) if groups is None else np.unique(groups, return_inverse=True)[1]
    share = np.bincount(group, treated) / np.bincount(group)
    fold = np.empty(len(share), dtype=int)
    fold[np.lexsort((context.rng.random(len(share)), share))] = np.arange(len(share)) % folds
    return fold[group]


def _cross_fit(
    context: Context,
    model: Model,
    x: np.ndarray,
    y: np.ndarray,
    binary: bool,
    usable: np.ndarray,
    fold: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Predict y for the units of each fold from the `usable` units of the others."""
    predictions = np.empty(len(y))
    for k in range(fold.max() + 1):
        rows = usable & (fold != k)
        predict = fit(model, x[rows], y[rows], context, binary=binary, groups=None if groups is None else groups[rows])
        predictions[fold == k] = predict(x[fold == k])
    return predictions


class UsesPropensity(Estimator[Point]):
    """An estimator that needs each unit's probability of treatment."""

    propensity_model: Model = None
    """A scikit-learn classifier for the treatment. By default, a penalised regression with boosted trees."""
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    """The number of parts that the units are split into. Each is predicted by models fitted to the others."""
    clip: Annotated[float, Field(gt=0, lt=0.5)] | None = None
    """Propensities are kept this far from 0 and 1. By default 0.01, or a twentieth of an arm's share if less."""

    def fitted_propensity(self, data: Point, context: Context) -> np.ndarray:
        fold, everyone = folds_of(data, self.folds, context), np.ones(len(data), dtype=bool)
        task = (data.covariates, data.treated.astype(float), True, everyone, fold, groups_of(data))
        return context.shared(_cross_fit, self.propensity_model, *task)

    def propensity(self, data: Point, context: Context) -> tuple[np.ndarray, dict[str, float]]:
        """Return the clipped propensities, and the share of units without counterparts for `ate` and for `att`."""
        fitted = self.fitted_propensity(data, context)
        limits = (self.clip, 1 - self.clip) if self.clip else propensity_limits(data.treated)
        return fitted.clip(*limits), unmatched(fitted, data.treated)

    def new_propensity(self, data: Point, context: Context) -> np.ndarray:
        """Return the propensities of the new units, from a model that is fitted to the whole sample."""
        x, a = data.covariates, data.treated.astype(float)
        return fit(self.propensity_model, x, a, context, binary=True, groups=groups_of(data))(data.cate_covariates)

    def explain(self, data: Point, context: Context) -> list[Histogram]:
        e, a = self.propensity(data, context)[0], data.treated
        weights = {"untreated": (1 - a.mean()) / (1 - e[~a]), "treated": a.mean() / e[a]}
        caption = (
            "Each unit's weight in ate, which is 1 in a randomised trial. A few large ones make an estimate noisy."
        )
        return [Histogram("Weights", caption, "weight", weights, logarithmic=True)]


class CrossFitted(UsesPropensity):
    """An estimator that also needs each unit's mean outcome in both arms."""

    assumes = ("no hidden confounding", "overlap")

    outcome_model: Model = None
    """A scikit-learn model for each arm's outcomes. By default, a penalised regression with boosted trees."""

    def outcomes(self, data: Point, context: Context) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's predicted outcome without treatment, and with it."""
        task, fold = (data.covariates, data.outcome, data.binary), folds_of(data, self.folds, context)
        without, under = (
            context.shared(_cross_fit, self.outcome_model, *task, arm, fold, groups_of(data))
            for arm in (~data.treated, data.treated)
        )
        return without, under
