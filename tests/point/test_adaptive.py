"""`adaptive` against known truths, and its parts against plain linear algebra."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from causalarena import Context, NotApplicable
from causalarena.problems import Point
from causalarena_estimators.point.adaptive import effects, regression
from causalarena_estimators.point.adaptive.estimator import Adaptive
from causalarena_estimators.point.adaptive.noise import Noise
from causalarena_estimators.point.adaptive.selection import _Gibbs
from causalarena_estimators.point.adaptive.smooth import draw_variance, inverse
from causalarena_estimators.point.regression import LeastSquares

AVERAGES = ("ate", "att", "satt")


def answers(data):
    return {each.estimand: each for each in Adaptive().estimate(data, Context())}


def linear(n=200, d=3, seed=0):
    """The effect is 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d))
    treated = rng.logistic(size=n) < 0.7 * x[:, 0]
    return Point(x, treated, x[:, 0] + treated + rng.normal(size=n))


def test_on_linear_data_it_is_close_to_least_squares():
    data = linear(1500)
    reference = sm.OLS(data.outcome, sm.add_constant(np.column_stack([data.treated, data.covariates]))).fit()
    found = answers(data)
    assert found["ate"].value == pytest.approx(reference.params[1], abs=0.5 * reference.bse[1])
    assert found["ate"].se == pytest.approx(reference.bse[1], rel=0.15)
    # The effect is constant, so all spread is noise. Least squares in each arm is told the right form of the outcome.
    assert found["cate"].value.std() < LeastSquares().estimate(data, Context())[3].value.std()


def test_it_finds_steps_and_products_for_units_that_it_has_not_seen():
    rng = np.random.default_rng(1)
    x, new = rng.normal(size=(2, 1000, 6))

    def effect(x):
        return 2 * (x[:, 1] > 0.37) + x[:, 2]

    treated = rng.logistic(size=1000) < 2 * (x[:, 0] > -0.2) - 1
    outcome = 3 * (x[:, 0] > -0.2) * x[:, 3] + treated * effect(x) + 0.3 * rng.normal(size=1000)
    found = answers(Point(x, treated, outcome, new_covariates=new))
    assert np.abs(found["cate"].value - effect(new)).mean() < 0.08
    assert found["satt"].lower < effect(x)[treated].mean() < found["satt"].upper
    # Knowing both surfaces would leave an SE of 0.3 sqrt(1 / treated + 1 / controls), which is 0.019.
    assert 0.017 < found["satt"].se < 0.035


def test_weak_curved_confounders_are_not_shrunk_away():
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(600, 6))
        confounder = np.sin(2 * x).sum(axis=1) / 3
        treated = rng.logistic(size=600) < 1.5 * confounder
        ate = answers(Point(x, treated, confounder + rng.normal(size=600)))["ate"]
        errors.append(ate.value / ate.se)
    # A linear adjustment is off by about 4 SEs.
    assert abs(np.mean(errors)) < 1
    assert 0.4 < np.std(errors) < 1.7


def test_a_trial_of_clusters_gets_the_se_of_the_clusters_means():
    rng, cluster = np.random.default_rng(2), np.tile(np.arange(40), 10)
    x, treated = rng.normal(size=(400, 2)), cluster % 2 == 1
    noise = rng.normal(size=400) + 2 * rng.normal(size=40)[cluster]
    means = np.bincount(cluster, noise) / 10
    ate = answers(Point(x, treated, x[:, 0] + treated + noise, cluster))["ate"]
    assert ate.se == pytest.approx(np.hypot(stats.sem(means[::2]), stats.sem(means[1::2])), rel=0.15)
    assert ate.value == pytest.approx(1 + means[1::2].mean() - means[::2].mean(), abs=0.3 * ate.se)


def test_a_binary_outcome_in_a_trial_gets_the_risk_difference():
    rng = np.random.default_rng(3)
    treated = np.arange(1000) % 2 == 0
    outcome = rng.random(1000) < 0.2 + 0.2 * treated
    ate = answers(Point(rng.normal(size=(1000, 2)), treated, outcome))["ate"]
    risks = np.array([outcome[treated].mean(), outcome[~treated].mean()])
    assert ate.value == pytest.approx(risks[0] - risks[1], abs=0.01)
    assert ate.se == pytest.approx(np.sqrt(risks @ (1 - risks) / 500), rel=0.1)


@pytest.mark.parametrize("binary", [False, True])
def test_units_beyond_those_searched_still_count(monkeypatch, binary):
    data = linear(3000)
    data = replace(data, outcome=data.outcome > 1) if binary else data
    whole = answers(data)["att"]
    monkeypatch.setattr(effects, "SEARCHED", 500)
    monkeypatch.setattr(regression, "CHUNK", 700)
    part = answers(data)["att"]
    assert part.value == pytest.approx(whole.value, abs=0.5 * whole.se)
    assert part.se == pytest.approx(whole.se, rel=0.15)


def test_origins_and_units_do_not_matter():
    data = linear()
    plain = answers(data)["ate"]
    moved = answers(
        replace(data, covariates=data.covariates * [1e-9, 1, 1e9] + [0, 1e6, 0], outcome=1e5 * data.outcome)
    )
    assert moved["ate"].value / 1e5 == pytest.approx(plain.value, abs=0.3 * plain.se)
    assert moved["ate"].se / 1e5 == pytest.approx(plain.se, rel=0.1)


@pytest.mark.parametrize(
    "covariates",
    [
        lambda x: np.column_stack([x, x, np.ones(len(x))]),
        lambda x: np.column_stack([x, np.arange(len(x)) == 7]),
        lambda x: x[:, :1],
        lambda x: np.exp(3 * x),
    ],
    ids=["collinear", "one unit differs", "one", "skewed"],
)
def test_awkward_covariates_leave_the_truth_in_a_useful_interval(covariates):
    data = linear(150)
    found = answers(replace(data, covariates=covariates(data.covariates)))
    for estimand in AVERAGES:
        assert 0 < found[estimand].lower < 1 < found[estimand].upper < 2


def test_with_more_covariates_than_units_the_interval_is_wider_and_still_covers():
    data = linear(150, d=160)
    ate, told = answers(data)["ate"], answers(replace(data, covariates=data.covariates[:, :1]))["ate"]
    assert -np.inf < ate.lower < 1 < ate.upper < np.inf
    assert ate.se > told.se


@pytest.mark.parametrize("d", [0, 1])
def test_without_covariates_that_vary_it_is_the_difference_in_means(d):
    data = replace(linear(), covariates=np.ones((200, d)))
    assert answers(data)["ate"].value == pytest.approx(
        data.outcome[data.treated].mean() - data.outcome[~data.treated].mean()
    )


def test_outcomes_without_noise():
    data = linear()
    exact = answers(replace(data, outcome=data.covariates[:, 0] + 2 * data.treated))["ate"]
    assert exact.value == pytest.approx(2, abs=0.005)
    assert exact.lower < 2 < exact.upper
    no_events = answers(replace(data, outcome=np.zeros(200)))["ate"]
    assert no_events.lower < no_events.value == 0 < no_events.upper


def test_a_tiny_arm_is_refused():
    with pytest.raises(NotApplicable, match="5 treated units, and there are 4"):
        answers(replace(linear(), treated=np.arange(200) < 4))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.floats(0, 0.95))
def test_whitening_undoes_the_correlation_in_clusters(sizes, correlation):
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    n, weight = len(cluster), np.linspace(1, 2, len(cluster))
    covariance = (correlation * (cluster == cluster[:, None]) + (1 - correlation) * np.eye(n)) / np.outer(
        weight, weight
    )
    root = Noise(np.zeros(n), weight, cluster, correlation).whiten(np.eye(n))
    assert root.T @ covariance @ root == pytest.approx(np.eye(n), abs=1e-9)


def test_a_drawn_variance_leaves_the_covariance_that_belongs_to_it():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 200))
    y = 0.5 * rng.normal(size=25) @ x[5:] + rng.normal(size=200)
    covariance = inverse(x @ x.T + np.eye(30))
    drawn = draw_variance(covariance, x @ y, slice(5, 30), 1.0, 1.0, rng)
    assert 0.1 < drawn < 0.6
    assert covariance == pytest.approx(np.linalg.inv(x @ x.T + np.diag([1] * 5 + [1 / drawn] * 25)), abs=1e-9)


def test_rival_terms_are_chosen_in_proportion_to_their_evidence():
    rng = np.random.default_rng(4)
    x = rng.normal(size=40) + 0.3 * rng.normal(size=(2, 40))
    y = x.mean(axis=0) + rng.normal(size=40)
    evidence = [stats.multivariate_normal(cov=np.eye(40) + np.outer(term, term)).logpdf(y) for term in x]
    columns = np.vstack([x, y])
    sampler, first = _Gibbs(columns @ columns.T, np.array([0, evidence[1] - evidence[0] + 1]), 1.0, rng), 0
    sampler.flip(0)
    for _ in range(1000):
        sampler.replace()
        first += sampler.chosen[0]
    assert first / 1000 == pytest.approx(1 / (1 + np.exp(-1)), abs=0.04)
