"""Running blocks wherever the user asked."""

import logging
from collections.abc import Generator

from causalarena.execution.task import Outcome, Terms, run_task
from causalarena.execution.watch import Watch
from causalarena.plugin.sources import note_imported_sources
from causalarena.sweep.blocks import Backlog, Block
from causalarena.sweep.loading import Sweep

logger = logging.getLogger(__name__)


def run_blocks(sweep: Sweep, blocks: list[Block], workers: int | None) -> Generator[Outcome, None, None]:
    """Yield each task's rows as it finishes."""
    libraries = {"numpy"}.union(*(print_.libraries for print_ in sweep.fingerprints))
    terms = Terms(sweep.design.seed, sweep.design.level, tuple(sorted(libraries)))
    if workers != 0:
        from causalarena.execution.dispatch import run_on_ray

        yield from run_on_ray(sweep, terms, blocks, workers)
        return
    if sweep.timeout:
        logger.warning("The timeout is not enforced without workers.")
    backlog = Backlog(blocks)
    while backlog:
        task = backlog.take()
        outcome = run_task(terms, task, Watch())
        backlog.note_pace(outcome.fits, outcome.seconds)
        backlog.put_back(outcome.left_of(task))
        yield outcome
    note_imported_sources()
