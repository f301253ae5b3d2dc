"""Fitting the chosen estimators to a study, in this process, and bootstrapping those that need it."""

import numpy as np

from causalarena.errors import InputError
from causalarena.estimation.bootstrap import Bootstrap
from causalarena.estimation.choosing import Choice
from causalarena.estimation.cohorts import Cohort
from causalarena.estimation.estimates import Estimates
from causalarena.estimation.fits import EVERYONE, Fit, fit_many, overall_estimands
from causalarena.estimation.study import Study
from causalarena.execution.devices import limited_threads
from causalarena.execution.ledger import failure_of
from causalarena.plugin import Context
from causalarena.plugin.context import SharedSteps
from causalarena.problems import PlannedEndMissing


def analyse(study: Study, choices: list[Choice], bootstrap: Bootstrap) -> Estimates:
    steps = SharedSteps()
    fits = [(choice, _fit(choice, study.cohort, context_for(choice, bootstrap, steps))) for choice in choices]
    wanted = [(choice, fit.lacking_intervals) for choice, fit in fits if fit.lacking_intervals]
    refits = bootstrap.run(study.cohort, wanted) if wanted and bootstrap.resamples else {}
    return Estimates(study, fits, refits, bootstrap)


def context_for(choice: Choice, bootstrap: Bootstrap, steps: SharedSteps) -> Context:
    return Context(bootstrap.seed, 0, bootstrap.level, "cpu", choice.stream, steps)


def _fit(choice: Choice, cohort: Cohort, context: Context) -> Fit:
    estimator = choice.estimator
    try:
        with limited_threads(choice.cpus):
            fit = fit_many(estimator, [cohort], [context])[0]
    except PlannedEndMissing:
        raise InputError(
            f"{choice.shown} needs the planned end of follow-up: when each person's would have ended, as fixed at "
            "entry, had they neither had the event nor left. Give it as a number or a column with --follow-up "
            "(follow_up= in Python). The last time at which a person was seen is no substitute"
        ) from None
    except Exception as error:
        cause = failure_of(error, "error")[1]
        return Fit(failures={(estimand, EVERYONE): cause for estimand in overall_estimands(estimator)})
    # One effect for everyone says nothing of subgroups.
    constant = {estimand for estimand, effects in fit.effects.items() if not np.ptp(effects)}
    fit.answers = {key: answer for key, answer in fit.answers.items() if key[0] not in constant or key[1] == EVERYONE}
    return fit
