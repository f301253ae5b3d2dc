"""The places where blocks run: this process, a fresh one, or Ray."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from causalarena.errors import InfrastructureError, InputError
from causalarena.execution.blocks import Backlog, Block, plugins_of
from causalarena.execution.once import OnceConfig
from causalarena.execution.options import RunOptions
from causalarena.execution.placement import Resources, grant, usable_cpus, visible_gpus
from causalarena.execution.task import Outcome, RunConfig, Task, Watch
from causalarena.execution.worker import FreshProcess, ProcessFailed, TaskSpec, WorkerSetup, run_without_ray
from causalarena.plugins.external import close_programs, missing_program
from causalarena.plugins.hashing import RELOCATED
from causalarena.plugins.modules import forget_edited_imports, importing_as_of, is_installed
from causalarena.plugins.shipping import packed, packing, relocating
from causalarena.sweep.loading import Sweep
from causalarena.sweep.parameters import with_paths

if TYPE_CHECKING:
    from causalarena.execution.dispatch import RaySession

NO_LIMIT = float("inf")
MOST_SENT_BYTES = 1_000_000_000
Batches = Generator[list[Outcome], None, None]

logger = logging.getLogger(__name__)


class Executor(ExitStack, ABC):
    """Runs blocks of one sweep. It starts what it needs on first use, and ends it with the `with` block."""

    def __init__(self, sweep: Sweep, options: RunOptions) -> None:
        super().__init__()
        self.sweep, self.options = sweep, options
        libraries = {"numpy"}.union(*(found.libraries for found in sweep.fingerprints))
        scratch = self.enter_context(TemporaryDirectory(prefix="causalarena-once-", ignore_cleanup_errors=True))
        design, once = sweep.design, OnceConfig(scratch, sweep.once)
        self.config = RunConfig(design.seed, design.level, tuple(sorted(libraries)), sweep.timeout, once)
        self.computed: dict[str, bytes] = {}
        """The results of `context.once` that trials have computed."""
        self.is_local = options.workers == 0 or not (options.address or _has_joined_ray())
        self._has_run = False

    def run(self, blocks: list[Block]) -> Iterator[list[Outcome]]:
        """Yield the tasks' outcomes as they finish, several at once where many workers run."""
        self.require_programs(blocks)
        granted = self._grant(blocks, quiet=self._has_run)
        self._has_run = True
        # A generator that is left unfinished still has tasks in flight, which closing it ends.
        return self.enter_context(closing(self._run({need: Backlog(placed) for need, placed in granted.items()})))

    def try_out(self, tasks: list[list[Block]], aim: float = NO_LIMIT) -> list[Outcome]:
        """Run each list as one task, whose rows are not for storing. What one has no time for is left undone."""
        backlogs: dict[Resources, Backlog] = {}
        for task in filter(None, tasks):
            for need, placed in self._grant(task, quiet=True).items():
                backlogs.setdefault(need, Backlog([], fixed_aim=aim)).retry(placed)
        outcomes = list(chain.from_iterable(self._run(backlogs))) if backlogs else []
        for outcome in outcomes:
            self.computed |= outcome.once
        return outcomes

    def quickest(self) -> "Executor":
        """Return an executor that gives the same results as this one, and is the quickest to start."""
        return self

    def _in_fresh_process(self) -> "Executor":
        fresh = self.enter_context(InFreshProcess(self.sweep, self.options))
        fresh.config, fresh.computed = self.config, self.computed
        return fresh

    def require_programs(self, blocks: list[Block]) -> None:
        if self.is_local and (fault := missing_program(plugins_of(blocks))):
            raise InputError(f"{fault}. Install it, or leave that plugin out.")

    def worker_setup(self, input_bytes: int = -1) -> WorkerSetup:
        """The set-up has the sweep's input files, with the contents of as many as fit in `input_bytes`."""
        own_folders = [str(Path(folder).absolute()) for folder in sys.path if not is_installed(folder)]
        return WorkerSetup(self.config, own_folders, self.sweep.shipment.with_inputs(self.sweep.inputs, input_bytes))

    def nodes(self, blocks: list[Block]) -> list[Resources]:
        """Return what each machine offers to these blocks."""
        return [this_machine(blocks, self.options)]

    def _grant(self, blocks: list[Block], quiet: bool) -> dict[Resources, list[Block]]:
        return grant(blocks, self.nodes(blocks), self.options.gpus, can_grow=not self.is_local, quiet=quiet)

    @abstractmethod
    def _run(self, backlogs: dict[Resources, Backlog]) -> Batches: ...


class InFreshProcess(Executor):
    """For trials only: a task that ends the process has no outcome."""

    def _run(self, backlogs: dict[Resources, Backlog]) -> Batches:
        with closing(FreshProcess()) as process, TemporaryDirectory() as folder, packing(self.sweep.fingerprints):
            process.start()
            setup = self.worker_setup()
            for backlog in backlogs.values():
                while backlog:
                    spec = TaskSpec(packed(backlog.take()), 0, NO_LIMIT, "mark")
                    with suppress(ProcessFailed):
                        yield [process.call(run_without_ray, setup, spec, Path(folder))]


class InThisProcess(Executor, Watch):
    def __init__(self, sweep: Sweep, options: RunOptions) -> None:
        super().__init__(sweep, options)
        self._out_of_memory: frozenset[tuple[str, str]] = frozenset()
        # Workers start afresh for each run, and so should what earlier runs loaded here.
        forget_edited_imports()
        close_programs()
        self.callback(close_programs)
        self.enter_context(importing_as_of(sweep.shipment.sources))
        self.enter_context(relocating(sweep.inputs))

    def run(self, blocks: list[Block]) -> Iterator[list[Outcome]]:
        if self.sweep.timeout and not self._has_run:
            logger.warning("The timeout is not enforced without workers.")
        return super().run(blocks)

    def ran_out_of_memory(self, block: Block) -> None:
        """This process cannot be replaced, so the run ends if the call would have had room in another."""
        with suppress(InputError):  # A plugin that cannot be sent cannot be tried elsewhere.
            outcomes = self._in_fresh_process().try_out([[replace(block, alone=True)]])
            if outcomes and not outcomes[0].out_of_memory:
                raise InfrastructureError(
                    "this process ran out of memory in a call that succeeds in a fresh one, so a plugin may leak "
                    "memory. Finished fits are kept. Run with workers, which are replaced when that happens."
                )

    def _run(self, backlogs: dict[Resources, Backlog]) -> Batches:
        for need, backlog in backlogs.items():
            while backlog:
                blocks = backlog.take()
                # Tasks run one at a time here, so there is nobody to share the GPU with.
                task = Task(self.config, self, "cuda" if need.gpus else "cpu", self._out_of_memory)
                outcome = task.run(with_paths(blocks, RELOCATED), backlog.aim)
                self._out_of_memory = outcome.out_of_memory
                backlog.note(outcome.fits, outcome.seconds, outcome.left_of(blocks))
                yield [outcome]


class OnRay(Executor):
    """Ray is imported and started only once there is something for it to do."""

    _session: "RaySession | None" = None

    def quickest(self) -> Executor:
        return self._in_fresh_process() if self.is_local and not self._session else self

    def _started(self) -> "RaySession":
        from causalarena.execution.dispatch import RaySession

        if self._session is None:
            self.enter_context(packing(self.sweep.fingerprints))
            packed((self.sweep.cells, self.sweep.methods))  # One that cannot travel is refused before Ray starts.
            setup = self.worker_setup(-1 if self.is_local else MOST_SENT_BYTES)
            self._session = RaySession(setup, self.options, self)
        return self._session

    def nodes(self, blocks: list[Block]) -> list[Resources]:
        return self._started().nodes()

    def _run(self, backlogs: dict[Resources, Backlog]) -> Batches:
        # Trials run on CPUs, but a sweep of GPU fits should not need a CPU node just for those.
        wants_gpu = any(each.gpus for each in self.sweep.methods) or any(c.scenario.gpus for c in self.sweep.cells)
        is_trial = all(backlog.is_trial for backlog in backlogs.values())
        return self._started().run(backlogs, anywhere=is_trial and wants_gpu and self.options.gpus != "off")


def executor_for(sweep: Sweep, options: RunOptions) -> Executor:
    return (InThisProcess if options.workers == 0 else OnRay)(sweep, options)


def _has_joined_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def this_machine(blocks: list[Block], options: RunOptions) -> Resources:
    wants_gpu = options.gpus != "off" and any(block.gpus for block in blocks)
    return Resources(options.workers or usable_cpus(), visible_gpus() if wants_gpu else 0)
