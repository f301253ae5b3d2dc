"""The estimators, against statsmodels and closed forms, and on awkward data."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.treatment.treatment_effects import TreatmentEffect

from causalarena import Context, NotApplicable
from causalarena.plugins.discovery import Registry
from causalarena.problems import Point
from causalarena_estimators.point.crossfit import folds_of
from causalarena_estimators.point.default_model import fit_default
from causalarena_estimators.point.regression import LeastSquares, Unadjusted
from causalarena_estimators.point.weighting import Augmented, Targeted, Weighting
from causalarena_scenarios.point.observational import Observational

REGISTRY = Registry()
AVERAGES = ("ols", "ipw", "aipw", "tmle")
LEARNERS = ("s-learner", "t-learner", "x-learner", "r-learner", "dr-learner")


def built(name, **parameters):
    return REGISTRY.find("estimator", name)(**parameters)


def answers(name, data, context=None, **parameters):
    found = built(name, **parameters).estimate(data, context or Context())
    return {each.estimand: each for each in (found if isinstance(found, list) else [found])}


def linear(n=200, d=3, seed=0, clusters=0):
    """The effect is 1. With `clusters`, whole clusters are treated, and they share most of their noise."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(n, d)), rng.normal(size=n)
    treated, cluster = rng.logistic(size=n) < 0.7 * x[:, 0], None
    if clusters:
        cluster = np.arange(n) % clusters
        treated, noise = cluster % 2 == 1, noise + 2 * rng.normal(size=clusters)[cluster]
    return Point(x, treated, x[:, 0] + treated + noise, cluster)


def test_unadjusted_is_welch():
    data = linear(n=30)
    welch = stats.ttest_ind(data.outcome[data.treated], data.outcome[~data.treated], equal_var=False)
    ate = Unadjusted().estimate(data, Context())[0]
    assert (ate.lower, ate.upper) == pytest.approx(welch.confidence_interval())


def test_ols_against_statsmodels():
    data = linear()
    x, a = data.covariates, data.treated
    plain = sm.OLS(data.outcome, np.column_stack([a, np.ones(len(a)), x])).fit(cov_type="HC2")
    ate = LeastSquares(interactions=False).estimate(data, Context())[0]
    assert (ate.value, ate.se) == pytest.approx((plain.params[0], plain.bse[0]))
    for estimate, centre in zip(LeastSquares().estimate(data, Context()), (x.mean(0), x[a].mean(0)), strict=False):
        lin = sm.OLS(data.outcome, np.column_stack([a, np.ones(len(a)), x, a[:, None] * (x - centre)]))
        fit = lin.fit(cov_type="HC2")
        assert (estimate.value, estimate.se) == (pytest.approx(fit.params[0]), pytest.approx(fit.bse[0], rel=0.02))


def test_ipw_against_statsmodels():
    data = linear(n=3000)
    x, a = sm.add_constant(data.covariates), 1 * data.treated
    theirs = TreatmentEffect(sm.OLS(data.outcome, x), a, results_select=sm.Logit(a, x).fit(disp=0))
    for estimate, group in zip(Weighting(clip=1e-6).estimate(data, Context()), ("all", 1), strict=False):
        fit = theirs.ipw(effect_group=group)
        assert (estimate.value, estimate.se) == (pytest.approx(fit.effect[0]), pytest.approx(fit.sd[0], rel=0.02))


@pytest.mark.parametrize("outcome", ["binary", "continuous"])
def test_tmle_against_a_fluctuation_by_statsmodels(outcome):
    """benchmarks/accuracy/tmle.py compares it with the R package tmle."""
    context, tmle = Context(), Targeted()
    data = Observational(n=200, d=3, outcome=outcome).simulate(context).data
    a, y, e, m = data.treated, data.outcome, tmle.propensity(data, context)[0], np.array(tmle.outcomes(data, context))
    low, span = (0, 1) if data.binary else (min(y.min(), m.min()), np.ptp([y, *m]))
    offsets = special.logit((m - low) / span)
    model = sm.GLM(
        (y - low) / span,
        1.0 * np.column_stack([~a, a]),
        sm.families.Binomial(),
        offset=np.where(a, offsets[1], offsets[0]),
        var_weights=1 / np.where(a, e, 1 - e),
    )
    without, under = special.expit(offsets + model.fit().params[:, None])
    assert tmle.estimate(data, context)[0].value == pytest.approx(span * (under - without).mean(), abs=1e-5)


@pytest.mark.parametrize("name", ["t-learner", "x-learner", "r-learner", "dr-learner"])
def test_learners_with_the_right_models_find_a_noiseless_effect_for_new_units(name):
    data, new = linear(), np.random.default_rng(1).normal(size=(7, 3))
    x = data.covariates
    data = Point(x, data.treated, x[:, 0] + data.treated * (1 + x[:, 1]), new_covariates=new)
    model = make_pipeline(StandardScaler(), LinearRegression())
    models = {key: model for key in ("outcome_model", "effect_model") if key in built(name).model_dump()}
    assert answers(name, data, **models)["cate"].value == pytest.approx(1 + new[:, 1])


class Counted(BaseEstimator):
    fits = 0

    def fit(self, x, y):
        Counted.fits += 1

    def predict(self, x):
        return np.full(len(x), 0.5)


def test_one_cross_fit_serves_all_who_ask_alike():
    context, data, Counted.fits = Context(), linear(), 0
    for name in ("aipw", "tmle", "x-learner", "r-learner", "dr-learner"):
        answers(name, data, context, outcome_model=Counted(), propensity_model=Counted())
    assert Counted.fits == 5 * 3


def test_folds_keep_clusters_and_copies_together():
    data = linear(clusters=20)
    for dependent in (data, replace(data, cluster=None, source=data.cluster)):
        fold = folds_of(dependent, 5, Context())
        assert len(set(zip(fold, data.cluster, strict=True))) == 20
        assert np.bincount(fold, data.treated).tolist() == [20] * 5


@pytest.mark.parametrize("name", ["unadjusted", "ols", "ipw"])
def test_intervals_cover_when_few_clusters_are_treated_whole(name):
    ates = [answers(name, linear(n=120, d=1, seed=seed, clusters=8))["ate"] for seed in range(300)]
    assert 0.92 < np.mean([ate.lower < 1 < ate.upper for ate in ates]) < 0.98


@settings(max_examples=3)
@given(st.integers(-12, 12), st.sampled_from([0, 1e9]), st.integers(0, 9))
def test_units_origins_and_constant_columns_change_nothing(power, origin, seed):
    data, unit = linear(n=100, seed=seed), 10.0**power
    x = np.column_stack([(data.covariates + origin) / unit, np.full(len(data), 0.1)])
    moved, contexts = Point(x, data.treated, (data.outcome + origin) * unit), (Context(), Context())
    for name in (*AVERAGES, *LEARNERS):
        before, after = answers(name, data, contexts[0]), answers(name, moved, contexts[1])
        for estimand in before:
            assert after[estimand].value / unit == pytest.approx(before[estimand].value, abs=2e-3), name


def test_without_covariates_every_estimator_gives_the_difference_in_means():
    data = linear()
    data = replace(data, covariates=data.covariates[:, :0])
    expected = answers("unadjusted", data)["ate"]
    for name in (*AVERAGES, *LEARNERS):
        estimate, *_ = answers(name, data).values()
        assert np.mean(estimate.value) == pytest.approx(expected.value, abs=0.3 * expected.se), name


@pytest.mark.parametrize("shape", ["collinear", "outlier", "wide", "lone category"])
def test_awkward_covariates(shape):
    data = linear(d=300 if shape == "wide" else 3)
    x, context = data.covariates, Context()
    added = {
        "collinear": x[:, 0] + x[:, 1],
        "outlier": np.where(np.arange(len(x)) == 3, 1e7, x[:, 1] ** 2),
        "lone category": np.arange(len(x)) == 3,
    }
    data = replace(data, covariates=np.column_stack([x, added.get(shape, x[:, 0])]))
    for name in ("aipw", "tmle", *(("ols", "ipw") if shape in ("collinear", "lone category") else ())):
        ate = answers(name, data, context)["ate"]
        assert ate.lower < 1 < ate.upper < ate.lower + 1, name


@pytest.mark.parametrize("name", AVERAGES)
def test_an_arm_without_events_still_gets_an_honest_interval(name):
    data = linear()
    events = 1.0 * np.isin(np.arange(len(data)), np.flatnonzero(~data.treated)[:1])
    ate = answers(name, replace(data, outcome=events))["ate"]
    assert (-0.08 < ate.lower < -0.03, 0.01 < ate.upper < 0.05) == (True, True)


@pytest.mark.parametrize(
    ("names", "data", "message"),
    [
        (("ipw", "aipw", "r-learner"), replace(linear(), treated=linear().covariates[:, :2].sum(1) > 0), "overlap"),
        (("ols",), replace(linear(), covariates=linear().treated), "the covariates decide the treatment"),
        (("ipw", "tmle", "t-learner"), replace(linear(), treated=np.arange(200) < 3), "10 treated units"),
        (("ols", "ipw"), linear(n=60, d=80), "too few"),
        (("aipw",), linear(clusters=4), "in 3 clusters"),
    ],
)
def test_data_that_cannot_give_an_answer_are_declined(names, data, message):
    for name in names:
        with pytest.raises(NotApplicable, match=message):
            answers(name, data)


def test_where_many_controls_could_never_be_treated_only_att_is_bounded():
    data = linear(n=1000)
    eligible = data.covariates[:, 1] > 0
    data = Point(np.column_stack([data.covariates, eligible]), data.treated & eligible, data.outcome)
    with warnings.catch_warnings(record=True, action="always") as warned:
        ate, att, _ = Augmented(propensity_model=LogisticRegression(C=100)).estimate(data, Context())
    assert (ate.upper, att.lower < 1 < att.upper < 1.5) == (np.inf, True)
    assert "poor overlap for ate:" in str(warned[0].message)


def test_a_wrong_kind_of_model_is_named():
    with pytest.raises(ValueError, match="LogisticRegression is a classifier"):
        answers("aipw", linear(), outcome_model=LogisticRegression())
    with pytest.raises(ValueError, match="give a scikit-learn model"):
        built("aipw", outcome_model=LinearRegression)


@pytest.mark.parametrize("binary", [False, True])
def test_the_default_model_finds_curves_steps_and_surfaces(binary):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 6))
    mean = np.sin(2 * x[:, 0]) + (x[:, 1] > 0.5) + 2 * np.exp(-(x[:, 2] ** 2) - x[:, 3] ** 2) - 1
    y = mean + (rng.logistic(size=len(x)) if binary else rng.normal(size=len(x)))
    predict = fit_default(x[:4000], 1.0 * (y > 0)[:4000] if binary else y[:4000], binary)
    truth = (special.expit(mean) if binary else mean)[4000:]
    assert 0.005 < np.mean((predict(x[4000:]) - truth) ** 2) / truth.var() < (0.15 if binary else 0.07)
