"""Charts that sum up all of an estimand's cells, or the whole study."""

import numpy as np
import pandas as pd

from causalarena_dashboards.charts import parts
from causalarena_dashboards.charts.parts import calculated, category, layer, number
from causalarena_dashboards.figure import BLUE, GREY, ORANGE, Spec, values
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.summary import AGREEMENT

WIDTH, HEIGHT, LINE = 640, 360, 12


def head_to_head(findings: Findings, estimand: str) -> Spec:
    entries, labels = findings.entries, findings.labels(estimand)
    duels = findings.duels.merge(entries.loc[entries.estimand == estimand, ["entry", "label"]])
    shares = pd.get_dummies(duels.outcome).reindex(columns=["wins", "tie", "loses"], fill_value=False)
    shares = shares.groupby([duels.label, duels.rival]).mean().reset_index()
    legend = {"format": ".0%", "orient": "right"}
    colour = number("wins", "cells won", scale={"domain": [0, 1], "range": ["#f4f4f4", BLUE]}, legend=legend)
    hints = [category("label", "estimator"), category("rival", "rival")]
    hints += [number(outcome, outcome, format=".0%") for outcome in ("wins", "tie", "loses")]
    rows, columns = (category(column, scale={"domain": labels}) for column in ("label", "rival"))
    return {"data": {"values": values(shares)}} | parts.matrix(
        rows, columns, "wins", colour, number("wins", format=".0%"), hints
    )


def time(findings: Findings, estimand: str) -> Spec:
    entries, overall = findings.entries[findings.entries.estimand == estimand], findings.overall
    seconds = (entries.seconds + entries.get("shared_seconds", 0)).groupby(entries.label).mean()
    score = "gap" if overall.gap.notna().any() else "relative_score"
    points = overall[overall.estimand == estimand].assign(seconds=lambda table: table.label.map(seconds))
    points = points.loc[(points.seconds > 0) & np.isfinite(points[score]), ["label", "seconds", score, "valid_share"]]
    logs = score == "relative_score" and points[score].min() > 0
    points["valid"] = np.where(points.valid_share == 1, "valid in every cell", "invalid somewhere")
    across, x_scale = _placed(points.seconds, WIDTH, True)
    up, y_scale = _placed(points[score], HEIGHT, logs)
    points = points.assign(left=across + 14, top=HEIGHT - _spread(across, up, 6.5 * points.label.str.len() + 20))

    x_axis = number("seconds", "seconds per fit, with shared steps", scale=x_scale, axis={"format": "~g"})
    where = {"x": x_axis, "y": number(score, f"{parts.name(score)}, mean over cells", scale=y_scale)}
    kinds = ["valid in every cell", "invalid somewhere"]
    colour = category("valid", scale={"domain": kinds, "range": [BLUE, ORANGE]})
    shape = category("valid", scale={"domain": kinds, "range": ["circle", "triangle-down"]})
    left, top = {"expr": "datum.left"}, {"expr": "datum.top"}
    leader = {"x2": {"value": {"expr": "datum.left - 2"}}, "y2": {"value": top}}
    return {
        "data": {"values": values(points)},
        "width": WIDTH,
        "height": HEIGHT,
        "layer": [
            layer("rule", {"color": GREY, "strokeWidth": 0.6}, **where, **leader),
            layer("point", {"filled": True, "opacity": 1, "size": 90}, color=colour, shape=shape, **where),
            layer("text", {"align": "left", "x": left, "y": top, "limit": 280}, text=category("label")),
        ],
    }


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


def _placed(numbers: pd.Series, pixels: int, logs: bool) -> tuple[np.ndarray, Spec]:
    """Where each falls on an axis, and the axis's scale."""
    along = np.log(numbers.to_numpy()) if logs else numbers.to_numpy()
    least, most = (along.min(), along.max()) if len(along) else (0, 1)
    ends = np.array([least, most]) + np.array([-0.08, 0.08]) * (most - least or 1)
    scale = {"type": "log" if logs else "linear", "domain": (np.exp(ends) if logs else ends).tolist(), "nice": False}
    return pixels * (along - ends[0]) / (ends[1] - ends[0]), scale


def _spread(across: np.ndarray, up: np.ndarray, widths: pd.Series) -> np.ndarray:
    """Heights for the points' labels, each raised until it clears the points, and the labels before it."""
    heights, right = np.full(len(up), -np.inf), across + widths.to_numpy()
    for i in np.argsort(up):
        points, labels = (across[i] + 8 < across) & (across < right[i]), (across < right[i]) & (across[i] < right)
        heights[i], taken = up[i], np.sort(np.r_[up[points], heights[labels]])
        for other in taken:
            heights[i] = other + LINE if abs(heights[i] - other) < LINE else heights[i]
    return heights
