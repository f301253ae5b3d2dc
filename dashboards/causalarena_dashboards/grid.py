"""Where an estimand's cells go on a page, and how to name a set of them in a few words."""

from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from causalarena_dashboards import summary

MOST_CLAUSES, MOST_LEFT = 3, 3
MOST_LEVELS, MOST_NAMES = 12, 200
"""A parameter with more numbers, or more names, than these gets no condition for each."""
ABSENT = "-"


class Grid:
    def __init__(self, cells: pd.DataFrame) -> None:
        """`cells` has a row for each cell, with `scenario` and its parameters. Arrays keep the order of its rows."""
        varied = [c for c in cells if c.partition(".")[0] == "scenario" and cells[c].nunique() > 1]
        if varied and cells.duplicated(varied).any():  # some differ only in that a parameter is missing
            varied = [c for c in cells if c.partition(".")[0] == "scenario" and cells[c].nunique(dropna=False) > 1]
        self.levels: dict[str, list[str]] = {}
        codes = {}
        for column in sorted(varied, key=lambda column: (column != "scenario", cells[column].nunique())):
            name = column.removeprefix("scenario.")
            codes[name], levels = pd.factorize(cells[column], sort=column != "scenario", use_na_sentinel=False)
            self.levels[name] = [ABSENT if pd.isna(level) else summary.setting(level) for level in levels.tolist()]
        self._ordered = {c.removeprefix("scenario.") for c in varied if cells[c].dtype.kind in "if"}
        self._cells, self._codes, self.size = cells, codes, len(cells)

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """Each cell's value of each numeric parameter that has several finite values in one scenario."""
        ordered = [f"scenario.{name}" for name in self.levels if name in self._ordered]
        values = self._cells[ordered].astype(float).replace([np.inf, -np.inf], np.nan)
        counts = values.groupby(self._cells.scenario).nunique().max()
        return {c.removeprefix("scenario."): values[c].to_numpy() for c in ordered if counts[c] > 1}

    @cached_property
    def linked(self) -> dict[str, list[str]]:
        """For each of `numbers`, the parameters that change only with it."""
        found = {name: summary.linked(self._cells, f"scenario.{name}") for name in self.numbers}
        return {name: [column.removeprefix("scenario.") for column in columns] for name, columns in found.items()}

    @cached_property
    def settings(self) -> pd.DataFrame:
        """Each cell's value of the i-th parameter as `number<i>`, and in words as `setting<i>`."""
        columns: dict[str, np.ndarray | list[str]] = {}
        for i, name in enumerate(self.levels):
            columns[f"number{i}"] = self.numbers.get(name, np.full(self.size, np.nan))
            columns[f"setting{i}"] = self._words[name]
        return pd.DataFrame(columns, self._cells.index)

    def combinations(self, names: list[str]) -> list[list[str]]:
        """Return, in order, each combination of these parameters that some cell has, in the words of `settings`."""
        firsts = np.unique(self._combined(tuple(names)), return_index=True)[1]
        return [[self._words[name][cell] for name in names] for cell in firsts]

    @cached_property
    def _words(self) -> dict[str, list[str]]:
        def words(name: str, level: str) -> str:
            return "" if level == ABSENT else level if name == "scenario" else f"{name} = {level}"

        return {name: [words(name, self.levels[name][i]) for i in codes] for name, codes in self._codes.items()}

    @cached_property
    def positions(self) -> np.ndarray:
        """Each cell's position in nested loops, of which the parameter with the fewest values is the outermost."""
        return self._combined(tuple(self.levels))

    @cached_property
    def steps(self) -> pd.DataFrame:
        """Each parameter's value at each position, scaled from 0 to 1, for the step lines below a nested-loop plot."""
        lines = [
            pd.DataFrame({"position": self.positions, "parameter": i, "step": self._codes[name] / (len(levels) - 1)})
            for i, (name, levels) in enumerate(self.levels.items())
        ]
        return pd.concat(lines or [pd.DataFrame()], ignore_index=True)

    @cached_property
    def axes(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The parameters across and down a heat map: the most compact split, with the longer side down."""
        names = tuple(self.levels)
        some = (across for size in range(4 if len(names) <= 10 else 3) for across in combinations(names, size))
        splits = [(across, tuple(name for name in names if name not in across)) for across in some]
        return min(splits, key=lambda split: 1.2 * self._combined(split[0]).max() + self._combined(split[1]).max())

    def along(self, names: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
        """Return each cell's place on an axis of these parameters, and the places' labels."""
        places = self._combined(names)
        firsts = np.unique(places, return_index=True)[1]
        return places, [", ".join(self._values(names, cell)) for cell in firsts]

    def describe(self, chosen: np.ndarray, among: np.ndarray) -> list[str]:
        """Name settings that hold for many of the chosen cells and few others, and name or count those that remain.

        Each clause counts only the cells that no earlier one has, so the counts add up to the number chosen.
        """
        total, rest = int(chosen.sum()), among.copy()
        if total == 2 and (condition := self.condition_for(chosen, among)):
            return [condition]
        if total <= 2:
            return [", ".join(self._settings(cell)) for cell in np.flatnonzero(chosen).tolist()]
        clauses: list[str] = []
        while (chosen & rest).any() and len(clauses) < MOST_CLAUSES:
            gain, words, within = self._best_rule(np.where(chosen, 1.0, -3.0) * rest)
            if gain < min(max(total / 10, 3), total - 1) or not words:
                break
            hits, size = (within & rest & chosen).sum(), (within & rest).sum()
            count = (
                f"{hits:,} of {size:,}" if hits < size else f"all {size:,}" if size > 2 else "both" if size > 1 else "1"
            )
            clauses.append(
                f"{count}{' others' * bool(size > 1 and (within & among & ~rest).any())} with {', '.join(words)}"
            )
            rest &= ~within
        left = np.flatnonzero(chosen & rest).tolist()
        if len(left) <= MOST_LEFT:
            return clauses + [f"1 with {', '.join(self._settings(cell))}" for cell in left]
        return clauses + [f"{len(left):,} more"] * bool(clauses)

    def condition_for(self, chosen: np.ndarray, among: np.ndarray | bool = True) -> str | None:
        """Return a setting that holds in the chosen cells and no others, if there is one."""
        conditions = zip(*self._conditions, strict=True)
        return next((words for words, mask in conditions if words and (mask * among == chosen).all()), None)

    def _best_rule(self, weights: np.ndarray) -> tuple[float, list[str], np.ndarray]:
        """Find up to three conditions whose cells have the greatest total weight, with a cost for each condition."""
        words, masks = self._conditions
        cost = (np.arange(len(words)) > 0) * max(0.3, weights.clip(0).sum() / 20)
        gains = (masks * weights) @ masks.T - cost[:, None] - cost
        first, second = np.unravel_index(gains.argmax(), gains.shape)
        third = (masks @ (weights * masks[first] * masks[second]) - cost).argmax()
        rule = sorted({int(first), int(second), int(third)})
        within = masks[rule].prod(axis=0) > 0
        return weights[within].sum(), [words[i] for i in rule if i], within

    @cached_property
    def _conditions(self) -> tuple[list[str], np.ndarray]:
        """Every condition, in words and as a mask of cells. The first is empty, and holds for all."""
        conditions = {"": np.ones(self.size, dtype=bool)}
        for name, levels in self.levels.items():
            codes = self._codes[name]
            if len(levels) <= (MOST_LEVELS if name in self._ordered else MOST_NAMES):
                conditions |= {f"{name}={level}": codes == i for i, level in enumerate(levels)}
            known = len(levels) - (levels[-1] == ABSENT)
            for i in range(1, known - 1, 1 + known // MOST_LEVELS) if name in self._ordered else ():
                conditions[f"{name}≤{levels[i]}"] = codes <= i
                conditions[f"{name}≥{levels[i]}"] = (i <= codes) & (codes < known)
        return list(conditions), np.array(list(conditions.values()), dtype=float)

    def _settings(self, cell: int) -> list[str]:
        values = self._values(tuple(self.levels), cell)
        return [f"{name}={value}" for name, value in zip(self.levels, values, strict=True) if value != ABSENT]

    def _combined(self, names: tuple[str, ...]) -> np.ndarray:
        places = np.zeros(self.size, dtype=int)
        for name in names:
            places = np.unique(places * len(self.levels[name]) + self._codes[name], return_inverse=True)[1]
        return places

    def _values(self, names: tuple[str, ...], cell: int) -> list[str]:
        return [self.levels[name][self._codes[name][cell]] for name in names]
