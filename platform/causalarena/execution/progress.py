"""Fits done, failures and time left, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

LOG_SECONDS = 10


@contextmanager
def progress_bar(fits: int, shown: bool) -> Iterator[Callable[..., None]]:
    """Yields a function that takes the number of newly finished fits, how many failed, and how many more are due."""
    console = Console(stderr=True, quiet=not shown)
    bar = Progress(
        BarColumn(),
        TextColumn("{task.completed:,}/{task.total:,} fits, {task.fields[failed]:,} failed,"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        speed_estimate_period=600,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=fits, failed=0)
    logged = monotonic()

    def advance(done: int, failed: int, more: int = 0) -> None:
        nonlocal fits, logged
        fits += more
        bar.update(task, total=fits, advance=done, failed=bar.tasks[0].fields["failed"] + failed)
        if not (console.is_terminal or console.is_jupyter) and monotonic() - logged > LOG_SECONDS:
            console.print(bar.get_renderable())  # a log file cannot be redrawn
            logged = monotonic()

    with bar:
        yield advance
