"""Finding plugins by name: among entry points, in modules, or as classes handed over from Python."""

import inspect
from collections import defaultdict
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from causalarena.errors import InputError, describe, unknown
from causalarena.plugin.contract import Estimator, Plugin, Scenario
from causalarena.plugin.declarations import check_declarations

KINDS: dict[str, type[Plugin]] = {"scenario": Scenario, "estimator": Estimator}
GROUPS = {kind: f"causalarena.{kind}s" for kind in KINDS}


class Registry:
    """Entry points load on demand, so a broken package troubles only the sweeps that name it."""

    def __init__(self) -> None:
        self._offers: dict[str, dict[str, list[EntryPoint | type[Plugin]]]] = {}
        for kind, group in GROUPS.items():
            self._offers[kind] = defaultdict(list)
            for point in entry_points(group=group):
                self._offers[kind][point.name].append(point)

    def add(self, plugin: type[Plugin]) -> None:
        kind = next((kind for kind, base in KINDS.items() if issubclass(plugin, base)), None)
        if kind is None or not isinstance(getattr(plugin, "name", None), str):
            check_declarations(plugin)
        else:
            self._offers[kind][plugin.name].append(plugin)

    def add_module(self, module: ModuleType) -> None:
        """Add the module's plugins. A class that sets no name of its own is taken for a base class."""
        for value in vars(module).values():
            if inspect.isclass(value) and issubclass(value, Plugin) and _sets_name(value):
                self.add(value)

    def names(self, kind: str) -> list[str]:
        return sorted(self._offers[kind])

    def find(self, kind: str, name: str) -> type[Plugin]:
        if name not in self._offers[kind]:
            raise InputError(unknown(kind, name, self._offers[kind]))
        plugin, *rivals = dict.fromkeys(_load(kind, offer) for offer in self._offers[kind][name])
        if rivals:
            places = " and ".join(f"{p.__module__}.{p.__qualname__}" for p in (plugin, *rivals))
            raise InputError(f"two {kind}s are named {name!r}: {places}; rename one")
        check_declarations(plugin)
        return plugin


def _sets_name(plugin: type[Plugin]) -> bool:
    return "name" in vars(plugin) or "name" in plugin.model_fields


def _load(kind: str, offer: EntryPoint | type[Plugin]) -> type[Plugin]:
    if not isinstance(offer, EntryPoint):
        return offer
    try:
        plugin = offer.load()
    except Exception as error:
        raise InputError(f"cannot load the {kind} {offer.name!r} from {offer.value}: {describe(error)}") from error
    if not (inspect.isclass(plugin) and issubclass(plugin, KINDS[kind])) or getattr(plugin, "name", None) != offer.name:
        raise InputError(f"the entry point {offer.value} is no {kind} named {offer.name!r}")
    return plugin
