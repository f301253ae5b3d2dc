"""The page about estimates from a user's own table."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from causalarena_dashboards import estimates as shown
from causalarena_dashboards.columns import Column
from causalarena_dashboards.estimate_charts import forest
from causalarena_dashboards.figure import Figure, Spec
from causalarena_dashboards.page import render


class Assumption(NamedTuple):
    name: str
    verdict: str
    summary: str


@dataclass
class Panel:
    title: str
    caption: str
    spec: Spec
    estimators: list[str] = field(default_factory=list, compare=False)


def page(estimates: pd.DataFrame, ratios: dict[str, str], diagnostics: pd.DataFrame, **context: Any) -> str:
    """`ratios` names, for estimands on a log scale, the ratio that is drawn in their place."""
    drawn = estimates[estimates.estimate.notna() & ~estimates.estimand.isin(ratios)]
    forests = [forest(rows, name, name in ratios.values()) for name, rows in drawn.groupby("estimand", sort=False)]
    figures = [
        *(Column(name, list(diagnostics[name])) for name in ("estimator", "diagnostic")),
        Column("value", [f"{value:.4g}" for value in diagnostics.value], list(diagnostics.value)),
    ]
    return render(
        "estimates.html", estimates=shown.columns(estimates), forests=forests, diagnostics=figures, svg=_svg, **context
    )


def _svg(spec: Spec) -> Markup:
    return Markup(Figure(spec).svg())  # Vega escapes the text that it draws
