"""Any table, or sections of text, in any of the formats that commands offer. Users' text stays text in each."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple, TextIO

import pandas as pd

from causalarena_dashboards import data, summary, terminal
from causalarena_dashboards.columns import Column, cells, of_any

LATEX_WORDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
LATEX_WORDS |= {"`": "asciigrave"}
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
SIGNS = {"≤": "le", "≥": "ge", "≠": "ne", "≈": "approx", "∞": "infty", "√": "surd", "∈": "in", "∑": "sum", "⊥": "perp"}
LATEX_MATHS = {sign: rf"\{name}" for sign, name in SIGNS.items()} | {"\N{MINUS SIGN}": "-"}
LATEX_MATHS |= dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", (rf"\{name}" for name in GREEK.split()), strict=True))
"""pdfLaTeX stops at these characters, which are common in statisticians' text."""


class Docstring(str):
    """Text in which backticks mark code. In all other text they are characters like any other."""


class Terms(NamedTuple):
    entries: Sequence[tuple[str, Sequence[str]]]
    """Each term, with the paragraphs that explain it."""
    heading: str = ""
    folded: bool = False
    """Whether a page shows them only on request."""


Sections = dict[str, list[str | Terms]]
"""Under each heading, its paragraphs and lists of terms."""


def marked_up(text: str, escape: Callable[[str], str], code: Callable[[str], str]) -> str:
    """Write one line, with `code` applied to a docstring's code and `escape` to all else."""
    line = " ".join(summary.printable(text).split())
    parts = re.split(r"`+([^`]+)`+", line) if isinstance(text, Docstring) else [line]
    return "".join((code if i % 2 else escape)(part) for i, part in enumerate(parts))


def markdown(columns: list[Column]) -> str:
    header, *body = [list(map(_markdown_text, row)) for row in cells(columns)]
    rule = [":--" if column.left else "--:" for column in columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def markdown_sections(title: str, sections: Sections) -> str:
    def written(text: str) -> str:
        line = marked_up(text, _markdown_text, "`{}`".format)
        return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[#+=-]))", r"\1\\", line)  # or it would begin a heading or a list

    blocks = [f"## {title}"]
    for heading, parts in sections.items():
        blocks.append(f"### {heading}")
        for part in parts:
            if isinstance(part, str):
                blocks.append(written(part))
                continue
            items = [
                f"- **{written(term)}**{':' * any(texts)} {' '.join(map(written, texts))}".rstrip()
                for term, texts in part.entries
            ]
            blocks += [f"{part.heading}:"] * bool(part.heading) + ["\n".join(items)]
    return "\n\n".join(blocks)


def _markdown_text(text: str) -> str:
    """An underscore within a word marks nothing, so it needs no backslash."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def latex(columns: list[Column]) -> str:
    """The table needs the LaTeX package booktabs."""
    rows = cells([column._replace(group="") for column in columns])
    alignment = "".join("l" if column.left else "r" for column in columns)
    header, *body = [" & ".join(map(_latex_text, row)) + r" \\" for row in rows]
    rules = [r"\toprule", *_latex_groups(columns), header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *rules, r"\end{tabular}"])


def _latex_groups(columns: list[Column]) -> list[str]:
    """Return a row of the headings that span several columns, and the rules under them."""
    spans, rules, start = [], [], 1
    for group, members in groupby(column.group for column in columns):
        count = len(list(members))
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{_latex_text(summary.printable(group))}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + count - 1}}}"] * bool(group)
        start += count
    return [" & ".join(spans) + r" \\", " ".join(rules)] if rules else []


def latex_sections(title: str, sections: Sections) -> str:
    def written(text: str) -> str:
        return marked_up(text, _latex_text, lambda code: rf"\texttt{{{_latex_text(code)}}}")

    blocks = [rf"\section{{{title}}}", r"\begin{sloppypar}"]  # Long names would otherwise run into the margin.
    for heading, parts in sections.items():
        blocks.append(rf"\subsection{{{heading}}}")
        for part in parts:
            if isinstance(part, str):
                blocks.append(written(part))
                continue
            items = [
                rf"\item \textbf{{{written(term)}}}{':' * any(texts)} {' '.join(map(written, texts))}".rstrip()
                for term, texts in part.entries
            ]
            lines = [rf"\noindent {part.heading}:"] * bool(part.heading) + [
                r"\begin{itemize}",
                *items,
                r"\end{itemize}",
            ]
            blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, r"\end{sloppypar}"])


def _latex_text(text: str) -> str:
    def escape(match: re.Match) -> str:
        character = match[0]
        if character in LATEX_WORDS:
            return rf"\text{LATEX_WORDS[character]}{{}}"
        if character in LATEX_MATHS:
            return rf"\ensuremath{{{LATEX_MATHS[character]}}}"
        # A row that starts with [ or * would be read as an argument of the line break before it. -- would be a dash.
        return "-{}" if character == "-" else f"{{{character}}}" if character in "[*" else f"\\{character}"

    return re.sub(rf"[\\~^<>|`&%$#_{{}}\[*{''.join(LATEX_MATHS)}]|-(?=-)", escape, text)


FOR_PROGRAMS = {"csv": data.write_csv, "json": data.write_json}
FOR_READERS = {"table": terminal.table, "markdown": markdown, "latex": latex}
FOR_PAPERS = {"markdown": markdown_sections, "latex": latex_sections}


def write(
    table: pd.DataFrame, format: str, stream: TextIO, shown: Callable[[pd.DataFrame], list[Column]] = of_any
) -> None:
    """Programs get every column at full precision, and readers those that `shown` makes."""
    if format in FOR_PROGRAMS:
        FOR_PROGRAMS[format](table, stream)
    else:
        print(FOR_READERS[format](shown(table)), file=stream)
