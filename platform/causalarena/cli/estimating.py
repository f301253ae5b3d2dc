"""The command that applies estimators to a user's own table. Each problem adds its own options to it."""

import inspect
import logging
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_origin

import typer
from typer import Argument, Option

import causalarena
from causalarena.cli.authoring import Files
from causalarena.cli.process import Command, interruptible, plugins_print_to_stderr
from causalarena.cli.reading import BoardFormat
from causalarena.cli.running import GpuPolicy

if TYPE_CHECKING:
    from causalarena import Problem

logger = logging.getLogger(__name__)

PASS_ON = {"ignore_unknown_options": True, "help_option_names": []}
"""The settings of `estimate`, which leaves all but the problem and the plugin files to the problem's command."""
USAGE = """\
Usage: causalarena estimate PROBLEM FILE [--estimator NAME] [OPTIONS]

  Apply estimators to your own table. `estimate PROBLEM --help` shows the
  options. For a problem in a file of your own, add --plugins FILE."""


def estimate(
    context: typer.Context, words: Annotated[list[str] | None, Argument()] = None, files: Files = None
) -> None:
    """Apply estimators to your own table."""
    from causalarena.sweep.loading import load_plugins

    name, *rest = words or [""]
    with plugins_print_to_stderr():
        registry = context.with_resource(load_plugins(files or []))
        asks_help = not name or name.startswith("-")
        problems: list[Any] = registry.sound("problem")[0] if asks_help else [registry.find("problem", name)]
    if asks_help:
        margin = max((len(problem.name) for problem in problems), default=0)
        lines = (f"  {p.name:{margin}}  {inspect.cleandoc(p.__doc__ or '')}".partition("\n")[0] for p in problems)
        print(USAGE, "\nProblems:", *lines, sep="\n", file=sys.stdout if name == "--help" else sys.stderr)
        raise typer.Exit(0 if name == "--help" else 2)
    command, again = command_for(problems[0]), [f"--plugins={file}" for file in files or ()]
    with command.make_context(f"{context.command_path} {name}", [*again, *rest]) as own:
        command.invoke(own)


def command_for(problem: "type[Problem]") -> Any:
    """Build the command of one problem, whose options join the common ones. Those that are not given stay None."""
    from causalarena.authoring.description import parameter_schema, roles_of

    own, about = [], parameter_schema(problem)["properties"]
    for name, field in problem.model_fields.items():
        name, several = field.alias or name, get_origin(field.annotation) in (list, tuple)
        kind: Any = bool if field.annotation is bool else list[str] if several else str
        text = about.get(name, {}).get("description", "")
        text += f"  [default: {field.default}]" if isinstance(field.default, str | int | float) else ""
        option = Annotated[kind | None, Option(metavar="A,B" if several else "VALUE", help=text)]
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option))

    def run(**options: Any) -> None:
        _estimate(problem, **{name: value for name, value in options.items() if value is not None})

    _, *common, _ = inspect.signature(_estimate).parameters.values()
    if problem.default_estimators:
        common[1] = common[1].replace(default=list(problem.default_estimators))
    run.__signature__ = inspect.Signature([*common[:6], *own, *common[6:]])  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(cls=Command, help=f"{inspect.cleandoc(problem.__doc__ or '')}\n\nRoles: {roles_of(problem)}.")(run)
    return typer.main.get_command(app)


def _several(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, default_factory=list, show_default=False)


def _estimate(
    problem: "type[Problem]",
    *,
    table: Annotated[Path, Argument(metavar="FILE", help="Text, Parquet, Excel, Stata, SPSS or SAS, or gzipped.")],
    estimators: Annotated[
        list[str], Option("--estimator", metavar="NAME", help="One or more; also as 'NAME(KEY=VALUE)'.")
    ],
    columns: Annotated[list[str], _several("--column", "ROLE=NAME", "A role's column; by default its own name.")],
    treated: Annotated[list[str], _several("--treated", "[ROLE=]VALUE", "Which of two named arms is treated.")],
    covariates: Annotated[list[str], _several("--covariates", "A,B", "The confounders; also age^2 and age:sex.")],
    categorical: Annotated[list[str], _several("--categorical", "A,B", "Further covariates, whose numbers are codes.")],
    settings: Annotated[list[str], _several("--set", "KEY=VALUE", "A parameter; NAME.KEY sets one estimator's.")],
    plugins: Annotated[list[Path], _several("--plugins", "FILE", "A Python file with plugins of your own.")],
    by: Annotated[list[str], _several("--by", "A,B", "Add subgroups by these columns, which precede treatment.")],
    level: Annotated[float, Option(metavar="P", help="The level of intervals.")] = 0.95,
    seed: Annotated[int, Option(metavar="N", help="Seeds the estimators and the resamples.")] = 0,
    bootstrap: Annotated[int, Option(metavar="N", help="Resamples of people, for estimates with no interval.")] = 0,
    workers: Annotated[int | None, Option(metavar="N", help="For the bootstrap: one a core by default, or 0.")] = None,
    gpus: Annotated[GpuPolicy, Option(help="For the bootstrap.")] = GpuPolicy.auto,
    effects: Annotated[Path | None, Option(metavar="FILE", help="Save individual effects, as CSV or .parquet.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report, with checks of fits.")] = None,
    format: Annotated[BoardFormat, Option(help="csv and json keep full precision.")] = BoardFormat.table,
    **options: Any,
) -> None:
    given = {name: value for name, value in locals().items() if name not in ("settings", "format", "options")}
    from causalarena.sweep.document import read_settings
    from causalarena_dashboards import estimates as shown
    from causalarena_dashboards import formats

    with plugins_print_to_stderr(), interruptible("Nothing is kept of an unfinished analysis."):
        estimates = causalarena.estimate(**given, **options, settings=read_settings(settings))
    if format == BoardFormat.table:
        print(estimates.text(shutil.get_terminal_size().columns))
    else:
        logger.info("%s", estimates.description)
        formats.write(estimates.table, format, sys.stdout, lambda _: shown.columns(estimates.details))
    raise typer.Exit(int(estimates.failed))
