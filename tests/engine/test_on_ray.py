import os
import threading
import time

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import causalarena
from causalarena import Estimate, Estimator, Sample, Scenario
from tests.engine.test_once import PLUGIN as COSTLY

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_results_do_not_depend_on_workers_or_on_the_order_of_estimators(study):
    estimators = ["mean", "resampled", "faulty", "stacked", "dim", "ppi", "gest-1d", {"ge-mimic": {"epochs": 3}}]
    surrogacy = {"learner": "linear", "n": 200, "n_train": 300, "labeled_fraction": [0.2, 1]}
    scenarios = [{"normal": {"n": [5, 50]}}, {"surrogacy": surrogacy}, {"snaftm": {"n": 1500}}]
    exports = []
    for workers in (0, 1, 2):
        estimators.reverse()
        study.sweep(estimators, scenarios, replicates=20)
        exports.append(study.run(workers=workers, out=study.folder / str(workers)).export().drop(columns="seconds"))
    assert len(exports[0]) == 320
    assert_frame_equal(exports[0], exports[1], check_exact=True)
    assert_frame_equal(exports[0], exports[2], check_exact=True)


@pytest.mark.parametrize(
    ("name", "how", "status"),
    [("faulty", "die", "crashed"), ("faulty", "hang", "timeout"), ("stacked", "die", "crashed")],
)
def test_a_fit_that_kills_or_stalls_its_worker_is_one_failed_row(study, name, how, status):
    study.sweep(replicates=30)
    calm = study.run(out=study.folder / "calm").export()
    first = calm["diagnostic.first"]
    study.sweep(f"[{name}: {{how: {how}, above: {first.max() - 1e-9}}}, mean]", replicates=30, extra="timeout: 1")
    fits = study.run(workers=2).export()
    failed = fits[fits.status != "ok"]
    assert failed[["estimator", "replicate", "status"]].values.tolist() == [[name, first.argmax(), status]]
    assert len(fits) == 60
    assert list(fits[fits.estimator == "mean"].estimate) == list(calm.estimate)


def test_workers_compute_a_once_step_one_time_and_find_paths_beside_the_sweep(study, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(study.folder / "cache"))
    study.write("costly.py", COSTLY)
    study.edit("costly.py", "    n: int = 5", "    file: Path\n    n: int = 5")
    study.edit("costly.py", "truth, self.centre", "truth, float(self.file.read_text())")
    study.edit("costly.py", "Path(__file__).parent", f"Path({str(study.folder)!r})")
    study.edit("costly.py", 'float((HERE / "shift").read_text())', "0")
    study.write("centre", "4")
    study.sweep(scenarios="[{costly: {n: [5, 6], file: centre}}]", plugins="[toys.py, costly.py]", replicates=40)
    assert set(study.run(workers=2).export().truth) == {4}
    (study.folder / "centre").unlink()
    results = causalarena.run(study.out, workers=2, replicates=50, report=False, tracking=False)
    assert (results.fits_run, set(results.export().truth)) == (20, {4})
    assert (study.folder / "calls").read_text() == "x"


def test_workers_run_edited_code(study):
    study.sweep()
    before = study.run(workers=2).export()
    study.edit("toys.py", "normal(1,", "normal(11,")
    assert list(study.run(workers=2).export().estimate) == pytest.approx(list(before.estimate + 10))


def test_objects_from_python_travel_and_ask_for_no_more_than_there_is(tmp_path, caplog):
    def nap(context):
        time.sleep(0.7)

    class Local(Scenario[np.ndarray]):
        name = "local"
        estimands = ("a",)
        dies: bool = False

        def simulate(self, context):
            if self.dies:
                os._exit(1)
            time.sleep(1.2)  # the timeout is for fits alone
            return Sample(np.zeros(1), {"a": 0})

    class Greedy(Estimator[np.ndarray]):
        name = "greedy"
        estimands = ("a",)
        cpus = 64
        gpus = 0.25

        def estimate(self, data, context):
            context.shared(nap)
            time.sleep(0.5)
            return Estimate("a", os.getpid())

    fits = causalarena.run(
        scenarios=[Local(), Local(dies=True)],
        estimators=[Greedy()],
        replicates=1,
        timeout=1,
        out=tmp_path,
        tracking=False,
    ).export()
    assert list(fits.status) == ["ok", "scenario_error"]
    assert fits.estimate[0] != os.getpid()
    assert fits.device[0] == "cpu"
    assert "There is no GPU" in caplog.text


@pytest.mark.parametrize("workers", [0, 1])
def test_an_edit_during_a_run_does_not_reach_its_fits(study, workers):
    study.write("helper.py", "SHIFT = 0")
    edit = f"open({str(study.folder / 'helper.py')!r}, 'w').write('SHIFT = 100')\n        import helper\n        "
    study.edit("toys.py", "y = context.rng.normal(1,", edit + "y = context.rng.normal(1 + helper.SHIFT,")
    study.sweep()
    assert study.run(workers=workers).leaderboard().bias[0] == pytest.approx(0, abs=0.3)


def test_a_plugin_that_cannot_travel_changes_nothing(study):
    class Locked(Scenario[float]):
        name = "locked"
        estimands = ("a",)

        def simulate(self, context):
            return Sample(0.0, {"a": 0})

    class Zero(Estimator[float]):
        name = "zero"
        estimands = ("a",)

        def estimate(self, data, context):
            return Estimate("a", 0)

    study.sweep()
    study.run()
    Locked.__lock__ = threading.Lock()
    with pytest.raises(causalarena.InputError, match="cannot be sent to a worker"):
        study.run(workers=1, scenarios=[Locked()], estimators=[Zero()])
    assert causalarena.load(study.out).fits == 10


def test_a_program_that_a_worker_lacks_stops_the_run_and_fails_no_fit(study):
    source = """
        from causalarena import ExternalEstimator
        from toys import Draws

        class Outside(ExternalEstimator[Draws]):
            name = "outside"
            estimands = ("mean",)
            command = ("no-such-language",)
    """
    study.write("outside.py", source)
    study.sweep("[outside]", plugins="[toys.py, outside.py]")
    with pytest.raises(causalarena.InfrastructureError, match="no-such-language is not installed"):
        study.run(workers=None)
    assert not list(study.out.rglob("*.parquet"))


def test_a_timeout_excuses_imports_and_survives_an_estimator_that_takes_its_signal(study):
    study.write("heavy.py", "import time\ntime.sleep(1.2)")
    source = """
        import signal, time
        from toys import Mean

        class Lazy(Mean):
            name = "lazy"

            def estimate(self, data, context):
                import heavy
                signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
                return super().estimate(data, context)

        class Stuck(Mean):
            name = "stuck"

            def estimate(self, data, context):
                time.sleep(60)
    """
    study.write("pair.py", source)
    study.sweep("[lazy, stuck]", replicates=1, plugins="[toys.py, pair.py]", extra="timeout: 0.8")
    assert list(study.run(workers=1).export().status) == ["ok", "timeout"]


def test_a_search_gives_one_answer_whatever_the_workers(study):
    study.sweep("[mean, stacked]", "[normal: {n: {from: 2, to: 30}, sd: {from: 1, to: 2}}]", replicates=20)
    options = {"measure": "bias", "budget": 400, "tracking": False, "report": False, "progress": False}
    here, there = (
        causalarena.search(study.folder / "study.yaml", workers=workers, out=study.folder / str(workers), **options)
        for workers in (0, 2)
    )
    assert_frame_equal(here.export().drop(columns="seconds"), there.export().drop(columns="seconds"), check_exact=True)
    assert here.worst()[["text", "entry"]].equals(there.worst()[["text", "entry"]])
