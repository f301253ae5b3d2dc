"""Plain text that reads well at 80 columns."""

import textwrap
from itertools import groupby

import pandas as pd

from causalarena_dashboards.summary import (
    Row,
    measure_column,
    numbers,
    parameters,
    printable,
    records,
    remarks,
    setting,
    shown_measures,
)

AGREEMENT = 3
"""A published value agrees with ours within this many combined standard errors."""
HEADINGS = {"interval_score": "score"}


def leaderboard(board: pd.DataFrame, title: str, width: int) -> str:
    if board.empty:
        return f"{title}\nNo fit is stored yet."
    varied, fixed = parameters(board)
    ranked_by = " or ".join(board.ranked_by.unique()).replace("_", " ")
    lines = _wrap(f"{title}. Ranked by validity and {ranked_by}; Monte Carlo SEs are in brackets.", width)
    if fixed:
        lines += _wrap(f"Throughout: {_settings({c: board[c].dropna().tolist()[0] for c in fixed}, fixed)}", width)

    z_scores = []
    for heading, contest in groupby(records(board), lambda row: _heading(row, varied)):
        rows = list(contest)
        lines += ["", *_wrap(heading, width), *_standings(rows, width)]
        if compared := [entry for row in rows for entry in _published(row)]:
            heads = ["", "estimator", "measure", "ours", "published", "z", ""]
            lines += ["", *_align([heads, *(cells for cells, _ in compared)], left={1, 2})]
            z_scores += [z for _, z in compared if z is not None]
    if z_scores:
        agree = sum(abs(z) <= AGREEMENT for z in z_scores)
        verdict = f"{agree} of {len(z_scores)} published values are within {AGREEMENT} combined SEs of ours"
        lines += [
            "",
            *_wrap(
                f"{verdict} ({agree / len(z_scores):.1%}). z is ours less theirs in those SEs, and * marks the rest.",
                width,
            ),
        ]
    return "\n".join(lines)


def catalogue(plugins: pd.DataFrame, width: int) -> str:
    margin = plugins.name.str.len().max() + 4
    lines = []
    for kind, entries in plugins.groupby("kind", sort=False):
        lines += ["", f"{kind}s"]
        for entry in entries.itertuples():
            details = [f"{key}: {getattr(entry, key)}" for key in ("estimands", "parameters") if getattr(entry, key)]
            text = [line for part in (entry.summary, *details) for line in _wrap(part, width - margin)] or [""]
            lines += [f"  {entry.name}".ljust(margin) + text[0], *(" " * margin + line for line in text[1:])]
    return "\n".join(lines[1:])


def _heading(row: Row, varied: list[str]) -> str:
    settings = _settings(row, varied)
    return f"{row['estimand']} in {row['scenario']}" + (f": {settings}" if settings else "")


def _settings(row: Row, columns: list[str]) -> str:
    return ", ".join(f"{c.removeprefix('scenario.')}={setting(row[c])}" for c in columns if row[c] is not None)


def _standings(rows: list[Row], width: int) -> list[str]:
    columns = {"#": [setting(row["rank"]) or "-" for row in rows], "estimator": [row["label"] for row in rows]}
    columns |= {measure: measure_column(rows, measure) for measure in shown_measures(rows)}
    spare = [measure for measure in ("width", "rmse") if measure in columns and measure != rows[0]["ranked_by"]]
    while True:
        table = [[HEADINGS.get(name, name) for name in columns], *map(list, zip(*columns.values(), strict=True))]
        header, *lines = _align(table, left={1})
        if len(header) <= width or not spare:
            return [header, *(part for pair in zip(lines, rows, strict=True) for part in _with_remarks(*pair, width))]
        del columns[spare.pop()]


def _with_remarks(line: str, row: Row, width: int) -> list[str]:
    said = ", ".join(remarks(row)) + (f": {row['note'][:300]}" if row["note"] else "")
    if not row["replicates"]:
        line = line.rstrip(" -")
    if not said or len(line) + len(said) + 2 <= width:
        return [f"{line}  {printable(said)}".rstrip()]
    return [line, *(" " * 7 + part for part in _wrap(said, width - 7))]


def _published(row: Row) -> list[tuple[list[str], float | None]]:
    compared = []
    for column in row:
        if column.startswith("published.") and f"{column}_z" in row and row[column] is not None:
            measure, z = column.removeprefix("published."), row[f"{column}_z"]
            pairs = [(row.get(name), row.get(f"{name}_mcse")) for name in (measure, column)]
            gap = ["-", ""] if z is None else [f"{z:+z.1f}", "*" if abs(z) > AGREEMENT else ""]
            compared.append((["", row["label"], measure.removeprefix("diagnostic."), *numbers(pairs), *gap], z))
    return compared


def _align(table: list[list[str]], left: set[int]) -> list[str]:
    table = [[printable(cell) for cell in row] for row in table]
    widths = [max(1, *map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(cell.ljust(widths[i]) if i in left else cell.rjust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in table
    ]


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), max(width, 20), break_on_hyphens=False)
