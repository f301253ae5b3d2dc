"""`stored`, on files laid out as those of IHDP and ACIC 2016 are."""

import numpy as np
import pandas as pd
import pytest

import causalarena
from causalarena import Context, InputError, NotApplicable
from causalarena_scenarios.point.stored import Stored

N = 40
X = np.random.default_rng(0).normal(size=(N, 25)).round(3)
QUIET = {"workers": 0, "tracking": False, "report": False, "progress": False}


def data_set(seed):
    rng = np.random.default_rng(seed)
    z, mu0, mu1 = np.arange(N) % 3 // 2, X[:, 0], X[:, 0] + seed + X[:, 1]
    y0, y1 = (mu + rng.normal(size=N).round(3) for mu in (mu0, mu1))
    return pd.DataFrame({"z": z, "y0": y0, "y1": y1, "mu0": mu0, "mu1": mu1})


def as_ihdp(table):
    seen, other = np.where(table.z, [table.y1, table.y0], [table.y0, table.y1])
    return {"t": table.z, "yf": seen, "ycf": other, "mu0": table.mu0, "mu1": table.mu1}


def with_covariates(table):
    return table.join(pd.DataFrame(X).add_prefix("x"))


@pytest.fixture
def layouts(tmp_path):
    """The data sets with the seeds 1, 2 and 10, in every layout."""
    tables = {seed: data_set(seed) for seed in (1, 2, 10)}
    for folder in ("ihdp", "acic/1", "acic/2"):
        (tmp_path / folder).mkdir(parents=True)
    for seed, table in tables.items():
        columns = np.column_stack([*as_ihdp(table).values(), X])
        np.savetxt(tmp_path / "ihdp" / f"ihdp_npci_{seed}.csv", columns, "%.17g", delimiter=",")
        table.to_csv(tmp_path / "acic" / "2" / f"zymu_{seed}.csv", index=False)
        data_set(100 + seed).to_csv(tmp_path / "acic" / "1" / f"zymu_{seed}.csv", index=False)
    pd.DataFrame(X).add_prefix("x_").to_csv(tmp_path / "acic" / "x.csv", index=False)
    arrays = {name: np.column_stack([as_ihdp(table)[name] for table in tables.values()]) for name in as_ihdp(table)}
    np.savez(tmp_path / "ihdp.npz", x=np.stack([X] * 3, axis=2), ate=4, yadd=0, ymul=1, **arrays)
    long = pd.concat(with_covariates(table).assign(Replicate=seed) for seed, table in reversed(tables.items()))
    long.to_csv(tmp_path / "long.csv", sep=";", decimal=",", index=False)
    pd.DataFrame(X).add_prefix("x").assign(id=range(N))[::-1].to_csv(tmp_path / "by_id.csv", index=False)
    long[["Replicate", *table]].assign(id=long.index).to_parquet(tmp_path / "long.parquet", index=False)
    return {
        "IHDP's text": {"file": tmp_path / "ihdp"},
        "IHDP's arrays": {"file": tmp_path / "ihdp.npz"},
        "ACIC": {"file": tmp_path / "acic", "covariate_file": tmp_path / "acic" / "x.csv", "setting": 2},
        "one table": {"file": tmp_path / "long.csv"},
        "by id": {"file": tmp_path / "long.parquet", "covariate_file": tmp_path / "by_id.csv"},
    }


def test_every_layout_gives_the_same_data_sets_in_order_and_none_twice(layouts):
    for name, layout in layouts.items():
        scenario = Stored(**layout)
        for replicate, table in enumerate(map(data_set, (1, 2, 10))):
            sample, effect, treated = (
                scenario.simulate(Context(replicate=replicate)),
                table.mu1 - table.mu0,
                table.z == 1,
            )
            assert sample.data.covariates == pytest.approx(X), name
            assert sample.data.outcome == pytest.approx(as_ihdp(table)["yf"]), name
            expected = [effect.mean(), effect[treated].mean(), (table.y1 - table.y0)[treated].mean(), *effect]
            assert np.hstack([sample.truth[estimand] for estimand in Stored.estimands]) == pytest.approx(expected)
        with pytest.raises(NotApplicable, match="has 3"):
            scenario.simulate(Context(replicate=3))


def test_test_units_and_stated_truths(layouts, tmp_path):
    with_covariates(data_set(7))[:9].assign(replicate=1).to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "truth.csv").write_text("replicate,ATE\n1,4\n")
    scenario = Stored(**layouts["one table"], test_file=tmp_path / "test.csv", truth_file=tmp_path / "truth.csv")
    sample = scenario.simulate(Context())
    assert (sample.truth["ate"], sample.truth["cate"]) == (4, pytest.approx(7 + sample.data.new_covariates[:, 1]))
    with pytest.raises(InputError, match=r"truth\.csv has nothing for replicate 2"):
        scenario.simulate(Context(replicate=1))


def test_other_answers_join_the_leaderboard_by_setting_or_pooled(layouts, tmp_path):
    """The entry is the difference in means too, so it must have the same errors as `unadjusted`."""
    rows = []
    for setting, first in ((1, 100), (2, 0)):
        for seed in (1, 2, 10):
            table = data_set(first + seed)
            rows.append(("entry", setting, seed, table.y1[table.z == 1].mean() - table.y0[table.z == 0].mean()))
    entries = pd.DataFrame(rows, columns=["estimator", "setting", "replicate", "estimate"])
    pooled = Stored(**layouts["ACIC"] | {"setting": None}, standardise=True)
    causalarena.run(scenarios=[pooled], estimators=["unadjusted"], replicates=5, out=tmp_path / "out", **QUIET)
    fits = causalarena.load([tmp_path / "out", pooled.paired(entries)], estimand="satt").where(estimand="satt").export()
    errors = fits.pivot(index="replicate", columns="estimator", values="mae")
    assert (len(errors), errors.entry.to_numpy()) == (5, pytest.approx(errors.unadjusted.to_numpy()))
    assert pooled.simulate(Context(replicate=4)).data.outcome.std(ddof=1) == pytest.approx(1)


def test_an_edited_file_is_read_again_and_passes_the_checks(layouts):
    scenario = Stored(**layouts["one table"])
    assert set(causalarena.check(scenario, skip=["travels-to-worker", "replicates-differ"]).status) == {
        "passed",
        "skipped",
    }
    with_covariates(data_set(5)).to_csv(scenario.file, index=False)
    assert scenario.simulate(Context()).truth["ate"] == pytest.approx(5 + X[:, 1].mean())


def test_acic_2016(reference_file):
    """The stated truths, which include the noise, are near those of the units' effects. The SDs are the stated ones."""
    folder = reference_file("data/acic2016")
    files = {"covariate_file": folder / "covariates.csv", "truth_file": folder / "truth.csv"}
    sample = Stored(file=folder / "units.parquet", standardise=True, **files).simulate(Context(replicate=1))
    assert sample.data.covariates.shape == (4802, 79)
    assert sample.truth["satt"] == pytest.approx(4.6592056 / 5.5333836)
    assert sample.truth["att"] == pytest.approx(sample.truth["satt"], abs=0.02)


@pytest.mark.parametrize(
    ("edit", "parameters", "message"),
    [
        (lambda t: t.assign(e=0.3), {}, "e may be a truth"),
        (lambda t: t.assign(t=1), {}, "z or t could be the treatment"),
        (lambda t: t.drop(columns="y1"), {}, "no column for y1"),
        (lambda t: t.assign(y=t.y0), {}, "line 4: the outcome is not y1"),
        (lambda t: t[["z"]].assign(y=t.y0), {}, "holds no truth"),
        (lambda t: t.assign(z=1), {}, "z is the same for every unit"),
        (lambda t: t.assign(x=t.y0.mask(t.index == 3)), {}, "line 5: x is missing"),
        (lambda t: t.assign(setting=3), {"setting": 4}, "has no setting 4; it has 3"),
        (lambda t: t.assign(setting=["lin"] * 39 + ["Lin."]), {}, "line 41: setting is 'Lin.', and other rows"),
        (lambda t: t[:9], {"covariate_file": "x.csv"}, "has 40 rows, and a data set of"),
        (lambda t: t.set_axis(range(5), axis=1), {}, "no header row"),
        (lambda t: t, {"file": "absent.csv"}, "cannot read"),
        (lambda t: t, {"file": "."}, "holds no data set"),
    ],
)
def test_a_fault_stops_the_sweep_with_its_cause(tmp_path, monkeypatch, edit, parameters, message):
    monkeypatch.chdir(tmp_path)
    edit(data_set(1)).to_csv("table.csv", index=False)
    pd.DataFrame(X).add_prefix("x").to_csv("x.csv", index=False)
    with pytest.raises(InputError, match=message):
        causalarena.run(scenarios=[{"stored": {"file": "table.csv"} | parameters}], estimators=["ols"], replicates=1)
