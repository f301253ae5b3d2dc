"""The g-methods on tables as people really have them. The cohorts here owe nothing to the built-in scenario."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, log_ndtr

from causalarena import Context
from causalarena.exhibits import Dots
from causalarena.problems import Visits
from causalarena_estimators.numerics import CannotEstimate, whitened
from causalarena_estimators.survival.decisions import Decisions
from causalarena_estimators.survival.gest import ConstantBlip, LinearBlip
from causalarena_estimators.survival.msm import MarginalStructuralModel
from causalarena_estimators.survival.networks.estimators import GeScore
from causalarena_estimators.survival.nuisance import Nuisances
from causalarena_estimators.survival.regression import Cox
from causalarena_estimators.survival.visit_times import exits_by_cause, relative_gaps
from causalarena_scenarios.survival.snaftm import Snaftm
from tests.helpers.cohorts import cohort, rebuilt

PSI = -0.4
G_METHODS = [ConstantBlip(), MarginalStructuralModel()]


def messy(seed, n, gap=None, odds=None, between=None, absorbing=False, lost=0.0, competing=0.0, lost_at_visit=False):
    """Follow people from one happening to the next. `between` gives the hazard of a change of treatment."""
    rng = np.random.default_rng(seed)
    frailty = rng.normal(size=n)
    life = 6 * (-log_ndtr(frailty)) ** (1 / 1.5)
    now, visit, marker, treated = np.zeros((4, n))
    present, rows = np.ones(n, bool), []
    while present.any():
        seen, before = now >= visit, marker
        marker = np.where(seen, 0.6 * frailty + 0.3 * marker - 0.5 * treated + rng.normal(0, 0.7, n), marker)
        if between is None or not rows:
            log_odds = (odds(marker, before) if odds else 0.7 * marker) - 0.7 - absorbing + treated
            treated = np.maximum(rng.random(n) < expit(log_odds), absorbing * treated)
        visit = np.where(seen, np.minimum(5, now + (gap(rng, marker, treated) if gap else 1)), visit)
        rate = np.exp(PSI * treated)
        hazards = lost * 4**treated, competing * np.exp(0.6 * marker), between(marker, treated) if between else 0
        times = np.array([visit, now + life / rate, *(now + rng.exponential(size=n) / (h + 1e-12) for h in hazards)])
        what, stop = times.argmin(axis=0), np.minimum(np.maximum(times.min(axis=0), now + 1e-7), 5)
        rows.append(np.array([np.arange(n), now, stop, treated, what == 1, what == 3, marker, seen])[:, present])
        present &= np.isin(what, (0, 4)) & (stop < 5 - 1e-6)
        present &= ~(lost_at_visit & (rng.random(n) < expit(-3 + 0.5 * marker + 1.2 * treated)))
        now, life, treated = stop, life - (stop - now) * rate, np.where(what == 4, 1 - treated, treated)
    person, start, stop, treated, event, rival, marker, seen = np.hstack(rows)
    data = Visits(person, start, stop, treated, event, {"marker": marker}, 5, competing=rival)
    assert (data.is_visit == seen[data.row]).all()
    return data


def any_gap(rng, marker, treated):
    return rng.uniform(0.5, 2, len(marker))


def sooner(rng, marker, treated):
    return any_gap(rng, marker, treated) * np.exp(-0.5 * marker - 0.4 * treated)


def starts(marker, treated):
    return 0.2 * np.exp(0.6 * marker) * (1 - treated)


def starts_and_stops(marker, treated):
    return 0.3 * np.exp(np.where(treated, -0.3, 0.6) * marker)


SHAPES = {
    "lost at any time": {"lost": 0.06},
    "lost and competing, one row": {"gap": lambda *_: 5, "lost": 0.04, "competing": 0.06},
    "lost at own visits": {"gap": any_gap, "lost_at_visit": True},
    "split": {"between": starts},
    "split both ways, own visits": {"between": starts_and_stops, "gap": any_gap, "competing": 0.03},
    "lagged": {"odds": lambda marker, before: 0.9 * before},
    "squared": {"odds": lambda marker, before: 0.4 * marker + 0.4 * marker**2 - 0.4},
    "the sick return sooner": {"gap": sooner, "absorbing": True},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_g_methods_find_the_truth(shape):
    data = messy(1, 15_000, **SHAPES[shape])
    for estimator in G_METHODS:
        found = estimator.estimate(data, Context())[1]
        se = found.se or (found.upper - found.lower) / 3.92
        assert se < 0.045
        assert found.value == pytest.approx(PSI, abs=3 * se), estimator.name


@pytest.mark.parametrize(("shape", "squared_variation"), [(1, 1), (4, 0.25)])
def test_the_msm_allows_for_how_regular_the_visits_of_the_sick_are(shape, squared_variation):
    def gap(rng, marker, treated):
        return 0.001 + rng.gamma(shape, 1 / shape, len(marker)) * np.exp(-0.5 * marker)

    data = messy(1, 30_000, gap=gap, absorbing=True)
    assert relative_gaps(data)[1] == pytest.approx(squared_variation, rel=0.1)
    assert MarginalStructuralModel().estimate(data, Context())[1].value == pytest.approx(PSI, abs=0.03)


def test_the_linear_model_misses_a_lag_and_the_balance_shows_it():
    data = messy(1, 5000, **SHAPES["lagged"])
    left = {}
    for kind in ("flexible", "linear"):
        (balance,) = (e for e in ConstantBlip(treatment_model=kind).explain(data, Context()) if isinstance(e, Dots))
        left[kind] = balance.groups["weighted"][balance.names.index("marker, a visit earlier")]
    assert abs(left["flexible"]) < 0.05 < 0.3 < left["linear"]


def test_a_hazard_of_loss_is_the_rate_that_lost_people():
    nuisances = Nuisances(messy(2, 8000, lost=0.06))
    (model,), pieces = nuisances.censoring(), nuisances.pieces
    assert np.abs(np.log(model.mean / (pieces.stop - pieces.start) / (0.06 * 4**pieces.treatment))).mean() < 0.08


@pytest.mark.parametrize("gap", [any_gap, sooner])
@pytest.mark.parametrize(("lost", "lost_at_visit"), [(0.04, False), (0, True), (0.04, True)])
def test_exits_at_own_visits_are_told_from_those_between(gap, lost, lost_at_visit):
    data = messy(2, 8000, gap=gap, lost=lost, lost_at_visit=lost_at_visit)
    exits = exits_by_cause(data)["loss"]
    expected_between = lost * 4**data.treatment @ (data.stop - data.start)
    assert exits.between.sum() == pytest.approx(expected_between, abs=0.08 * data.dropout.sum())
    assert ((exits.at_visit ^ exits.between) == data.dropout).all()


def test_the_g_methods_hold_where_the_sick_and_treated_nearly_all_leave():
    scenario = Snaftm(confounding="strong", visits="informative", dropout=True, loss=True, n=1000)
    tables = [scenario.simulate(Context(3, replicate)).data for replicate in range(30)]
    for estimator in G_METHODS:
        found = [estimator.estimate(data, Context())[1].value for data in tables]
        assert np.mean(found) == pytest.approx(-0.5, abs=0.07), estimator.name


def test_the_msm_finds_the_truth_where_the_sick_return_sooner_and_leave_at_visits():
    data = messy(1, 20_000, gap=sooner, lost=0.03, lost_at_visit=True)
    assert MarginalStructuralModel().estimate(data, Context())[1].value == pytest.approx(PSI, abs=0.05)


def test_the_interval_is_bounded_where_treatment_starts_between_visits_and_never_stops():
    data = Snaftm(confounding="strong", split=True, n=2000).simulate(Context(0)).data
    found = ConstantBlip().estimate(data, Context())[1]
    assert (found.lower, found.upper) == pytest.approx((found.value - 0.09, found.value + 0.09), abs=0.03)


def test_ordinary_loss_cuts_no_follow_up_short():
    assert (Decisions(Nuisances(messy(2, 2000, lost=0.06))).followed_until() == 5).all()


def test_one_lost_person_changes_little():
    data = messy(3, 500, gap=lambda *_: 5)
    lost = rebuilt(data, stop=np.where(np.arange(500) == data.event.argmin(), 2, data.stop))
    for estimator in G_METHODS:
        whole, without = (estimator.estimate(table, Context())[1].value for table in (data, lost))
        assert without == pytest.approx(whole, abs=0.03)


@pytest.mark.parametrize("shape", [{}, {"clusters": 40}])
def test_the_se_of_the_msm_is_its_spread(shape):
    scenario = Snaftm(confounding="strong", n=1000, **shape)
    fits = [G_METHODS[1].estimate(scenario.simulate(Context(2, r)).data, Context())[1] for r in range(250)]
    assert np.mean([fit.se for fit in fits]) == pytest.approx(np.std([fit.value for fit in fits]), rel=0.13)


def test_a_linear_blip_is_bounded_with_unshared_visits():
    for seed in range(8):
        average = LinearBlip(modifier="marker").estimate(cohort(seed, 0, -0.3, visits=None), Context())[1]
        assert 0.1 < average.upper - average.lower < 0.7


@pytest.mark.parametrize("seed", range(12))
def test_a_covariates_unit_breaks_no_tie_in_a_tiny_table(seed):
    data = Snaftm(confounding="strong", n=30).simulate(Context(seed)).data

    def answer(unit):
        table = rebuilt(data, covariates=data.covariates | {"L": 7 + unit * data.covariates["L"]})
        try:
            return LinearBlip().estimate(table, Context())[1].value
        except CannotEstimate:
            return np.inf

    assert answer(1000) == pytest.approx(answer(1), abs=1e-6)


@pytest.mark.parametrize("estimator", [*G_METHODS, Cox()])
def test_powers_of_a_year_adjust_as_those_of_the_centred_year(estimator):
    rng, n = np.random.default_rng(0), 2000
    centred = rng.integers(-5, 6, n).astype(float)
    risk = (centred**3 - 18 * centred) / 30
    time, treated = rng.exponential(4 * np.exp(-risk)), rng.random(n) < expit(risk)
    found = []
    for year in (centred, centred + 2010):
        data = Visits(range(n), np.zeros(n), time.clip(0, 6), treated, time < 6, {p: year**p for p in (1, 2, 3)}, 6)
        found.append(estimator.estimate(data, Context())[-1].value)
    assert found[1] == pytest.approx(found[0], abs=0.02)
    assert abs(found[1]) < 0.2


@settings(max_examples=25)
@given(st.integers(0, 99), st.floats(-3000, 3000), st.floats(1e-30, 1e30))
def test_whitening_keeps_what_is_new_and_drops_what_is_not(seed, origin, unit):
    x, dummy = np.random.default_rng(seed).uniform(-5, 5, 200), np.arange(200) % 2
    year = unit * (origin + x)
    terms = whitened([year, dummy, year**2, 1 - dummy, year**3, np.full(200, 0.1)], 200)
    assert terms @ terms.T / 200 == pytest.approx(np.eye(4), abs=1e-9)
    assert sm.OLS(x**3, sm.add_constant(terms.T)).fit().rsquared > 1 - 1e-6


@pytest.mark.parametrize("estimator", [*G_METHODS, LinearBlip(modifier="marker"), GeScore()])
@pytest.mark.parametrize("spared", ["treated", "untreated"])
def test_no_events_in_one_arm_is_refused(estimator, spared):
    data = messy(0, 200, gap=lambda *_: 5)
    safe = data.treatment == (spared == "treated")
    with pytest.raises(CannotEstimate, match=f"nobody has the event while {spared}"):
        estimator.estimate(rebuilt(data, event=data.event & ~safe, stop=np.where(safe, 5, data.stop)), Context())


def test_the_networks_refuse_changes_between_visits():
    with pytest.raises(CannotEstimate, match="between visits"):
        GeScore().estimate(messy(0, 200, between=starts), Context())


def test_visits_are_told_from_splits_whatever_the_covariates():
    split, whole = messy(0, 1000, between=starts, gap=any_gap), messy(0, 1000, gap=any_gap)
    for data in (split, whole):
        marker = data.covariates["marker"]
        for covariates in ({"high": marker > 0}, {"marker": marker, "age": 40 + data.person + data.start}):
            found = rebuilt(data, covariates=covariates).is_visit
            assert (found == data.is_visit).all()
    assert rebuilt(split, at_visit=np.ones(len(split))).is_visit.all()


def test_cutting_rows_keeps_each_history():
    data = messy(0, 100, between=starts, lost=0.1, competing=0.1)
    pieces = data.cut_at(np.array([0.5, 1, 2.25]))
    columns = ("event", "dropout", "competing", "is_visit")
    summed = pd.DataFrame({name: getattr(pieces, name) for name in columns} | {"length": pieces.stop - pieces.start})
    expected = np.column_stack([*(getattr(data, name) for name in columns), data.stop - data.start])
    assert summed.groupby(pieces.row).sum().to_numpy() == pytest.approx(expected)
    assert not ((pieces.start < 2.25) & (pieces.stop > 2.25)).any()


@pytest.mark.parametrize(
    ("columns", "fault"),
    [
        ({"competing": [1, 0]}, "follows one in which competing is 1"),
        ({"competing": [0, 1]}, "event and competing are both 1"),
        ({"cluster": ["a", "b"]}, "cluster changes between rows"),
        ({"arm": [0, 1]}, "arm changes between rows"),
    ],
)
def test_a_history_that_contradicts_itself_is_refused(columns, fault):
    with pytest.raises(ValueError, match=fault):
        Visits([1, 1], [0, 1], [1, 2], [0, 1], [0, 1], **columns)


@pytest.mark.parametrize(
    "shape", [{"visits": "informative", "split": True, "loss": True}, {"visits": "single", "late_entry": True}]
)
def test_the_truth_of_a_shape_is_that_of_an_experiment(shape):
    lives = Snaftm(confounding="strong", blip="II", competing=True, **shape)._lives(np.random.default_rng(0), 2000)
    assert lives.sample().truth["average_psi"] == pytest.approx(lives.by_experiment()["average_psi"], abs=1e-6)
