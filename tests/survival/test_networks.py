import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import expit

import causalarena
from causalarena import Context
from causalarena.problems import PlannedEndMissing
from causalarena_estimators.numerics import CannotEstimate
from causalarena_estimators.survival.networks import exposure
from causalarena_estimators.survival.networks.estimators import GeBasis, GeMimic, GeScore
from causalarena_estimators.survival.networks.losses import published_loss
from causalarena_estimators.survival.networks.panel import FIELDS, Fields, Panel, mimic_contrast
from causalarena_estimators.survival.networks.training import Trainer, Weights, initial_weights
from causalarena_scenarios.survival.snaftm import Snaftm
from tests.helpers.cohorts import cohort, rebuilt
from tests.helpers.plain_networks import Network, loss_of, optimiser, people_of

BRIEF = {"starts": 3, "epochs": 5}
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    torch.set_num_threads(1)


class Twins:
    """One problem in our form, with 2 replicates of 2 starts, and the last of those four networks in torch.nn."""

    def __init__(self, data, cell, mimic, hidden=1, dtype=torch.float64):
        panel = Panel(data)
        table = panel.wide([*panel.fields(), *panel.inputs()])
        row = Fields(*table[:, :FIELDS].swapaxes(0, 1))
        probability = expit(table[:, FIELDS] - 1) * row.at_risk
        self.plain = {"probability": torch.tensor(probability.T, dtype=dtype)}
        if mimic:
            draws = np.random.default_rng(1).random((10, *probability.shape), np.float32) < probability
            self.plain = {"mimics": torch.tensor(draws.swapaxes(1, 2), dtype=dtype)}
            row.contrast[:] = mimic_contrast(np.random.default_rng(1), row.at_risk, row.contrast, probability, 10)
        else:
            row.contrast[:] -= probability
        self.batch = (torch.tensor(np.array([table, table]), dtype=dtype), torch.tensor(10.0), torch.tensor(mimic))

        rngs = [np.random.default_rng(seed) for seed in (2, 3)]
        self.weights = Weights(*(w.to(dtype) for w in initial_weights(rngs, 2, cell, 3, hidden, "cpu")))
        self.network = Network(cell, 3, hidden).to(dtype)
        for theirs, ours in zip(self.network.trained(), self.weights, strict=True):
            theirs.data = ours[1, 1].reshape(theirs.shape).clone()
        self.people = people_of(data, dtype)

    def plain_loss(self):
        return loss_of(self.network, *self.people, **self.plain)


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors]).tolist()


@pytest.mark.parametrize("mimic", [False, True])
@pytest.mark.parametrize("cell", ["rnn", "lstm"])
@pytest.mark.parametrize(("nine_visits", "hidden"), [(False, 1), (True, 1), (False, 3)])
def test_loss_and_gradients_equal_those_of_torch_nn(nine_visits, hidden, cell, mimic):
    data = cohort(0, n=400) if nine_visits else Snaftm(blip="III", n=400).simulate(Context()).data
    twins = Twins(data, cell, mimic, hidden)
    ours = published_loss(Weights(*(w.requires_grad_() for w in twins.weights)), *twins.batch)
    theirs = twins.plain_loss()
    assert ours[1, 1].item() == pytest.approx(theirs.item(), rel=1e-5)
    gradients = [gradient[1, 1] for gradient in torch.autograd.grad(ours.sum(), twins.weights)]
    assert flat(gradients) == pytest.approx(flat(torch.autograd.grad(theirs, twins.network.trained())), abs=2e-4)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_compiler)])
def test_steps_equal_those_of_torch_nadam(compiled):
    twins = Twins(Snaftm(blip="II", n=400).simulate(Context()).data, "rnn", mimic=False, dtype=torch.float32)
    trainer, nadam = Trainer(published_loss, twins.weights, 20, compiled=compiled), optimiser(twins.network)
    for _ in range(20):
        trainer.step(*twins.batch)
        nadam.zero_grad()
        twins.plain_loss().backward()
        nadam.step()
    assert flat(weight[1, 1] for weight in trainer.weights) == pytest.approx(flat(twins.network.trained()), abs=2e-5)


def test_the_exposure_network_learns_the_true_probabilities():
    data = Snaftm(confounding="strong", n=2000).simulate(Context()).data
    (fitted,) = exposure.exposures([data], [Context()])
    truth = expit(-1.25 + 0.5 * data.covariates["L"] + 2 * data.previous_treatment)
    assert np.abs(fitted.probability[Panel(data).cells] - truth).mean() == pytest.approx(0.025, abs=0.015)
    assert (len(fitted.training), len(fitted.validation)) == (1400, 400)


def test_stacked_exposure_networks_stop_each_at_its_own_time():
    datasets = [Snaftm(n=200).simulate(Context(seed)).data for seed in range(3)]
    for seed, together in enumerate(exposure.fit_exposures(Context(), datasets, [0, 1, 2])):
        (alone,) = exposure.fit_exposures(Context(), [datasets[seed]], [seed])
        assert together.probability == pytest.approx(alone.probability, abs=1e-4)


@pytest.mark.parametrize("design", [{"visits": (0, 2, 4)}, {"visits": None, "own_end": True}])
def test_the_loss_is_least_at_the_truth_with_dropout_and_own_times(design):
    data = cohort(1, n=60_000, dropout=True, **design)
    odds = -1.25 + data.covariates["marker"] / 2 + 2 * data.previous_treatment
    odds += 0.3 * (5 - data.planned_end) * design.get("own_end", False)
    panel, fields = Panel(data), Fields(*Panel(data).fields())
    table = torch.tensor(panel.wide([*fields._replace(contrast=data.treatment - expit(odds)), odds])[None])
    psi = np.linspace(-1, 0, 21)
    weights = Weights(
        *(torch.zeros_like(w) for w in initial_weights([np.random.default_rng()], 21, "rnn", 1, 1, "cpu"))
    )
    weights.output_bias[0, :, 0] = torch.logit(torch.tensor(np.exp(psi) / 4))
    assert psi[published_loss(weights, table, torch.tensor(0.0), torch.tensor(False)).argmin()] == pytest.approx(
        -0.5, abs=0.051
    )


@pytest.mark.parametrize(
    ("kind", "settings"), [(GeScore, {"as_published": True}), (GeMimic, {"dependence": "distance"}), (GeBasis, {})]
)
def test_any_design_fits_and_a_stack_equals_its_members(kind, settings):
    designs = [{}, {"visits": (0,)}, {"visits": None, "own_end": True, "absorbing": True, "dropout": True}, {}]
    datasets = [cohort(seed, n=101, **design) for seed, design in enumerate(designs)]
    estimator = kind(cell="lstm", hidden=2, inputs=["marker"], **BRIEF | settings)
    together = estimator.estimate_many(datasets, [Context(replicate=i) for i in range(4)])
    for i, (psi, average) in enumerate(together):
        assert np.array_equal(psi.value, estimator.estimate(datasets[i], Context(replicate=i))[0].value)
        assert (psi.value.shape, average.value) == ((len(datasets[i]),), pytest.approx(psi.value.mean()))
        assert np.isfinite(psi.value).all()


@needs_compiler
def test_compiled_fits_reach_the_expected_error_and_do_not_depend_on_their_stack(tmp_path):
    def run(out, replicates):
        estimators = [GeScore(as_published=True), GeMimic(as_published=True)]
        sweep = {"scenarios": [{"snaftm": {"blip": "II"}}], "estimators": estimators}
        return causalarena.run(sweep, replicates=replicates, out=tmp_path / out, workers=0, gpus="off", tracking=False)

    run("grown", 1)
    grown, whole = (run(out, 11).export().drop(columns="seconds") for out in ("grown", "whole"))
    assert grown.equals(whole)
    assert set(whole["diagnostic.compiled"].dropna()) == {1}
    errors = whole[whole.estimand == "psi"].groupby("estimator").mae.mean()
    assert errors.to_dict() == pytest.approx({"ge-score": 0.144, "ge-mimic": 0.159}, abs=0.035)


def test_without_a_compiler_the_same_code_runs_eagerly(study):
    study.sweep("[ge-mimic]", "[snaftm: {n: 1500}]", replicates=1, plugins="[]")
    command = [
        sys.executable,
        "-m",
        "causalarena",
        "run",
        "study.yaml",
        "--workers",
        "0",
        "--no-tracking",
        "--out",
        "out",
    ]
    subprocess.run(command, cwd=study.folder, env=os.environ | {"CXX": "/no/compiler"}, check=True, capture_output=True)
    (psi,) = causalarena.export(study.out).query("estimand == 'psi'").to_dict("records")
    assert (psi["diagnostic.compiled"], psi["estimate"]) == (0, pytest.approx(-0.5, abs=0.25))


@pytest.mark.usefixtures("no_repeats")
def test_one_exposure_network_serves_every_variant(tmp_path, monkeypatch):
    trained = []
    monkeypatch.setattr(exposure, "_table", lambda panel, table=exposure._table: trained.append(1) or table(panel))
    variants = [{name: BRIEF | {"as_published": True, "cell": ["rnn", "lstm"]}} for name in ("ge-score", "ge-mimic")]
    results = causalarena.run(
        scenarios=[{"snaftm": {"n": 100}}], estimators=variants, replicates=3, out=tmp_path, workers=0, tracking=False
    )
    assert (results.fits, results.failed, len(trained)) == (12, 0, 3)


def test_covariates_in_any_unit_give_one_answer_and_faults_are_named():
    data = cohort(0, n=200, visits=(0, 2, 4))
    marker = data.covariates["marker"]
    first, second = (Panel(rebuilt(data, covariates={"x": x})).inputs()[0] for x in (60 + 15 * marker, marker / 1000))
    assert first == pytest.approx(second)
    assert first.std() == pytest.approx(1)
    with pytest.raises(CannotEstimate, match="the input 'L' is none of"):
        GeScore(inputs=["L"]).estimate(data, Context())
    with pytest.raises(PlannedEndMissing, match="needs planned_end"):
        GeScore().estimate(rebuilt(data, planned_end=None), Context())
