"""Fitting what plugins ask for to the cores and GPUs that there are, and keeping each task to its share."""

import logging
import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from causalarena.environment import environment
from causalarena.errors import InfrastructureError
from causalarena.execution.blocks import GPU_STACK, Block

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
RESERVED_LABEL, FOR_GPU_FITS = "causalarena/reserved-for", "gpu"
"""Only GPU tasks run on a node with this Ray label and value, so an autoscaler never adds one just for its cores."""

logger = logging.getLogger(__name__)


class Resources(NamedTuple):
    cpus: float
    gpus: float

    def slots(self, need: "Resources") -> int:
        """Return how many tasks that need this much fit at once."""
        return int(min(have / wanted + 1e-6 for have, wanted in zip(self, need, strict=True) if wanted))

    def __str__(self) -> str:
        return f"{self.gpus:g} GPU and {self.cpus:g} CPU" if self.gpus else f"{self.cpus:g} CPU"


class ReservedNode(Resources):
    """A node that takes only the tasks that need a GPU."""

    def slots(self, need: Resources) -> int:
        return super().slots(need) if need.gpus else 0


def most_cpus(nodes: list[Resources], gpus: float) -> float:
    """Return the cores of the largest node that takes a task with this many GPUs, or 0 if there is none."""
    return max((node.cpus for node in nodes if node.cpus and node.slots(Resources(node.cpus, gpus))), default=0)


def usable_cpus() -> int:
    """Return the cores that this process may use, which a batch system or a container can limit."""
    import joblib

    return joblib.cpu_count()


def grant(
    blocks: list[Block], nodes: list[Resources], policy: str, *, can_grow: bool, quiet: bool = False
) -> dict[Resources, list[Block]]:
    """Group the blocks by the resources that their tasks will ask for, GPUs first.

    A request that no node can meet is cut down or refused, since Ray would wait for ever.
    """
    needs = dict.fromkeys(Resources(block.cpus, block.gpus) for block in blocks)
    granted = {need: _grant(need, nodes, policy, can_grow) for need in needs}
    if policy == "auto" and not quiet and (cut := [need for need in needs if granted[need].gpus < need.gpus]):
        most = granted[cut[0]].gpus
        logger.warning(
            f"No node has {cut[0].gpus:g} GPUs, so the plugins that ask for more get {most:g}."
            if most
            else "There is no GPU, so the plugins that ask for one run on the CPU."
        )
    placed = defaultdict(list)
    for block in blocks:
        need = granted[Resources(block.cpus, block.gpus)]
        stack = GPU_STACK if need.gpus and block.stack > 1 else block.stack
        placed[need].append(replace(block, cpus=need.cpus, gpus=need.gpus, stack=stack))
    return {need: placed[need] for need in sorted(placed, key=lambda need: -need.gpus)}


def _grant(need: Resources, nodes: list[Resources], policy: str, can_grow: bool) -> Resources:
    most = max(node.gpus for node in nodes)
    gpus = {"off": 0, "auto": min(need.gpus, most), "require": need.gpus}[policy]
    if gpus > most and not can_grow:
        raise InfrastructureError(
            f"GPUs are required, but a plugin asks for {gpus:g} and this machine has {most:g}. "
            "With --gpus auto it runs on what there is."
        )
    return Resources(min(need.cpus, most_cpus(nodes, gpus) or need.cpus), gpus)


@contextmanager
def limited_threads(cpus: float) -> Iterator[None]:
    threads = max(1, math.floor(cpus))
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # Torch keeps a count of its own, and overrides OpenMP's on first use.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads))
        # The variables reach the libraries that a plugin has yet to load.
        stack.enter_context(environment(dict.fromkeys(THREAD_VARIABLES, str(threads))))
        yield


def visible_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def claim_device(share: float) -> str:
    """Return the task's device, and cap its GPU memory, since Ray lets tasks on one GPU take each other's."""
    if not share or not visible_gpus():
        return "cpu"
    import torch

    torch.cuda.set_per_process_memory_fraction(float(min(share, 1)))
    return "cuda"


def hide_gpus() -> None:
    """Hide the GPUs, all of which Ray leaves visible to a task that asked for none."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
