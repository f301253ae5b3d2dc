"""The commands that run a sweep."""

import logging
import shlex
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import causalarena
from causalarena.cli.process import interruptible, plugins_print_to_stderr, program
from causalarena.cli.reading import BoardFormat, print_board

if TYPE_CHECKING:
    pass

logger = logging.getLogger(__name__)

GpuPolicy = StrEnum("GpuPolicy", "auto require off")


def run(
    sweep: Annotated[str, Argument(metavar="SWEEP", help="A sweep file, or the name of a bundled sweep.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="The results folder; results/NAME by default.")] = None,
    replicates: Annotated[int | None, Option(metavar="N", help="Replaces the sweep's number.")] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="One for each core by default; 0 runs in this process, without Ray.")
    ] = None,
    gpus: Annotated[GpuPolicy, Option(help="auto falls back to the CPU where there is no GPU.")] = GpuPolicy.auto,
    tracking_uri: Annotated[str | None, Option(metavar="URI", help="An MLflow server to log to.")] = None,
    no_tracking: Annotated[bool, Option("--no-tracking", help="Log nothing to MLflow.")] = False,
) -> None:
    """Run a sweep's missing fits, and print its leaderboard."""
    with plugins_print_to_stderr(), interruptible("Finished fits are saved; the same command resumes."):
        results = causalarena.run(
            sweep,
            out=out,
            workers=workers,
            gpus=gpus,
            tracking=not no_tracking,
            tracking_uri=tracking_uri,
            replicates=replicates,
        )
    print_board(results, BoardFormat.table)
    folder = shlex.quote(str(results.folder))
    if results.failed:
        logger.warning(
            f"\n{results.failed:,} of {results.fits:,} fits failed. For every cause: {program()} export {folder}"
        )
    logger.info(f"\nResults are in {results.folder}. To open them in MLflow: {program()} ui {folder}")
    raise typer.Exit(3 if results.tracking_error else 1 if results.failed else 0)


COMMANDS = {"run": run}
