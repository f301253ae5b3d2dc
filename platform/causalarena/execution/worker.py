"""What runs in a Ray worker."""

import pickle
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ray

from causalarena.errors import InfrastructureError
from causalarena.execution.devices import claim_device, hide_gpus
from causalarena.execution.task import Outcome, Terms, run_task
from causalarena.execution.watch import Death, read_death, watching
from causalarena.plugin.external import missing_program
from causalarena.plugin.shipment import Shipment
from causalarena.plugin.snapshot import importing_as_of
from causalarena.plugin.sources import Source
from causalarena.sweep.blocks import estimators_in


@dataclass(frozen=True)
class Briefing:
    """Sent once for all of a run's tasks."""

    terms: Terms
    timeout: float | None
    import_path: list[str]
    shipment: Shipment


class Order(NamedTuple):
    blocks: bytes
    """Pickled apart, because their plugins can be imported only once the worker is briefed."""
    gpus: float
    aim: float
    mark: str


def work(briefing: bytes, order: Order) -> Outcome:
    briefed, sources = _settle_in(briefing)
    if not order.gpus:
        hide_gpus()
    with importing_as_of(sources):
        blocks, device = pickle.loads(order.blocks), claim_device(order.gpus)
        if fault := missing_program(estimators_in(blocks)):
            raise InfrastructureError(f"{fault}. Install it on every machine of the cluster. Finished fits are kept.")
        with watching(_marks() / order.mark, briefed.timeout) as watch:
            return run_task(briefed.terms, blocks, watch, device, order.aim)


class GpuWorker:
    """An actor, since Ray moves a plain worker between GPUs while CUDA keeps it on the first that it saw."""

    def ready(self) -> None:
        pass

    def work(self, briefing: bytes, order: Order) -> Outcome:
        return work(briefing, order)


def deaths_on_this_node(marks: list[str]) -> dict[str, Death]:
    return {mark: death for mark in marks if (death := read_death(_marks() / mark))}


@cache
def session_folder() -> Path:
    """Ray's own folder on this machine, which goes when the cluster's files do."""
    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name())


def unpack(shipment: Shipment) -> dict[str, Source]:
    """Make this process ready to import a run's plugins, or say why it cannot."""
    shipment.check_this_machine()
    sources, root = shipment.unpack(session_folder())
    sys.path.append(root)  # for packages that have no file of their own
    return sources


@cache
def _settle_in(briefing: bytes) -> tuple[Briefing, dict[str, Source]]:
    briefed = pickle.loads(briefing)
    sys.path[:] = dict.fromkeys([*briefed.import_path, *sys.path])
    return briefed, unpack(briefed.shipment)


def _marks() -> Path:
    # By node, so that a mark is found only while the node on which it was made lives.
    return session_folder() / "causalarena" / ray.get_runtime_context().get_node_id()
