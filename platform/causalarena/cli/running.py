"""The commands that run a sweep."""

import logging
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import causalarena
from causalarena.cli.authoring import replay_command
from causalarena.cli.process import interruptible, plugins_print_to_stderr, program, with_options
from causalarena.cli.reading import BoardFormat, print_board
from causalarena.execution.options import VIEW_OPTIONS, option_fields

if TYPE_CHECKING:
    from causalarena.results.results import Results

logger = logging.getLogger(__name__)

GpuPolicy = StrEnum("GpuPolicy", "auto require off")
SweepName = Annotated[str, Argument(metavar="SWEEP", help="A sweep file, a bundled sweep's name, or a results folder.")]
JobFolder = Annotated[str, Argument(metavar="DIR", help="The results folder that the job was submitted for.")]
Replicates = Annotated[int | None, Option(metavar="N", help="Replaces the sweep's number.")]

BUDGET = "The most for each estimator, including those that confirm. By default, 10,000 besides those."
DETACHED = "A submitted job goes on. The commands attach and stop take its results folder."


def with_run_options(*only: str, but: Sequence[str] = ()) -> Callable[[Callable], Callable]:
    """Give a command the fields of `RunOptions` as options, which it receives in its `**options`."""
    options = {}
    for option in (each for each in option_fields(only, but) if each.metadata["command_line"]):
        flag, about = option.name.replace("_", "-"), option.metadata
        flag = f"--{flag}/--no-{flag}" if option.default is True else f"--{flag}"
        kind: Any = {"out": str | None, "redo": list[str] | None}.get(option.name, option.type)
        annotation = Annotated[kind, Option(flag, help=about["help"], metavar=about["metavar"])]
        options[option.name] = annotation, None if option.default == () else option.default
    return with_options(**options)


@with_run_options()
def run(
    sweep: SweepName,
    replicates: Replicates = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would run, and about how long it would take.")] = False,
    **options: Any,
) -> None:
    """Run a sweep's missing fits, and print its leaderboard."""
    if dry_run:
        from causalarena.execution.forecast import in_words

        with plugins_print_to_stderr(), interruptible("Nothing was stored."):
            forecast = causalarena.dry_run(sweep, replicates=replicates, **options)
        print(in_words(forecast))
        return
    resumes = "the same command without --redo resumes" if options["redo"] else "the same command resumes"
    stdout = sys.stdout  # Ray passes on what workers print until it has ended, which is after the leaderboard.
    with interruptible(f"Finished fits are saved; {resumes}."), redirect_stdout(sys.stderr), ExitStack() as rest:
        from causalarena.execution.run import running

        with plugins_print_to_stderr():
            results = rest.enter_context(running(sweep, {"replicates": replicates, **options}))
        try:
            print_board(results, BoardFormat.table, file=stdout)
        except OSError:  # A closed pipe must not cost the report and MLflow.
            rest.close()
            raise
        with plugins_print_to_stderr():
            rest.close()
    _conclude(results, options["out"] or sweep)


@with_run_options()
def search(
    sweep: Annotated[str, Argument(metavar="SWEEP", help="A sweep file with ranges.")],
    measure: Annotated[
        str, Option(metavar="NAME", help="coverage, bias, failure_rate, or gap to a rival.")
    ] = "coverage",
    budget: Annotated[int | None, Option(metavar="FITS", help=BUDGET)] = None,
    by: Annotated[str | None, Option(metavar="MEASURE", help="What a gap is measured in, such as rmse.")] = None,
    replicates: Annotated[int | None, Option(metavar="N", help="How many confirm, in place of the sweep's.")] = None,
    format: Annotated[BoardFormat, Option(help="csv and json hold every measure.")] = BoardFormat.table,
    **options: Any,
) -> None:
    """Look over a sweep's ranges for each estimator's worst cell. Results go to results/NAME-search by default."""
    resumes = "the same command without --redo resumes" if options["redo"] else "the same command resumes"
    with plugins_print_to_stderr(), interruptible(f"Finished fits are saved; {resumes}."):
        results = causalarena.search(sweep, measure=measure, budget=budget, by=by, replicates=replicates, **options)
    print_board(results, format)
    _conclude(results, options["out"])


@with_run_options(but=["address"])
def submit(
    sweep: SweepName,
    address: Annotated[str, Option(metavar="URL", help="Ray's dashboard, such as http://127.0.0.1:8265.")],
    replicates: Replicates = None,
    detach: Annotated[bool, Option("--detach", help="Return at once; attach fetches the results later.")] = False,
    **options: Any,
) -> None:
    """Run a sweep as a job on a Ray cluster, and fetch its results."""
    with plugins_print_to_stderr(), interruptible(DETACHED):
        results = causalarena.submit(sweep, address=address, detach=detach, replicates=replicates, **options)
    if results is None:
        logger.info(DETACHED)
    else:
        print_board(results, BoardFormat.table)
        _conclude(results, options["out"])


@with_run_options(*VIEW_OPTIONS)
def attach(folder: JobFolder, **options: Any) -> None:
    """Follow a submitted job to its end, and fetch its results."""
    with interruptible(DETACHED):
        results = causalarena.attach(folder, **options)
    print_board(results, BoardFormat.table)
    _conclude(results, folder)


def stop(folder: JobFolder) -> None:
    """End a submitted job, and fetch the fits that it finished."""
    with interruptible("The job may still be running."):
        causalarena.stop(folder)
    logger.info("The job has ended. Its fits are kept, and submit or run resumes the sweep.")


def _conclude(results: "Results", out: str | None) -> None:
    from causalarena.errors import without_secrets
    from causalarena.results.results import current_report

    place = without_secrets(out) if out and "://" in out else str(results.folder)
    folder = shlex.quote(place)
    if results.failed:
        logger.warning(
            f"\n{results.failed:,} of {results.fits:,} fits failed. For every cause: {program()} export {folder}"
            f"\nTo run the first again, with its traceback: {replay_command(place)}"
        )
    logger.info(f"\nResults are in {place}. To open them in MLflow: {program()} ui {folder}")
    if page := current_report(results):
        logger.info(f"The report is {page}")
    raise typer.Exit(3 if results.tracking_error else 1 if results.failed else 0)


COMMANDS = {"run": run, "search": search, "submit": submit, "attach": attach, "stop": stop}
