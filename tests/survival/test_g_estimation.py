import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import chi2

from causalarena import Context
from causalarena.problems import PlannedEndMissing, Visits
from causalarena_estimators.numerics import CannotEstimate
from causalarena_estimators.survival.gest import ConstantBlip, LinearBlip, invert_constant, invert_linear
from causalarena_estimators.survival.nuisance import Nuisances
from causalarena_estimators.survival.score_test import ArtificialCensoring, ScoreTest
from causalarena_scenarios.survival.snaftm import Snaftm
from tests.helpers.cohorts import cohort, rebuilt


def linear_test(data, modifier):
    return ScoreTest(Nuisances(data, flexible=False), modifier)


def counted(data, z, intercept, slope):
    """Artificial censoring by its definition, one row at a time."""
    psi = intercept + slope * z
    used = (data.stop - data.start) * np.exp(psi * data.treatment)
    result = np.zeros(len(data), bool)
    for k in range(len(data)):
        rest = (data.person == data.person[k]) & (data.start >= data.start[k])
        if (z == z[data.first_row]).all():
            pieces = [(data.start[k], psi[k])]
        elif data.schedule is None:
            pieces = [(data.start[k], min(psi[k], np.quantile(psi, 0.05)))]
        else:
            later = [(t, psi[data.start == t].min()) for t in data.schedule if data.start[k] < t < data.planned_end[k]]
            pieces = [(data.start[k], psi[k]), *later]
        starts, smallest = np.array(pieces).T
        horizon = np.diff(starts, append=data.planned_end[k]) @ np.minimum(1, np.exp(smallest))
        result[k] = data.event[rest].any() and used[rest].sum() < horizon
    return result


def exposure_design(data):
    visits = [data.start == time for time in data.schedule]
    return np.column_stack([*visits, *data.covariates.values(), data.previous_treatment]).astype(float)


@given(
    st.integers(0, 99),
    st.floats(-1.5, 1.5),
    st.floats(-1, 1),
    st.sampled_from(["marker", "sex"]),
    st.sampled_from([{}, {"own_end": True}, {"visits": None, "own_end": True}, {"dropout": True}]),
)
def test_the_intervals_are_the_definition_of_artificial_censoring(seed, intercept, slope, modifier, design):
    data = cohort(seed, n=25, **design)
    rows = np.flatnonzero(np.isin(data.person, data.person[data.event]))
    censoring = ArtificialCensoring(data, data.covariates[modifier], rows, data.start[rows], data.planned_end[rows])
    (lower,), (upper,) = censoring.intervals(np.array([slope]))
    inside = rows[(lower < intercept) & (intercept < upper)]
    assert list(inside) == list(np.flatnonzero(counted(data, data.covariates[modifier], intercept, slope)))


@pytest.mark.parametrize("modifier", [None, "L", "gender"])
def test_the_statistic_is_the_score_test_of_statsmodels(modifier):
    data = Snaftm(blip="II", n=600).simulate(Context()).data
    z = data.covariates[modifier] if modifier else np.zeros(len(data))
    fit = sm.GLM(data.treatment.astype(float), exposure_design(data), sm.families.Binomial()).fit(tol=1e-12)
    test = linear_test(data, z if modifier else None)
    for intercept, slope in ((-0.4, 0.0), (0.1, -0.3), (0.7, 0.2)):
        delta = counted(data, z, intercept, slope)
        extra = np.column_stack([delta, delta * z] if modifier else [delta]).astype(float)
        theirs = np.squeeze(fit.score_test(exog_extra=extra)[0])
        assert test.on_grid(np.array([slope]), intercept)[0, 0] == pytest.approx(theirs, rel=1e-6)


@pytest.mark.parametrize("clusters", [0, 40])
def test_with_dropout_the_variance_is_the_sandwich_of_the_stacked_equations(clusters):
    data = Snaftm(confounding="strong", dropout=True, clusters=clusters, n=600).simulate(Context()).data
    z, at_risk = data.covariates["L"], ~data.event & (data.stop < 6)
    x = exposure_design(data)
    y = np.column_stack([x[:, [0, 1, 3, 4]], data.treatment])
    fitted = [sm.Logit(data.treatment, x), sm.Logit(data.dropout[at_risk], y[at_risk])]
    point = np.concatenate([model.fit(disp=False).params for model in fitted])
    delta = counted(data, z, -0.3, 0.1)

    def by_person(point):
        residual, lost = data.treatment - expit(x @ point[:6]), expit(y @ point[6:])
        staying = pd.Series(np.where(data.is_last, 1, 1 - lost))
        u = delta * residual / staying[::-1].groupby(data.person[::-1]).cumprod()[::-1].to_numpy()
        rows = np.column_stack([u, u * z, x * residual[:, None], y * (at_risk * (data.dropout - lost))[:, None]])
        return pd.DataFrame(rows).groupby(data.cluster if clusters else data.person).sum().to_numpy()

    jacobian = np.array([(by_person(point + h) - by_person(point - h)).sum(0) / 2e-6 for h in 1e-6 * np.eye(11)]).T
    sums = by_person(point)
    influence = sums[:, :2] - sums[:, 2:] @ np.linalg.solve(jacobian[2:].T, jacobian[:2].T)
    score = sums[:, :2].sum(0)
    expected = score @ np.linalg.solve(influence.T @ influence, score)
    assert linear_test(data, z).on_grid(np.array([0.1]), -0.3)[0, 0] == pytest.approx(expected, rel=1e-5)


def test_the_joint_set_covers_where_a_horizon_from_later_covariates_would_not():
    covered = []
    for replicate in range(1000):
        data = Snaftm(blip="II", effect="beneficial").simulate(Context(1, replicate)).data
        covered.append(linear_test(data, data.covariates["L"]).on_grid(np.array([-0.3]), 0)[0, 0] < chi2.ppf(0.95, 2))
    assert 0.93 <= np.mean(covered) <= 0.975


@pytest.mark.parametrize("seed", range(6))
def test_the_refining_search_finds_what_an_exhaustive_one_does(seed):
    data = Snaftm(blip="III", dropout=seed % 2).simulate(Context(seed)).data
    z = data.covariates["L"]
    test = linear_test(data, (z - z.mean()) / z.std())
    everything = test.on_grid(0.02 * np.arange(-64, 65), -1.5, 0.005, 601)
    accepted = -1.5 + 0.005 * np.flatnonzero(everything.min(axis=0) < chi2.ppf(0.95, 1))
    blip = invert_linear(test, 0.95, data.event.sum())
    assert (blip.lower, blip.upper) == pytest.approx((accepted[0] - 0.0025, accepted[-1] + 0.0025))
    assert blip.statistic == pytest.approx(everything.min(), abs=1e-8)


@pytest.mark.parametrize(
    "design",
    [{}, {"visits": (0,), "own_end": True}, {"visits": None, "own_end": True, "absorbing": True, "dropout": True}],
    ids=["nine visits", "one interval", "own times"],
)
def test_a_constant_blip_is_recovered_in_other_designs(design):
    answers = [ConstantBlip().estimate(cohort(seed, **design), Context())[1] for seed in range(200)]
    values = np.array([answer.value for answer in answers])
    assert values.mean() == pytest.approx(-0.5, abs=3.5 * values.std() / 200**0.5)
    assert 0.905 <= np.mean([answer.lower < -0.5 < answer.upper for answer in answers]) <= 0.99


@pytest.mark.parametrize(("psi", "slope", "modifier"), [(0, -0.3, "marker"), (0.4, 0, "sex"), (1.9, 0, "sex")])
def test_a_linear_blip_is_recovered_over_nine_visits_even_beyond_the_first_search(psi, slope, modifier):
    data = cohort(1, psi, slope, n=30_000)
    each, average = LinearBlip(modifier=modifier).estimate(data, Context())
    truth = psi + slope * data.covariates["marker"]
    assert np.abs(each.value - truth).mean() < 0.05
    assert average.lower - 0.01 < truth.mean() < average.upper + 0.01 < average.lower + 0.2


def test_quitting_smoking_in_nhefs(reference_file):
    people = pd.read_csv(reference_file("data/nhefs.csv"))
    covariates = dict(pd.get_dummies(people[["sex", "race", "education", "exercise", "active"]].astype(str)).items())
    covariates |= {f"{c}^{p}": people[c] ** p for c in ("age", "smokeintensity", "smokeyrs", "wt71") for p in (1, 2)}
    months = ((people.yrdth - 83) * 12 + people.modth).where(people.death == 1, 120)
    data = Visits(people.seqn, np.zeros(len(people)), months, people.qsmk, people.death, covariates, planned_end=120)
    answer = ConstantBlip(treatment_model="linear").estimate(data, Context())[1]
    assert (answer.value, answer.lower, answer.upper) == pytest.approx((-0.047, -0.192, 0.288), abs=6e-4)


class Rejecting:
    def step_function(self):
        return np.array([-np.inf, 0, 1, np.inf]), np.array([9.0, 5, 9])

    def on_grid(self, slopes, first, step, points):
        return np.full((len(slopes), points), 99.0)


class Runaway:
    def step_function(self):
        return np.array([-np.inf, 0, 1, np.inf]), np.array([9.0, 2, 1])

    def on_grid(self, slopes, first, step, points):
        return np.add.outer(slopes**2, np.exp(-first - step * np.arange(points)))


@pytest.mark.parametrize(("test", "message"), [(Rejecting(), "set is empty"), (Runaway(), "infinity|on the edge")])
def test_an_empty_set_or_an_estimate_at_the_edge_is_no_answer(test, message):
    for invert in (lambda: invert_constant(test, 0.95), lambda: invert_linear(test, 0.95, 100)):
        with pytest.raises(CannotEstimate, match=message):
            invert()


class OpenEnded:
    def step_function(self):
        return np.array([-np.inf, -2, 0, 1, np.inf]), np.array([9.0, 3, 0, 1])

    def on_grid(self, slopes, first, step, points):
        intercepts = first + step * np.arange(points)
        return np.add.outer(100 * slopes**2, np.where(intercepts < -2, 9, np.tanh(intercepts - 0.5) ** 2))


def test_a_set_with_no_end_has_an_infinite_limit():
    for blip in (invert_constant(OpenEnded(), 0.95), invert_linear(OpenEnded(), 0.95, 100)):
        assert (blip.lower, blip.intercept, blip.upper) == pytest.approx((-2, 0.5, np.inf), abs=0.003)


def test_what_cannot_be_estimated_is_named():
    data = cohort(0, n=300)
    with pytest.raises(PlannedEndMissing, match="needs planned_end"):
        ConstantBlip().estimate(rebuilt(data, planned_end=None), Context())
    with pytest.raises(CannotEstimate, match=r"'L' is none of the covariates \['marker', 'sex'\]"):
        LinearBlip().estimate(data, Context())
    with pytest.raises(CannotEstimate, match="no overlap"):
        ConstantBlip().estimate(rebuilt(data, covariates={"copy": data.treatment}), Context())
