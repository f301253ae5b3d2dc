"""Running a sweep: finding the fits that its folder lacks, running and storing them, and updating the views."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalarena.base import Measure
from causalarena.errors import InputError
from causalarena.execution.blocks import Block, fits_in, plan
from causalarena.execution.executors import Executor, executor_for
from causalarena.execution.forecast import TIMINGS, Forecast, forecast
from causalarena.execution.kept import (
    forget_once,
    is_folder,
    load_kept,
    save_copies,
    save_once,
    stored_once,
    with_copies,
)
from causalarena.execution.options import VIEW_OPTIONS, RunOptions, split_options, takes_options
from causalarena.execution.progress import FailureAlert, progress_bar
from causalarena.execution.repeats import FIT, mark_unrepeatable, require_repeatable
from causalarena.execution.reuse import Reuse, variants_named
from causalarena.execution.views import LiveViews, update_views
from causalarena.records import UNFINISHED
from causalarena.results.reading import with_caveats
from causalarena.results.results import Results, read_folder, with_measures
from causalarena.results.store import Store
from causalarena.results.tracking import check_tracking_uri
from causalarena.sweep.loading import Precision, Sweep, load_sweep

SweepSource = str | Path | Mapping[str, Any] | None
JOB_RECORD = "job.json"
"""A results folder has this file from when a job is submitted until its last fit is fetched."""

logger = logging.getLogger(__name__)


@takes_options()
def run(sweep: SweepSource = None, **keywords: Any) -> Results:
    """Run the fits of a sweep that its results folder lacks, and return all of its results.

    Args:
        sweep: A sweep file, the name of a bundled sweep, or a mapping with a sweep file's keys. A results folder
            stands for the study that last ran in it, with the plugin sources that it kept.
        {options}
        **keywords: Keys of a sweep file, such as `replicates`, which replace the sweep's own. Among `scenarios` and
            `estimators`, a plugin may be an object or a class as well as a name.

    >>> results = run(scenarios=[{"snaftm": {"n": 500}}], estimators=["cox"], replicates=5, workers=0, tracking=False)
    >>> results.fits, results.failed
    (5, 0)
    """
    with running(sweep, keywords) as results:
        return results


@contextmanager
def running(sweep: SweepSource, keywords: Mapping[str, Any]) -> Iterator[Results]:
    """Run a sweep and yield its results. Ending Ray and updating the views take seconds, so they come afterwards."""
    with opened(sweep, keywords) as (loaded, store, options), store.writing():
        if (store.folder / JOB_RECORD).exists():  # Fetching that job later would put its sweep in place of this one.
            raise InputError(f"{store} waits for a submitted job. {job_advice(store)}")
        views = LiveViews(store, options, loaded.measures, in_thread=options.workers != 0)
        with views, executor_for(loaded, options) as executor:
            ran = run_missing(loaded, store, options, executor, views)
            views.stop()
            results = _stored_results(store, ran, loaded.measures)
            yield results
        update_views(results, options)


@takes_options(but=(*VIEW_OPTIONS, "progress"))
def dry_run(sweep: SweepSource = None, **keywords: Any) -> Forecast:
    """Say what `run` would do with these arguments, and about how long it would take. Nothing is stored.

    Args:
        sweep: As for `run`.
        {options}
        **keywords: Keys of a sweep file, which replace the sweep's own.

    >>> dry_run(scenarios=[{"snaftm": {"n": 500}}], estimators=["cox"], replicates=200, workers=0).fits_to_run
    200
    """
    with opened(sweep, keywords) as (loaded, store, options), executor_for(loaded, options) as executor:
        store.refresh()
        rounds = Rounds(loaded, store, executor, options)
        blocks = next(iter(rounds), [])
        require_repeatable(rounds.sweep, rounds.new_cells, executor.quickest())
        return forecast(rounds.sweep, blocks, store.fits(rounds.sweep.design, TIMINGS), executor)


def job_advice(store: Store) -> str:
    return f"Attach to it or stop it; if its cluster is gone, remove {store.folder / JOB_RECORD}."


@contextmanager
def opened(sweep: SweepSource, keywords: Mapping[str, Any]) -> Iterator[tuple[Sweep, Store, RunOptions]]:
    """Load a sweep, and find its results folder. Whatever is wrong with the request is refused here."""
    options, settings = split_options(keywords)
    check_tracking_uri(options.tracking_uri)
    folder = str(sweep) if is_folder(sweep) else None
    with load_kept(Store(folder), settings) if folder else load_sweep(sweep, settings) as loaded:
        list(variants_named(loaded.design, options.redo))
        store = Store((folder or Path("results", loaded.design.name)) if options.out is None else options.out)
        loaded = loaded if folder else with_copies(loaded)
        yield replace(loaded, once=stored_once(store, loaded.design)), store, options


class Rounds:
    """Gives the blocks of each round that has any. `sweep` has the design of the latest round."""

    def __init__(self, sweep: Sweep, store: Store, executor: Executor, options: RunOptions) -> None:
        reuse = Reuse(sweep, store, executor, options.redo)
        self.sweep, self._resolved = reuse.sweep, reuse.resolved
        self._store, self._retry_failed = store, options.retry_failed
        self.imprecise = 0
        """The number of cells that reached their maximum short of the wanted precision."""
        self.new_cells: list[int] = []
        """The cells that had fewer than two replicates before the first round."""

    def __iter__(self) -> Iterator[list[Block]]:
        settled = [0] * len(self.sweep.cells)
        while settled != self.sweep.design.counts:
            done = self._done(settled)
            if not any(settled):
                self.new_cells = sorted(
                    set(range(len(settled))) - {i for (i, _), some in done.items() if len(some) > 1}
                )
            if blocks := plan(self.sweep, done):
                yield blocks
            settled = self.sweep.design.counts
            if self.sweep.precision:
                self._extend(self.sweep.precision)

    def _done(self, settled: list[int]) -> dict[tuple[int, int], np.ndarray]:
        """Return the replicates that need not run, by the positions of their cell and method.

        `settled` has each cell's number of replicates that earlier rounds have dealt with.
        """
        design = self.sweep.design
        fits = self._store.fits(design, ["seconds"])
        failed = fits[fits.status.isin(UNFINISHED) & (fits.replicate >= np.array(settled)[fits.cell])]
        # A fit that timed out has the timeout as its seconds.
        again = (failed.status == "timeout") & (failed.seconds < (self.sweep.timeout or np.inf))
        if again.any() and not self._retry_failed:
            logger.warning("The timeout has been raised, so the fits that timed out run again.")
        for status, kind, variants in (("error", "method", design.methods), ("scenario_error", "cell", design.cells)):
            resolved = [place for place, variant in enumerate(variants) if (status, variant.name) in self._resolved]
            again |= (failed.status == status) & failed[kind].isin(resolved)
        again |= self._retry_failed
        if kept := len(failed[~again].drop_duplicates(FIT)):
            logger.warning(f"{kept:,} stored fits failed, and are kept so. --retry-failed runs them again.")
        if again.any():  # A failed fit may have a row that did not fail, for an estimand with no truth.
            fits = fits[~pd.MultiIndex.from_frame(fits[FIT]).isin(pd.MultiIndex.from_frame(failed[again][FIT]))]
        replicates = fits.replicate.to_numpy()
        return {pair: np.unique(replicates[rows]) for pair, rows in fits.groupby(["cell", "method"]).indices.items()}

    def _extend(self, precision: Precision) -> None:
        """Raise each cell's number of replicates as its SEs require.

        Only the replicates up to the present number count, so every run that gets this far decides alike.
        """
        design = self.sweep.design
        measures = [measure for measure in self.sweep.measures if measure.name in precision.mcse]
        shortfalls = _shortfalls(with_measures(Results(design, self._store.fits(design), []), measures), precision)
        stops = list(map(precision.next_stop, design.counts, shortfalls))
        self.sweep = replace(self.sweep, design=replace(design, stops=stops))
        self.imprecise = int((shortfalls > 1).sum())


def _shortfalls(results: Results, precision: Precision) -> pd.Series:
    board = results._scores
    ratios = pd.DataFrame(
        {
            name: precision.shortfall(name, board[name], board[f"{name}_mcse"], board.replicates)
            for name in precision.mcse
        }
    )
    return ratios.max(axis=1).groupby(board.cell).max().reindex(range(len(results.design.cells)))


def run_missing(
    sweep: Sweep, store: Store, options: RunOptions, executor: Executor | None = None, views: LiveViews | None = None
) -> int:
    """Run and store the fits that the folder lacks, and return their number."""
    with (
        store.uploading_in_background(),
        nullcontext(executor) if executor else executor_for(sweep, options) as executor,
    ):
        rounds = Rounds(sweep, store, executor, options)
        remaining = iter(rounds)
        first = next(remaining, [])
        design, due = rounds.sweep.design, fits_in(first)
        logger.info("%s: %s fits to run, %s reused", design.name, f"{due:,}", f"{design.fits - due:,}")
        variants = {variant.key: variant for variant in design.variants}
        alert, saved, ran, seconds = FailureAlert(design), None, 0, 0.0
        first_answers = []
        with progress_bar(due, options.progress and due > 0) as advance:
            executor.require_programs(first)
            require_repeatable(rounds.sweep, rounds.new_cells if first else [], executor)
            for blocks in chain([first] if first else [], remaining):
                advance(0, 0, 0 if blocks is first else fits_in(blocks))
                for batch in executor.run(blocks):
                    for each in sweep.inputs:
                        each.check_unchanged()
                    if saved is not rounds.sweep.design:  # Until now, a run that cannot start changes nothing.
                        if saved is None:
                            save_copies(sweep, store, with_versions=True)
                            forget_once(store, design)
                        store.save_design(saved := rounds.sweep.design)
                    for results in (executor.computed, *(outcome.once for outcome in batch)):
                        save_once(store, results)
                    store.append([outcome.columns for outcome in batch], saved, variants)
                    for outcome in batch:
                        if alert.note(outcome, quiet=options.retry_failed):  # A retry picks out the failures.
                            first_answers.append(outcome)
                        advance(outcome.fits, outcome.failed)
                        ran, seconds = ran + outcome.fits, seconds + outcome.seconds
                    if views:
                        views.between_tasks()
        design = mark_unrepeatable(rounds.sweep, first_answers, seconds, executor).design
        save_once(store, executor.computed)
    if saved != design:
        save_copies(sweep, store, with_versions=False)
        store.save_design(design)
    if rounds.imprecise:
        logger.warning(
            f"{rounds.imprecise:,} of {len(sweep.cells):,} cells reached {sweep.design.replicates:,} replicates "
            "short of the wanted Monte Carlo SE."
        )
    return ran


def with_views(store: Store, fits_run: int, options: RunOptions, measures: Sequence[Measure]) -> Results:
    results = _stored_results(store, fits_run, measures)
    update_views(results, options)
    return results


def _stored_results(store: Store, fits_run: int, measures: Sequence[Measure]) -> Results:
    return with_caveats(with_measures(read_folder(store.uri or store.folder, fits_run), measures))
