"""Find out which causal estimator to trust, by simulation against a known truth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from causalarena.authoring.description import describe, list_plugins, sweep_schema
    from causalarena.authoring.replay import replay
    from causalarena.authoring.scaffold import new
    from causalarena.base import Context, Estimand, Estimate, Estimator, Measure, NotApplicable, Ratio, Sample, Scenario
    from causalarena.checks.runner import check
    from causalarena.errors import InfrastructureError, InputError
    from causalarena.execution.jobs import attach, stop, submit
    from causalarena.execution.run import dry_run, run
    from causalarena.execution.search.command import search
    from causalarena.own_data.analysis import estimate, read_data
    from causalarena.own_data.estimates import Estimates
    from causalarena.plugins.external import ExternalEstimator, ExternalScenario
    from causalarena.problems.base import Problem
    from causalarena.problems.before_after.reading import estimate_before_after
    from causalarena.problems.visits.reading import estimate_visits
    from causalarena.results.reading import export, leaderboard, load, report, ui
    from causalarena.results.results import Results

__all__ = [
    "Context", "Estimand", "Estimate", "Estimates", "Estimator", "ExternalEstimator", "ExternalScenario",
    "InfrastructureError", "InputError", "Measure", "NotApplicable", "Problem", "Ratio", "Results", "Sample",
    "Scenario", "attach", "check", "describe", "dry_run", "estimate", "estimate_before_after", "estimate_visits",
    "export", "leaderboard", "list_plugins", "load", "new", "read_data", "replay", "report", "run", "search", "stop",
    "submit", "sweep_schema", "ui",
]  # fmt: skip
_HOMES = {
    "errors": ("InfrastructureError", "InputError"),
    "base": ("Context", "Estimand", "Estimate", "Estimator", "Measure", "NotApplicable", "Ratio", "Sample", "Scenario"),
    "plugins.external": ("ExternalEstimator", "ExternalScenario"),
    "problems.base": ("Problem",),
    "execution.run": ("dry_run", "run"),
    "execution.search.command": ("search",),
    "execution.jobs": ("attach", "stop", "submit"),
    "results.results": ("Results",),
    "results.reading": ("export", "leaderboard", "load", "report", "ui"),
    "own_data.analysis": ("estimate", "read_data"),
    "own_data.estimates": ("Estimates",),
    "problems.before_after.reading": ("estimate_before_after",),
    "problems.visits.reading": ("estimate_visits",),
    "checks.runner": ("check",),
    "authoring.description": ("describe", "list_plugins", "sweep_schema"),
    "authoring.scaffold": ("new",),
    "authoring.replay": ("replay",),
}


def __getattr__(name: str) -> Any:
    # A name is imported on first use, so that `--help` needs no NumPy and a worker no pandas.
    for home, names in _HOMES.items():
        if name in names:
            if home != "errors":
                import_module("causalarena.errors").refuse_windows()
            return getattr(import_module(f"causalarena.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
