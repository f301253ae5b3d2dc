"""Marginal structural models, fitted with inverse probability weights."""

from dataclasses import replace
from typing import Literal

import numpy as np

from causalarena import Context, Estimate
from causalarena.exhibits import Exhibit, Histogram
from causalarena.problems import Visits
from causalarena_estimators.survival.nuisance import Model, Nuisances
from causalarena_estimators.survival.regression import cox_estimates, weibull_estimates
from causalarena_estimators.survival.rows import require_events_in_both_arms
from causalarena_estimators.survival.treatment import GMethod
from causalarena_estimators.survival.visit_times import relative_gaps


class MarginalStructuralModel(GMethod):
    """A Weibull or Cox model of survival on treatment alone, with weights that remove the confounding.

    Assumes no unmeasured confounding, overlap, correct models for treatment and censoring, and a constant effect. The
    Cox form also assumes that the hazard depends on current treatment only.
    """

    name = "msm"
    estimands = ("psi", "average_psi", "log_hazard_ratio")

    model: Literal["weibull", "cox"] = "weibull"
    """The model of survival: `weibull` estimates psi, and `cox` the log hazard ratio."""

    def reports(self) -> tuple[str, ...]:
        return ("log_hazard_ratio",) if self.model == "cox" else ("psi", "average_psi")

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        require_events_in_both_arms(data)
        nuisances = self.nuisances(data)
        pieces, (weights, scores) = nuisances.pieces, stabilised_weights(nuisances)
        fit = cox_estimates if self.model == "cox" else weibull_estimates
        effect = fit(pieces, pieces.treatment[None].astype(float), weights, weight_diagnostics(weights), scores)[-1]
        return [effect] if self.model == "cox" else [Estimate("psi", np.full(len(data), effect.value)), effect]

    def explain(self, data: Visits, context: Context) -> list[Exhibit]:
        nuisances = self.nuisances(data)
        weights = weight_histogram(nuisances.pieces, stabilised_weights(nuisances)[0])
        return [*super().explain(data, context), weights]


def stabilised_weights(nuisances: Nuisances) -> tuple[np.ndarray, np.ndarray]:
    """Return each piece's stabilised inverse probability weight, and its scores in the models of the denominator.

    The weight is a ratio of two probabilities of the person's treatments so far and of their staying until this piece.
    The numerator comes from models without the covariates, and the denominator from models with them.
    """
    pieces, crude = nuisances.pieces, nuisances.treatment(adjusted=False)
    if crude[0].timing == "start" and pieces.schedule is None:
        crude[0] = _on_one_clock(crude[0], nuisances)
    numerators, denominators = (
        crude + nuisances.censoring(adjusted=False),
        nuisances.treatment() + nuisances.censoring(),
    )
    weights = np.exp(_log_chance(numerators, nuisances) - _log_chance(denominators, nuisances))
    return weights, np.vstack([model.design * model.residual for model in denominators])


def _log_chance(models: list[Model], nuisances: Nuisances) -> np.ndarray:
    """Return the log of the probability under these models of what happened before each piece's time at risk."""
    total = np.zeros(len(nuisances.pieces))
    for model in models:
        own = model.log_likelihood
        total += nuisances.histories.so_far(own) - (model.timing != "start") * own
        if model.timing == "during":  # the chance drifts within a piece, and this is its mean over the time at risk
            total += np.log(_share_at_risk(model, nuisances))
    return total


def _share_at_risk(hazard: Model, nuisances: Nuisances) -> np.ndarray:
    """Return the share of each piece's planned length that this hazard is expected to leave."""
    pieces = nuisances.pieces
    total = np.maximum(hazard.mean / (pieces.stop - pieces.start) * nuisances.planned_length, 1e-12)
    return -np.expm1(-total) / total


def _on_one_clock(crude: Model, nuisances: Nuisances) -> Model:
    """Adjust the numerator so that people who are seen more often do not change treatment sooner.

    Otherwise the sick would still be treated earlier after weighting, because they come earlier. So the chance of a
    change at a visit follows the expected gap before it. By renewal theory, someone whose gaps have the mean g and the
    coefficient of variation c makes t / g - (1 - c^2) / 2 more visits by time t. Their changes would still lag by
    (1 - c^2) / 2 gaps, so each visit looks that far ahead: half a gap if gaps are fixed, and not at all if they are
    exponential.
    """
    pieces, previous = nuisances.pieces, nuisances.pieces.previous_treatment
    gaps, squared_variation = relative_gaps(pieces, nuisances.leaves_at_visit)
    ahead = max(0, 1 - squared_variation) / 2
    unchanged = np.where(previous, crude.mean, 1 - crude.mean) ** ((1 - ahead) * np.roll(gaps, 1) + ahead * gaps)
    # The first visit looks ahead too, to part of the move in the share treated that the second visit brings.
    visit = pieces.is_visit.cumsum()
    second = pieces.is_visit & (visit == visit[pieces.first_row] + 1)
    move = pieces.treatment[second].mean() - previous[second].mean() if second.any() else 0
    first = (crude.mean + ahead * (gaps - 1) * move).clip(crude.mean / 4, 1 - (1 - crude.mean) / 4)
    mean = np.where(pieces.is_first, first, np.where(previous, unchanged, 1 - unchanged))
    return replace(crude, mean=np.where(crude.mean > 0, mean, 0))


def weight_diagnostics(weights: np.ndarray) -> dict[str, float]:
    """Summarise the weights. Their efficiency is Kish's effective sample size as a share of the rows."""
    return {
        "weight_mean": weights.mean(),
        "weight_max": weights.max(),
        "weight_efficiency": weights.mean() ** 2 / (weights**2).mean(),
    }


def weight_histogram(data: Visits, weights: np.ndarray) -> Histogram:
    return Histogram(
        "Weights",
        f"The stabilised weights run from {weights.min():.3g} to {weights.max():.3g}, with a mean of "
        f"{weights.mean():.3f}. A mean far from 1, or a long tail, points to poor overlap or a wrong model.",
        "weight",
        {"untreated": weights[~data.treatment], "treated": weights[data.treatment]},
        logarithmic=True,
    )
