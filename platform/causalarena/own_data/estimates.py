"""The result of applying estimators to a table, and its report, which holds no person's row."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from causalarena.base import Context, Estimand, Estimator, Ratio
from causalarena.errors import describe
from causalarena.execution.placement import limited_threads
from causalarena.exhibits import Dots, Exhibit, Histogram
from causalarena.own_data.bootstrap import Bootstrap, Refits
from causalarena.own_data.fits import EVERYONE, Answer, Choice, Dataset, Fit, Key
from causalarena.plugins.answers import own_copy
from causalarena.plugins.calls import Caller
from causalarena.plugins.discovery import assumes
from causalarena.problems.base import AssumptionCheck
from causalarena_dashboards import estimates as shown
from causalarena_dashboards.estimate_page import Panel, dots, histogram, line, page

MOST_WARNINGS = 5
VERDICTS = {True: "consistent", False: "in doubt", None: "unchecked"}


@dataclass(frozen=True, repr=False)
class Estimates:
    """What `estimate` returns. Printing it shows the estimates and explains each estimand.

    Attributes:
        table, details, effects, diagnostics, resamples: DataFrames, each described below.
        description: A summary of the data that were read.

    >>> from causalarena import estimate
    >>> people = pd.DataFrame({"treated": [1, 1, 0, 0], "pred_pre": 0, "pred_post": 0, "outcome": [3, 5, 1, 2]})
    >>> list(estimate("before-after", people, "dim").table.columns)
    ['estimator', 'estimand', 'estimate', 'se', 'lower', 'upper']
    """

    dataset: Dataset
    description: str
    units: pd.DataFrame
    """The user's own names for the rows that have an individual effect, in the order of the data.

    Effects are listed in the order of its index."""
    fits: list[tuple[Choice, Fit]]
    refits: dict[str, Refits]
    bootstrap: Bootstrap
    warnings: Sequence[str] = ()
    """What was warned of while the table was read and fitted."""

    @property
    def table(self) -> pd.DataFrame:
        """One row per estimator and estimand, and per subgroup if any was asked for. A failed fit's are empty."""
        return self.details.drop(columns=["resamples", "failed_resamples", "message"])

    @cached_property
    def details(self) -> pd.DataFrame:
        """`table`, with the number of resamples behind each interval, how many failed, and why a row is empty."""
        subgroups = [EVERYONE, *self.dataset.subgroups]
        rows = []
        for choice, fit in self.fits:
            for key in sorted([*fit.answers, *fit.failures], key=lambda key: subgroups.index(key[1])):
                answer, *remarks = self._answer(choice, fit, key)
                rows.append((choice.shown, *key, *answer, *remarks))
                if ratio := self.estimands[key[0]].ratio:
                    rows.append((choice.shown, ratio.name, key[1], *_answer_as_ratio(ratio, answer), *remarks))
        columns = ["estimator", "estimand", "subgroup", *Answer._fields, "resamples", "failed_resamples", "message"]
        table = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(Answer._fields, float))
        return table.drop(columns=["subgroup"] * (len(subgroups) == 1) + ["p_value"] * int(table.p_value.isna().all()))

    @cached_property
    def effects(self) -> pd.DataFrame:
        """One row for each estimator that gives individual effects, and each unit."""
        tables = []
        for choice, fit in self.fits:
            if fit.effects:
                ratios = {r.name: _as_ratio(r, x) for e, x in fit.effects.items() if (r := self.estimands[e].ratio)}
                tables.append(self.units.assign(estimator=choice.shown, **fit.effects, **ratios).sort_index())
        return pd.concat(tables or [self.units[:0].assign(estimator="")], ignore_index=True)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The numbers that the estimators report about their fits."""
        rows = [(choice.shown, *entry) for choice, fit in self.fits for entry in fit.diagnostics.items()]
        return pd.DataFrame(rows, columns=["estimator", "diagnostic", "value"])

    @property
    def resamples(self) -> pd.DataFrame:
        """Each resample's estimates, empty where its fit failed."""
        rows = [
            (choice.shown, *key, *entry)
            for choice, _ in self.fits
            for key, values in self.refits.get(choice.label, Refits({})).values.items()
            for entry in enumerate(values)
        ]
        return pd.DataFrame(rows, columns=["estimator", "estimand", "subgroup", "resample", "estimate"])

    @property
    def failed(self) -> bool:
        """Whether any fit gave no answer, on the table, a subgroup or a resample."""
        return bool(self.details.message.notna().any() or self.details.failed_resamples.any())

    @cached_property
    def estimands(self) -> dict[str, Estimand]:
        """The records of what was estimated."""
        records = [record for choice, _ in self.fits for record in self.dataset.estimands(choice.estimator).values()]
        return {each.name: each for each in records} | {
            each.name: each for each in records if each != Estimand(each.name)
        }

    @property
    def meanings(self) -> dict[str, str]:
        """What the estimands and ratios in `table` mean."""
        known = {x.name: x.meaning for record in self.estimands.values() for x in (record, record.ratio) if x}
        return {name: known[name] for name in self.details.estimand if known[name]}

    def caveats(self) -> list[str]:
        """Return what the numbers alone would hide, such as failed fits and resamples."""
        return list(dict.fromkeys([*self.warnings, *self._caveats()]))

    def text(self, width: int = 100) -> str:
        """Return the estimates and their meanings as plain text."""
        return shown.text(self.details, self.description, self.meanings, self.bootstrap.level, width)

    def __repr__(self) -> str:
        return self.text()

    def _answer(self, choice: Choice, fit: Fit, key: Key) -> tuple[Answer, int, int, str | None]:
        if key in fit.failures:
            return Answer(np.nan), 0, 0, fit.failures[key]
        values = self.refits[choice.label].values.get(key) if choice.label in self.refits else None
        if values is None:
            return fit.answers[key], 0, 0, None
        se, lower, upper = self.bootstrap.interval(values) or (None, None, None)
        answer = fit.answers[key]._replace(se=se, lower=lower, upper=upper)
        return answer, len(values), int(np.isnan(values).sum()), None

    def _caveats(self) -> Iterator[str]:
        resamples = self.bootstrap.resamples
        for choice, fit in self.fits:
            for (_, subgroup), cause in fit.failures.items():
                yield f"{choice.shown} gave no estimate{'' if subgroup == EVERYONE else f' for {subgroup}'}: {cause}"
            yield from (f"{choice.shown} warned: {warning}" for warning in fit.warnings[:MOST_WARNINGS])
            refits = self.refits.get(choice.label)
            if refits and (failed := np.isnan(list(refits.values.values())).any(axis=0).sum()):
                causes = refits.causes
                cause = min(causes, key=lambda text: (-causes[text], text))
                yield (
                    f"{choice.shown} failed in {failed:,} of {resamples:,} resamples, most often with: {cause}. "
                    "An interval from the rest may be too short."
                )
        if self.dataset.subgroups:
            yield from self._subgroup_caveats()
        if bare := [c.shown for c, fit in self.fits if fit.lacking_intervals and c.label not in self.refits]:
            yield f"For the intervals that {', '.join(bare)} cannot give, ask for a bootstrap (--bootstrap 999)."
        elif resamples and not self.refits:
            yield "Nothing was resampled, since no estimate lacks an interval of its own."

    def _subgroup_caveats(self) -> Iterator[str]:
        fitted = {c.shown: {key[1] for key in (*fit.answers, *fit.failures)} for c, fit in self.fits if fit.answers}
        if undivided := [name for name, subgroups in fitted.items() if subgroups == {EVERYONE}]:
            yield f"No subgroup rows for {', '.join(undivided)}: the fit has one effect for everyone."
        for choice, fit in self.fits:
            for (name, subgroup), average in fit.answers.items():
                effects = fit.effects.get(self.estimands[name].mean_of or "") if subgroup == EVERYONE else None
                if effects is None or np.isclose(effects.mean(), average.estimate, atol=1e-3 * np.abs(effects).mean()):
                    continue
                yield (
                    f"{choice.shown} estimates {name} apart from the individual effects, whose mean is "
                    f"{effects.mean():.3g}. Compare its subgroups with that; their intervals allow for noise, but not "
                    "for differences that the fit shrinks away."
                )


def _as_ratio(ratio: Ratio, values: np.ndarray | float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(ratio.sign * values)


def _answer_as_ratio(ratio: Ratio, answer: Answer) -> Answer:
    """Transform the estimate and its limits, and find the SE by the delta method."""
    value, lower, upper = _as_ratio(ratio, np.array([answer.estimate, answer.lower, answer.upper], dtype=float))
    lower, upper = (lower, upper)[:: ratio.sign]
    return Answer(value, None if answer.se is None else value * answer.se, lower, upper, answer.p_value)


def report_of(estimates: Estimates, source: str, checks: Iterable[AssumptionCheck], warnings: Iterable[str]) -> str:
    """Return the page. `checks` were made while the table was read. `warnings` is read last, so it may still grow."""
    problem, resampling, records = estimates.dataset.problem, estimates.bootstrap, estimates.estimands
    assumptions = []
    for check in (*checks, *problem.check(own_copy(estimates.dataset.data), resampling.seed)):
        relying = ", ".join(choice.shown for choice, _ in estimates.fits if assumes(type(choice.estimator), check.name))
        verdict = VERDICTS[check.holds]
        doubt = f" This puts {relying} in doubt." if relying and verdict == VERDICTS[False] else ""
        assumptions.append((check.name, verdict, check.summary + doubt))
    assumptions += [(name, "untestable", statement) for name, statement in problem.untestable.items()]
    panels, troubles = _panels(estimates)
    about = {choice.label: _description(type(choice.estimator)) for choice, _ in estimates.fits}
    about["software"] = f"causalarena {version('causalarena')}, with the seed {resampling.seed}."
    if estimates.refits:
        about["bootstrap"] = f"Percentile intervals from {resampling.resamples:,} resamples of people."

    return page(
        title=f"Estimates from {Path(source).name}",
        description=f"{estimates.description} Intervals are {resampling.level * 100:g}%.",
        estimates=estimates.details,
        ratios={name: record.ratio.name for name, record in records.items() if record.ratio},
        nulls={name: record.null for name, record in records.items()}
        | {r.ratio.name: math.exp(r.ratio.sign * r.null) for r in records.values() if r.ratio},
        meanings=estimates.meanings,
        caveats=list(dict.fromkeys([*warnings, *estimates.caveats(), *troubles])),
        assumptions=assumptions,
        panels=panels,
        diagnostics=estimates.diagnostics,
        about=about,
    )


def _description(estimator: type) -> str:
    """Return the class's docstring or an inherited one, but not that of `Estimator`, which is for authors."""
    return "" if (text := inspect.getdoc(estimator)) == inspect.getdoc(Estimator) else text or ""


def _panels(estimates: Estimates) -> tuple[list[Panel], list[str]]:
    """Return the charts, each once however many estimators offer it, and why any could not be drawn."""
    data, caller, settings = estimates.dataset.data, Caller(), estimates.bootstrap
    panels = [_panel(exhibit) for exhibit in estimates.dataset.problem.explain(own_copy(data))]
    troubles = []
    for choice, fit in estimates.fits:
        context = Context(settings.seed, 0, settings.level, "cpu", choice.stream, caller)
        try:
            with limited_threads(choice.cpus), caller:
                offered = caller.call([context], _exhibits, choice.estimator, own_copy(data), context).unwrap()
            offered += [_individual(name, effects) for name, effects in fit.effects.items() if np.ptp(effects)]
            drawn = [_panel(exhibit) for exhibit in offered]
        except (Exception, SystemExit) as error:
            troubles += [f"{choice.shown} could not draw its charts: {describe(error)}"] * bool(fit.answers)
            continue
        for panel in drawn:
            if panel not in panels:
                panels.append(panel)
            panels[panels.index(panel)].estimators.append(choice.shown)
    return panels, troubles


def _exhibits(estimator: Estimator, data: object, context: Context) -> list[Exhibit]:
    return list(estimator.explain(data, context))


def _panel(exhibit: Exhibit) -> Panel:
    if isinstance(exhibit, Histogram):
        groups = {name: np.ravel(values).astype(float) for name, values in exhibit.groups.items()}
        spec = histogram(groups, exhibit.quantity, exhibit.logarithmic)
    elif isinstance(exhibit, Dots):
        spec = dots(pd.DataFrame(dict(exhibit.groups), index=list(exhibit.names), dtype=float), exhibit.quantity)
    else:
        points = pd.DataFrame({"x": np.ravel(exhibit.x), "y": np.ravel(exhibit.y)}, dtype=float)
        spec = line(points, exhibit.x_name, exhibit.y_name, exhibit.threshold)
    return Panel(exhibit.title, exhibit.caption, spec)


def _individual(estimand: str, effects: np.ndarray) -> Histogram:
    caption = "Each is an estimate, so part of this spread is noise, and an estimator that shrinks shows too little."
    return Histogram("Individual effects", caption, estimand, {estimand: effects})
