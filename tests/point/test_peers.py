"""The adapters for other libraries, and those libraries as references for `aipw` and `irm`."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import causalarena
from causalarena import Context, InputError, NotApplicable
from causalarena_estimators.point.peers import Bart, CausalForest, DoubleMl
from causalarena_estimators.point.weighting import Augmented
from causalarena_scenarios.point.observational import Observational
from causalarena_scenarios.point.published import Irm, NieWager
from tests.helpers.units import units

MODELS = {"outcome_model": LinearRegression(), "propensity_model": LogisticRegression()}


@pytest.mark.parametrize("scenario", [Irm(), Observational(n=303, outcome="binary"), Observational(cluster_size=5)])
def test_aipw_equals_doubleml_on_the_same_folds(scenario):
    data = scenario.simulate(Context()).data
    models = MODELS | ({"outcome_model": LogisticRegression()} if data.binary else {})
    ours, theirs = (kind(**models).estimate(data, Context()) for kind in (Augmented, DoubleMl))
    for one, other in zip(ours, theirs, strict=False):
        assert one.value == pytest.approx(other.value, abs=1e-8)
        # With clusters, ours adds a correction for their number.
        assert one.se == pytest.approx(other.se, abs=1e-8 if data.cluster is None else 0.002)


def test_irm_draws_as_doubleml_does():
    from doubleml.irm.datasets import make_irm_data

    def moments(x, y, a):
        columns = np.column_stack([x[:, :3], a, y, a * y, y * x[:, 0], a * x[:, 0]])
        return np.append(columns.mean(axis=0), np.cov(columns.T))

    np.random.seed(0)
    ours = Irm(n=200_000, d=5).simulate(Context()).data
    theirs = moments(*make_irm_data(n_obs=200_000, dim_x=5, theta=0.5, return_type="array"))
    assert moments(ours.covariates, ours.outcome, ours.treated) == pytest.approx(theirs, rel=0.03, abs=0.015)


@pytest.mark.parametrize("estimator", [CausalForest(trees=24, **MODELS), Bart(sweeps=60)], ids=lambda e: e.name)
def test_forests_find_the_effects_repeat_and_decline_clusters(estimator):
    sample = NieWager(setup="B", n=400, sigma=0.5).simulate(Context())
    *averages, cate = estimator.estimate(sample.data, Context())
    for estimate in averages:
        assert abs(estimate.value - sample.truth[estimate.estimand]) < 3 * estimate.se < 0.5
    assert 0.7 < np.corrcoef(cate.value, sample.truth["cate"])[0, 1] < 1
    assert estimator.estimate(sample.data, Context())[0] == averages[0]
    with pytest.raises(NotApplicable, match="clusters"):
        estimator.estimate(Observational(cluster_size=5).simulate(Context()).data, Context())


def test_bart_gives_a_difference_in_risk():
    sample = Observational(n=400, d=2, outcome="binary", effect=2).simulate(Context())
    assert Bart(sweeps=60).estimate(sample.data, Context())[0].value == pytest.approx(sample.truth["ate"], abs=0.13)


def test_without_the_extra_they_say_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setattr("causalarena.base.find_spec", lambda module: None)
    with pytest.raises(InputError, match=r"needs the library econml.*pip install 'causalarena\[peers\]'"):
        causalarena.estimate("point", units(), "causal-forest")
    with pytest.raises(InputError, match="needs the library stochtree"):
        causalarena.run(scenarios=["irm"], estimators=["bart"], replicates=1, out=tmp_path)
    assert causalarena.describe("doubleml").estimands == ("ate", "att")
