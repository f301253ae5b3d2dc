"""The leaderboard as a table to paste into a paper or a page."""

import re

import pandas as pd

from causalarena_dashboards.summary import (
    measure_column,
    parameters,
    printable,
    records,
    remarks,
    setting,
    shown_measures,
)

LATEX_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}


def markdown(board: pd.DataFrame) -> str:
    rows, alignment = _table(board)
    header, *body = [[re.sub(r"([\\`*\[\]<>|&~$]|\b_|_\b)", r"\\\1", cell) for cell in row] for row in rows]
    rule = [":--" if side == "l" else "--:" for side in alignment]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def latex(board: pd.DataFrame) -> str:
    """Needs the package booktabs."""
    rows, alignment = _table(board)
    header, *body = [" & ".join(map(_latex_text, row)) + r" \\" for row in rows]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            header,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def _latex_text(text: str) -> str:
    def escape(match: re.Match) -> str:
        character = match[0]
        if character in LATEX_WORDS:
            return rf"\text{LATEX_WORDS[character]}{{}}"
        # A row that starts with one of these would be read as an argument of the line break before it.
        return f"{{{character}}}" if character in "[*" else f"\\{character}"

    return re.sub(r"[\\~^<>|&%$#_{}\[*]", escape, text)


def _table(board: pd.DataFrame) -> tuple[list[list[str]], str]:
    names = ["scenario", *parameters(board)[0], "estimand", "label"]
    rows = records(board)
    measures = shown_measures(rows)
    header = [name.removeprefix("scenario.") for name in names[:-1]] + ["estimator", "rank", *measures, "remarks"]
    columns = [[setting(row[name]) for row in rows] for name in (*names, "rank")]
    columns += [*(measure_column(rows, measure) for measure in measures), [", ".join(remarks(row)) for row in rows]]
    table = [[printable(cell) for cell in row] for row in (header, *zip(*columns, strict=True))]
    return table, "l" * len(names) + "r" * (1 + len(measures)) + "l"
