"""What a run would do and how long it would take, from stored timings or else from a short pilot."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from time import monotonic

import pandas as pd

from causalarena.execution.blocks import Block, fits_in
from causalarena.execution.executors import Executor, executor_for, this_machine
from causalarena.execution.options import RunOptions
from causalarena.execution.placement import Resources, grant, usable_cpus
from causalarena.records import Design
from causalarena.sweep.loading import Sweep

PILOT_SECONDS, PILOT_REPLICATES, PILOT_CELLS = 30.0, 3, 3
TIMINGS = ["seconds", "shared_seconds", "simulation_seconds"]
FIT, SHARED, SIMULATION = TIMINGS
UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Forecast:
    name: str
    cells: int
    estimators: int
    fits_to_run: int
    fits_reused: int
    most_fits: int
    """The number of fits in all, if a precision target takes every cell to its maximum."""
    resources: dict[Resources, int]
    """The number of fits to run, by the resources that each of their tasks would hold."""
    available: Resources
    seconds: float
    """The time on the available resources, without start-up."""
    untimed: list[str]
    """Estimators that `seconds` leaves out, since the pilot got no timing of them."""
    piloted: bool


class Costs:
    """Predicts the seconds that a block takes. A cell with no timing gets the mean of its scenario's other cells."""

    def __init__(self, design: Design) -> None:
        self.untimed: set[str] = set()
        self._scenarios = {cell.key: cell.name for cell in design.cells}
        self._labels = {method.key: method.label for method in design.methods}
        self._known: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
        """The seconds by kind of timing, scenario and method, and then by cell."""
        self._usual: dict[tuple[str, str, str], float] = {}

    def learn(self, timings: Mapping[tuple[str, str], pd.Series]) -> None:
        for (cell, method), row in timings.items():
            for timing, seconds in row.dropna().items():
                self._known[self._kind(timing, cell, method)][cell] = seconds
        self._usual = {kind: fmean(cells.values()) for kind, cells in self._known.items()}

    def unknown(self, block: Block) -> frozenset[tuple[str, str, str]]:
        kinds = (
            self._kind(timing, cell.key, paired.method.key)
            for cell, methods in block.cells
            for paired in methods
            for timing in (FIT, SIMULATION)
        )
        return frozenset(kind for kind in kinds if kind not in self._usual)

    def of(self, block: Block) -> float:
        self.untimed.update(self._labels[method] for _, _, method in self.unknown(block) if method)
        seconds = 0.0
        for cell, methods in block.cells:
            keys = [paired.method.key for paired in methods]
            seconds += self._seconds(SIMULATION, cell.key, "") + sum(self._seconds(FIT, cell.key, m) for m in keys)
            # Each estimator's row has the whole cost of the steps that it shares with the others.
            seconds += max(self._seconds(SHARED, cell.key, method) for method in keys)
        return seconds * len(block.replicates)

    def _kind(self, timing: str, cell: str, method: str) -> tuple[str, str, str]:
        return timing, self._scenarios[cell], "" if timing == SIMULATION else method

    def _seconds(self, timing: str, cell: str, method: str) -> float:
        kind = self._kind(timing, cell, method)
        return self._known[kind].get(cell, self._usual[kind]) if kind in self._usual else 0.0


def forecast(sweep: Sweep, blocks: list[Block], stored: pd.DataFrame, executor: Executor) -> Forecast:
    """Predict the run. `stored` has the timings of the reused fits, with `cell` and `method` as positions."""
    design = sweep.design
    costs = Costs(design)
    means = stored.groupby(["cell", "method"])[TIMINGS].mean()
    costs.learn({(design.cells[i].key, design.methods[j].key): row for (i, j), row in means.iterrows()})
    options = executor.options
    offered = executor.nodes(blocks) if options.address else [this_machine(blocks, options)]
    granted = grant(blocks, offered, options.gpus, can_grow=True, quiet=True)
    if pilot := _pilot(blocks, costs):
        # More workers than there are cores would slow each other's fits.
        workers = options.workers and min(options.workers, usable_cpus())
        sweep = replace(sweep, once={**sweep.once, **executor.computed})
        costs.learn(_timings(sweep, pilot, replace(options, workers=workers, address=None)))
    seconds = 0.0
    for need, placed in granted.items():
        slots = sum(node.slots(need) for node in offered)
        at_once = slots if options.workers is None else min(slots, options.workers)
        seconds += sum(map(costs.of, placed)) / max(1, at_once)
    return Forecast(
        name=design.name,
        cells=len(design.cells),
        estimators=len(design.methods),
        fits_to_run=fits_in(blocks),
        fits_reused=design.fits - fits_in(blocks),
        most_fits=replace(design, stops=[]).fits,
        resources={need: fits_in(placed) for need, placed in granted.items()},
        available=Resources(*map(sum, zip(*offered, strict=True))),
        seconds=seconds,
        untimed=sorted(costs.untimed),
        piloted=bool(pilot),
    )


def _pilot(blocks: list[Block], costs: Costs) -> list[Block]:
    """Choose a few replicates of a few cells, for each scenario and estimator that have no timing yet."""
    alike = defaultdict(list)
    for block in blocks:
        if pairs := costs.unknown(block):
            alike[pairs].append(block)
    spread = (
        candidates[turn * (len(candidates) - 1) // (PILOT_CELLS - 1)]
        for turn in range(PILOT_CELLS)
        for candidates in alike.values()
    )
    once = {id(block): block for block in spread}.values()
    return [replace(block, replicates=block.replicates[:PILOT_REPLICATES], stack=1) for block in once]


def _timings(sweep: Sweep, pilot: list[Block], options: RunOptions) -> dict[tuple[str, str], pd.Series]:
    """Run the pilot and return its median timings, since a worker's first fit also pays for compiling."""
    logger.info("Timing a few fits, for up to about %g s...", PILOT_SECONDS)
    timeout = min(sweep.timeout or PILOT_SECONDS, PILOT_SECONDS) if options.workers != 0 else None
    started, rows = monotonic(), []
    with executor_for(replace(sweep, timeout=timeout), options) as executor:
        for batch in executor.run(pilot):
            rows += [pd.DataFrame(outcome.columns) for outcome in batch]
            if monotonic() - started > PILOT_SECONDS:
                break
    return dict(pd.concat(rows).groupby(["cell", "method"])[TIMINGS].median().iterrows())


def in_words(forecast: Forecast) -> str:
    lines = [
        ("cells", f"{forecast.cells:,}"),
        ("estimators", f"{forecast.estimators:,}"),
        ("fits to run", f"{forecast.fits_to_run:,}"),
        ("fits reused", f"{forecast.fits_reused:,}"),
    ]
    if forecast.fits_to_run:
        if (more := forecast.most_fits - forecast.fits_to_run - forecast.fits_reused) > 0:
            lines.append(("then", f"up to {more:,} more fits, until the precision target is met"))
        lines += [("resources", f"{fits:,} fits on {need} each") for need, fits in forecast.resources.items()]
        basis = "a short pilot" if forecast.piloted else "stored timings"
        lines.append(("time", f"about {_duration(forecast.seconds)} on {forecast.available}, from {basis}"))
        if forecast.untimed:
            lines.append(("left out", f"{', '.join(forecast.untimed)}, of which the pilot got no timing"))
    return "\n".join([forecast.name, *(f"  {name:13}{value}" for name, value in lines)])


def _duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in UNITS if seconds >= 2 * size), ("s", 1))
    return f"{max(seconds / size, 1):,.0f} {unit}"
