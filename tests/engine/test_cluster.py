"""Sweeps on several nodes, whose workers cannot see the user's files. benchmarks/reliability/faults.py does more."""

import re
import time

import pytest
from pandas.testing import assert_frame_equal
from ruamel.yaml import YAML

import causalarena
from causalarena.execution.placement import FOR_GPU_FITS, RESERVED_LABEL
from causalarena.results.store import Store
from tests.helpers.nodes import DASHBOARD, GCS, Nodes, can_isolate
from tests.helpers.paths import ROOT
from tests.helpers.study import Study

QUICK = ("--out", "out", "--no-tracking", "--no-report")
MINE = """
    import time
    from lab.shifts.table import SHIFT
    from causalarena import Estimate, Estimator
    from toys import Draws
    from unneeded import NOTHING

    class Mine(Estimator[Draws]):
        name = "mine"
        estimands = ("mean",)

        def estimate(self, data, context):
            import lazy
            time.sleep(lazy.PAUSE * ("ray" in lazy.sys.argv[0]))
            return Estimate("mean", data.y.mean() + SHIFT + context.rng.normal())

    class Unused(Mine):
        name = "unused"
        n: int = NOTHING
"""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    if not can_isolate():
        pytest.skip("needs iproute2, util-linux and namespaces")
    with Nodes(tmp_path_factory.mktemp("nodes")) as started:
        started.add()
        started.add()
        yield started


@pytest.fixture
def study(nodes, request):
    """Its plugin needs a package in a namespace package, a lazy import, and one that only its neighbour uses."""
    (folder := nodes.laptop / request.node.name).mkdir()
    study = Study(folder)
    study.write("mine.py", MINE)
    study.write("lab/shifts/__init__.py", "import unneeded")
    study.write("lab/shifts/table.py", "SHIFT = 3")
    study.write("unneeded.py", "NOTHING = 0")
    study.write("lazy.py", "import sys\nPAUSE = 0.05")
    study.sweep("[mine, mean]", replicates=150, plugins="[toys.py, mine.py]")
    return study


def assert_as_if_undisturbed(study, **options):
    expected = study.run(out=study.folder / "calm", **options).export().drop(columns="seconds")
    assert set(expected.status) == {"ok"}
    assert_frame_equal(causalarena.export(study.out).drop(columns="seconds"), expected, check_exact=True)
    assert len(Store(study.out).read_parts()) == len(expected)


def wait_for_parts(study, count, process):
    while len(Store(study.out).parts()) < count:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)


def test_a_killed_driver_and_a_killed_node_change_no_result(nodes, study):
    command = ("run", "study.yaml", "--address", GCS, *QUICK)
    with nodes.start(study.folder, *command) as driver:
        wait_for_parts(study, 3, driver)
        driver.kill()
    kept = causalarena.load(study.out).fits
    with nodes.start(study.folder, *command) as driver:
        wait_for_parts(study, len(Store(study.out).parts()) + 4, driver)
        nodes.kill_oldest()
        nodes.add()
        said = driver.communicate(timeout=200)[0]
    assert driver.returncode == 0, said
    assert f"{300 - kept} fits to run, {kept} reused" in said
    assert_as_if_undisturbed(study)


def test_a_fit_that_exits_and_one_that_sleeps_in_c_are_one_failed_row_each(nodes, study):
    study.sweep(replicates=12)
    first = study.run(out=study.folder / "calm").export()["diagnostic.first"]
    faulty = {"how": ["die", "hang"], "above": float(first.max() - 1e-9)}
    study.sweep([{"faulty": faulty}, "mean"], replicates=12, extra="timeout: 1")
    status, said = nodes.command(study.folder, "run", "study.yaml", "--address", GCS, *QUICK)
    fits = causalarena.export(study.out)
    failed = fits[fits.status != "ok"][["estimator.how", "replicate", "status"]].values.tolist()
    assert failed == [["die", first.argmax(), "crashed"], ["hang", first.argmax(), "timeout"]]
    assert (status, len(fits)) == (1, 36), said


def test_a_worker_with_other_plugin_code_is_detected_and_nothing_is_scored(nodes, study):
    plugin = (study.folder / "toys.py").read_text()
    study.write("site-packages/installed.py", plugin)
    (nodes.packages / "installed.py").write_text(plugin.replace("normal(1,", "normal(2,"))
    study.write("named.py", "from installed import Mean, Normal")
    study.sweep(plugins="[named.py]")
    command = ("run", "study.yaml", "--address", GCS, *QUICK)
    status, said = nodes.command(study.folder, *command, PYTHONPATH=str(study.folder / "site-packages"))
    assert status == 3, said
    assert "has different code for the plugin module installed" in said
    assert not Store(study.out).parts()


def test_a_job_outlives_its_connection_can_be_stopped_and_gives_a_local_run_s_results(nodes, study):
    submit = ("submit", "study.yaml", "--address", DASHBOARD, *QUICK)
    status, said = nodes.command(study.folder, *submit, RAY_AUTH_TOKEN="wrong")
    assert status == 3, said
    assert "needs its token" in said

    with nodes.start(study.folder, *submit, "--replicates", 5000) as laptop:
        wait_for_parts(study, 1, laptop)
        laptop.kill()
    seen = len(Store(study.out).parts())
    status, said = nodes.command(study.folder, *submit)
    assert status == 2, said
    assert "another version of this sweep" in said
    assert nodes.command(study.folder, "stop", "out")[0] == 0
    assert len(Store(study.out).parts()) > seen

    replicates = causalarena.export(study.out).replicate.max() + 30
    assert nodes.command(study.folder, *submit, "--replicates", replicates, "--detach")[0] == 0
    status, said = nodes.command(study.folder, "attach", "out", "--no-tracking", "--no-report")
    assert status == 0, said
    assert re.search(r"fits to run, [1-9]\d* reused", said)
    assert_as_if_undisturbed(study, replicates=int(replicates))


@pytest.mark.parametrize(
    "command", [("run", "--address", GCS), ("submit", "--address", DASHBOARD)], ids=["run", "submit"]
)
def test_input_files_travel_and_stored_fits_are_tested_on_the_cluster(nodes, study, command):
    source = """
        from pathlib import Path
        from causalarena import Estimate
        from toys import Mean

        def noisy(context, file):
            return float(file.read_text()) + context.rng.normal()

        class Reading(Mean):
            name = "reading"
            folder: Path

            def estimate(self, data, context):
                shared = Path("{shared}")
                context.once(noisy, self.folder / "shift.txt")
                return Estimate("mean", context.shared(noisy, self.folder / "shift.txt") + float(shared.read_text()))
    """
    (shared := nodes.packages / f"{command[0]}.txt").write_text("1")
    study.write("reading.py", source.format(shared=shared))
    study.write("data/shift.txt", "5")
    study.sweep(f"[reading: {{folder: '{study.folder / 'data'}'}}, mean]", plugins="[toys.py, reading.py]")
    for number, expected in (("1", "20 fits to run"), ("2", "10 fits to run")):
        shared.write_text(number)
        status, said = nodes.command(study.folder, command[0], "study.yaml", *command[1:], *QUICK)
        assert (status, expected in said) == (0, True), said
    assert causalarena.run(study.out, workers=0, report=False, tracking=False).fits_run == 0
    here = study.run(out=study.folder / "here").export().drop(columns="seconds")
    assert_frame_equal(causalarena.export(study.out).drop(columns="seconds"), here, check_exact=True)


def test_the_cluster_file_passes_ray_s_validator_and_leaves_no_command_to_its_defaults():
    from ray.autoscaler._private.util import prepare_config, validate_config

    written = YAML(typ="safe").load(ROOT / "cluster.yaml")
    config = prepare_config(written)
    validate_config(config)
    commands = " ".join(line for key, lines in config.items() if key.endswith("_commands") for line in lines)
    assert not re.search(r"0\.0\.0\.0|latest|nightly|\.dev0", commands)
    assert "--dashboard-host=127.0.0.1" in commands
    assert config["auth_mode"] == "token"
    workers = {name: kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]}
    assert [(kind["min_workers"], "GPU" in kind["resources"]) for kind in workers.values()] == [(0, False), (0, True)]
    assert [kind.get("labels") for kind in workers.values()] == [None, {RESERVED_LABEL: FOR_GPU_FITS}]
    # The head's role has no right to look an image up.
    assert all(kind["node_config"]["ImageId"].startswith("ami-") for kind in workers.values())
