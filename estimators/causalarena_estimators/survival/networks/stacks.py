"""How the work is cut into tensor programs. It depends on one fit's size alone, or it would change results."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from causalarena_estimators.survival.networks.training import can_compile

CACHE = 90_000
"""Units times people in one program, for its tensors to stay in a CPU's cache."""
CALL_COST, WORTH_COMPILING = 20_000, 1e7
"""In evaluations of a unit for a person, at each visit. With 3 visits the second is about half a second."""
MAX_COMPILED_VISITS = 16
"""Visits are unrolled, so the time to compile grows with them."""


class Plan(NamedTuple):
    compiled: bool
    replicates: int | None
    """In one program; None for all."""
    groups_of_starts: int


def plan(device: str, visits: int, batch: int, starts: int, units: int, steps: int) -> Plan:
    """An LSTM's unit counts as two."""
    size = starts * units * batch
    pays = visits <= MAX_COMPILED_VISITS and steps * (CALL_COST + size) > WORTH_COMPILING
    compiled = pays and can_compile(device)
    if device != "cpu":
        return Plan(compiled, None, 1)
    # Torch's own kernels round an element by its place in the tensor, and training magnifies that. The compiler's
    # do not, but it would make another program for a single replicate or start.
    replicates = min(max(CACHE // size, 2), 8) if compiled else 1
    return Plan(compiled, replicates, max(1, min(math.ceil(replicates * size / CACHE), starts // 2)))


def alike(shapes: Sequence[Hashable]) -> list[list[int]]:
    """The positions of the data sets of each shape."""
    positions = defaultdict(list)
    for position, shape in enumerate(shapes):
        positions[shape].append(position)
    return list(positions.values())


def in_stacks(positions: list[int], most: int | None) -> list[list[int]]:
    return [positions[start : start + most] for start in range(0, len(positions), most)] if most else [positions]
