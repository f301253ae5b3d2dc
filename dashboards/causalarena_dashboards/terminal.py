"""Plain text that reads well at 80 columns."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from causalarena_dashboards import summary
from causalarena_dashboards.columns import Column, cells, of_one_estimand
from causalarena_dashboards.summary import Row, printable

HEADINGS = {"interval_score": "score", "simultaneous_coverage": "simultaneous", "size_adjusted_power": "size-adjusted"}
NARROWEST_LABEL = 16
MOST_ROWS, SCREENFUL, MOST_RANKS = 500, 36, 15
"""A board of more rows than the first is cut to about a screenful of lines, and each of its tables to the best few."""
MARKS = {"under-covers": "<", "over-covers": ">", "": " "}


def leaderboard(
    board: pd.DataFrame,
    overall: pd.DataFrame,
    name: str,
    level: float,
    width: int,
    own: Sequence[str] = (),
    on_validity: bool = True,
    whole: bool = False,
) -> str:
    """`own` names the user's measures to show. `on_validity` is whether under-coverage counts in the ranks.

    A long board is cut short unless it is wanted `whole`.
    """
    if board.empty:
        return f"{name}: no fit is stored yet."
    varied, is_cut = summary.parameters(board)[0], len(board) > MOST_ROWS and not whole
    by_heading = groupby(
        summary.records(board.head(MOST_ROWS) if is_cut else board), lambda row: summary.heading(row, varied)
    )
    comparisons = [(heading, summary.ranked_apart(list(rows))) for heading, rows in by_heading]
    leading = [groups[0][0] for _, groups in comparisons]
    usual = Counter(row["ranked_by"] for row in [*filter(_has_score, leading)] or leading).most_common(1)[0][0]
    legend = ["Monte Carlo SEs are in brackets."]
    if board.dropna(subset="rank").duplicated([*summary.comparison_columns(board), "rank"]).any():
        legend.append("Estimators that cannot be told apart share a rank (=).")
    if (board.over_covers | (board.verdict == "under-covers")).any():
        legend.append("< marks under-coverage and > over-coverage.")
    title = f"{name}: {summary.size(board, level)}. Ranked by {'validity and ' * on_validity}{summary.in_words(usual)}."
    lines = _wrap(" ".join([title, *legend]), width)
    if fixed := summary.throughout(board):
        lines += _wrap(f"Throughout: {fixed}", width)

    published, agreement = summary.published_measures(board.columns), summary.agreement(board)
    last = ["", *_wrap(f"{agreement} z is ours less theirs in those SEs, and * marks the rest.", width)] * bool(
        agreement
    )
    if not is_cut:
        lines += [line for each in comparisons for line in _comparison(*each, usual, own, published, width)]
        return "\n".join(lines + last + [line for block in _across_cells(overall, width) for line in block])

    blocks = _across_cells(overall, width, MOST_RANKS)
    if not blocks:  # There is only one cell, or only one estimator.
        blocks = [
            _comparison(heading, [rows[:MOST_RANKS] for rows in groups], usual, own, [], width)
            for heading, groups in comparisons[:SCREENFUL]
        ]
    lines += blocks.pop(0)
    while blocks and len(lines) + len(blocks[0]) <= SCREENFUL:
        lines += blocks.pop(0)
    more = (
        f"The leaderboard has {len(board):,} rows, so this is only a part. To see more, open the report, or give "
        "`causalarena leaderboard` the option --where NAME=VALUE, --overall, --all or --format csv."
    )
    return "\n".join([*lines, *(["", *_wrap(agreement, width)] if agreement else []), "", *_wrap(more, width)])


def _comparison(
    heading: str, groups: list[list[Row]], usual: str, own: Sequence[str], published: list[str], width: int
) -> list[str]:
    """Write the tables of one cell and estimand. `usual` is the measure that the board's title names."""
    rows, first = [row for group in groups for row in group], groups[0][0]
    if first["ranked_by"] != usual and _has_score(first):
        heading += f" (ranked by {summary.in_words(first['ranked_by'])})"
    if any(summary.is_type_i(row, summary.shown_measures(group)) for group in groups for row in group):
        heading += f" (the null is true, so {summary.TYPE_I})"
    lines = ["", *_wrap(heading, width), *_ranked_rows(groups[0], own, width)]
    for group in groups[1:]:
        lines += [f"{summary.group_heading(group)}:", *_ranked_rows(group, own, width)]
    if compared := [entry for row in rows for entry in _published(row, published)]:
        lines += ["", *_align([["", "estimator", "measure", "ours", "published", "z", ""], *compared], {1, 2}, width)]
    return lines


def table(columns: list[Column], width: int | None = None) -> str:
    return "\n".join(_align(cells(columns), {i for i, column in enumerate(columns) if column.left}, width))


def _has_score(row: Row) -> bool:
    """Where the null is true, tests are ranked on validity alone."""
    return summary.answered(row) and not (row["under_null"] and row["ranked_by"] == "power")


def _across_cells(overall: pd.DataFrame, width: int, most: int | None = None) -> list[list[str]]:
    """Return the lines of each table of ranks across cells, which has at most `most` rows."""
    blocks = []
    for estimand, every in overall.groupby("estimand", sort=False):
        groups = summary.ranked_apart(summary.records(every))
        for rows in groups if len(every) > 1 else ():
            apart = "" if rows is groups[0] else f". {summary.group_heading(rows)}:"
            if not (count := rows[0]["cells"]):
                whom = "all estimators" if len(groups) == 1 else f"all of {', '.join(row['label'] for row in rows)}"
                blocks.append(["", *_wrap(f"{estimand} has no cell that {whom} have run; choose with --where.", width)])
            elif count > 1:
                best = f", the best {most} of {len(rows):,} estimators" * (len(rows[:most]) < len(rows))
                shown = [column._replace(texts=column.texts[:most]) for column in of_one_estimand(rows)]
                heading = f"{estimand} across {count:,} cells{best}{apart}"
                blocks.append(["", *_wrap(heading, width), *table(shown, width).split("\n")])
    return blocks


def _ranked_rows(rows: list[Row], own: Sequence[str], width: int) -> list[str]:
    columns = {"#": summary.rank_marks(rows, []), "estimator": [row["label"] for row in rows]}
    measures = summary.shown_measures(rows, own) + ["gap"] * (len(rows) > 1 and _has_score(rows[0]))
    columns |= {measure: summary.measure_column(rows, measure) for measure in measures}
    marks = [MARKS[summary.coverage_remark(row)] for row in rows]
    if "coverage" in columns and set(marks) != {" "}:
        columns["coverage"] = [text + mark for text, mark in zip(columns["coverage"], marks, strict=True)]
    droppable = ["bias"] * ("simultaneous_coverage" in columns) + ["width", "rmse", "gap"]
    spare = [name for name in droppable if name in columns and name != rows[0]["ranked_by"]]
    while True:
        grid = [[HEADINGS.get(name, name) for name in columns], *map(list, zip(*columns.values(), strict=True))]
        header, *lines = _align(grid, {0, 1}, None if spare else width)
        # The gap only repeats what ranks and scores say, so it is also dropped to make room for a remark.
        if not spare or len(header) + len("  under-covers") * (spare[-1] == "gap") <= width:
            return [header, *(part for pair in zip(lines, rows, strict=True) for part in _with_remarks(*pair, width))]
        del columns[spare.pop()]


def _with_remarks(line: str, row: Row, width: int) -> list[str]:
    remarks = summary.remarks(row)
    said = ", ".join(remarks) + (f": {row['note'][:300]}" if row["note"] else "")
    line, *more = line.split("\n")
    if not row["replicates"]:
        line = line.rstrip(" -")
    if not said or len(line) + len(said) + 2 <= width:
        return [f"{line}  {printable(said)}".rstrip(), *more]
    if remarks == [summary.coverage_remark(row)] and not row["note"]:  # the mark beside its coverage says as much
        return [line, *more]
    return [line, *more, *(" " * 7 + part for part in _wrap(said, width - 7))]


def _published(row: Row, measures: list[str]) -> list[list[str]]:
    compared = []
    for measure in (measure for measure in measures if row[f"published.{measure}"] is not None):
        z = row[f"published.{measure}_z"]
        pairs = [(row.get(name), row.get(f"{name}_mcse")) for name in (measure, f"published.{measure}")]
        gap = ["-", ""] if z is None else [f"{z:+z.1f}", "*" if abs(z) > summary.AGREEMENT else ""]
        compared.append(["", row["label"], measure.removeprefix("diagnostic."), *summary.numbers(pairs), *gap])
    return compared


def _align(table: list[list[str]], left: set[int], width: int | None = None) -> list[str]:
    """Where rows would exceed `width`, the labels in their second column go on over more lines."""
    table = [[printable(cell) for cell in row] for row in table]
    widths = [max(1, *map(len, column)) for column in zip(*table, strict=True)]
    excess = 0 if width is None else sum(widths) + 2 * len(widths) - 2 - width
    if excess > 0:
        widths[1] = min(widths[1], max(widths[1] - excess, NARROWEST_LABEL))
    lines = []
    for row in table:
        more = []
        if excess > 0:
            row[1], *more = textwrap.wrap(row[1], widths[1]) or [""]
        line = "  ".join(cell.ljust(widths[i]) if i in left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        lines.append("\n".join([line.rstrip(), *(" " * (widths[0] + 2) + part for part in more)]))
    return lines


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), max(width, 20), break_on_hyphens=False)
