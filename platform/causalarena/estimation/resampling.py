"""The bootstrap as a sweep: a scenario that redraws people, and estimators that report every answer of a fit."""

import json
from collections.abc import Sequence

from pydantic import PrivateAttr

from causalarena.estimation.cohorts import Cohort
from causalarena.estimation.fits import fit_many
from causalarena.plugin import Context, Estimate, Estimator, Sample, Scenario

ESTIMAND = "answers"


class Resamples(Scenario[Cohort]):
    name = "resamples"
    estimands = (ESTIMAND,)

    _cohort: Cohort = PrivateAttr()

    @classmethod
    def of(cls, cohort: Cohort) -> "Resamples":
        scenario = cls()
        scenario._cohort = cohort
        return scenario

    def simulate(self, context: Context) -> Sample[Cohort]:
        return Sample(self._cohort.resampled(context.rng), {ESTIMAND: 0.0})


class Refit(Estimator[Cohort]):
    """The answers travel as diagnostics, under their keys in JSON, since they differ from cohort to cohort."""

    name = "refit"
    estimands = (ESTIMAND,)

    estimator: Estimator

    def estimate(self, data: Cohort, context: Context) -> Estimate:
        return self._refit([data], [context])[0]

    def _refit(self, cohorts: Sequence[Cohort], contexts: Sequence[Context]) -> list[Estimate]:
        return [
            Estimate(ESTIMAND, 0.0, diagnostics={json.dumps(key): x.estimate for key, x in fit.answers.items()})
            for fit in fit_many(self.estimator, cohorts, contexts)
        ]


class StackedRefit(Refit):
    """For estimators that fit several data sets at once."""

    name = "stacked-refit"

    def estimate_many(self, datasets: Sequence[Cohort], contexts: Sequence[Context]) -> list[Estimate]:
        return self._refit(datasets, contexts)
