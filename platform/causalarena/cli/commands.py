import logging
import os
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import causalarena

if TYPE_CHECKING:
    from causalarena.results.tables import Results

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
logger = logging.getLogger(__name__)

Folder = Annotated[Path, Argument(metavar="DIR", help="A results folder.")]
BoardFormat = StrEnum("BoardFormat", "table csv json markdown latex")
GpuPolicy = StrEnum("GpuPolicy", "auto require off")
ExportFormat = StrEnum("ExportFormat", "csv parquet")


def _show_version(asked: bool) -> None:
    if asked:
        print(version("causalarena"))
        raise typer.Exit


@app.callback()
def about(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Find out which causal estimator to trust, by simulation against a known truth."""


@app.command()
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
    with _plugins_print_to_stderr(), _interruptible("Finished fits are saved; the same command resumes."):
        results = causalarena.run(
            sweep,
            out=out,
            workers=workers,
            gpus=gpus,
            tracking=not no_tracking,
            tracking_uri=tracking_uri,
            replicates=replicates,
        )
    _print_board(results, BoardFormat.table)
    folder = shlex.quote(str(results.folder))
    if results.failed:
        logger.warning(
            f"\n{results.failed:,} of {results.fits:,} fits failed. For every cause: {_program()} export {folder}"
        )
    logger.info(f"\nResults are in {results.folder}. To open them in MLflow: {_program()} ui {folder}")
    raise typer.Exit(3 if results.tracking_error else 1 if results.failed else 0)


@app.command()
def leaderboard(
    folder: Folder,
    by: Annotated[str | None, Option(metavar="MEASURE", help="Rank on this measure, such as rmse.")] = None,
    reference: Annotated[
        str | None, Option(metavar="LABEL", help="The estimator that relative_precision compares with.")
    ] = None,
    format: Annotated[BoardFormat, Option(help="csv and json hold every measure.")] = BoardFormat.table,
) -> None:
    """Score and rank the estimators in each cell."""
    _print_board(causalarena.load(folder), format, by, reference)


@app.command()
def export(
    folder: Folder,
    format: Annotated[ExportFormat, Option(help="parquet is written to DIR/export.parquet.")] = ExportFormat.csv,
) -> None:
    """Write one row per fit and estimand, as csv to standard output."""
    from causalarena_dashboards.data import write_csv

    fits = causalarena.export(folder)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `| head` ends this as it does any other filter
    if format is ExportFormat.csv:
        write_csv(fits, sys.stdout)
        return
    file = folder / "export.parquet"
    fits.to_parquet(file, index=False)
    print(file)


@app.command("list")
def list_(
    files: Annotated[list[Path] | None, Option("--plugins", metavar="FILE", help="List this file's too.")] = None,
) -> None:
    """List the scenarios, estimators and bundled sweeps."""
    from causalarena_dashboards.terminal import catalogue

    with _plugins_print_to_stderr():
        plugins = causalarena.list_plugins(files or ())
    print(catalogue(plugins, shutil.get_terminal_size().columns))


@app.command()
def ui(
    folder: Folder, port: Annotated[int | None, Option(metavar="N", help="5000 by default, or any free port.")] = None
) -> None:
    """Open a sweep's runs in MLflow, on this machine only."""
    with _interruptible("MLflow is stopped."), causalarena.ui(folder, port=port) as server:
        print(server.url, flush=True)
        logger.info("Open the link in a browser. Ctrl-C stops the server.")
        server.wait()


def _print_board(results: "Results", format: str, by: str | None = None, reference: str | None = None) -> None:
    from causalarena_dashboards import data, documents, terminal

    board, design = results.leaderboard(by, reference), results.design
    if format == "csv":
        data.write_csv(board, sys.stdout)
    elif format == "json":
        data.write_json(board, sys.stdout)
    elif format == "table":
        title = f"{design.name}: {design.replicates:,} replicates, {design.level * 100:g}% intervals"
        print(terminal.leaderboard(board, title, shutil.get_terminal_size().columns), flush=True)
    else:
        print(documents.markdown(board) if format == "markdown" else documents.latex(board))


@contextmanager
def _plugins_print_to_stderr() -> Iterator[None]:
    """Standard output is for data, even against native code and child processes."""
    data = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(data, 1)
        os.close(data)


@contextmanager
def _interruptible(farewell: str) -> Iterator[None]:
    """A closed terminal or a `kill` cleans up as Ctrl-C does."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        logger.warning("Interrupted. %s", farewell)
        raise typer.Exit(130) from None


def _program() -> str:
    """How to call this program again, whether or not its environment is active."""
    called = Path(sys.argv[0])
    if called.name != "causalarena":
        return f"{shlex.quote(sys.executable)} -m causalarena"
    if shutil.which("causalarena") == str(called):
        return "causalarena"
    return shlex.quote(str(called.relative_to(Path.cwd()) if called.is_relative_to(Path.cwd()) else called))
