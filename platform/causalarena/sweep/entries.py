"""Reading one entry of a sweep: its plugin, its options, and the values that its parameters take."""

import inspect
import math
import reprlib
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import chdir, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from io import StringIO
from itertools import product
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import numpy as np
from ruamel.yaml import YAML

from causalarena.base import Plugin
from causalarena.errors import InputError
from causalarena.plugins.discovery import KINDS, Registry, check_declarations, resource_fault
from causalarena.records import Variant
from causalarena.sweep.document import Document, Place, keys_of, validate
from causalarena.sweep.parameters import as_input, paths_in
from causalarena.sweep.ranges import STEPS, Range, is_range, is_whole

ESTIMATOR_OPTIONS = ("label", "cpus", "gpus", "only")
UNSET = object()
"""This stands for an empty field of a DataFrame, which leaves the parameter at its default."""


class Rejected(InputError):
    """A plugin does not take these values. `cause` says why, and `parameter` is the one that it named, if any."""

    cause = parameter = ""


class Point(NamedTuple):
    """One choice of an entry's values: a place in each of its `lists`, and a value from each of its `ranges`."""

    places: tuple[int, ...]
    drawn: tuple[float, ...]


@dataclass(frozen=True)
class Grid:
    document: Document
    place: Place
    plugin: type[Plugin]
    axes: dict[str, list[Any]]
    options: dict[str, Any]
    given: Plugin | None = None
    linked: list[list[str]] = field(default_factory=list)
    """Groups of parameters whose values go together, position by position."""
    ranges: dict[str, Range] = field(default_factory=dict)
    cells: int | None = None
    """How many cells the entry itself asks to have spread over its ranges."""
    chosen: list[Plugin] | None = None
    """The cells that stand for it, in place of every combination."""

    @property
    def groups(self) -> list[list[str]]:
        """The grid has every combination of a position in each of these groups."""
        group_of = {key: group for group in self.linked for key in group}
        return [group for key in self.axes if (group := group_of.get(key, [key]))[0] == key]

    @cached_property
    def lists(self) -> list[list[str]]:
        """The groups that have several values."""
        return [group for group in self.groups if len(self.axes[group[0]]) > 1]

    @property
    def counts(self) -> list[int]:
        return [len(self.axes[group[0]]) for group in self.lists]

    @property
    def folder(self) -> Path | None:
        """The folder of the sweep file that holds this entry."""
        return self.document.folder_of(str(self.place[0]))

    @property
    def size(self) -> int:
        return math.prod(self.counts) if self.chosen is None else len(self.chosen)

    @property
    def characters(self) -> int:
        """The length of its parameters as text, summed over all of its points."""
        return sum(len(str(values)) * self.size // len(values) for values in self.axes.values())

    def resources(self) -> tuple[float, float]:
        """Return the cores and GPUs that an estimator's tasks ask for."""
        cpus, gpus = self.options.get("cpus", self.plugin.cpus), self.options.get("gpus", self.plugin.gpus)
        for key, fault in (("cpus", resource_fault(cpus, 0)), ("gpus", resource_fault(1, gpus))):
            if fault:
                raise self.fault((key,), fault)
        return cpus, gpus

    def fault(self, place: Place, message: str) -> InputError:
        name = self.plugin.name
        return self.document.fault((*self.place, name, *place), f"{name}: {message}")

    def __iter__(self) -> Iterator[Plugin]:
        yield from self.chosen or (self.build(Point(places, ())) for places in product(*map(range, self.counts)))

    def point(self, shares: Sequence[float], steps: int = STEPS) -> Point:
        """Return the point at these shares, which run from 0 to 1 along its lists and then its ranges."""
        places = tuple(min(int(share * count), count - 1) for share, count in zip(shares, self.counts, strict=False))
        drawn = zip(self.ranges.values(), shares[len(places) :], strict=False)
        return Point(places, tuple(each.at(share, steps) for each, share in drawn))

    def values(self, point: Point) -> dict[str, Any]:
        """Return the parameters that the entry sets at a point."""
        listed = {key: self.axes[key][place] for key, place in self._places(point).items()}
        drawn = dict(zip(self.ranges, point.drawn, strict=True))
        return {key: value for key, value in listed.items() if value is not UNSET} | drawn

    def _places(self, point: Point) -> dict[str, int]:
        varied = {key: place for group, place in zip(self.lists, point.places, strict=True) for key in group}
        return dict.fromkeys(self.axes, 0) | varied

    def build(self, point: Point) -> Plugin:
        """Return the plugin at a point, or raise `Rejected`."""
        if self.given is not None:
            return self.given
        values = self.values(point)
        also = ESTIMATOR_OPTIONS if self.place[0] == "estimators" else ()
        build = partial(validate, self.plugin, values, "parameter", partial(self._fault_at, point), also)
        if folder := self.folder:
            with suppress(InputError):
                if not paths_in(plugin := build()):
                    return plugin
            # A validator may open or resolve a path, so it runs in the sweep's folder, unless that leads nowhere.
            with suppress(InputError, OSError), chdir(folder):
                if (paths := paths_in(plugin := build())) and all(p.exists() for p in paths if p.is_absolute()):
                    return plugin
        return build()

    def _fault_at(self, point: Point, place: Place, message: str) -> InputError:
        chosen, key = self._places(point), str(place[0]) if place else ""
        if key in chosen and key in keys_of(self.plugin):
            place = (key, chosen[key])
            if any(key in group for group in self.linked):
                message = f"in row {chosen[key] + 1} of its values, {message}"
        error = Rejected(*self.fault(place, message).args)
        error.cause, error.parameter = message, key
        return error


def read_grid(document: Document, kind: str, position: int, entry: Any, registry: Registry) -> Grid:
    """Read one entry of a sweep: a name, a class or an object, alone or as the one key of a mapping to settings."""
    if isinstance(entry, Grid):
        return entry
    place = (f"{kind}s", position)
    settings: Any = None
    if isinstance(entry, Mapping):
        if len(entry) != 1:
            keys = ", ".join(map(str, entry)) or "none"
            raise document.fault(
                place, f"an entry names one {kind}, but this has the keys {keys}; indent its parameters under its name"
            )
        ((entry, settings),) = entry.items()
    given = entry if isinstance(entry, Plugin) else None
    try:
        plugin = _plugin_class(kind, entry if given is None else type(given), registry)
    except InputError as error:
        raise document.fault(place, str(error)) from error.__cause__
    grid = Grid(document, place, plugin, {}, {}, given)
    if is_table(settings):
        settings = {tuple(settings.columns): settings}
    if not isinstance(settings, Mapping | None):
        raise grid.fault((), f"expected parameters as {{name: value}}, not {reprlib.repr(settings)}")
    for key, value in (settings or {}).items():
        if kind == "estimator" and key in ESTIMATOR_OPTIONS and key not in keys_of(plugin):
            grid.options[key] = value
        elif given is not None:
            raise grid.fault((key,), f"set {key} on the object, or name its class instead")
        elif kind == "scenario" and key == "cells" and key not in keys_of(plugin):
            if type(value) is not int or value < 1:
                raise grid.fault((key,), f"cells must be a whole number from 1 up, not {reprlib.repr(value)}")
            grid = replace(grid, cells=value)
        elif is_range(value, _annotation(plugin, key)):
            _add_range(grid, key, value)
        else:
            _add_axes(grid, key, value)
    return grid


def _annotation(plugin: type[Plugin], key: Any) -> Any:
    return dict(zip(keys_of(plugin), (each.annotation for each in plugin.model_fields.values()), strict=True)).get(key)


def _add_range(grid: Grid, key: str, value: Mapping[str, Any]) -> None:
    if grid.place[0] != "scenarios":
        raise grid.fault((key,), f"{key} is a range, which only a scenario's parameter can be; list its values")
    if key in grid.axes:
        raise grid.fault((key,), f"{key} is set twice")

    def fault(place: Place, message: str) -> InputError:
        return grid.fault((key, *place), f"in the range of {key}, {message}")

    grid.ranges[key] = validate(Range, {"whole": is_whole(_annotation(grid.plugin, key)), **value}, "key", fault)


def _add_axes(grid: Grid, key: Any, value: Any) -> None:
    if isinstance(key, tuple) or ("," in str(key) and key not in keys_of(grid.plugin)):
        names = [str(name).strip() for name in (key if isinstance(key, tuple) else key.rstrip(", ").split(","))]
        columns = list(map(list, zip(*_rows(grid, key, names, value), strict=True)))
        grid.linked.append(names)
    else:
        names, columns = [key], [_axis(grid.plugin, key, value)]
    for name, values in zip(names, columns, strict=True):
        if name in grid.axes or name in grid.ranges:
            raise grid.fault((key,), f"{name} is set twice")
        if not values:
            raise grid.fault((key,), f"{name} is an empty list")
        grid.axes[name] = values


def _rows(grid: Grid, key: Any, names: list[str], rows: Any) -> Sequence[Sequence[Any]]:
    """Return the rows of linked values, each with a value for every name."""
    if is_table(rows):
        if rows.empty or sorted(names) != sorted(columns := [str(name).strip() for name in rows.columns]):
            raise grid.fault(
                (key,), "the DataFrame needs at least one row, and a column for each parameter that it sets"
            )
        table = rows.astype(object).where(rows.notna(), UNSET)
        return table.iloc[:, list(map(columns.index, names))].to_numpy().tolist()
    rows = rows.tolist() if isinstance(rows, np.ndarray) else rows
    for position, row in enumerate(rows if isinstance(rows, list | tuple) and rows else [rows]):
        if not isinstance(row, list | tuple) or len(row) != len(names):
            wanted = f"a list of rows with {len(names)} values each, as in [[{', '.join(names)}], ...]"
            raise grid.fault((key, position), f'"{", ".join(names)}" takes {wanted}, but has {reprlib.repr(row)}')
    return rows


def entry_text(plugin: Plugin, variant: Variant) -> str:
    """Return the entry of a sweep file, on one line, that gives this plugin and nothing else."""
    kind, settings = type(plugin), {}
    for key, name in zip(keys_of(kind), kind.model_fields, strict=True):
        if name in plugin.model_fields_set:
            value = as_input(variant.parameters[name], {}, variant.number_keys)
            settings[key] = value if _axis(kind, key, value) == [value] else [value]
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.default_flow_style, yaml.width, yaml.representer.sort_base_mapping_type_on_output = True, sys.maxsize, False
    yaml.dump({variant.name: settings}, text)
    return text.getvalue().strip()[1:-1]


def is_table(value: Any) -> bool:
    """Whether it is a DataFrame. Workers import this module, and never need pandas."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def entries_of(table: Any) -> list[dict[Any, Any]]:
    """Return the entries for a DataFrame with a row for each cell, whose column `scenario` names the plugin."""
    if "scenario" not in table.columns or table["scenario"].isna().any():
        raise ValueError("a DataFrame must name each row's plugin in the column `scenario`; or write [{NAME: table}]")
    table = table.rename(columns=lambda name: str(name).removeprefix("scenario."))
    parts = {name: table[table["scenario"] == name].drop(columns="scenario") for name in table["scenario"].unique()}
    parts = {name: rows.dropna(axis=1, how="all") for name, rows in parts.items()}
    return [{name: None if rows.empty else rows} for name, rows in parts.items()]


def _plugin_class(kind: str, entry: Any, registry: Registry) -> type[Plugin]:
    if isinstance(entry, str):
        return registry.find(kind, entry)
    if not (inspect.isclass(entry) and issubclass(entry, KINDS[kind])):
        found = "an empty entry" if entry is None else repr(entry)[:200]
        raise InputError(f"expected the name of one {kind}, not {found}")
    check_declarations(entry)
    return entry


def _axis(plugin: type[Plugin], key: str, value: Any) -> list[Any]:
    """Return the values that a parameter takes. A list is a grid if it is nested deeper than the parameter's type."""
    if isinstance(value, range) or hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    field = plugin.model_fields.get(key)
    return list(value) if _depth(value) > _type_depth(field.annotation if field else None) else [value]


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list | tuple) else 0


def _type_depth(annotation: Any) -> int:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return _type_depth(arguments[0])
    inner = max(map(_type_depth, arguments), default=0)
    if origin in (Union, UnionType):
        return inner
    is_list = inspect.isclass(origin) and issubclass(origin, Sequence | Set) and not issubclass(origin, str | bytes)
    return 1 + inner if is_list else 0
