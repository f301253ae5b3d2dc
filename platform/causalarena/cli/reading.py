"""The commands that read results."""

import logging
import shutil
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import causalarena
from causalarena.cli.process import interruptible

if TYPE_CHECKING:
    from causalarena.results.tables import Results

logger = logging.getLogger(__name__)

Folder = Annotated[Path, Argument(metavar="DIR", help="A results folder.")]
BoardFormat = StrEnum("BoardFormat", "table csv json markdown latex")
ExportFormat = StrEnum("ExportFormat", "csv parquet")


def leaderboard(
    folder: Folder,
    by: Annotated[str | None, Option(metavar="MEASURE", help="Rank on this measure, such as rmse.")] = None,
    reference: Annotated[
        str | None, Option(metavar="LABEL", help="The estimator that relative_precision compares with.")
    ] = None,
    format: Annotated[BoardFormat, Option(help="csv and json hold every measure.")] = BoardFormat.table,
) -> None:
    """Score and rank the estimators in each cell."""
    print_board(causalarena.load(folder), format, by, reference)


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


def ui(
    folder: Folder, port: Annotated[int | None, Option(metavar="N", help="5000 by default, or any free port.")] = None
) -> None:
    """Open a sweep's runs in MLflow, on this machine only."""
    with interruptible("MLflow is stopped."), causalarena.ui(folder, port=port) as server:
        print(server.url, flush=True)
        logger.info("Open the link in a browser. Ctrl-C stops the server.")
        server.wait()


def print_board(results: "Results", format: str, by: str | None = None, reference: str | None = None) -> None:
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


COMMANDS = {"leaderboard": leaderboard, "export": export, "ui": ui}
