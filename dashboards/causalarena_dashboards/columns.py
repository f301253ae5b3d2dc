"""Tables as columns of text, which the terminal, Markdown, LaTeX and HTML lay out."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from causalarena_dashboards import summary
from causalarena_dashboards.summary import Row

VERBS = {("tie", False): "ties", ("wins", False): "beats", ("wins", True): "sounder than"}


class Column(NamedTuple):
    heading: str
    texts: list[str]
    values: Sequence[float | None] | None = None
    """The numbers that the column sorts by, unless it is text."""
    group: str = ""
    """A heading that it shares with its neighbours."""
    links: Sequence[int] = ()
    """On a page, the comparison to whose charts each text leads."""

    @property
    def left(self) -> bool:
        return self.values is None


def cells(columns: list[Column]) -> list[list[str]]:
    """Return the header, and then each row."""
    headings = [f"{column.group}: {column.heading}" if column.group else column.heading for column in columns]
    rows = [headings, *zip(*(column.texts for column in columns), strict=True)]
    return [[summary.printable(cell) for cell in row] for row in rows]


def of_any(table: pd.DataFrame) -> list[Column]:
    """Show every column, with each `<name>_mcse` in brackets after its number."""
    rows, names = summary.records(table), [c for c in table if c.removesuffix("_mcse") not in table.columns.drop(c)]
    return [measure(rows, name) if table[name].dtype.kind == "f" else setting(rows, name) for name in names]


def of_board(board: pd.DataFrame, own: Sequence[str] = ()) -> list[Column]:
    """`own` names the user's measures, which are shown beside the main ones."""
    rows, comparison = summary.records(board), summary.comparison_columns(board)
    shown = summary.shown_measures(rows, own)
    remarks = [summary.remarks(row) + [summary.TYPE_I] * summary.is_type_i(row, shown) for row in rows]
    return [
        *(setting(rows, name) for name in comparison),
        setting(rows, "label", "estimator"),
        rank(rows, comparison, "rank"),
        *ranked_by(rows),
        *(measure(rows, name, mcse=name not in summary.WITHOUT_ERRORS) for name in (*shown, "gap")),
        Column("remarks", [", ".join(said) for said in remarks]),
    ]


def of_overall(overall: pd.DataFrame) -> list[Column]:
    rows = summary.records(overall)
    place, label, *shares_and_scores = of_one_estimand(rows)
    return [setting(rows, "estimand"), place, label, *ranked_by(rows), setting(rows, "cells"), *shares_and_scores]


def of_one_estimand(rows: list[Row]) -> list[Column]:
    """Show ranks across cells without the estimand, the measure and the number of cells, which a heading gives."""
    valid = _share(rows, "valid_share", "valid in")
    texts = ["no intervals" if summary.untested(row) else text for row, text in zip(rows, valid.texts, strict=True)]
    headings = {"relative_score": "score / best", "gap": "gap to best"}
    scores = [name for name in headings if any(row[name] is not None for row in rows)] or ["relative_score"]
    return [
        rank(rows, ["estimand"], "#"),
        setting(rows, "label", "estimator"),
        valid._replace(texts=texts),
        _share(rows, "first_share", "first in"),
        *(measure(rows, name)._replace(heading=headings[name]) for name in scores),
    ]


def ranked_by(rows: list[Row]) -> list[Column]:
    """Name each row's measure, if some are ranked apart."""
    names = [row["ranked_by"] if "rival" in row or summary.answered(row) else None for row in rows]
    kinds = {summary.kind(row) for row, name in zip(rows, names, strict=True) if name}
    return [Column("ranked by", [summary.in_words(name or "") for name in names])] * (len(kinds) > 1)


def of_pairs(pairs: pd.DataFrame) -> list[Column]:
    """Show each pair once, with the better one first."""
    pairs = pairs[(pairs.outcome == "wins") | ((pairs.outcome == "tie") & (pairs.gap.fillna(0) <= 0))]
    pairs = pairs[(pairs.outcome == "wins") | (pairs.gap < 0) | (pairs.label < pairs.rival)]
    rows, p = summary.records(pairs), pairs.p_value.tolist()
    return [
        *(setting(rows, name) for name in summary.comparison_columns(pairs) if pairs[name].nunique(dropna=False) > 1),
        setting(rows, "label", "estimator"),
        Column("", [VERBS[row["outcome"], row["by_validity"]] for row in rows]),
        setting(rows, "rival"),
        *ranked_by(rows),
        measure(rows, "gap"),
        Column("p", [f"{value:.3f}" if value >= 0.001 else "<0.001" for value in p], p),
        _share(rows, "win_share", "better in"),
    ]


def setting(rows: list[Row], name: str, heading: str | None = None) -> Column:
    values = [row[name] for row in rows]
    numeric = {type(value) for value in values} <= {int, float, type(None)}
    texts = [summary.setting(value) for value in values]
    return Column(heading or name.removeprefix("scenario."), texts, values if numeric else None)


def measure(rows: list[Row], name: str, mcse: bool = True, decimals: int = 3) -> Column:
    pairs = [(row[name], row.get(f"{name}_mcse") if mcse else None) for row in rows]
    return Column(name, summary.numbers(pairs, decimals), [row[name] for row in rows])


def rank(rows: list[Row], within: list[str], heading: str) -> Column:
    marks = summary.rank_marks(rows, within)
    if any(mark.endswith("=") for mark in marks):
        marks = [mark if mark.endswith("=") else f"{mark} " for mark in marks]
    return Column(heading, marks, [row["rank"] for row in rows])


def _share(rows: list[Row], name: str, heading: str) -> Column:
    """Write percentages, of which only exact ones read 0% and 100%."""
    shares = [row[name] for row in rows]
    texts = ["-" if s is None else f"{s if s in (0, 1) else min(max(s, 0.01), 0.99):.0%}" for s in shares]
    return Column(heading, texts, shares)
