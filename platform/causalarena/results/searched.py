"""What a search's folder holds besides the fits that confirm: the fits that led there, and what was found."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from causalarena.errors import InputError
from causalarena.records import Design, Search, Variant
from causalarena.results.store import Store, each_once, positioned

if TYPE_CHECKING:
    from causalarena_dashboards.figure import Figure
    from causalarena_dashboards.search import Summary

TRIED = "search.parquet"
"""It lists the cell, method and replicate of each fit that the folder's last search asked for."""
FOUND = ["confirmed", "text", "entry", "map"]
UNFINISHED = "The search is unfinished; run it again to finish it."


def search_of(design: Design) -> Search:
    if design.search is None:
        raise InputError("these results are not those of a search")
    return design.search


def ranked_by(design: Design, scores: pd.DataFrame) -> str | None:
    """Return the measure that a search's gaps are in, unless no estimator has it."""
    by = search_of(design).by
    return by if by and scores[by].notna().any() else None


def save_tried(store: Store, fits: pd.DataFrame) -> None:
    store.write(TRIED, fits.to_parquet(index=False))


def every_fit(store: Store, design: Design) -> tuple[Design, pd.DataFrame]:
    """Return a design with every cell that the search tried, and the rows. The parts' metadata describe those cells."""
    rows = store.read_rows().merge(pd.read_parquet(store.fetch_one(TRIED)))
    described: dict[str, dict] = {}
    for name in store.parts():
        metadata = pq.read_schema(store.folder / name).metadata or {}
        described |= json.loads(metadata.get(b"causalarena", "{}")).get("variants", {})
    cells = TypeAdapter(list[Variant]).validate_python([described[key] for key in rows.cell.unique()])
    design = replace(design, cells=sorted(cells, key=lambda cell: (cell.label, cell.key)), search=None)
    return design, each_once(positioned(rows, design))


def worst_rows(board: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Return the board's row for each finding, with the finding's columns at the end."""
    found = pd.DataFrame(list(map(vars, search_of(design).findings)), columns=["cell", "method", "estimand", *FOUND])
    return found.astype({"cell": int, "method": int}).merge(board)[[*board, *FOUND]]


def summary(worst: pd.DataFrame, design: Design) -> "Summary":
    """`worst` is `worst_rows` with names in place of positions."""
    from causalarena_dashboards.search import Summary

    search = search_of(design)
    return Summary(design.name, search.measure, search.by, design.replicates, design.level, worst)


def page(found: "Summary", design: Design, caveats: list[str], state: str) -> str:
    from causalarena_dashboards.search import page

    facts = {
        "fits": f"{search_of(design).fits:,} to search, and {design.fits:,} to confirm",
        "seed": str(design.seed),
        "code fingerprints": ", ".join(dict.fromkeys(f"{each.name} {each.code}" for each in design.variants)),
        "report made with": f"causalarena {version('causalarena')}",
    }
    return page(found, caveats, facts, state)


def figure(found: "Summary", options: Mapping[str, str]) -> "Figure":
    from causalarena_dashboards.search import figure

    if options:
        raise InputError(f"the chart map has no options, but was given {', '.join(options)}")
    if len(found.rows) > 1:
        raise InputError("a map shows one estimator and estimand; choose with --where, or in Python with .where()")
    if not (found.rows and found.rows[0]["map"].get("axes")):
        raise InputError("the search has no map for this estimator and estimand")
    return figure(found.rows[0])
