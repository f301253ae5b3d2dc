"""The report of a study, as one page."""

import json
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from causalarena_dashboards import columns, summary, verdict
from causalarena_dashboards.charts import CHARTS, parts, specification
from causalarena_dashboards.charts.parts import Chart
from causalarena_dashboards.columns import Column
from causalarena_dashboards.figure import THEME, script
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.page import deflated, render


def report(findings: Findings, caveats: Sequence[str], about: Mapping[str, str], sweep: str, state: str) -> str:
    """`about` and `sweep` say how to repeat the study. `state` goes near the top, to tell if the page is stale."""
    ranked = not findings.entries.empty
    charts = {name: chart for name, chart in CHARTS.items() if ranked and chart.applies(findings)}
    tables = {table for chart in charts.values() for table in chart.tables}
    drawings = {name: _drawings(chart, findings) for name, chart in charts.items()}
    main, more = _board(findings)
    return render(
        "report.html",
        title=findings.name,
        state=state,
        size=summary.size(findings.board, findings.level),
        throughout=summary.throughout(findings.board),
        ranked_by=" or ".join(map(parts.name, findings.board.ranked_by.unique())),
        caveats=caveats,
        findings=findings,
        verdicts=list(verdict.verdicts(findings)),
        board=main,
        more=more,
        charts=charts,
        name=parts.name,
        failures=columns.of_any(verdict.failures(findings)),
        agreement=summary.agreement(findings.board),
        published=_published(findings.published),
        about=about,
        sweep=sweep,
        vega=script(),
        payload={
            "theme": THEME,
            "study": findings.name,
            "charts": deflated(json.dumps(drawings, allow_nan=False).encode()),
            "tables": {table: _packed(getattr(findings, table)) for table in sorted(tables)},
        },
    )


def _board(findings: Findings) -> tuple[list[Column], list[Column]]:
    """The main columns, and those shown on request."""
    main, rows = columns.of_board(findings.board), summary.records(findings.board)
    named = len(summary.contest_columns(findings.board))
    main = [column for column in main[:named] if len(set(column.texts)) > 1] + main[named:]
    shown = {column.heading for column in main}
    diagnostics = [c for c in findings.board if c.startswith("diagnostic.") and f"{c}_mcse" in findings.board]
    more = [columns.measure(rows, name) for name in (*findings.measures, *diagnostics) if name not in shown]
    return main, [columns.setting(rows, "replicates"), *more]


def _published(published: pd.DataFrame) -> list[Column]:
    *others, z = columns.of_any(published)
    texts = ["-" if v is None else f"{v:+z.1f}{' *' * (abs(v) > summary.AGREEMENT)}" for v in z.values or ()]
    return [*others, z._replace(texts=texts)]


def _drawings(chart: Chart, findings: Findings) -> dict[str, Any]:
    """A specification for each choice that the reader can make, under the chosen values joined by spaces."""
    options = chart.options(findings)
    estimands: list[str | None] = [*findings.overall.estimand.unique()] if chart.scope == "estimand" else [None]
    specs = [
        {
            " ".join(values): specification(chart, findings, estimand, dict(zip(options, values, strict=True)))
            for values in product(*options.values())
            if estimand is None or "measure" not in options or len(findings.values(estimand, values[0]))
        }
        for estimand in estimands
    ]
    return {"scope": chart.scope, "tables": chart.tables, "estimands": estimands, "specs": specs}


def _packed(table: pd.DataFrame) -> dict[str, Any]:
    """Each column as bytes, in the smallest type that a chart needs. Text becomes codes."""
    packed = {}
    for name, column in table.items():
        texts = None
        if column.dtype.kind not in "iuf":
            codes, found = pd.factorize(column)
            column, texts = pd.Series(codes), found.tolist()
        if column.dtype.kind == "f":
            largest = np.abs(column[np.isfinite(column)]).max()
            numbers = column.to_numpy("<f4" if 1e-30 < largest < 1e30 else "<f8")
        else:
            numbers = pd.to_numeric(column, downcast="integer").to_numpy()
        packed[name] = {"type": numbers.dtype.name, "bytes": deflated(numbers.tobytes()), "texts": texts}
    return packed
