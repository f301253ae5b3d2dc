"""Keeping Ray's workers busy."""

import logging
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any
from uuid import uuid4

import ray
from ray.exceptions import RayError, RayTaskError

from causalarena.errors import InfrastructureError, describe
from causalarena.execution.connection import connected, nodes
from causalarena.execution.crews import CpuCrew, Crew, GpuCrew
from causalarena.execution.packing import packed, packing
from causalarena.execution.placement import Placement
from causalarena.execution.recovery import MAX_ATTEMPTS, Loss, Recovery
from causalarena.execution.task import Outcome, Terms
from causalarena.execution.worker import Briefing, Order
from causalarena.plugin.sources import is_installed
from causalarena.sweep.blocks import TASK_SECONDS, Backlog, Block
from causalarena.sweep.loading import Sweep

TASKS_PER_SECOND = 200
"""With more workers than this, tasks are made longer, so that the driver keeps up."""
WAIT_SECONDS, SURVEY_SECONDS = 0.25, 1.0
BUSY_NOTICE_SECONDS = 30.0

logger = logging.getLogger(__name__)


def run_on_ray(
    sweep: Sweep, terms: Terms, rounds: Iterable[list[Block]], placement: Placement
) -> Iterator[list[Outcome]]:
    own_folders = [str(Path(folder).absolute()) for folder in sys.path if not is_installed(folder)]
    briefing = pickle.dumps(Briefing(terms, sweep.timeout, own_folders, sweep.shipment))
    stays_connected = ray.is_initialized()
    with packing(sweep.fingerprints), ExitStack() as session:
        packed((sweep.cells, sweep.methods))  # so that one that cannot travel is refused before Ray starts
        joined = session.enter_context(connected(placement))
        # An environment of its own gives the run fresh workers, with no earlier version of a plugin loaded.
        options = {"runtime_env": {"env_vars": {"CAUSALARENA_RUN": uuid4().hex}}} if joined else {}
        try:
            for count, blocks in enumerate(rounds):
                with ExitStack() as stack:
                    backlogs: dict[Crew, Backlog] = {}
                    for need, backlog in placement.backlogs(blocks, nodes(), can_grow=joined, quiet=count > 0).items():
                        crew = (GpuCrew if need.gpus else CpuCrew)(need, placement.workers if joined else None, options)
                        if stays_connected:  # or else Ray ends the tasks as this process leaves
                            stack.callback(crew.dismiss)
                        backlogs[crew] = backlog
                    recovery = Recovery(sweep.timeout, options)
                    yield from _Dispatcher(backlogs, ray.put(briefing), recovery, placement.wait).run()
        except (ConnectionError, RayError) as error:
            raise InfrastructureError(f"Ray failed: {describe(error)}. Finished fits are kept.") from error


class _Dispatcher:
    def __init__(self, backlogs: dict[Crew, Backlog], briefing: Any, recovery: Recovery, wait: float) -> None:
        self.backlogs, self.briefing, self.recovery, self.wait = backlogs, briefing, recovery, wait
        self.tasks: dict[Any, tuple[list[Block], str]] = {}
        self.whole_nodes: dict[Any, float] = {}
        self.false_starts, self.told_of_cuda = 0, False
        self.homeless_since: dict[Crew, float] = {}
        self.last_news = monotonic()
        self.survey()

    def run(self) -> Iterator[list[Outcome]]:
        self.fill()
        while crews := {ref: crew for crew in self.backlogs for ref in (*crew.busy, *crew.starting)}:
            # On a large cluster many tasks are taken at once, and stored as one part.
            finished, _ = ray.wait(list(crews), num_returns=max(1, len(self.tasks) // 8), timeout=WAIT_SECONDS)
            ends = [self.collect(reference, crews[reference]) for reference in finished]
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
        for crew, backlog in self.backlogs.items():
            crew.staff(backlog.tasks(up_to=max(1, crew.limit - len(crew.busy))))
            while backlog and crew.has_room():
                blocks, cpus = backlog.take(), crew.need.cpus
                if blocks[0].alone:
                    cpus = max(cpus, *(node.cpus for node in self.nodes))
                order = Order(packed(blocks), crew.need.gpus, self.aim, uuid4().hex)
                reference = crew.submit(self.briefing, order, cpus)
                self.tasks[reference] = (blocks, order.mark)
                if cpus > crew.need.cpus and isinstance(crew, CpuCrew):
                    self.whole_nodes[reference] = cpus

    def collect(self, reference: Any, crew: Crew) -> Outcome | Loss | InfrastructureError | None:
        """What came of a task, or of starting a worker."""
        self.last_news = monotonic()
        backlog, (blocks, mark) = self.backlogs[crew], self.tasks.pop(reference, ([], ""))
        try:
            outcome = ray.get(reference)
        except RayTaskError as error:
            if isinstance(error.cause, InfrastructureError):
                return error.cause
            return InfrastructureError(f"a worker could not run its task: {describe(error.cause)}")
        except RayError as error:
            crew.release(reference, alive=False)
            if blocks:
                return Loss(backlog, blocks, mark, error)
            self.false_starts += 1
            if self.false_starts > MAX_ATTEMPTS * crew.limit:
                return InfrastructureError(f"GPU workers keep dying as they start: {describe(error)}")
            return None
        crew.release(reference, alive=True)
        if blocks:
            self.false_starts = 0
            if crew.need.gpus and outcome.device == "cpu" and not self.told_of_cuda:
                self.told_of_cuda = True
                logger.warning("Ray gave a worker a GPU that its torch cannot use, so those fits run on the CPU.")
            backlog.note(outcome.fits, outcome.seconds, outcome.left_of(blocks), self.aim)
        return outcome

    def survey(self) -> None:
        """Follow the cluster's size. Never wait in silence, and never for ever on a node that does not come."""
        self.nodes, self.surveyed = nodes(), (now := monotonic())
        slots = {crew: sum(node.slots(crew.need) for node in self.nodes) for crew in self.backlogs}
        self.aim = max(TASK_SECONDS, max(slots.values(), default=0) / TASKS_PER_SECOND)
        largest = max(node.cpus for node in self.nodes)
        for reference in [reference for reference, cpus in self.whole_nodes.items() if cpus > largest]:
            del self.whole_nodes[reference]
            if reference in self.tasks:  # it comes back as lost, and asks for the largest node that is left
                ray.cancel(reference)
        for crew, backlog in self.backlogs.items():
            crew.resize(slots[crew])
            if slots[crew] or not (backlog or crew.busy):
                self.homeless_since.pop(crew, None)
            elif crew not in self.homeless_since:
                self.homeless_since[crew] = now
                logger.warning(f"No node has {crew.need}. Waiting up to {self.wait:g} s for an autoscaler to add one.")
            elif now - self.homeless_since[crew] > self.wait:
                raise InfrastructureError(
                    f"no node with {crew.need} came within {self.wait:g} s. Finished fits are kept."
                )
        if not (self.homeless_since or self.tasks) and now - self.last_news > BUSY_NOTICE_SECONDS:
            self.last_news = now
            logger.warning("Waiting for a GPU: other work on this cluster holds them all, or the cores beside them.")
