"""One estimator's answers for a cohort, overall and in its subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from causalarena.estimation.cohorts import Cohort
from causalarena.execution.answers import answers_of, diagnostics_of, estimates_of, normal_quantile, score
from causalarena.execution.copying import own_copy
from causalarena.execution.ledger import failure_of
from causalarena.plugin import Context, Estimate, Estimator

EVERYONE = "all"

Key = tuple[str, str]
"""An estimand and a subgroup."""


class Answer(NamedTuple):
    estimate: float
    se: float | None = None
    lower: float | None = None
    upper: float | None = None


@dataclass
class Fit:
    answers: dict[Key, Answer] = field(default_factory=dict)
    failures: dict[Key, str] = field(default_factory=dict)
    effects: dict[str, np.ndarray] = field(default_factory=dict)
    """By estimand, one value for each unit."""
    diagnostics: dict[str, float] = field(default_factory=dict)

    @property
    def lacking_intervals(self) -> list[Key]:
        return [key for key, answer in self.answers.items() if answer.lower is None]


def fit_many(estimator: Estimator, cohorts: Sequence[Cohort], contexts: Sequence[Context]) -> list[Fit]:
    """Raises what the estimator does on a whole cohort. A subgroup's failure is kept in the result."""
    answers = answers_of(estimator, [own_copy(cohort.data) for cohort in cohorts], contexts)
    return [_fit(estimator, *case) for case in zip(answers, cohorts, contexts, strict=True)]


def overall_estimands(estimator: Estimator) -> list[str]:
    """Individual effects are shown by their mean, unless the estimator reports their average itself."""
    return [estimand for estimand in estimator.reports() if f"average_{estimand}" not in estimator.reports()]


def _fit(estimator: Estimator, answer: Any, cohort: Cohort, context: Context) -> Fit:
    fit, refitted = Fit(), []
    for estimand, estimate in _reported(estimator, answer).items():
        checked = _checked(estimate, context)
        fit.diagnostics |= diagnostics_of(estimate.diagnostics)
        if estimand in overall_estimands(estimator):
            fit.answers[estimand, EVERYONE] = checked
        if np.shape(estimate.value) != (cohort.units,):
            refitted.append(estimand)
            continue
        effects = fit.effects[estimand] = np.asarray(estimate.value, dtype=float)
        for subgroup, rows in cohort.subgroups.items():
            if (units := rows[: cohort.units]).any():
                fit.answers[estimand, subgroup] = Answer(float(effects[units].mean()))
    for subgroup, part in cohort.parts().items() if refitted else ():
        try:
            estimates = _reported(estimator, estimator.estimate(part, context))
            fit.answers |= {(estimand, subgroup): _checked(estimates[estimand], context) for estimand in refitted}
        except Exception as error:
            fit.failures |= {(estimand, subgroup): failure_of(error, "error")[1] for estimand in refitted}
    return fit


def _reported(estimator: Estimator, answer: Any) -> dict[str, Estimate]:
    estimates = estimates_of(answer, estimator.estimands, estimator.reports())
    return {estimand: estimates[estimand] for estimand in estimator.reports()}


def _checked(estimate: Estimate, context: Context) -> Answer:
    """Checked and given an interval as in a sweep, against a stand-in for the truth."""
    return Answer._make(score(estimate, 0.0, normal_quantile(context.level))[:4])
