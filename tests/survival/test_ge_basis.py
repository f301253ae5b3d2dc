import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy.special import expit

from causalarena import Context
from causalarena_estimators.survival.networks.estimators import GeBasis, GeScore
from causalarena_estimators.survival.networks.losses import distance_loss, distance_statistic, jackknife_loss
from causalarena_estimators.survival.networks.panel import FIELDS, Fields, Panel, case_cohort, with_instruments
from causalarena_estimators.survival.networks.training import Weights, initial_weights
from causalarena_scenarios.survival.cohort import Cohort
from causalarena_scenarios.survival.snaftm import Snaftm
from tests.helpers.cohorts import cohort, rebuilt
from tests.helpers.plain_networks import Network, people_of


@pytest.mark.parametrize("varying", [False, True])
def test_the_loss_is_what_the_instruments_add_to_a_regression_less_own_terms(varying):
    data = Snaftm(blip="III", confounding="strong", n=400).simulate(Context()).data
    panel = Panel(data)
    table = panel.wide([*panel.fields(), *panel.inputs()]).astype(float)
    probability = expit(table[:, FIELDS] - 1)
    weights = Weights(*(w.double() for w in initial_weights([np.random.default_rng(0)], 1, "rnn", 3, 1, "cpu")))
    table[:, Fields._fields.index("contrast")] -= probability
    everyone = torch.tensor(with_instruments(table, [0, 1], varying=varying)[None])
    ours = jackknife_loss(weights, everyone, torch.tensor(30.0))

    network, (people, _) = Network("rnn", 3, 1).double(), people_of(data, torch.float64)
    for theirs, weight in zip(network.trained(), weights, strict=True):
        theirs.data = weight.reshape(theirs.shape)
    rate = 4 * network(people.inputs).detach().numpy()
    inputs, at_risk, treated, lived = (field.numpy() for field in people)
    speed, expected = 1 + treated * (rate - 1), 0
    for k, here in enumerate(at_risk.T):
        y = np.maximum(2 * speed[here, k:].sum(1).min() - (lived * speed)[here, k:].sum(1), 0)
        marker, gender, previous = inputs[here, k].T
        basis = np.column_stack([np.ones(len(y)), marker, gender, marker * gender, previous][: 4 + bool(k)])
        terms = basis if varying else basis[:, :1]
        both = np.hstack([basis, terms * (treated[here, k] - probability[k, here])[:, None]])
        small, large = sm.OLS(y, basis).fit(), sm.OLS(y, both).fit()
        own = (large.get_influence().hat_matrix_diag - small.get_influence().hat_matrix_diag) @ y**2
        expected += (small.ssr - large.ssr - own) / y.var() + 30 * np.log(rate[here, k]).var()
    assert ours.item() == pytest.approx(expected, rel=1e-4)


def test_the_sorted_distance_statistic_equals_the_sum_over_pairs():
    rng = np.random.default_rng(0)
    y, instruments = rng.normal(size=50).clip(0), np.linalg.qr(np.c_[np.ones(50), rng.normal(size=(50, 2))])[0].T[1:]
    distances, centre = np.abs(y[:, None] - y), np.eye(50) - 1 / 50
    pairs = -(centre @ distances @ centre) * (instruments.T @ instruments)
    arguments = (torch.tensor(np.array([[x]])) for x in (y, 50.0, (instruments**2).sum(0), instruments))
    assert distance_statistic(*arguments).item() == pytest.approx((pairs.sum() - pairs.trace()) / distances.mean())
    with pytest.raises(ValueError, match="the published loss is linear"):
        GeScore(as_published=True, dependence="distance")


@pytest.mark.parametrize("loss", [jackknife_loss, distance_loss])
def test_a_sample_of_those_without_an_event_gives_the_loss_of_everyone(loss):
    panel = Panel(Cohort(n=2000).simulate(Context()).data)
    table = panel.wide([*panel.fields(), *panel.inputs(["sbp"])])
    everyone = with_instruments(table, [0], varying=True)
    sample = case_cohort(np.random.default_rng(0), everyone)
    weights = initial_weights([np.random.default_rng(0)], 1, "rnn", 1, 1, "cpu")
    whole, part = (loss(weights, torch.tensor(one[None]), torch.tensor(0.0)) for one in (everyone, sample))
    assert (sample.shape[-1], part.item()) == (512, pytest.approx(whole.item(), rel=1e-4))


def test_it_finds_differences_between_people_at_one_visit():
    sample = Snaftm(blip="II", confounding="strong", n=2000).simulate(Context())
    first = sample.data.is_first
    psi = GeBasis(starts=2, epochs=200).estimate(sample.data, Context())[0].value
    assert np.polyfit(sample.truth["psi"][first], psi[first], 1)[0] == pytest.approx(0.9, abs=0.4)


def test_the_unit_of_time_does_not_redraw_a_network():
    data = cohort(0, n=200, visits=(0, 2, 4))
    days = rebuilt(data, start=365 * data.start, stop=365 * data.stop, planned_end=365 * data.planned_end)
    first, second = (GeBasis(starts=2, epochs=10).estimate(table, Context())[0].value for table in (data, days))
    assert first == pytest.approx(second, abs=1e-4)
