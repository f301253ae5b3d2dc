"""The report and MLflow while a sweep runs, and after its leaderboard."""

import logging
from threading import Event
from types import SimpleNamespace

import pytest

import causalarena
from causalarena.cli import app
from causalarena.execution import views
from causalarena.execution.options import RunOptions
from causalarena.results import tracking
from causalarena.results.store import Store
from tests.helpers.tracking import runs_at

pytestmark = pytest.mark.usefixtures("quiet_mlflow")


@pytest.fixture
def always_due(monkeypatch):
    for name, value in {"PAUSE_SECONDS": 0, "SHARE": 1e9, "POLL_SECONDS": 0.01}.items():
        monkeypatch.setattr(views, name, value)


def test_the_views_and_the_leaderboard_show_a_sweep_that_is_running(study, always_due, monkeypatch):
    def looking(self):
        between_tasks(self)
        (run,) = runs_at(tracking.embedded_uri(study.out))
        page, board = (study.out / "report.html").read_text(), causalarena.leaderboard(study.out)
        seen.append((run.info.run_id, run.data.metrics["replicates"], board.replicates[0], "still running" in page))

    seen, between_tasks = [], views.LiveViews.between_tasks
    monkeypatch.setattr(views.LiveViews, "between_tasks", looking)
    study.sweep(replicates=30)
    study.run(report=True, tracking=True)
    (run,) = runs_at(tracking.embedded_uri(study.out))
    _, logged, *_ = seen[0]
    assert logged < 30
    assert seen[0] == (run.info.run_id, logged, logged, True)
    assert run.data.metrics["replicates"] == 30
    assert "still running" not in (study.out / "report.html").read_text()


def test_a_view_that_fails_stops_nothing_and_warns_once(study, always_due, monkeypatch, caplog):
    monkeypatch.setattr(views.LiveViews, "_update", lambda *_: 1 / 0)
    study.sweep(replicates=30)
    with caplog.at_level(logging.WARNING, "causalarena"):
        assert study.run(tracking=True).tracking_error is None
    assert caplog.text.count("The fits so far could not be shown") == 1
    assert len(runs_at(tracking.embedded_uri(study.out))) == 1


def test_with_workers_no_task_waits_for_the_views_and_the_end_cuts_them_short(study, always_due, monkeypatch):
    def slow_track(results, uri, progress):
        started.set()
        assert released.wait(60)
        progress(0, 1)
        finished.set()

    started, released, finished = Event(), Event(), Event()
    monkeypatch.setattr(views, "track", slow_track)
    study.sweep()
    with views.LiveViews(Store(study.out), RunOptions(report=False), (), in_thread=True) as live:
        study.run()
        assert started.wait(60)
        live.between_tasks()
        live.stop()
        released.set()
    assert not finished.is_set()


@pytest.mark.parametrize(("first", "growth"), [(0.05, 0), (0.5, 0.001), (0.5, 0.01)])
def test_updates_take_under_a_twentieth_of_the_time_at_every_moment(study, monkeypatch, first, growth):
    def update(self, design):
        costs.append(first + growth * clock.now)
        clock.now += costs[-1]

    study.sweep()
    study.run()
    clock, costs, store = SimpleNamespace(now=0.0), [], Store(study.out)
    monkeypatch.setattr(views, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(views.LiveViews, "_update", update)
    monkeypatch.setattr(Store, "parts", lambda _: [clock.now])
    live = views.LiveViews(store, RunOptions(tracking=False), (), in_thread=False)
    while clock.now < 3600:
        clock.now += 1
        live.between_tasks()
        assert sum(costs) < 0.05 * clock.now
    assert len(costs) > 10


def test_the_leaderboard_is_printed_before_the_views_are_made(study, monkeypatch, capfd):
    printed = []
    monkeypatch.setattr("causalarena.execution.run.update_views", lambda *_: printed.append(capfd.readouterr().out))
    monkeypatch.setattr("signal.signal", lambda *_: None)  # The command would keep its handlers.
    assert app(["run", str(study.sweep()), "--workers=0", f"--out={study.out}"], standalone_mode=False) == 0
    (before,) = printed
    assert "10 replicates" in before
