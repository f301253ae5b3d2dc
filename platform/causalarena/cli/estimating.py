"""The commands that apply estimators to a user's own table."""

import logging
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from causalarena.cli.process import interruptible, plugins_print_to_stderr
from causalarena.cli.reading import BoardFormat
from causalarena.cli.running import GpuPolicy

logger = logging.getLogger(__name__)

estimate = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Apply estimators to your own table.")


def _several(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, default_factory=list, show_default=False)


Table = Annotated[Path, Argument(metavar="FILE", help="A CSV or Parquet file.")]
Estimators = Annotated[list[str], Option("--estimator", metavar="NAME", help="One or more; also as 'msm(model=cox)'.")]
Columns = Annotated[list[str], _several("--column", "ROLE=NAME", "A role's column; by default its own name.")]
Covariates = Annotated[list[str], _several("--covariates", "A,B", "The confounders. age^2 and age:sex are terms too.")]
Categorical = Annotated[list[str], _several("--categorical", "A,B", "Further covariates, whose numbers are codes.")]
Settings = Annotated[list[str], _several("--set", "KEY=VALUE", "A parameter; NAME.KEY sets one estimator's.")]
Plugins = Annotated[list[Path], _several("--plugins", "FILE", "A Python file with estimators of your own.")]
Level = Annotated[float, Option(metavar="P", help="The level of intervals.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds the estimators and the resamples.")]
Resamples = Annotated[int, Option(metavar="N", help="Resamples of people, for estimates that have no interval.")]
Workers = Annotated[int | None, Option(metavar="N", help="For the bootstrap: one for each core by default, or 0.")]
Gpus = Annotated[GpuPolicy, Option(help="For the bootstrap.")]
Effects = Annotated[Path | None, Option(metavar="FILE", help="Save individual effects, as CSV or .parquet.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report, with checks of the fits.")]
Format = Annotated[BoardFormat, Option(help="csv and json keep full precision.")]


@estimate.command()
def visits(
    *,
    table: Table,
    estimators: Estimators,
    columns: Columns,
    covariates: Covariates,
    categorical: Categorical,
    follow_up: Annotated[
        str | None, Option(metavar="END", help="The planned end of follow-up: a number, a date or a column.")
    ] = None,
    settings: Settings,
    plugins: Plugins,
    by: Annotated[list[str], _several("--by", "A,B", "Average the individual effects by these columns, or by visit.")],
    level: Level = 0.95,
    seed: Seed = 0,
    bootstrap: Resamples = 0,
    workers: Workers = None,
    gpus: Gpus = GpuPolicy.auto,
    effects: Effects = None,
    report: Report = None,
    format: Format = BoardFormat.table,
) -> None:
    """The effect of a treatment on the time to an event.

    FILE has one row per person and interval. Roles: id, start, stop, treatment, event, and optionally dropout.
    """
    _estimate("estimate_visits", **locals())


@estimate.command()
def before_after(
    *,
    table: Table,
    estimators: Estimators,
    columns: Columns,
    covariates: Covariates,
    categorical: Categorical,
    pre: Annotated[list[str], _several("--pre", "A,B", "The measurements behind pred_pre.")],
    post: Annotated[list[str], _several("--post", "A,B", "The measurements behind pred_post.")],
    settings: Settings,
    plugins: Plugins,
    by: Annotated[list[str], _several("--by", "A,B", "Add subgroups by these columns, which precede treatment.")],
    level: Level = 0.95,
    seed: Seed = 0,
    bootstrap: Resamples = 0,
    workers: Workers = None,
    gpus: Gpus = GpuPolicy.auto,
    effects: Effects = None,
    report: Report = None,
    format: Format = BoardFormat.table,
) -> None:
    """The effect on the treated, from predictions of their outcome.

    FILE has one row per person. Roles: treated, pred_pre, pred_post, outcome (empty where unlabelled), and
    optionally id.
    """
    _estimate("estimate_before_after", **locals())


def _estimate(function: str, format: str, settings: list[str], **options: Any) -> None:
    from causalarena.api import estimating
    from causalarena.sweep.document import read_settings
    from causalarena_dashboards import estimates as shown
    from causalarena_dashboards import formats

    with plugins_print_to_stderr(), interruptible("Nothing is kept of an unfinished analysis."):
        estimates = getattr(estimating, function)(settings=read_settings(settings), **options)
    if format == BoardFormat.table:
        print(estimates.text(shutil.get_terminal_size().columns))
    else:
        logger.info("%s", estimates.study.description)
        formats.write(estimates.table, format, sys.stdout, lambda _: shown.columns(estimates.details))
    raise typer.Exit(int(estimates.failed))
