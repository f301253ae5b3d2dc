import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.likelihood import CannotEstimate
from causalarena_estimators.survival.sieve.dictionary import Dictionary, periods_of
from causalarena_estimators.survival.sieve.ridge import Design, Ridge


class Decisions:
    """The rows where treatment is decided, and its model."""

    def __init__(self, data: Visits, dictionary: Dictionary) -> None:
        self.rows = slice(None) if data.is_decision.all() else np.flatnonzero(data.is_decision)
        treatment = data.treatment[self.rows]
        if treatment.all() or not treatment.any():
            raise CannotEstimate("treatment is the same in every row where it could differ")
        self.periods = periods_of(data.start[self.rows])
        self.design = Design(dictionary.nuisances(self.rows, self.periods))
        model = Ridge(self.design, np.log(treatment.mean() / (1 - treatment.mean())))
        model.fit(treatment, _bernoulli)
        self.probability, self.variance = _bernoulli(model.predictor)
        self.residual = treatment - self.probability
        if np.abs(self.residual).max() < 0.1:
            raise CannotEstimate("there is no overlap: time and the covariates predict treatment perfectly")

    def moments(self, terms: np.ndarray, weights: np.ndarray | float = 1) -> np.ndarray:
        """The sums of products of the terms, weighted also by the variance of treatment."""
        scaled = terms * np.sqrt(self.variance * weights)
        return scaled @ scaled.T


def _bernoulli(log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    probability = 1 / (1 + np.exp(-log_odds))
    return probability, probability * (1 - probability)
