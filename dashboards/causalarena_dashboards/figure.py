"""A chart is a Vega-Lite specification. A browser draws it in the report, and vl-convert everywhere else."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalarena_dashboards.summary import Row, records

Spec = dict[str, Any]
FORMATS = (".svg", ".pdf", ".png")
# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, PINK, SKY, VERMILION = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
INK, GREY, FAINT = "#1c2430", "#78828f", "#e6e9ed"
_TEXT = {"labelColor": INK, "titleColor": INK, "labelFontSize": 11, "titleFontSize": 11, "labelLimit": 0}
THEME = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "view": {"stroke": None},
    "title": {"anchor": "start", "color": INK, "fontSize": 14, "subtitleColor": GREY, "offset": 12},
    "axis": _TEXT | {"titleFontWeight": "normal", "gridColor": FAINT, "domainColor": GREY, "tickColor": GREY},
    "axisY": {"maxExtent": 10_000},  # or its title would lie across long labels
    "axisQuantitative": {"tickCount": 5, "labelSeparation": 4},
    "legend": _TEXT | {"titleFontWeight": "normal", "orient": "top", "columnPadding": 20},
    "header": _TEXT | {"title": None, "labelFontWeight": "bold", "labelFontSize": 12, "labelPadding": 4},
    "range": {"category": [BLUE, ORANGE, GREEN, PINK, INK, SKY, VERMILION]},
    "mark": {"color": BLUE, "aria": False},
    "text": {"color": INK},
}


@dataclass(frozen=True, repr=False)
class Figure:
    """A chart from `Results.figure`. It shows itself in a notebook, and saves as SVG, PDF or PNG.

    Args:
        spec: A Vega-Lite specification with its data. Change it as you like, or give it to Altair's `Chart.from_dict`.

    Example:
        >>> import causalarena, pandas as pd
        >>> fits = pd.DataFrame({"replicate": [0, 1, 2], "estimate": [0.5, 1.0, 2.0]})
        >>> figure = causalarena.load(fits, truth=1).figure("box")
        >>> figure.spec["title"] = "Errors of my estimator"
        >>> "Errors of my estimator" in figure.svg()
        True
    """

    spec: Spec

    def __repr__(self) -> str:
        return "<Figure: save it as SVG, PDF or PNG>"

    def svg(self) -> str:
        """Return the figure as SVG text.

        Example:
            >>> Figure({"data": {"values": [{}]}, "mark": "point"}).svg()[:4]
            '<svg'
        """
        import vl_convert

        return vl_convert.vegalite_to_svg(for_vega({"config": THEME} | self.spec), allowed_base_urls=[])

    _repr_svg_ = svg

    def save(self, file: str | Path) -> Path:
        """Write the figure to a file, and return its path.

        Args:
            file: A name that ends in .svg, .pdf or .png, which gives the format.

        Example:
            >>> Figure({"data": {"values": [{}]}, "mark": "point"}).save("point.pdf").name
            'point.pdf'
        """
        import vl_convert

        file = Path(os.path.expanduser(file))
        match file.suffix.lower():
            case ".svg":
                content = self.svg().encode()
            case ".pdf":
                content = vl_convert.svg_to_pdf(self.svg())
            case ".png":
                content = vl_convert.svg_to_png(self.svg(), scale=2)
            case _:
                raise ValueError(f"a figure's file ends in one of {', '.join(FORMATS)}, unlike {file}")
        file.write_bytes(content)
        return file


def for_vega(content: Any) -> Any:
    """Put an invisible character into the text "__proto__". Vega would use it as a key, and corrupt its own objects."""
    text = json.dumps(content)
    return json.loads(text.replace("__proto__", r"__proto\u2060__")) if "__proto__" in text else content


def values(table: pd.DataFrame) -> list[Row]:
    """Turn a table into a chart's data, in which infinite values are absent."""
    return records(table.replace([np.inf, -np.inf], np.nan))


@cache
def script() -> str:
    """Return Vega for a browser. Bundling it takes over a second, so it is kept in the user's cache."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    kept = caches / "causalarena" / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError):
        return kept.read_text(encoding="utf-8")
    import vl_convert

    bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        unfinished = kept.with_suffix(f".{os.getpid()}")
        unfinished.write_text(bundle, encoding="utf-8")
        unfinished.replace(kept)
    return bundle
