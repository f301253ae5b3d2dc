"""Fitting a model of a user's treatments and outcomes, from which `plasmode` then draws new ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from causalarena import Context
from causalarena.problems import Point
from causalarena_scenarios.numerics import expit

Kind = Literal["linear", "additive", "smooth", "trees"]
FOLDS = 5
PENALTIES = np.logspace(4, 0, 5)
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_CURVED, LANDMARKS = 50, 200
MOST_FITTED = 20_000
"""The models are fitted to a random sample of this many units, if there are more."""


@dataclass(frozen=True)
class Generator:
    """What is true of each of the table's units, in the simulation."""

    propensity: np.ndarray
    without: np.ndarray
    under: np.ndarray
    """The mean outcomes without and with treatment. For a binary outcome they are log odds."""
    residuals: np.ndarray
    """Each unit's real outcome, less its prediction by a model that did not see it."""


def fit_generator(context: Context, data: Point, kind: Kind) -> Generator:
    """The propensity and the mean outcomes are functions of the covariates alone, so no confounder is hidden."""
    a, rng = data.treated, context.rng
    centre, scale = (0.0, 1.0) if data.binary else (data.outcome.mean(), data.outcome.std())
    y = (data.outcome - centre) / scale
    group = np.arange(len(data)) if data.cluster is None else data.cluster
    # Dealing the groups in order of their treatment and outcome gives every fold some of each.
    order = np.lexsort((rng.random(group.max() + 1), np.bincount(group, y), np.bincount(group, a)))
    fold = np.argsort(order)[group] % FOLDS
    x = data.covariates[:, np.ptp(data.covariates, axis=0) > 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    terms = _terms(x, kind, rng) if x.size else np.zeros((len(x), 1))
    some = rng.permutation(len(y))[:MOST_FITTED]

    def with_treatment(arm: Any) -> np.ndarray:
        arm = np.broadcast_to(arm, len(y))[:, None]
        # The treatment's own column is made large, so that the penalty hardly shrinks the mean effect.
        return np.hstack([terms, *([] if kind == "trees" else [(arm - a.mean()) * terms]), 100.0 * arm])

    fit = _trees if kind == "trees" else _ridge
    propensity = expit(fit(terms[some], 1.0 * a[some], True, fold[some])[0](terms))
    seen = with_treatment(a)
    predict, held_out = fit(seen[some], y[some], data.binary, fold[some])
    fitted = predict(seen)
    fitted[some] = held_out
    without, under = (centre + scale * predict(with_treatment(arm)) for arm in (0, 1))
    return Generator(propensity, without, under, scale * (y - (expit(fitted) if data.binary else fitted)))


def _terms(x: np.ndarray, kind: Kind, rng: np.random.Generator) -> np.ndarray:
    from sklearn.kernel_approximation import Nystroem

    if kind == "additive":
        knots = [np.setdiff1d(np.quantile(column, KNOTS), [column.min(), column.max()]) for column in x.T]
        curved = np.argsort([-len(each) for each in knots], kind="stable")[:MOST_CURVED]
        return np.hstack([x, *(np.maximum(x[:, [j]] - knots[j], 0) for j in curved)])
    if kind == "smooth":
        kernel = Nystroem(gamma=0.5 / x.shape[1], n_components=min(LANDMARKS, len(x)), random_state=rng.integers(2**31))
        bumps = kernel.fit_transform(x.clip(-3, 3))
        # The bumps get as much variance in all as the straight lines, so that one penalty suits both.
        return np.hstack([x, (bumps - bumps.mean(axis=0)) * (x.shape[1] / bumps.var(axis=0).sum()) ** 0.5])
    return x


Fitted = tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]
"""A function that predicts the mean, or its log odds, and each unit's prediction from the other folds."""


def _loss(y: np.ndarray, predictions: np.ndarray, binary: bool) -> float:
    return float(np.sum(np.logaddexp(0, predictions) - y * predictions if binary else (y - predictions) ** 2))


def _ridge(x: np.ndarray, y: np.ndarray, binary: bool, fold: np.ndarray) -> Fitted:
    """Lower the penalty for as long as that predicts the held-out folds better. Then average the folds' models."""
    x, folds = np.column_stack([x, np.ones(len(x))]), np.unique(fold)
    paths = [(_logistic_path if binary else _linear_path)(x[fold != k, :-1], y[fold != k]) for k in folds]
    tried: list[tuple[float, np.ndarray, np.ndarray]] = []
    for models in map(np.array, zip(*paths, strict=True)):
        held_out = np.einsum("ij,ij->i", x, models[np.searchsorted(folds, fold)])
        tried.append((_loss(y, held_out, binary), models.mean(axis=0), held_out))
        if len(tried) > 1 and tried[-1][0] > 1.002 * tried[-2][0]:
            break
    _, coefficients, held_out = min(tried, key=lambda each: each[0])
    return lambda rows: rows @ coefficients[:-1] + coefficients[-1], held_out


def _linear_path(x: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the slopes and the intercept under each penalty."""
    from sklearn.linear_model import Ridge

    model = Ridge(PENALTIES).fit(x, np.tile(y[:, None], len(PENALTIES)))
    yield from np.column_stack([model.coef_, model.intercept_])


def _logistic_path(x: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(solver="newton-cholesky", warm_start=True, tol=1e-3)
    for penalty in PENALTIES:
        yield np.append(model.set_params(C=1 / penalty).fit(x, y).coef_, model.intercept_)


def _trees(x: np.ndarray, y: np.ndarray, binary: bool, fold: np.ndarray) -> Fitted:
    """Average the folds' boosted trees, each of which grows for as long as that predicts its own fold better.

    They start from a linear model. Alone they would stop early on a small table, and lose half of its confounding.
    """
    import xgboost

    settings = {"objective": "binary:logistic" if binary else "reg:squarederror", "eta": 0.2, "max_depth": 4}
    settings |= {"min_child_weight": 5, "lambda": 10, "max_bin": 64, "nthread": 1}
    linear, held_out = _ridge(x, y, binary, fold)
    boosters = []
    for k in np.unique(fold):
        training, test = (
            xgboost.DMatrix(x[rows], y[rows], base_margin=start[rows], nthread=1)
            for rows, start in ((fold != k, linear(x)), (fold == k, held_out))
        )
        booster = xgboost.train(
            settings, training, 200, evals=[(test, "test")], early_stopping_rounds=10, verbose_eval=False
        )
        boosters.append(booster[: booster.best_iteration + 1])
        held_out[fold == k] = boosters[-1].predict(test, output_margin=True)

    def predict(rows: np.ndarray) -> np.ndarray:
        added = [
            each.inplace_predict(rows, predict_type="margin", base_margin=np.zeros(len(rows))) for each in boosters
        ]
        return linear(rows) + np.mean(added, axis=0)

    return predict, held_out
