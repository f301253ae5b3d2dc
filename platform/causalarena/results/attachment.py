"""The report in MLflow. Only runs can hold files, so one holds it and the experiment's description links there."""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from causalarena.results.tables import Results

logger = logging.getLogger(__name__)

HOLDS, DESCRIPTION, LINK = "causalarena.report", "mlflow.note.content", "[Open the report]"


def attach_report(client: Any, experiment: str, runs: list[Any], results: Results, embedded: bool) -> None:
    report = results.current_report()
    if report is None or not runs:
        return
    holder = next((run for run in runs if HOLDS in run.data.tags), runs[0])
    run_id, state = holder.info.run_id, results.state()
    if embedded:
        _copy_in(report, results.folder.resolve() / "mlflow", run_id)
    elif holder.data.tags.get(HOLDS) != state:
        try:
            client.log_artifact(run_id, str(report))
        except Exception as error:  # a team's server may keep its files where this machine cannot write
            logger.warning("MLflow has the runs but did not take the report (%s).", type(error).__name__)
            return
    client.set_tag(run_id, HOLDS, state)
    written = client.get_experiment(experiment).tags.get(DESCRIPTION, "").splitlines()
    link = f"{LINK}(#/experiments/{experiment}/runs/{run_id}/artifacts/{report.name})"
    if link not in written:
        kept = [line for line in written if not line.startswith(LINK)]
        client.set_experiment_tag(experiment, DESCRIPTION, "\n".join([link, *kept]))


def _copy_in(report: Path, home: Path, run_id: str) -> None:
    """MLflow fixes where a run's files go when it makes the run, so a copied folder would write into the original."""
    files = home / "artifacts" / run_id / "artifacts"
    files.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(report, files / report.name)
    with closing(sqlite3.connect(home / "mlflow.db")) as database, database:
        database.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", (files.as_uri(), run_id))
