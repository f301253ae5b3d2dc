"""The page about estimates from a user's own table, and its charts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from causalarena_dashboards import estimates as shown
from causalarena_dashboards.charts.parts import category, guide, layer, number
from causalarena_dashboards.columns import Column
from causalarena_dashboards.figure import Figure, Spec, values
from causalarena_dashboards.page import render

SIZE = {"width": 350, "height": 200}
BINS = 40


@dataclass
class Panel:
    title: str
    caption: str
    spec: Spec
    estimators: list[str] = field(default_factory=list, compare=False)


def page(
    estimates: pd.DataFrame, ratios: dict[str, str], nulls: dict[str, float], diagnostics: pd.DataFrame, **context: Any
) -> str:
    """`ratios` names, for estimands on a log scale, the ratio that is drawn in their place. `nulls` get a line."""
    drawn = estimates[estimates.estimate.notna() & ~estimates.estimand.isin(ratios)]
    forests = [
        forest(rows, name, name in ratios.values(), nulls[name]) for name, rows in drawn.groupby("estimand", sort=False)
    ]
    figures = [
        *(Column(name, list(diagnostics[name])) for name in ("estimator", "diagnostic")),
        Column("value", [f"{value:.4g}" for value in diagnostics.value], list(diagnostics.value)),
    ]
    return render(
        "estimates.html", estimates=shown.columns(estimates), forests=forests, diagnostics=figures, svg=_svg, **context
    )


def _svg(spec: Spec) -> Markup:
    svg = Figure(spec).svg()  # Vega escapes the text that it draws
    size = "; ".join(f"--{name}: {value}" for name, value in re.findall(r' (width|height)="([\d.]+)"', svg)[:2])
    return Markup(f'<div class="canvas" style="{size}">{svg}</div>')


def forest(estimates: pd.DataFrame, estimand: str, is_ratio: bool, null: float) -> Spec:
    """An interval with an infinite limit runs to the edge, as a dashed line."""
    numbers = estimates[["estimate", "lower", "upper"]].to_numpy()
    with np.errstate(divide="ignore"):
        placed = np.log(numbers) if is_ratio else numbers
    known = np.append(placed[np.isfinite(placed)], np.log(null) if is_ratio else null)
    margin = 0.05 * np.ptp(known) or 1
    edges = np.array([known.min() - margin, known.max() + margin])
    edges = np.exp(edges) if is_ratio else edges
    shown = estimates.assign(open=np.isinf(placed).any(axis=1))
    shown[["estimate", "lower", "upper"]] = numbers.clip(*edges)

    scale = {"type": "log" if is_ratio else "linear", "domain": edges.tolist(), "nice": False}
    axis = {"values": _round_ratios(*edges), "format": "~g"} if is_ratio else {}
    along = {"title": estimand.replace("_", " "), "scale": scale, "axis": axis}
    rows = {"y": category("estimator", sort=None)}
    if "subgroup" in shown and shown.subgroup.nunique() > 1:
        shown = shown.iloc[np.argsort(pd.factorize(shown.subgroup)[0], kind="stable")]
        shown = shown.assign(row=shown.estimator + ", " + shown.subgroup)
        rows = {"y": category("row", sort=None), "color": category("estimator", sort=None, legend=None)}
    dashes = {"condition": {"test": "datum.open", "value": [5, 3]}, "value": [1, 0]}
    return {
        "data": {"values": values(shown)},
        "width": SIZE["width"],
        "height": {"step": 22},
        "layer": [
            *guide("x", null),
            layer("rule", {"size": 2}, x=number("lower") | along, x2={"field": "upper"}, strokeDash=dashes, **rows),
            layer("point", {"filled": True, "size": 60, "opacity": 1}, x=number("estimate") | along, **rows),
        ],
    }


def histogram(groups: Mapping[str, np.ndarray], quantity: str, logarithmic: bool) -> Spec:
    """Each group's bars add up to 1, so that a small group can be seen beside a large one."""
    placed = {name: np.log(x) if logarithmic else x for name, x in groups.items() if len(x)}
    edges = np.histogram_bin_edges(np.concatenate(list(placed.values())), BINS)
    ends = np.exp(edges) if logarithmic else edges
    bars = pd.concat(
        pd.DataFrame({"low": ends[:-1], "high": ends[1:], "share": np.histogram(x, edges)[0] / len(x)}).assign(
            group=f"{name} ({len(x):,})"
        )
        for name, x in placed.items()
    )
    scale = {"type": "log" if logarithmic else "linear", "nice": False, "zero": False}
    axis = {"values": _round_ratios(ends[0], ends[-1]), "format": "~g"} if logarithmic else {}
    return (
        SIZE
        | {"data": {"values": values(bars)}}
        | layer(
            "rect",
            {"opacity": 0.55},
            x=number("low", quantity, scale=scale, axis=axis | {"grid": False}),
            x2={"field": "high"},
            y=number("share", "share of the group", axis={"format": ".0%"}),
            y2={"datum": 0},
            color=category("group", sort=None),
        )
    )


def line(points: pd.DataFrame, x_name: str, y_name: str, threshold: float | None) -> Spec:
    x = number("x", x_name, scale={"zero": False, "nice": False})
    curve = layer("line", {"strokeWidth": 1.5, "invalid": "break-paths-show-domains"}, x=x, y=number("y", y_name))
    return SIZE | {"data": {"values": values(points)}, "layer": [curve, *guide("y", threshold)]}


def dots(table: pd.DataFrame, quantity: str) -> Spec:
    """The table has a row for each name and a column for each group."""
    points = table.rename_axis(index="name", columns="group").stack().rename("value").reset_index()
    groups = {channel: category("group", sort=None) for channel in ("color", "shape")}
    marks = layer(
        "point", {"filled": True, "size": 60}, x=number("value", quantity), y=category("name", sort=None), **groups
    )
    return SIZE | {"data": {"values": values(points)}, "height": {"step": 18}, "layer": [*guide("x", 0), marks]}


def _round_ratios(low: float, high: float) -> list[float]:
    """Choose ticks for a logarithmic axis: the finest set of round numbers that has at most 10."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for leads in (np.arange(10, 100) / 10, (1, 1.2, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1,)):
        ticks = [float(tick) for tick in np.outer(powers, leads).ravel() if low <= tick <= high]
        if len(ticks) <= 10:
            break
    return ticks
