"""The decisions about treatment that G-estimation learns from, at visits and between them."""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.history import periods_of
from causalarena_estimators.survival.nuisance import Model, Nuisances

HEAVY_WEIGHT, HEAVY_SHARE, FEW_HEAVY = 5.0, 0.02, 5
"""Censoring weights above 5 may stand for 2% of a period's visits, and 5 such weights are always allowed."""


class Decisions:
    """The moments at which treatment could change, with the treatment given minus that expected from the history.

    At a visit that residual is A - p. Where treatment can change at any time, each change is a moment with a residual
    of 1, and the changes expected in each piece of follow-up are subtracted at its `nodes`. Both have the opposite
    sign if the change would stop treatment. With `among`, only the moments in those pieces are listed.
    """

    nodes: tuple[float, ...] = (0.5,)
    """The shares of a piece at which its expected changes are placed, in equal parts."""

    def __init__(self, nuisances: Nuisances, among: np.ndarray | bool = True) -> None:
        pieces, self._histories = nuisances.pieces, nuisances.histories
        self.pieces, self.treatment, self.censoring = pieces, nuisances.treatment(), nuisances.censoring()
        self._sign = 1 - 2.0 * pieces.treatment
        moments = [group for model in self.treatment for group in self._moments(model, among)]
        self.piece, self.share, self.residual, self.variance = map(np.concatenate, zip(*moments, strict=True))
        self.rows = pieces.row[self.piece]
        """The row of the table that holds each decision's history. A change belongs to the row that it ends."""
        self.time = pieces.start[self.piece] + self.share * (pieces.stop - pieces.start)[self.piece]
        staying = (self.still_to_come(model, model.log_likelihood * ~model.outcome) for model in self.censoring)
        self.weight = np.exp(-sum(staying, np.zeros(len(self.piece))))
        """One over the probability of being followed from the decision until the person's last stop."""

    def followed_until(self) -> np.ndarray:
        """Return the time until which the G-test follows each decision: the planned end, or sooner if few stay."""
        limit = self.time + reach(self.pieces, self.censoring)[self.piece]
        return np.minimum(self.pieces.require_planned_end()[self.piece], limit)

    def _moments(self, model: Model, among: np.ndarray | bool) -> list[tuple[np.ndarray, ...]]:
        """Return groups of moments: their pieces, the shares of those that have passed, residuals and variances."""
        at = np.flatnonzero((model.mean > 0) & among)
        if model.timing != "during":
            return [(at, np.zeros(len(at)), model.residual[at], model.variance[at])]
        changed, expected = np.flatnonzero(model.outcome & among), model.mean[at] / len(self.nodes)
        return [
            (changed, np.ones(len(changed)), self._sign[changed], np.zeros(len(changed))),
            *((at, np.full(len(at), node), -self._sign[at] * expected, expected) for node in self.nodes),
        ]

    def still_to_come(self, model: Model, values: np.ndarray) -> np.ndarray:
        """Sum a model's `values`, which has one for each piece, from each decision to the person's last stop."""
        passed = self.share * values.take(self.piece, axis=-1) if model.timing == "during" else 0
        return self._histories.from_here(values).take(self.piece, axis=-1) - passed

    def slopes(self) -> np.ndarray:
        """Return the derivative of the treatment expected at each decision in the coefficients of its models."""
        between = self.share > 0
        return np.vstack(
            [
                model.design.take(self.piece, axis=1)
                * (self.variance * (between * self._sign[self.piece] if model.timing == "during" else ~between))
                for model in self.treatment
            ]
        )


def reach(pieces: Visits, censoring: list[Model]) -> np.ndarray:
    """Return how long a decision in each piece can be followed before too many censoring weights are heavy.

    Where nearly all people of some kind leave, a sample seldom holds the few who would stand for them, and neither the
    estimate nor its SE shows that. The limit depends only on the period of the last visit, so it adds no bias.
    """
    if not censoring:
        return np.full(len(pieces), np.inf)
    log_weight = -np.sum([model.log_likelihood for model in censoring], axis=0)
    visits = current = np.flatnonzero(pieces.is_visit)
    until_heavy, total, followed = np.full(len(visits), np.inf), np.zeros(len(visits)), np.arange(len(visits))
    while len(current):  # each pass follows every visit for one more piece
        total = total + log_weight[current]
        heavy, stays = total > np.log(HEAVY_WEIGHT), ~pieces.is_last[current]
        until_heavy[followed[heavy & stays]] = (pieces.stop[current] - pieces.start[visits[followed]])[heavy & stays]
        followed, current, total = (x[~heavy & stays] for x in (followed, current + 1, total))

    limits = np.full(len(visits), np.inf)
    for period in periods_of(pieces.start[visits]).astype(bool):
        allowed = max(FEW_HEAVY, int(HEAVY_SHARE * period.sum() / HEAVY_WEIGHT))
        limits[period] = np.sort(until_heavy[period])[allowed:].min(initial=np.inf)
    return limits[pieces.is_visit.cumsum() - 1]
