"""Choosing where to spend a budget of fits. This file knows positions and numbers, and nothing of plugins.

A position has a share from 0 to 1 on each axis. The first axis chooses a scenario's entry, and the others are that
entry's lists and ranges. A search spreads points evenly, samples ever closer to a forest's worst predictions, races a
few finalists, and then varies each of the winner's parameters alone, which shows how far the trouble reaches.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from causalarena.sweep.ranges import even_points
from causalarena.sweep.spread import FEWEST_TRIES, TRIES

SPREAD, FOCUS, RACE, VARY = 0.35, 0.40, 0.15, 0.10
"""The stages' shares of the budget."""
USUAL_BUDGET = 20_000
"""A larger budget goes into more fits at each point, so that the number of cells stays small."""
ROUNDS, FEWEST_IN_ROUND = 8, 100
OVERSHOOT = 0.04
"""Estimators often break at the end of a range, so the even points reach this far past it, and are put back on it."""
TREES, FINALISTS, NEIGHBOURS, STEPS_ALONG = 24, 16, 30, 24
POOL = 5
"""A round of focusing keeps one in this many proposals."""
NEAR_END = 0.15
PRIOR_FITS = 50
"""In the race, the forest's prediction counts as this many fits."""
FEWEST_ANSWERED = 0.25
"""A point comes last if a smaller share of its fits has a value, since it could hardly be confirmed."""

Predict = Callable[[np.ndarray], np.ndarray]


class Visit(NamedTuple):
    position: np.ndarray
    fits: int


@dataclass
class Target:
    """One estimator's trouble with one estimand."""

    badness: Callable[[np.ndarray, bool], np.ndarray]
    """Turns rows of mean values into numbers, which are 0 for no trouble. With the flag it may approximate."""
    values: np.ndarray | None = None
    """A row for each fit so far, which is NaN if the fit has no value."""
    worst: np.ndarray | None = None

    def add(self, values: np.ndarray) -> None:
        self.values = values if self.values is None else np.vstack([self.values, values])

    @property
    def has_values(self) -> bool:
        return self.values is not None and not np.isnan(self.values[:, 0]).all()

    def counted(self) -> np.ndarray:
        """Return the values with 0 for NaN, and a last column that says which fits have them."""
        assert self.values is not None
        return np.column_stack([np.nan_to_num(self.values), ~np.isnan(self.values[:, 0])])

    def score(self, means: np.ndarray, rough: bool) -> np.ndarray:
        """Return the badness of means of `counted`."""
        answered = means[:, -1]
        badness = self.badness(means[:, :-1] / np.maximum(answered, FEWEST_ANSWERED)[:, None], rough)
        return np.where(answered >= FEWEST_ANSWERED, badness, (answered - 1) * 1e300)


class Strategy:
    """Yields rounds of visits. Before the next round, each target must be given the values of the fits, in order."""

    def __init__(
        self,
        levels: Sequence[Sequence[int]],
        targets: Sequence[Target],
        budget: int,
        seed: int,
        accepts: Callable[[np.ndarray], bool],
    ) -> None:
        """`levels` has each entry's axes: the length of a list, or 0 for a range."""
        self._targets, self._budget, self._seed, self._accepts = targets, budget, seed, accepts
        self._scale = 1 + budget // USUAL_BUDGET
        self._rng, width = np.random.default_rng(seed), max(map(len, levels))
        # An axis that an entry lacks is a list of one value.
        self._levels = np.array([[len(levels), *axes, *[1] * (width - len(axes))] for axes in levels])
        self.positions = np.zeros((0, 1 + width))
        """The position of each fit so far."""
        self.even_fits = 0
        """How many of the first fits are spread evenly."""

    def __iter__(self) -> Iterator[list[Visit]]:
        for asked in self._stages():
            if visits := [visit for visit in asked if visit.fits]:
                positions, fits = zip(*visits, strict=True)
                self.positions = np.vstack([self.positions, np.repeat(positions, fits, axis=0)])
                yield visits

    def _stages(self) -> Iterator[Iterable[Visit]]:
        yield self._spread(int(SPREAD * self._budget))
        self.even_fits = len(self.positions)
        if not (targets := [target for target in self._targets if target.has_values]):
            return
        budget = self._budget / len(targets)
        rounds = int(np.clip(FOCUS * budget / FEWEST_IN_ROUND, 1, ROUNDS))
        for progress in np.linspace(0, 1, rounds):
            yield chain.from_iterable(self._focus(each, int(FOCUS * budget / rounds), progress) for each in targets)
        races = [self._race(target, int(RACE * budget)) for target in targets]
        while heats := [heat for race in races if (heat := next(race, None))]:
            yield chain.from_iterable(heats)
        yield chain.from_iterable(self._vary(target.worst, int(VARY * budget)) for target in targets)

    def _levels_at(self, positions: np.ndarray) -> np.ndarray:
        entries = len(self._levels)
        return self._levels[np.clip(positions[..., 0] * entries, 0, entries - 1).astype(int)]

    def _snapped(self, positions: np.ndarray) -> np.ndarray:
        """Move positions inside the ranges, and to the middle of each list's value."""
        positions, levels = positions.clip(0, 1), self._levels_at(positions)
        middles = (np.minimum(np.floor(positions * levels), levels - 1) + 0.5) / np.maximum(levels, 1)
        return np.where(levels > 0, middles, positions)

    def _first_accepted(self, positions: np.ndarray, fits: int, each: int) -> Iterator[Visit]:
        return (Visit(position, each) for position in islice(filter(self._accepts, positions), fits // each))

    def _spread(self, fits: int) -> Iterator[Visit]:
        each = 2 * self._scale
        even = even_points(max(TRIES * fits // each, FEWEST_TRIES), self.positions.shape[1], self._seed)
        stretched = np.where(self._levels_at(even) > 0, even, even * (1 + 2 * OVERSHOOT) - OVERSHOOT)
        return self._first_accepted(self._snapped(stretched), fits, each)

    def _model(self, target: Target, progress: float) -> tuple[Predict, np.ndarray]:
        """Fit a forest to the means at each position. Return it, and those positions from the worst down."""
        from sklearn.ensemble import ExtraTreesRegressor

        visited, which, fits = np.unique(self.positions, axis=0, return_inverse=True, return_counts=True)
        counted = target.counted()
        means = np.column_stack([np.bincount(which, column) for column in counted.T]) / fits[:, None]
        scale = np.where(counted.std(axis=0) > 0, counted.std(axis=0), 1)
        # Small leaves find a pocket, and larger ones its centre.
        leaf = min((16 + 24 * progress) * self._scale / fits.sum(), 0.1)
        forest = ExtraTreesRegressor(TREES, min_weight_fraction_leaf=leaf, random_state=self._rng.integers(2**31))
        forest.fit(visited, means / scale, sample_weight=fits)

        def predict(positions: np.ndarray) -> np.ndarray:
            return forest.predict(positions) * scale

        answered = visited[means[:, -1] > 0]
        return predict, _worst_first(answered, target, predict)

    def _focus(self, target: Target, fits: int, progress: float) -> Iterator[Visit]:
        """Propose points near the worst so far, and keep those with the worst predictions."""
        predict, visited = self._model(target, progress)
        parents, each = (
            visited[: max(4, int(len(visited) * 0.1 * 0.3**progress))],
            round(2 + 2 * progress) * self._scale,
        )
        rng, count, width = self._rng, POOL * (1 + fits // each), visited.shape[1]
        start, one, other = parents[rng.integers(len(parents), size=(3, count))]
        # The difference between two parents runs along a ridge, in whatever direction that lies.
        along = rng.uniform(0.2, 0.8, (count, 1)) * (one - other)
        around = np.exp(rng.uniform(np.log(0.02), np.log(0.2), (count, 1))) * rng.normal(size=(count, width))
        moved = start + np.where(rng.random((count, 1)) < 0.3, along, around)
        moved = np.where(rng.random((count, width)) < 0.5 / width, rng.random((count, width)), moved)
        return self._first_accepted(_worst_first(self._snapped(moved), target, predict), fits, each)

    def _finalists(self, visited: np.ndarray) -> np.ndarray:
        """Return the centres of distinct groups among the worst points, and those centres moved onto nearby ends.

        An average of many points is steadier than the worst of them, but it never reaches the end of a range.
        """
        top = visited[: max(FINALISTS, len(visited) // 10)]
        spread, left = top.std(axis=0), top
        proposed: list[np.ndarray] = []
        while len(left) and len(proposed) < FINALISTS:
            point, is_list = left[0], self._levels_at(left[0]) > 0
            entry = top[top[:, 0] == point[0]]
            nearest = np.argsort((((entry - point) / (spread + 0.02)) ** 2).sum(axis=1), kind="stable")
            group = entry[nearest[:NEIGHBOURS]] if proposed else entry[: 1 + len(entry) // 3]
            centre = np.where(is_list, point, group.mean(axis=0))
            at_ends = np.where(~is_list & (np.abs(centre - 0.5) > 0.5 - NEAR_END), centre.round(), centre)
            proposed += [centre, at_ends if (at_ends != centre).any() else point]
            # An axis along which the worst points lie anywhere does not tell groups apart.
            apart = (np.abs(left - point) > spread + 0.05) & (spread < 0.2)
            left = left[apart.any(axis=1) | (left[:, 0] != point[0])]
        distinct = map(np.array, dict.fromkeys(map(tuple, [*proposed, *top])))
        return np.array(list(islice(filter(self._accepts, distinct), FINALISTS)))

    def _race(self, target: Target, fits: int) -> Iterator[list[Visit]]:
        """Fit every finalist and drop the better half, until one is left. In the end, only the measure counts."""
        predict, visited = self._model(target, progress=1)
        alive = self._finalists(visited)
        for _ in range(heats := int(np.ceil(np.log2(len(alive))))):
            yield [Visit(position, fits // heats // len(alive)) for position in alive]
            there = np.array([(self.positions == position).all(axis=1) for position in alive])
            sums = there @ target.counted() + PRIOR_FITS * predict(alive)
            scores = target.score(sums / (there.sum(axis=1, keepdims=True) + PRIOR_FITS), rough=False)
            alive = alive[np.argsort(-scores, kind="stable")[: (len(alive) + 1) // 2]]
        target.worst = alive[0]

    def _vary(self, worst: np.ndarray | None, fits: int) -> Iterator[Visit]:
        assert worst is not None
        levels = self._levels_at(worst)
        axes = 1 + np.flatnonzero(levels[1:] != 1)
        for axis in axes:
            steps = levels[axis] or min(STEPS_ALONG, fits // len(axes))
            positions = np.tile(worst, (steps, 1))
            positions[:, axis] = (np.arange(steps) + 0.5) / steps if levels[axis] else np.linspace(0, 1, steps)
            yield from (Visit(position, fits // len(axes) // steps) for position in filter(self._accepts, positions))


def _worst_first(positions: np.ndarray, target: Target, predict: Predict) -> np.ndarray:
    return positions[np.argsort(-target.score(predict(positions), rough=True), kind="stable")]
