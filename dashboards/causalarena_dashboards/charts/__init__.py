"""The charts. A new one is a function with a `Chart` as its decorator, in one of this folder's files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from causalarena_dashboards.charts import across, curve, within  # noqa: F401  (importing them fills CHARTS)
from causalarena_dashboards.charts.parts import CHARTS, LINE_LETTERS, SUMMARY, Chart, Unsuitable, literal, title
from causalarena_dashboards.figure import Figure, Spec, values
from causalarena_dashboards.findings import Findings

__all__ = ["CHARTS", "Chart", "Unsuitable", "figure", "specification"]


def specification(chart: Chart, findings: Findings, estimand: str | None, options: Mapping[str, str]) -> Spec:
    """Draw a chart without its data. Its subtitle is the parameter `subject`, in lines of `line_letters`."""
    measure, of_estimand = options.get("measure", SUMMARY), [estimand] if estimand and chart.scope == "estimand" else []
    fields = {"measure": findings.field(measure)} if "measure" in options else {}
    spec = chart.draw(findings, *of_estimand, **{**options, **fields})
    note = findings.note(of_estimand[0], measure) if of_estimand else ""
    heading = chart.heading + ("" if measure == SUMMARY else f": {findings.title(measure)}")
    return {"title": title(findings, chart.name, heading, literal(note))} | spec


def figure(chart: Chart, findings: Findings, options: Mapping[str, str], pair: Mapping[str, str]) -> Figure:
    """Draw a chart with its data. The caller has cut `findings` down to the chart's scope."""
    estimand = findings.comparisons.estimand.iat[0]
    subjects = {"study": findings.name, "estimand": findings.subject(estimand)}
    options, subject = dict(options), subjects.get(chart.scope, findings.comparisons.title.iat[0])
    given: dict[str, Any] = {"subject": subject, "line_letters": LINE_LETTERS, **pair}
    entries = findings.entries
    for column, reason in chart.requires(findings, **options):
        entries = entries[np.isfinite(entries[column])]
        if len(entries) <= chart.of_a_pair:
            raise Unsuitable(reason)
    if lacking := [label for label in pair.values() if label not in set(entries.label)]:
        raise Unsuitable(f"{lacking[0]} has no such values here; choose from {', '.join(entries.label)}")
    if chart.measure_parameters:
        given |= chart.measure_parameters(findings, estimand, options.pop("measure"))
    parameters = [{"name": name, "value": value} for name, value in given.items()]
    datasets = {table: values(getattr(findings, table)) for table in chart.tables}
    return Figure(specification(chart, findings, estimand, options) | {"params": parameters, "datasets": datasets})
