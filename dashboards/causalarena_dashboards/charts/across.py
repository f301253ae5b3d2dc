"""Charts of all an estimand's cells, or of the whole study."""

from itertools import count

import numpy as np
import pandas as pd

from causalarena_dashboards.charts import parts
from causalarena_dashboards.charts.parts import WIDTH, Chart, Unsuitable, calculated, category, layer, number
from causalarena_dashboards.figure import BLUE, FAINT, GREY, ORANGE, VERMILION, Spec, values
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.grid import Grid
from causalarena_dashboards.summary import AGREEMENT, records, untested

LETTER = 6.5
"""The mean width of a letter. Like the sizes below, it is in pixels."""
BOLD_LETTER, PARAMETER_HEIGHT = 8, 36
TIME_WIDTH, TIME_HEIGHT, LINE, MARGIN = 640, 360, 12, 14
DASHES = [[1, 0], [8, 3], [4, 3], [14, 4], [2, 3]]
"""A panel has at most one line of each kind. Lines that coincide show through each other's gaps."""


def _several_cells(findings: Findings) -> bool:
    return any(grid.size > 1 for grid in findings.grids.values())


@Chart(
    "ranks",
    "Who wins where",
    "Each tile gives an estimator's rank in a cell. It is blue where the estimator is valid and has rank 1.",
    ("entries",),
    applies=_several_cells,
    needs="several cells",
)
def ranks(findings: Findings, estimand: str) -> Spec:
    colour = parts.standing_colour(findings, valid="#cfd5dc")
    return _tiles(findings, estimand, "standing", colour, category("rank"), 24, parts.tooltip(findings))


@Chart(
    "heat",
    "Heat map",
    "Colours stop short of the most extreme values. A white tile has no finite value.",
    ("entries",),
    lambda findings: parts.measure_option(findings, "coverage"),
    _several_cells,
    "several cells",
)
def heat(findings: Findings, estimand: str, measure: str) -> Spec:
    values = findings.values(estimand, measure).to_numpy()
    legend = {"gradientLength": 260, "titleOrient": "left", "format": ".3~g"}
    colour = number(measure, findings.title(measure), scale=_colour_scale(findings, measure, values), legend=legend)
    typical = np.quantile(np.abs(values), 0.9)
    text = number(measure, format=".0f" if 100 <= typical < 1e5 else ".2f" if 0.1 <= typical < 100 else ".2~g")
    return _tiles(findings, estimand, measure, colour, text, 40, parts.tooltip(findings, measure))


def _colour_scale(findings: Findings, measure: str, values: np.ndarray) -> Spec:
    """The scale ends short of the extreme values, or all others would get the same shade."""
    diverging = {"range": [VERMILION, "#f4f4f4", BLUE], "interpolate": "lab", "clamp": True}
    style = findings.style(measure)
    sequential = {"scheme": "viridis", "reverse": style.best != "high"}
    if style.share_of and style.guide is not None:
        return diverging | {"domain": [max(style.guide - 0.3, 0), style.guide, 1]}
    if style.share_of:
        return sequential | {"domain": [0, 1]}
    if style.guide is not None and measure != "gap":
        reach = np.quantile(np.abs(values - style.guide), 0.95) or 1
        return diverging | {"domain": [style.guide - reach, style.guide, style.guide + reach]}
    least, most = values.min(), np.quantile(values, 0.98)
    kind = "log" if 0 < 10 * least < most else "linear"
    return sequential | {"type": kind, "domain": [least, most], "clamp": True}


def _tiles(
    findings: Findings, estimand: str, column: str, colour: Spec, text: Spec, text_width: int, hints: list[Spec]
) -> Spec:
    grid, labels = findings.grids[estimand], findings.labels(estimand, "place" if column == "standing" else column)
    across, down = (grid.along(names)[1] for names in grid.axes)
    roomy = grid.size * len(labels) <= 600 and len(across) * text_width <= WIDTH
    heading = BOLD_LETTER * min(max(map(len, labels)), parts.LONGEST_WORD)
    step = max(text_width if roomy else min(15, WIDTH / len(across)), heading / len(across))
    room = WIDTH + 160 - LETTER * max(map(len, down))
    step = max(step, min(60, (room / len(labels) - 15) / len(across)))
    slanted = LETTER * max(map(len, across)) > step
    encoding = {
        "x": _axis("across", grid.axes[0], across, labelAngle=-90 if slanted else 0),
        "y": _axis("down", grid.axes[1], down),
    }
    present = [{"filter": f"isValid(datum.{column})"}]
    layers = [
        layer("rect", {"fill": "white", "stroke": FAINT}, tooltip=hints),
        layer("rect", {"stroke": "white", "strokeWidth": 0.7}, present, color=colour, tooltip=hints),
    ]
    if roomy:
        layers.append(
            layer("text", {"fontSize": 10}, present, text=text, color=parts.readable_on(column), tooltip=hints)
        )
    return {
        "data": {"name": "entries"},
        "transform": [
            *calculated(panel=f"indexof({parts.literals(labels)}, datum.label)"),
            {"filter": "datum.panel >= 0"},
        ],
        "facet": category(
            "panel", header=parts.heading(f"{parts.literals(labels)}[datum.value]", step * len(across), 12)
        ),
        "columns": parts.panel_columns(len(labels), int(room // (step * len(across) + 14))),
        "spacing": 14,
        "spec": {
            "width": step * len(across),
            "height": (20 if roomy else 13) * len(down),
            "encoding": encoding,
            "layer": layers,
        },
    }


def _axis(column: str, names: tuple[str, ...], labels: list[str], **more: float) -> Spec:
    axis = {
        "labelExpr": f"{parts.literals(labels)}[datum.value]",
        "ticks": False,
        "domain": False,
        "labelOverlap": True,
    }
    scale = {"domain": list(range(len(labels)))}
    return category(column, ", ".join(names) or None, axis=axis | {"labelFontSize": 10} | more, scale=scale)


@Chart(
    "profile",
    "Monte Carlo intervals, cell by cell",
    "Bars are 95% Monte Carlo intervals. Each panel has its own scale. The steps below give the parameters.",
    ("entries", "parameter_steps"),
    parts.measure_option,
    _several_cells,
    "several cells",
    leading_only=True,
)
def profile(findings: Findings, estimand: str, measure: str) -> Spec:
    grid, scale = findings.grids[estimand], _y_scale(findings, estimand, measure, logs=False)
    limits, size = parts.monte_carlo_limits(findings, measure), 50 if grid.size <= 60 else 18
    marks = parts.standing_marks(findings) | {"x": _x(grid), "tooltip": parts.tooltip(findings, measure)}
    layers = [
        *parts.guide("y", findings.style(measure).guide),
        layer("rule", {}, limits, x=_x(grid), y=number("low"), y2={"field": "high"}, color=marks["color"]),
        layer("point", {"filled": True, "opacity": 1, "size": size}, y=number(measure, scale=scale), **marks),
    ]
    labels = findings.leading(estimand, measure)
    panels = [
        {
            "title": {
                "text": {"expr": parts.wrapped(parts.literal(label), "round(0.8 * line_letters)")},
                "fontSize": 12,
                "offset": 4,
                "frame": "group",
            },
            "transform": [parts.only("label", [label])],
            "height": 90 if len(labels) <= 8 else 60,
            "layer": layers,
        }
        for label in labels
    ]
    return _above_parameters(grid, panels)


@Chart(
    "loop",
    "Nested-loop plot",
    "The steps below give each cell's parameters. Where there are several panels, the best estimators come first.",
    ("entries", "parameter_steps"),
    lambda findings: parts.measure_option(findings, "rmse"),
    _several_cells,
    "several cells",
    leading_only=True,
)
def loop(findings: Findings, estimand: str, measure: str) -> Spec:
    labels, grid = findings.leading(estimand, measure), findings.grids[estimand]
    size = parts.panel_columns(len(labels), len(DASHES))
    y = number(measure, findings.title(measure), scale=_y_scale(findings, estimand, measure))
    values, target = findings.values(estimand, measure), findings.style(measure).guide
    ends = [float(values.min()), float(values.max()), *([] if target is None else [target])]
    y["scale"]["domain"] = [min(ends), max(ends)]  # the same in every panel
    panels = []
    for some in (labels[start : start + size] for start in range(0, len(labels), size)):
        in_a_row = max(1, int(_width(grid) // (LETTER * max(map(len, some)) + 45)))
        legend = {"symbolType": "stroke", "symbolSize": 700, "columns": in_a_row}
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
        solid = parts.only("label", some[:1])["filter"]
        lines = [line | {"transform": [{"filter": kept}, *line["transform"]]} for kept in (solid, {"not": solid})]
        hints = layer("point", {"opacity": 0}, x=_x(grid), y=y, tooltip=parts.tooltip(findings, measure))
        panels.append(
            {
                "transform": [parts.only("label", some)],
                "height": 260 if size == len(labels) else 170,
                "layer": [*parts.guide("y", target), *lines, hints],
            }
        )
    return _above_parameters(grid, panels) | {
        "resolve": {"scale": {"color": "independent", "strokeDash": "independent"}}
    }


def _y_scale(findings: Findings, estimand: str, measure: str, logs: bool = True) -> Spec:
    values, style = findings.values(estimand, measure), findings.style(measure)
    spread = logs and not style.share_of and style.guide is None and 0 < 20 * values.min() < values.max()
    return {"type": "log", "nice": False, "padding": 6} if spread else {"zero": False, "nice": False, "padding": 6}


def _x(grid: Grid, column: str = "position") -> Spec:
    return number(column, axis=None, scale={"domain": [-0.5, grid.size - 0.5], "nice": False, "zero": False})


def _steps() -> list[Spec]:
    """Make two points for each cell, at its edges."""
    edges = calculated(edge="datum.position + datum.side / 2", turn="datum.position + datum.side / 4")
    return [*calculated(side="[-1, 1]"), {"flatten": ["side"]}, *edges]


def _width(grid: Grid) -> int:
    return min(WIDTH, max(360, 60 * grid.size))


def _above_parameters(grid: Grid, panels: list[Spec]) -> Spec:
    if grid.size == 1:
        raise Unsuitable("this estimand has only one cell")
    y = number("height", axis=None, scale={"domain": [len(grid.levels), 0], "nice": False})
    heights = calculated(height="datum.parameter + 0.9 - 0.38 * datum.step")
    style = {"color": GREY, "strokeWidth": 1.2}
    steps = layer(
        "line", style, heights + _steps(), x=_x(grid, "edge"), y=y, order=number("turn"), detail=category("parameter")
    )
    legends = [
        {
            "height": i + 0.22,
            "text": f"{name}: {', '.join(levels if len(levels) < 12 else [*levels[:3], '...', levels[-1]])}",
        }
        for i, (name, levels) in enumerate(grid.levels.items())
    ]
    names = layer("text", {"align": "left", "x": 0}, y=y, text=category("text"))
    parameters = {
        "data": {"name": "parameter_steps"},
        "height": PARAMETER_HEIGHT * len(grid.levels),
        "layer": [steps, names | {"data": {"values": legends}}],
    }
    framed = [panel | {"view": {"stroke": FAINT}} for panel in panels]
    stacked = [panel | {"width": _width(grid)} for panel in (*framed, parameters)]
    return parts.elastic({"data": {"name": "entries"}, "spacing": 12, "vconcat": stacked})


@Chart(
    "head-to-head",
    "Head to head",
    "The share of cells in which the row beats the column, on validity or by more than Monte Carlo error. "
    "Estimators that give different kinds of answer are not compared.",
    applies=lambda findings: _several_cells(findings) and parts.has_rivals(findings),
    needs="several cells and estimators",
    leading_only=True,
)
def head_to_head(findings: Findings, estimand: str) -> Spec:
    entries, labels = findings.entries, findings.leading(estimand)
    entries = entries.loc[(entries.estimand == estimand) & entries.label.isin(labels), ["entry", "label"]]
    pairs = findings.pairs.loc[findings.pairs.rival.isin(labels), ["entry", "rival", "outcome"]].merge(entries)
    if pairs.empty:
        raise Unsuitable("no two estimators of this estimand are ranked together")
    paired = set(pairs.label)
    labels = [label for label in labels if label in paired]
    shares = pd.get_dummies(pairs.outcome).reindex(columns=["wins", "tie", "loses"], fill_value=False)
    shares = shares.groupby([pairs.label, pairs.rival]).mean().reset_index()
    legend = {"format": ".0%", "orient": "right"}
    colour = number("wins", "cells won", scale={"domain": [0, 1], "range": ["#f4f4f4", BLUE]}, legend=legend)
    hints = [category("label", "estimator"), category("rival", "rival")]
    hints += [number(outcome, outcome, format=".0%") for outcome in ("wins", "tie", "loses")]
    rows, columns = (category(column, scale={"domain": labels}) for column in ("label", "rival"))
    return {"data": {"values": values(shares)}} | parts.matrix(
        rows, columns, "wins", colour, number("wins", format=".0%"), hints
    )


@Chart(
    "time",
    "Accuracy against time",
    "Lower is a better score, and further left is faster. "
    "Left out are estimators with an infinite score, and those that give another kind of answer than the first.",
    applies=lambda findings: "seconds" in findings.measures and parts.has_rivals(findings),
    needs="the seconds of several estimators",
    leading_only=True,
)
def time(findings: Findings, estimand: str) -> Spec:
    entries, overall = findings.entries[findings.entries.estimand == estimand], findings.overall
    leading = [row["label"] for row in findings.groups[estimand][0][: findings.most_drawn]]
    overall = overall[(overall.estimand == estimand) & overall.label.isin(leading)]
    seconds = (entries.seconds + entries.get("shared_seconds", 0)).groupby(entries.label).mean()
    score = "gap" if overall.gap.notna().any() else "relative_score"
    points = overall.assign(seconds=lambda table: table.label.map(seconds))
    points = points[(points.seconds > 0) & np.isfinite(points[score])]
    if points.empty:
        raise Unsuitable("no estimator of this estimand has both a time and a finite score across cells")
    kinds = ["valid in every cell", "invalid somewhere", "no intervals"]
    valid = [kinds[2 if untested(row) else row["valid_share"] < 1] for row in records(points)]
    points = points[["label", "seconds", score]].assign(valid=valid)
    logs = score == "relative_score" and points[score].min() > 0
    across, x_scale = _placed(points.seconds, TIME_WIDTH, True)
    up, y_scale = _placed(points[score], TIME_HEIGHT, logs)
    sides, heights = _labelled(across, up, points.label)
    points = points.assign(side=sides, left=across + MARGIN * np.array(sides), top=TIME_HEIGHT - np.array(heights))

    x_axis = number("seconds", "seconds per fit, with shared steps", scale=x_scale, axis={"format": "~g"})
    where = {"x": x_axis, "y": number(score, f"{findings.title(score)}, mean over cells", scale=y_scale)}
    colour = category("valid", scale={"domain": kinds, "range": [BLUE, ORANGE, GREY]})
    shape = category("valid", scale={"domain": kinds, "range": ["circle", "triangle-down", "square"]})
    left, top = {"expr": "datum.left"}, {"expr": "datum.top"}
    align = {"expr": "datum.side > 0 ? 'left' : 'right'"}
    leader = {"x2": {"value": {"expr": "datum.left - 2 * datum.side"}}, "y2": {"value": top}}
    return {
        "data": {"values": values(points)},
        "width": TIME_WIDTH,
        "height": TIME_HEIGHT,
        "layer": [
            layer("rule", {"color": GREY, "strokeWidth": 0.6}, **where, **leader),
            layer("point", {"filled": True, "opacity": 1, "size": 90}, color=colour, shape=shape, **where),
            layer("text", {"align": align, "x": left, "y": top}, text=category("label")),
        ],
    }


def _placed(numbers: pd.Series, pixels: int, logs: bool) -> tuple[np.ndarray, Spec]:
    """Return where each number falls on an axis, and the axis's scale."""
    along = np.log(numbers.to_numpy()) if logs else numbers.to_numpy()
    least, most = (along.min(), along.max()) if len(along) else (0, 1)
    ends = np.array([least, most]) + np.array([-0.08, 0.08]) * (most - least or 1)
    scale = {"type": "log" if logs else "linear", "domain": (np.exp(ends) if logs else ends).tolist(), "nice": False}
    return pixels * (along - ends[0]) / (ends[1] - ends[0]), scale


def _labelled(across: np.ndarray, up: np.ndarray, labels: pd.Series) -> tuple[list[int], list[float]]:
    """Return each label's side and height: the nearest to its point at which it covers no point and no other label."""
    taken, sides, heights = [(x - 6, x + 6, y) for x, y in zip(across, up, strict=True)], [], []
    for x, y, width in zip(across, up, LETTER * labels.str.len(), strict=True):
        for steps, way, side in ((n, way, side) for n in count() for way in (1, -1) for side in (1, -1)):
            start, end = sorted([x + side * MARGIN, x + side * (MARGIN + width)])
            height = y + way * steps * LINE / 2
            if start > 0 and height > 0 and all(b < start or end < a or abs(height - h) >= LINE for a, b, h in taken):
                break
        taken.append((start, end, height))
        sides.append(side)
        heights.append(height)
    return sides, heights


@Chart(
    "published",
    "Ours against the published values",
    "On the dashed line the two are equal.",
    ("published",),
    applies=lambda findings: findings.published.z.notna().any(),
    needs="published values",
    scope="study",
)
def published(findings: Findings) -> Spec:
    kinds = [f"within {AGREEMENT} combined SEs", "further apart"]
    colour = category("agreement", scale={"domain": kinds, "range": [BLUE, ORANGE]})
    shape = category("agreement", scale={"domain": kinds, "range": ["circle", "triangle-down"]})
    scale = {"zero": False}
    x, y = number("published", "published", scale=scale), number("ours", "ours", scale=scale)
    hints = [category("estimator", "estimator"), category("cell", "cell"), x, y, number("z", "z", format="+.1f")]
    style = {"filled": True, "size": 36, "opacity": 0.75}
    side = 420 if findings.published.measure.nunique() == 1 else 250
    return {
        "data": {"name": "published"},
        "transform": [
            {"filter": "isValid(datum.z)"},
            *calculated(agreement=f"{kinds}[abs(datum.z) > {AGREEMENT} ? 1 : 0]"),
        ],
        "facet": category("measure"),
        "columns": 3,
        "resolve": {"scale": {"x": "independent", "y": "independent"}},
        "spec": {
            "width": side,
            "height": side,
            "layer": [
                parts.diagonal("published", "ours"),
                layer("point", style, x=x, y=y, color=colour, shape=shape, tooltip=hints),
            ],
        },
    }
