"""The views of a results folder, its report and MLflow: updating them at the end of a run, and while it goes on."""

import logging
from collections.abc import Sequence
from time import monotonic

from causalarena.base import Measure
from causalarena.errors import InfrastructureError, describe, without_secrets
from causalarena.execution.options import RunOptions
from causalarena.records import Design
from causalarena.results.results import Results, read_folder, refresh_report, with_measures
from causalarena.results.store import Store
from causalarena.results.tracking import is_server, prepare, track

SHARE = 0.04
"""Updates during a run take at most this share of its time so far."""
PAUSE_SECONDS = 10
"""They are at least this far apart."""
BASE_SECONDS, SECONDS_PER_RUN, SECONDS_PER_FIT = 0.6, 0.015, 5e-6
"""The first is expected to take this long, with so much more for each MLflow run and each fit."""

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


class LiveViews:
    """Updates the views of a folder that is being filled, whenever the run has earned the time for it."""

    def __init__(self, store: Store, options: RunOptions, measures: Sequence[Measure]) -> None:
        self._store, self._options, self._measures = store, options, measures
        self._began = self._updated = monotonic()
        self._spent = 0.0
        self._expected: float | None = None
        self._shown: list[str] = []
        self._has_warned = False

    def update_if_due(self) -> None:
        """Call this when fits may have arrived. A view that fails stops nothing."""
        if not (self._options.report or self._options.tracking) or monotonic() - self._updated < PAUSE_SECONDS:
            return
        if self._expected is None:
            if (design := self._store.saved_design()) is None:
                return
            self._expected = self._first_seconds(design)
        if self._spent + self._expected > SHARE * (monotonic() - self._began):
            return
        if (parts := self._store.parts()) == self._shown:
            return
        if is_first := not self._shown:
            self._prepare()
        began, self._shown = monotonic(), parts
        try:
            self._update(is_first)
        except Exception as error:  # One of the user's own measures, say, may fail on the first few fits.
            if not self._has_warned:
                cause = error.__cause__ or error if isinstance(error, InfrastructureError) else error
                said = without_secrets(describe(cause)).splitlines()[0][:300]
                logger.warning(f"The fits so far could not be shown ({said}). The run goes on, and tries again.")
            self._has_warned = True
        self._updated = monotonic()
        self._expected = self._updated - began
        self._spent += self._expected

    def _first_seconds(self, design: Design) -> float:
        runs = sum(1 for _ in design.pairs()) if self._options.tracking else 0
        return BASE_SECONDS + SECONDS_PER_RUN * runs + SECONDS_PER_FIT * design.fits

    def _prepare(self) -> None:
        """This time is not counted, since the end of the run would otherwise spend it."""
        if self._options.tracking:
            prepare(self._options.tracking_uri, self._store.folder)

    def _update(self, is_first: bool) -> None:
        options = self._options
        results = with_measures(read_folder(self._store.uri or self._store.folder), self._measures)
        report = str(results.report()) if options.report else ""
        link = track(results, options.tracking_uri) if options.tracking else ""
        if is_first:
            views = " and ".join(filter(None, [report, link and "MLflow"]))
            logger.info(f"As the run goes on, it updates {views}.")
            _say_where(link, options.tracking_uri)
