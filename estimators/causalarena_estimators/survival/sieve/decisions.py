"""What the sieve adds to the decisions about treatment: their histories, and the SE of a sum over them."""

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.numerics import GroupedTerms, spline
from causalarena_estimators.survival.decisions import Decisions
from causalarena_estimators.survival.history import periods_of, scaled
from causalarena_estimators.survival.nuisance import Nuisances
from causalarena_estimators.survival.sandwich import sandwich_se

MANY_EVENTS = 200
"""With this many events in the rarer of the treated and the untreated, a sandwich may cut the SE by a quarter."""


class SieveDecisions(Decisions):
    """Every decision, with the terms from which survival after it is predicted."""

    nodes = (0.5 - 12**-0.5, 0.5 + 12**-0.5)
    """Gauss's rule. Over a short horizon, survival changes too much within a piece for its middle to stand for it."""

    def __init__(self, nuisances: Nuisances) -> None:
        super().__init__(nuisances)
        data, between = nuisances.data, 1.0 * (self.share > 0)
        self.until_visit = until_next_visit(data, self.rows, self.time)
        self.periods = periods_of(data.start[self.rows])
        groups, further = nuisances.history.nuisances(self.rows, self.periods), []
        if between.any():
            since_visit = self.time - data.last_visit[self.rows]
            further += [between, between * data.treatment[self.rows], since_visit, *spline(self.time)]
            further += [] if self.until_visit is None else [self.until_visit]
        if data.entry is not None:
            further += spline(data.entry[self.rows])
        self.history = GroupedTerms([*groups, *filter(None, [scaled(further)])])

    def moments(self, terms: np.ndarray, weights: np.ndarray | float = 1) -> np.ndarray:
        """Return the sums of products of the terms, weighted by `weights` and by the variance of treatment."""
        weighted = terms * np.sqrt(self.variance * weights)
        return weighted @ weighted.T

    def design_effect(self, influence: np.ndarray) -> float:
        """Return the factor by which clusters and censoring weights change the SE of the sum of influence x residual.

        Without either, the decisions are uncorrelated and it is 1.
        """
        pieces = self.pieces
        if not self.censoring and pieces.cluster is None:
            return 1.0
        scores = np.vstack([model.design * model.residual for model in self.censoring]) if self.censoring else None
        se = sandwich_se(pieces, np.bincount(self.piece, influence * self.residual, len(pieces)), scores)
        # With few events among the treated or the untreated, a sandwich misses the events that could have happened.
        fewer = np.bincount(pieces.treatment[pieces.event], minlength=2).min()
        return max(se / np.sqrt(self.variance @ influence**2), 1 - fewer / (fewer + MANY_EVENTS) / 2)


def until_next_visit(data: Visits, rows: np.ndarray | slice, time: np.ndarray) -> np.ndarray | None:
    """Return how long after a `time` in each row its next visit or planned end comes, if a shared schedule says so."""
    if data.schedule is None:
        return None
    following = np.append(data.schedule, np.inf)[np.searchsorted(data.schedule, data.start[rows], side="right")]
    return np.minimum(following, data.require_planned_end()[rows]) - time
