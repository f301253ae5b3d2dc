"""Thin adapters that put three other libraries' estimators on the leaderboard. The extra `peers` installs them."""

import warnings
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from causalarena import Context, Estimate, Estimator, NotApplicable
from causalarena.problems import Point
from causalarena_estimators.point.crossfit import Model, UsesPropensity, folds_of, seeded

EXTRA = "causalarena[peers]"
MOST_DRAWS = 250
"""BART keeps this many of its sweeps, evenly spaced, since each takes memory for every unit."""


class Peer(Estimator[Point]):
    """An estimator that does its own cross-fitting. It is given the folds of the built-in ones."""

    assumes = ("no hidden confounding", "overlap")

    folds: Annotated[int, Field(ge=2, le=100)] = 5
    """The number of parts that the units are split into. Each is predicted by models fitted to the others."""

    def splits(self, data: Point, context: Context) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the rows to fit to, and the rows to predict, for each fold."""
        if not data.covariates.shape[1]:
            raise NotApplicable("it needs a covariate")
        fold = folds_of(data, self.folds, context)
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


class DoubleMl(Peer):
    """DoubleML's `DoubleMLIRM`. With the same models it gives the estimates of `aipw`."""

    name = "doubleml"
    estimands = ("ate", "att")
    optional_libraries = {"doubleml": EXTRA}

    outcome_model: Model = None
    """A scikit-learn model for each arm's outcomes. By default, a random forest with 5 units a leaf."""
    propensity_model: Model = None
    """A scikit-learn classifier for the treatment. By default, a random forest with 5 units a leaf."""

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        from doubleml import DoubleMLData, DoubleMLIRM
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        splits = [self.splits(data, context)]
        clusters = None
        if data.cluster is not None:
            clusters = [[[[np.unique(data.cluster[rows])] for rows in split] for split in splits[0]]]
        table = DoubleMLData.from_arrays(data.covariates, data.outcome, 1 * data.treated, cluster_vars=data.cluster)
        models = [
            seeded(forest(min_samples_leaf=5) if model is None else model, context)
            for model, forest in (
                (self.outcome_model, RandomForestRegressor),
                (self.propensity_model, RandomForestClassifier),
            )
        ]
        estimates, predictions = [], None
        for estimand, score in (("ate", "ATE"), ("att", "ATTE")):
            irm = DoubleMLIRM(table, *models, score=score, draw_sample_splitting=False)
            irm.set_sample_splitting(splits, clusters).fit(external_predictions=predictions)
            predictions = {"d": {name: values[:, :, 0] for name, values in irm.predictions.items()}}
            estimates.append(Estimate(estimand, irm.coef[0], irm.se[0]))
        return estimates


class CausalForest(Peer):
    """EconML's `CausalForestDML`: an honest forest on the residuals of the outcome and the treatment."""

    name = "causal-forest"
    estimands = ("ate", "att", "cate")
    optional_libraries = {"econml": EXTRA}

    outcome_model: Model = None
    """A scikit-learn regressor for the outcome. By default EconML chooses between a linear model and a forest."""
    propensity_model: Model = None
    """A scikit-learn classifier for the treatment. By default EconML chooses in the same way."""
    trees: Annotated[int, Field(ge=8, multiple_of=4)] = 100
    """The number of trees, a multiple of 4."""

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        from econml.dml import CausalForestDML

        _require_independent(data)
        y, t = ("auto" if m is None else seeded(m, context) for m in (self.outcome_model, self.propensity_model))
        forest = CausalForestDML(
            model_y=y,
            model_t=t,
            discrete_treatment=True,
            cv=self.splits(data, context),
            n_estimators=self.trees,
            n_jobs=1,
            random_state=int(context.rng.integers(2**31)),
        )
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # They concern EconML's own code.
            forest.fit(data.outcome, 1 * data.treated, X=data.covariates)
        effects = forest.effect_inference(data.cate_covariates)
        return [
            Estimate("ate", forest.ate_.item(), forest.ate_stderr_.item()),
            Estimate("att", forest.att_(T=1).item(), forest.att_stderr_(T=1).item()),
            Estimate("cate", effects.point_estimate, effects.stderr),
        ]


class Bart(UsesPropensity):
    """stochtree's Bayesian additive regression trees, given the covariates, the treatment and the propensity.

    The SEs are posterior SDs. Those of `ate` and `att` also allow for which units were sampled.
    """

    name = "bart"
    estimands = ("ate", "att", "satt", "cate")
    assumes = ("no hidden confounding", "overlap")
    optional_libraries = {"stochtree": EXTRA}

    sweeps: Annotated[int, Field(ge=20, le=1_000_000)] = 1000
    """How many times the sampler updates every tree. The first quarter is discarded."""

    def estimate(self, data: Point, context: Context) -> list[Estimate]:
        from stochtree import BARTModel, OutcomeModel

        _require_independent(data)
        a, y, x = data.treated, data.outcome, np.column_stack([data.covariates, self.propensity(data, context)[0]])
        burn_in = self.sweeps // 4
        step = -((burn_in - self.sweeps) // MOST_DRAWS)
        settings: dict[str, Any] = {"random_seed": int(context.rng.integers(2**31)), "keep_every": step}
        if data.binary:
            settings |= {"outcome_model": OutcomeModel("binary", "probit"), "sample_sigma2_global": False}
        model, kept = BARTModel(), (self.sweeps - burn_in) // step
        model.sample(np.column_stack([x, a]), y, num_burnin=burn_in, num_mcmc=kept, general_params=settings)

        def means(rows: np.ndarray, arm: int) -> np.ndarray:
            """Return each unit's mean outcome in this arm, with a column for each draw."""
            scale = "probability" if data.binary else "linear"
            return model.predict(np.column_stack([rows, np.full(len(rows), arm)]), terms="y_hat", scale=scale)

        effects = means(x, 1) - (without := means(x, 0))
        estimates = [
            Estimate(name, part.mean(), (part.mean(axis=0).var() + part.var(axis=0).mean() / len(part)) ** 0.5)
            for name, part in (("ate", effects), ("att", effects[a]))
        ]
        noise = np.mean(without[a] * (1 - without[a]) if data.binary else model.global_var_samples)
        satt = y[a].mean() - without[a].mean(axis=0)
        estimates.append(Estimate("satt", satt.mean(), (satt.var() + noise / a.sum()) ** 0.5))
        if data.new_covariates is not None:
            new = np.column_stack([data.new_covariates, self.new_propensity(data, context)])
            effects = means(new, 1) - means(new, 0)
        return [*estimates, Estimate("cate", effects.mean(axis=1), effects.std(axis=1))]


def _require_independent(data: Point) -> None:
    if data.cluster is not None:
        raise NotApplicable("its SEs cannot allow for clusters")
