"""Charts that sum up all of an estimand's cells, or the whole study."""

from itertools import count

import numpy as np
import pandas as pd

from causalarena_dashboards.charts import parts
from causalarena_dashboards.charts.parts import calculated, category, layer, number
from causalarena_dashboards.figure import BLUE, GREY, ORANGE, Spec, values
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.summary import AGREEMENT, records, untested

WIDTH, HEIGHT, LINE, MARGIN = 640, 360, 12, 14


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
    points = points[(points.seconds > 0) & np.isfinite(points[score])]
    kinds = ["valid in every cell", "invalid somewhere", "no intervals"]
    valid = [kinds[2 if untested(row) else row["valid_share"] < 1] for row in records(points)]
    points = points[["label", "seconds", score]].assign(valid=valid)
    logs = score == "relative_score" and points[score].min() > 0
    across, x_scale = _placed(points.seconds, WIDTH, True)
    up, y_scale = _placed(points[score], HEIGHT, logs)
    sides, heights = _labelled(across, up, points.label)
    points = points.assign(side=sides, left=across + MARGIN * np.array(sides), top=HEIGHT - np.array(heights))

    x_axis = number("seconds", "seconds per fit, with shared steps", scale=x_scale, axis={"format": "~g"})
    where = {"x": x_axis, "y": number(score, f"{parts.name(score)}, mean over cells", scale=y_scale)}
    colour = category("valid", scale={"domain": kinds, "range": [BLUE, ORANGE, GREY]})
    shape = category("valid", scale={"domain": kinds, "range": ["circle", "triangle-down", "square"]})
    left, top = {"expr": "datum.left"}, {"expr": "datum.top"}
    align = {"expr": "datum.side > 0 ? 'left' : 'right'"}
    leader = {"x2": {"value": {"expr": "datum.left - 2 * datum.side"}}, "y2": {"value": top}}
    return {
        "data": {"values": values(points)},
        "width": WIDTH,
        "height": HEIGHT,
        "layer": [
            layer("rule", {"color": GREY, "strokeWidth": 0.6}, **where, **leader),
            layer("point", {"filled": True, "opacity": 1, "size": 90}, color=colour, shape=shape, **where),
            layer("text", {"align": align, "x": left, "y": top, "limit": 280}, text=category("label")),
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


def _labelled(across: np.ndarray, up: np.ndarray, labels: pd.Series) -> tuple[list[int], list[float]]:
    """Each label's side and height: the nearest to its point that covers no point and no other label."""
    taken, sides, heights = [(x - 6, x + 6, y) for x, y in zip(across, up, strict=True)], [], []
    for x, y, width in zip(across, up, 6 * labels.str.len(), strict=True):
        for steps, way, side in ((n, way, side) for n in count() for way in (1, -1) for side in (1, -1)):
            start, end = sorted([x + side * MARGIN, x + side * (MARGIN + width)])
            height = y + way * steps * LINE / 2
            if start > 0 and height > 0 and all(b < start or end < a or abs(height - h) >= LINE for a, b, h in taken):
                break
        taken.append((start, end, height))
        sides.append(side)
        heights.append(height)
    return sides, heights
