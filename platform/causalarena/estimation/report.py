"""The report on a user's table. It holds estimates and counts, and no person's row."""

import inspect
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from causalarena.errors import describe
from causalarena.estimation.analysis import context_for
from causalarena.estimation.estimands import RATIOS
from causalarena.estimation.estimates import Estimates
from causalarena.estimation.study import Study
from causalarena.execution.copying import own_copy
from causalarena.execution.devices import limited_threads
from causalarena.exhibits import Exhibit, Histogram
from causalarena.plugin.context import SharedSteps
from causalarena.problems import BeforeAfter, check_assumptions
from causalarena_dashboards import estimate_charts
from causalarena_dashboards.estimate_page import Assumption, Panel, page

CHECKS = {
    "positivity_pre": "Positivity before treatment",
    "positivity_post": "Positivity after treatment",
    "markov_sufficiency": "Markov sufficiency",
    "baseline_sufficiency": "Baseline sufficiency",
}
UNTESTABLE_IN_VISITS = {
    "No unmeasured confounding": "The covariates must hold every common cause of treatment and the event, measured "
    "before the treatment of their interval.",
    "Ignorable censoring": "Who is lost may depend on treatment and the covariates so far, but on nothing else that "
    "predicts the event.",
}
UNTESTABLE_BEFORE_AFTER = {
    "Comparability": "Given the baseline measurements, the treated would have fared as the controls did, untreated.",
    "Random labels": "Whose outcome was measured must not depend on that outcome.",
    "A separate model": "Nobody in this table may be among those on whom the predicting model was trained.",
}


def write_report(estimates: Estimates, file: Path) -> None:
    study, resampling = estimates.study, estimates.bootstrap
    panels, troubles = _panels(estimates)
    about = {choice.label: inspect.getdoc(type(choice.estimator)) or "" for choice, _ in estimates.fits}
    about["software"] = f"causalarena {version('causalarena')}, with the seed {resampling.seed}."
    if estimates.refits:
        about["bootstrap"] = f"Percentile intervals from {resampling.resamples:,} resamples of people."

    html = page(
        title=f"Estimates from {Path(study.source).name}",
        description=f"{study.description} Intervals are {resampling.level * 100:g}%.",
        estimates=estimates.details,
        ratios={name: ratio.name for name, ratio in RATIOS.items()},
        meanings=estimates.meanings,
        caveats=[*estimates.caveats(), *troubles],
        assumptions=list(_assumptions(study, resampling.seed)),
        panels=panels,
        diagnostics=estimates.diagnostics,
        about=about,
    )
    file.write_text(html, encoding="utf-8")


def _assumptions(study: Study, seed: int) -> Iterator[Assumption]:
    if study.gaps is not None:
        found = "; ".join(gap.description for gap in study.gaps)
        said = f"Poor: {found}." if found else "No covariate has a category, or a sizeable range, in one arm only."
        yield Assumption("Overlap", "in doubt" if found else "consistent", said)
    untestable = UNTESTABLE_IN_VISITS
    if isinstance(study.cohort.data, BeforeAfter):
        untestable = UNTESTABLE_BEFORE_AFTER
        for check in check_assumptions(study.cohort.data, seed=seed):
            verdict = {True: "consistent", False: "in doubt", None: "unchecked"}[check.holds]
            yield Assumption(CHECKS[check.name], verdict, check.summary.replace("`", ""))
    yield from (Assumption(name, "untestable", said) for name, said in untestable.items())


def _panels(estimates: Estimates) -> tuple[list[Panel], list[str]]:
    """A chart that several estimators offer is shown once. One that cannot be made leaves its cause."""
    data, steps = estimates.study.cohort.data, SharedSteps()
    panels = [_panel(_baseline(data))] if isinstance(data, BeforeAfter) else []
    troubles = []
    for choice, fit in estimates.fits:
        try:
            with limited_threads(choice.cpus):
                offered = [*choice.estimator.explain(own_copy(data), context_for(choice, estimates.bootstrap, steps))]
            offered += [_individual(name, effects) for name, effects in fit.effects.items() if np.ptp(effects)]
            drawn = [_panel(exhibit) for exhibit in offered]
        except Exception as error:
            troubles += [f"{choice.shown} could not draw its charts: {describe(error)}"] * bool(fit.answers)
            continue
        for panel in drawn:
            if panel not in panels:
                panels.append(panel)
            panels[panels.index(panel)].estimators.append(choice.shown)
    return panels, troubles


def _panel(exhibit: Exhibit) -> Panel:
    if isinstance(exhibit, Histogram):
        groups = {name: np.ravel(values).astype(float) for name, values in exhibit.groups.items()}
        spec = estimate_charts.histogram(groups, exhibit.quantity, exhibit.logarithmic)
    else:
        points = pd.DataFrame({"x": np.ravel(exhibit.x), "y": np.ravel(exhibit.y)}, dtype=float)
        spec = estimate_charts.line(points, exhibit.x_name, exhibit.y_name, exhibit.threshold)
    return Panel(exhibit.title, exhibit.caption, spec)


def _baseline(data: BeforeAfter) -> Histogram:
    caption = "The predictions from before treatment. Where the arms differ, the controls stand for the treated poorly."
    return Histogram(
        "Overlap", caption, "pred_pre", {"controls": data.controls.pred_pre, "treated": data.treated.pred_pre}
    )


def _individual(estimand: str, effects: np.ndarray) -> Histogram:
    caption = "Each is an estimate, so part of this spread is noise, and an estimator that shrinks shows too little."
    return Histogram("Individual effects", caption, estimand, {estimand: effects})
