"""Charts that run through an estimand's cells in nested loops, above a ladder that shows the parameters."""

from causalarena_dashboards.charts import parts
from causalarena_dashboards.charts.parts import WIDTH, calculated, category, layer, number
from causalarena_dashboards.figure import FAINT, GREY, Spec
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.grid import Grid

DASHES = [[1, 0], [8, 3], [4, 3], [14, 4], [2, 3]]
"""One for each line of a panel, as more cannot be told apart. Lines that coincide show through each other's gaps."""
RUNG = 36


def loop(findings: Findings, estimand: str, measure: str) -> Spec:
    labels, grid = findings.labels(estimand, measure), findings.grids[estimand]
    size = parts.panel_columns(len(labels), len(DASHES))
    y = number(measure, parts.name(measure), scale=_scale(findings, estimand, measure))
    values, target = findings.values(estimand, measure), parts.target(measure, findings.level)
    ends = [float(values.min()), float(values.max()), *([] if target is None else [target])]
    y["scale"]["domain"] = [min(ends), max(ends)]  # the same in every panel
    panels = []
    for some in (labels[start : start + size] for start in range(0, len(labels), size)):
        legend = {"symbolType": "stroke", "symbolSize": 700}
        own = {
            "color": category("label", scale={"domain": some}, legend=legend),
            "strokeDash": category("label", scale={"domain": some, "range": DASHES}, legend=legend),
        }
        # A cell without a value breaks the line.
        gaps = {
            "impute": measure,
            "key": "position",
            "keyvals": {"stop": grid.size},
            "groupby": ["label"],
            "value": None,
        }
        style = {"strokeWidth": 1.6, "invalid": "break-paths-filter-domains"}
        line = layer("line", style, [gaps, *_steps()], x=_x(grid, "edge"), y=y, order=number("turn"), **own)
        # The solid line goes underneath.
        solid = {"field": "label", "equal": some[0]}
        lines = [line | {"transform": [{"filter": kept}, *line["transform"]]} for kept in (solid, {"not": solid})]
        hints = layer("point", {"opacity": 0}, x=_x(grid), y=y, tooltip=parts.tooltip(measure))
        panels.append(
            {
                "transform": [{"filter": {"field": "label", "oneOf": some}}],
                "height": 260 if size == len(labels) else 170,
                "layer": [*parts.guide("y", target), *lines, hints],
            }
        )
    return _above_ladder(grid, panels) | {"resolve": {"scale": {"color": "independent", "strokeDash": "independent"}}}


def profile(findings: Findings, estimand: str, measure: str) -> Spec:
    grid, scale = findings.grids[estimand], _scale(findings, estimand, measure, logs=False)
    limits, size = parts.monte_carlo_limits(measure), 50 if grid.size <= 60 else 18
    marks = parts.standing_marks() | {"x": _x(grid), "tooltip": parts.tooltip(measure)}
    layers = [
        *parts.guide("y", parts.target(measure, findings.level)),
        layer("rule", {}, limits, x=_x(grid), y=number("low"), y2={"field": "high"}, color=marks["color"]),
        layer("point", {"filled": True, "opacity": 1, "size": size}, y=number(measure, scale=scale), **marks),
    ]
    labels = findings.labels(estimand, measure)
    panels = [
        {
            "title": {"text": label, "fontSize": 12, "offset": 4, "frame": "group"},
            "transform": [{"filter": {"field": "label", "equal": label}}],
            "height": 90 if len(labels) <= 8 else 60,
            "layer": layers,
        }
        for label in labels
    ]
    return _above_ladder(grid, panels)


def _scale(findings: Findings, estimand: str, measure: str, logs: bool = True) -> Spec:
    values = findings.values(estimand, measure)
    spread = logs and measure not in (*parts.SHARES, *parts.AROUND_ZERO) and 0 < 20 * values.min() < values.max()
    return {"type": "log", "nice": False, "padding": 6} if spread else {"zero": False, "nice": False, "padding": 6}


def _x(grid: Grid, column: str = "position") -> Spec:
    return number(column, axis=None, scale={"domain": [-0.5, grid.size - 0.5], "nice": False, "zero": False})


def _steps() -> list[Spec]:
    """Two points for each cell, at its edges."""
    edges = calculated(edge="datum.position + datum.side / 2", turn="datum.position + datum.side / 4")
    return [*calculated(side="[-1, 1]"), {"flatten": ["side"]}, *edges]


def _above_ladder(grid: Grid, panels: list[Spec]) -> Spec:
    y = number("height", axis=None, scale={"domain": [len(grid.levels), 0], "nice": False})
    heights = calculated(height="datum.rung + 0.9 - 0.38 * datum.step")
    style = {"color": GREY, "strokeWidth": 1.2}
    steps = layer(
        "line", style, heights + _steps(), x=_x(grid, "edge"), y=y, order=number("turn"), detail=category("rung")
    )
    legends = [
        {
            "height": i + 0.22,
            "text": f"{name}: {', '.join(levels if len(levels) < 12 else [*levels[:3], '...', levels[-1]])}",
        }
        for i, (name, levels) in enumerate(grid.levels.items())
    ]
    names = layer("text", {"align": "left", "x": 0, "limit": WIDTH}, y=y, text=category("text"))
    ladder = {
        "data": {"name": "ladders"},
        "height": RUNG * len(grid.levels),
        "layer": [steps, names | {"data": {"values": legends}}],
    }
    framed = [panel | {"view": {"stroke": FAINT}} for panel in panels]
    width = min(WIDTH, max(360, 60 * grid.size))
    return {"data": {"name": "entries"}, "spacing": 12, "vconcat": [p | {"width": width} for p in (*framed, ladder)]}
