"""The speed of the estimators of a point treatment, in CPU time on one thread.

Usage: python -m benchmarks.speed.point scaling [ESTIMATOR...]   time and memory from 1,000 to 1,000,000 units
       python -m benchmarks.speed.point sharing                  five estimators on one cross-fit, against one
       python -m benchmarks.speed.point doubleml                 `aipw` against DoubleML, with the same models
"""

import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from threadpoolctl import threadpool_limits

from benchmarks.speed.timing import cpu_seconds
from causalarena import Context
from causalarena.plugins.discovery import Registry
from causalarena_scenarios.point.observational import Observational

FIVE = ("aipw", "tmle", "x-learner", "r-learner", "dr-learner")
MODELS = {
    "default": (None, None),
    "linear": (LinearRegression(), LogisticRegression()),
    "lasso": (LassoCV(), LogisticRegression()),
    "boosting": (HistGradientBoostingRegressor(max_iter=30), HistGradientBoostingClassifier(max_iter=30)),
}


def built(name, models="default"):
    """Return the estimator, with these models of the outcome and the treatment."""
    plugin, (regressor, classifier) = Registry().find("estimator", name), MODELS[models]
    given = {"outcome_model": regressor, "propensity_model": classifier}
    return plugin(**{key: model for key, model in given.items() if key in plugin.model_fields})


def sample(n, seed=0):
    return Observational(n=n).simulate(Context(seed)).data


def fit(estimators, data):
    """Fit them in one context, so that they share steps as they do in a sweep or in `estimate`."""
    context = Context()
    for estimator in estimators:
        estimator.estimate(data, context)


def measured(name, n):
    """Return the seconds of a fit, and the peak megabytes of the process, with its libraries and the data."""
    estimators = [built(name)]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        fit(estimators, sample(3000))  # This loads the libraries.
        seconds = cpu_seconds(fit, estimators, sample(n))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def scaling(*names):
    for name in names or ("aipw",):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
            found = {n: fresh.submit(measured, name, n).result() for n in (1000, 10_000, 100_000, 1_000_000)}
        table = pd.DataFrame(found, index=["seconds", "megabytes"])
        powers = np.polyfit(np.log(table.columns), np.log(table.T), 1)[0]
        print(name, table.assign(power_of_n=powers).round(2).to_string(), sep="\n", flush=True)


def side_by_side(first, second, n, repeats):
    """Return the seconds of each list of estimators, over the same data sets in turn."""
    fit([*first, *second], sample(500))
    datasets = [sample(n, seed) for seed in range(repeats)]
    return np.mean([[cpu_seconds(fit, each, data) for each in (first, second)] for data in datasets], axis=0)


def sharing():
    """Three of the five also regress their own effects, on the default model. That cannot be shared."""
    for models, n, repeats in (("default", 1000, 20), ("default", 5000, 5), ("lasso", 1000, 4), ("boosting", 1000, 4)):
        one, five = side_by_side([built(FIVE[0], models)], [built(name, models) for name in FIVE], n, repeats)
        print(f"{models} models, n = {n:,}: one takes {one:.3f} s, and five {five / one:.2f} times as long")


def doubleml():
    for models, n, repeats in (("linear", 1000, 10), ("linear", 100_000, 2), ("lasso", 1000, 4), ("default", 1000, 2)):
        ours, theirs = side_by_side([built("aipw", models)], [built("doubleml", models)], n, repeats)
        print(f"{models} models, n = {n:,}: aipw takes {ours:.3f} s, and DoubleML {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        {"scaling": scaling, "sharing": sharing, "doubleml": doubleml}[sys.argv[1]](*sys.argv[2:])
