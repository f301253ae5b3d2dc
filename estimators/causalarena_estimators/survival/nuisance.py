"""Pooled logistic models of who is treated and who is lost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalarena.problems import Visits
from causalarena_estimators.survival.likelihood import CannotEstimate, Curve, maximise
from causalarena_estimators.survival.terms import basis, spline, time_terms


@dataclass(frozen=True)
class Logistic:
    """A fit, with one entry for every row of the table. The model's own rows are marked by `applies`."""

    applies: np.ndarray
    probability: np.ndarray
    residual: np.ndarray
    """The outcome less its probability; 0 outside the model's rows."""
    design: np.ndarray
    """Scaled so that the information matrix is the identity."""


def exposure_model(data: Visits, *, adjusted: bool = True) -> Logistic:
    """The probability of treatment at each row where it is decided."""
    terms = [data.previous_treatment]
    if adjusted:
        terms += data.covariates.values()
        # Whether an event is seen depends on the planned end, and treatment may vary with the date of entry.
        if data.planned_end is not None and np.ptp(data.planned_end) > 0:
            terms += spline(data.planned_end)
    return _fit(data, data.is_decision, data.treatment, terms, "treatment")


def dropout_model(data: Visits, *, adjusted: bool = True) -> Logistic | None:
    """The probability of being lost at the end of each row that ends early and event-free; None if nobody is."""
    at_risk = ~data.event & (data.stop < (data.stop.max() if data.planned_end is None else data.planned_end))
    if not (data.dropout & at_risk).any():
        return None
    return _fit(
        data, at_risk, data.dropout, [data.treatment, *(data.covariates.values() if adjusted else ())], "dropout"
    )


def _fit(data: Visits, applies: np.ndarray, happened: np.ndarray, terms: Sequence[np.ndarray], what: str) -> Logistic:
    rows = slice(None) if applies.all() else np.flatnonzero(applies)
    outcome = happened[rows]
    if outcome.all() or not outcome.any():
        raise CannotEstimate(f"{what} is the same in every row where it could differ")
    terms = [*time_terms(data, rows, outcome), *(term[rows] for term in terms)]
    design = np.vstack([np.ones(len(outcome)), basis(terms, len(outcome))])
    sign = np.where(outcome, 1.0, -1.0)

    def chance_of_outcome(coefficients: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-(sign * (coefficients @ design)).clip(-500, 500)))

    def curve_at(coefficients: np.ndarray) -> Curve:
        chance = chance_of_outcome(coefficients)
        return Curve(np.log(chance).sum(), design @ (sign * (1 - chance)), design * (chance * (1 - chance)) @ design.T)

    # The first Newton step from the model with an intercept only, which an orthonormal design makes free.
    share = outcome.mean()
    start = design @ (outcome - share) / (len(outcome) * share * (1 - share))
    start[0] = np.log(share / (1 - share))
    coefficients, curve = maximise(curve_at, start, what)
    if curve.value > -1e-6:
        raise CannotEstimate(f"there is no overlap: time and the covariates predict {what} perfectly")

    curvatures, axes = np.linalg.eigh(curve.information)
    kept = curvatures > 1e-8  # a term that separates some rows leaves no information, and needs none
    residual, scaled = np.zeros(len(data)), np.zeros((kept.sum(), len(data)))
    residual[rows] = sign * (1 - chance_of_outcome(coefficients))
    scaled[:, rows] = (axes[:, kept] / np.sqrt(curvatures[kept])).T @ design
    return Logistic(applies, np.where(applies, happened - residual, 0), residual, scaled)
