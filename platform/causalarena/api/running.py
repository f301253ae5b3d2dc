"""Running a sweep."""

import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from causalarena.api.reading import with_caveats
from causalarena.errors import InfrastructureError, InputError
from causalarena.execution.placement import Placement
from causalarena.execution.progress import progress_bar
from causalarena.execution.runner import run_blocks
from causalarena.results.store import Store
from causalarena.results.tables import Results
from causalarena.results.tracking import check_tracking_uri, is_server, runs_link, track
from causalarena.sweep.blocks import plan
from causalarena.sweep.loading import Sweep, load_sweep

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
            results = with_caveats(Results(store.folder, _run_missing(loaded, store, placement, progress)))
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
        for count, batch in enumerate(outcomes):
            if not count:  # until now, a run that cannot start leaves the folder as it was
                store.save_design(design)
            store.append([outcome.columns for outcome in batch], design, variants)
            advance(sum(outcome.fits for outcome in batch), sum(outcome.failed for outcome in batch))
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
