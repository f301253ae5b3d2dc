"""`plasmode` keeps what it should of a table, and its truths are true."""

from typing import get_args

import numpy as np
import pytest

import causalarena
from causalarena import Context, InputError
from causalarena.base import SharedSteps
from causalarena_estimators.point.regression import LeastSquares, Unadjusted
from causalarena_scenarios.point.generators import Kind
from causalarena_scenarios.point.plasmode import Plasmode
from tests.helpers.units import units


@pytest.fixture
def like(tmp_path):
    def scenario(table, **parameters):
        table.to_csv(tmp_path / "table.csv", index=False)
        return Plasmode(
            **{"file": tmp_path / "table.csv", "covariates": "age,site", "generator": "linear"} | parameters
        )

    return scenario


def samples(scenario, count):
    steps = SharedSteps()
    return [scenario.simulate(Context(replicate=replicate, steps=steps)) for replicate in range(count)]


def coverage(scenario, count=200):
    ates = [(LeastSquares().estimate(s.data, Context())[0], s.truth["ate"]) for s in samples(scenario, count)]
    return np.mean([ate.lower < truth < ate.upper for ate, truth in ates])


@pytest.mark.parametrize("generator", get_args(Kind))
def test_it_keeps_the_covariates_the_noise_and_the_confounding(like, generator):
    table = units(n=600)
    sample = like(table, generator=generator, n=30_000, effect=-2, heterogeneity=0).simulate(Context())
    data, crude = sample.data, np.diff(table.groupby("treatment").outcome.mean()).item()
    assert set(data.covariates[:, 0]) == set(table.age)
    assert (sample.truth["att"], sample.truth["cate"]) == (pytest.approx(-2), pytest.approx(-2))
    assert data.treated.mean() == pytest.approx(table.treatment.mean(), abs=0.02)
    assert data.outcome[~data.treated].std() == pytest.approx(table.outcome[table.treatment == 0].std(), rel=0.1)
    assert Unadjusted().estimate(data, Context())[0].value + 2 == pytest.approx(crude - 1, abs=0.2)
    # Treatment is drawn again, so that one person can be in either arm.
    assert len(set(data.covariates[data.treated, 0]) & set(data.covariates[~data.treated, 0])) > 250


def test_it_exposes_ols_only_where_the_table_is_not_linear(like):
    table = units(n=600)
    assert 0.91 < coverage(like(table, generator="additive")) < 0.99
    far = (table.age - 50).abs() > 8
    curved = table.assign(treatment=np.where(table.index % 3, far, table.treatment))
    curved["outcome"] += curved.treatment - table.treatment + ((table.age - 50) / 10) ** 2
    assert 0.91 < coverage(like(curved)) < 0.99
    assert (
        coverage(like(curved, generator="additive"), count=20)
        == coverage(like(curved, generator="trees"), count=20)
        == 0
    )


def test_a_planted_difference_in_risk_passes_the_checks(like):
    scenario = like(units().assign(outcome=lambda t: t.outcome > 1), effect=0.2)
    sample = scenario.simulate(Context())
    assert (sample.data.binary, sample.truth["ate"]) == (True, pytest.approx(0.2))
    results = causalarena.check(scenario, skip=["travels-to-worker"]).set_index("check").status
    assert set(results.drop("travels-to-worker")) == {"passed"}


def test_clusters_keep_their_treatment_and_their_likeness(like):
    table = units(n=400).assign(cluster=lambda t: t.index // 10, treatment=lambda t: t.cluster % 2)
    table["outcome"] += 1.5 * np.random.default_rng(1).normal(size=40)[table.cluster]
    scenario = like(table)
    data = scenario.simulate(Context()).data
    assert set(np.bincount(data.cluster, data.treated)) == {0, 10}
    real = causalarena.estimate("point", table, "ols", covariates="age,site").table.se[0]
    errors = [LeastSquares().estimate(s.data, Context())[0].value - s.truth["ate"] for s in samples(scenario, 150)]
    assert np.std(errors) == pytest.approx(real, rel=0.2)


@pytest.mark.parametrize(
    ("table", "parameters", "message"),
    [
        (units(), {"covariates": ()}, "name the table's confounders"),
        (units(), {"covariates": "aeg"}, "did you mean 'age'"),
        (units(n=30), {}, "fitting a generator takes 20"),
        (units().assign(outcome=lambda t: t.index < 5), {}, "has 5 outcomes of 1"),
        (units().assign(cluster=lambda t: t.index % 3), {}, "in 3 clusters"),
        (units().assign(outcome=lambda t: t.outcome > 1), {"effect": 2}, "a difference in risk"),
    ],
)
def test_a_table_that_cannot_serve_is_refused(like, table, parameters, message):
    with pytest.raises(ValueError, match=message):
        like(table, **parameters)


def test_an_impossible_risk_is_named(like):
    with pytest.raises(InputError, match="impossible"):
        like(units().assign(outcome=lambda t: t.outcome > 1), effect=-0.9).simulate(Context())
