"""Keeping Ray's workers busy, and finding the fit to blame when one dies."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import ray
from ray import cloudpickle
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from causalarena.errors import InfrastructureError, InputError, describe
from causalarena.execution.local_ray import local_ray
from causalarena.execution.task import Outcome, Terms
from causalarena.execution.watch import Death, read_death
from causalarena.execution.worker import work
from causalarena.sweep.blocks import SIMULATION, Backlog, Block
from causalarena.sweep.loading import Sweep

TASKS_PER_CPU = 2
MAX_UNEXPLAINED_DEATHS = 5

logger = logging.getLogger(__name__)


def run_on_ray(sweep: Sweep, terms: Terms, blocks: list[Block], workers: int | None) -> Iterator[Outcome]:
    """Use the Ray that this process is connected to, or else a local one for the length of the run."""
    with ExitStack() as stack:
        for name in {name for print_ in sweep.fingerprints for name in print_.by_value} & set(sys.modules):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        options: dict[str, Any] = {}
        if ray.is_initialized():
            # An environment of its own gives the run fresh workers, with no earlier version of a plugin loaded.
            options["runtime_env"] = {"env_vars": {"CAUSALARENA_RUN": uuid4().hex}}
        else:
            stack.enter_context(local_ray(workers))
        marks = Path(stack.enter_context(TemporaryDirectory(prefix="causalarena-", ignore_cleanup_errors=True)))
        dispatcher = _Dispatcher(terms, sweep.timeout, marks, options, _fit_to_cluster(blocks))
        stack.callback(dispatcher.cancel)
        yield from dispatcher.run(workers)


def _fit_to_cluster(blocks: list[Block]) -> list[Block]:
    """Ray waits for ever on a request that no node can meet, so ask for no more than the largest has."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus, gpus = (max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
    if not gpus and any(block.gpus for block in blocks):
        logger.warning("Ray has no GPU, so plugins that ask for one run on the CPU.")
    return [replace(block, cpus=min(block.cpus, cpus or 1), gpus=min(block.gpus, gpus)) for block in blocks]


class _Dispatcher:
    def __init__(
        self, terms: Terms, timeout: float | None, marks: Path, options: dict[str, Any], blocks: list[Block]
    ) -> None:
        self.terms, self.timeout, self.marks = terms, timeout, marks
        self.backlog = Backlog(blocks)
        # Ray's own retries would hide which fit is at fault, and are unlimited after a memory kill.
        self.work = ray.remote(max_retries=0, **options)(work)
        # CUDA keeps a process on the first GPU that it saw, while Ray moves a reused worker between them.
        self.gpu_work = ray.remote(max_retries=0, max_calls=1, **options)(work)
        self.running: dict[Any, tuple[list[Block], Path]] = {}
        self.crashes: Counter[tuple] = Counter()
        self.unexplained = 0

    def run(self, workers: int | None) -> Iterator[Outcome]:
        limit = workers or TASKS_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1)))
        self.fill(limit)
        while self.running:
            (finished,), _ = ray.wait(list(self.running))
            blocks, mark = self.running.pop(finished)
            try:
                outcome = ray.get(finished)
            except RayTaskError as error:
                raise InfrastructureError(f"a worker could not run its task: {describe(error.cause)}") from error
            except RayError as error:
                self.recover(blocks, self.find_death(mark), error)
                self.fill(limit)
            else:
                self.unexplained = 0
                self.backlog.note_pace(outcome.fits, outcome.seconds)
                self.backlog.put_back(outcome.left_of(blocks))
                self.fill(limit)
                yield outcome

    def fill(self, limit: int) -> None:
        while self.backlog and len(self.running) < limit:
            blocks = self.backlog.take()
            try:
                task = cloudpickle.dumps((self.terms, blocks))
            except Exception as error:
                raise InputError(
                    f"a plugin cannot be sent to a worker: {describe(error)}. Move it to a file, or use no workers."
                ) from error
            mark = self.marks / uuid4().hex
            import_path = [str(Path(folder).absolute()) for folder in sys.path]
            cpus, gpus = blocks[0].cpus, blocks[0].gpus
            function = (self.gpu_work if gpus else self.work).options(num_cpus=cpus, num_gpus=gpus)
            self.running[function.remote(import_path, task, mark, self.timeout, gpus > 0)] = (blocks, mark)

    def cancel(self) -> None:
        for task in self.running:
            ray.cancel(task, force=True)

    def find_death(self, mark: Path) -> Death | None:
        if mark.exists():
            return read_death(mark)
        read = ray.remote(num_cpus=0)(read_death)
        nodes = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in ray.nodes() if node["Alive"]]
        return next(filter(None, ray.get([read.options(scheduling_strategy=n).remote(mark) for n in nodes])), None)

    def recover(self, blocks: list[Block], death: Death | None, error: Exception) -> None:
        """Run the task's work again, with the replicate that it died on set apart."""
        if death is None:
            self.unexplained += 1
            if self.unexplained >= MAX_UNEXPLAINED_DEATHS + len(self.running):
                raise InfrastructureError(f"Ray's workers keep dying outside any fit: {describe(error)}") from error
            self.backlog.retry(blocks)
            return
        block = blocks[death.block]
        start, stop = death.replicate - death.replicate % block.stack, block.stack_end(death.replicate)
        suspect = block.between(start, stop)
        if len(suspect.replicates) > 1:
            suspect = replace(suspect, stack=1)
        elif verdict := self.verdict(block, death, error):
            suspect = replace(suspect, fatal={**block.fatal, death.position: verdict})
        self.backlog.retry([*blocks[: death.block], block.between(None, start)])
        self.backlog.retry([suspect])
        self.backlog.put_back([block.between(stop, None), *blocks[death.block + 1 :]])

    def verdict(self, block: Block, death: Death, error: Exception) -> tuple[str, str] | None:
        if death.timed_out:
            return "timeout", f"no answer within the timeout of {self.timeout:g} s"
        cell, entrants = block.cells[death.position[0]]
        simulating = death.position[1] == SIMULATION
        call = (cell.key, None if simulating else entrants[death.position[1]].method.key, death.replicate)
        self.crashes[call] += 1
        if self.crashes[call] < 2:  # the first time, something else may have killed the worker
            return None
        cause = "ran out of memory" if isinstance(error, OutOfMemoryError) else "died"
        return ("scenario_error" if simulating else "crashed", f"the worker {cause} in this call, on both attempts")
