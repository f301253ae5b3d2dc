"""`estimate point` on a user's table."""

import re

import numpy as np
import pandas as pd
import pytest

from causalarena import InputError, estimate, read_data
from causalarena.cli import app
from causalarena.problems.point.problem import PointProblem
from tests.helpers.units import units

COVARIATES = ["age", "site"]


def test_the_command_has_a_default_estimator_and_a_row_for_each_estimand(tmp_path, capsys):
    units().to_csv(tmp_path / "units.csv", index=False)
    arguments = ["estimate", "point", str(tmp_path / "units.csv"), "--covariates", "age,site", "--format", "csv"]
    assert not app(arguments, standalone_mode=False)
    rows = [line.split(",") for line in capsys.readouterr().out.split()[1:]]
    assert [row[:2] for row in rows] == [[*PointProblem.default_estimators, name] for name in ("ate", "att", "satt")]
    assert all(0.5 < float(row[4]) < 1 < float(row[5]) < 1.5 for row in rows)


def test_the_weight_gain_of_quitters_in_what_if(reference_file):
    """Programs 12.1 and 12.2 of "Causal Inference: What If" give 2.54 unadjusted, and 3.44 with weights."""
    table = pd.read_csv(reference_file("data/nhefs.csv")).dropna(subset="wt82_71")
    curved = [f"{name}{power}" for name in ("age", "smokeintensity", "smokeyrs", "wt71") for power in ("", "^2")]
    layout = {"columns": {"treatment": "qsmk", "outcome": "wt82_71"}, "categorical": "education,exercise,active"}
    found = estimate("point", table, "unadjusted,ipw,aipw", covariates=["sex", "race", *curved], **layout).table
    crude, weighted, robust = found.query("estimand == 'ate'").estimate
    assert ([crude, weighted], robust) == (pytest.approx([2.54, 3.44], abs=0.005), pytest.approx(3.44, abs=0.25))


@pytest.mark.parametrize("clustered", [False, True])
def test_no_number_depends_on_the_order_of_rows_and_effects_follow_the_table(clustered):
    table = units(n=150).assign(
        outcome=lambda t: t.outcome > 1, **{"cluster": np.arange(150) // 5} if clustered else {}
    )
    shuffled, options = table.sample(frac=1, random_state=0), {"covariates": COVARIATES}
    first, second = (estimate("point", rows, "aipw,t-learner", **options) for rows in (table, shuffled))
    pd.testing.assert_frame_equal(first.table, second.table)
    assert second.effects.row.tolist() == shuffled.index.tolist()
    assert second.effects.cate.to_numpy() == pytest.approx(first.effects.cate[shuffled.index].to_numpy())


def test_named_arms_and_outcomes_give_the_numbers_of_0_and_1():
    table = units().assign(outcome=lambda t: 1 * (t.outcome > 1))
    arms, events = table.treatment.map({1: "Drug", 0: "placebo"}), table.outcome.map({1: "dead", 0: "alive"})
    expected = estimate("point", table, "ols", covariates=COVARIATES)
    assert "differences in risk" in expected.description
    for named, treated in (
        (table.assign(treatment=arms, outcome=events), {"treatment": "drug", "outcome": "dead"}),
        (table.assign(outcome=table.outcome.map({1: "Yes", 0: "no"})), None),
    ):
        found = estimate("point", named, "ols", covariates=COVARIATES, treated=treated)
        pd.testing.assert_frame_equal(found.table, expected.table)


def test_copies_in_a_cluster_add_nothing():
    """Taken as independent, they would shrink the SEs to 0.58. The default model of `aipw` overfits them a little."""
    table = units().assign(cluster=range(300))
    once, thrice = (estimate("point", pd.concat([table] * k), "ols,aipw", covariates=COVARIATES).table for k in (1, 3))
    ratios = (thrice.se / once.se).groupby(once.estimator).mean()
    assert (ratios.ols, ratios.aipw) == (pytest.approx(1, abs=0.05), pytest.approx(1.1, abs=0.2))


def test_subgroups_and_the_bootstrap():
    table = units()
    options = {"covariates": "age", "by": "site", "bootstrap": 39, "workers": 0, "progress": False}
    found = estimate("point", table, "ols", **options).table.set_index(["estimand", "subgroup"])
    alone = estimate("point", table[table.site == "west"], "ols", covariates="age").table
    assert found.estimate["ate", "site=west"] == pytest.approx(alone.estimate[0])
    assert 0.6 < found.se["cate", "site=west"] / found.se["ate", "all"] < 1.6


def test_a_resample_draws_whole_clusters_and_remembers_their_source():
    data = read_data("point", units().assign(cluster=np.arange(300) // 10), covariates="age")
    drawn, rows = PointProblem().resample(data, len(data), np.random.default_rng(0))
    assert np.bincount(drawn.cluster).tolist() == [10] * 30
    assert drawn.source.tolist() == data.cluster[rows].tolist()
    assert 10 < len(set(drawn.source)) < 30


def test_the_report_judges_overlap_and_balance(tmp_path):
    def verdicts(table):
        estimate("point", table, "ipw,unadjusted", covariates=list(table.columns[:-2]), report=tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text()
        assert "Covariate balance" in page
        text = " ".join(re.sub("<[^>]*>", " ", page[page.index("Overlap in each") :][:5000]).split())
        return re.findall(r"(?:Overlap|No confounding|Balance) (consistent|in doubt)", text)

    table = units(n=400)
    assert verdicts(table) == ["consistent", "in doubt", "consistent"]
    assert verdicts(table.assign(treatment=np.arange(400) % 2)) == ["consistent"] * 3
    # Neither covariate decides treatment alone, but the two do together.
    table.insert(0, "weight", np.random.default_rng(1).normal(50, 10, 400))
    assert verdicts(table.assign(treatment=table.age > table.weight)) == ["in doubt"] * 3


def test_a_tiny_table_is_not_taken_for_one_without_overlap():
    assert estimate("point", units(n=12), "ols(interactions=false)", covariates="age").table.se.gt(0).all()


def test_no_covariates_is_said():
    assert "nothing is adjusted for" in estimate("point", units(), "ols").caveats()[0]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"age": lambda t: t.age.mask(t.index == 7)}, "row 7: age is missing"),
        ({"outcome": lambda t: t.outcome.mask(t.index == 8)}, "row 8: outcome is missing"),
        ({"outcome": lambda t: t.outcome.astype(str).mask(t.index == 8, "<0.1")}, "row 8: outcome is '<0.1'"),
        ({"outcome": lambda t: np.where(t.outcome > 1, "dead", "alive")}, "--treated outcome=VALUE"),
        ({"outcome": 3}, "outcome is the same in every row"),
        ({"treatment": 1}, "nothing to compare"),
        ({"treatment": lambda t: t.index % 3}, "it must be 0 or 1"),
        ({"treatment": lambda t: t.age > 50}, "age alone decides treatment"),
        ({"id": lambda t: t.index // 2}, "id is repeated"),
        ({"cluster": lambda t: t.treatment}, "all the treated have the same cluster"),
    ],
)
def test_faults_are_named(changed, message):
    with pytest.raises(InputError, match=message):
        estimate("point", units().assign(**changed), "ols", covariates=COVARIATES)
