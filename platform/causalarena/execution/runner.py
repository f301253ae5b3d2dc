"""Running blocks wherever the user asked."""

import logging
import os
import sys
from collections.abc import Generator, Iterable, Iterator
from itertools import chain

from causalarena.errors import InputError
from causalarena.execution.devices import visible_gpus
from causalarena.execution.placement import Placement, Resources
from causalarena.execution.task import Outcome, Terms, run_task
from causalarena.execution.watch import Watch
from causalarena.plugin.external import missing_program
from causalarena.plugin.snapshot import importing_as_of
from causalarena.plugin.sources import note_imported_sources
from causalarena.sweep.blocks import Block, estimators_in
from causalarena.sweep.loading import Sweep

logger = logging.getLogger(__name__)


def run_blocks(
    sweep: Sweep, blocks: list[Block], placement: Placement, later: Iterable[list[Block]] = ()
) -> Generator[list[Outcome], None, None]:
    """Yield tasks' outcomes as they finish, several at once where many workers run.

    Each list in `later` is asked for once all before it is done, so it may depend on that.
    """
    if _stays_on_this_machine(placement) and (fault := missing_program(estimators_in(blocks))):
        raise InputError(f"{fault}. Install it, or leave the estimator out.")
    libraries = {"numpy"}.union(*(found.libraries for found in sweep.fingerprints))
    terms = Terms(sweep.design.seed, sweep.design.level, tuple(sorted(libraries)))
    rounds = chain([blocks], later)
    if placement.workers == 0:
        yield from _run_here(sweep, terms, rounds, placement)
    else:
        from causalarena.execution.dispatch import run_on_ray

        yield from run_on_ray(sweep, terms, rounds, placement)


def _stays_on_this_machine(placement: Placement) -> bool:
    joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return placement.workers == 0 or not (placement.address or joined)


def this_machine(blocks: list[Block], placement: Placement) -> Resources:
    wants_gpu = placement.gpus != "off" and any(block.gpus for block in blocks)
    return Resources(placement.workers or os.cpu_count() or 1, visible_gpus() if wants_gpu else 0)


def _run_here(
    sweep: Sweep, terms: Terms, rounds: Iterable[list[Block]], placement: Placement
) -> Iterator[list[Outcome]]:
    if sweep.timeout:
        logger.warning("The timeout is not enforced without workers.")
    with importing_as_of(sweep.shipment.sources):
        for count, blocks in enumerate(rounds):
            machine = this_machine(blocks, placement)
            for need, backlog in placement.backlogs(blocks, [machine], can_grow=False, quiet=count > 0).items():
                while backlog:
                    task = backlog.take()
                    # Tasks run one at a time here, so there is nobody to share the GPU with.
                    outcome = run_task(terms, task, Watch(), "cuda" if need.gpus else "cpu")
                    backlog.note(outcome.fits, outcome.seconds, outcome.left_of(task))
                    yield [outcome]
    note_imported_sources()
