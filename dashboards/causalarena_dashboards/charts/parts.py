"""The pieces of Vega-Lite that charts share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from causalarena_dashboards.figure import BLUE, GREY, INK, ORANGE, Spec
from causalarena_dashboards.findings import STANDINGS, Findings

WIDTH = 860
AROUND_ZERO = ("bias", "relative_bias", "model_se_error", "relative_precision", "gap")
AROUND_LEVEL = ("coverage", "bias_eliminated_coverage")
SHARES = (*AROUND_LEVEL, "power", "failure_rate")
NAMES = {
    "empirical_se": "empirical SE",
    "model_se": "model SE",
    "model_se_error": "error in model SE (%)",
    "relative_precision": "relative precision (%)",
    "bias_eliminated_coverage": "bias-eliminated coverage",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "gap": "paired gap to the best",
    "relative_score": "score / best",
    "se": "reported SE",
}


@dataclass(frozen=True)
class Chart:
    heading: str
    caption: str
    draw: Callable[..., Spec]
    """Takes the findings, an estimand unless the chart is of a contest, and a value for each option."""
    tables: tuple[str, ...]
    """The attributes of the findings that it draws. Each is cut down to the chart's scope."""
    options: Callable[[Findings], Mapping[str, Sequence[str]]] = field(default=lambda _: {})
    """The first value of each is its default."""
    applies: Callable[[Findings], Any] = field(default=lambda _: True)
    needs: str = "fits"
    """For it to apply."""
    scope: str = "estimand"
    """Or `contest`, or `study`."""
    of_a_pair: bool = False


def name(measure: str) -> str:
    return NAMES.get(measure, measure.replace("_", " "))


def target(measure: str, level: float) -> float | None:
    return 0 if measure in AROUND_ZERO else level if measure in AROUND_LEVEL else None


def number(column: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": column, "type": "quantitative", "title": title, **more}


def category(column: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": column, "type": "nominal", "title": title, **more}


def layer(kind: str, style: Spec | None = None, transform: Sequence[Spec] = (), /, **encoding: Any) -> Spec:
    return {"mark": {"type": kind, **(style or {})}, "encoding": encoding, "transform": list(transform)}


def calculated(**expressions: str) -> list[Spec]:
    return [{"calculate": expression, "as": column} for column, expression in expressions.items()]


def guide(axis: str, value: float | None) -> list[Spec]:
    """A line at the value that an ideal estimator would have."""
    once = [{"aggregate": [{"op": "count", "as": "rows"}]}]
    line = layer("rule", {"color": INK, "strokeDash": [4, 3]}, once, **{axis: {"datum": value, "type": "quantitative"}})
    return [] if value is None else [line]


def standing_colour(colours: Sequence[str] = (BLUE, GREY, ORANGE, INK)) -> Spec:
    return category("standing", scale={"domain": STANDINGS, "range": list(colours)})


def standing_marks() -> Spec:
    shapes = ["diamond", "circle", "triangle-down", "cross"]
    return {"color": standing_colour(), "shape": category("standing", scale={"domain": STANDINGS, "range": shapes})}


def monte_carlo_limits(measure: str) -> list[Spec]:
    """`low` and `high`. Shares get Wilson's limits, which do not vanish at 0 and 1."""
    value, mcse = f"datum.{measure}", f"datum.{measure}_mcse"
    present = [{"filter": f"isValid({value})"}]
    if measure not in SHARES or measure == "failure_rate":
        return present + calculated(low=f"{value} - 1.96 * {mcse}", high=f"{value} + 1.96 * {mcse}")
    return present + calculated(
        pull="3.84 / datum.intervals",
        reach=f"sqrt(3.84 * pow({mcse}, 2) + pow(datum.pull / 2, 2))",
        low=f"({value} + datum.pull / 2 - datum.reach) / (1 + datum.pull)",
        high=f"({value} + datum.pull / 2 + datum.reach) / (1 + datum.pull)",
    )


def tooltip(measure: str | None = None) -> list[Spec]:
    shown = [category("label", "estimator"), category("title", "cell"), category("rank", "rank")]
    if measure:
        shown += [number(measure, name(measure), format=".4~g"), number(f"{measure}_mcse", "MC SE", format=".2~g")]
    return shown[: 4 if measure == "relative_score" else None]


def readable_on(column: str) -> Spec:
    """The colour of text on a tile."""
    return {"condition": {"test": f"luminance(scale('color', datum.{column})) < 0.3", "value": "white"}, "value": INK}


def matrix(rows: Spec, columns: Spec, share: str, colour: Spec, text: Spec, hints: list[Spec]) -> Spec:
    """Estimators down, their rivals across."""
    across = {"orient": "top", "labelAngle": -40, "ticks": False, "domain": False}
    return {
        "width": {"step": 44},
        "height": {"step": 28},
        "encoding": {"y": rows | {"axis": {"ticks": False, "domain": False}}, "x": columns | {"axis": across}},
        "layer": [
            layer("rect", {"stroke": "white"}, color=colour, tooltip=hints),
            layer("text", text=text, color=readable_on(share), tooltip=hints),
        ],
    }


def panel_columns(count: int, most: int) -> int:
    """As few as fill the same number of rows."""
    rows = -(-count // max(most, 1))
    return -(-count // rows)


def diagonal(x: str, y: str) -> Spec:
    """The line on which two columns are equal. It spans both, which gives their axes one range."""
    ends: list[Spec] = [
        {"fold": [x, y]},
        {"aggregate": [{"op": op, "field": "value", "as": op} for op in ("min", "max")]},
        {"fold": ["min", "max"]},
    ]
    along = {"field": "value", "type": "quantitative"}
    return layer("line", {"color": INK, "strokeWidth": 1, "strokeDash": [4, 3]}, ends, x=along, y=along)
