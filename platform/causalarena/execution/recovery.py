"""Finding the fit to blame when a worker dies, and running the rest of its task again."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import ray
from ray.exceptions import OutOfMemoryError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from causalarena.execution.watch import Death, read_death
from causalarena.sweep.blocks import SIMULATION, Backlog, Block


def find_death(mark: Path) -> Death | None:
    if mark.exists():
        return read_death(mark)
    read = ray.remote(num_cpus=0)(read_death)
    nodes = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in ray.nodes() if node["Alive"]]
    return next(filter(None, ray.get([read.options(scheduling_strategy=node).remote(mark) for node in nodes])), None)


class Recovery:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._crashes: Counter[tuple] = Counter()

    def requeue(self, backlog: Backlog, blocks: list[Block], death: Death, error: Exception) -> None:
        """Put the task's work back, with the replicate that it died on set apart."""
        block = blocks[death.block]
        start, stop = death.replicate - death.replicate % block.stack, block.stack_end(death.replicate)
        suspect = block.between(start, stop)
        if len(suspect.replicates) > 1:
            suspect = replace(suspect, stack=1)
        elif verdict := self._verdict(block, death, error):
            suspect = replace(suspect, fatal={**block.fatal, death.position: verdict})
        backlog.retry([*blocks[: death.block], block.between(None, start)])
        backlog.retry([suspect])
        backlog.put_back([block.between(stop, None), *blocks[death.block + 1 :]])

    def _verdict(self, block: Block, death: Death, error: Exception) -> tuple[str, str] | None:
        if death.timed_out:
            return "timeout", f"no answer within the timeout of {self._timeout:g} s"
        cell, entrants = block.cells[death.position[0]]
        simulating = death.position[1] == SIMULATION
        call = (cell.key, None if simulating else entrants[death.position[1]].method.key, death.replicate)
        self._crashes[call] += 1
        if self._crashes[call] < 2:  # the first time, something else may have killed the worker
            return None
        cause = "ran out of memory" if isinstance(error, OutOfMemoryError) else "died"
        return "scenario_error" if simulating else "crashed", f"the worker {cause} in this call, on both attempts"
