"""The record of a chart, and the pieces of Vega-Lite that charts share."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from causalarena_dashboards.figure import BLUE, GREY, INK, ORANGE, PINK, Spec
from causalarena_dashboards.findings import STANDINGS, Findings

WIDTH = 860
LONGEST_WORD, LINE_LETTERS = 22, 120
SUMMARY = "summary"
"""The choice of `measure` that shows the main ones side by side."""
CHARTS: dict[str, "Chart"] = {}
"""Within each scope, the report shows them in this order."""


class Unsuitable(ValueError):
    """A chart cannot be drawn with the chosen options. The message says why."""


@dataclass
class Chart:
    """As the decorator of a function that draws it, this adds a chart to the report and to `figure`."""

    name: str
    heading: str
    caption: str
    tables: tuple[str, ...] = ()
    """The attributes of the findings that it draws. Each is cut down to the chart's scope."""
    options: Callable[[Findings], Mapping[str, Sequence[str]]] = field(default=lambda _: {})
    """Gives each option's values, with the default first."""
    applies: Callable[[Findings], Any] = field(default=lambda _: True)
    needs: str = "fits"
    """What a study lacks if the chart does not apply."""
    scope: Literal["study", "estimand", "comparison"] = "estimand"
    leading_only: bool = False
    """Whether it draws no more estimators than the findings' `most_drawn`."""
    of_a_pair: bool = False
    """Whether the reader chooses an `estimator` and a `rival`."""
    measure_parameters: Callable[[Findings, str, str], dict[str, Any]] | None = None
    """If given, this turns an estimand and a measure into Vega parameters, and `draw` does not get the measure."""
    free_options: tuple[str, ...] = ()
    """The options that take other values than those on offer. `draw` checks them."""
    requires: Callable[..., list[tuple[str, str]]] = field(default=lambda findings, **options: [])
    """For a cell's chart: the columns of `entries` that an estimator needs a value in to be drawn with these options.
    Each comes with the reason to give if no estimator has it and those before it."""
    draw: Callable[..., Spec] = field(init=False)
    """Takes the findings, the estimand if that is the scope, and a value for each option."""

    def __call__(self, draw: Callable[..., Spec]) -> Callable[..., Spec]:
        self.draw, CHARTS[self.name] = draw, self
        return draw


def measure_option(findings: Findings, *first: str) -> dict[str, list[str]]:
    """Offer every measure that has a finite value, beginning with `first`."""
    entries = findings.entries
    offered = [name for name in (*findings.measures, "gap") if np.isfinite(entries[findings.field(name)]).any()]
    return {"measure": list(dict.fromkeys([*(measure for measure in first if measure in offered), *offered]))}


def has_rivals(findings: Findings) -> bool:
    return not findings.pairs.empty


def number(column: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": column, "type": "quantitative", "title": title, **more}


def category(column: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": column, "type": "nominal", "title": title, **more}


def layer(kind: str, style: Spec | None = None, transform: Sequence[Spec] = (), /, **encoding: Any) -> Spec:
    return {"mark": {"type": kind, **(style or {})}, "encoding": encoding, "transform": list(transform)}


def calculated(**expressions: str) -> list[Spec]:
    return [{"calculate": expression, "as": column} for column, expression in expressions.items()]


def literal(text: str) -> str:
    """Write text for a Vega expression. Vega would read a bare "constructor" or "if" as a name, even in quotes."""
    return f"slice({json.dumps(' ' + text)}, 1)"


def literals(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def only(column: str, texts: Sequence[str]) -> Spec:
    return {"filter": f"indexof({literals(texts)}, datum.{column}) >= 0"}


def wrapped(text: str, letters: int | str) -> str:
    """Return an expression that breaks the expression `text` into lines, after a comma or else a word.

    Labels are never cut short, since variants of an estimator differ only at their ends.
    """
    lines = "'(.{1,' + N + '}$|.{1,' + N + '}, |.{1,' + N + '}[ (]|.{' + N + '})'".replace("N", str(letters))
    return f"split(trim(replace({text}, regexp({lines}, 'gu'), '$1\\n')), '\\n')"


def title(findings: Findings, chart: str, text: str | Spec, note: str) -> Spec:
    """Title a chart. `note` is an expression for the end of its subtitle, which the parameter `subject` begins."""
    said = ""
    if findings.study.by and CHARTS[chart].scope != "study":
        said += f"; ranked by {findings.title(findings.study.by)}"
    if CHARTS[chart].leading_only and findings.entries.place.max() >= findings.most_drawn:
        said += f"; only the best {findings.most_drawn} estimators"
    return {"text": text, "subtitle": {"expr": wrapped(f"subject + {note} + {literal(said)}", "line_letters")}}


def heading(text: str, width: float, size: int) -> Spec:
    """Head each panel with the expression `text`, in lines that fit its width in a wide, bold font."""
    return {"labelExpr": wrapped(text, max(LONGEST_WORD, int(width / (0.68 * size)))), "labelFontSize": size}


def elastic(spec: Spec) -> Spec:
    """Mark a chart whose panels a narrow page may shrink, as nothing in them is placed by pixels."""
    return spec | {"usermeta": {"elastic": True}}


def guide(axis: str, value: float | None) -> list[Spec]:
    """Draw a line at the value that an ideal estimator would have."""
    once = [{"aggregate": [{"op": "count", "as": "rows"}]}]
    line = layer("rule", {"color": INK, "strokeDash": [4, 3]}, once, **{axis: {"datum": value, "type": "quantitative"}})
    return [] if value is None else [line]


def standing_colour(findings: Findings, valid: str = GREY) -> Spec:
    return _by_standing(findings, [BLUE, valid, ORANGE, PINK, INK])


def standing_marks(findings: Findings) -> Spec:
    shapes = ["diamond", "circle", "triangle-down", "triangle-up", "cross"]
    return {"color": standing_colour(findings), "shape": _by_standing(findings, shapes)}


def _by_standing(findings: Findings, looks: list[str]) -> Spec:
    shown = findings.standings
    return category("standing", scale={"domain": shown, "range": [looks[STANDINGS.index(each)] for each in shown]})


def monte_carlo_limits(findings: Findings, measure: str) -> list[Spec]:
    """Keep the entries that have the measure, and calculate its `low` and `high` limits."""
    value, mcse = f"datum.{measure}", f"datum.{measure}_mcse"
    trials = f"datum.{count}" if (count := findings.trials(measure)) else "0"
    return [{"filter": f"isValid({value})"}, *limits(value, mcse, trials)]


def limits(value: str, mcse: str, trials: str) -> list[Spec]:
    """Calculate Wilson's limits for a share, which do not vanish at 0 and 1. No `trials` give normal limits."""
    return calculated(
        pull=f"{trials} ? 3.84 / {trials} : 0",
        reach=f"sqrt(3.84 * pow({mcse}, 2) + pow(datum.pull / 2, 2))",
        low=f"({value} + datum.pull / 2 - datum.reach) / (1 + datum.pull)",
        high=f"({value} + datum.pull / 2 + datum.reach) / (1 + datum.pull)",
    )


def tooltip(findings: Findings, measure: str | None = None) -> list[Spec]:
    shown = [category("label", "estimator"), category("title", "cell"), category("rank", "rank")]
    if measure:
        shown.append(number(measure, findings.title(measure), format=".4~g"))
        shown.append(number(f"{measure}_mcse", "MC SE", format=".2~g"))
    return shown


def readable_on(column: str) -> Spec:
    """Choose a colour of text that can be read on its tile."""
    return {"condition": {"test": f"luminance(scale('color', datum.{column})) < 0.3", "value": "white"}, "value": INK}


def matrix(rows: Spec, columns: Spec, share: str, colour: Spec, text: Spec, hints: list[Spec]) -> Spec:
    """Draw a matrix with a row for each estimator and a column for each rival."""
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
    """Return the fewest columns that hold `count` panels in as few rows as `most` columns would."""
    rows = -(-count // max(most, 1))
    return -(-count // rows)


def diagonal(x: str, y: str) -> Spec:
    """Draw the line on which two columns are equal. It spans both, which gives their axes one range."""
    ends: list[Spec] = [
        {"fold": [x, y]},
        {"aggregate": [{"op": op, "field": "value", "as": op} for op in ("min", "max")]},
        {"fold": ["min", "max"]},
    ]
    along = {"field": "value", "type": "quantitative"}
    return layer("line", {"color": INK, "strokeWidth": 1, "strokeDash": [4, 3]}, ends, x=along, y=along)
