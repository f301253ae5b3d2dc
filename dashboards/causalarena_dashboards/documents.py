"""Tables to paste into a paper or a page."""

import re

from causalarena_dashboards.columns import Column, cells

LATEX_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}


def markdown(columns: list[Column]) -> str:
    rows = cells(columns)
    header, *body = [[re.sub(r"([\\`*\[\]<>|&~$]|\b_|_\b)", r"\\\1", cell) for cell in row] for row in rows]
    rule = [":--" if column.left else "--:" for column in columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def latex(columns: list[Column]) -> str:
    """Needs the package booktabs."""
    rows, alignment = cells(columns), "".join("l" if column.left else "r" for column in columns)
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
