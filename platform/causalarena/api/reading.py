"""Reading a sweep's results."""

import logging
from pathlib import Path

import pandas as pd

from causalarena.results.server import Server, free_port
from causalarena.results.store import Store
from causalarena.results.tables import Results
from causalarena.results.tracking import track

logger = logging.getLogger(__name__)


def with_caveats(results: Results) -> Results:
    for caveat in results.caveats():
        logger.warning("%s", caveat)
    return results


def load(folder: str | Path) -> Results:
    """Open a results folder."""
    return with_caveats(Results(folder))


def leaderboard(folder: str | Path, *, by: str | None = None, reference: str | None = None) -> pd.DataFrame:
    """Scores for each cell, estimand and estimator.

    `by` ranks on another measure. `reference` is the label that `relative_precision` compares with.
    """
    return load(folder).leaderboard(by, reference)


def export(folder: str | Path) -> pd.DataFrame:
    """One row per fit and estimand."""
    return load(folder).export()


def ui(folder: str | Path, *, port: int | None = None) -> Server:
    """Bring the folder's own MLflow database up to date, and serve it on loopback. See the result's `url`."""
    results, port = load(folder), free_port(port)
    logger.info("Starting MLflow...")
    with Store(folder).writing():
        experiment = track(results)
    return Server(results.folder, experiment, port)
