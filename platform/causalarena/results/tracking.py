"""MLflow as a view of the leaderboard: one experiment for the sweep, one run for each cell and estimator."""

import json
import logging
import math
import os
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from causalarena.design import Design, Variant
from causalarena.environment import environment
from causalarena.errors import InfrastructureError, InputError, describe
from causalarena.results.attachment import attach_report
from causalarena.results.tables import Results
from causalarena.sweep.identity import hash_of

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_DISABLE_AGENT_HINT": "1"}
# MLflow's own defaults keep trying an unreachable server for minutes.
PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
VIEW = "leaderboard"
SHOWN = ("rank", "overall_rank", "bias", "rmse", "coverage", "width", "interval_score", "failed")
KEY, STATE, FOLDER = "causalarena.key", "causalarena.state", "causalarena.folder"
SYNCED = "mlflow/synced"


@dataclass(frozen=True)
class RunView:
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]


def embedded_uri(folder: Path) -> str:
    return f"sqlite:///{quote(str(folder.resolve() / 'mlflow' / 'mlflow.db'))}"


def check_tracking_uri(uri: str) -> None:
    if not re.match(r"(https?|sqlite|postgresql|mysql|mssql)(\+\w+)?://.|databricks", uri):
        raise InputError(
            f"the tracking URI must be a server or a database, as in http://host:5000, not {_public(uri)!r}"
        )


def track(results: Results, uri: str | None = None) -> str:
    """Bring the sweep's experiment up to date, and return its id. Without `uri`, use the folder's own database."""
    artifacts = None
    try:
        if uri is None:
            if experiment := _synced_experiment(results):
                return experiment
            (results.folder / "mlflow").mkdir(exist_ok=True)
            uri, artifacts = (
                embedded_uri(results.folder),
                (results.folder / "mlflow" / "artifacts").resolve().as_uri(),
            )
        with environment(QUIET | {name: os.environ.get(name, value) for name, value in PATIENCE.items()}):
            from mlflow import MlflowClient

            logging.getLogger("mlflow.store").setLevel(logging.WARNING)
            client = MlflowClient(uri, registry_uri=uri)
            experiment = _experiment(client, results.design.name, artifacts)
            client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{VIEW}", _view_state(results.design))
            runs = _update_runs(client, experiment, results, embedded=artifacts is not None)
            attach_report(client, experiment, runs, results, embedded=artifacts is not None)
        if artifacts:
            (results.folder / SYNCED).write_text(f"{_sync_state(results)} {experiment}")
        return experiment
    except Exception as error:
        cause = _public(describe(error)).splitlines()[0][:300]
        raise InfrastructureError(
            f"MLflow at {_public(uri or '')} was not updated ({cause}). "
            f"The results are safe in {results.folder}, and the next run catches up."
        ) from error


def _synced_experiment(results: Results) -> str | None:
    """Its id, if neither the results nor the folder's database have changed. That saves loading MLflow."""
    try:
        state, _, experiment = (results.folder / SYNCED).read_text(errors="replace").partition(" ")
        return experiment if state == _sync_state(results) else None
    except OSError:
        return None


def _sync_state(results: Results) -> str:
    folder = results.folder.resolve()
    database = (folder / "mlflow" / "mlflow.db").stat()
    shown = (results.state(), bool(results.current_report()))
    return _hash(shown, str(folder), database.st_size, database.st_mtime_ns, version("mlflow"))


def runs_link(server: str, experiment: str) -> str:
    """Without the query, MLflow opens an experiment on its tracing page, and its runs with no metric in sight."""
    query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
    return f"{_public(server).rstrip('/')}/#/experiments/{experiment}/runs?{query}"


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def _public(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def _experiment(client: Any, name: str, artifacts: str | None) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def _view_state(design: Design) -> str:
    """The columns and the order with which the link opens the runs table."""
    cells = [_params("scenario", cell) for cell in design.cells]
    varied = [
        key for key in {key: None for cell in cells for key in cell} if len({c[key] for c in cells if key in c}) > 1
    ]
    columns = [*(f"metrics.`{name}`" for name in SHOWN), *(f"params.`{key}`" for key in varied[:12])]
    return json.dumps({"selectedColumns": columns, "orderByKey": "metrics.`rank`", "orderByAsc": True})


def _update_runs(client: Any, experiment: str, results: Results, embedded: bool) -> list[Any]:
    """Returns the sweep's runs, as they were before."""
    from mlflow.entities import Metric, Param, RunTag

    folder = _hash(socket.gethostname(), str(results.folder.resolve()))
    existing = {run.data.tags[KEY]: run for run in _all_runs(client, experiment) if KEY in run.data.tags}
    runs = []
    for view in _views(results):
        key, state = _hash(view.params), _hash(view.name, view.tags, view.metrics)
        tags = {**view.tags, "mlflow.runName": view.name, KEY: key, FOLDER: folder, STATE: state}
        # Tags are cheapest given at creation. The run counts as complete only once it has finished.
        run = existing.pop(key, None) or client.create_run(experiment, tags=tags)
        runs.append(run)
        run_id = run.info.run_id
        if run.info.lifecycle_stage == "deleted":
            client.restore_run(run_id)
        if run.data.tags.get(STATE) == state and run.info.status == "FINISHED":
            continue
        # A metric cannot be removed, so one that no longer exists is blanked.
        metrics = dict.fromkeys(run.data.metrics, math.nan) | view.metrics
        now = time.time_ns() // 1_000_000
        client.log_batch(
            run_id,
            metrics=[Metric(name, value, now, 0) for name, value in metrics.items()],
            params=[Param(*param) for param in view.params.items() if param[0] not in run.data.params],
            tags=[RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value],
        )
        client.set_terminated(run_id)
    # On a shared server, runs from other folders are other people's.
    for run in existing.values():
        if run.info.lifecycle_stage != "deleted" and (embedded or run.data.tags.get(FOLDER) == folder):
            client.delete_run(run.info.run_id)
    return runs


def _all_runs(client: Any, experiment: str) -> Iterator[Any]:
    from mlflow.entities import ViewType

    token = None
    while True:
        page = client.search_runs([experiment], run_view_type=ViewType.ALL, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _views(results: Results) -> Iterator[RunView]:
    design = results.design
    overall = results.standings().overall[["method", "estimand", "rank"]].rename(columns={"rank": "overall_rank"})
    board = results.scores().merge(overall, how="left")
    numbers = board.drop(columns=["cell", "method"]).select_dtypes(["number", "bool", "boolean"]).astype(float)
    metrics = [{_key(k): v for k, v in row.items() if not math.isnan(v)} for row in numbers.to_dict("records")]
    rows = {row: i for i, row in enumerate(zip(board.cell, board.method, board.estimand, strict=True))}
    notes, verdicts = (board[column].fillna("").tolist() for column in ("note", "verdict"))
    for i, j, estimands in design.pairs():
        cell, method = design.cells[i], design.methods[j]
        scored = {estimand: rows[i, j, estimand] for estimand in estimands if (i, j, estimand) in rows}
        if not scored:
            continue
        first = next(iter(scored))
        values = dict(metrics[scored[first]])
        for estimand, row in scored.items() if len(scored) > 1 else ():
            values |= {_key(f"{estimand}.{name}"): value for name, value in metrics[row].items()}
        tags = {
            "label": method.label,
            "estimand": first,
            "verdict": verdicts[scored[first]],
            "note": notes[scored[first]],
            "fingerprint": f"{cell.code}-{method.code}",
        }
        params = _params("scenario", cell) | _params("estimator", method)
        params |= {"seed": str(design.seed), "level": str(design.level)}
        yield RunView(
            f"{method.label} on {cell.label}"[:250], params, {k: str(v)[:5000] for k, v in tags.items()}, values
        )


def _params(kind: str, variant: Variant) -> dict[str, str]:
    texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in variant.parameters.items()}
    return {kind: variant.name} | {_key(f"{kind}.{key}"): text for key, text in texts.items()}


def _key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)[:250]


def _hash(*values: Any) -> str:
    return hash_of(*values)[:16]
