"""The cells at the positions of a search, and their parameters as a reader sees them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalarena.records import Variant
from causalarena.sweep.entries import UNSET, Grid, Point, Rejected
from causalarena.sweep.grid import Cell, Expansion, label_of
from causalarena.sweep.learners import in_brief
from causalarena.sweep.parameters import plain
from causalarena.sweep.ranges import Range


class Place(NamedTuple):
    variant: Variant
    cell: Cell


@dataclass(frozen=True)
class Axis:
    """A range, or else a list with the names of its values. Linked parameters are one list."""

    name: str
    range: Range | None = None
    labels: Sequence[str] = ()


class Space:
    """Builds each cell once, and remembers the points that a scenario has rejected or failed on."""

    def __init__(self, grids: list[Grid], expansion: Expansion) -> None:
        self.grids, self._expansion = grids, expansion
        self.axes = [_axes(grid) for grid in grids]
        self._places: dict[tuple[int, Point], Place | None] = {}
        self._rejected: dict[str, list[tuple[int, Point, str]]] = defaultdict(list)
        self._unsimulated: dict[tuple[int, str], str] = {}

    def at(self, entry: int, shares: np.ndarray) -> Place | None:
        """Return the cell at these shares of an entry's axes, unless the scenario rejects it."""
        grid = self.grids[entry]
        if (entry, point := grid.point(shares.tolist())) not in self._places:
            try:
                self._places[entry, point] = Place(*self._expansion.cell(grid, grid.build(point)))
            except Rejected as error:
                self._places[entry, point] = None
                self._rejected[grid.plugin.name].append((entry, point, error.cause))
        return self._places[entry, point]

    def apart(self) -> "Space":
        """Return the same space, in which no point has been tried."""
        return Space(self.grids, self._expansion)

    def note_failures(self, rows: pd.DataFrame) -> None:
        """Remember the replicates for which the scenario gave no data."""
        lost = rows[(rows.status == "scenario_error") | ((rows.status == "not_applicable") & rows.data_hash.isna())]
        for cell, replicate, message in lost[["cell", "replicate", "message"]].itertuples(index=False):
            self._unsimulated[replicate, cell] = " ".join(message[:200].split())

    def notes(self) -> Iterator[str]:
        for name, rejected in self._rejected.items():
            tried = sum(self.grids[entry].plugin.name == name for entry, _ in self._places)
            entry, point, cause = rejected[0]
            example = label_of(name, values := plain(self.grids[entry].values(point)), values)
            yield (
                f"The scenario {name} rejected {len(rejected):,} of the {tried:,} points tried, which count against no "
                f"estimator. The first was {example}: {cause}"
            )
        variants, failed = {p.cell.key: p.variant for p in self._places.values() if p}, defaultdict(list)
        for (_, key), message in sorted(self._unsimulated.items()):
            failed[variants[key].name].append((variants[key].label, message))
        for name, some in failed.items():
            yield (
                f"The scenario {name} gave no data for {len(some):,} replicates in {len(dict(some)):,} cells, which "
                f"count against no estimator. The first was {': '.join(some[0])}"
            )


def _axes(grid: Grid) -> list[Axis]:
    def label(values: Sequence[object]) -> str:
        text = ", ".join("the default" if value is UNSET else in_brief(plain(value)) for value in values)
        return f"({text})" if len(values) > 1 else text

    lists = [
        Axis(label(names), None, list(map(label, zip(*(grid.axes[name] for name in names), strict=True))))
        for names in grid.lists
    ]
    return [*lists, *(Axis(name, each) for name, each in grid.ranges.items())]
