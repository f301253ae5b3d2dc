"""Running one task: simulate each replicate once, fit every estimator to it, and return rows."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from causalarena.execution.answers import answers_of, diagnostics_of, truth_of
from causalarena.execution.copying import own_copy
from causalarena.execution.devices import limited_threads
from causalarena.execution.ledger import NO_TRUTH, Draw, Failure, Ledger, failure_of
from causalarena.execution.watch import Watch
from causalarena.plugin import Context
from causalarena.plugin.context import SharedSteps
from causalarena.plugin.digest import Digest
from causalarena.plugin.sources import engine_version
from causalarena.rows import Columns, columns_of
from causalarena.sweep.blocks import SIMULATION, TASK_SECONDS, Block, Entrant, Position, is_batched
from causalarena.sweep.variants import Cell


@dataclass(frozen=True)
class Terms:
    """What all of a run's tasks have in common."""

    seed: int
    level: float
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    columns: Columns
    device: str
    fits: int
    failed: int
    seconds: float
    reached: tuple[int, int]
    """The first block and replicate not done."""

    def left_of(self, blocks: list[Block]) -> list[Block]:
        index, replicate = self.reached
        return [blocks[index].between(replicate, None), *blocks[index + 1 :]]


def run_task(
    terms: Terms, blocks: list[Block], watch: Watch, device: str = "cpu", aim: float = TASK_SECONDS
) -> Outcome:
    with limited_threads(blocks[0].cpus):
        return Task(terms, watch, device).run(blocks, aim)


class Task:
    def __init__(self, terms: Terms, watch: Watch, device: str) -> None:
        self.terms, self.watch, self.device = terms, watch, device
        self.steps = SharedSteps(off_the_clock=watch.off_the_clock)
        self.ledger = Ledger(terms.level, device)

    def run(self, blocks: list[Block], aim: float = TASK_SECONDS) -> Outcome:
        """What is left after twice the seconds aimed at is handed back."""
        started = perf_counter()
        for index, block in enumerate(blocks):
            self.index, self.block = index, block
            replicate = block.replicates.start
            while replicate < block.replicates.stop:
                stack = range(replicate, block.stack_end(replicate))
                self.run_stack(stack)
                replicate = stack.stop
                if perf_counter() - started > 2 * aim:
                    return self.outcome(started, replicate)
        return self.outcome(started, replicate)

    def outcome(self, started: float, replicate: int) -> Outcome:
        loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in self.terms.libraries}
        versions = {name: str(version) for name, version in loaded.items() if version}
        versions |= {"python": sys.version.split()[0], "causalarena": engine_version()}
        ledger, reached = self.ledger, (self.index, replicate)
        columns = columns_of(ledger.rows, versions)
        return Outcome(columns, self.device, ledger.fits, ledger.failed, perf_counter() - started, reached)

    def run_stack(self, replicates: range) -> None:
        for i, (cell, entrants) in enumerate(self.block.cells):
            draws = [self.simulate(cell, replicate, (i, SIMULATION)) for replicate in replicates]
            for j, entrant in enumerate(entrants):
                waiting = []
                for draw in draws:
                    failure = draw.failure or self.block.fatal.get((i, j))
                    if failure is None and draw.truth.keys().isdisjoint(entrant.estimands):
                        failure = NO_TRUTH
                    if failure:
                        self.ledger.record_failure(cell, entrant, draw, failure)
                    else:
                        waiting.append(draw)
                if len(waiting) > 1 and is_batched(entrant.method.estimator):
                    self.fit(cell, entrant, waiting, (i, j))
                else:
                    for draw in waiting:
                        self.fit(cell, entrant, [draw], (i, j))
        self.steps.outcomes.clear()

    def context(self, stream: int, replicate: int, gpus: float) -> Context:
        device = self.device if gpus else "cpu"
        return Context(self.terms.seed, replicate, self.terms.level, device, stream, self.steps)

    def failure(self, error: BaseException, status: str) -> Failure:
        return failure_of(error, status)

    def simulate(self, cell: Cell, replicate: int, position: Position) -> Draw:
        if position in self.block.fatal:
            return Draw(replicate, failure=self.block.fatal[position])
        self.watch.start(self.index, position, replicate, fits=0)
        scenario, started = cell.scenario, perf_counter()
        try:
            sample = scenario.simulate(self.context(cell.stream, replicate, scenario.gpus))
            truth = truth_of(sample, scenario.estimands)
            diagnostics = diagnostics_of(sample.diagnostics)
            data_hash = Digest().of(sample.data).hex()[:16]
            return Draw(replicate, sample.data, truth, diagnostics, data_hash, seconds=perf_counter() - started)
        except BaseException as error:
            return Draw(replicate, failure=self.failure(error, "scenario_error"))

    def fit(self, cell: Cell, entrant: Entrant, draws: Sequence[Draw], position: Position) -> None:
        method = entrant.method
        contexts = [self.context(cell.stream ^ method.stream, draw.replicate, method.gpus) for draw in draws]
        try:
            datasets = [own_copy(draw.data) for draw in draws]
        except Exception as error:
            for draw in draws:
                self.ledger.record_failure(cell, entrant, draw, self.failure(error, "scenario_error"))
            return
        failure = None
        self.watch.start(self.index, position, draws[0].replicate, fits=len(draws))
        started = perf_counter()
        try:
            answers = answers_of(method.estimator, datasets, contexts)
        except BaseException as error:
            failure = self.failure(error, "error")
        finally:
            self.watch.stop()
        seconds = (perf_counter() - started - sum([context.waited_seconds for context in contexts])) / len(draws)
        if failure is None:
            for draw, answer, context in zip(draws, answers, contexts, strict=True):
                self.ledger.record_answer(cell, entrant, draw, answer, (seconds, context.shared_seconds))
        elif len(draws) == 1:
            self.ledger.record_failure(cell, entrant, draws[0], failure, (seconds, contexts[0].shared_seconds))
        else:  # smaller stacks may fit in memory, and one bad replicate must not fail the others
            for half in (draws[: len(draws) // 2], draws[len(draws) // 2 :]):
                self.fit(cell, entrant, half, position)
