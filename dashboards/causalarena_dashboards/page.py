"""HTML pages that hold all they need. Whatever a template is given is escaped."""

import html
import zlib
from base64 import b64encode
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from causalarena_dashboards.columns import Column
from causalarena_dashboards.formats import marked_up

PLAIN_ROWS = 500
"""The rest of a table is compressed, and needs the page's script."""
LONG_TEXT = 24
"""A column with more letters than this may wrap."""


@cache
def _environment() -> Environment:
    loader = PackageLoader("causalarena_dashboards")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals |= {"body": _body, "plain_rows": lambda: PLAIN_ROWS}
    environment.filters["prose"] = _prose
    return environment


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def deflated(content: bytes) -> str:
    """Compress and encode `content`. `inflated` in tables.js undoes it."""
    return b64encode(zlib.compress(content, 4)).decode()


def _prose(text: str) -> Markup:
    return Markup(marked_up(text, html.escape, lambda code: f"<code>{html.escape(code)}</code>"))


def _body(columns: list[Column], shown: int) -> Markup:
    """Write a table's rows. A template would take seconds over a large board."""

    def cells(column: Column, hidden: bool) -> list[str]:
        is_long = column.left and max(map(len, column.texts), default=0) > LONG_TEXT
        kind = "more" if hidden else '"text long"' if is_long else "text" if column.left else ""
        texts = list(map(html.escape, column.texts))
        if column.links:
            links = zip(column.links, texts, strict=True)
            texts = [f'<a href="#within" data-cell={cell}>{text}</a>' for cell, text in links]
        return [f"<td{kind and ' class='}{kind}>{text}" for text in texts]

    by_column = (cells(column, i >= shown) for i, column in enumerate(columns))
    rows = ["<tr>" + "".join(row) for row in zip(*by_column, strict=True)]
    plain, rest = "".join(rows[:PLAIN_ROWS]), "".join(rows[PLAIN_ROWS:]).encode(errors="replace")
    return Markup(f'<tbody data-rest="{deflated(rest) if rest else ""}">{plain}</tbody>')
