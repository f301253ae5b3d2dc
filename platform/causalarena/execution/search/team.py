"""The search for the estimators that are fitted at the same points: one alone, or all of them if rivals count."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalarena.execution.repeats import FIT
from causalarena.execution.search.fitting import Request
from causalarena.execution.search.losses import Failures, Loss, PerFit
from causalarena.execution.search.region import Evidence, Region
from causalarena.execution.search.space import Place, Space
from causalarena.execution.search.strategy import Strategy, Target
from causalarena.records import FAILED, FIRST_SEARCHED, Design, Finding


def subjects_of(design: Design, methods: Sequence[int]) -> list[tuple[int, str]]:
    """Return each method and estimand that gets a row."""
    return list(
        dict.fromkeys((j, name) for j in methods for i in range(len(design.cells)) for name in design.scored(i, j))
    )


class Team:
    def __init__(self, methods: Sequence[int], design: Design, space: Space, loss: Loss, budget: int) -> None:
        """`design` has a few cells of each entry. `budget` is what each method may spend before confirmation."""
        self.methods, self._design, self._space, self._loss = methods, design, space, loss
        self.targets = {subject: Target(loss.badness) for subject in subjects_of(design, methods)}
        names = {design.cells[i].name for i, j, _ in design.pairs() if j in methods}
        self._entries = [i for i, grid in enumerate(space.grids) if grid.plugin.name in names]
        levels = [[len(axis.labels) for axis in space.axes[entry]] for entry in self._entries]
        self._strategy = Strategy(levels, list(self.targets.values()), budget, design.seed, self._accepts)
        self._rounds = iter(self._strategy)
        self._replicates = range(FIRST_SEARCHED, FIRST_SEARCHED)
        self._known: dict[bytes, Place | None] = {}
        self.fits, self._failed = Counter[int](), Counter[int]()
        self._cells: dict[int, set[str]] = {j: set() for j in methods}

    def _entry(self, position: np.ndarray) -> int:
        return self._entries[int(position[0] * len(self._entries))]

    def _place(self, position: np.ndarray) -> Place | None:
        if (key := position.tobytes()) not in self._known:
            self._known[key] = self._space.at(self._entry(position), position[1:])
        return self._known[key]

    def _running_at(self, place: Place) -> list[int]:
        methods, partners = self._design.methods, self._design.partners[place.variant.name]
        return [j for j in self.methods if methods[j].name in partners and methods[j].estimands_on(place.variant)]

    def _accepts(self, position: np.ndarray) -> bool:
        return bool((place := self._place(position)) and self._running_at(place))

    def next_round(self) -> list[Request]:
        """Every point gets replicates of its own, since cells may share the steps of a replicate."""
        requests, first = [], self._replicates.stop
        stop = first
        for position, fits in next(self._rounds, []):
            place, replicates = self._place(position), range(stop, stop := stop + fits)
            assert place
            requests += [Request(place, j, replicates) for j in self._running_at(place)]
        self._replicates = range(first, stop)
        return requests

    @np.errstate(all="ignore")
    def learn(self, rows: pd.DataFrame) -> None:
        """Take the team's own rows from those of the last round."""
        if not self._replicates:
            return
        rows = rows[rows.method.isin(self.methods)]
        per_fit = PerFit(rows, self._design, self._replicates)
        for subject, target in self.targets.items():
            target.add(self._loss.values(per_fit, *subject))
        self.fits.update(rows.drop_duplicates(FIT).method.tolist())
        self._failed.update(rows[rows.status.isin(FAILED)].drop_duplicates(FIT).method.tolist())
        for j, cells in rows.groupby("method").cell:
            self._cells[j].update(cells.tolist())

    def notes(self) -> Iterator[str]:
        for j in (j for j in self.methods if self._failed[j] and not isinstance(self._loss, Failures)):
            yield (
                f"{self._design.methods[j].label} failed in {self._failed[j]:,} of the {self.fits[j]:,} fits of its "
                "search. A search on the measure failure_rate finds where."
            )

    def worst_cells(self, examples: Sequence[Place]) -> Iterator[tuple[Finding, Place]]:
        """Yield the findings that are to be confirmed. Where no fit had a value, an example shows why."""
        for (j, estimand), target in self.targets.items():
            place = None if target.worst is None else self._place(target.worst)
            if target.worst is not None and place and self._is_scored(place, j, estimand):
                yield Finding(j, estimand, 0, [self._entry(target.worst), *target.worst[1:].tolist()]), place
            else:
                yield Finding(j, estimand, 0, []), next(p for p in examples if self._is_scored(p, j, estimand))

    def _is_scored(self, place: Place, j: int, estimand: str) -> bool:
        return j in self._running_at(place) and estimand in self._design.methods[j].estimands_on(place.variant)

    @np.errstate(all="ignore")
    def judged(self, finding: Finding, row: Any, pairs: pd.DataFrame, unseen: PerFit) -> Finding:
        """Complete a finding from its row of the board, its pairs, and its fits on the unseen replicates."""
        loss, j, target = self._loss, finding.method, self.targets[finding.method, finding.estimand]
        values = loss.values(unseen, j, finding.estimand)
        confirmed, does, column = loss.judge(row, pairs, values, tests=sum(method == j for method, _ in self.targets))
        effort = f"{self.fits[j]:,} fits in {len(self._cells[j]):,} cell{'s' * (len(self._cells[j]) != 1)}"
        cause = f" ({' '.join(row.note[:200].split())})" if isinstance(row.note, str) else ""
        if target.worst is None or target.values is None or not finding.position:
            unsearched = f"could not be searched, as {effort} gave no {loss.needs}"
            text = f"{does} in the cell below" if confirmed else unsearched
            return replace(finding, confirmed=bool(confirmed), text=text + cause)

        if not confirmed and loss.needs_rivals:
            column = int(np.argmax([-np.inf if k == j else np.nanmean(target.values[:, k]) for k in self.methods]))
        axes, positions = self._space.axes[self._entry(target.worst)], self._strategy.positions
        same, shares = positions[:, 0] == target.worst[0], slice(1, 1 + len(axes))
        is_even = np.arange(len(positions)) < self._strategy.even_fits
        fits = Evidence(positions[same, shares], target.values[same, column], is_even[same])
        region = Region(axes, fits, target.worst[shares], pd.Series(values[:, column]).mean() if confirmed else None)
        if confirmed:
            scenario = f"in {self._space.grids[self._entry(target.worst)].plugin.name}" * (len(self._entries) > 1)
            text = " ".join(filter(None, [does, scenario, region.in_words()])) + cause * isinstance(loss, Failures)
        else:
            text = f"showed no {loss.trouble} that held up, after {effort}. That is no proof that there is none"
        drawn = region.map(lambda values: loss.shown(values, column))
        sound, bad = loss.shown(np.array([0.0, 1.0]), column).tolist()
        drawn |= {
            "title": loss.title(column),
            "measure": loss.name.replace("_", " "),
            "sound": sound + 0.0,
            "sign": round(bad - sound),
        }
        return replace(finding, confirmed=bool(confirmed), text=text, map=drawn)
