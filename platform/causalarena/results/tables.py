"""The results in a sweep's folder."""

import logging
from pathlib import Path

from causalarena.errors import describe
from causalarena.results.analysis import REPORT, Analysis
from causalarena.results.store import Store

logger = logging.getLogger(__name__)


class Results(Analysis):
    """The fits of the sweep that last ran in a folder. Reading them needs no plugin code."""

    def __init__(self, folder: str | Path, fits_run: int = 0) -> None:
        store = Store(folder)
        design = store.design()
        super().__init__(design, store.fits(design), home=store)
        self.folder = store.folder
        self.fits_run = fits_run
        """How many of the fits the call that returned this had to run."""
        self.tracking_error: str | None = None
        if self.fits < (planned := design.fits):
            self._notes.append(f"Only {self.fits:,} of {planned:,} fits are stored; run the sweep again to finish it.")

    def __repr__(self) -> str:
        return f"<Results of {self.design.name!r} in {self.folder}: {self.fits:,} fits, {self.failed:,} failed>"

    def current_report(self) -> Path | None:
        """The folder's report, if it shows these results."""
        try:
            with (self.folder / REPORT).open("rb") as page:
                return self.folder / REPORT if self.state().encode() in page.read(512) else None
        except OSError:
            return None

    def refresh_report(self) -> None:
        """The report is only a view, so a failure to write it stops nothing."""
        try:
            if not self.current_report():
                self.report()
        except Exception as error:
            logger.warning("The report was not written (%s). The results are safe in %s.", describe(error), self.folder)
