"""The decisions about treatment that G-estimation learns from, at visits and between them."""

import numpy as np

from causalarena_estimators.survival.nuisance import Model, Nuisances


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
