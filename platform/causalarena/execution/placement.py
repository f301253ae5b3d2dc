"""Fitting what plugins ask for to what there is. Ray would wait for ever on a request that no node can meet."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from causalarena.errors import InfrastructureError, InputError, unknown
from causalarena.sweep.blocks import GPU_STACK, Backlog, Block

POLICIES = ("auto", "require", "off")

logger = logging.getLogger(__name__)


class Resources(NamedTuple):
    cpus: float
    gpus: float

    def slots(self, need: "Resources") -> int:
        """How many tasks that need this much fit at once."""
        return int(min(have / wanted + 1e-6 for have, wanted in zip(self, need, strict=True) if wanted))

    def __str__(self) -> str:
        return f"{self.gpus:g} GPU and {self.cpus:g} CPU" if self.gpus else f"{self.cpus:g} CPU"


@dataclass(frozen=True)
class Placement:
    workers: int | None = None
    gpus: str = "auto"
    wait: float = 600
    """Seconds to wait for an autoscaler to add a node that the run cannot do without."""
    address: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers >= 0):
            raise InputError(f"workers must be a whole number from 0 up, not {self.workers!r}")
        if self.gpus not in POLICIES:
            raise InputError(unknown("GPU policy", self.gpus, POLICIES))
        if not (isinstance(self.wait, int | float) and self.wait >= 0):
            raise InputError(f"wait must be a number of seconds, not {self.wait!r}")
        if self.address is not None and not re.fullmatch(r"auto|(ray://)?[^/\s]+:\d{1,5}", str(self.address)):
            raise InputError(
                f"the address must be auto, HOST:6379 or ray://HOST:10001, not {self.address!r}. "
                "A dashboard's http address is for the command submit."
            )
        if self.address and self.workers == 0:
            raise InputError("with 0 workers the fits run in this process, so the address would go unused")

    def backlogs(
        self, blocks: list[Block], nodes: list[Resources], *, can_grow: bool, quiet: bool = False
    ) -> dict[Resources, Backlog]:
        """The blocks by the resources that each of their tasks will ask for, GPUs first."""
        needs = dict.fromkeys(Resources(block.cpus, block.gpus) for block in blocks)
        granted = {need: self._grant(need, nodes, can_grow) for need in needs}
        if self.gpus == "auto" and not quiet and (cut := [need for need in needs if granted[need].gpus < need.gpus]):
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
        return {need: Backlog(placed[need]) for need in sorted(placed, key=lambda need: -need.gpus)}

    def _grant(self, need: Resources, nodes: list[Resources], can_grow: bool) -> Resources:
        most = max(node.gpus for node in nodes)
        gpus = {"off": 0, "auto": min(need.gpus, most), "require": need.gpus}[self.gpus]
        if gpus > most and not can_grow:
            raise InfrastructureError(
                f"GPUs are required, but a plugin asks for {gpus:g} and this machine has {most:g}. "
                "With --gpus auto it runs on what there is."
            )
        cpus = max((node.cpus for node in nodes if node.gpus >= gpus), default=0)
        return Resources(min(need.cpus, cpus or need.cpus), gpus)
