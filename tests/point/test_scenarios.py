"""The simulated scenarios, against their sources and closed forms. `check` compares every truth with its oracle."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from causalarena import Context
from causalarena.plugins.exchange import data_of, tables_of
from causalarena.problems import Point
from causalarena_scenarios.point.observational import Observational
from causalarena_scenarios.point.published import KangSchafer, NieWager


def drawn(scenario):
    return scenario.draw(np.random.default_rng(0), *scenario.sizes()[:2])


@pytest.mark.parametrize(("setup", "ate"), [("A", 0.5), ("B", 0.80606), ("C", 1), ("D", 0.12680)])
def test_nie_and_wager(setup, ate):
    """B is the integral of log(1 + exp z), and D is (sqrt 3 - sqrt 2) / sqrt(2 pi)."""
    sample = NieWager(setup=setup, n=50).simulate(Context())
    assert sample.truth["ate"] == pytest.approx(ate, abs=3e-4)
    assert not np.isin(sample.data.new_covariates, sample.data.covariates).any()
    if setup == "A":
        assert sample.truth["cate"] == pytest.approx(sample.data.new_covariates[:, :2].mean(axis=1))


def test_kang_and_schafer():
    """The treated have a mean outcome of 200 and the controls of 220, though treatment does nothing."""
    data = KangSchafer(n=40_000, transformed=False).simulate(Context()).data
    assert [data.outcome[arm].mean() for arm in (data.treated, ~data.treated)] == pytest.approx([200, 220], abs=0.8)
    fit = sm.OLS(data.outcome, np.column_stack([np.ones(len(data)), data.covariates, data.treated])).fit()
    assert fit.params == pytest.approx([210, 27.4, 13.7, 13.7, 13.7, 0], abs=0.04)


def test_each_dial_does_what_it_says():
    def linear_share(units):
        return sm.OLS(units.baseline, sm.add_constant(units.covariates)).fit().rsquared

    units, *_ = drawn(Observational(n=20_000, overlap=0.5, heterogeneity=2, effect=-1, nonlinearity=1))
    log_odds = stats.logistic.ppf(units.propensity)
    assert [log_odds.std(), units.effect.std(), units.effect.mean()] == pytest.approx([2, 2, -1], abs=0.06)
    assert 0 < linear_share(units) < 0.6
    assert linear_share(drawn(Observational(nonlinearity=0))[0]) == pytest.approx(1)
    assert drawn(Observational(n=20_000, outcome="rare"))[2][0].mean() == pytest.approx(0.05, abs=0.01)

    units, _, outcomes = drawn(Observational(n=20_000, cluster_size=2, errors="skewed", sigma=3))
    noise = outcomes[0] - units.baseline
    assert [noise.mean(), noise.std(), stats.skew(noise)] == pytest.approx([0, 3, 2.9], abs=0.4)
    assert np.corrcoef(noise[::2], noise[1::2])[0, 1] == pytest.approx(0.26, abs=0.05)


def test_a_treatment_of_0_and_1_becomes_a_mask_and_clusters_are_numbered():
    data = Point([1.0, 2.0, 3.0], [1, 0, 1], [4, 5, 6], cluster=["b", "a", "b"])
    assert (data.outcome[~data.treated].tolist(), data.cluster.tolist()) == ([5], [1, 0, 1])
    assert data.covariates.shape == (3, 1)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"treated": [1, 2, 1]}, "true or false"),
        ({"outcome": [1, np.nan, 3]}, "outcome has a missing or infinite value in row 1"),
        ({"outcome": np.ones((3, 1))}, r"outcome has the shape \(3, 1\)"),
        ({"covariates": np.ones((2, 3))}, "covariates has the shape"),
        ({"new_covariates": np.ones((3, 5))}, "new_covariates has the shape"),
    ],
)
def test_malformed_data_are_refused(changed, message):
    with pytest.raises(ValueError, match=message):
        Point(**{"covariates": np.ones((3, 2)), "treated": [1, 0, 1], "outcome": [1, 2, 3]} | changed)


def test_other_languages_get_one_table_of_units_whatever_else_the_data_hold():
    data = Point(np.eye(3)[:, :2], [1, 0, 1], [4, 5, 6], new_covariates=np.ones((5, 2)), names=("age", "sex"))
    tables = tables_of(data)
    assert list(tables["data"]) == ["covariates_1", "covariates_2", "treated", "outcome"]
    assert tables["names"]["names"].tolist() == ["age", "sex"]
    again = data_of(Point, {name: pd.DataFrame(tables[name]) for name in ("data", "new_covariates")})
    assert (again.covariates.tolist(), again.new_covariates.shape) == (data.covariates.tolist(), (5, 2))
