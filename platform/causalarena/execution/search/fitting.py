"""Getting the rows of the fits that a search asks for: from its folder if they are there, or else by running them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalarena.execution.blocks import Block, CellMethod, stack_of
from causalarena.execution.executors import Executor
from causalarena.execution.kept import forget_once, save_copies, save_once
from causalarena.execution.repeats import FIT, require_repeatable
from causalarena.execution.reuse import Reuse
from causalarena.execution.search.space import Place
from causalarena.execution.task import Outcome
from causalarena.records import UNFINISHED
from causalarena.results.searched import save_tried
from causalarena.results.store import SCHEMA, Store, each_once, table_of
from causalarena.sweep.loading import Sweep

ANY_REPLICATE = 2**31 - 1
COLUMNS = [name for name in SCHEMA.names if name != "versions"]


class Request(NamedTuple):
    place: Place
    method: int
    replicates: range


def with_cells(sweep: Sweep, places: Sequence[Place], **changes: object) -> Sweep:
    design = replace(sweep.design, cells=[place.variant for place in places], **changes)  # type: ignore[arg-type]
    return replace(sweep, design=design, cells=[place.cell for place in places])


class Fitter:
    """`sweep` has a few cells of each scenario, and the methods under the keys at which their stored fits hold."""

    def __init__(
        self, sweep: Sweep, sample: Sequence[Place], store: Store, executor: Executor, advance: Callable[..., None]
    ) -> None:
        """The stored fits in the cells of `sample` are repeated, to test whether any may be reused."""
        self._store, self._executor, self._advance = store, executor, advance
        options, tested = executor.options, with_cells(sweep, sample, replicates=ANY_REPLICATE, search=None)
        reuse = Reuse(tested, store, executor, options.redo)
        methods = reuse.sweep.design.methods
        if [cell.key for cell in reuse.sweep.cells] != [cell.key for cell in tested.cells]:
            # A scenario has changed. Its other cells are not known yet, so the methods take the new revision.
            methods = [reuse.renewed(method, is_redone=bool(options.redo)) for method in methods]
        self.sweep = sweep.with_variants({old.key: new for old, new in zip(sweep.design.methods, methods, strict=True)})

        rows = store.read_rows(COLUMNS)
        rows = each_once(_plain(rows[rows.method.isin([method.key for method in methods])]))
        again = rows.status.isin(UNFINISHED if options.retry_failed else [status for status, _ in reuse.resolved])
        again |= (rows.status == "timeout") & (rows.seconds < (sweep.timeout or np.inf))
        self._stored = rows[~pd.MultiIndex.from_frame(rows[FIT]).isin(pd.MultiIndex.from_frame(rows[again][FIT]))]
        self._done = set(self._stored[FIT].itertuples(index=False, name=None))
        self._tried: list[pd.DataFrame] = []
        self._has_written, self.ran = False, 0
        self.outcomes: list[Outcome] = []
        """Those of the last call of `rows`."""

    def rows(self, requests: Sequence[Request]) -> pd.DataFrame:
        """Return the rows of these fits, with `method` as a position in the design and `cell` as a key."""
        keys = [method.key for method in self.sweep.methods]
        fits = [(place.cell.key, keys[j], each) for place, j, replicates in requests for each in replicates]
        wanted = pd.DataFrame(fits, columns=FIT).astype({"cell": "str", "method": "str", "replicate": int})
        self._tried.append(wanted)
        blocks, self.outcomes = list(self._blocks(requests)), []
        self._advance(len(wanted) - sum(block.fits for block in blocks), 0)
        if blocks:
            self._run(blocks, requests)
        new = _plain(table_of([outcome.columns for outcome in self.outcomes]).select(COLUMNS).to_pandas())
        rows = pd.concat([self._stored.merge(wanted), new], ignore_index=True)
        return rows.assign(method=pd.Index(keys).get_indexer(rows.method))

    @property
    def asked(self) -> int:
        return sum(map(len, self._tried))

    def save_tried(self) -> None:
        save_tried(self._store, pd.concat(self._tried))

    def _blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        """Methods that ask for the same replicates of a cell share a block, so that the data are simulated once."""
        groups: dict[tuple, list[CellMethod]] = defaultdict(list)
        cells = {place.cell.key: place.cell for place, _, _ in requests}
        for (variant, cell), j, replicates in requests:
            method = self.sweep.methods[j]
            paired = CellMethod(method, tuple(self.sweep.design.methods[j].estimands_on(variant)))
            needs = max(cell.scenario.cpus, method.cpus), max(cell.scenario.gpus, method.gpus), stack_of(method)
            are_done = [(cell.key, method.key, replicate) in self._done for replicate in replicates]
            start = replicates.start
            for is_done, members in groupby(are_done):
                run = range(start, start := start + len(list(members)))
                if not is_done:
                    groups[cell.key, run, needs].append(paired)
        for (key, run, needs), methods in groups.items():
            yield Block(((cells[key], tuple(methods)),), run, *needs)

    def _run(self, blocks: list[Block], requests: Sequence[Request]) -> None:
        sweep, store, executor = self.sweep, self._store, self._executor
        variants = {each.key: each for each in (*sweep.design.methods, *(r.place.variant for r in requests))}
        if not self._has_written:
            executor.require_programs(blocks)
            require_repeatable(sweep, range(len(sweep.cells)), executor)
        for batch in executor.run(blocks):
            for each in sweep.inputs:
                each.check_unchanged()
            if not self.outcomes:  # Until now, a search that cannot start changes nothing.
                self.save_tried()
            if not self._has_written:
                save_copies(sweep, store, with_versions=True)
                forget_once(store, sweep.design)
                store.save_design(sweep.design)
                self._has_written = True
            for results in (executor.computed, *(outcome.once for outcome in batch)):
                save_once(store, results)
            store.append([outcome.columns for outcome in batch], sweep.design, variants)
            for outcome in batch:
                self._advance(outcome.fits, outcome.failed)
                self.ran += outcome.fits
            self.outcomes += batch


def _plain(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str") | {"replicate": "int64"})
