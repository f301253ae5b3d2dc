"""What MLflow shows of a study, and its SQLite databases."""

import getpass
import json
import logging
import math
import shutil
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import causalarena
from causalarena import InputError
from causalarena.results import mlflow_database, mlflow_runs, tracking
from causalarena.results.mlflow_views import mlflow_names
from tests.helpers.tracking import MlflowClient, contents, runs_at, with_two_estimands

pytestmark = pytest.mark.usefixtures("quiet_mlflow")


def data_in(folder):
    return [run.data for run in runs_at(tracking.embedded_uri(folder))]


def test_mlflow_mirrors_the_leaderboard_and_never_duplicates(study):
    out = study.folder / "odd name 100%?#"
    study.sweep("[mean: {se_factor: [1, 5]}, faulty: {label: 'it''s \"odd\" (a=1)'}]", replicates=20)
    study.run(out=out, tracking=True)
    study.edit("toys.py", "no luck", "bad luck")
    board = study.run(out=out, tracking=True, replicates=40).leaderboard()
    assert (out / "mlflow" / "mlflow.db").exists()
    runs = data_in(out)
    assert [run.tags["label"] for run in runs] == list(board.label)
    for run, row in zip(runs, board.to_dict("records"), strict=True):
        assert (run.params["scenario.n"], run.params["estimator"]) == ("20", row["estimator"])
        assert (run.metrics["rmse"], run.metrics["replicates"]) == (row["rmse"], 40)
        assert (run.metrics["rank"], run.metrics["overall_rank"]) == (row["rank"], row["rank"])
    assert len({run.tags["fingerprint"] for run in runs}) == 2

    study.sweep("[mean]", replicates=1)
    study.run(out=out, tracking=True)
    (run,) = data_in(out)
    assert math.isnan(run.metrics["bias_mcse"])
    study.sweep("[mean, faulty]")
    study.run(out=out, tracking=True)
    assert len(data_in(out)) == 2


def test_a_copied_folder_gets_its_own_report_and_never_writes_into_the_original(study):
    study.sweep("[mean, resampled]")
    original, copy = study.folder / "odd näme 100%?#", study.folder / "copy %20?#"
    for replicates in (4, 5):
        study.run(out=original, replicates=replicates, report=True, tracking=True)
    client = MlflowClient(tracking.embedded_uri(original))
    assert client.get_experiment_by_name("study").experiment_id == "1"  # it is kept while the folder stays
    client.set_experiment_tag("1", "remark", "mine")
    shutil.copytree(original, copy)
    before = contents(original)
    study.run(out=copy, replicates=6, report=True, tracking=True)
    assert contents(original) == before
    for folder in (original, copy):
        (attached,) = folder.glob("mlflow/artifacts/*/artifacts/report.html")
        assert attached.read_bytes() == (folder / "report.html").read_bytes()
    assert [run.metrics["replicates"] for run in data_in(copy)] == [6, 6]
    assert MlflowClient(tracking.embedded_uri(copy)).get_experiment("1").tags["remark"] == "mine"


def test_an_unreachable_server_loses_no_result_and_leaks_no_password(study):
    study.sweep()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        results = study.run(
            tracking=True, tracking_uri=f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}?password=secret"
        )
    assert results.fits == 10
    assert "was not updated" in results.tracking_error
    assert "secret" not in results.tracking_error


@pytest.mark.parametrize(
    ("uri", "said"),
    [
        ("localhost:5000", "must be a server or a database"),
        ("databricks", "Databricks cannot be the tracking URI"),
        ("databricks://profile", "Databricks cannot be the tracking URI"),
    ],
)
def test_a_tracking_uri_that_cannot_work_is_refused_first(study, uri, said):
    study.sweep()
    with pytest.raises(InputError, match=said):
        study.run(tracking=True, tracking_uri=uri)
    assert not study.out.exists()


def test_mlflow_is_left_alone_until_the_results_or_its_database_change(study, monkeypatch):
    study.sweep()
    study.run(tracking=True)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "mlflow", None)
        assert study.run(tracking=True).tracking_error is None
        assert "was not updated" in study.run(tracking=True, replicates=11).tracking_error
    study.run(tracking=True)
    client = MlflowClient(uri := tracking.embedded_uri(study.out))
    (run,) = client.search_runs([client.get_experiment_by_name("study").experiment_id])
    assert run.info.run_name == "mean on normal"
    client.delete_run(run.info.run_id)
    study.run(tracking=True)
    assert len(runs_at(uri)) == 1


def tables_in(uri):
    tags = MlflowClient(uri).get_experiment_by_name("study").tags
    saved = [json.loads(value) for key, value in tags.items() if key.startswith(tracking.TABLE)]
    return {each["name"]: json.loads(each["state"]) for each in saved}


def test_each_estimand_has_its_own_metrics_and_table_and_infinity_is_no_number(study):
    with_two_estimands(study)
    board = study.run(tracking=True).leaderboard()
    tables = tables_in(uri := tracking.embedded_uri(study.out))
    assert set(tables) == {"p<0.05", "p>0.05"}
    for estimand, name in {"p<0.05": "p_lt_0.05", "p>0.05": "p_gt_0.05"}.items():
        table, rows = tables[estimand], board[board.estimand == estimand]
        runs = [run.data for run in runs_at(uri, condition=table["searchFilter"], order=table["orderByKey"])]
        assert [(run.tags["label"], int(run.params["scenario.n"])) for run in runs] == list(
            zip(rows.label, rows["scenario.n"], strict=True)
        )
        for measure in ("rank", "bias", "coverage"):
            assert [run.metrics[f"{name}.{measure}"] for run in runs] == list(rows[measure])
        assert [run.tags[f"{name}.verdict"] for run in runs] == list(rows.verdict)
        rank, verdict = (column.split("`")[1] for column in table["selectedColumns"][:2])
        assert [(run.metrics[rank], run.tags[verdict]) for run in runs] == list(
            zip(rows["rank"], rows.verdict, strict=True)
        )
    assert "tags.`infinite`" in tables["p>0.05"]["selectedColumns"]
    for run in data_in(study.out):
        assert ("p_gt_0.05.width" in run.tags.get("infinite", "")) == (run.tags["label"] == "unbounded")
        assert max(map(abs, run.metrics.values())) < 1e100
        assert run.tags["mlflow.user"] == getpass.getuser()

    study.edit("tails.py", "lower=-np.inf, upper=np.inf", "lower=-9, upper=9")
    study.run(tracking=True)
    bounded = [run for run in data_in(study.out) if run.tags["label"] == "unbounded"]
    assert [(run.metrics["width"], run.tags.get("infinite")) for run in bounded] == [(18, None)] * 2


@given(st.sets(st.text("aA<>=_lt./ %τ", min_size=1, max_size=4) | st.text("ab", min_size=250, max_size=252)))
def test_different_names_stay_different_and_mlflow_accepts_them(estimands):
    from mlflow.utils.validation import _validate_metric

    names = mlflow_names((estimand, "bias") for estimand in estimands).values()
    assert len({name.lower() for name in names}) == len(estimands)
    for name in names:
        _validate_metric(name, 1.0, 0, 0)


def test_rows_written_in_bulk_are_those_of_mlflows_client(study, monkeypatch):
    def stored(name):
        uri = mlflow_database.sqlite_uri(file := study.folder / name)
        for results in (first, second):
            tracking.track(results, uri)
        queries = (
            "SELECT name, source_type, source_name, source_version, entry_point_name, user_id, status, deleted_time,"
            " lifecycle_stage, experiment_id, replace(artifact_uri, run_uuid, ''), end_time >= start_time FROM runs",
            *(f"SELECT name, key, value FROM {table} JOIN runs USING (run_uuid)" for table in ("params", "tags")),
            *(
                f"SELECT name, key, value, step, is_nan FROM {table} JOIN runs USING (run_uuid)"
                for table in ("metrics", "latest_metrics")
            ),
        )
        with closing(sqlite3.connect(file)) as database:
            tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            sizes = {table: database.execute(f"SELECT count(*) FROM {table}").fetchone() for table in tables}
            return sizes, [sorted(database.execute(query)) for query in queries]

    study.sweep("[mean, resampled]")
    first = study.run()
    study.sweep("[mean: {label: renamed}, resampled, faulty]", replicates=1)  # Its SEs become NaN.
    second = study.run()
    in_bulk = stored("bulk.db")
    monkeypatch.setattr(
        mlflow_runs.StudyRuns, "_write_to_sqlite", lambda self, _, changes: list(map(self._write, changes))
    )
    assert in_bulk == stored("client.db")
    assert in_bulk[0]["runs"] == (3,)


def test_a_folder_whose_fits_all_failed_or_are_gone_is_shown_so(study):
    study.sweep("[faulty: {above: -99}]")
    study.run(tracking=True)
    assert [(run.metrics["failed"], run.tags["verdict"]) for run in data_in(study.out)] == [(10, "fails")]
    shutil.rmtree(study.out / "fits")
    tracking.track(causalarena.load(study.out))
    assert not data_in(study.out)


def test_progress_is_shown_when_logging_takes_long(study, monkeypatch, caplog):
    monkeypatch.setattr(tracking, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(mlflow_runs, "RUNS_PER_TRANSACTION", 2)
    study.sweep("[mean: {se_factor: [1, 2, 3]}]")
    with caplog.at_level(logging.INFO, "causalarena"):
        study.run(tracking=True)
    assert "MLflow has 2 of 3 runs." in caplog.messages
    assert len(data_in(study.out)) == 3


def execute(*statements):
    def damage(file):
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            for statement in statements:
                database.execute(statement)

    return damage


DAMAGES = {
    "emptied": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:50_000]),
    "overwritten": lambda file: file.write_bytes(b"no database" * 1000),
    "half created": execute("DROP TABLE latest_metrics", "DELETE FROM alembic_version"),
    "another schema": execute("UPDATE alembic_version SET version_num = '0123456789ab'"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_folders_database_rebuilds_itself(study, damage):
    out = study.folder / "My Study"
    study.sweep()
    study.run(out=out, tracking=True)
    DAMAGES[damage](out / "mlflow" / "mlflow.db")
    assert study.run(out=out, tracking=True).tracking_error is None
    assert [run.metrics["replicates"] for run in data_in(out)] == [10]
    assert len(list(out.glob("mlflow/unusable-*.db"))) == (damage != "emptied")
    assert [path.name for path in study.folder.glob("My*")] == ["My Study"]


def test_ctrl_c_during_creation_leaves_no_half_of_a_database(study, monkeypatch):
    def interrupted():
        yield from statements[:20]
        raise KeyboardInterrupt

    statements = mlflow_database._empty_database()
    study.sweep()
    with monkeypatch.context() as patch:
        patch.setattr(mlflow_database, "_empty_database", interrupted)
        with pytest.raises(KeyboardInterrupt):
            study.run(tracking=True)
    assert study.run(tracking=True).tracking_error is None
    assert len(data_in(study.out)) == 1
    assert not list(study.out.glob("mlflow/unusable-*"))


def test_a_locked_database_is_not_taken_for_a_damaged_one(study, monkeypatch):
    monkeypatch.setattr(mlflow_database, "BUSY_SECONDS", 0)
    study.sweep()
    study.run(tracking=True)
    with closing(sqlite3.connect(study.out / "mlflow" / "mlflow.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert "locked" in study.run(tracking=True, replicates=11).tracking_error
    assert not list(study.out.glob("mlflow/unusable-*"))


def test_several_runs_create_one_sqlite_store_at_once(study):
    study.sweep("[mean, resampled]")
    folders = [study.run(out=study.folder / name) for name in "abcd"]
    uri = mlflow_database.sqlite_uri(study.folder / "new" / "team.db")
    with ThreadPoolExecutor(4) as threads:
        links = list(threads.map(lambda results: tracking.track(results, uri), folders))
    assert len(set(links)) == 4
    assert len(runs_at(uri)) == 8


def test_attach_refuses_databricks_too(tmp_path):
    with pytest.raises(InputError, match="Databricks"):
        causalarena.attach(tmp_path, tracking_uri="databricks")
