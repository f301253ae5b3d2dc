"""Keeping Ray's workers busy: plain tasks on CPUs, and long-lived actors on GPUs."""

import logging
import math
import pickle
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from time import monotonic
from typing import Any
from uuid import uuid4

import ray
from ray.exceptions import RayError, RayTaskError

from causalarena.errors import InfrastructureError, describe
from causalarena.execution.blocks import TASK_SECONDS, Backlog, Block
from causalarena.execution.connection import connected, nodes
from causalarena.execution.crashes import MAX_ATTEMPTS, Loss, Recovery
from causalarena.execution.options import RunOptions
from causalarena.execution.placement import FOR_GPU_FITS, RESERVED_LABEL, Resources, most_cpus
from causalarena.execution.task import Outcome
from causalarena.execution.worker import GpuWorker, TaskSpec, WorkerSetup, work
from causalarena.plugins.shipping import packed

ASKED_PER_SLOT = 2
"""Asking for more tasks than can run keeps workers from idling, and tells an autoscaler to add nodes."""
LINGER_SECONDS = 5
TASKS_PER_SECOND = 200
"""With more workers than this, tasks are made longer, so that the driver keeps up."""
WAIT_SECONDS, SURVEY_SECONDS = 0.25, 1.0
BUSY_NOTICE_SECONDS = 30.0

logger = logging.getLogger(__name__)


def new_workers() -> dict[str, Any]:
    """Return Ray options under which tasks get workers that have run nothing else."""
    return {"runtime_env": {"env_vars": {"CAUSALARENA_RUN": uuid4().hex}}}


class WorkerPool:
    """Runs the tasks that need the same resources. On CPUs these are plain Ray tasks."""

    def __init__(self, need: Resources, options: dict[str, Any]) -> None:
        self.need = need
        self.slots = 0
        """How many of these tasks the cluster has room for."""
        self.limit = 0
        """How many workers the pool may hold."""
        self._options = {"num_cpus": need.cpus, "num_gpus": need.gpus, **options}
        # Ray's own retries would hide which fit is at fault, and are unlimited after a memory kill.
        self._work = ray.remote(max_retries=0, **self._options)(work)
        self.busy: dict[Any, Any] = {}
        """For the reference of each task in flight, its actor if it has one."""
        self.starting: dict[Any, Any] = {}

    def held(self) -> int:
        """Return the number of workers that the pool has, or has asked for."""
        return len(self.busy)

    def has_room(self) -> bool:
        return len(self.busy) < self.limit

    def scale(self, tasks: int) -> None:
        """Get ready for at most this many more tasks. For plain tasks, Ray starts workers by itself."""

    def submit(self, setup: Any, spec: TaskSpec, whole_node: float | None) -> Any:
        """With `whole_node`, the task asks for that many cores and gets a new worker."""
        task = self._work.options(num_cpus=whole_node, **new_workers()) if whole_node else self._work
        reference = task.remote(setup, spec)
        self.busy[reference] = None
        return reference

    def release(self, reference: Any, alive: bool) -> None:
        del self.busy[reference]

    def shutdown(self) -> None:
        if not self.busy:
            return
        # Cancelling a task just as it finishes can abort this process, so only those that linger are cancelled.
        for reference in ray.wait(list(self.busy), num_returns=len(self.busy), timeout=LINGER_SECONDS)[1]:
            ray.cancel(reference, force=True)


class GpuPool(WorkerPool):
    """An actor gets work only once it runs, so nothing is stuck behind one that has yet to find a place."""

    def __init__(self, need: Resources, options: dict[str, Any]) -> None:
        super().__init__(need, options)
        self._actor = ray.remote(**self._options)(GpuWorker)
        self._idle: list[Any] = []

    def held(self) -> int:
        return len(self.busy) + len(self.starting) + len(self._idle)

    def has_room(self) -> bool:
        return bool(self._idle)

    def scale(self, tasks: int) -> None:
        wanted = min(self.limit, len(self.busy) + tasks)
        if not wanted:
            self.shutdown()
        for _ in range(wanted - self.held()):
            actor = self._actor.remote()
            self.starting[actor.ready.remote()] = actor

    def submit(self, setup: Any, spec: TaskSpec, whole_node: float | None) -> Any:
        actor = self._idle.pop()
        reference = actor.work.remote(setup, spec)
        self.busy[reference] = actor
        return reference

    def release(self, reference: Any, alive: bool) -> None:
        actor = (self.busy if reference in self.busy else self.starting).pop(reference)
        if alive:
            self._idle.append(actor)

    def shutdown(self) -> None:
        for actor in (*self._idle, *self.starting.values(), *self.busy.values()):
            ray.kill(actor)
        self._idle, self.starting, self.busy = [], {}, {}


def set_limits(pools: list[WorkerPool], most: int | None) -> None:
    """Set how many workers each pool may hold, so that together they never hold more than `most`.

    They get equal shares, but what a pool with few slots cannot use goes to those with more.
    """
    for pool in pools:
        pool.limit = ASKED_PER_SLOT * max(pool.slots, 1)
    if most is None:
        return
    unshared, free = most, most - sum(pool.held() for pool in pools)
    for place, pool in enumerate(sorted(pools, key=lambda pool: pool.slots)):
        sharers = len(pools) - place
        share = min(math.ceil(unshared / sharers), pool.limit) if sharers > 1 else unshared
        more = max(0, min(share - pool.held(), free))
        pool.limit, unshared, free = pool.held() + more, unshared - share, free - more


class RaySession:
    """A run's connection to Ray, which lasts as long as `stack`."""

    def __init__(self, setup: WorkerSetup, options: RunOptions, stack: ExitStack) -> None:
        self.options, self.timeout = options, setup.config.timeout
        self._stays_connected = ray.is_initialized()
        self._joined = stack.enter_context(connected(options))
        self.most_workers = options.workers if self._joined else None
        """A local Ray needs no such limit, since it has just that many cores."""
        # Someone else's Ray may have workers that hold an earlier version of a plugin.
        self._ray_options = new_workers() if self._joined else {}
        self.setup = (ray.put(pickle.dumps(setup)),)
        self.out_of_memory: frozenset[tuple[str, str]] = frozenset()
        self.told_of_cuda = False

    nodes = staticmethod(nodes)

    def run(self, backlogs: dict[Resources, Backlog], anywhere: bool) -> Generator[list[Outcome], None, None]:
        """With `anywhere`, tasks that need no GPU may use the nodes that are reserved for GPU fits."""
        options = self._ray_options
        on_cpus = options if anywhere else options | {"label_selector": {RESERVED_LABEL: f"!{FOR_GPU_FITS}"}}
        try:
            with ExitStack() as stack:
                pools = {GpuPool(n, options) if n.gpus else WorkerPool(n, on_cpus): b for n, b in backlogs.items()}
                for pool in pools if self._stays_connected else ():  # Otherwise Ray ends the tasks as we leave.
                    stack.callback(pool.shutdown)
                yield from _Dispatcher(pools, self, Recovery(self.timeout, options), anywhere).run()
        except (ConnectionError, RayError) as error:
            raise InfrastructureError(f"Ray failed: {describe(error)}. Finished fits are kept.") from error


class _Dispatcher:
    def __init__(
        self, backlogs: dict[WorkerPool, Backlog], session: RaySession, recovery: Recovery, anywhere: bool
    ) -> None:
        self.backlogs, self.session, self.recovery, self.wait = backlogs, session, recovery, session.options.wait
        self.anywhere = anywhere
        self.tasks: dict[Any, tuple[list[Block], str]] = {}
        self.whole_nodes: dict[Any, float] = {}
        self.failed_starts = 0
        self.unschedulable_since: dict[WorkerPool, float] = {}
        self.last_news = monotonic()
        self.survey()

    def run(self) -> Iterator[list[Outcome]]:
        self.fill()
        while pools := {ref: pool for pool in self.backlogs for ref in (*pool.busy, *pool.starting)}:
            # On a large cluster many tasks are taken at once, and stored as one part.
            finished, _ = ray.wait(list(pools), num_returns=max(1, len(self.tasks) // 8), timeout=WAIT_SECONDS)
            ends = [self.collect(reference, pools[reference]) for reference in finished]
            # They are stored before more start, so that a killed driver loses only what was in flight.
            if outcomes := [end for end in ends if isinstance(end, Outcome)]:
                yield outcomes
            for fault in (end for end in ends if isinstance(end, InfrastructureError)):
                raise fault
            self.recovery.requeue([end for end in ends if isinstance(end, Loss)])
            if monotonic() - self.surveyed > SURVEY_SECONDS:
                self.survey()
            self.fill()

    def fill(self) -> None:
        set_limits([pool for pool, backlog in self.backlogs.items() if backlog or pool.busy], self.session.most_workers)
        for pool, backlog in self.backlogs.items():
            pool.scale(backlog.tasks(up_to=max(1, pool.limit - len(pool.busy))))
            while backlog and pool.has_room():
                blocks = backlog.take()
                cpus = max(pool.need.cpus, most_cpus(self.nodes, pool.need.gpus)) if blocks[0].alone else None
                spec = TaskSpec(packed(blocks), pool.need.gpus, backlog.aim, uuid4().hex, self.session.out_of_memory)
                reference = pool.submit(self.session.setup, spec, cpus)
                self.tasks[reference] = (blocks, spec.mark)
                if cpus and cpus > pool.need.cpus and not pool.need.gpus:
                    self.whole_nodes[reference] = cpus

    def collect(self, reference: Any, pool: WorkerPool) -> Outcome | Loss | InfrastructureError | None:
        """Return the outcome of a task, or what went wrong with it or with starting an actor."""
        self.last_news = monotonic()
        backlog, (blocks, mark) = self.backlogs[pool], self.tasks.pop(reference, ([], ""))
        try:
            outcome = ray.get(reference)
        except RayTaskError as error:
            if isinstance(error.cause, InfrastructureError):
                return error.cause
            return InfrastructureError(f"a worker could not run its task: {describe(error.cause)}")
        except RayError as error:
            pool.release(reference, alive=False)
            if blocks:
                return Loss(backlog, blocks, mark, error)
            self.failed_starts += 1
            if self.failed_starts > MAX_ATTEMPTS * pool.limit:
                return InfrastructureError(f"GPU workers keep dying as they start: {describe(error)}")
            return None
        pool.release(reference, alive=True)
        if blocks:
            self.failed_starts = 0
            if pool.need.gpus and outcome.device == "cpu" and not self.session.told_of_cuda:
                self.session.told_of_cuda = True
                logger.warning("Ray gave a worker a GPU that its torch cannot use, so those fits run on the CPU.")
            self.session.out_of_memory |= outcome.out_of_memory
            backlog.note(outcome.fits, outcome.seconds, outcome.left_of(blocks))
        return outcome

    def survey(self) -> None:
        """Follow the cluster's size, say when the run is waiting for a node, and give up if none comes."""
        self.nodes, self.surveyed = nodes(self.anywhere), (now := monotonic())
        slots = {pool: sum(node.slots(pool.need) for node in self.nodes) for pool in self.backlogs}
        aim = max(TASK_SECONDS, max(slots.values(), default=0) / TASKS_PER_SECOND)
        largest = most_cpus(self.nodes, gpus=0)
        for reference in [reference for reference, cpus in self.whole_nodes.items() if cpus > largest]:
            del self.whole_nodes[reference]
            if reference in self.tasks:  # The task comes back as lost, and then asks for the largest node that is left.
                ray.cancel(reference)
        for pool, backlog in self.backlogs.items():
            pool.slots = slots[pool]
            backlog.aim = backlog.aim if backlog.is_trial else aim
            if pool.slots or not pool.held():  # A pool that waits for its turn has asked for no node.
                self.unschedulable_since.pop(pool, None)
            elif pool not in self.unschedulable_since:
                self.unschedulable_since[pool] = now
                logger.warning(f"No node has {pool.need}. Waiting up to {self.wait:g} s for an autoscaler to add one.")
            elif now - self.unschedulable_since[pool] > self.wait:
                raise InfrastructureError(
                    f"no node with {pool.need} came within {self.wait:g} s. Finished fits are kept."
                )
        if self.unschedulable_since:
            self.last_news = now
        elif not self.tasks and now - self.last_news > BUSY_NOTICE_SECONDS:
            self.last_news = now
            logger.warning("Waiting for a GPU: other work on this cluster holds them all, or the cores beside them.")
