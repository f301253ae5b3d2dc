"""The chart of a measure against a numeric parameter, such as a power curve or a convergence plot.

The measure comes in as Vega parameters, so the report needs no specification for each measure.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalarena_dashboards.charts import parts
from causalarena_dashboards.charts.parts import WIDTH, Chart, Unsuitable, calculated, category, layer, number
from causalarena_dashboards.figure import FAINT, INK, Spec
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.grid import Grid
from causalarena_dashboards.summary import POWERS

ESTIMATOR = "estimator"
PANELS = ("parameters", ESTIMATOR, "none")
SCALES = ("auto", "linear", "log-x", "log")
SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross"]
MOST_LINES = 42
"""The seven colours and six shapes tell this many lines apart."""
MOST_PANELS, MOST_TICKS, LINE = 36, 9, 14


def _options(findings: Findings) -> dict[str, Sequence[str]]:
    counts = {name: len(grid.levels[name]) for grid in findings.grids.values() for name in grid.numbers}
    parameters = sorted(counts, key=lambda name: -counts[name])
    usual = findings.board.ranked_by.mode().replace({"interval_score": "rmse", "size_adjusted_power": "power"})
    measures = parts.measure_option(findings, *usual)
    return measures | {"parameter": parameters, "panels": PANELS, "scale": SCALES}


def _measure(findings: Findings, estimand: str, measure: str) -> dict[str, Any]:
    style, values = findings.style(measure), findings.values(estimand, measure).to_numpy()
    drawn = set(findings.leading(estimand)) & set(findings.labels(estimand, measure))
    return {
        "measure": findings.field(measure),
        "measure_title": findings.title(measure),
        "guide": 1 - findings.level if measure in POWERS else style.guide,
        "trials": findings.trials(measure) or "",
        "note": findings.note(estimand, measure),
        "from_zero": measure in POWERS,
        "negative": bool((values < 0).any()),
        "log_ticks": _log_ticks(values),
        "labels": [label for label in findings.estimators if label in drawn],
    }


@Chart(
    "curve",
    "Curve",
    "Bands are 95% Monte Carlo intervals. The scale log shows absolute values, leaves out zeros, and adds the "
    "least-squares line of each curve, with its slope.",
    ("entries", "settings"),
    _options,
    lambda findings: any(grid.numbers for grid in findings.grids.values()),
    "several values of a numeric parameter",
    leading_only=True,
    measure_parameters=_measure,
    free_options=("panels",),
)
def curve(findings: Findings, estimand: str, parameter: str, panels: str, scale: str) -> Spec:
    grid, labels = findings.grids[estimand], sorted(findings.leading(estimand), key=findings.estimators.index)
    if parameter not in grid.numbers:
        raise Unsuitable(f"{estimand} has fewer than two values of {parameter}")
    linked = grid.linked[parameter]
    others = [name for name in grid.levels if name not in (parameter, *linked)]
    by_panel = _panel_names(panels, others)
    by_line = [name for name in (ESTIMATOR, *others) if name not in by_panel]
    if len(labels) == 1 and len(by_line) > 1:
        by_line = [name for name in by_line if name != ESTIMATOR]
    titles, lines = _names(grid, labels, by_panel), _names(grid, labels, by_line)
    if len(lines) > MOST_LINES and by_line != [ESTIMATOR]:
        raise Unsuitable(f"a panel would have {len(lines)} lines, and {MOST_LINES} is the most; choose other panels")

    logs = scale == "log"
    columns = parts.panel_columns(len(titles[:MOST_PANELS]), 2 if logs else 3 if len(titles) <= 9 else 4)
    width = min(440, (WIDTH - 40) // columns - (150 if logs and columns > 1 else 0))
    height = round(width * 0.72)
    x = _x(grid.numbers[parameter], parameter + (f" (with {', '.join(linked)})" if linked else ""), scale, width)
    quantity = "(negative ? 'absolute ' : '') + measure_title" if logs else "measure_title"
    y_scale = {"type": "log", "nice": False} if logs else {"zero": {"expr": "from_zero"}, "nice": False}
    y_axis: Spec = {"title": {"expr": quantity}, "format": "~g"}
    y_axis |= {"values": {"expr": "log_ticks"}, "tickCount": 100, "labelOverlap": True} if logs else {}
    y = {"field": "value", "type": "quantitative", "scale": y_scale | {"padding": 8}, "axis": y_axis}

    marks = _line_marks(lines, by_line == [ESTIMATOR], width * columns)
    colour, hints = marks["color"], parts.tooltip(findings)
    hints += [number("value", "value", format=".4~g"), number("mcse", "MC SE", format=".2~g")]
    gaps = {"invalid": "break-paths-filter-domains"}  # A cell without a value breaks the line.
    band = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    layers = [
        layer("area", gaps | {"opacity": 0.18}, x=x, color=colour, **band),
        *(_slopes(x, y, marks, lines, width) if logs else [_guide(y)]),
        layer("line", gaps | {"strokeWidth": 1.6}, x=x, y=y, color=colour),
        layer("point", {"filled": True, "opacity": 1, "size": 42}, x=x, y=y, tooltip=hints, **marks),
    ]
    cut = f" + ', the first {MOST_PANELS} of {len(titles)} panels'" * (len(titles) > MOST_PANELS)
    cut += " + (length(log_ticks) ? '' : '; every value is 0, which a log axis cannot show')" * logs
    place, fields = list(grid.levels).index(parameter), list(grid.settings)
    placed: list[Spec] = [
        {"lookup": "comparison", "from": {"data": {"name": "settings"}, "key": "comparison", "fields": fields}},
        *calculated(x=f"datum.number{place}", panel=_joined(grid, by_panel), line=_joined(grid, by_line)),
        {"filter": "isValid(datum.x) && indexof(labels, datum.label) >= 0"},
        *calculated(panel=f"indexof({parts.literals(titles[:MOST_PANELS])}, datum.panel)"),
        {"filter": "datum.panel >= 0"},
    ]
    heading = f"upper(slice({quantity}, 0, 1)) + slice({quantity}, 1) + ' against ' + {parts.literal(parameter)}"
    chart = {
        "title": parts.title(findings, "curve", {"expr": heading}, f"note{cut}"),
        "data": {"name": "entries"},
        "transform": placed + _values(logs),
    }
    panel = {"width": width, "height": height, "view": {"stroke": FAINT}, "layer": layers}
    chart = chart if logs else parts.elastic(chart)
    if not by_panel:
        return chart | panel
    header = parts.heading(f"{parts.literals(titles[:MOST_PANELS])}[datum.value]", width, 11) | {"labelAnchor": "start"}
    facet = category("panel", header=header)
    return chart | {"facet": facet, "columns": columns, "spacing": 16, "spec": panel}


def _panel_names(panels: str, others: list[str]) -> list[str]:
    """Read the option `panels`, which is one of `PANELS` or names with commas between them."""
    names = {"parameters": others, "none": []}.get(panels, [name.strip() for name in panels.split(",")])
    if wrong := [name for name in names if name not in (ESTIMATOR, *others)]:
        raise Unsuitable(f"{wrong[0]!r} cannot make panels; choose from {', '.join([*PANELS, *others])}")
    return names


def _names(grid: Grid, labels: list[str], dimensions: list[str]) -> list[str]:
    """Name each combination of these parameters and perhaps the estimator, in order, as `_joined` does in Vega."""
    settings = grid.combinations([name for name in dimensions if name != ESTIMATOR])
    estimators = labels if ESTIMATOR in dimensions else [""]
    return [", ".join(filter(None, [label, *setting])) for label in estimators for setting in settings]


def _joined(grid: Grid, dimensions: list[str]) -> str:
    texts = ["datum.label"] * (ESTIMATOR in dimensions)
    texts += [f"datum.setting{list(grid.levels).index(name)}" for name in dimensions if name != ESTIMATOR]
    return "slice(''" + "".join(f" + ({text} ? ', ' + {text} : '')" for text in texts) + ", 2)"


def _x(numbers: np.ndarray, title: str, scale: str, width: int) -> Spec:
    """The scale `auto` is logarithmic if that spaces the values more evenly, and they span a wide range."""
    values = np.unique(numbers[np.isfinite(numbers)])
    logs = scale.startswith("log")
    if logs and values[0] <= 0:
        raise Unsuitable(f"a log axis cannot show {title} at {values[0]:g}")
    if scale == "auto" and 0 < 8 * values[0] <= values[-1]:
        logs = _closest(np.log(values)) > _closest(values)
    axis: Spec = {"format": ",~g", "labelOverlap": "greedy", "labelFlush": False}
    if len(values) <= MOST_TICKS and _closest(np.log(values) if logs else values) * width > 20:
        axis |= {"values": values.tolist(), "tickCount": 100}  # Vega thins a log axis's ticks to `tickCount`.
    ends = {"domain": values[[0, -1]].tolist(), "nice": False, "padding": 10}
    return number("x", title, scale=ends | ({"type": "log"} if logs else {"zero": False}), axis=axis)


def _closest(values: np.ndarray) -> float:
    """Return the least distance between sorted values, as a share of their range."""
    return np.diff(values).min() / np.ptp(values)


def _log_ticks(values: np.ndarray) -> list[float]:
    """Return the roundest numbers of which at least four fall among these absolute values."""
    if not (values := np.abs(values[values != 0])).size:
        return []
    decades = np.arange(np.floor(np.log10(values.min())) - 2, np.log10(values.max()) + 2)
    for steps in ([1], [1, 2, 5], [1, 1.5, 2, 3, 5, 7], np.arange(1, 10, 0.5), np.arange(1, 10, 0.1)):
        ticks = np.outer(10**decades, steps).ravel()
        if ((values.min() / 1.1 <= ticks) & (ticks <= 1.1 * values.max())).sum() >= 4:
            break
    return ticks.tolist()


def _values(logs: bool) -> list[Spec]:
    """Calculate `value` and its Monte Carlo limits. On a log axis, a band that holds zero runs to the bottom."""
    value = "abs(datum[measure]) || null" if logs else "datum[measure]"
    steps = calculated(value=value, mcse="datum[measure + '_mcse']")
    steps += parts.limits("datum.value", "datum.mcse", "datum[trials]")
    if logs:
        steps += calculated(least="datum.low > 0 ? datum.low : datum.value / 2 || null")
        steps += [{"joinaggregate": [{"op": "min", "field": "least", "as": "bottom"}]}]
        steps += calculated(low="max(datum.low, datum.bottom)")
    known = "isValid(datum.value) && isValid(datum.mcse)"
    return steps + calculated(**{end: f"{known} ? datum.{end} : null" for end in ("low", "high")})


def _line_marks(lines: list[str], are_estimators: bool, room: int) -> Spec:
    """A line keeps its colour and shape whatever the measure. Shapes tell lines apart in black and white."""
    legend: Spec = {"symbolOpacity": 1, "symbolLimit": 0, "columns": max(1, room // (7 * max(map(len, lines)) + 30))}
    legend |= {"values": {"expr": "labels"}} if are_estimators else {}
    line = category("line", legend=legend if any(lines) else None)
    return {"color": line | {"scale": {"domain": lines}}, "shape": line | {"scale": {"domain": lines, "range": SHAPES}}}


def _guide(y: Spec) -> Spec:
    once = [{"aggregate": [{"op": "count", "as": "rows"}]}, *calculated(value="guide")]
    return layer("rule", {"color": INK, "strokeDash": [4, 3]}, [*once, {"filter": "isValid(datum.value)"}], y=y)


def _slopes(x: Spec, y: Spec, marks: Spec, lines: list[str], width: int) -> list[Spec]:
    """Draw each least-squares line of log value on log x, and list the slopes beside the panel.

    The cells' data are independent, so the slope's variance is a weighted sum of the points' variances.
    """

    def by_line(op: str, **fields: str) -> Spec:
        return {"joinaggregate": [{"op": op, "field": f, "as": to} for to, f in fields.items()], "groupby": ["line"]}

    fitted = [
        {"filter": "isValid(datum.value)"},
        *calculated(u="log(datum.x)", v="log(datum.value)"),
        by_line("mean", mean_u="u", mean_v="v"),
        *calculated(du="datum.u - datum.mean_u", uu="datum.du * datum.du", uv="datum.du * datum.v"),
        *calculated(noise="isValid(datum.mcse) ? pow(datum.du * datum.mcse / datum.value, 2) : 1 / 0"),
        by_line("sum", suu="uu", suv="uv", noises="noise"),
        {"filter": "datum.suu > 0"},
        *calculated(slope="datum.suv / datum.suu", slope_mcse="sqrt(datum.noises) / datum.suu"),
        *calculated(value="exp(datum.mean_v + datum.slope * datum.du)"),
    ]
    error = "(isFinite(datum.slope_mcse) ? ' (' + format(datum.slope_mcse, '.3f') + ')' : '')"
    listed = [
        *fitted,
        {"aggregate": [{"op": "count", "as": "points"}], "groupby": ["line", "slope", "slope_mcse"]},
        *calculated(line_place=f"indexof({parts.literals(lines)}, datum.line)"),
        {"window": [{"op": "row_number", "as": "row"}], "sort": [{"field": "line_place"}], "groupby": []},
        *calculated(text=f"'slope ' + format(datum.slope, '.3f') + {error}"),
    ]
    row = {"expr": f"{LINE} * datum.row - 6"}
    return [
        layer("line", {"strokeWidth": 1, "strokeDash": [5, 3]}, fitted, x=x, y=y, color=marks["color"]),
        layer("point", {"filled": True, "opacity": 1, "size": 42, "x": width + 14, "y": row}, listed, **marks),
        layer("text", {"align": "left", "x": width + 23, "y": row}, listed, text=category("text")),
    ]
