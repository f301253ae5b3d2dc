"""Bringing MLflow up to date with a results folder. A sweep's name is an experiment, in which each folder owns runs."""

import json
import logging
import math
import os
import re
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from causalarena.environment import environment
from causalarena.errors import InfrastructureError, InputError, describe, without_secrets
from causalarena.results.mlflow_database import (
    DATABASE,
    HOME,
    create_if_empty,
    database_lock,
    own_database,
    sqlite_file,
    sqlite_uri,
)
from causalarena.results.mlflow_ownership import EMBEDDED, RECORD, Place, StudyRecord, records_in, study_at, user_name
from causalarena.results.mlflow_views import INFINITE, LONGEST_TAG, STUDY, RunView, StudyView
from causalarena.results.results import REPORT, Results, current_report
from causalarena.sweep.grid import hash_of

logger = logging.getLogger(__name__)

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# MLflow's own defaults keep trying an unreachable server for minutes.
RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
KEY, HOLDS, USER = "causalarena.key", "causalarena.report", "mlflow.user"
FOLDER = "causalarena.folder"
"""Version 0.3.0 and earlier marked a run with a hash of its host and folder in this tag, and with no study."""
TABLE, DESCRIPTION = "mlflow.sharedViewState.", "mlflow.note.content"
LINK, OURS = "[Open the report]", "<!-- causalarena -->"
SYNCED = "synced"
LAYOUT = 2
"""Raise this when runs or tables are laid out differently, so that unchanged folders are logged again."""
LINKED_ESTIMANDS, PROGRESS_SECONDS = 6, 10


def embedded_uri(folder: Path) -> str:
    return sqlite_uri(folder.resolve() / HOME / DATABASE)


def check_tracking_uri(uri: str | None) -> None:
    if uri is not None and uri.startswith("databricks"):
        raise InputError(
            "Databricks cannot be the tracking URI: it needs an experiment's name to be a path in its workspace, and "
            "here the experiment has the sweep's name. Give an MLflow server, as in http://host:5000."
        )
    if uri is not None and not re.match(r"(https?|sqlite|postgresql|mysql|mssql)(\+\w+)?://.", uri):
        given = without_secrets(uri)
        raise InputError(f"the tracking URI must be a server or a database, as in http://host:5000, not {given!r}")


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def track(results: Results, uri: str | None = None, home: Path | None = None, report: Path | None = None) -> str:
    """Bring the study's runs up to date, and return the end of a link to its leaderboard, from "#" on.

    Without `uri`, they go to the database in `home`, which by default is the folder's own. By default `report` is
    the folder's, if that is current.
    """
    home, report = home or results.folder.resolve() / HOME, report or current_report(results)
    try:
        if uri:
            with _connected(uri, home) as client:
                return _Update(client, results, None).apply(report)
        with database_lock(home):
            with suppress(OSError):  # If neither the results nor the database have changed, MLflow is not even loaded.
                state, _, link = (home / SYNCED).read_text(errors="replace").partition(" ")
                if state == _sync_state(results, home, report):
                    return link
            with _connected(None, home) as client:
                link = _Update(client, results, home).apply(report)
            (home / SYNCED).write_text(f"{_sync_state(results, home, report)} {link}")
            return link
    except Exception as error:
        cause = without_secrets(describe(error)).splitlines()[0][:300]
        raise InfrastructureError(
            f"MLflow at {without_secrets(uri) if uri else home} was not updated ({cause}). "
            f"The results are safe in {results.folder}, and the next run catches up."
        ) from error


def prepare(uri: str | None, folder: Path) -> None:
    """Do ahead what only the first `track` has to: load MLflow, and create its database."""
    home = folder.resolve() / HOME
    with suppress(Exception), nullcontext() if uri else database_lock(home), _connected(uri, home):
        pass  # `track` reports a fault.


@contextmanager
def _connected(uri: str | None, home: Path) -> Iterator[Any]:
    with environment(QUIET | {name: os.environ.get(name, value) for name, value in RETRIES.items()}):
        from mlflow import MlflowClient

        logging.getLogger("mlflow.store").setLevel(logging.WARNING)
        if uri and (file := sqlite_file(uri)):
            create_if_empty(file)
        with nullcontext(uri) if uri else own_database(home) as target:
            yield MlflowClient(target, registry_uri=target)


def _sync_state(results: Results, home: Path, report: Path | None) -> str:
    database, shown = (home / DATABASE).stat(), (results._state(), bool(report), LAYOUT)
    return _hash(shown, str(home), database.st_size, database.st_mtime_ns, version("mlflow"))


class _Update:
    """One update of one study. `home` is the folder of an embedded database, which also holds its files."""

    def __init__(self, client: Any, results: Results, home: Path | None) -> None:
        assert results._store
        self.client, self.results, self.home = client, results, home
        self.experiment = self._experiment()
        self.tags = client.get_experiment(self.experiment).tags
        records = records_in(self.tags)
        self.place = None if home else Place.of(results._store)
        self.study = study_at(self.place, records) if self.place else EMBEDDED
        earlier = records.get(self.study) or StudyRecord(None, "", _now())
        self.started = earlier.started
        # The record comes before any run, so that an interrupted update leaves no run without an owner.
        self._set_tag(RECORD + self.study, str(replace(earlier, place=self.place)))

    def apply(self, report: Path | None) -> str:
        view = StudyView(self.results)
        runs = self._update_runs(list(view.runs()))
        tables = self._update_tables(view)
        self._describe(self._attach(report, runs), tables)
        return next(iter(tables.values()), self._runs_page())

    def _experiment(self) -> str:
        """Find or create the experiment, and return its id."""
        client, name, home = self.client, self.results.design.name, self.home
        artifacts = home and (home / "artifacts").as_uri()
        if experiment := client.get_experiment_by_name(name):
            found = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":  # Its name stays taken.
                client.restore_experiment(found)
            if not home or experiment.artifact_location == artifacts:
                return found
            # The folder was copied or moved, and MLflow cannot change where an experiment keeps its files. So start a
            # new one. The old one, with any notes that users wrote, stays among MLflow's deleted experiments.
            client.rename_experiment(found, f"{name} (before move {found})")
            client.delete_experiment(found)
        if home:
            self._remove_lost_reports(home)
        try:
            return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        except Exception:
            if experiment := client.get_experiment_by_name(name):  # Another run has just created it.
                return experiment.experiment_id
            raise

    def _remove_lost_reports(self, home: Path) -> None:
        """Remove the copies of the report that a move or a rebuilt database has left without a run."""
        if all(each.artifact_location != (home / "artifacts").as_uri() for each in self.client.search_experiments()):
            for lost in home.glob(f"artifacts/*/artifacts/{REPORT}"):
                lost.unlink()

    def _set_tag(self, key: str, value: str) -> None:
        if self.tags.get(key) != value:
            try:
                self.client.set_experiment_tag(self.experiment, key, value)
            except Exception:  # Of two that add one tag at once, MLflow refuses the second.
                self.client.set_experiment_tag(self.experiment, key, value)
            self.tags[key] = value

    def _update_runs(self, views: list[RunView]) -> list[Any]:
        """Create, update and delete the study's runs. Return its present ones, as they were before the update."""
        existing, runs, told = self._own_runs(), [], time.monotonic()
        for view in views:
            key = _hash(view.params)
            runs.append(self._update_run(existing.pop(key, None), key, view))
            if time.monotonic() - told > PROGRESS_SECONDS:
                logger.info(f"MLflow has {len(runs):,} of {len(views):,} runs.")
                told = time.monotonic()
        self._delete(existing.values())
        if self.place and not self.place.host:  # No lock keeps two machines from one object store.
            return [run for run in self._own_runs().values() if run.info.lifecycle_stage != "deleted"]
        return runs

    def _own_runs(self) -> dict[str, Any]:
        """Return the study's runs by the hash of their parameters. Of two that have the same, one is deleted."""
        folder = _hash(socket.gethostname(), str(self.results.folder.resolve()))
        unclaimed = f"tags.`{FOLDER}` != ''" if self.home else f"tags.`{FOLDER}` = '{folder}'"
        found = [*self._search(f"tags.{STUDY} = '{self.study}' and tags.`{KEY}` != ''"), *self._search(unclaimed)]
        found.sort(key=lambda run: (run.info.lifecycle_stage == "deleted", run.info.start_time, run.info.run_id))
        runs: dict[str, Any] = {}
        for run in found:
            if runs.setdefault(run.data.tags[KEY].rpartition("-")[2], run).info.run_id != run.info.run_id:
                self._delete([run])
        return runs

    def _search(self, condition: str) -> Iterator[Any]:
        from mlflow.entities import ViewType

        token = None
        while True:
            page = self.client.search_runs([self.experiment], condition, ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _delete(self, runs: Iterable[Any]) -> None:
        for run in runs:
            if run.info.lifecycle_stage != "deleted":
                self.client.delete_run(run.info.run_id)

    def _update_run(self, run: Any, key: str, view: RunView) -> Any:
        from mlflow.entities import Metric, Param, RunTag

        # The study is part of the key, since earlier versions take over any run that has a key of theirs.
        tags = {**view.tags, "mlflow.runName": view.name, STUDY: self.study, KEY: f"{self.study}-{key}"}
        tags[USER] = (run and run.data.tags.get(USER)) or user_name()
        run = run or self.client.create_run(self.experiment, tags=tags)  # Tags are cheapest given at creation.
        run_id, now = run.info.run_id, _now()
        if run.info.lifecycle_stage == "deleted":
            self.client.restore_run(run_id)
        # A metric cannot be removed, so one that no longer exists is blanked.
        shown = {name: value for name, value in run.data.metrics.items() if not math.isnan(value)}
        changes = {
            "metrics": [Metric(*new, now, 0) for new in _changed(dict.fromkeys(shown, math.nan) | view.metrics, shown)],
            "params": [Param(*param) for param in view.params.items() if param[0] not in run.data.params],
            "tags": [RunTag(*new) for new in _changed(tags, run.data.tags)],
        }
        if any(changes.values()):
            self.client.log_batch(run_id, **changes, synchronous=True)
        for name in run.data.tags.keys() - tags.keys():
            if name in (INFINITE, FOLDER) or name.endswith(".verdict"):
                self.client.delete_tag(run_id, name)
        if run.info.status != "FINISHED":
            self.client.set_terminated(run_id)
        return run

    def _runs_page(self) -> str:
        """Without the query, MLflow opens an experiment on its tracing page."""
        return f"#/experiments/{self.experiment}/runs?workflowType=machine_learning"

    def _update_tables(self, view: StudyView) -> dict[str, str]:
        """Save a table for each estimand among MLflow's views, and return their links."""
        keys = {estimand: f"{self.study}-{_hash(estimand)[:6]}" for estimand in view.estimands}
        for estimand, key in keys.items():
            name = f"{estimand} ({self.place.owner})" if self.place else estimand
            state = json.dumps(view.table(estimand, self.study))
            self._set_tag(TABLE + key, json.dumps({"name": name, "createdAt": self.started, "state": state}))
        for tag in self.tags:
            if tag.startswith(f"{TABLE}{self.study}-") and tag.removeprefix(TABLE) not in keys.values():
                self.client.delete_experiment_tag(self.experiment, tag)
        return {estimand: f"{self._runs_page()}&viewStateShareKey={key}" for estimand, key in keys.items()}

    def _attach(self, report: Path | None, runs: list[Any]) -> str:
        """Only a run can hold files, so one holds the report. Return the link to it."""
        if self.home:  # Never write outside the folder.
            runs = [run for run in runs if run.info.artifact_uri.startswith(self.home.as_uri())]
        if not runs:
            return ""
        holder = next((run for run in runs if HOLDS in run.data.tags), runs[0])
        run_id, state, held = holder.info.run_id, self.results._state(), holder.data.tags.get(HOLDS)
        if report and (self.home or held != state):
            try:
                self.client.log_artifact(run_id, str(report))
            except Exception as error:  # A team's server may keep its files where this machine cannot write.
                logger.warning("MLflow has the runs but did not take the report (%s).", type(error).__name__)
            else:
                self.client.set_tag(run_id, HOLDS, held := state)
        return f"{LINK}(#/experiments/{self.experiment}/runs/{run_id}/artifacts/{REPORT})" if held else ""

    def _describe(self, report: str, tables: Mapping[str, str]) -> None:
        """Give the study its line in the experiment's description, above whatever users wrote there."""
        boards = [f"[leaderboard of {_plain(name)}]({link})" for name, link in tables.items()][:LINKED_ESTIMANDS]
        owner = _plain(self.place.owner) if self.place else ""
        line = " · ".join(filter(None, [owner, report, *boards, *map(_plain, self.results._notes)]))
        self._set_tag(RECORD + self.study, str(StudyRecord(self.place, line, self.started)))
        # Another study may write at the same moment. Whichever writes last then reads again, and sees both records.
        for _ in range(5):
            self.tags = self.client.get_experiment(self.experiment).tags
            if (description := _description(self.tags)) == self.tags.get(DESCRIPTION, ""):
                return
            self._set_tag(DESCRIPTION, description)


def _description(tags: Mapping[str, str]) -> str:
    """Return a line for each of the latest studies that there is room for, and then the rest of the description."""
    lines = [f"{record.links} {OURS}\n\n" for record in records_in(tags).values() if record.links]
    rest = re.sub(rf"(?m)^.*{OURS}\n*", "", tags.get(DESCRIPTION, ""))
    rest = re.sub(rf"(?m)^({re.escape(LINK)}\S+)$\n?", lambda old: "" if old[1] in "".join(lines) else old[0], rest)
    while lines and len("".join(lines) + rest) > LONGEST_TAG:
        lines.pop()
    return "".join(lines) + rest


def _plain(text: str) -> str:
    """Keep a user's text from being read as Markdown."""
    return re.sub(r"[^\w ,.]|_", lambda sign: f"&#{ord(sign[0])};", text[:150])


def _changed(wanted: Mapping[str, Any], present: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in wanted.items() if present.get(name) != value]


def _now() -> int:
    return time.time_ns() // 1_000_000


def _hash(*values: Any) -> str:
    return hash_of(*values)[:16]
