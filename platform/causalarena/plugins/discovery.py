"""Finding plugins among entry points, in files or as classes from Python, and checking what they declare."""

import inspect
import math
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_args, get_origin

from causalarena.base import Estimator, Measure, Plugin, Scenario
from causalarena.errors import InputError, describe, unknown
from causalarena.plugins.modules import ENGINE, is_own, locate
from causalarena.problems.base import Problem

KINDS: dict[str, type[Plugin]] = {"problem": Problem, "scenario": Scenario, "estimator": Estimator, "measure": Measure}
GROUPS = {kind: f"causalarena.{kind}s" for kind in KINDS}
COMMON_OPTIONS = (
    *("problem", "table", "estimators", "columns", "covariates", "categorical", "settings", "plugins", "by", "level"),
    *("seed", "bootstrap", "workers", "gpus", "progress", "effects", "report", "format", "estimator", "column", "set"),
    "treated",
)
"""The names that `estimate` uses for every problem, in Python or on the command line."""


class Registry:
    """Entry points load on demand, so a broken package troubles only the sweeps that name it."""

    def __init__(self) -> None:
        self._offers: dict[str, dict[str, list[EntryPoint | type[Plugin]]]] = {}
        for kind, group in GROUPS.items():
            self._offers[kind] = defaultdict(list)
            for point in entry_points(group=group):
                self._offers[kind][point.name].append(point)

    def add(self, plugin: type[Plugin]) -> None:
        kind = kind_of(plugin)
        if kind is None or not isinstance(getattr(plugin, "name", None), str):
            check_declarations(plugin)
        else:
            self._offers[kind][plugin.name].append(plugin)

    def add_module(self, module: ModuleType) -> None:
        for plugin in plugins_in(module):
            self.add(plugin)

    def names(self, kind: str) -> list[str]:
        return sorted(self._offers[kind])

    def sound(self, kind: str) -> tuple[list[type[Plugin]], list[InputError]]:
        """Return the plugins that load, and what is wrong with the others."""
        plugins, faults = [], []
        for name in self.names(kind):
            try:
                plugins.append(self.find(kind, name))
            except InputError as error:
                faults.append(error)
        return plugins, faults

    def measures(self) -> list[Any]:
        """Return an object of each measure."""
        return [self.find("measure", name)() for name in self.names("measure")]

    def named(self, name: str) -> list[type[Plugin]]:
        """Return the scenario and the estimator of this name or, if there is neither, the problem."""
        if kinds := [kind for kind in KINDS if name in self._offers[kind]]:
            return [self.find(kind, name) for kind in kinds if kind != "problem" or len(kinds) == 1]
        raise InputError(unknown("plugin", name, [known for kind in KINDS for known in self._offers[kind]]))

    def find(self, kind: str, name: str) -> type[Plugin]:
        if name not in self._offers[kind]:
            raise InputError(unknown(kind, name, self._offers[kind]))
        offers = {_load(kind, offer): offer for offer in reversed(self._offers[kind][name])}
        if len(offers) > 1 and len(set(map(problem_type, offers))) == len(offers):
            # A built-in gives way to a plugin for other data, so that a release's new names break no one's sweep.
            offers = {plugin: offer for plugin, offer in offers.items() if not _is_built_in(offer)}
        plugin, *rivals = reversed(offers)
        if rivals:
            places = " and ".join(f"{p.__module__}.{p.__qualname__}" for p in (plugin, *rivals))
            raise InputError(f"two {kind}s are named {name!r}: {places}; rename one")
        check_declarations(plugin)
        return plugin


def plugins_in(module: ModuleType) -> list[type[Plugin]]:
    """Return the module's plugins. A class that sets no name of its own is taken for a base class."""
    classes = dict.fromkeys(value for value in vars(module).values() if inspect.isclass(value))
    return [value for value in classes if issubclass(value, Plugin) and "name" in (*vars(value), *value.model_fields)]


def _is_built_in(offer: EntryPoint | type[Plugin]) -> bool:
    return isinstance(offer, EntryPoint) and offer.dist is not None and offer.dist.name == ENGINE


def _load(kind: str, offer: EntryPoint | type[Plugin]) -> type[Plugin]:
    if not isinstance(offer, EntryPoint):
        return offer
    try:
        plugin = offer.load()
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the {kind} {offer.name!r} from {offer.value}: {describe(error)}") from error
    if not (inspect.isclass(plugin) and issubclass(plugin, KINDS[kind])) or getattr(plugin, "name", None) != offer.name:
        raise InputError(f"the entry point {offer.value} is no {kind} named {offer.name!r}")
    return plugin


def kind_of(plugin: type[Plugin]) -> str | None:
    return next((kind for kind, base in KINDS.items() if issubclass(plugin, base)), None)


def problem_type(plugin: type[Plugin]) -> type | None:
    """Return the class of the plugin's data: the `Draws` of `Estimator[Draws]`."""
    for ancestor in plugin.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            if issubclass(get_origin(base) or object, Plugin) and not isinstance(get_args(base)[0], TypeVar):
                problem = get_origin(get_args(base)[0]) or get_args(base)[0]
                return problem if isinstance(problem, type) else None
    return None


def takes_data(estimator: type[Plugin], other: type[Plugin]) -> bool:
    """Whether the estimator takes the data of a scenario or a problem."""
    return problem_type(estimator) in getattr(problem_type(other), "__mro__", ())


def can_meet(scenario: type[Plugin], estimator: type[Plugin]) -> bool:
    """Whether the estimator takes the scenario's data, and they declare an estimand in common."""
    return takes_data(estimator, scenario) and not set(scenario.estimands).isdisjoint(estimator.estimands)


def assumes(estimator: type[Estimator], assumption: str) -> bool:
    """Names of assumptions are compared in any letter case."""
    return assumption.casefold() in map(str.casefold, estimator.assumes)


def expected_bias(estimator: type[Estimator], scenario: Scenario) -> str:
    """Say why the estimator is biased on the scenario by design, or return "" if it should be calibrated."""
    broken = [f"it assumes {name}, but {why}" for name, why in scenario.violates().items() if assumes(estimator, name)]
    return estimator.biased_on.get(scenario.name, "; ".join(broken))


def resource_fault(cpus: object, gpus: object) -> str | None:
    """Say what Ray would refuse in this request, if anything."""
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
    """Say what is wrong with the class's declarations, if anything."""
    if (kind := kind_of(plugin)) is None:
        return "derive it from Scenario, Estimator, Measure or Problem"
    for field in plugin.model_fields:
        if field in KINDS[kind].__class_vars__:
            return f"`{field}` is a class variable, not a parameter; remove its type annotation"
        if kind == "problem" and field in COMMON_OPTIONS:
            return f"`{field}` is an option of every problem; give this one another name"
    if "label" in plugin.model_fields and issubclass(plugin, Estimator):
        return "sweeps use `label` to name a variant; give the parameter another name"
    if not isinstance(getattr(plugin, "name", None), str) or not plugin.name:
        return 'give it a name, as in name = "my-method"'
    if inspect.isabstract(plugin):
        return f"define its method {' and '.join(sorted(plugin.__abstractmethods__))}"
    if issubclass(plugin, Measure):
        return _measure_fault(plugin)
    for record in plugin.estimand_records.values():
        if not (isinstance(record.null, int | float) and math.isfinite(record.null)):
            return f"the null of {record.name} must be a finite number, not {record.null!r}"
        if isinstance(record.elements, str) or len(set(map(str, record.elements))) < len(record.elements):
            return f"the elements of {record.name} must be a list of different names"
    estimands = getattr(plugin, "estimands", None)
    if not (isinstance(estimands, tuple | list) and estimands and all(isinstance(e, str) for e in estimands)):
        return 'declare its estimands as a tuple of names, as in estimands = ("att",)'
    if len(set(estimands)) < len(estimands):
        return "it declares an estimand twice"
    if problem_type(plugin) is None:
        return "name the class of its data, as in Estimator[BeforeAfter] or Scenario[BeforeAfter]"
    if kind == "problem" and not getattr(plugin, "roles", None):
        return 'name the columns that its table needs, as in roles = ("treatment", "outcome")'
    for name in KINDS[kind].__class_vars__ & {"shared_across", "assumes", "roles", "optional_roles", "covariate_roles"}:
        if isinstance(value := getattr(plugin, name), str):
            return f'{name} is a tuple of names, as in ("{value}",)'
    for parameter in getattr(plugin, "shared_across", ()):
        if parameter not in plugin.model_fields:
            return f"shared_across: {unknown('parameter', parameter, plugin.model_fields)}"
    if kind == "scenario" and not callable(getattr(plugin, "violates", None)):
        return "violates is a method, which returns {assumption: the reason}"
    if not isinstance(getattr(plugin, "biased_on", {}), Mapping):
        return 'biased_on maps scenario names to reasons, as in {"my-scenario": "it ignores the confounder"}'
    if not isinstance(getattr(plugin, "easy_case", None), Mapping | None):
        return 'easy_case maps parameters to values, as in {"n": 200}, or is {} for the defaults'
    return resource_fault(plugin.cpus, plugin.gpus)


def _measure_fault(measure: type[Measure]) -> str | None:
    if not measure.name.isidentifier():
        return 'its name heads a column, so write it with letters, digits and underscores, as in "median_error"'
    if measure.best not in ("low", "high", "zero"):
        return f'best must be "low", "high" or "zero", not {measure.best!r}'
    return (
        "give each of its parameters a default" if any(f.is_required() for f in measure.model_fields.values()) else None
    )


@contextmanager
def importing_from(files: Sequence[Path]) -> Iterator[None]:
    """Put the files' folders on `sys.path`, and afterwards forget what was imported from them.

    A later run in the same process therefore sees edits, and may use the same stems in other folders.
    """
    folders = [str(folder) for folder in dict.fromkeys(file.parent for file in files)]
    known, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path[:0] = folders
    invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        added = [name for name in sys.modules.copy() if name not in known]
        for name in [name for name in added if _found_in(name.partition(".")[0], folders)]:
            del sys.modules[name]
        for folder in folders:
            if folder in sys.path:
                sys.path.remove(folder)


def import_file(file: Path, others: Sequence[Path]) -> ModuleType:
    """Import one of a sweep's plugin files by its stem, inside `importing_from`."""
    if not file.is_file() or file.suffix != ".py" or "." in file.stem:
        raise InputError(f"{file} is not a Python file" if file.exists() else f"there is no file {file}")
    if twin := next((other for other in others if other.stem == file.stem and other != file), None):
        raise InputError(f"{file} and {twin} would both be imported as {file.stem!r}; rename one")
    spec = getattr(sys.modules.get(file.stem), "__spec__", None) or locate(file.stem)
    if file.stem in sys.stdlib_module_names or spec is None or Path(str(spec.origin)).resolve() != file:
        raise InputError(f"{file} has the name of another module, {file.stem!r}; rename the file")
    # Bytecode is matched to its source by size and whole seconds, which a quick edit can leave unchanged.
    sys.dont_write_bytecode = True
    try:
        module = import_module(file.stem)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise InputError(f"cannot import {place}: {describe(error)}") from error
    for other in others:
        for helper in file.parent.glob("*.py") if other.parent != file.parent else ():
            if helper.stem in sys.modules and (twin := other.with_name(helper.name)).exists():
                raise InputError(f"{helper} and {twin} would both be imported as {helper.stem!r}; rename one")
    return module


def _found_in(top: str, folders: Sequence[str]) -> bool:
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if spec is None or not is_own(spec) or not str(spec.origin or ".py").endswith(".py"):
        return False
    places = spec.submodule_search_locations or [spec.origin]
    return any(str(Path(place).parent) in folders for place in places)
