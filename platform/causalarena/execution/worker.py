"""What runs in a Ray worker."""

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

from causalarena.execution.devices import claim_device, hide_gpus
from causalarena.execution.task import Outcome, Terms, run_task
from causalarena.execution.watch import watching
from causalarena.plugin.snapshot import importing_as_of
from causalarena.plugin.sources import Source


@dataclass(frozen=True)
class Briefing:
    """Sent once for all of a run's tasks."""

    terms: Terms
    timeout: float | None
    import_path: list[str]
    sources: dict[str, Source]


def work(briefing: Briefing, pickled_blocks: bytes, gpus: float, mark: Path) -> Outcome:
    # The blocks come as bytes because their plugins can be imported only once all this is set.
    sys.path[:] = dict.fromkeys([*briefing.import_path, *sys.path])
    if not gpus:
        hide_gpus()
    with importing_as_of(briefing.sources):
        blocks, device = pickle.loads(pickled_blocks), claim_device(gpus)
        with watching(mark, briefing.timeout) as watch:
            return run_task(briefing.terms, blocks, watch, device)


class GpuWorker:
    """An actor, since Ray moves a plain worker between GPUs while CUDA keeps it on the first that it saw."""

    def ready(self) -> None:
        pass

    def work(self, briefing: Briefing, pickled_blocks: bytes, gpus: float, mark: Path) -> Outcome:
        return work(briefing, pickled_blocks, gpus, mark)
