"""Keeping Ray's workers busy."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any
from uuid import uuid4

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from causalarena.errors import InfrastructureError, InputError, describe
from causalarena.execution.crews import Crew, GpuCrew
from causalarena.execution.local_ray import local_ray
from causalarena.execution.placement import Placement, Resources
from causalarena.execution.recovery import Recovery, find_death
from causalarena.execution.task import Outcome, Terms
from causalarena.execution.worker import Briefing
from causalarena.sweep.blocks import Backlog, Block
from causalarena.sweep.loading import Sweep

MAX_UNEXPLAINED_DEATHS = 5
SURVEY_SECONDS = 1.0
BUSY_NOTICE_SECONDS = 30.0

logger = logging.getLogger(__name__)


def run_on_ray(sweep: Sweep, terms: Terms, blocks: list[Block], placement: Placement) -> Iterator[list[Outcome]]:
    """Use the Ray that this process is connected to, or else a local one for the length of the run."""
    with ExitStack() as stack:
        for name in {name for found in sweep.fingerprints for name in found.by_value} & set(sys.modules):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        _pickled((sweep.cells, sweep.methods))
        options: dict[str, Any] = {}
        if joined := ray.is_initialized():
            # An environment of its own gives the run fresh workers, with no earlier version of a plugin loaded.
            options["runtime_env"] = {"env_vars": {"CAUSALARENA_RUN": uuid4().hex}}
        else:
            stack.enter_context(local_ray(placement.workers))
        backlogs = {}
        for need, backlog in placement.backlogs(blocks, _nodes(), can_grow=joined).items():
            crew = (GpuCrew if need.gpus else Crew)(need, placement.workers if joined else None, options)
            stack.callback(crew.dismiss)
            backlogs[crew] = backlog
        marks = Path(stack.enter_context(TemporaryDirectory(prefix="causalarena-", ignore_cleanup_errors=True)))
        briefing = Briefing(terms, sweep.timeout, [str(Path(folder).absolute()) for folder in sys.path], sweep.sources)
        yield from _Dispatcher(backlogs, briefing, marks, placement.wait).run()


def _pickled(plugins: Any) -> bytes:
    try:
        return cloudpickle.dumps(plugins)
    except Exception as error:
        raise InputError(
            f"a plugin cannot be sent to a worker: {describe(error)}. Move it to a file, or use no workers."
        ) from error


def _nodes() -> list[Resources]:
    offers = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Resources(offer.get("CPU", 0), offer.get("GPU", 0)) for offer in offers]


class _Dispatcher:
    def __init__(self, backlogs: dict[Crew, Backlog], briefing: Briefing, marks: Path, wait: float) -> None:
        self.backlogs, self.marks, self.wait = backlogs, marks, wait
        self.briefing, self.recovery = ray.put(briefing), Recovery(briefing.timeout)
        self.tasks: dict[Any, tuple[list[Block], Path]] = {}
        self.unexplained, self.told_of_cuda = 0, False
        self.nodes, self.surveyed, self.last_news = _nodes(), monotonic(), monotonic()
        self.homeless_since: dict[Crew, float] = {}

    def run(self) -> Iterator[list[Outcome]]:
        self.fill()
        while crews := {ref: crew for crew in self.backlogs for ref in (*crew.busy, *crew.starting)}:
            finished, _ = ray.wait(list(crews), timeout=SURVEY_SECONDS)
            outcome = self.collect(finished[0], crews[finished[0]]) if finished else None
            if monotonic() - self.surveyed > SURVEY_SECONDS:
                self.survey()
            self.fill()
            if outcome:
                yield [outcome]

    def slots(self, crew: Crew) -> int:
        return sum(node.slots(crew.need) for node in self.nodes)

    def fill(self) -> None:
        for crew, backlog in self.backlogs.items():
            slots = self.slots(crew)
            crew.staff(slots, backlog.tasks(up_to=max(slots, 1)))
            while backlog and crew.has_room():
                blocks, mark = backlog.take(), self.marks / uuid4().hex
                self.tasks[crew.submit(self.briefing, _pickled(blocks), crew.need.gpus, mark)] = (blocks, mark)

    def collect(self, reference: Any, crew: Crew) -> Outcome | None:
        self.last_news = monotonic()
        backlog, (blocks, mark) = self.backlogs[crew], self.tasks.pop(reference, ([], None))
        try:
            outcome = ray.get(reference)
        except RayTaskError as error:
            raise InfrastructureError(f"a worker could not run its task: {describe(error.cause)}") from error
        except RayError as error:
            crew.release(reference, alive=False)
            if mark and (death := find_death(mark)):
                self.recovery.requeue(backlog, blocks, death, error)
                return None
            self.unexplained += 1
            if self.unexplained >= MAX_UNEXPLAINED_DEATHS + 2 * self.slots(crew):
                raise InfrastructureError(f"Ray's workers keep dying outside any fit: {describe(error)}") from error
            backlog.retry(blocks)
            return None
        crew.release(reference, alive=True)
        if blocks:
            self.unexplained = 0
            if crew.need.gpus and outcome.device == "cpu" and not self.told_of_cuda:
                self.told_of_cuda = True
                logger.warning("Ray gave a worker a GPU that its torch cannot use, so those fits run on the CPU.")
            backlog.note(outcome.fits, outcome.seconds, outcome.left_of(blocks))
        return outcome

    def survey(self) -> None:
        """Never wait in silence, and never for ever on a node that does not come."""
        self.nodes, self.surveyed = _nodes(), (now := monotonic())
        for crew, backlog in self.backlogs.items():
            if self.slots(crew) or not (backlog or crew.busy):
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
