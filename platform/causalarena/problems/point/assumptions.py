"""What the covariates and the treatment say of overlap and balance, whichever estimators are used."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from causalarena.exhibits import Dots, Exhibit, Histogram
from causalarena.problems.base import AssumptionCheck
from causalarena.problems.point.data import Point

FEWEST, MOST = 10, 10_000
"""A check needs 10 units in each arm, and takes a random sample of 10,000 from an arm that has more."""
RARE, TOLERATED = 20, 0.05
"""Overlap is poor if over 5% of an arm have covariates that are 20 times as common in that arm as in the other."""
BALANCED = 0.1
"""This is the usual limit for a difference in means, in SDs."""
FALSE_ALARM = 0.01
MOST_SHOWN = 30


class Arms(NamedTuple):
    """A sample of each arm, with the covariates that vary in it, standardised."""

    x: np.ndarray
    treated: np.ndarray
    names: list[str]
    cluster: np.ndarray
    share: float
    """The share of the whole table that is treated."""

    def propensity(self, ratio: np.ndarray) -> np.ndarray:
        """Return the probability of treatment where the treated have `ratio` times the controls' density."""
        return self.share * ratio / (self.share * ratio + 1 - self.share)


class Balance(NamedTuple):
    """For each covariate, the treated's mean less the controls' in SDs, and the SE that chance alone would give it."""

    differences: np.ndarray
    errors: np.ndarray


def checks(data: Point) -> list[AssumptionCheck]:
    if (arms := _arms(data)) is None:
        reason = f"Not checked: it needs a covariate that varies, and {FEWEST} units in each arm."
        return [AssumptionCheck("Overlap", None, reason)]
    ratio, (before, for_ate, _) = _density_ratio(arms), _balances(arms).values()
    rare = {"treated": np.mean(ratio[arms.treated] > RARE), "untreated": np.mean(ratio[~arms.treated] < 1 / RARE)}
    summary = (
        f"{rare['treated']:.0%} of the treated, and {rare['untreated']:.0%} of the untreated, have covariates that are "
        "rare or absent in the other arm. The first share matters for every estimand, and the second for ate and cate."
    )
    return [
        AssumptionCheck("Overlap", bool(max(rare.values()) <= TOLERATED), summary, rare),
        _balance_check("No confounding", "Without adjustment", before, arms.names),
        _balance_check("Balance", "After weighting by a logistic propensity", for_ate, arms.names),
    ]


def exhibits(data: Point) -> list[Exhibit]:
    if (arms := _arms(data)) is None:
        return []
    propensity, balances = arms.propensity(_density_ratio(arms)), _balances(arms)
    largest = np.abs([balance.differences for balance in balances.values()]).max(axis=0)
    shown = np.argsort(-largest, kind="stable")[:MOST_SHOWN]
    some = f" These are the {MOST_SHOWN} least balanced of {len(largest)} terms." * (len(largest) > MOST_SHOWN)
    return [
        Histogram(
            "Overlap",
            "The cross-validated probability of treatment. Where only one arm has units, the data say nothing of the "
            "effect.",
            "probability of treatment",
            {"untreated": propensity[~arms.treated], "treated": propensity[arms.treated]},
        ),
        Dots(
            "Covariate balance",
            "The mean among the treated minus that among the untreated, in SDs. The weights are from a logistic "
            f"regression. A weighted difference beyond about {BALANCED} points to poor overlap or a wrong model.{some}",
            "standardised difference",
            [arms.names[j] for j in shown],
            {name: balance.differences[shown] for name, balance in balances.items()},
        ),
    ]


def _arms(data: Point) -> Arms | None:
    rng = np.random.default_rng(0)
    arms = [rng.permutation(np.flatnonzero(arm))[:MOST] for arm in (data.treated, ~data.treated)]
    x = data.covariates[rows := np.concatenate(arms)]
    if min(map(len, arms)) < FEWEST or not len(varies := np.flatnonzero(np.ptp(x, axis=0))):
        return None
    x = (x[:, varies] - x[0, varies]) / np.ptp(x[:, varies], axis=0)
    names = [data.names[j] if data.names else f"x{j + 1}" for j in varies]
    cluster = rows if data.cluster is None else data.cluster[rows]
    return Arms((x - x.mean(axis=0)) / x.std(axis=0), data.treated[rows], names, cluster, data.treated.mean())


def _logistic(penalty: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=1 / penalty, solver="newton-cholesky")


def _ratio(arms: Arms, log_odds: np.ndarray) -> np.ndarray:
    """Return the treated's density over the controls', from the log odds of treatment in the sample."""
    return np.exp(log_odds.clip(-30, 30)) * (1 / arms.treated.mean() - 1)


def _density_ratio(arms: Arms) -> np.ndarray:
    """Use whichever of two logistic regressions and boosted trees best predicts the treatment of held-out units."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import cross_val_predict

    trees = HistGradientBoostingClassifier(max_iter=60, max_depth=3, l2_regularization=1, early_stopping=False)
    log_odds = [
        cross_val_predict(model, arms.x, arms.treated, cv=4, method="decision_function")
        for model in (_logistic(1), _logistic(100), trees)
    ]
    return _ratio(arms, min(log_odds, key=lambda each: np.logaddexp(0, np.where(arms.treated, -each, each)).sum()))


def _balances(arms: Arms) -> dict[str, Balance]:
    a, cluster = arms.treated, np.unique(arms.cluster, return_inverse=True)[1]
    e = arms.propensity(_ratio(arms, _logistic(1).fit(arms.x, a).decision_function(arms.x)))
    sd = np.sqrt((arms.x[a].var(axis=0) + arms.x[~a].var(axis=0)) / 2).clip(1e-6)

    def balance(weights: np.ndarray) -> Balance:
        parts = (np.where(a, weights / weights[a].sum(), -weights / weights[~a].sum()) * arms.x.T) / sd[:, None]
        return Balance(parts.sum(axis=1), np.array([np.linalg.norm(np.bincount(cluster, part)) for part in parts]))

    inverse = 1 / np.where(a, e, 1 - e).clip(1e-9)
    weights = {"unweighted": np.ones(len(a)), "weighted for ate": inverse, "weighted for att": e * inverse}
    return {name: balance(each) for name, each in weights.items()}


def _balance_check(name: str, condition: str, balance: Balance, names: list[str]) -> AssumptionCheck:
    """It fails if some difference is both over the usual limit and more than chance explains."""
    sizes = np.abs(balance.differences)
    chance = NormalDist().inv_cdf(1 - FALSE_ALARM / 2 / len(names)) * balance.errors
    count, worst = np.count_nonzero(sizes > np.maximum(chance, BALANCED)), sizes.argmax()
    summary = (
        f"{condition}, the arms differ most in {names[worst]}, by {sizes[worst]:.2f} SDs. Terms that differ by more "
        f"than {BALANCED} SDs, and more than chance explains: {count} of {len(names)}."
    )
    return AssumptionCheck(name, not count, summary, {"largest_difference": float(sizes[worst])})
