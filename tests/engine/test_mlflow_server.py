"""`ui`, and studies that share one MLflow server. The server that `ui` starts also stands in for a team's."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from operator import itemgetter
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import causalarena
from causalarena.environment import environment
from causalarena.results import tracking
from causalarena.results.mlflow_runs import short_hash
from causalarena.results.store import Store
from tests.helpers.study import Study
from tests.helpers.tracking import MlflowClient, contents, runs_at, with_two_estimands

EXPERIMENT = "/api/2.0/mlflow/experiments/get-by-name?experiment_name=study"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder that has been moved since it was logged."""
    study = Study(tmp_path_factory.mktemp("served"))
    with_two_estimands(study)
    study.run(report=True, tracking=True)
    study.out = study.out.rename(study.folder / "moved here")
    return study


@pytest.fixture(scope="module")
def server(served, quiet_mlflow):
    with Store(served.out).writing():  # As if a run were under way.
        server = causalarena.ui(served.out)
    with server, environment({"MLFLOW_TRACKING_TOKEN": server.token}):
        yield server
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(server.url).port))


@pytest.fixture
def uri(server):
    return server.url.partition("/?")[0]


def request(url, path, method="GET", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read(), response.headers


def test_only_the_token_lets_anyone_in(server, served):
    assert server.url.startswith("http://127.0.0.1:")
    port, wrong = urlsplit(server.url).port, server.token[:-1]
    for path in ("/", EXPERIMENT, "/static-files/index.html", "/graphql", "/get-artifact", "/health", "/?token="):
        for headers in ({}, {"Authorization": f"Bearer {wrong}"}, {"Cookie": f"causalarena-{port}={wrong}"}):
            assert request(server.url, path, **headers)[0] == 401
    assert request(server.url, "/api/2.0/mlflow/experiments/delete", "POST")[0] == 401
    assert request(server.url, "/?token=%C3%A9")[0] == 401
    cookie = request(server.url, f"/?token={server.token}")[2]["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert request(server.url, EXPERIMENT, Cookie=cookie.partition(";")[0])[0] == 200
    # Other users can read a process's arguments, and perhaps the folder.
    assert server.token not in str(server._process.args)
    assert not any(server.token.encode() in content for content in contents(served.out).values())


def test_ui_serves_the_report_of_a_moved_folder(server, served, uri):
    link = MlflowClient(uri).get_experiment_by_name("study").tags[tracking.DESCRIPTION]
    run = link.split("/runs/")[1].partition("/")[0]
    page = request(uri, f"/get-artifact?path=report.html&run_uuid={run}&token={server.token}")[1]
    assert page == (served.out / "report.html").read_bytes()
    assert not (served.folder / "out").exists()


def test_the_link_opens_a_leaderboard_at_1280_px_and_the_report_works_in_its_frame(server, served):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    board = causalarena.load(served.out).where(estimand="p<0.05").leaderboard()
    shown = {"rank": board["rank"], "verdict": board.verdict, "scenario.n": board["scenario.n"]}
    assert set(board.verdict) == {"valid", "under-covers"}
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        page.goto(server.url)
        for name, values in shown.items():
            cells = page.locator(f'.ag-cell[col-id$="`{name}`"]')
            expect(cells).to_have_count(len(board), timeout=120_000)
            boxes = sorted(
                (cell.bounding_box() | {"text": cell.inner_text()} for cell in cells.all()), key=itemgetter("y")
            )
            assert [box["text"] for box in boxes] == list(map(str, values))
            assert max(box["x"] + box["width"] for box in boxes) < 1250
        assert server.token not in page.url

        page.goto(page.url.partition("#")[0] + page.get_by_text("Open the report").get_attribute("href"))
        report = page.frame_locator("iframe")
        report.locator("nav a[href='#failures']").click()
        expect(report.locator("#failures")).to_be_in_viewport(timeout=120_000)
        expect(report.locator("figure").first).to_contain_text("This frame cannot save or print")
        expect(report.locator("button.svg:visible, button.pdf:visible, a[download]:visible")).to_have_count(0)


def test_ui_follows_a_run_that_does_not_log(server, served, uri):
    served.run(replicates=41)
    server._follow()
    assert {run.data.metrics["replicates"] for run in runs_at(uri)} == {41}


def test_ui_and_leaderboard_read_a_folder_that_they_cannot_write(study):
    # In a user namespace without a mapping, even root has only the rights that the files' modes give.
    confined = ["unshare", "--user"] if os.geteuid() == 0 else []
    if confined and not (shutil.which("unshare") and subprocess.run([*confined, "true"]).returncode == 0):
        pytest.skip("root needs a user namespace to be refused anything")
    study.sweep()
    study.run(tracking=True)
    study.run(replicates=12)
    for path in (study.out, *study.out.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    assert subprocess.run([*confined, "touch", study.out / "new"], capture_output=True).returncode
    before, program = contents(study.out), [*confined, sys.executable, "-m", "causalarena"]
    assert "12 replicates" in subprocess.check_output([*program, "leaderboard", study.out], text=True)
    with subprocess.Popen([*program, "ui", study.out], stdout=subprocess.PIPE, text=True) as ui:
        try:
            uri, _, token = ui.stdout.readline().partition("#")[0].partition("/?token=")
            with environment(tracking.QUIET | {"MLFLOW_TRACKING_TOKEN": token}):
                assert [run.data.metrics["replicates"] for run in runs_at(uri)] == [12]
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 130
    assert contents(study.out) == before


def by_study(uri, name):
    """Return each study's runs, as their ids and all their data."""
    studies = {}
    for run in runs_at(uri, name):
        studies.setdefault(run.data.tags.get("study"), {})[run.info.run_id] = run.data.to_dictionary()
    return studies


def replicates_by_study(uri, name):
    return sorted([run["metrics"]["replicates"] for run in runs.values()] for runs in by_study(uri, name).values())


def test_two_folders_at_once_overwrite_delete_and_double_nothing(study, uri, monkeypatch):
    study.sweep("[mean, resampled]", extra="name: shared")
    folders = [study.run(out=study.folder / name, replicates=n, report=True) for name, n in {"a": 5, "b": 7}.items()]
    for _ in range(2):
        with ThreadPoolExecutor(2) as threads:
            links = list(threads.map(lambda results: tracking.track(results, uri), folders))
        assert replicates_by_study(uri, "shared") == [[5, 5], [7, 7]]
    description = MlflowClient(uri).get_experiment_by_name("shared").tags[tracking.DESCRIPTION]
    assert description.count("Open the report") == 2
    assert all(link in description for link in set(links))
    assert {run.info.user_id for run in runs_at(uri, "shared")} == {getpass.getuser()}
    assert not (study.folder / "a" / "mlflow").exists()

    before = by_study(uri, "shared")
    study.sweep("[mean]", extra="name: shared")
    assert study.run(out=study.folder / "b", replicates=8, tracking=True, tracking_uri=uri).tracking_error is None
    after = by_study(uri, "shared")
    assert replicates_by_study(uri, "shared") == [[5, 5], [8]]
    assert sorted(before[name] == after[name] for name in before) == [False, True]

    monkeypatch.setattr(getpass, "getuser", lambda: "colleague")
    study.run(out=study.folder / "c", tracking=True, tracking_uri=uri)
    assert [run.info.user_id for run in runs_at(uri, "shared", "metrics.replicates = 10")] == ["colleague"]


def test_a_copy_gets_runs_of_its_own_and_a_moved_folder_keeps_its_runs(study, uri):
    def run(folder, replicates):
        study.run(out=folder, replicates=replicates, tracking=True, tracking_uri=uri)
        return replicates_by_study(uri, "copied")

    study.sweep(extra="name: copied")
    assert run(study.out, 3) == [[3]]
    copy = shutil.copytree(study.out, study.folder / "copy")
    assert run(copy, 4) == [[3], [4]]
    assert run(study.out.rename(study.folder / "moved"), 5) == [[4], [5]]
    assert run(shutil.copytree(copy, study.out), 6) == [[4], [5], [6]]  # This copy is where the original was.
    assert run(copy, 7) == [[5], [6], [7]]
    assert not runs_at(uri, "copied", deleted=True)


def test_a_folder_takes_over_only_the_runs_that_version_0_2_logged_from_it(study, uri):
    def log_as_0_2(folder):
        params = {"scenario": "normal", "scenario.n": "20", "scenario.sd": "1.0"}
        params |= {"estimator": "mean", "estimator.se_factor": "1.0", "seed": "0", "level": "0.95"}
        tags = {"causalarena.key": short_hash(params), "causalarena.state": "0"}
        tags["causalarena.folder"] = short_hash(socket.gethostname(), str(Path(folder).resolve()))
        run = client.create_run(experiment, tags=tags).info.run_id
        client.log_metric(run, "replicates", 99)
        client.set_tag(run, "remark", "mine")
        return run

    client = MlflowClient(uri)
    experiment = client.create_experiment("earlier")
    own, double, colleagues = map(log_as_0_2, (study.out, study.out, "/elsewhere"))
    before = client.get_run(colleagues).to_dictionary()
    study.sweep(extra="name: earlier")
    for _ in range(2):
        study.run(tracking=True, tracking_uri=uri)
    assert {run.info.run_id for run in runs_at(uri, "earlier")} == {own, colleagues}
    assert client.get_run(double).info.lifecycle_stage == "deleted"
    assert client.get_run(colleagues).to_dictionary() == before
    data = client.get_run(own).data
    assert (data.metrics["replicates"], data.tags["remark"]) == (10, "mine")


def test_a_study_in_an_object_store_is_one_study_from_any_machine(study, uri, monkeypatch):
    study.sweep("[mean, resampled]", extra="name: bucket")
    results = study.run()
    place = tracking.Place("s3://bucket/study", "me", "", "s3://bucket/study")
    users = iter("abc")
    monkeypatch.setattr(tracking.Place, "of", lambda store: replace(place, user=next(users)))
    # No lock keeps two machines apart, so the second logs just after the first has found no runs.
    tracking.track(results, uri, progress=lambda done, _: done or tracking.track(results, uri))
    assert replicates_by_study(uri, "bucket") == [[10, 10]]
