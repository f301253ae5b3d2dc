"""Bringing MLflow up to date with a results folder. A sweep's name is an experiment, in which each folder owns runs."""

import json
import logging
import os
import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib import import_module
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
from causalarena.results.mlflow_ownership import EMBEDDED, RECORD, Place, StudyRecord, records_in, study_at
from causalarena.results.mlflow_runs import Progress, StudyRuns, now, short_hash
from causalarena.results.mlflow_views import LONGEST_TAG, StudyView
from causalarena.results.results import REPORT, Results, current_report

logger = logging.getLogger(__name__)

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# MLflow's own defaults keep trying an unreachable server for minutes.
RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
HOLDS = "causalarena.report"
RUNS_NOT_TRACES = "workflowType=machine_learning"
"""Without this query, MLflow opens an experiment on its pages for tracing."""
TABLE, DESCRIPTION = "mlflow.sharedViewState.", "mlflow.note.content"
LINK, OURS = "[Open the report]", "<!-- causalarena -->"
SYNCED = "synced"
LAYOUT = 2
"""Raise this when runs or tables are laid out differently, so that unchanged folders are logged again."""
LINKED_ESTIMANDS, PROGRESS_SECONDS = 6, 3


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


def track(
    results: Results,
    uri: str | None = None,
    *,
    home: Path | None = None,
    report: Path | None = None,
    progress: Progress | None = None,
) -> str:
    """Bring the study's runs up to date, and return the end of a link to its leaderboard, from "#" on.

    Without `uri`, they go to the database in `home`, which by default is the folder's own. By default `report` is
    the folder's, if that is current, and progress is logged.
    """
    home, report = home or results.folder.resolve() / HOME, report or current_report(results)
    progress = progress or _logged_progress()
    try:
        if uri:
            with _connected(uri, home) as client:
                return _Update(client, results, None, sqlite_file(uri)).apply(report, progress)
        with database_lock(home):
            with suppress(OSError):  # If neither the results nor the database have changed, MLflow is not even loaded.
                state, _, link = (home / SYNCED).read_text(errors="replace").partition(" ")
                if state == _sync_state(results, home, report):
                    return link
            with _connected(None, home) as client:
                link = _Update(client, results, home, home / DATABASE).apply(report, progress)
            (home / SYNCED).write_text(f"{_sync_state(results, home, report)} {link}")
            return link
    except Exception as error:
        cause = without_secrets(describe(error)).splitlines()[0][:300]
        raise InfrastructureError(
            f"MLflow at {without_secrets(uri) if uri else home} was not updated ({cause}). "
            f"The results are safe in {results.folder}, and the next run catches up."
        ) from error


def _logged_progress() -> Progress:
    told = time.monotonic()

    def tell(done: int, due: int) -> None:
        nonlocal told
        if done and time.monotonic() - told > PROGRESS_SECONDS:
            logger.info(f"MLflow has {done:,} of {due:,} runs.")
            told = time.monotonic()

    return tell


def prepare(uri: str | None, folder: Path) -> None:
    """Do ahead what only the first `track` has to: load MLflow, and create the folder's database."""
    with suppress(Exception), environment(QUIET):  # `track` reports a fault.
        import_module("mlflow")
        if not uri:
            with database_lock(home := folder.resolve() / HOME), _connected(None, home):
                pass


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
    return short_hash(shown, str(home), database.st_size, database.st_mtime_ns, version("mlflow"))


class _Update:
    """One update of one study. `home` is given for a folder's own database, and `file` for any in SQLite."""

    def __init__(self, client: Any, results: Results, home: Path | None, file: Path | None) -> None:
        assert results._store
        self.client, self.results, self.home = client, results, home
        self.experiment = self._experiment()
        self.tags = client.get_experiment(self.experiment).tags
        records = records_in(self.tags)
        self.place = None if home else Place.of(results._store)
        self.study = study_at(self.place, records) if self.place else EMBEDDED
        earlier = records.get(self.study) or StudyRecord(None, "", now())
        self.started = earlier.started
        # The record comes before any run, so that an interrupted update leaves no run without an owner.
        self._set_tag(RECORD + self.study, str(replace(earlier, place=self.place)))
        folder = None if home else short_hash(socket.gethostname(), str(results.folder.resolve()))
        self.runs = StudyRuns(client, self.experiment, self.study, folder, file)

    def apply(self, report: Path | None, progress: Progress) -> str:
        view = StudyView(self.results)
        self.runs.update(view.runs(), progress)
        if self.place and not self.place.host:  # No lock keeps two machines from one object store.
            self.runs.without_doubles()
        tables = self._update_tables(view)
        self._describe(self._attach(report), tables)
        return next(iter(tables.values()), self._page("runs"))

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

    def _page(self, path: str) -> str:
        return f"#/experiments/{self.experiment}/{path}?{RUNS_NOT_TRACES}"

    def _update_tables(self, view: StudyView) -> dict[str, str]:
        """Save a table for each estimand among MLflow's views, and return their links."""
        keys = {estimand: f"{self.study}-{short_hash(estimand)[:6]}" for estimand in view.estimands}
        for estimand, key in keys.items():
            name = f"{estimand} ({self.place.owner})" if self.place else estimand
            state = json.dumps(view.table(estimand, self.study))
            self._set_tag(TABLE + key, json.dumps({"name": name, "createdAt": self.started, "state": state}))
        for tag in self.tags:
            if tag.startswith(f"{TABLE}{self.study}-") and tag.removeprefix(TABLE) not in keys.values():
                self.client.delete_experiment_tag(self.experiment, tag)
        return {estimand: f"{self._page('runs')}&viewStateShareKey={key}" for estimand, key in keys.items()}

    def _attach(self, report: Path | None) -> str:
        """Only a run can hold files, so one holds the report. Return the link to it, unless it is stale."""
        holder = self.runs.one_with(HOLDS)
        if not holder or (self.home and not holder.info.artifact_uri.startswith(self.home.as_uri())):
            return ""  # A folder's own database never writes outside the folder.
        run_id, state, held = holder.info.run_id, self.results._state(), holder.data.tags.get(HOLDS)
        if report and (self.home or held != state):
            try:
                self.client.log_artifact(run_id, str(report))
            except Exception as error:  # A team's server may keep its files where this machine cannot write.
                if self.results.fits == self.results.design.fits:  # Updates during a run would repeat this.
                    logger.warning("MLflow has the runs but did not take the report (%s).", type(error).__name__)
            else:
                self.client.set_tag(run_id, HOLDS, held := state)
        return f"{LINK}({self._page(f'runs/{run_id}/artifacts/{REPORT}')})" if held == state else ""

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
    # Version 0.2.0 gave the link to a report a line of its own, which goes once a study has taken over that run.
    rest = re.sub(rf"(?m)^({re.escape(LINK)}\S+)\)$\n?", lambda old: "" if old[1] in "".join(lines) else old[0], rest)
    while lines and len("".join(lines) + rest) > LONGEST_TAG:
        lines.pop()
    return "".join(lines) + rest


def _plain(text: str) -> str:
    """Keep a user's text from being read as Markdown."""
    return re.sub(r"[^\w ,.]|_", lambda sign: f"&#{ord(sign[0])};", text[:150])
