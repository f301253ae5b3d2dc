"""A study's runs in an MLflow experiment: finding them, and writing what has changed."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from causalarena.results.mlflow_database import BUSY_SECONDS
from causalarena.results.mlflow_ownership import user_name
from causalarena.results.mlflow_views import INFINITE, STUDY, RunView
from causalarena.sweep.grid import hash_of

KEY, NAME, USER = "causalarena.key", "mlflow.runName", "mlflow.user"
FOLDER, STATE = "causalarena.folder", "causalarena.state"
"""Version 0.2.0 gave a run these tags and no study. The first is a hash of its host and its folder."""
LONGEST_PARAM = 6000
RUNS_PER_TRANSACTION = 200

Progress = Callable[[int, int], None]
"""It is told how many runs are written, and how many are due."""


class Change(NamedTuple):
    """What a run lacks. One that does not exist yet has no id."""

    run_id: str | None
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]


class StudyRuns:
    """The runs that one study owns.

    Args:
        client: MLflow's client.
        experiment: The experiment's id.
        study: The study's id.
        folder: The study also owns the runs that have this value in the tag `FOLDER`, or any value if it is None.
        database: The file that holds the experiment, if that is in SQLite.
    """

    def __init__(self, client: Any, experiment: str, study: str, folder: str | None, database: Path | None) -> None:
        self._client, self._experiment, self._study, self._database = client, experiment, study, database
        self._own = f"tags.{STUDY} = '{study}' and tags.`{KEY}` != ''"
        self._unclaimed = f"tags.`{FOLDER}` = '{folder}'" if folder else f"tags.`{FOLDER}` != ''"

    def update(self, views: Iterable[RunView], progress: Progress) -> None:
        """Make the runs match the views. Those that have no view move to MLflow's deleted runs."""
        existing, changes = self.without_doubles(), []
        for view in views:
            key = short_hash(view.params)
            change = self._change(existing.pop(key, None), key, view)
            if change.params or change.tags or change.metrics:
                changes.append(change)
        step = RUNS_PER_TRANSACTION if self._database else 1
        for done in range(0, len(changes), step):
            progress(done, len(changes))
            if self._database:
                self._write_to_sqlite(self._database, changes[done : done + step])
            else:
                self._write(changes[done])
        for run in existing.values():
            self._delete(run)

    def without_doubles(self) -> dict[str, Any]:
        """Return the runs by the hash of their parameters. Of two that have the same, the later is deleted."""
        found = [*self._search(self._own), *self._search(self._unclaimed)]
        found.sort(key=lambda run: (run.info.lifecycle_stage == "deleted", run.info.start_time, run.info.run_id))
        runs: dict[str, Any] = {}
        for run in found:
            if runs.setdefault(run.data.tags[KEY].rpartition("-")[2], run).info.run_id != run.info.run_id:
                self._delete(run)
        return runs

    def one_with(self, tag: str) -> Any:
        """Return a run that has the tag, or else any run, or else None."""
        for condition in (f"{self._own} and tags.`{tag}` != ''", self._own):
            if found := self._client.search_runs([self._experiment], condition, max_results=1):
                return found[0]
        return None

    def _search(self, condition: str) -> Iterator[Any]:
        from mlflow.entities import ViewType

        token = None
        while True:
            page = self._client.search_runs([self._experiment], condition, ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _delete(self, run: Any) -> None:
        if run.info.lifecycle_stage != "deleted":
            self._client.delete_run(run.info.run_id)

    def _change(self, run: Any, key: str, view: RunView) -> Change:
        """Return what the run lacks. What is seldom needed, such as restoring it, is done at once."""
        params = {name: value[:LONGEST_PARAM] for name, value in view.params.items()}
        # The study is part of the key, since version 0.2.0 takes over any run that has a key of its own.
        tags = {**view.tags, NAME: view.name, STUDY: self._study, KEY: f"{self._study}-{key}"}
        tags[USER] = (run and run.data.tags.get(USER)) or user_name()
        if run is None:
            return Change(None, params, tags, view.metrics)
        run_id, data = run.info.run_id, run.data
        if run.info.lifecycle_stage == "deleted":
            self._client.restore_run(run_id)
        if run.info.status != "FINISHED":
            self._client.set_terminated(run_id)
        if FOLDER in data.tags:  # The run must have its new owner before it loses the old one.
            self._client.set_tag(run_id, STUDY, self._study)
        for name in data.tags.keys() - tags.keys():
            if name in (INFINITE, FOLDER, STATE) or name.endswith(".verdict"):
                self._client.delete_tag(run_id, name)
        # A metric cannot be removed, so one that no longer exists is blanked.
        shown = {name: value for name, value in data.metrics.items() if not math.isnan(value)}
        metrics = _changed(dict.fromkeys(shown, math.nan) | view.metrics, shown)
        params = {name: value for name, value in params.items() if name not in data.params}
        return Change(run_id, params, _changed(tags, data.tags), metrics)

    def _write(self, change: Change) -> None:
        from mlflow.entities import Metric, Param, RunTag

        run_id = change.run_id or self._client.create_run(self._experiment, tags=change.tags).info.run_id
        self._client.log_batch(
            run_id,
            [Metric(*metric, now(), 0) for metric in change.metrics.items()],
            [Param(*param) for param in change.params.items()],
            [RunTag(*tag) for tag in change.tags.items() if change.run_id],
            synchronous=True,
        )
        if not change.run_id:
            self._client.set_terminated(run_id)

    def _write_to_sqlite(self, file: Path, changes: Sequence[Change]) -> None:
        """Store the rows that `_write` would, in one transaction. MLflow's client takes six for each run.

        This relies on MLflow's tables, so its minor version is pinned, and a test compares the two ways.
        """
        files, at = self._client.get_experiment(self._experiment).artifact_location.rstrip("/"), now()
        with closing(sqlite3.connect(file, timeout=BUSY_SECONDS)) as database, database:

            def store(table: str, columns: str, rows: Iterable[tuple]) -> None:
                marks = ", ".join("?" for _ in columns.split(","))
                database.executemany(f"INSERT OR REPLACE INTO {table} ({columns}) VALUES ({marks})", rows)

            for known, params, tags, metrics in changes:
                run = known or uuid4().hex
                if not known:
                    row = {"run_uuid": run, "experiment_id": self._experiment, "user_id": tags[USER]}
                    row |= {"artifact_uri": f"{files}/{run}/artifacts", "status": "FINISHED"}
                    row |= {"lifecycle_stage": "active", "source_type": "UNKNOWN"}
                    row |= dict.fromkeys(("source_name", "source_version", "entry_point_name"), "")
                    store("runs", f"start_time, end_time, {', '.join(row)}", [(at, at, *row.values())])
                if NAME in tags:
                    database.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", (tags[NAME], run))
                for table, texts in (("params", params), ("tags", tags)):
                    store(table, "run_uuid, key, value", ((run, *item) for item in texts.items()))
                values = [(run, name, at, 0, *((0, 1) if math.isnan(x) else (x, 0))) for name, x in metrics.items()]
                for table in ("metrics", "latest_metrics"):
                    store(table, "run_uuid, key, timestamp, step, value, is_nan", values)


def _changed(wanted: Mapping[str, Any], present: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in wanted.items() if present.get(name) != value}


def now() -> int:
    """Return the time in milliseconds, as MLflow counts it."""
    return time.time_ns() // 1_000_000


def short_hash(*values: Any) -> str:
    return hash_of(*values)[:16]
