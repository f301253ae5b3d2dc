"""Heat maps over an estimand's grid of scenarios, with a panel for each estimator."""

import json

import numpy as np

from causalarena_dashboards.charts import parts
from causalarena_dashboards.charts.parts import WIDTH, category, layer, number
from causalarena_dashboards.figure import BLUE, FAINT, INK, ORANGE, VERMILION, Spec
from causalarena_dashboards.findings import Findings

LETTER = 6.5
"""The mean width of one, in pixels."""


def ranks(findings: Findings, estimand: str) -> Spec:
    colour = parts.standing_colour([BLUE, "#cfd5dc", ORANGE, INK])
    return _tiles(findings, estimand, "standing", colour, category("rank"), 24, parts.tooltip())


def heat(findings: Findings, estimand: str, measure: str) -> Spec:
    values = findings.values(estimand, measure).to_numpy()
    legend = {"gradientLength": 260, "titleOrient": "left", "format": ".3~g"}
    colour = number(measure, parts.name(measure), scale=_scale(values, measure, findings.level), legend=legend)
    typical = np.quantile(np.abs(values), 0.9)
    text = number(measure, format=".0f" if 100 <= typical < 1e5 else ".2f" if 0.1 <= typical < 100 else ".2~g")
    return _tiles(findings, estimand, measure, colour, text, 40, parts.tooltip(measure))


def _scale(values: np.ndarray, measure: str, level: float) -> Spec:
    """Colours end short of the extremes, which would leave all else in one shade."""
    diverging = {"range": [VERMILION, "#f4f4f4", BLUE], "interpolate": "lab", "clamp": True}
    if measure in parts.AROUND_LEVEL:
        return diverging | {"domain": [max(level - 0.3, 0), level, 1]}
    if measure in parts.SHARES:
        return {"scheme": "viridis", "reverse": measure != "power", "domain": [0, 1]}
    if measure in parts.AROUND_ZERO and measure != "gap":
        reach = np.quantile(np.abs(values), 0.95) or 1
        return diverging | {"domain": [-reach, 0, reach]}
    least, most = values.min(), np.quantile(values, 0.98)
    kind = "log" if 0 < 10 * least < most else "linear"
    return {"scheme": "viridis", "reverse": True, "type": kind, "domain": [least, most], "clamp": True}


def _tiles(
    findings: Findings, estimand: str, column: str, colour: Spec, text: Spec, text_width: int, hints: list[Spec]
) -> Spec:
    grid, labels = findings.grids[estimand], findings.labels(estimand, "place" if column == "standing" else column)
    across, down = (grid.along(names)[1] for names in grid.axes)
    roomy = grid.size * len(labels) <= 600 and len(across) * text_width <= WIDTH
    heading = min(LETTER * max(map(len, labels)) + 10, 220)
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
        "transform": [{"filter": {"field": "label", "oneOf": labels}}],
        "facet": category("label", sort=labels, header={"labelLimit": step * len(across)}),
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
    axis = {"labelExpr": f"{json.dumps(labels)}[datum.value]", "ticks": False, "domain": False, "labelOverlap": True}
    scale = {"domain": list(range(len(labels)))}
    return category(column, ", ".join(names) or None, axis=axis | {"labelFontSize": 10} | more, scale=scale)
