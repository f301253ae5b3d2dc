"""A problem of the user's own works wherever a built-in one does."""

import inspect
import io
import re
import runpy
import site
import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causalarena
from causalarena import Estimand, Estimate, Estimator, InputError, Problem, Ratio, Sample, Scenario
from causalarena.cli import app
from causalarena.cli.estimating import command_for
from causalarena.plugins.discovery import COMMON_OPTIONS
from causalarena.problems import Names, Study
from causalarena_dashboards.plugins import description
from tests.helpers.docs import blocks
from tests.helpers.paths import EXAMPLES

EXAMPLE = EXAMPLES / "new_problem" / "encouragement.py"


@dataclass(frozen=True)
class Measured:
    y: np.ndarray
    x: dict[str, np.ndarray]
    unit: str = "kg"


class Measurements(Problem[Measured]):
    name = "measurements"
    estimands = (Estimand("mean", "the average weight", mean_of="each"),)
    roles = ("weight",)

    scale: float = 1
    negate: bool = False
    extra: Names = ()

    def read(self, reader):
        y = reader.numbers("weight") * (-self.scale if self.negate else self.scale)
        return Measured(y, reader.covariates() | reader.covariates(self.extra))


class Average(Estimator[Measured]):
    name = "average"
    estimands = ("mean", "each", Estimand("log_mean", "its log", ratio=Ratio("inverse", "one over it", sign=-1)))

    def estimate(self, data, context):
        mean = Estimate("mean", data.y.mean(), diagnostics={name: x.mean() for name, x in data.x.items()})
        return [mean, Estimate("each", data.y), Estimate("log_mean", np.log(abs(data.y.mean())), se=0.1)]


def weights(n=400):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"weight": rng.gamma(9, 8, n), "site": rng.choice(["a", "b"], n), "age": rng.normal(40, 9, n)})


def trial(n=2000, uptake=1.0):
    rng = np.random.default_rng(1)
    health, encouraged = rng.normal(size=n), rng.random(n) < 0.5
    treated = health + uptake * encouraged > 0.5
    return pd.DataFrame({"encouraged": encouraged, "took": treated, "outcome": health + treated + rng.normal(size=n)})


def wald_by_hand(table):
    means = table.groupby("encouraged").mean().diff().iloc[1]
    return means.outcome / means.took


def test_the_defaults_take_subgroups_resample_rows_and_name_the_units():
    table = weights().assign(id=lambda t: t.index + 100)
    quick = {"bootstrap": 400, "workers": 0, "progress": False}
    result = causalarena.estimate(Measurements, table, Average, covariates="age", by="site", scale=2, **quick)
    means = result.table.query("estimand == 'mean'")
    groups = [2 * table.weight, *(2 * part for _, part in table.weight.groupby(table.site))]
    assert list(means.estimate) == pytest.approx([group.mean() for group in groups])
    assert list(means.se) == pytest.approx([group.sem() for group in groups], rel=0.12)
    assert list(result.table.query("estimand == 'each'").estimate) == pytest.approx(list(means.estimate[1:]))
    assert list(result.effects.each) == list(2 * table.set_index("id").weight[result.effects.id])
    assert result.description == "400 rows. Covariates: age."


def test_a_study_may_reorder_the_rows_and_give_effects_for_the_first_only():
    class Heaviest(Measurements):
        def read(self, reader):
            rows = np.argsort(-(y := reader.numbers("weight")))
            return Study(Measured(y[rows], {}), "The heaviest.", rows, units=50)

    class Top(Estimator[Measured]):
        name, estimands = "top", ("each",)

        def estimate(self, data, context):
            return Estimate("each", data.y[:50])

    result, top = causalarena.estimate(Heaviest, weights(), Top, by="site"), weights().nlargest(50, "weight")
    assert list(result.effects.row) == list(top.index)
    assert list(result.table.estimate[1:]) == pytest.approx(list(top.weight.groupby(top.site).mean()))


def test_records_give_meanings_and_ratios_and_the_engine_sees_names():
    result = causalarena.estimate(Measurements(), weights(), Average)
    assert Average.estimands == ("mean", "each", "log_mean")
    assert result.meanings == {"mean": "the average weight", "log_mean": "its log", "inverse": "one over it"}
    inverse, margin = 1 / weights().weight.mean(), np.exp(0.1959964)
    assert list(result.table.iloc[2, 2:]) == pytest.approx([inverse, inverse / 10, inverse / margin, inverse * margin])


def test_a_sweep_scores_a_record_and_a_bare_name_alike(tmp_path):
    class Draws(Scenario[Measured]):
        name, estimands = "draws", (Estimand("mean", "the average"), "log_mean")

        def simulate(self, context):
            return Sample(Measured(context.rng.normal(1, 0.1, 9), {}), {"mean": 1.0, "log_mean": 0.0})

    quick = {"workers": 0, "tracking": False, "report": False, "progress": False}
    results = causalarena.run(scenarios=[Draws], estimators=[Average], replicates=3, out=tmp_path, **quick)
    assert (set(results.leaderboard().estimand), results.failed) == ({"mean", "log_mean"}, 0)


def test_a_problems_options_are_options_of_the_command(study, capfd):
    weights().to_csv(study.folder / "t.csv")
    options = ["--scale", "3", "--negate", "--extra", "age", "--extra", "site", "--format", "csv"]
    command = ["estimate", "measurements", str(study.folder / "t.csv"), "--estimator", "average", *options]
    source = Path(__file__).read_text()
    plugins = study.write("weighing.py", source[: source.index("def weights(")])
    assert not app([*command, "--plugins", str(plugins)], standalone_mode=False)
    assert pd.read_csv(io.StringIO(capfd.readouterr().out)).estimate[0] == pytest.approx(-3 * weights().weight.mean())
    app(["estimate", "--plugins", str(plugins), "--help"], standalone_mode=False)
    assert re.findall(r"^  ([a-z-]+)  ", capfd.readouterr().out, re.M) == [
        "before-after",
        "measurements",
        "point",
        "visits",
    ]


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("visit", {}, "unknown problem 'visit'; did you mean 'visits'"),
        (Measurements, {"scael": 2}, "unknown option 'scael'; did you mean 'scale'"),
        (Measurements, {"boostrap": 2}, "did you mean 'bootstrap'"),
        (Measurements, {"scale": "big"}, "scale is 'big'"),
        (Measurements(), {"scale": 2}, "set scale on the problem's object"),
        (Measurements, {"columns": {"id": "site"}}, "site is repeated; give one row for each person"),
        (Measurements, {"by": "weight"}, "weight has the role weight"),
        ("visits", {}, "average takes Measured data, not Visits"),
    ],
)
def test_a_wrong_request_is_refused(problem, options, message):
    with pytest.raises(InputError, match=message):
        causalarena.estimate(problem, weights(), Average, **options)


def test_covariates_that_a_problem_would_ignore_are_refused():
    with pytest.raises(InputError, match="instrument takes no covariates"):
        table = trial().assign(treated=0)
        causalarena.estimate("instrument", table, "wald", plugins=[EXAMPLE], covariates="took")


def test_the_default_subgroup_refuses_data_that_are_not_one_table():
    with pytest.raises(TypeError, match="must define its method subgroup"):
        Measurements().subgroup(Measured(np.ones(3), {"grid": np.ones(7)}), np.array([0, 1]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("roles = ()", "name the columns that its table needs"),
        ("roles = 'weight'", 'roles is a tuple of names, as in ("weight",)'),
        ("level: int = 2", "`level` is an option of every problem"),
    ],
)
def test_check_names_a_misdeclared_problem(study, change, message):
    head = "from causalarena import Problem\nclass A(Problem[list]):\n"
    body = ["name, estimands, roles = 'a', ('mean',), ('y',)", "def read(self, reader): ...", change]
    (row,) = causalarena.check(study.write("a.py", head + "".join(f"    {line}\n" for line in body))).itertuples()
    assert (row.kind, row.status) == ("problem", "failed")
    assert message in row.message


def test_every_entrance_has_the_common_options():
    common = inspect.signature(causalarena.estimate).parameters
    shared = {name: option for name, option in common.items() if option.kind == option.KEYWORD_ONLY}
    for function, own in ((causalarena.estimate_visits, 2), (causalarena.estimate_before_after, 2)):
        assert dict(list(inspect.signature(function).parameters.items())[2 + own :]) == shared
    flags = {flag.removeprefix("--") for option in command_for(Measurements).params for flag in option.opts}
    assert {*common, *flags} - {"options", *Measurements.model_fields} == set(COMMON_OPTIONS)


@pytest.mark.parametrize(("uptake", "verdict"), [(1, "consistent"), (0.02, "in doubt")])
def test_the_report_has_the_problems_own_assumptions(tmp_path, uptake, verdict):
    options = {"plugins": [EXAMPLE], "columns": {"treated": "took"}, "report": tmp_path / "report.html"}
    causalarena.estimate("instrument", trial(uptake=uptake), "wald,as-treated", **options)
    page = options["report"].read_text()
    verdicts = dict(re.findall(r"<dt>(.*?)</dt><dd><span .*?>(.*?)<", page))
    assert verdicts == {"Relevance": verdict, "Exclusion": "untestable", "Monotonicity": "untestable"}
    assert ("This puts wald in doubt." in page) == (verdict == "in doubt")


@pytest.mark.parametrize(("compliers", "status"), [(0.5, "skipped"), (1, "passed")])
def test_calibration_is_expected_unless_the_scenario_violates_an_assumption(compliers, status):
    results = causalarena.check(EXAMPLE, settings={"compliers": compliers}, skip=["travels-to-worker"])
    calibrated = results.query("check == 'calibrated'").set_index("plugin")
    assert dict(calibrated.status) == {"wald": "passed", "as-treated": status}


def test_list_shows_what_is_assumed_and_violated():
    def listed(name):
        return " ".join(description(vars(causalarena.describe(name, [EXAMPLE])), 80).split())

    assert "violates no confounding: healthier people choose treatment" in listed("encouragement")
    assert "assumes no confounding biased on encouragement: it assumes no confounding, but" in listed("as-treated")
    assert "roles encouraged, treated, outcome; optionally id" in listed("instrument")


def test_a_problem_in_a_file_gives_scaffolds_and_one_without_any_says_so(study):
    causalarena.new("scenario", "study", problem="instrument", out=study.folder, plugins=[EXAMPLE])
    assert set(study.run(replicates=2).leaderboard().estimator) == {"wald", "as-treated"}
    with pytest.raises(InputError, match="declares no scaffolds"):
        causalarena.new("estimator", "other", problem="measurements", out=study.folder, plugins=[Measurements])


def test_the_problem_in_the_docs(study, monkeypatch):
    monkeypatch.chdir(study.folder)
    plugins, script = blocks("problems.md", "python")[:2]
    study.write("arms.py", plugins)
    table = runpy.run_path(study.write("script.py", script))["estimates"].table
    assert list(table.estimate) == pytest.approx([np.log(2), 2])


def test_the_example_works_as_an_installed_package(tmp_path):
    # The environment is its own but sees this one's packages, so that nothing is downloaded.
    venv.create(tmp_path / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")

    def python(line, *more):
        command = [tmp_path / "env" / "bin" / "python", "-m", *line.split(), *more]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python("pip install --no-index --no-deps --no-build-isolation", EXAMPLE.parent)
    assert "--weak-below" in python("causalarena estimate instrument --help")
    assert python("causalarena check instrument encouragement wald").count(", 0 failed") == 1

    python("causalarena new estimator two-stage --problem instrument")
    python("causalarena new scenario one-sided --problem instrument")
    assert python("causalarena check two_stage.py one_sided.py").count("ok       calibrated") == 1
    python("causalarena new package my-lab --problem instrument")
    assert '["causalarena", "encouragement"]' in (tmp_path / "my-lab" / "pyproject.toml").read_text()

    trial().to_csv(tmp_path / "trial.csv", sep=";", decimal=",")
    options = "--estimator wald,two-stage --plugins two_stage.py --column treated=took --format csv"
    table = pd.read_csv(io.StringIO(python(f"causalarena estimate instrument trial.csv {options}")))
    assert list(table.estimate) == pytest.approx([wald_by_hand(trial())] * 2)
