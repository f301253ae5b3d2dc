"""Running one task: simulate each replicate once, fit every estimator to it, and return rows."""

import math
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import NormalDist
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from causalarena.environment import environment
from causalarena.errors import describe
from causalarena.execution.answers import BadAnswer, Truth, diagnostics_of, estimates_of, score, truth_of
from causalarena.execution.copying import own_copy
from causalarena.execution.watch import Watch
from causalarena.plugin import Context, NotApplicable
from causalarena.plugin.context import SharedSteps
from causalarena.plugin.digest import Digest
from causalarena.rows import Scores
from causalarena.sweep.blocks import SIMULATION, Block, Entrant, Position, is_batched
from causalarena.sweep.variants import Cell

HAND_BACK_SECONDS = 2.0
MAX_MESSAGE = 2000
NO_TRUTH = ("not_applicable", "the scenario gives no truth for this estimand here")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

Failure = tuple[str, str]
"""A status and a message."""


@dataclass(frozen=True)
class Terms:
    """What all of a run's tasks have in common."""

    seed: int
    level: float
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    rows: list[tuple]
    """The fields of `Row`, as plain tuples, which pickle several times faster."""
    device: str
    versions: dict[str, str]
    fits: int
    failed: int
    seconds: float
    reached: tuple[int, int]
    """The first block and replicate not done."""

    def left_of(self, blocks: list[Block]) -> list[Block]:
        index, replicate = self.reached
        return [blocks[index].between(replicate, None), *blocks[index + 1 :]]


@dataclass(slots=True)
class Draw:
    replicate: int
    data: Any = None
    truth: Truth = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)
    data_hash: str | None = None
    failure: Failure | None = None


def run_task(terms: Terms, blocks: list[Block], watch: Watch, device: str = "cpu") -> Outcome:
    threads = max(1, math.floor(blocks[0].cpus))
    # The variables reach the libraries that a plugin has yet to load.
    with threadpool_limits(threads), environment(dict.fromkeys(THREAD_VARIABLES, str(threads))):
        return _Task(terms, watch, device).run(blocks)


class _Task:
    def __init__(self, terms: Terms, watch: Watch, device: str) -> None:
        self.terms, self.watch, self.device = terms, watch, device
        self.quantile = NormalDist().inv_cdf((1 + terms.level) / 2)
        self.steps = SharedSteps(off_the_clock=watch.off_the_clock)
        self.rows: list[tuple] = []
        self.fits = self.failed = 0

    def run(self, blocks: list[Block]) -> Outcome:
        started = perf_counter()
        for index, block in enumerate(blocks):
            self.index, self.block = index, block
            replicate = block.replicates.start
            while replicate < block.replicates.stop:
                stack = range(replicate, block.stack_end(replicate))
                self.run_stack(stack)
                replicate = stack.stop
                if perf_counter() - started > HAND_BACK_SECONDS:
                    return self.outcome(started, replicate)
        return self.outcome(started, replicate)

    def outcome(self, started: float, replicate: int) -> Outcome:
        loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in self.terms.libraries}
        versions = {name: str(version) for name, version in loaded.items() if version}
        versions["python"] = sys.version.split()[0]
        seconds = perf_counter() - started
        return Outcome(self.rows, self.device, versions, self.fits, self.failed, seconds, (self.index, replicate))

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
                        self.record_failure(cell, entrant, draw, failure)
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

    def simulate(self, cell: Cell, replicate: int, position: Position) -> Draw:
        if position in self.block.fatal:
            return Draw(replicate, failure=self.block.fatal[position])
        self.watch.start(self.index, position, replicate, fits=0)
        scenario = cell.scenario
        try:
            sample = scenario.simulate(self.context(cell.stream, replicate, scenario.gpus))
            truth = truth_of(sample, scenario.estimands)
            diagnostics = diagnostics_of(sample.diagnostics)
            return Draw(replicate, sample.data, truth, diagnostics, Digest().of(sample.data).hex()[:16])
        except BaseException as error:
            return Draw(replicate, failure=_failure(error, "scenario_error"))

    def fit(self, cell: Cell, entrant: Entrant, draws: Sequence[Draw], position: Position) -> None:
        method = entrant.method
        contexts = [self.context(cell.stream ^ method.stream, draw.replicate, method.gpus) for draw in draws]
        try:
            datasets = [own_copy(draw.data) for draw in draws]
        except Exception as error:
            for draw in draws:
                self.record_failure(cell, entrant, draw, _failure(error, "scenario_error"))
            return
        failure = None
        self.watch.start(self.index, position, draws[0].replicate, fits=len(draws))
        started = perf_counter()
        try:
            answers = list(method.estimator.estimate_many(datasets, contexts))
            if len(answers) != len(draws):
                raise BadAnswer(f"estimate_many returned {len(answers)} answers for {len(draws)} data sets")
        except BaseException as error:
            failure = _failure(error, "error")
        finally:
            self.watch.stop()
        seconds = (perf_counter() - started - sum([context.waited_seconds for context in contexts])) / len(draws)
        if failure is None:
            for draw, answer, context in zip(draws, answers, contexts, strict=True):
                self.record_answer(cell, entrant, draw, answer, (seconds, context.shared_seconds))
        elif len(draws) == 1:
            self.record_failure(cell, entrant, draws[0], failure, (seconds, contexts[0].shared_seconds))
        else:  # smaller stacks may fit in memory, and one bad replicate must not fail the others
            for half in (draws[: len(draws) // 2], draws[len(draws) // 2 :]):
                self.fit(cell, entrant, half, position)

    def record_answer(self, cell: Cell, entrant: Entrant, draw: Draw, answer: Any, times: tuple) -> None:
        rows = []
        try:
            estimates = estimates_of(answer, entrant.method.estimator.estimands)
            for estimand in entrant.estimands:
                if estimand not in draw.truth:
                    rows.append(self.row(cell, entrant, draw, estimand, NO_TRUTH, Scores(), times, draw.diagnostics))
                    continue
                if estimand not in estimates:
                    raise BadAnswer(f"there is no estimate of {estimand!r}, which the estimator declares")
                estimate = estimates[estimand]
                scores = score(estimate, draw.truth[estimand], self.quantile)
                diagnostics = draw.diagnostics
                if estimate.diagnostics:
                    diagnostics = diagnostics | {
                        f"estimator_{name}" if name in diagnostics else name: value
                        for name, value in diagnostics_of(estimate.diagnostics).items()
                    }
                rows.append(self.row(cell, entrant, draw, estimand, ("ok", None), scores, times, diagnostics))
        except Exception as error:
            self.record_failure(cell, entrant, draw, _failure(error, "error"), times)
        else:
            self.rows += rows
            self.fits += 1

    def record_failure(
        self, cell: Cell, entrant: Entrant, draw: Draw, failure: Failure, times: tuple = (None, None)
    ) -> None:
        for estimand in entrant.estimands:
            truth = float(np.mean(draw.truth[estimand])) if estimand in draw.truth else None
            scores = Scores(truth=truth)
            self.rows.append(self.row(cell, entrant, draw, estimand, failure, scores, times, draw.diagnostics))
        self.fits += 1
        self.failed += failure[0] != "not_applicable"

    def row(
        self,
        cell: Cell,
        entrant: Entrant,
        draw: Draw,
        estimand: str,
        verdict: tuple[str, str | None],
        scores: Scores,
        times: tuple,
        diagnostics: dict[str, float],
    ) -> tuple:
        status, message = verdict
        keys = (cell.key, entrant.method.key, estimand, draw.replicate)
        device = self.device if entrant.method.gpus else "cpu"
        return (*keys, status, *scores, *times, message, device, draw.data_hash, diagnostics)


def _failure(error: BaseException, status: str) -> Failure:
    if isinstance(error, KeyboardInterrupt):
        raise error
    if isinstance(error, NotApplicable):
        status, message = "not_applicable", str(error)
    elif isinstance(error, BadAnswer):
        message = str(error)
    else:
        raised = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{describe(error)[:MAX_MESSAGE]} ({Path(raised.filename).name}, line {raised.lineno})"
    return status, message.encode(errors="backslashreplace").decode()
