"""Charts of one cell and estimand. Their data are added later, so one specification serves every cell."""

from causalarena_dashboards.charts import parts
from causalarena_dashboards.charts.parts import SUMMARY, Chart, calculated, category, layer, number
from causalarena_dashboards.figure import BLUE, GREY, INK, ORANGE, SKY, VERMILION, Spec
from causalarena_dashboards.findings import Findings

BY_PLACE = {"field": "place", "op": "min"}
RANKED = calculated(ranked="datum.rank + '\N{EN SPACE}' + datum.label + datum.apart")
ROWS = category("ranked", sort=BY_PLACE, axis={"ticks": False, "domain": False, "grid": True, "labelPadding": 8})
POINT = {"filled": True, "opacity": 1, "size": 70}
AMONG = ["all", "valid"]


def _valid(among: str) -> list[tuple[str, str]]:
    return [("is_valid", "no estimator is valid in this cell; choose among all")] * (among == "valid")


def _having(findings: Findings, measure: str, among: str) -> list[tuple[str, str]]:
    shown = "gap" if measure == SUMMARY else measure
    lacked = "a score" if measure == SUMMARY else f"a finite value of {findings.title(measure)}"
    return [
        *_valid(among),
        (findings.field(shown), f"no {'valid ' * (among == 'valid')}estimator has {lacked} in this cell"),
    ]


def _plural(findings: Findings, quantity: str) -> str:
    return "estimates" if quantity == "error" else f"{findings.title(quantity)}s"


@Chart(
    "forest",
    "Measures with Monte Carlo intervals",
    "Bars are 95% Monte Carlo intervals. "
    "The gap is how far the score is behind the best among those ranked together, paired by replicate.",
    ("entries",),
    lambda findings: {"measure": [SUMMARY, *parts.measure_option(findings)["measure"]], "among": AMONG},
    scope="comparison",
    requires=_having,
)
def forest(findings: Findings, measure: str, among: str) -> Spec:
    board = findings.board
    main = ["bias", "coverage", "simultaneous_coverage"]
    main += ["power"] * bool((board.tests > board.intervals).any())
    main += ["size_adjusted_power"] * ("bias" not in findings.measures)
    measures = [*(name for name in main if name in findings.measures), "gap"]
    panels = []
    for i, shown in enumerate(measures if measure == SUMMARY else [measure]):
        rows, marks = ROWS | ({"axis": ROWS["axis"] | {"labels": False}} if i else {}), parts.standing_marks(findings)
        x = number(shown, findings.title(shown), scale={"zero": False, "padding": 8, "nice": False})
        limits = {"x": {"field": "low", "type": "quantitative"}, "x2": {"field": "high"}, "color": marks["color"]}
        layers = [
            *parts.guide("x", findings.style(shown).guide),
            layer("rule", {"strokeWidth": 2}, parts.monte_carlo_limits(findings, shown), y=rows, **limits),
            layer("point", POINT | {"invalid": "filter"}, x=x, y=rows, tooltip=parts.tooltip(findings, shown), **marks),
            layer("point", {"opacity": 0, "x": 0}, y=rows),  # keeps a row for an estimator without this measure
        ]
        layers += [_if_absent(shown), *_type_i_error(findings.level) * (shown == "power")]
        width = min(240, 720 // len(measures)) if measure == SUMMARY else 600
        panels.append({"width": width, "height": {"step": 24}, "layer": layers})
    return parts.elastic({"data": {"name": "entries"}, "transform": _among(among) + RANKED, "hconcat": panels})


def _if_absent(measure: str) -> Spec:
    """Say so in a panel that has no point."""
    count = f"{measure}_count"  # Vega-Lite merges the panels' aggregates, so each needs its own name.
    counted: list[Spec] = [
        {"aggregate": [{"op": "valid", "field": measure, "as": count}]},
        {"filter": f"!datum.{count}"},
    ]
    return layer("text", {"text": "no value in this cell", "color": GREY}, counted)


def _type_i_error(level: float) -> list[Spec]:
    """In a cell whose null is true, say so above the panel and mark the size that a test should have."""
    (line,) = parts.guide("x", 1 - level)
    once = [{"filter": "datum.under_null"}, *line["transform"], {"filter": "datum.rows > 0"}]
    line |= {
        "transform": once + calculated(size=str(1 - level)),
        "encoding": {"x": {"field": "size", "type": "quantitative"}},
    }
    words = {"text": "the null is true: type-I error", "align": "left", "x": 0, "y": -11}
    return [line, layer("text", words, once)]


@Chart(
    "zip",
    "Zip plot",
    "Intervals are stacked by how nearly they miss, so a sound estimator's misses begin at the dashed line. "
    "The band is the Monte Carlo interval of the coverage in the heading. "
    "Many intervals are thinned evenly, and unbounded or wild limits are cut short.",
    ("entries", "zips"),
    lambda _: {"zoom": ["all", "top"], "scales": ["shared", "free"]},
    lambda findings: findings.entries.has_interval.any(),
    "one interval from each fit",
    scope="comparison",
    leading_only=True,
    requires=lambda *_, **__: [("has_interval", "no estimator gives one interval for each fit in this cell")],
)
def zip_(findings: Findings, zoom: str, scales: str) -> Spec:
    bottom, kinds = 0 if zoom == "all" else 0.75, ["covers", "misses"]
    y = number("centile", "centile of |z|", axis={"format": ".0%"}, scale={"domain": [bottom, 1], "nice": False})
    x = number("low", "interval less the truth", axis={"format": "~g"})
    colour = category("kind", scale={"domain": kinds, "range": [SKY, VERMILION]})
    thickness = {"expr": f"clamp({160 / (1 - bottom)} / datum.shown, 0.9, 4)"}
    intervals: list[Spec] = [
        {"joinaggregate": [{"op": "count", "as": "shown"}], "groupby": ["entry"]},
        {"filter": f"datum.centile >= {bottom}"},
    ]
    intervals += calculated(kind=f"{kinds}[datum.low <= 0 && datum.high >= 0 ? 0 : 1]")
    named = _with_entry("label", "apart", "rank", "place", "coverage", "coverage_mcse", "whole_intervals") + RANKED
    named += calculated(ranked="datum.ranked + ': ' + format(datum.coverage, '.1%')")
    once: list[Spec] = [
        {"window": [{"op": "row_number", "as": "row"}], "groupby": ["entry"]},
        {"filter": "datum.row == 1"},
    ]
    limits = [*once, *parts.monte_carlo_limits(findings, "coverage")]
    edges = {"y": {"field": "low", "type": "quantitative"}, "y2": {"field": "high"}}
    band = layer("rect", {"color": INK, "opacity": 0.15, "clip": True}, limits, **edges)
    count = findings.entries.query("has_interval > 0").groupby("comparison").size().max()
    columns = parts.panel_columns(int(count), 5 if findings.entries.label.str.len().max() < 16 else 4)
    width = min(280, 940 // columns)
    return parts.elastic({"data": {"name": "zips"}}) | {
        "transform": named,
        "facet": category("ranked", sort=BY_PLACE, header=parts.heading("datum.value", width, 11)),
        "columns": columns,
        "spacing": 14,
        "resolve": {"scale": {"x": "shared" if scales == "shared" else "independent"}},
        "spec": {
            "width": width,
            "height": 160,
            "layer": [
                layer("rule", {"strokeWidth": thickness}, intervals, x=x, x2={"field": "high"}, y=y, color=colour),
                band,
                *parts.guide("x", 0),
                *parts.guide("y", findings.level if findings.level > bottom else None),
            ],
        },
    }


@Chart(
    "box",
    "Errors",
    "Boxes span the quartiles of all fits, and whiskers the middle 95%. Errors for several units count as their mean.",
    ("entries", "boxes"),
    lambda _: {"among": AMONG},
    lambda findings: "bias" in findings.measures,
    "estimates",
    scope="comparison",
    requires=lambda _, among: [
        *_valid(among),
        ("has_error", f"no {'valid ' * (among == 'valid')}estimator gives estimates in this cell"),
    ],
)
def box(findings: Findings, among: str) -> Spec:
    def span(kind: str, style: Spec, start: str, end: str) -> Spec:
        x = number(f"error_{start}", "estimate less the truth", scale={"zero": False})
        return layer(kind, style, y=ROWS, x=x, x2={"field": f"error_{end}"}, color=parts.standing_colour(findings))

    median = {"field": "error_median", "type": "quantitative"}
    return parts.elastic({"data": {"name": "boxes"}}) | {
        "transform": _with_entry("label", "apart", "rank", "place", "standing") + _among(among) + RANKED,
        "width": 640,
        "height": {"step": 26},
        "layer": [
            *parts.guide("x", 0),
            span("rule", {"strokeWidth": 1.5}, "low", "high"),
            span("bar", {"size": 15, "fillOpacity": 0.6}, "q1", "q3"),
            layer("tick", {"color": INK, "opacity": 1, "size": 21, "thickness": 1.5}, y=ROWS, x=median),
        ],
    }


@Chart(
    "ridge",
    "Distributions",
    "Densities of the first replicates, without wild values, scaled to one height. A constant has none.",
    ("entries", "sample"),
    lambda findings: {"of": _quantities(findings)},
    scope="comparison",
    leading_only=True,
    requires=lambda findings, of: [
        (f"has_{of}", f"no estimator gives {_plural(findings, of)} in this cell"),
        (
            f"varies_{of}",
            f"each estimator's {_plural(findings, of)} are constant in this cell, so they have no density",
        ),
    ],
)
def ridge(findings: Findings, of: str) -> Spec:
    ranges = [{"op": op, "field": of, "as": op} for op in ("min", "q1", "q3", "max")]
    usual = f"datum.q3 > datum.q1 ? abs(datum.{of} - datum.q1) <= 8 * (datum.q3 - datum.q1) : datum.max > datum.min"
    header = {"labelAngle": 0, "labelAlign": "left", "labelFontWeight": "normal", "labelFontSize": 11}
    x = number("value", "estimate less the truth" if of == "error" else findings.title(of), scale={"zero": False})
    return parts.elastic({"data": {"name": "sample"}}) | {
        "transform": [
            {"filter": f"isValid(datum.{of})"},
            {"joinaggregate": ranges, "groupby": ["entry"]},
            {"filter": usual},
            {"density": of, "groupby": ["entry"], "steps": 80, "resolve": "independent"},
            {"joinaggregate": [{"op": "max", "field": "density", "as": "peak"}], "groupby": ["entry"]},
            *calculated(height="datum.density / datum.peak"),
            *_with_entry("label", "apart", "rank", "place", "standing"),
            *RANKED,
        ],
        "facet": {"row": category("ranked", sort=BY_PLACE, header=header)},
        "spacing": 3,
        "spec": {
            "width": 640,
            "height": 32,
            "layer": [
                layer("area", x=x, y=number("height", axis=None, stack=None), color=parts.standing_colour(findings)),
                *parts.guide("x", 0 if of == "error" else None),
            ],
        },
    }


@Chart(
    "wins",
    "Wins by replicate",
    "The share of replicates in which the row scores better than the column. * marks that it also beats it in "
    "the ranking, which goes by validity and by the size of the differences. Unlike answers are not compared.",
    ("entries", "pair_results"),
    applies=lambda findings: findings.pairs.win_share.notna().any(),
    needs="several estimators, ranked on a measure that each fit has",
    scope="comparison",
    leading_only=True,
    requires=lambda _: [
        ("has_wins", "no two estimators in this cell are ranked together on a score that each fit has")
    ],
)
def wins(findings: Findings) -> Spec:
    scale = {"domain": [0, 0.5, 1], "range": [ORANGE, "#f4f4f4", BLUE], "interpolate": "lab"}
    colour = number("win_share", "replicates won", scale=scale, legend={"format": ".0%", "orient": "right"})
    hints = [category("label", "estimator"), category("outcome", "outcome"), category("rival", "rival")]
    hints += [number("gap", "paired gap", format=".3~g"), number("gap_mcse", "MC SE", format=".2~g")]
    rival = {"data": {"name": "entries"}, "key": "label", "fields": ["place"]}
    transform = [
        {"filter": "isValid(datum.win_share)"},
        *_with_entry("label", "place"),
        {"lookup": "rival", "from": rival, "as": ["rival_place"]},
        *calculated(text="format(datum.win_share, '.0%') + (datum.outcome == 'wins' ? '*' : '')"),
    ]
    rows, columns = category("label", sort=BY_PLACE), category("rival", sort=BY_PLACE | {"field": "rival_place"})
    chart = parts.matrix(rows, columns, "win_share", colour, category("text"), hints)
    return {"data": {"name": "pair_results"}, "transform": transform} | chart


@Chart(
    "scatter",
    "Paired scatter",
    "Each point is one of the first replicates. The Bland-Altman view adds the mean difference and 95% limits.",
    ("entries", "sample"),
    lambda findings: {"of": _quantities(findings), "view": ["scatter", "bland-altman"]},
    parts.has_rivals,
    "several estimators",
    scope="comparison",
    leading_only=True,
    of_a_pair=True,
    requires=lambda findings, of, view: [
        (f"has_{of}", f"fewer than two estimators give {_plural(findings, of)} in this cell")
    ],
)
def scatter(findings: Findings, of: str, view: str) -> Spec:
    """The parameters `estimator` and `rival` are labels."""

    def axis(column: str, title: str) -> Spec:
        return {
            "field": column,
            "type": "quantitative",
            "scale": {"zero": False},
            "axis": {"title": {"expr": parts.wrapped(title, "min(66, line_letters - 12)")}},
        }

    transform = [
        *_with_entry("label"),
        {"filter": f"isValid(datum.{of})"},
        *calculated(
            own=f"datum.label == estimator ? datum.{of} : null", other=f"datum.label == rival ? datum.{of} : null"
        ),
        {"aggregate": [{"op": "max", "field": c, "as": c} for c in ("own", "other")], "groupby": ["replicate"]},
        {"filter": "isValid(datum.own) && isValid(datum.other)"},
        *calculated(mean="(datum.own + datum.other) / 2", difference="datum.own - datum.other"),
    ]
    quantity, dots = findings.title(of), {"filled": True, "size": 22, "opacity": 0.5}
    if view == "scatter":
        where = {"x": axis("other", f"rival + ': {quantity}'"), "y": axis("own", f"estimator + ': {quantity}'")}
        lines = [parts.diagonal("other", "own")]
    else:
        where = {"x": axis("mean", f"'mean {quantity}'"), "y": axis("difference", "estimator + ' less ' + rival")}
        agreement: list[Spec] = [
            {"aggregate": [{"op": op, "field": "difference", "as": op} for op in ("mean", "stdev")]}
        ]
        agreement += calculated(low="datum.mean - 1.96 * datum.stdev", high="datum.mean + 1.96 * datum.stdev")
        agreement += [{"fold": ["low", "mean", "high"]}]
        limits = layer("rule", {"color": GREY}, agreement, y={"field": "value", "type": "quantitative"})
        lines = [*parts.guide("y", 0), limits]
    points = layer("point", dots, tooltip=[number("replicate", "replicate")], **where)
    square = {"width": 420, "height": 420, "layer": [points, *lines]}
    return parts.elastic({"data": {"name": "sample"}, "transform": transform} | square)


def _quantities(findings: Findings) -> list[str]:
    present = {"error": "bias" in findings.measures, "se": "model_se" in findings.measures}
    present["p_value"] = findings.fits.p_value.notna().any()
    return [quantity for quantity, is_there in present.items() if is_there] or ["error"]


def _among(estimators: str) -> list[Spec]:
    """An invalid estimator can stretch an axis until the others look alike."""
    return [] if estimators == "all" else [{"filter": {"field": "standing", "oneOf": ["first", "valid"]}}]


def _with_entry(*columns: str) -> list[Spec]:
    return [{"lookup": "entry", "from": {"data": {"name": "entries"}, "key": "entry", "fields": list(columns)}}]
