"""Every built-in passes every check. benchmarks/reliability/checks.py adds the networks at full size."""

import pytest

from causalarena import check
from causalarena.plugins.discovery import Registry, takes_data
from causalarena_scenarios.survival.snaftm import Snaftm

SMALL = {"cohort": {"n": 500}, "waveform": {"n": 200, "n_train": 100, "samples": 32, "epochs": 1}}


def built_ins(kind):
    """Those that need a user's file, or another library, are checked in their own family's tests."""
    plugins, faults = Registry().sound(kind)
    assert not faults
    plugins = [
        p for p in plugins if not (p.optional_libraries or any(f.is_required() for f in p.model_fields.values()))
    ]
    return [plugin for plugin in plugins if plugin.__module__.startswith((f"causalarena_{kind}s.", "causalarena."))]


def assert_passed(results, may_skip=()):
    unexpected = (results.status == "failed") | ((results.status == "skipped") & ~results.check.isin(may_skip))
    assert not results[unexpected].to_numpy().tolist()


def test_scenarios_pass_and_their_oracles_cover_every_truth():
    results = check(*(s(**SMALL.get(s.name, s.easy_case or {})) for s in built_ins("scenario")))
    assert_passed(results)
    assert not results.message.str.contains("the oracle gives no").any()


@pytest.mark.parametrize("problem", built_ins("problem"), ids=lambda problem: problem.name)
def test_each_problem_and_its_estimators_pass(problem):
    results = check(problem, *(e for e in built_ins("estimator") if takes_data(e, problem) and not e.gpus))
    assert results.plugin.nunique() > 2
    tried = results[results.check == "returns-estimates"].set_index("plugin").message
    assert {name for name, said in tried.items() if "on switching" in said} == {"rpsftm"} & set(tried.index)
    declared = results.message.str.startswith("biased on ") & (results.check == "calibrated")
    assert_passed(results[~declared], may_skip=["honours-level", "batched-equals-single"])


def test_every_scenario_and_estimator_belongs_to_one_problem():
    for plugin in (*built_ins("scenario"), *built_ins("estimator")):
        (problem,) = [problem for problem in built_ins("problem") if takes_data(problem, plugin)]
        assert set(plugin.estimands) <= set(problem.estimand_records)


def test_every_assumption_is_violated_somewhere_under_the_same_name():
    hard = {"confounded": {"rho_x1": 0.5, "rho_x2": 0.5, "as_published": True}, "snaftm": {"confounding": "strong"}}
    hard["covariate-shift"] = {"rho_x1": 0.5}
    scenarios = [s(**given) for s in built_ins("scenario") for given in ({}, hard.get(s.name, {}))]
    violated = {name for scenario in scenarios for name in scenario.violates()}
    assert violated == {name for estimator in built_ins("estimator") for name in estimator.assumes}
    assert not any(estimator.biased_on for estimator in built_ins("estimator"))


def test_networks_pass_at_a_size_that_needs_no_compiling():
    networks = [estimator for estimator in built_ins("estimator") if estimator.gpus]
    results = check(*networks, plugins=[Snaftm(n=100)], settings={"starts": 2, "epochs": 3}, skip=["calibrated"])
    assert_passed(results, may_skip=["honours-level", "calibrated"])
