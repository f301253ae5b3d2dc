"""What a search found: as text for a terminal, as a page, and as a map of the trouble."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import pandas as pd

from causalarena_dashboards import columns, summary, terminal
from causalarena_dashboards.columns import Column
from causalarena_dashboards.figure import BLUE, INK, ORANGE, THEME, VERMILION, Figure, Spec, script
from causalarena_dashboards.page import render
from causalarena_dashboards.summary import Row, printable

LOOKED_FOR = {
    "coverage": "lowest coverage",
    "bias": "largest bias",
    "failure_rate": "highest failure rate",
    "gap": "greatest loss to a rival",
}
TILES_SIZE, PANEL_WIDTH, PANEL_HEIGHT = 330, 190, 120


@dataclass(frozen=True)
class Summary:
    name: str
    measure: str
    by: str | None
    replicates: int
    level: float
    worst: pd.DataFrame
    """The leaderboard's row for each finding, with its `confirmed`, `text`, `entry` and `map`."""

    @cached_property
    def rows(self) -> list[Row]:
        rows = summary.records(self.worst.drop(columns="map"))
        return [row | {"map": drawn} for row, drawn in zip(rows, self.worst["map"], strict=True)]

    @property
    def heading(self) -> str:
        by = f", in {summary.in_words(self.by)}" if self.by else ""
        return (
            f"Each estimator's {LOOKED_FOR[self.measure]}{by}. The numbers are from {self.replicates:,} replicates "
            f"of its worst cell that the search never saw, with {self.level * 100:g}% intervals and Monte Carlo SEs in "
            "brackets."
        )

    @property
    def columns(self) -> list[Column]:
        compared = [self.by, "gap"] if self.by else ["rmse", "coverage"]
        names = ["bias", *compared, *["failure_rate"] * bool(self.worst.failed.any() or self.measure == "failure_rate")]
        return [
            columns.setting(self.rows, "estimand"),
            columns.setting(self.rows, "label", "estimator"),
            *(columns.measure(self.rows, name) for name in names if self.worst[name].notna().any()),
        ]

    def line(self, row: Row) -> str:
        estimand = f", for {row['estimand']}," * (self.worst.estimand.nunique() > 1)
        return f"{row['label']}{estimand} {row['text'].removesuffix('.')}."


def lines(found: Summary, width: int) -> str:
    """Say what was found, with the entry that repeats each cell. That stays on one line, to be copied."""
    paragraphs = []
    for row in found.rows:
        said = textwrap.wrap(printable(found.line(row)), max(width, 20), break_on_hyphens=False)
        paragraphs.append("\n".join([*said, f"  - {printable(row['entry'])}"]))
    return "\n\n".join(paragraphs)


def text(found: Summary, width: int) -> str:
    heading = textwrap.fill(printable(f"{found.name}: {found.heading}"), max(width, 20), break_on_hyphens=False)
    return "\n\n".join([heading, terminal.table(found.columns, width), lines(found, width)])


def page(found: Summary, caveats: Sequence[str], facts: Mapping[str, str], state: str) -> str:
    maps = [figure(row).spec if row["map"].get("axes") else None for row in found.rows]
    context = {"title": found.name, "found": found, "caveats": caveats, "facts": facts, "state": state}
    return render("search.html", **context, maps=maps, theme=THEME, vega=script() if any(maps) else "")


def figure(row: Row) -> Figure:
    """Draw tiles over the two parameters that limit the trouble most, beside a profile along each parameter."""
    drawn = row["map"]
    limits = [m + side * se for axis in drawn["axes"] for m, se in _known(axis) for side in (-2, 2)]
    low, high = min([drawn["sound"], *limits]), max([drawn["sound"], *limits])
    if drawn["measure"] in ("coverage", "failure rate"):
        low, high = max(low, 0), min(high, 1)
    panels = [_profile(axis, drawn, [low, high], is_first=not i) for i, axis in enumerate(drawn["axes"])]
    profiles = {"concat": panels, "columns": 3 if "tiles" in drawn else 4}
    title = {
        "text": f"{row['label']}, {row['estimand']}: {drawn['title']}",
        "subtitle": "from the search's own fits",
    }
    return Figure(
        {"title": title, "hconcat": [*([_tiles(drawn)] if "tiles" in drawn else []), profiles], "spacing": 36}
    )


def _known(axis: Mapping[str, Any]) -> Iterator[tuple[float, float]]:
    return ((mean, se or 0) for mean, se in zip(axis["means"], axis["ses"], strict=True) if mean is not None)


def _along(axis: Mapping[str, Any], field: str) -> Spec:
    if "labels" in axis:
        slanted = {"labelAngle": -30 * (sum(map(len, axis["labels"])) > 24 and field != "y"), "labelLimit": 140}
        scale = {"type": "band", "domain": axis["labels"]}
        return {"field": field, "type": "nominal", "title": axis["name"], "scale": scale, "axis": slanted}
    domain = [axis["edges"][0], axis["edges"][-1]]
    scale = ({"type": "log"} if axis["log"] else {"zero": False}) | {"domain": domain, "nice": False}
    return {
        "field": field,
        "type": "quantitative",
        "title": axis["name"],
        "scale": scale,
        "axis": {"grid": False, "labelSeparation": 6},
    }


def _layer(mark: Spec, rows: Sequence[Row], **encoding: Any) -> Spec:
    return {"data": {"values": list(rows)}, "mark": mark, "encoding": encoding}


def _profile(axis: Mapping[str, Any], drawn: Mapping[str, Any], domain: list[float], is_first: bool) -> Spec:
    places = zip(axis.get("labels") or axis["middles"], axis["means"], axis["ses"], axis["fits"], strict=True)
    rows = [
        {
            "x": x,
            "mean": mean,
            "low": max(mean - 2 * se, domain[0]),
            "high": min(mean + 2 * se, domain[1]),
            "fits": fits,
        }
        for x, mean, se, fits in places
        if mean is not None
    ]
    x = _along(axis, "x")
    y = {
        "type": "quantitative",
        "title": drawn["measure"] if is_first else None,
        "scale": {"domain": domain, "zero": False},
    }
    hints = [{"field": "mean", "title": drawn["measure"], "format": ".3~g"}, {"field": "fits"}]
    is_list = "labels" in axis
    spans = (
        [{"x": label} for label in axis["span"]] if is_list else [{"x": a, "x2": b} for a, b in pairwise(axis["span"])]
    )
    ends = {} if is_list else {"x2": {"field": "x2"}}
    layers = [
        *[_layer({"type": "rect", "color": ORANGE, "opacity": 0.2}, spans, x=x, **ends)] * bool(spans),
        _layer(
            {"type": "rule", "color": INK, "strokeDash": [4, 3]}, [{"mean": drawn["sound"]}], y=y | {"field": "mean"}
        ),
        _layer({"type": "rule", "color": VERMILION}, [{"x": axis["worst"]}], x=x),
        _layer({"type": "rule", "color": BLUE}, rows, x=x, y=y | {"field": "low"}, y2={"field": "high"}),
        _layer({"type": "circle", "opacity": 1}, rows, x=x, y=y | {"field": "mean"}, tooltip=hints),
    ]
    return {"width": PANEL_WIDTH, "height": PANEL_HEIGHT, "layer": layers}


def _tiles(drawn: Mapping[str, Any]) -> Spec:
    across, up = drawn["axes"][:2]

    def places(axis: Mapping[str, Any], name: str) -> list[Row]:
        if "labels" in axis:
            return [{name: label} for label in axis["labels"]]
        return [{name: start, f"{name}2": end} for start, end in pairwise(axis["edges"])]

    means = [mean for column in drawn["tiles"] for mean in column]
    corners = product(places(across, "x"), places(up, "y"))
    rows = [x | y | {"mean": mean} for (x, y), mean in zip(corners, means, strict=True) if mean is not None]
    furthest = max([drawn["sound"], *(row["mean"] for row in rows)], key=lambda mean: drawn["sign"] * mean)
    scale = {"domain": [drawn["sound"], furthest], "range": ["#f7f4ee", VERMILION], "clamp": True, "interpolate": "lab"}
    legend = {"orient": "bottom", "gradientLength": TILES_SIZE}
    colour = {"field": "mean", "type": "quantitative", "title": drawn["measure"], "scale": scale, "legend": legend}
    at = {"x": _along(across, "x"), "y": _along(up, "y")}
    ends = {f"{name}2": {"field": f"{name}2"} for name, axis in (("x", across), ("y", up)) if "edges" in axis}
    hints = [{"field": "mean", "title": drawn["measure"], "format": ".3~g"}]
    cross = {"type": "point", "shape": "cross", "size": 130, "fill": INK, "stroke": "white", "opacity": 1}
    layers = [
        _layer({"type": "rect"}, rows, **at, **ends, color=colour, tooltip=hints),
        _layer(cross, [{"x": across["worst"], "y": up["worst"]}], **at),
    ]
    return {"width": TILES_SIZE, "height": TILES_SIZE, "layer": layers}
