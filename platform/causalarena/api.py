"""The commands, as Python functions."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from causalarena.errors import InfrastructureError, InputError
from causalarena.execution.placement import Placement
from causalarena.execution.progress import progress_bar
from causalarena.execution.runner import run_blocks
from causalarena.plugin.discovery import KINDS
from causalarena.results.server import Server, free_port
from causalarena.results.store import Store
from causalarena.results.tables import Results
from causalarena.results.tracking import check_tracking_uri, is_server, runs_link, track
from causalarena.sweep.blocks import plan
from causalarena.sweep.document import Document, bundled_sweeps
from causalarena.sweep.loading import Sweep, load_plugins, load_sweep

logger = logging.getLogger(__name__)


def run(
    sweep: str | Path | Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    workers: int | None = None,
    gpus: str = "auto",
    wait: float = Placement.wait,
    tracking: bool = True,
    tracking_uri: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Results:
    """Run the fits of a sweep that `out` does not hold yet.

    `sweep` is a file, a bundled name, or a mapping with a sweep file's keys. Any of those keys may also be
    given here, and then replaces the sweep's: `run(scenarios=[...], estimators=[...], replicates=100)`. From
    Python, a plugin may be an object or a class as well as a name.

    `out` defaults to `results/NAME`. `workers` defaults to one for each core; with 0 the fits run in this
    process. `gpus` is auto, require or off; `wait` is how many seconds a cluster may take to add a required node.
    MLflow's database lies in `out`, unless `tracking_uri` names a server.
    """
    placement = Placement(workers, gpus, wait)
    if tracking_uri is not None:
        if not tracking:
            raise InputError("a tracking URI was given, but tracking is off")
        check_tracking_uri(tracking_uri)
    with load_sweep(sweep, {key: value for key, value in settings.items() if value is not None}) as loaded:
        store = Store(Path("results", loaded.design.name) if out is None else out)
        with store.writing():
            results = _with_caveats(Results(store.folder, _run_missing(loaded, store, placement, progress)))
            if tracking:
                _track(results, tracking_uri)
    return results


def _run_missing(sweep: Sweep, store: Store, placement: Placement, progress: bool) -> int:
    design = sweep.design
    blocks = plan(sweep, store.done(design))
    fits = sum(block.fits for block in blocks)
    logger.info("%s: %s fits to run, %s reused", design.name, f"{fits:,}", f"{design.fits - fits:,}")
    if not blocks:
        store.save_design(design)
        return 0
    variants = {variant.key: variant for variant in (*design.cells, *design.methods)}
    with closing(run_blocks(sweep, blocks, placement)) as outcomes, progress_bar(fits, progress) as advance:
        for count, outcome in enumerate(outcomes):
            if not count:  # until now, a run that cannot start leaves the folder as it was
                store.save_design(design)
            store.append(outcome.rows, outcome.versions, design, variants)
            advance(outcome.fits, outcome.failed)
    return fits


def _track(results: Results, uri: str | None) -> None:
    try:
        experiment = track(results, uri)
    except InfrastructureError as error:
        results.tracking_error = str(error)
        logger.warning("%s", error)
    else:
        if uri and is_server(uri):
            logger.info("MLflow: %s", runs_link(uri, experiment))


def _with_caveats(results: Results) -> Results:
    for caveat in results.caveats():
        logger.warning("%s", caveat)
    return results


def load(folder: str | Path) -> Results:
    """Open a results folder."""
    return _with_caveats(Results(folder))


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


def list_plugins(plugins: Sequence[str | Path] = ()) -> pd.DataFrame:
    """The installed scenarios, estimators and sweeps, with those of the given plugin files."""
    rows = []
    with load_plugins(Document({}), list(plugins)) as registry:
        for kind in KINDS:
            for name in registry.names(kind):
                try:
                    plugin = registry.find(kind, name)
                except InputError as error:
                    logger.warning("%s", error)
                    continue
                summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
                rows.append((kind, name, ", ".join(plugin.estimands), ", ".join(plugin.model_fields), summary))
    for name, file in bundled_sweeps().items():
        first_line = file.read_text(encoding="utf-8").partition("\n")[0]
        rows.append(("sweep", name, "", "", first_line.removeprefix("# ") if first_line.startswith("#") else ""))
    return pd.DataFrame(rows, columns=["kind", "name", "estimands", "parameters", "summary"])
