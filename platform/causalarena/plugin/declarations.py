"""Reading and checking what a plugin class declares."""

import inspect
from collections.abc import Mapping
from typing import TypeVar, get_args, get_origin

from causalarena.errors import InputError, unknown
from causalarena.plugin.contract import Estimator, Plugin, Scenario

DECLARATIONS = ("name", "estimands", "shared_across", "cpus", "gpus", "biased_on", "easy_case", "uses_covariates")


def problem_type(plugin: type[Plugin]) -> type | None:
    """The `Draws` of `Estimator[Draws]`."""
    for ancestor in plugin.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            if issubclass(get_origin(base) or object, Plugin) and not isinstance(get_args(base)[0], TypeVar):
                problem = get_origin(get_args(base)[0]) or get_args(base)[0]
                return problem if isinstance(problem, type) else None
    return None


def can_meet(scenario: type[Plugin], estimator: type[Plugin]) -> bool:
    """Whether the estimator takes the scenario's data, and they declare an estimand in common."""
    offered, accepted = problem_type(scenario), problem_type(estimator)
    return (
        offered is not None
        and accepted in offered.__mro__
        and not set(scenario.estimands).isdisjoint(estimator.estimands)
    )


def resource_fault(cpus: object, gpus: object) -> str | None:
    """What Ray would refuse in this request, if anything."""
    for name, amount in (("cpus", cpus), ("gpus", gpus)):
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < 10_000:
            return f"{name} must be a number from 0 up, not {amount!r}"
        if (amount > 1 and amount % 1) or (amount < 0.001 and (amount or name == "cpus")):
            return f"{name} must be a fraction from 0.001 to 1, or a whole number, not {amount!r}"
    return None


def check_declarations(plugin: type[Plugin]) -> None:
    if fault := declaration_fault(plugin):
        raise InputError(f"{plugin.__module__}.{plugin.__qualname__}: {fault}")


def declaration_fault(plugin: type[Plugin]) -> str | None:
    if not issubclass(plugin, Scenario | Estimator):
        return "derive it from Scenario or Estimator"
    for reserved in DECLARATIONS:
        if reserved in plugin.model_fields:
            return f"`{reserved}` is a class variable, not a parameter; remove its type annotation"
    if "label" in plugin.model_fields and issubclass(plugin, Estimator):
        return "sweeps use `label` to name a variant; give the parameter another name"
    if not isinstance(getattr(plugin, "name", None), str) or not plugin.name:
        return 'give it a name, as in name = "my-method"'
    estimands = getattr(plugin, "estimands", None)
    if not (isinstance(estimands, tuple | list) and estimands and all(isinstance(e, str) for e in estimands)):
        return 'declare its estimands as a tuple of names, as in estimands = ("att",)'
    if len(set(estimands)) < len(estimands):
        return "it declares an estimand twice"
    if problem_type(plugin) is None:
        return "name the class of its data, as in Estimator[BeforeAfter] or Scenario[BeforeAfter]"
    if inspect.isabstract(plugin):
        return f"define its method {' and '.join(sorted(plugin.__abstractmethods__))}"
    shared_across = getattr(plugin, "shared_across", ())
    if isinstance(shared_across, str):
        return f'shared_across is a tuple of parameter names, as in ("{shared_across}",)'
    for parameter in shared_across:
        if parameter not in plugin.model_fields:
            return f"shared_across: {unknown('parameter', parameter, plugin.model_fields)}"
    if not isinstance(getattr(plugin, "biased_on", {}), Mapping):
        return 'biased_on maps scenario names to reasons, as in {"my-scenario": "it ignores the confounder"}'
    if not isinstance(getattr(plugin, "easy_case", None), Mapping | None):
        return 'easy_case maps parameters to values, as in {"n": 200}, or is {} for the defaults'
    return resource_fault(plugin.cpus, plugin.gpus)
