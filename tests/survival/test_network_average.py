import numpy as np
import pytest

from causalarena import Context
from causalarena_estimators.numerics import CannotEstimate
from causalarena_estimators.survival.networks.average import LevelEquation, corrected_average
from causalarena_estimators.survival.networks.estimators import GeBasis, GeMimic, GeScore
from causalarena_estimators.survival.networks.panel import Panel, residual_fields
from causalarena_scenarios.survival.cohort import Cohort
from causalarena_scenarios.survival.snaftm import Snaftm
from tests.helpers.cohorts import rebuilt


def average_from(data, psi, level=0.95):
    panel = Panel(data)
    equation = LevelEquation(panel, residual_fields(Context(), data), psi, panel.inputs())
    return corrected_average(equation, psi.mean(), level)


def test_the_interval_has_its_level_even_from_a_wrong_start():
    scenario = Snaftm(confounding="strong", dropout=True, n=1000)
    datasets = [scenario.simulate(Context(seed)).data for seed in range(60)]
    averages = [average_from(data, np.full(len(data), 0.3), level=0.8) for data in datasets]
    assert np.mean([one.value for one in averages]) == pytest.approx(-0.5, abs=0.04)
    assert np.mean([one.lower < -0.5 < one.upper for one in averages]) == pytest.approx(0.82, abs=0.13)


def test_the_average_is_that_over_rows_even_if_the_network_misses_a_modifier():
    sample = Snaftm(blip="II", n=30_000).simulate(Context())
    average = average_from(sample.data, np.zeros(len(sample.data)))
    assert average.value == pytest.approx(sample.truth["average_psi"], abs=0.06)  # a constant blip is off by 0.16


def test_copies_of_people_in_one_cluster_do_not_narrow_the_interval():
    data = Snaftm(confounding="strong", n=1000).simulate(Context()).data
    twice = rebuilt(
        data,
        np.tile(np.arange(len(data)), 2),
        person=np.append(data.person, data.person + data.person.max() + 1),
        cluster=np.tile(data.person, 2),
    )
    once, again = (average_from(table, np.zeros(len(table))) for table in (data, twice))
    assert again.upper - again.lower == pytest.approx(once.upper - once.lower, rel=0.05)


def test_an_equation_without_a_solution_is_refused():
    class Flat:
        def z(self, shift):
            return 0.5

    with pytest.raises(CannotEstimate, match="too few events"):
        corrected_average(Flat(), 0, 0.95)


@pytest.mark.parametrize("kind", [GeScore, GeMimic, GeBasis])
def test_with_few_events_and_no_effect_the_interval_holds_zero(kind):
    data = Cohort(psi=0).simulate(Context()).data
    psi, average = kind(starts=1, epochs=100).estimate(data, Context())
    assert average.lower < 0 < average.upper
    assert average.upper - average.lower == pytest.approx(0.7, abs=0.35)
    assert psi.value.mean() == pytest.approx(average.value)
