"""The workers for one kind of request: plain Ray tasks on CPUs, long-lived actors on GPUs."""

from typing import Any

import ray

from causalarena.execution.placement import Resources
from causalarena.execution.worker import GpuWorker, work

TASKS_PER_SLOT = 2


class Crew:
    def __init__(self, need: Resources, most: int | None, options: dict[str, Any]) -> None:
        self.need, self._most = need, most
        self._options = {"num_cpus": need.cpus, "num_gpus": need.gpus, **options}
        self.busy: dict[Any, Any] = {}
        """By the reference of each task in flight, its worker if that is known."""
        self.starting: dict[Any, Any] = {}
        # Ray's own retries would hide which fit is at fault, and are unlimited after a memory kill.
        self._work = ray.remote(max_retries=0, **self._options)(work)
        self._limit = 0

    def staff(self, slots: int, tasks: int) -> None:
        """Adjust to a cluster with room for `slots` of these tasks at once, when at most `tasks` are waiting."""
        self._limit = self._most or TASKS_PER_SLOT * max(slots, 1)

    def has_room(self) -> bool:
        return len(self.busy) < self._limit

    def submit(self, *arguments: Any) -> Any:
        reference = self._work.remote(*arguments)
        self.busy[reference] = None
        return reference

    def release(self, reference: Any, alive: bool) -> None:
        del self.busy[reference]

    def dismiss(self) -> None:
        for reference in self.busy:
            ray.cancel(reference, force=True)


class GpuCrew(Crew):
    """An actor gets work only once it runs, so nothing is stuck behind one that has yet to find a place."""

    def __init__(self, need: Resources, most: int | None, options: dict[str, Any]) -> None:
        super().__init__(need, most, options)
        self._actor = ray.remote(**self._options)(GpuWorker)
        self._idle: list[Any] = []

    def staff(self, slots: int, tasks: int) -> None:
        # With no slot at all, the one waiting actor is what tells an autoscaler to add a node.
        wanted = min(max(slots, 1), self._most or slots or 1, len(self.busy) + tasks)
        if not wanted:
            self.dismiss()
        for _ in range(wanted - len(self.busy) - len(self.starting) - len(self._idle)):
            actor = self._actor.remote()
            self.starting[actor.ready.remote()] = actor

    def has_room(self) -> bool:
        return bool(self._idle)

    def submit(self, *arguments: Any) -> Any:
        actor = self._idle.pop()
        reference = actor.work.remote(*arguments)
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
