from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from causalarena import Context, estimate_visits
from causalarena.problems import PlannedEndMissing
from causalarena_estimators.numerics import CannotEstimate
from causalarena_estimators.survival.nuisance import Nuisances
from causalarena_estimators.survival.sieve import averaging
from causalarena_estimators.survival.sieve.averaging import PseudoLikelihood, model_average
from causalarena_estimators.survival.sieve.dictionary import Dictionary
from causalarena_estimators.survival.sieve.estimator import Sieve
from causalarena_scenarios.survival.lives import Lives
from causalarena_scenarios.survival.snaftm import Snaftm
from tests.helpers.cohorts import cohort, rebuilt


def fit(data, **parameters):
    each, average = Sieve(**parameters).estimate(data, Context())
    return each.value, average.value, average.se


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 5))
def test_the_sweep_gives_the_average_of_every_model_fitted_alone(seed, terms):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(300, terms)) + rng.normal(size=(300, 1))
    information, observed = design.T @ design, rng.normal(0, 0.15, terms)
    needs = np.zeros((terms, terms), bool)
    needs[3:4, 1:3] = True
    subsets = [np.array([1, *s], bool) for s in product((0, 1), repeat=terms - 1)]
    subsets = [s for s in subsets if not (needs[s] & ~s).any()]
    alike, noise = np.bincount([s.sum() for s in subsets]), np.linalg.inv(information)
    weights, means = [], []
    for subset, (size, chance) in product(subsets, zip(averaging.PRIOR_SDS, averaging.PRIOR_SD_CHANCES, strict=True)):
        prior = np.diag(subset * np.append(10, np.full(terms - 1, size)) ** 2)
        chance *= 0.3 if subset.sum() == 1 else 0.7 / (terms - 1) / alike[subset.sum()]
        weights.append(chance * multivariate_normal(cov=prior + noise).pdf(observed))
        means.append(prior @ np.linalg.solve(prior + noise, observed))
    mean = model_average(PseudoLikelihood(information, information @ observed), needs)
    assert mean == pytest.approx(np.average(means, axis=0, weights=weights), abs=1e-8)


def test_among_200_terms_the_few_that_matter_are_found_with_their_parents():
    truth, needs = np.zeros(200), np.zeros((200, 200), bool)
    truth[[0, 77, 199]], needs[199, [5, 6]] = (0.5, 0.3, -0.3), True
    observed = truth + np.random.default_rng(0).normal(0, 0.03, 200)
    mean = model_average(PseudoLikelihood(np.eye(200) / 0.03**2, observed / 0.03**2), needs)
    assert mean == pytest.approx(truth, abs=0.06)
    assert mean[[5, 6]].all()


def test_the_dictionary_follows_the_columns_and_grows_linearly():
    data, rng = cohort(0, n=200), np.random.default_rng(0)
    for count, terms in ((0, 3), (4, 3 + 16 + 6), (50, 3 + 200)):
        covariates = {f"x{i}": rng.normal(size=len(data)) for i in range(count)}
        assert len(Dictionary(rebuilt(data, covariates=covariates)).blips(list(covariates)).terms) == terms
    assert [len(Dictionary(data).blips(names).terms) for names in (["marker", "sex"], ["sex"], [])] == [11, 4, 3]


def test_the_model_of_treatment_learns_a_shape_that_a_logistic_line_misses():
    data = Snaftm(exposure="nonlogistic", n=10_000).simulate(Context()).data
    marker, previous = data.covariates["L"], data.previous_treatment
    truth = 0.1 + 0.8 / (1 + np.exp(1 - 0.5 * np.abs(marker) - np.sin(2 * marker) - 0.5 * previous))
    line = sm.Logit(data.treatment, np.column_stack([marker, previous, marker**0])).fit(disp=False).predict()
    assert np.abs(Nuisances(data).treatment()[0].mean - truth).mean() < 0.2 * np.abs(line - truth).mean()


@pytest.mark.parametrize(
    "shape",
    [
        {"visits": "informative"},
        {"visits": "single", "loss": True},
        {"loss": True, "competing": True, "late_entry": True},
        {"split": True, "visits": "informative", "loss": True},
    ],
    ids=str,
)
def test_a_large_messy_cohort_gives_the_truth(shape):
    _, average, se = fit(Snaftm(confounding="strong", n=20_000, **shape).simulate(Context(1)).data)
    assert abs(average + 0.5) < 2.5 * se < 0.15


def test_the_se_is_the_spread_where_the_hazard_has_another_shape_in_the_frail():
    scenario = Snaftm(confounding="strong", blip="null", visits="single", n=1000)
    averages, ses = np.transpose([fit(scenario.simulate(Context(4, i)).data)[1:] for i in range(200)])
    assert ses.mean() == pytest.approx(averages.std(), rel=0.14)


@pytest.mark.parametrize("effect", ["beneficial", "harmful"])
def test_a_varying_blip_is_found_where_treatment_starts_between_visits(effect):
    sample = Snaftm(blip="II", effect=effect, confounding="strong", split=True, n=20_000).simulate(Context(2))
    each, average, se = fit(sample.data)
    assert np.abs(each - sample.truth["psi"]).mean() < 0.05
    assert abs(average - sample.truth["average_psi"]) < 2.5 * se < 0.1


def test_events_that_are_dated_to_the_next_visit_give_nearly_the_same_answer():
    data = cohort(0, n=10_000, visits=np.arange(0, 6, 0.75))
    assert fit(rebuilt(data, stop=data.start + 0.75))[1] == pytest.approx(fit(data)[1], abs=0.03)


def test_the_31_deaths_of_haartdat_give_an_interval_that_holds_the_answer_of_msm(reference_file):
    columns = {"id": "patient", "start": "tstart", "stop": "fuptime", "treatment": "haartind"}
    options = {"columns": columns, "covariates": "sex,age,cd4.sqrt", "follow_up": 3700}
    table = estimate_visits(reference_file("data/haartdat.csv"), "gest-sieve,msm", **options).table
    sieve, msm = table.query("estimand == 'average_psi'").itertuples()
    assert sieve.lower < msm.estimate < sieve.upper
    assert msm.se < sieve.se < 4 * msm.se


def test_a_blip_that_bends_more_than_a_square_is_followed():
    sample = Snaftm(blip="sine", confounding="strong", n=20_000).simulate(Context())
    each, average, se = fit(sample.data)
    assert np.abs(each - sample.truth["psi"]).mean() < 0.11
    assert abs(average - sample.truth["average_psi"]) < 2.5 * se


@pytest.mark.parametrize(
    ("cell", "error"),
    [({"blip": "I"}, 0.048), ({"blip": "II"}, 0.075), ({"blip": "III"}, 0.105), ({"blip": "IV"}, 0.096)],
)
def test_errors_on_the_papers_blips(cell, error):
    samples = [Snaftm(**cell).simulate(Context(7, i)) for i in range(30)]
    assert np.mean([np.abs(fit(s.data)[0] - s.truth["psi"]).mean() for s in samples]) == pytest.approx(error, abs=0.016)


@pytest.mark.parametrize("horizon", ["end", "visit"])
def test_the_interval_covers_under_strong_confounding_and_dropout(horizon):
    scenario = Snaftm(blip="II", confounding="strong", exposure="nonlogistic", dropout=True)
    samples = [scenario.simulate(Context(3, i)) for i in range(80)]
    z = np.array(
        [(found[1] - s.truth["average_psi"]) / found[2] for s in samples for found in [fit(s.data, horizon=horizon)]]
    )
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.35)


def test_following_decisions_to_the_end_pays_over_nine_visits():
    datasets = [cohort(seed) for seed in range(20)]
    end, visit = (np.mean([np.abs(fit(d, horizon=h)[0] + 0.5).mean() for d in datasets]) for h in ("end", "visit"))
    assert end == pytest.approx(0.04, abs=0.015)
    assert end < 0.7 * visit


@pytest.mark.parametrize(
    "design",
    [
        {"psi": 0.5, "visits": (0,), "own_end": True},
        {"psi": 0.5, "visits": None, "own_end": True, "absorbing": True, "dropout": True},
        {"psi": 0, "slope": -0.3, "visits": None},
        {"psi": 2, "visits": (0, 1, 3, 4)},
    ],
)
def test_other_designs(design):
    data = cohort(0, n=10_000, **design)
    truth = design["psi"] + design.get("slope", 0) * data.covariates["marker"]
    each, average, se = fit(data)
    assert np.abs(each - truth).mean() < 0.06
    assert abs(average - truth.mean()) < 3 * se < 0.15


@settings(max_examples=8)
@given(st.integers(0, 99), st.floats(1e-3, 1e4), st.sampled_from([{}, {"visits": None, "own_end": True}]))
def test_units_origins_row_order_and_constant_columns_change_nothing(seed, unit, design):
    data = cohort(seed, n=500, dropout=True, **design)
    order = np.random.default_rng(seed).permutation(len(data))
    times = {name: unit * (getattr(data, name) + 7)[order] for name in ("start", "stop", "planned_end")}
    marker, sex = (values[order] for values in data.covariates.values())
    other = rebuilt(data, order, **times, covariates={"x": 1e4 - marker / 100, "male": 1 - sex, "same": 0 * sex + 0.1})
    assert np.hstack(fit(other)) == pytest.approx(np.hstack(fit(data)), abs=1e-4)


def test_rare_categories_and_copied_columns_leave_an_honest_interval():
    data = cohort(0, n=1500, visits=(0, 2, 4))
    group = np.random.default_rng(0).geometric(0.2, 1500)[data.person.astype(int)]
    extra = {f"group {g}": group == g for g in np.unique(group)} | {"copy": data.covariates["marker"]}
    (_, average, se), (each, wider, wider_se) = fit(data), fit(rebuilt(data, covariates=data.covariates | extra))
    assert (average, wider) == pytest.approx((-0.5, -0.5), abs=2 * se)
    assert wider_se == pytest.approx(se, rel=0.25)
    assert np.abs(each + 0.5).mean() < 0.12


def test_what_cannot_be_estimated_is_named():
    data = cohort(0, n=400, visits=(0, 2, 4))
    spared = ~(data.event & data.treatment)
    for message, table in {
        "no overlap": rebuilt(data, covariates={"copy": data.treatment}),
        "treatment is the same": rebuilt(data, treatment=0 * data.start),
        "exactly on a visit": rebuilt(data, stop=data.start + 2),
        "nobody has the event while treated": rebuilt(data, event=data.event & spared),
    }.items():
        with pytest.raises(CannotEstimate, match=message):
            fit(table)
    with pytest.raises(CannotEstimate, match=r"'L' is none of the covariates \['marker', 'sex'\]"):
        fit(data, modifiers=["L"])
    with pytest.raises(PlannedEndMissing):
        fit(rebuilt(data, planned_end=None))


def test_a_small_group_that_gains_far_more_than_the_rest_gets_its_own_horizon():
    rng, n, found = np.random.default_rng(0), 40_000, []
    for _ in range(6):
        group, switches = rng.random(n) < 0.04, rng.random((4, n)) < [[0.5], [0.1], [0.1], [0.1]]
        psi, nobody = np.tile(-1.0 * group, (4, 1)), np.zeros((4, n), bool)
        lives = Lives(
            np.arange(5.0), 4 * rng.weibull(2, n), switches.cumsum(axis=0) % 2, psi, nobody, {"x": group}, None
        )
        data = lives.sample().data
        found.append(fit(data)[0][data.covariates["x"] == 1].mean())
    assert np.mean(found) == pytest.approx(-1, abs=0.12)
