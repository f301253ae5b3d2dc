"""Plain text about plugins: the catalogue, and the results of checks."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

import pandas as pd

from causalarena_dashboards.summary import printable

MARKS = {"passed": "ok", "failed": "FAILED", "skipped": "skipped"}
INDENT = 11


def catalogue(plugins: pd.DataFrame, width: int) -> str:
    margin = plugins.name.str.len().max() + 4
    lines = []
    for kind, entries in plugins.groupby("kind", sort=False):
        lines += ["", f"{kind}s"]
        for entry in entries.itertuples():
            details = [f"{key}: {getattr(entry, key)}" for key in ("estimands", "parameters") if getattr(entry, key)]
            lines += _beside(f"  {entry.name}", margin, [entry.summary, *details], width)
    return "\n".join(lines[1:])


def check_lines(results: Iterable[tuple[str, str, str, str, str]], width: int) -> Iterator[str]:
    """Each result is a kind, a plugin, a check, a status and a message. Its lines follow as soon as it arrives."""
    counts: Counter[str] = Counter()
    heading = None
    for kind, plugin, check, status, message in results:
        if heading != (kind, plugin):
            yield from [""] * bool(heading) + [printable(f"{kind} {plugin}")]
            heading = (kind, plugin)
        counts[status] += 1
        said, *traceback = message.split("\n")
        yield from _beside(f"  {MARKS[status]}", INDENT, [f"{check}: {said}" if said else check], width)
        yield from (" " * INDENT + printable(line) for line in traceback)
    yield "\n" + ", ".join(f"{counts[status]} {status}" for status in MARKS)


def _beside(head: str, margin: int, paragraphs: Iterable[str], width: int) -> list[str]:
    room = max(width - margin, 20)
    wrapped = (textwrap.wrap(printable(p), room, break_on_hyphens=False, break_long_words=False) for p in paragraphs)
    first, *rest = [line for lines in wrapped for line in lines] or [""]
    return [(printable(head).ljust(margin) + first).rstrip(), *(" " * margin + line for line in rest)]
