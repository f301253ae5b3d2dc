"""The G-test: at the true blip, whether an event counts is unrelated to the treatment just decided.

The statistic is U' V^-1 U, where U sums g (A - p) over the rows whose event counts, g is 1 or (1, z), and V allows
for the fitted nuisance models. U and the parts of V are all sums over those rows. So one pass gives the statistic at
every intercept, and no model is refitted.
"""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.artificial_censoring import ArtificialCensoring
from causalarena_estimators.survival.histories import Histories
from causalarena_estimators.survival.nuisance import Logistic, dropout_model, exposure_model
from causalarena_estimators.survival.stretches import sum_where_active
from causalarena_estimators.survival.weights import staying_weights

SINGULAR = 1e-8
CHUNK = 40_000
"""Items times slopes in one pass, so that its arrays stay in the processor's cache."""


class ScoreTest:
    """V is S - (L R' + R L') / 2, for three sums S, L and R that depend on whether anyone is lost."""

    def __init__(self, data: Visits, modifier: np.ndarray | None = None) -> None:
        self._censoring = ArtificialCensoring(data, np.zeros(len(data)) if modifier is None else modifier)
        rows = self._censoring.rows
        exposure, loss = exposure_model(data), dropout_model(data)
        g = np.array([np.ones(len(rows))] + ([] if modifier is None else [modifier[rows]]))
        if loss:
            g *= staying_weights(data, loss)[rows]
        u = g * exposure.residual[rows]
        weighted = g * (exposure.probability * (1 - exposure.probability))[rows]
        left = weighted[:, None] * exposure.design.take(rows, axis=1)

        self._pairs = self._pair_terms = None
        if loss is None:  # the model-based variance, as in the logistic score test
            parts = [u, _products(weighted, g), left]
        else:
            left, right = self._sandwich(data, exposure, loss, u, left)
            parts = [u, _products(u, u), left, right]
            self._pairs = earlier, later = _pairs_within(self._censoring.histories.person, u[0] != 0)
            crossed = _products(u[:, earlier], u[:, later]) + _products(u[:, later], u[:, earlier])
            self._pair_terms = np.ascontiguousarray(crossed.T)
        self._terms = np.ascontiguousarray(np.vstack([part.reshape(-1, len(rows)) for part in parts]).T)
        self._shape = left.shape[:2]
        self._singular = SINGULAR * parts[1][0].sum()

    def _sandwich(
        self, data: Visits, exposure: Logistic, loss: Logistic, u: np.ndarray, through_exposure: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """With dropout a person's rows are correlated, so V is the sum over people of (a + L s)(a + L s)'.

        Here a is the person's part of U, s their scores in both nuisance models, and L the derivative of U.
        """
        rows, everyone = self._censoring.rows, Histories(data.is_first)
        weight_derivative = everyone.from_here(loss.design * loss.probability).take(rows, axis=1)
        derivative = np.concatenate([-through_exposure, u[:, None] * weight_derivative], axis=1)
        scores = everyone.total(np.vstack([model.design * model.residual for model in (exposure, loss)]))
        own_scores = scores.take(everyone.person[rows], axis=1)
        return derivative, -2 * u[:, None] * own_scores - scores @ scores.T @ derivative

    def everywhere(self) -> tuple[np.ndarray, np.ndarray]:
        """With no slope, the exact step function: its breaks from -inf to inf, and its value between each two."""
        ends = np.concatenate([*self._censoring.intervals(np.zeros(1)), [[-np.inf, np.inf]]], axis=1)
        breaks, places = np.unique(ends.round(7), return_inverse=True)
        opens, closes = np.split(places.reshape(1, -1)[:, :-2], 2, axis=1)
        return breaks, self._statistic(opens, closes, len(breaks) - 1)[0]

    def on_grid(self, slopes: np.ndarray, first: float, step: float = 1, points: int = 1) -> np.ndarray:
        """The statistic, slopes by intercepts, where the intercepts are first + step * arange(points)."""
        lines = []
        for chunk in np.array_split(slopes, min(len(slopes), -(-len(slopes) * len(self._terms) // CHUNK))):
            ends = np.array(self._censoring.intervals(chunk))
            opens, closes = np.ceil((ends - first) / step).clip(0, points).astype(np.int32)
            lines.append(self._statistic(opens, closes, points))
        return np.vstack(lines)

    def _statistic(self, opens: np.ndarray, closes: np.ndarray, points: int) -> np.ndarray:
        sums = sum_where_active(opens, closes, self._terms, points)
        size, nuisances = self._shape
        u, s, rest = np.split(sums, [size, 3 * size - 1], axis=-1)
        if self._pairs is not None and self._pair_terms is not None:
            earlier, later = self._pairs
            both_open = np.maximum(opens[:, earlier], opens[:, later])
            one_closes = np.minimum(closes[:, earlier], closes[:, later])
            s = s + sum_where_active(both_open, one_closes, self._pair_terms, points)
        halves = rest.reshape(*rest.shape[:2], -1, size, nuisances)
        left, right = halves[:, :, 0], halves[:, :, -1]

        def across(i: int, j: int) -> np.ndarray:
            return np.einsum("abk,abk->ab", left[:, :, i], right[:, :, j])

        with np.errstate(divide="ignore", invalid="ignore"):
            variance = s[..., 0] - across(0, 0)
            statistic = np.where(variance > self._singular, u[..., 0] ** 2 / variance, np.inf)
            if size == 2:  # add the second score, given the first
                covariance = s[..., 1] - (across(0, 1) + across(1, 0)) / 2
                residual = u[..., 1] - u[..., 0] * covariance / variance
                left_over = s[..., 2] - across(1, 1) - covariance**2 / variance
                statistic += np.where(left_over > self._singular, residual**2 / left_over, np.inf)
        return statistic


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The upper triangle of a b', for each row."""
    return np.array([a[i] * b[j] for i in range(len(a)) for j in range(i, len(a))])


def _pairs_within(person: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every two counted rows of one person."""
    rows = np.flatnonzero(counted)
    pairs = [np.empty((2, 0), dtype=int)]
    while len(same := np.flatnonzero(person[rows[: -len(pairs)]] == person[rows[len(pairs) :]])):
        pairs.append(np.array([rows[same], rows[same + len(pairs)]]))
    earlier, later = np.hstack(pairs)
    return earlier, later
