"""The views of a results folder, its report and MLflow: updating them at the end of a run, and while it goes on."""

import logging
import time
from collections.abc import Sequence
from threading import Event, Thread
from typing import Self

from causalarena.base import Measure
from causalarena.errors import InfrastructureError, describe, without_secrets
from causalarena.execution.options import RunOptions
from causalarena.records import Design
from causalarena.results.results import Results, read_stored, refresh_report, with_measures
from causalarena.results.store import Store
from causalarena.results.tracking import is_server, prepare, track

SHARE = 0.04
"""Updates during a run take at most this share of its time so far."""
PAUSE_SECONDS = 10.0
"""They are at least this far apart."""
BASE_SECONDS, SECONDS_PER_FIT = 0.5, 5e-6
SECONDS_PER_RUN, WAIT_PER_RUN = 0.005, 0.05
"""These forecast the time of the first update. The last is the time that a server takes for each MLflow run."""
POLL_SECONDS, LINGER_SECONDS = 1.0, 5.0

logger = logging.getLogger(__name__)


def update_views(results: Results, options: RunOptions) -> None:
    if options.report:
        refresh_report(results)
    if options.tracking:
        try:
            _say_where(track(results, options.tracking_uri), options.tracking_uri)
        except InfrastructureError as error:
            results.tracking_error = str(error)
            logger.warning("%s", error)


def _say_where(link: str, uri: str | None) -> None:
    if uri and is_server(uri):
        logger.info("MLflow: %s/%s", without_secrets(uri).rstrip("/"), link)


class _Stopped(BaseException):
    """Ends an update that the end of the run has overtaken."""


class LiveViews:
    """Updates the views of a folder while fits arrive, for as long as the `with` block lasts.

    It works in a thread, so that no worker waits for it. If the fits run in this process, a thread would count in
    their times and draw on their random numbers, so it then works `between_tasks`. A view that fails stops nothing.
    """

    def __init__(self, store: Store, options: RunOptions, measures: Sequence[Measure], *, in_thread: bool) -> None:
        self._store = Store(store.uri or store.folder)  # The run's own is not for two threads.
        self._options, self._measures = options, measures
        self._is_wanted = options.report or options.tracking
        self._thread = Thread(target=self._watch, daemon=True) if in_thread and self._is_wanted else None
        self._stopped = Event()
        # A thread that waits for a server costs the run nothing.
        self._cost_clock = time.process_time if in_thread else time.monotonic
        self._began = self._updated = time.monotonic()
        self._spent = 0.0
        self._expected: float | None = None
        self._shown = store.parts()
        self._has_shown = self._has_warned = False

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        self.stop()
        if self._thread:  # The last update must come after this one, but Ctrl-C should not wait for a silent server.
            self._thread.join(LINGER_SECONDS if kind else None)

    def stop(self) -> None:
        """Start no more updates, and cut short any that is under way."""
        self._stopped.set()

    def between_tasks(self) -> None:
        if self._is_wanted and not self._thread:
            self._update_if_due()

    def _watch(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            self._update_if_due()

    def _update_if_due(self) -> None:
        allowed = SHARE * (time.monotonic() - self._began) - self._spent
        if time.monotonic() - self._updated < PAUSE_SECONDS or allowed < (self._expected or 0):
            return
        began = self._cost_clock()
        try:
            # Until the first new fit, the folder may still describe an earlier sweep.
            if (parts := self._store.parts()) == self._shown or not (design := self._store.saved_design()):
                return
            if self._expected is None:
                self._expected = self._first_seconds(design)
                if allowed < self._expected:
                    return
            if self._options.tracking and not self._spent:
                prepare(self._options.tracking_uri, self._store.folder)
                began = self._cost_clock()  # The end of the run would otherwise spend that time.
            self._update(design)
            self._shown = parts
        except _Stopped:
            return
        except Exception as error:  # One of the user's own measures, say, may fail on the first few fits.
            self._warn_once(error.__cause__ or error if isinstance(error, InfrastructureError) else error)
        self._updated, self._expected = time.monotonic(), self._cost_clock() - began
        self._spent += self._expected

    def _first_seconds(self, design: Design) -> float:
        runs = sum(1 for _ in design.pairs()) if self._options.tracking else 0
        per_run = WAIT_PER_RUN if self._options.tracking_uri and not self._thread else SECONDS_PER_RUN
        return BASE_SECONDS + per_run * runs + SECONDS_PER_FIT * design.fits

    def _update(self, design: Design) -> None:
        options = self._options
        self._go_on()
        results = with_measures(read_stored(self._store, design), self._measures)
        report = str(results.report()) if options.report else ""
        self._go_on()
        link = track(results, options.tracking_uri, progress=self._go_on) if options.tracking else ""
        if not (self._has_shown or self._stopped.is_set()):
            logger.info(f"As the run goes on, it updates {' and '.join(filter(None, [report, link and 'MLflow']))}.")
            _say_where(link, options.tracking_uri)
        self._has_shown = True

    def _go_on(self, *progress: int) -> None:
        if self._stopped.is_set():
            raise _Stopped

    def _warn_once(self, cause: BaseException) -> None:
        if not (self._has_warned or self._stopped.is_set()):
            said = without_secrets(describe(cause)).splitlines()[0][:300]
            logger.warning(f"The fits so far could not be shown ({said}). The run goes on, and tries again.")
        self._has_warned = True
