"""The charts by name, in the report's order."""

from collections.abc import Mapping

import numpy as np

from causalarena_dashboards.charts import across, loops, maps, parts, within
from causalarena_dashboards.charts.parts import Chart
from causalarena_dashboards.figure import Figure, Spec, values
from causalarena_dashboards.findings import Findings

AMONG = ["all", "valid"]


def _measures(findings: Findings, *first: str) -> dict[str, list[str]]:
    offered = [measure for measure in (*findings.measures, "gap") if np.isfinite(findings.entries[measure]).any()]
    return {"measure": list(dict.fromkeys([*(measure for measure in first if measure in offered), *offered]))}


def _quantities(findings: Findings) -> list[str]:
    return ["error", "se"] if "model_se" in findings.measures else ["error"]


def _several_cells(findings: Findings) -> bool:
    return any(grid.size > 1 for grid in findings.grids.values())


def _rivals(findings: Findings) -> bool:
    return not findings.pairs.empty


CHARTS = {
    "ranks": Chart(
        "Who wins where",
        "Each tile is a cell. An estimator is first where it is valid and nobody beats it.",
        maps.ranks,
        ("entries",),
        applies=_several_cells,
        needs="several cells",
    ),
    "heat": Chart(
        "Heat map",
        "Colours stop short of the most extreme values. A white tile has no finite value.",
        maps.heat,
        ("entries",),
        lambda findings: _measures(findings, "coverage"),
        _several_cells,
        "several cells",
    ),
    "profile": Chart(
        "Monte Carlo intervals, cell by cell",
        "Bars are 95% Monte Carlo intervals. Each panel has its own scale. The steps below give the parameters.",
        loops.profile,
        ("entries", "ladders"),
        _measures,
        _several_cells,
        "several cells",
    ),
    "loop": Chart(
        "Nested-loop plot",
        "The steps below give each cell's parameters. Where there are several panels, the best estimators come first.",
        loops.loop,
        ("entries", "ladders"),
        lambda findings: _measures(findings, "rmse"),
        _several_cells,
        "several cells",
    ),
    "head-to-head": Chart(
        "Head to head",
        "The share of cells in which the row beats the column, on validity or by more than Monte Carlo error.",
        across.head_to_head,
        (),
        applies=lambda findings: _several_cells(findings) and _rivals(findings),
        needs="several cells and estimators",
    ),
    "time": Chart(
        "Accuracy against time",
        "Lower is more accurate, and further left is faster. An estimator with an infinite score is left out.",
        across.time,
        (),
        applies=lambda findings: "seconds" in findings.measures and _rivals(findings),
        needs="the seconds of several estimators",
    ),
    "forest": Chart(
        "Measures with Monte Carlo intervals",
        "Bars are 95% Monte Carlo intervals. The gap is the score less the best estimator's, paired by replicate.",
        within.forest,
        ("entries",),
        lambda findings: {"measure": [within.SUMMARY, *_measures(findings)["measure"]], "among": AMONG},
        scope="contest",
    ),
    "zip": Chart(
        "Zip plot",
        "Intervals are stacked by how nearly they miss, so a sound estimator's misses begin at the dashed line. "
        "The band is the Monte Carlo interval of the coverage in the heading. "
        "Many intervals are thinned evenly, and unbounded or wild limits are cut short.",
        within.zip_,
        ("entries", "zips"),
        lambda _: {"zoom": ["all", "top"], "scales": ["shared", "free"]},
        lambda findings: "coverage" in findings.measures,
        "intervals",
        scope="contest",
    ),
    "box": Chart(
        "Errors",
        "Boxes span the quartiles of all fits, and whiskers the middle 95%.",
        within.box,
        ("entries", "boxes"),
        lambda _: {"among": AMONG},
        scope="contest",
    ),
    "ridge": Chart(
        "Distributions",
        "Densities of the first replicates, without wild values, scaled to one height. A constant has none.",
        within.ridge,
        ("entries", "sample"),
        lambda findings: {"of": _quantities(findings)},
        scope="contest",
    ),
    "wins": Chart(
        "Wins by replicate",
        "The share of replicates in which the row scores better than the column. * marks that it also beats it in "
        "the ranking, which goes by validity and by the size of the differences.",
        within.wins,
        ("entries", "duels"),
        applies=lambda findings: findings.pairs.win_share.notna().any(),
        needs="several estimators, ranked on a measure that each fit has",
        scope="contest",
    ),
    "scatter": Chart(
        "Paired scatter",
        "Each point is one of the first replicates. The Bland-Altman view adds the mean difference and 95% limits.",
        within.scatter,
        ("entries", "sample"),
        lambda findings: {"of": _quantities(findings), "view": ["scatter", "bland-altman"]},
        _rivals,
        "several estimators",
        scope="contest",
        of_a_pair=True,
    ),
    "published": Chart(
        "Ours against the published values",
        "On the dashed line the two are equal.",
        across.published,
        ("published",),
        applies=lambda findings: findings.published.z.notna().any(),
        needs="published values",
        scope="study",
    ),
}


def specification(chart: Chart, findings: Findings, estimand: str | None, options: Mapping[str, str]) -> Spec:
    """Without data. Its title is the parameter `subject`."""
    spec = chart.draw(findings, *([estimand] if chart.scope == "estimand" else []), **options)
    measure = options.get("measure", within.SUMMARY)
    heading = chart.heading + ("" if measure == within.SUMMARY else f": {parts.name(measure)}")
    return spec | {"title": {"text": heading, "subtitle": {"expr": "subject"}}}


def figure(chart: Chart, findings: Findings, options: Mapping[str, str], pair: Mapping[str, str]) -> Figure:
    """`findings` hold nothing beyond the chart's scope."""
    estimand = findings.contests.estimand.iat[0]
    subject = {"study": findings.name, "estimand": estimand, "contest": findings.contests.title.iat[0]}[chart.scope]
    parameters = [{"name": name, "value": value} for name, value in {"subject": subject, **pair}.items()]
    datasets = {table: values(getattr(findings, table)) for table in chart.tables}
    return Figure(specification(chart, findings, estimand, options) | {"params": parameters, "datasets": datasets})
