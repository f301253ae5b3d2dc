"""The report of a study, as one page: who wins where, who is invalid where, why fits failed, and the charts."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalarena_dashboards import columns, formats, rules, summary
from causalarena_dashboards.ademp import TITLE, Ademp
from causalarena_dashboards.charts import CHARTS, Chart, Unsuitable, specification
from causalarena_dashboards.columns import Column
from causalarena_dashboards.figure import THEME, Spec, for_vega, script
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.page import deflated, render
from causalarena_dashboards.verdict import standings, verdicts

MOST_CAUSES, MOST_DRAWN, MOST_NAMED, MANY_ROWS = 200, 30, 5, 5000
NUMBER = r"\b0x[0-9a-f]+\b|(?<![\w.])-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
BLAMELESS = ("warning", "not_applicable", "scenario_error")
EXPORTS = {"markdown": ("Markdown", "md"), "latex": ("LaTeX", "tex")}


class Provenance(NamedTuple):
    facts: Mapping[str, str]
    sweep: str
    """A sweep file, or "" if no fit was run here."""
    repeats: str
    """What that file repeats, such as "the study"."""


def report(findings: Findings, caveats: Sequence[str], provenance: Provenance, state: str) -> str:
    """`state` goes near the top, to tell if the page is stale."""
    findings = replace(findings, most_drawn=MOST_DRAWN)
    ranked, design = not findings.entries.empty, Ademp(findings)
    charts = {name: chart for name, chart in CHARTS.items() if ranked and chart.applies(findings)}
    tables = {table for chart in charts.values() for table in chart.tables}
    drawings = {name: _drawings(chart, findings) for name, chart in charts.items()}
    (main, more), failures, sections = _board(findings), _failures(findings), design.for_a_paper(caveats)
    written = {format: formats.FOR_PAPERS[format](TITLE, sections).encode(errors="replace") for format in EXPORTS}
    return render(
        "report.html",
        title=findings.name,
        state=state,
        size=_size(findings),
        design=design,
        exports=[(*EXPORTS[format], b64encode(text).decode()) for format, text in written.items()],
        caveats=[*design.caveats(), *caveats],
        findings=findings,
        verdicts=list(verdicts(findings)),
        rules=[*rules.ranking(findings), *rules.legend(findings)] if ranked else [],
        board=main,
        more=more,
        remarks=rules.remarks(findings),
        fixed=_fixed(findings, {column.heading for column in main}),
        charts=charts,
        failures=columns.of_any(failures),
        failures_note=_failures_note(findings, failures),
        agreement=summary.agreement(findings.board),
        published=_published(findings.published),
        provenance=provenance,
        vega=script(),
        payload={
            "theme": THEME,
            "study": findings.name,
            "charts": deflated(json.dumps(drawings, allow_nan=False).encode()),
            "tables": {table: _packed(getattr(findings, table)) for table in sorted(tables)},
        },
    )


def _size(findings: Findings) -> str:
    board, scenarios = findings.board, findings.board.scenario.unique().tolist()
    whose = f"the scenario{'s' * (len(scenarios) > 1)} {summary.listed(scenarios)}"
    if findings.study.seed is None:
        whose = f"the results in {summary.listed(scenarios)}"
    elif len(scenarios) > MOST_NAMED:
        whose = f"{len(scenarios)} scenarios"
    estimators, cells = (
        summary.counted(board.label.nunique(), "estimator"),
        summary.counted(board.cell.nunique(), "cell"),
    )
    return f"{estimators} in {cells} of {whose}; {summary.size(board, findings.level)}"


def _fixed(findings: Findings, shown: set[str]) -> dict[str, dict[str, str]]:
    """For each scenario, the settings that have no column on the board, so that its filter knows them."""
    names = [c for c in findings.board if c.partition(".")[0] in ("scenario", "estimand")]
    names = [name for name in names if name.removeprefix("scenario.") not in shown]
    firsts = {row["scenario"]: row for row in findings.rows}
    return {key: {c.removeprefix("scenario."): summary.setting(row[c]) for c in names} for key, row in firsts.items()}


def _failures_note(findings: Findings, failures: pd.DataFrame) -> str:
    if failures.empty:  # A table from other software does not hold its warnings.
        return "No fit failed." if findings.study.imported else "No fit failed, and no warning is stored."
    note = "Messages that differ only in their numbers count as one cause."
    if (failures.status == "warning").value_counts().max() == MOST_CAUSES:
        note += f" Of the failures and of the warnings, at most the {MOST_CAUSES} commonest causes are shown."
    if blameless := [status for status in BLAMELESS if status in set(failures.status)]:
        note += f" The status {summary.listed(blameless, 'or')} counts against no estimator."
    return note


def _failures(findings: Findings) -> pd.DataFrame:
    """Count failures and warnings by estimator and cause. Messages that differ only in numbers are one cause."""
    fits, shown = findings.fits, ["entry", "replicate", "status", "message"]
    warned = fits[fits.warnings.notna()]
    warned = warned.assign(status="warning", message=warned.warnings.astype("str").str.split("\n")).explode("message")
    lost = pd.concat([fits.loc[fits.status != "ok", shown].astype({"status": "str", "message": "str"}), warned[shown]])
    lost = lost.merge(findings.board[["entry", "label", "cell"]])
    codes, messages = pd.factorize(lost.message.astype("str").fillna(""))
    lost = lost.assign(message=np.asarray(messages)[codes], cause=messages.str.replace(NUMBER, "#", regex=True)[codes])
    lost = lost.drop_duplicates(["cell", "label", "replicate", "cause"])  # a fit has a row for each estimand
    causes = lost.groupby(["label", "status", "cause"], observed=True).agg(
        fits=("cell", "size"), cells=("cell", "nunique"), example=("message", "first"), entry=("entry", "first"),
        replicate=("replicate", "first"),
    )  # fmt: skip
    causes = causes.reset_index().sort_values("fits", ascending=False, kind="stable")
    causes = pd.concat([kind.head(MOST_CAUSES) for _, kind in causes.groupby(causes.status == "warning")] or [causes])
    titles = findings.comparisons.title[findings.board.set_index("entry").comparison[causes.entry]]
    return causes.assign(
        estimator=causes.label,
        status=causes.status.astype("str"),
        cause=causes.example.astype("str").str.slice(0, 600),
        example=[
            f"replicate {replicate} of {title}" for replicate, title in zip(causes.replicate, titles, strict=True)
        ],
    )[["estimator", "status", "fits", "cells", "cause", "example"]]


def _board(findings: Findings) -> tuple[list[Column], list[Column]]:
    """Return the main columns, and those shown on request."""
    main, rows = columns.of_board(findings.board, findings.own_measures), findings.rows
    named = len(summary.comparison_columns(findings.board))
    labels = main[named]._replace(links=() if findings.entries.empty else [row["comparison"] for row in rows])
    main = [*(column for column in main[:named] if len(set(column.texts)) > 1), labels, *main[named + 1 :]]
    shown = {column.heading for column in main}
    more = [columns.measure(rows, name) for name in findings.measures if name not in shown]
    return main, [Column("standing", standings(findings)), columns.setting(rows, "replicates"), *more]


def _published(published: pd.DataFrame) -> list[Column]:
    *others, z = columns.of_any(published)
    texts = ["-" if v is None else f"{v:+z.1f}{' *' * (abs(v) > summary.AGREEMENT)}" for v in z.values or ()]
    return [*others, z._replace(texts=texts)]


def _drawings(chart: Chart, findings: Findings) -> dict[str, Any]:
    """Make a specification for each choice that the reader has. Its key is the chosen values, joined by spaces."""
    options = dict(chart.options(findings))
    estimands: list[str | None] = [*findings.overall.estimand.unique()] if chart.scope == "estimand" else [None]
    measures = None
    if parameters := chart.measure_parameters:
        offered = options.pop("measure")
        measures = [
            {name: parameters(findings, estimand, name) for name in offered if len(findings.values(estimand, name))}
            for estimand in findings.overall.estimand.unique()
        ]
    specs = [
        {
            " ".join(values): _drawing(chart, findings, estimand, dict(zip(options, values, strict=True)))
            for values in product(*options.values())
            if estimand is None or "measure" not in options or len(findings.values(estimand, values[0]))
        }
        for estimand in estimands
    ]
    # A vector's elements often have the same specifications. Repeats give the place of the first.
    shared = [first if (first := specs.index(some)) < i else some for i, some in enumerate(specs)]
    choices = (dict(zip(options, values, strict=True)) for values in product(*options.values()))
    requires = {" ".join(choice.values()): found for choice in choices if (found := chart.requires(findings, **choice))}
    about = {"scope": chart.scope, "tables": chart.tables, "estimands": estimands, "measures": for_vega(measures)}
    return about | {"specs": for_vega(shared), "requires": requires}


def _drawing(chart: Chart, findings: Findings, estimand: str | None, options: Mapping[str, str]) -> Spec | str:
    """Return a specification, or the reason why there is none."""
    try:
        return specification(chart, findings, estimand, options)
    except Unsuitable as reason:
        return str(reason)


def _packed(table: pd.DataFrame) -> dict[str, Any]:
    """Encode each column as bytes, in the smallest type that a chart needs. Text becomes codes."""
    packed = {}
    for name, column in table.items():
        texts = None
        if column.dtype.kind not in "iuf":
            codes, found = pd.factorize(column)
            column, texts = pd.Series(codes), found.tolist() if name == "estimand" else for_vega(found.tolist())
        if column.dtype.kind == "f":
            largest = np.abs(column[np.isfinite(column)]).max()
            numbers = column.to_numpy("<f4" if 1e-30 < largest < 1e30 else "<f8")
            if len(table) > MANY_ROWS:  # Sixteen bits are more than a chart or a tooltip shows, and save a quarter.
                fraction, exponent = np.frexp(numbers)
                numbers = np.ldexp(np.round(fraction * 2**16) / 2**16, exponent)
        else:
            numbers = pd.to_numeric(column, downcast="integer").to_numpy()
        # Like bytes compress better side by side: the first of every number, then the second, and so on.
        planes = np.ascontiguousarray(numbers).view(np.uint8).reshape(len(numbers), numbers.itemsize).T
        packed[name] = {"type": numbers.dtype.name, "bytes": deflated(planes.tobytes()), "texts": texts}
    return packed
