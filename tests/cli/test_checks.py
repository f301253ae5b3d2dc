import importlib

import pytest

import causalarena
from causalarena import InputError
from causalarena.checks.estimators import EstimatorChecks
from causalarena.checks.runner import check
from causalarena.checks.scenarios import ScenarioChecks
from causalarena.plugins.discovery import importing_from
from causalarena.testing import assert_checks_pass
from tests.helpers.paths import FLAWED

HEAD = "from causalarena import Estimate, Estimator\nfrom toys import Draws, Mean, Normal\n"


@pytest.fixture
def flawed():
    with importing_from([FLAWED]):
        yield importlib.import_module("flawed")


def failures(results):
    return [(row.plugin, row.check) for row in results.itertuples() if row.status == "failed"]


def test_each_flaw_is_caught_by_its_own_check_alone_with_a_way_to_mend_it(flawed):
    scenarios = [plugin for plugin in flawed.FAILS if issubclass(plugin, causalarena.Scenario)]
    estimators = [plugin for plugin in flawed.FAILS if plugin not in scenarios]
    for plugins, results in ((scenarios, check(*scenarios)), (estimators, check(*estimators, plugins=[flawed.Skewed]))):
        assert sorted(failures(results)) == sorted((plugin.name, flawed.FAILS[plugin][0]) for plugin in plugins)
        messages = results[results.status == "failed"].set_index("plugin").message
        for plugin in plugins:
            assert flawed.FAILS[plugin][1] in messages[plugin.name]
    every = {name for checks in (ScenarioChecks, EstimatorChecks) for name in (*checks.ESSENTIAL, *checks.OTHERS)}
    assert {name.replace("-", "_") for name, _ in flawed.FAILS.values()} == {*every, "declarations"}


def test_sound_plugins_pass_on_20_seeds(flawed):
    for seed in range(20):
        skip = ["travels-to-worker"] * bool(seed)  # which involves no chance
        assert_checks_pass(flawed.Skewed, *flawed.SOUND, seed=seed, skip=skip)
        assert_checks_pass(flawed.SampleTruth, seed=seed, skip=skip)


def test_the_command_tries_a_files_estimators_on_its_scenarios_and_exits_1_on_a_failure(study):
    study.write(
        "mine.py",
        HEAD + "class Mine(Mean):\n    name = 'mine'\n    se_factor: float = 0.3\nclass Lost(Estimator[Draws]): ...",
    )
    done = study.command("check", "mine.py")
    assert done.returncode == 1
    assert "estimator Lost\n  FAILED   declarations: give it a name" in done.stdout
    assert "FAILED   calibrated: in 200 replicates of normal" in done.stdout
    assert "estimator mean" not in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_settings_replace_defaults(study):
    file = study.write("mine.py", HEAD + "class Mine(Mean):\n    name = 'mine'\n    se_factor: float")
    quick = {"skip": ["travels-to-worker"]}
    assert_checks_pass(file, settings={"se_factor": 1.1}, **quick)
    with pytest.raises(AssertionError, match=r"mine\(se_factor=0.2\) fails calibrated"):
        assert_checks_pass(file, settings={"se_factor": 0.2}, **quick)
    with pytest.raises(InputError, match="'se_factor' is missing; give it a default, or pass --set"):
        check(file)


def test_an_estimator_is_not_blamed_for_its_scenarios_truth(flawed):
    results = check(flawed.WrongTruth, flawed.Average, skip=["travels-to-worker"])
    assert failures(results) == [("wrong-truth", "truth-matches-oracle")]


def test_a_name_that_is_taken_and_data_that_nothing_simulates_fail(study):
    source = (
        "from toys import Draws, Mean\n"
        "from causalarena_estimators.before_after import baselines\n"
        "class A(baselines.Naive):\n    name = 'ppi'\n"
        "class B(Mean):\n    name = 'b'\n"
    )
    results = check(study.write("mine.py", source))
    assert failures(results) == [("ppi", "declarations"), ("b", "known-estimand")]
    assert "mine.A" in results.message[0]
    assert "PredictionPowered" in results.message[0]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("pii", {}, "did you mean 'ppi'"),
        ("absent.py", {}, "there is no file"),
        ("empty.py", {}, "holds no plugin"),
        ("ppi", {"settings": {"depth": 1}}, "unknown parameter 'depth'"),
        ("ppi", {"skip": ["calibration"]}, "did you mean 'calibrated'"),
        ("ppi", {"seed": -1}, "from 0 up"),
        (3, {}, "not 3"),
    ],
)
def test_bad_requests_are_refused(study, monkeypatch, target, options, message):
    monkeypatch.chdir(study.folder)
    study.write("empty.py", "")
    with pytest.raises(InputError, match=message):
        check(target, **options)
