"""The model that is used where the user names none: a penalised regression, then boosted trees on what it leaves.

The regression has a straight line and a smooth curve in each covariate, and products of pairs. It gains finer curves,
and surfaces in two covariates, where its residuals call for them. The penalties maximise the marginal likelihood, so
nothing is tuned by cross-validation, and a fit to 1,000 units takes milliseconds. With many units, trees add the steps
and interactions that the regression lacks.
"""

from collections.abc import Callable

import numpy as np

from causalarena_estimators.numerics import GroupedTerms, GroupRidge, logistic, logit

MOST_CURVED, MOST_CROSSED = 30, 10
"""Of more covariates than these, only the most correlated with the target get curves, and products."""
UNITS_FOR_A_CURVE = 10
REACH = 3
"""A covariate is cut off this many times the range of its middle 98% beyond that range."""
CURVE, FINE_CURVE, SURFACE = range(1, 6), range(6, 17), range(1, 4)
"""The frequencies of the cosines in each kind of term."""
MOST_ADDED = 12
QUANTILES = np.linspace(0, 1, 17)
FEWEST_TO_EXTEND, FEWEST_FOR_TREES = 200, 1000
MOST_FOR_REGRESSION = 100_000
"""The regression is fitted to at most this many units, which pin it down. The trees see all."""

Predictor = Callable[[np.ndarray], np.ndarray]


def fit_default(
    x: np.ndarray, y: np.ndarray, binary: bool, weights: np.ndarray | None = None, groups: np.ndarray | None = None
) -> Predictor:
    """Return a function that predicts y, or its probability. Units with the same number in `groups` are dependent."""
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    centre, scale = (0.0, 1.0) if binary else (y.mean(), y.std())
    y = (y - centre) / scale
    some = np.random.default_rng(0).permutation(len(y))[:MOST_FOR_REGRESSION] if len(y) > MOST_FOR_REGRESSION else ...
    basis = Basis(x[some], ((y - np.average(y, weights=weights)) * weights)[some])
    for is_last in (len(y) < FEWEST_TO_EXTEND, True):
        grouped = GroupedTerms(basis.terms(x[some]))
        coefficients = _logistic_ridge(grouped, y[some]) if binary else _ridge(grouped, y[some], weights[some])
        fitted = coefficients @ grouped.terms
        residuals = y[some] - (logistic(fitted)[0] if binary else fitted)
        if is_last or not basis.extend(x[some], weights[some] * residuals):
            break

    def regression(rows: np.ndarray) -> np.ndarray:
        parts = np.array_split(rows, len(rows) // 20_000 + 1)  # The terms of all rows at once could fill the memory.
        return np.concatenate([coefficients @ np.concatenate(basis.terms(part)) for part in parts])

    def predict(rows: np.ndarray) -> np.ndarray:
        value = regression(rows) + (trees(basis.standard(rows).T) if trees else 0)
        return logistic(value)[0] if binary else centre + scale * value

    trees = None
    worth = weights * len(y) / (weights @ weights)  # These add up to the effective number of units.
    if worth.sum() >= FEWEST_FOR_TREES and len(basis.varies):
        trees = _boost(basis.standard(x).T, y, fitted if some is ... else regression(x), binary, worth, groups)
    return predict


class Basis:
    """The terms of the regression. They all level off, so that an outlier gets no wild prediction."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        """`y` is the target less its mean."""
        self.varies = np.flatnonzero(np.ptp(x, axis=0))
        ordered, tail = np.sort(x.T[self.varies], axis=1), min(len(y) // 100 + 1, (len(y) - 1) // 2)
        low, high = ordered[:, [tail]], ordered[:, [-1 - tail]]
        low, high = np.where(low < high, [low, high], [ordered[:, :1], ordered[:, -1:]])
        self.limits = low - REACH * (high - low), high + REACH * (high - low)
        ordered = (ordered.clip(*self.limits) - low) / (high - low)
        self.centre = low + (high - low) * ordered.mean(axis=1, keepdims=True)
        self.scale = (high - low) * ordered.std(axis=1, keepdims=True)

        z = self.standard(x)
        evidence = np.abs(z @ y) / (np.linalg.norm(y) or 1)
        ranked = np.argsort(-evidence, kind="stable")
        # Among many covariates, the few that chance cannot explain get a penalty of their own, and so shrink less.
        self.clear = evidence > (_beyond_chance(len(z)) if len(z) > MOST_CROSSED else -1)
        quantiles = np.sort(z, axis=1)[:, np.round(QUANTILES * (len(y) - 1)).astype(int)]
        self.knots = [np.unique(each) for each in quantiles]
        self.curved = [j for j in ranked if len(self.knots[j]) > 2]
        if len(self.curved) > min(MOST_CURVED, len(y) // UNITS_FOR_A_CURVE):
            self.curved = [j for j in self.curved if self.clear[j]][:MOST_CURVED]
        self.pairs = ranked[np.array(np.triu_indices(min(len(ranked), MOST_CROSSED), 1))]
        self.candidates = ranked[:MOST_CURVED]
        self.added: list[tuple[int, int]] = []
        """The pairs of covariates that have a surface. One that is paired with itself has a fine curve."""

    def standard(self, x: np.ndarray) -> np.ndarray:
        """Return the covariates that vary, with mean 0 and SD 1, and with a row for each."""
        return (x.T[self.varies].clip(*self.limits) - self.centre) / self.scale

    def terms(self, x: np.ndarray) -> list:
        """Return the groups of terms that share a penalty, after the intercept."""
        z = self.standard(x)
        groups = [np.ones((1, len(x))), z[self.clear], z[~self.clear]]
        groups += [self.cosines(z, j, CURVE) for j in self.curved]
        bounded = z.clip(-2.5, 2.5)
        groups.append(bounded[self.pairs[0]] * bounded[self.pairs[1]])
        for j, k in self.added:
            surface = self.cosines(z, j, SURFACE)[:, None] * self.cosines(z, k, SURFACE)
            groups.append(self.cosines(z, j, FINE_CURVE) if j == k else surface.reshape(-1, len(x)))
        return [group for group in groups if len(group)]

    def cosines(self, z: np.ndarray, j: int, frequencies: range) -> np.ndarray:
        """Return cosines of a covariate's rank. The faster ones are made smaller, so that their sum is smooth."""
        knots = self.knots[j]
        rank = np.interp(z[j], knots, np.linspace(0, np.pi, len(knots))).astype(np.float32)
        kept = np.arange(frequencies.start, min(frequencies.stop, len(knots)), dtype=np.float32)[:, None]
        return np.cos(kept * rank) * (frequencies.start / kept)

    def extend(self, x: np.ndarray, residuals: np.ndarray) -> bool:
        """Add the surfaces and fine curves that explain more of the residuals than chance would. Say if any did."""
        z, chosen, r = self.standard(x), self.candidates, residuals.astype(np.float32)
        if not len(chosen):
            return False
        waves = [self.cosines(z, j, SURFACE) for j in chosen]
        sizes, stacked = np.array([len(each) for each in waves]), np.concatenate(waves)
        stacked -= stacked.mean(axis=1, keepdims=True)
        owners = np.eye(len(chosen)).repeat(sizes, axis=1)
        squares = (stacked * r @ stacked.T) ** 2 / ((stacked * r) ** 2 @ (stacked**2).T + 1e-30)
        chi_squared, freedom = owners @ squares @ owners.T, np.outer(sizes, sizes)
        for i, j in enumerate(chosen):
            parts = self.cosines(z, j, FINE_CURVE) * r
            chi_squared[i, i] = np.sum(parts.sum(axis=1) ** 2 / ((parts**2).sum(axis=1) + 1e-30))
            freedom[i, i] = len(parts)
        first, second = np.triu_indices(len(chosen))
        # This root of a chi-squared statistic is nearly standard normal.
        evidence = (np.sqrt(2 * chi_squared) - np.sqrt(2 * freedom))[first, second]
        best = [i for i in np.argsort(-evidence)[:MOST_ADDED] if evidence[i] > _beyond_chance(len(evidence))]
        self.added = [(chosen[first[i]], chosen[second[i]]) for i in best]
        return bool(best)


def _beyond_chance(count: int) -> float:
    """Return a bound that the largest of this many standard normals seldom exceeds."""
    return np.sqrt(2 * np.log(2 * count))


def _logistic_ridge(grouped: GroupedTerms, y: np.ndarray) -> np.ndarray:
    model = GroupRidge(grouped, logit(y.mean()))
    model.fit(y, logistic, tolerance=0.1)
    return model.coefficients


def _ridge(grouped: GroupedTerms, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit least squares with a ridge penalty for each group but the first, found with the noise by MacKay's update."""
    terms, sizes = grouped.terms, grouped.sizes
    products, moments, total = terms * weights @ terms.T, terms @ (weights * y), weights @ y**2
    firsts, penalties = sizes.cumsum() - sizes, np.full(len(sizes), 10.0)
    for _ in range(8):
        penalty = np.append(1e-9, penalties[1:]).repeat(sizes)
        covariance = np.linalg.inv(products + np.diag(penalty))
        coefficients = covariance @ moments
        freedom = np.add.reduceat(1 - penalty * covariance.diagonal(), firsts)
        noise = (total - coefficients @ (moments + penalty * coefficients)) / max(len(y) - freedom.sum(), 1)
        penalties = (noise * freedom / (np.add.reduceat(coefficients**2, firsts) + 1e-30)).clip(1e-4, 1e8)
    return coefficients


def _boost(
    x: np.ndarray, y: np.ndarray, start: np.ndarray, binary: bool, weights: np.ndarray, groups: np.ndarray | None
) -> Predictor | None:
    """Add trees to the predictions in `start` for as long as they help on a fifth of the units, which is held out."""
    import xgboost

    group = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    held = np.random.default_rng(0).permutation(group.max() + 1)[group] % 5 == 0
    if held.all():
        return None
    training, test = (
        xgboost.DMatrix(x[rows], y[rows], weight=weights[rows], base_margin=start[rows], nthread=1)
        for rows in (~held, held)
    )
    settings = {"objective": "binary:logistic" if binary else "reg:squarederror", "max_bin": 64, "nthread": 1}
    settings |= {"eta": 0.2, "max_depth": 4, "min_child_weight": 5, "lambda": 10}  # type: ignore[dict-item]
    booster = xgboost.train(
        settings, training, 200, evals=[(test, "test")], early_stopping_rounds=8, verbose_eval=False
    )
    if not booster.best_iteration:
        return None
    best = booster[: booster.best_iteration + 1]
    return lambda rows: best.inplace_predict(rows, predict_type="margin", base_margin=np.zeros(len(rows)))
