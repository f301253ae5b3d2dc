"""The commands that read results."""

import logging
import shutil
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Argument, Option

import causalarena
from causalarena.cli.process import interruptible, with_options
from causalarena.errors import InputError, name_and_value

if TYPE_CHECKING:
    from causalarena.results.results import Results

logger = logging.getLogger(__name__)

Folder = Annotated[str, Argument(metavar="DIR", help="A results folder.")]
Sources = Annotated[
    list[str], Argument(metavar="DIR|FILE...", help="Results folders, or tables of fits from other software.")
]
By = Annotated[str | None, Option(metavar="MEASURE", help="Rank on this measure, such as rmse.")]
Reference = Annotated[str | None, Option(metavar="LABEL", help="The estimator that relative_precision compares with.")]
Where = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="Keep these fits, as in n=100 or estimand=att. Repeat a name to keep several."),
]
ROLES = (
    "FILE's column for replicate, estimator, estimate, se, variance, lower, upper, p_value, truth, estimand or "
    "seconds. Put commas between several: estimate=A,B has a column for each estimator, and estimator=A,B names one "
    "by two columns."
)
FOR_EACH: dict[str, Any] = {"metavar": "[ESTIMAND=]X", "show_default": False}
OWN_MEASURES: dict[str, Any] = {
    "metavar": "FILE",
    "help": "A Python file with measures of your own.",
    "show_default": False,
}
with_table_options = with_options(
    truth=(list[str], Option([], help="FILE's true value, unless it has a column for it.", **FOR_EACH)),
    null=(list[str], Option([], help="The value that power tests against; 0 in a FILE by default.", **FOR_EACH)),
    columns=(list[str], Option([], "--column", metavar="ROLE=NAME", help=ROLES, show_default=False)),
    group=(list[str], Option([], metavar="COLUMN", help="A column that tells FILE's cells apart.", show_default=False)),
    estimand=(str | None, Option(None, metavar="NAME", help="FILE's estimand, unless it has a column for it.")),
    level=(float | None, Option(None, metavar="P", help="The level of FILE's intervals; 0.95 by default.")),
    df=(str | None, Option(None, metavar="N|COLUMN", help="Make t intervals of FILE's SEs, not normal ones.")),
    first_replicate=(int | None, Option(None, metavar="N", help="FILE's number for a folder's replicate 0.")),
    plugins=(list[Path], Option([], **OWN_MEASURES)),
)
BoardFormat = StrEnum("BoardFormat", "table csv json markdown latex")
MethodsFormat = StrEnum("MethodsFormat", "markdown latex")
ExportFormat = StrEnum("ExportFormat", "csv parquet")


@with_table_options
def leaderboard(
    sources: Sources,
    by: By = None,
    reference: Reference = None,
    where: Where = None,
    overall: Annotated[bool, Option("--overall", help="Only the ranks across cells.")] = False,
    pairs: Annotated[bool, Option("--pairs", help="The paired difference between every two estimators.")] = False,
    whole: Annotated[bool, Option("--all", help="Every cell, though the board has over 500 rows.")] = False,
    format: Annotated[BoardFormat, Option(help="csv and json hold every measure.")] = BoardFormat.table,
    measures: Annotated[
        list[str] | None, Option("--measures", "--measure", metavar="A,B", help="Show these, as in bias,coverage.")
    ] = None,
    across: Annotated[
        str | None, Option(metavar="NAME", help="Put this across the columns: estimator, estimand or a parameter.")
    ] = None,
    no_mcse: Annotated[bool, Option("--no-mcse", help="Leave out the Monte Carlo SEs.")] = False,
    **table: Any,
) -> None:
    """Score and rank the estimators, in each cell and across cells."""
    from causalarena_dashboards import columns, formats

    if overall and pairs:
        raise InputError("choose one of --overall and --pairs")
    if (laid_out := measures or across or no_mcse) and (overall or pairs):
        raise InputError("--measures, --across and --no-mcse do not go with --overall or --pairs")
    results = causalarena.load(sources, **table).where(_by_name("--where", where))
    if overall:
        formats.write(results.overall(by), format, sys.stdout, columns.of_overall)
    elif pairs:
        formats.write(results.pairs(by), format, sys.stdout, columns.of_pairs)
    elif laid_out:
        print(results.table(format, measures or (), across=across, mcse=not no_mcse, by=by, reference=reference))
    else:
        print_board(results, format, by, reference, whole)


@with_table_options
def report(
    sources: Sources,
    out: Annotated[Path | None, Option(metavar="FILE", help="DIR/report.html by default.")] = None,
    by: By = None,
    reference: Reference = None,
    where: Where = None,
    **table: Any,
) -> None:
    """Write the verdict, the boards and the charts as one HTML file, and print its path."""
    print(causalarena.report(sources, out=out, by=by, reference=reference, where=_by_name("--where", where), **table))


@with_table_options
def methods(
    sources: Sources,
    format: Annotated[MethodsFormat, Option(help="latex needs no package.")] = MethodsFormat.markdown,
    by: By = None,
    where: Where = None,
    **table: Any,
) -> None:
    """Print a paper's methods section: the study's aims, data, estimands, methods and measures."""
    print(causalarena.load(sources, **table).where(_by_name("--where", where)).methods_section(format, by=by))


@with_table_options
def figure(
    sources: Sources,
    chart: Annotated[str, Argument(metavar="CHART", help="Such as ranks, heat, curve, forest, zip, box or scatter.")],
    out: Annotated[Path, Argument(metavar="OUT", help="A file that ends in .svg, .pdf or .png.")],
    choices: Annotated[
        list[str] | None, Option("--set", metavar="OPTION=VALUE", help="One of the chart's, as in measure=bias.")
    ] = None,
    by: By = None,
    where: Where = None,
    **table: Any,
) -> None:
    """Save one of the report's charts, and print its path."""
    from causalarena_dashboards.figure import FORMATS

    if out.suffix.lower() not in FORMATS or not out.expanduser().parent.is_dir():
        raise InputError(
            f"a figure needs a name that ends in {' or '.join(FORMATS)}, in a folder that exists, not {out}"
        )
    results = causalarena.load(sources, **table)
    options = {option: values[0] for option, values in _by_name("--set", choices).items()}
    print(results.where(_by_name("--where", where)).figure(chart, options, by=by).save(out))


def export(
    folder: Folder,
    format: Annotated[ExportFormat, Option(help="parquet is written to DIR/export.parquet.")] = ExportFormat.csv,
) -> None:
    """Write one row per fit and estimand, as csv to standard output."""
    from causalarena.results.reading import with_caveats
    from causalarena.results.results import read_folder
    from causalarena_dashboards.data import save_table, write_csv

    results = with_caveats(read_folder(folder))
    fits = results.export()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # This lets `| head` end the command as it does any other filter.
    if format is ExportFormat.csv:
        write_csv(fits, sys.stdout)
        return
    file = results.folder / "export.parquet"
    save_table(fits, file)
    print(file)


def ui(
    folder: Folder,
    port: Annotated[int | None, Option(metavar="N", help="5000 by default, or any free port.")] = None,
    plugins: Annotated[list[Path] | None, Option(**OWN_MEASURES)] = None,
) -> None:
    """Open a sweep's runs in MLflow, for you alone. The folder may be read-only, or still filling."""
    with interruptible("MLflow is stopped."), causalarena.ui(folder, port=port, plugins=plugins or ()) as server:
        print(server.url, flush=True)
        logger.info(
            "Open the link in a browser. Its token lets anyone in, so keep it to yourself. Ctrl-C stops the server."
        )
        server.wait()


def print_board(
    results: "Results",
    format: str,
    by: str | None = None,
    reference: str | None = None,
    whole: bool = False,
    file: TextIO | None = None,
) -> None:
    from causalarena.results.reporting import own_measures
    from causalarena_dashboards import columns, formats, terminal

    if results.design.search and not (by or reference):
        _print_search(results, format, file or sys.stdout)
        return
    board, design = results.leaderboard(by, reference), results.design
    if format == "table":
        width, own = shutil.get_terminal_size().columns, own_measures(board)
        on_validity = by is None or results._sorted.measures[by].rewards_overconfidence
        shown = terminal.leaderboard(
            board, results.overall(by), design.name, design.level, width, own, on_validity, whole
        )
        print(shown, file=file, flush=True)
    else:
        formats.write(board, format, file or sys.stdout, lambda shown: columns.of_board(shown, own_measures(shown)))


def _print_search(results: "Results", format: str, file: TextIO) -> None:
    """Other formats keep to the leaderboard's columns, so the lines and the entries go to standard error."""
    from causalarena.results.searched import FOUND
    from causalarena_dashboards import columns, formats, search

    found, width = results._searched(), shutil.get_terminal_size().columns
    if not found.rows:
        raise InputError("the search has confirmed no cell yet")
    if format == "table":
        print(search.text(found, width), file=file, flush=True)
    else:
        formats.write(found.worst.drop(columns=FOUND), format, file, columns.of_board)
        logger.info("%s", search.lines(found, width))


def _by_name(option: str, conditions: list[str] | None) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for condition in conditions or ():
        name, value = name_and_value(condition, option, may_be_empty=True)
        wanted.setdefault(name, []).append(value)
    return wanted


COMMANDS = {command.__name__: command for command in (leaderboard, report, methods, figure, export, ui)}
