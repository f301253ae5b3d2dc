"""The workers for one kind of request: plain Ray tasks on CPUs, long-lived actors on GPUs."""

from abc import ABC, abstractmethod
from typing import Any

import ray

from causalarena.execution.placement import Resources
from causalarena.execution.worker import GpuWorker, Order, work

ASKED_PER_SLOT = 2
"""What cannot run yet keeps a worker from idling, and tells an autoscaler to add nodes."""
LINGER_SECONDS = 5


class Crew(ABC):
    def __init__(self, need: Resources, most: int | None, options: dict[str, Any]) -> None:
        self.need, self._most = need, most
        self._options = {"num_cpus": need.cpus, "num_gpus": need.gpus, **options}
        self.busy: dict[Any, Any] = {}
        """By the reference of each task in flight, its worker if that is known."""
        self.starting: dict[Any, Any] = {}
        self.limit = 0

    def resize(self, slots: int) -> None:
        """Adjust to a cluster with room for `slots` of these tasks at once."""
        self.limit = self._most or ASKED_PER_SLOT * max(slots, 1)

    @abstractmethod
    def has_room(self) -> bool: ...

    @abstractmethod
    def staff(self, tasks: int) -> None:
        """Get ready for at most this many more tasks."""

    @abstractmethod
    def submit(self, briefing: Any, order: Order, cpus: float) -> Any: ...

    @abstractmethod
    def release(self, reference: Any, alive: bool) -> None: ...

    @abstractmethod
    def dismiss(self) -> None: ...


class CpuCrew(Crew):
    def __init__(self, need: Resources, most: int | None, options: dict[str, Any]) -> None:
        super().__init__(need, most, options)
        # Ray's own retries would hide which fit is at fault, and are unlimited after a memory kill.
        self._work = ray.remote(max_retries=0, **self._options)(work)

    def has_room(self) -> bool:
        return len(self.busy) < self.limit

    def staff(self, tasks: int) -> None:
        """Ray starts workers as tasks need them."""

    def submit(self, briefing: Any, order: Order, cpus: float) -> Any:
        task = self._work if cpus == self.need.cpus else self._work.options(num_cpus=cpus)
        reference = task.remote(briefing, order)
        self.busy[reference] = None
        return reference

    def release(self, reference: Any, alive: bool) -> None:
        del self.busy[reference]

    def dismiss(self) -> None:
        if not self.busy:
            return
        # Cancelling a task just as it finishes can abort this process, so only those that linger are cancelled.
        for reference in ray.wait(list(self.busy), num_returns=len(self.busy), timeout=LINGER_SECONDS)[1]:
            ray.cancel(reference, force=True)


class GpuCrew(Crew):
    """An actor gets work only once it runs, so nothing is stuck behind one that has yet to find a place."""

    def __init__(self, need: Resources, most: int | None, options: dict[str, Any]) -> None:
        super().__init__(need, most, options)
        self._actor = ray.remote(**self._options)(GpuWorker)
        self._idle: list[Any] = []

    def has_room(self) -> bool:
        return bool(self._idle)

    def staff(self, tasks: int) -> None:
        wanted = min(self.limit, len(self.busy) + tasks)
        if not wanted:
            self.dismiss()
        for _ in range(wanted - len(self.busy) - len(self.starting) - len(self._idle)):
            actor = self._actor.remote()
            self.starting[actor.ready.remote()] = actor

    def submit(self, briefing: Any, order: Order, cpus: float) -> Any:
        actor = self._idle.pop()
        reference = actor.work.remote(briefing, order)
        self.busy[reference] = actor
        return reference

    def release(self, reference: Any, alive: bool) -> None:
        actor = (self.busy if reference in self.busy else self.starting).pop(reference)
        if alive:
            self._idle.append(actor)

    def dismiss(self) -> None:
        for actor in (*self._idle, *self.starting.values(), *self.busy.values()):
            ray.kill(actor)
        self._idle, self.starting, self.busy = [], {}, {}
