"""The command line: thin commands over the Python functions."""

import atexit
import gc
import io
import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer
from typer import Option

from causalarena.cli import authoring, estimating, reading, running
from causalarena.cli.process import Command
from causalarena.errors import InfrastructureError, InputError, refuse_windows

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (running, reading, authoring):
    for name, command in group.COMMANDS.items():
        app.command(name, cls=Command)(command)
app.command("estimate", cls=Command, context_settings=estimating.PASS_ON)(estimating.estimate)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("causalarena"))
        raise typer.Exit


@app.callback()
def about(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Find out which causal estimator to trust, by simulation against a known truth."""


class _ToStandardError(logging.Handler):
    """Looks the stream up each time, since the progress bar swaps it to keep itself at the bottom."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def main() -> None:
    # Python would otherwise spend a third of a short command searching freshly imported libraries for garbage.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("causalarena")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_ToStandardError()], False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        refuse_windows()
        try:
            app(prog_name="causalarena")
        finally:
            sys.stdout.flush()
    except (InputError, InfrastructureError, OSError) as error:
        logger.error("error: %s", error)
        sys.stdout = sys.stderr  # Otherwise Python would try a failed flush again as it exits.
        sys.exit(2 if isinstance(error, InputError) else 3)
