"""Choosing cells from an entry that has ranges: evenly for `cells: N`, or a few that stand for it in a search."""

import logging
import math
from dataclasses import replace
from itertools import islice

import numpy as np

from causalarena.base import Plugin
from causalarena.sweep.entries import Grid, Rejected
from causalarena.sweep.ranges import STEPS, even_points

TRIES = 16
"""A scenario may reject all but one in this many points."""
FEWEST_TRIES = 512

logger = logging.getLogger(__name__)


def spread(grid: Grid, cells: int) -> Grid:
    """Return the entry with this many cells, shared equally among the combinations of its lists.

    The cells for a smaller number are among those for a larger one, so raising it runs only the new fits.
    """
    counts = grid.counts
    if (combinations := math.prod(counts)) > cells:
        raise grid.fault((), f"its lists have {combinations:,} combinations, so `cells` must be at least that")
    examples(grid)
    points = even_points(max(TRIES * cells, FEWEST_TRIES), 1 + len(grid.ranges))
    combination = (points[:, 0] * combinations).astype(int)
    order = np.argsort(combination, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(combination[order], combination[order])
    order = order[np.argsort(turn, kind="stable")]
    places = np.unravel_index(combination[order], counts) if counts else ()
    listed = [(place + 0.5) / count for place, count in zip(places, counts, strict=True)]
    positions = np.column_stack([*listed, points[order, 1:]])

    seen: set[tuple] = set()
    rejected: list[Rejected] = []

    def built(position: np.ndarray) -> Plugin | None:
        for steps in (STEPS, STEPS**3):  # More digits tell two close points apart.
            if (point := grid.point(position.tolist(), steps)) not in seen:
                seen.add(point)
                try:
                    return grid.build(point)
                except Rejected as error:
                    rejected.append(error)
                    break
            if all(each.whole and each.high - each.low <= STEPS for each in grid.ranges.values()):
                break
        return None

    chosen = list(islice((plugin for plugin in map(built, positions) if plugin is not None), cells))
    if not chosen:
        raise rejected[0]
    name = grid.plugin.name
    if rejected:
        logger.warning(
            f"{name} rejected {len(rejected):,} points in its ranges, which are left out: {rejected[0].cause}"
        )
    if len(chosen) < cells:
        logger.warning(f"The ranges of {name} gave only {len(chosen):,} different cells of the {cells:,} asked for.")
    return replace(grid, chosen=chosen)


def examples(grid: Grid) -> Grid:
    """Return the entry with cells that between them have every listed value, which checks each of those.

    A scenario may reject some combinations of values. A value that it always rejects by name is a mistake.
    """
    counts, lists = grid.counts, grid.lists
    positions = even_points(FEWEST_TRIES, max(1, len(counts) + len(grid.ranges)))
    chosen: list[Plugin] = []
    errors: list[Rejected] = []
    listed: list[tuple[int | None, int]] = [(i, place) for i, count in enumerate(counts) for place in range(count)]
    for axis, place in listed or [(None, 0)]:
        tried, errors = positions.copy(), []
        if axis is not None:
            tried[:, axis] = (place + 0.5) / counts[axis]
        for position in tried:
            try:
                chosen.append(grid.build(grid.point(position.tolist())))
                break
            except Rejected as error:
                errors.append(error)
        else:
            if axis is not None and (named := [error for error in errors if error.parameter in lists[axis]]):
                raise named[0]
    if not chosen:
        raise errors[0]
    return replace(grid, chosen=chosen)
