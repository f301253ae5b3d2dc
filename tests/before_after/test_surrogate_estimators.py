"""The before-and-after estimators beyond `naive`, `dim` and `ppi`, against other software and closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.preprocessing import PolynomialFeatures
from statsmodels.sandbox.regression.gmm import IV2SLS

from causalarena import Context, InputError, NotApplicable
from causalarena.problems import BeforeAfter, Group
from causalarena_estimators.before_after.baselines import DifferenceInMeans, Regression, SurrogateIndex
from causalarena_estimators.before_after.catt import TwoStage
from causalarena_estimators.before_after.correction import PENALTIES, ridge
from causalarena_estimators.before_after.means import labeled_mean
from causalarena_estimators.before_after.ppi import PredictionPowered, Tuned
from causalarena_estimators.before_after.proximal import Proximal
from causalarena_estimators.before_after.recalibrated import Recalibrated, treated_outcome
from causalarena_estimators.before_after.shift import Shift, ShiftUnlabeled
from causalarena_estimators.before_after.weights import density_ratio
from causalarena_scenarios.before_after.surrogacy import Confounded, CovariateShift, Surrogacy

QUICK = {"learner": "linear", "n_train": 200, "n_holdout": 42}
LABELED = [Shift(), Tuned(), Recalibrated(), Recalibrated(shift=True), Proximal(), Regression()]
EVERY = [*LABELED, ShiftUnlabeled(), SurrogateIndex()]


def fit(estimator, data, level=0.95):
    return estimator.estimate(data, Context(level=level))


def people(seed=0, width=2, n=300, labels=150):
    """A latent state measured with error, and an effect of 1."""
    rng, groups = np.random.default_rng(seed), []
    for effect in (1, 0):
        state = rng.normal(size=(n, max(width, 1)))
        pre, post = state + 0.4 * rng.normal(size=(2, *state.shape))
        outcome = effect + state[:, 0] + rng.normal(size=n)
        outcome[labels if effect else n :] = np.nan
        groups.append(Group(pre[:, :width], post[:, :width], np.tanh(pre[:, 0]), np.tanh(post[:, 0]), outcome))
    return BeforeAfter(*groups)


def changed(data, **changes):
    groups = (data.treated, data.controls)
    return BeforeAfter(*(replace(g, **{key: f(getattr(g, key)) for key, f in changes.items()}) for g in groups))


def one_mean(prediction, outcome):
    """The problem of estimating a mean: no baseline, and controls whose outcome is zero."""
    nothing = np.empty((len(outcome), 0))
    controls = Group(nothing[:5], nothing[:5], *np.zeros((3, 5)))
    return BeforeAfter(Group(nothing, nothing, np.zeros(len(outcome)), prediction, outcome), controls)


def test_the_core_agrees_with_ppi_python():
    theirs = pytest.importorskip("ppi_py")
    treated = people(n=20_000, labels=2000).treated
    treated = replace(treated, pred_post=3 * treated.pred_post)  # they tune only downwards
    data = one_mean(treated.pred_post, treated.outcome)
    samples = (treated.labeled.outcome, treated.labeled.pred_post, treated.unlabeled.pred_post)

    ours = fit(PredictionPowered(), data)
    lower, upper = np.ravel(theirs.ppi_mean_ci(*samples, alpha=0.05, lam=1))
    assert ours.value == pytest.approx((lower + upper) / 2, abs=1e-12)
    assert ours.se == pytest.approx((upper - lower) / 3.919928, rel=3e-4)  # they divide by n, we by n - 1

    # Their factor multiplies the unlabelled people's predictions alone, and ours everyone's.
    ours = fit(Tuned(as_published=True), data)
    limits = np.ravel(theirs.ppi_mean_ci(*samples, alpha=0.05, lam=0.9 * ours.diagnostics["scale_post"]))
    assert ours.value == pytest.approx(limits.mean(), abs=1e-12)
    assert ours.se == pytest.approx(np.ptp(limits) / 3.919928, rel=3e-4)

    ours = fit(Tuned(), data)  # by default the residuals leave each person out
    assert ours.value == pytest.approx(limits.mean(), abs=1e-8)
    assert 1 < ours.se / (np.ptp(limits) / 3.919928) < 1.003
    assert (ours.lower, ours.upper) == pytest.approx(
        np.ravel(theirs.ppi_mean_ci(*samples, alpha=0.05)), abs=0.05 * ours.se
    )


@pytest.fixture
def ballots(reference_file):
    table = pd.read_csv(reference_file("data/ppi_ballots.csv"))
    return one_mean(table.Yhat.to_numpy(float), table.Y.where(table.labelled == 1).to_numpy(float))


@pytest.mark.parametrize("estimator", [PredictionPowered(as_published=True), Tuned(as_published=True)])
def test_the_normal_interval_of_the_ballots_is_the_published(estimator, ballots):
    ours = fit(estimator, ballots)
    assert ours.value + 1.96 * np.array([-ours.se, ours.se]) == pytest.approx((0.6145, 0.6278), abs=4e-4)


@pytest.mark.parametrize("estimator", [Tuned(), Recalibrated()])
def test_the_ballots_interval_holds_the_official_share_and_is_as_wide_as_the_published(estimator, ballots):
    ours = fit(estimator, ballots)
    assert ours.lower < 0.6237 < ours.upper
    assert ours.value == pytest.approx(0.6211, abs=4e-4)
    assert ours.upper - ours.lower == pytest.approx(0.6278 - 0.6145, rel=0.05)


@pytest.mark.parametrize("columns", [3, 60])
def test_ridge_equals_scikit_learn_and_leaves_each_person_out(columns):
    rng = np.random.default_rng(0)
    x, fresh = rng.normal(1, 1, size=(2, 40, columns))
    y, equal = 2 * x[:, 0] + rng.normal(size=40), np.full(40, 1 / 40)
    ours, theirs = ridge(x, y, fresh, equal, None, caution=None), RidgeCV(40 * PENALTIES).fit(x, y)
    assert ours.fitted == pytest.approx(theirs.predict(fresh))
    assert ours.weights @ y == pytest.approx(ours.fitted.mean())
    assert ours.residuals[0] == pytest.approx(y[0] - Ridge(theirs.alpha_).fit(x[1:], y[1:]).predict(x[:1])[0])


def test_ridge_leaves_out_whole_clusters():
    rng = np.random.default_rng(0)
    x, y, cluster = rng.normal(size=(40, 2)), rng.normal(size=40), np.arange(40) // 5
    ours = ridge(x, y, x, np.full(40, 1 / 40), cluster, free=2)
    without = sm.OLS(y[5:], sm.add_constant(x[5:])).fit()
    assert ours.residuals[:5] == pytest.approx(y[:5] - without.predict(sm.add_constant(x[:5])), abs=1e-6)


def test_weights_equal_those_of_statsmodels_and_approach_the_true_density_ratio():
    data = CovariateShift(**QUICK, rho_x1=0.5, n=40_000).simulate(Context()).data
    treated, controls = data.treated.x_pre, data.controls.x_pre
    design = sm.add_constant(np.vstack([treated, controls]))
    odds = np.exp(sm.Logit(np.arange(40_000) < 20_000, design).fit(disp=0).fittedvalues[20_000:])
    weights = density_ratio(treated, controls)
    assert weights == pytest.approx(odds / odds.mean(), rel=1e-4)
    assert np.abs(weights - np.exp(0.4 * controls.sum(axis=1) - 0.16)).mean() < 0.025
    assert fit(Shift(), data).diagnostics["effective_controls"] == pytest.approx(20_000 * np.exp(-0.32), rel=0.03)


def test_regression_equals_statsmodels_and_without_measurements_dim():
    data = people()
    labeled, controls = data.treated.labeled, data.controls
    design = sm.add_constant(np.column_stack([np.arange(450) < 150, np.vstack([labeled.x_pre, controls.x_pre])]))
    theirs = sm.OLS(np.r_[labeled.outcome, controls.outcome], design).fit(cov_type="HC2")
    ours = fit(Regression(), data)
    assert (ours.value, ours.se) == pytest.approx((theirs.params[1], theirs.bse[1]))
    ours, dim = (fit(estimator, people(width=0)) for estimator in (Regression(), DifferenceInMeans()))
    assert (ours.value, ours.se) == pytest.approx((dim.value, dim.se))


def test_proximal_imputes_the_untreated_outcome_by_two_stage_least_squares():
    data = people()
    treated, controls, terms = data.treated, data.controls, PolynomialFeatures(2).fit_transform
    bridge = IV2SLS(controls.outcome, terms(controls.x_pre), terms(controls.x_post)).fit().params
    residuals = labeled_mean(controls, controls.outcome - terms(controls.x_pre) @ bridge)
    g, error = treated_outcome(treated, controls, residuals)
    assert fit(Proximal(), data).value == pytest.approx(g.mean() + error.value - (terms(treated.x_pre) @ bridge).mean())


@pytest.mark.parametrize(
    ("scenario", "holding", "failing"),
    [
        (CovariateShift(**QUICK), [Shift(), ShiftUnlabeled()], [PredictionPowered()]),
        (CovariateShift(**QUICK, outcome="heavy-tailed"), [Recalibrated(shift=True)], [DifferenceInMeans()]),
        (Confounded(**QUICK, rho_x2=0.5), [Proximal()], [Recalibrated()]),
        (Surrogacy(**QUICK, rho_x1=0.85, subgroup="x2 > 0"), [Tuned(), Recalibrated()], [SurrogateIndex()]),
    ],
)
def test_each_holds_and_fails_where_theory_says(scenario, holding, failing):
    scenario = scenario.model_copy(update={"n": 3000, "labeled_fraction": 0.4})
    z = []
    for replicate in range(150):
        sample = scenario.simulate(Context(replicate=replicate))
        z.append([(e.value - sample.truth["att"]) / e.se for e in (fit(e, sample.data) for e in holding + failing)])
    mean, sd = np.mean(z, axis=0), np.std(z, axis=0)
    assert mean[: len(holding)] == pytest.approx(0, abs=0.3)
    assert sd[: len(holding)] == pytest.approx(1, abs=0.2)
    assert abs(mean[-1]) > 1


def test_the_two_stage_effect_is_as_near_the_true_one_as_the_prototypes():
    sample = Surrogacy(learner="grid").simulate(Context())
    errors = fit(TwoStage(), sample.data).value - sample.truth["catt"]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(0.097, abs=0.025)


@pytest.mark.parametrize("width", [0, 1, 6, 40])
@pytest.mark.parametrize("estimator", LABELED, ids=repr)
def test_any_number_of_measurements_will_do(estimator, width):
    ours = fit(estimator, people(width=width, n=1000, labels=400))
    assert ours.value == pytest.approx(1, abs=3.5 * ours.se)
    assert 0.04 < ours.se < 0.1


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(1e-4, 1e4), st.floats(-1e3, 1e3), st.sampled_from([30, 150]))
def test_units_and_the_order_of_columns_do_not_matter(seed, scale, origin, labels):
    data = people(seed, labels=labels)
    outcome, x = (lambda y: scale * (y + origin)), (lambda x: (x[:, ::-1] + origin) / scale)
    other = changed(data, x_pre=x, x_post=x, pred_pre=outcome, pred_post=outcome, outcome=outcome)
    for estimator in EVERY:
        ours, scaled = fit(estimator, data), fit(estimator, other)
        assert (scaled.value / scale, scaled.se / scale) == pytest.approx((ours.value, ours.se), abs=1e-6), estimator


@pytest.mark.parametrize("estimator", EVERY, ids=repr)
def test_constant_and_repeated_columns_hardly_matter(estimator):
    data = people()
    padded = changed(data, **dict.fromkeys(["x_pre", "x_post"], lambda x: np.c_[x, x[:, 0], np.full(len(x), 0.1)]))
    tolerance = 0.01 if isinstance(estimator, Recalibrated | Proximal) else 1e-4  # a repeated column is penalised less
    assert fit(estimator, padded).value == pytest.approx(fit(estimator, data).value, abs=tolerance)


@pytest.mark.parametrize("estimator", [Tuned(), Recalibrated(), Proximal()], ids=repr)
def test_the_common_form_needs_no_unlabelled_people_and_no_variation(estimator):
    assert fit(estimator, people(labels=300)).value == pytest.approx(1, abs=0.3)
    flat = changed(people(labels=30), **dict.fromkeys(["pred_pre", "pred_post", "outcome"], lambda y: 0 * y))
    assert (fit(estimator, flat).lower, fit(estimator, flat).upper) == (0, 0)


def test_what_cannot_be_estimated_is_refused_with_the_reason():
    data = people()
    treated, controls = data.treated, data.controls
    apart = BeforeAfter(replace(treated, x_pre=treated.x_pre + 20), controls)
    own_category = BeforeAfter(
        replace(treated, x_pre=np.c_[treated.x_pre, np.arange(300) % 2]),
        replace(controls, x_pre=np.c_[controls.x_pre, np.zeros(300)]),
    )
    once = BeforeAfter(
        treated, replace(controls, x_post=np.nan * controls.x_post, pred_post=np.nan * controls.pred_post)
    )
    for estimators, bad, reason in (
        ([Shift(), ShiftUnlabeled(), Recalibrated(shift=True)], apart, "100% of the treated are measured unlike"),
        ([Shift()], own_category, "50% of the treated are measured unlike"),
        ([Proximal()], own_category, "hardly varies among the controls"),
        ([Proximal(), ShiftUnlabeled(), SurrogateIndex()], once, "controls to be measured again"),
        (LABELED, people(labels=1), "labelled treated people, and there are 1"),
        (EVERY, BeforeAfter(treated, controls[:0]), "controls, and there are 0"),
        ([Proximal()], BeforeAfter(treated, controls[:29]), "at least 30 labelled controls"),
        ([Proximal()], changed(data, x_post=lambda x: x[:, :1]), "a later measurement"),
        ([TwoStage()], people(n=99), "at least 100 treated people"),
    ):
        for estimator in estimators:
            with pytest.raises(NotApplicable, match=reason):
                fit(estimator, bad)
    assert fit(Recalibrated(), BeforeAfter(people(labels=30).treated, once.controls)).value == pytest.approx(1, abs=0.6)


def test_a_subgroup_keeps_its_own_people():
    data = people()
    subgroup = data.subgroup(data.treated.x_pre[:, 1] > 0, data.controls.x_pre[:, 1] > 0)
    assert min(subgroup.treated.x_pre[:, 1].min(), subgroup.controls.x_pre[:, 1].min()) > 0
    with pytest.raises(InputError, match="True or False for each of the 300 treated"):
        data.subgroup(np.ones(300, int), np.ones(300, bool))
