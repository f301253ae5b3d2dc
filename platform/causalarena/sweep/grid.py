"""Expanding a sweep's entries into cells and methods, each with its label, its random stream and its key."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from causalarena.base import Estimator, Plugin, Scenario
from causalarena.errors import InputError, describe, unknown
from causalarena.plugins.answers import Vectors, vectors_of
from causalarena.plugins.fingerprint import Fingerprint, fingerprint
from causalarena.plugins.hashing import digest
from causalarena.plugins.shipping import Input
from causalarena.records import Variant
from causalarena.sweep.entries import Grid
from causalarena.sweep.learners import in_brief, is_fitted, is_learner
from causalarena.sweep.parameters import parameters_of, parts_of, paths_in, plain, values_in

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cell:
    scenario: Scenario
    key: str
    stream: int
    code: str = ""

    @cached_property
    def vectors(self) -> Vectors:
        return vectors_of(self.scenario)


@dataclass(frozen=True, slots=True)
class Method:
    estimator: Estimator
    key: str
    stream: int
    cpus: float
    gpus: float
    code: str = ""


class Expansion:
    def __init__(self, seed: int, level: float, inputs: Mapping[Path, Input]) -> None:
        """`inputs` has the files whose place is known already, by the paths that parameters give."""
        self._seed, self._level = seed, level
        self._known: dict[tuple[int, ...], tuple[tuple, Fingerprint]] = {}
        self.inputs = dict(inputs)

    @property
    def fingerprints(self) -> list[Fingerprint]:
        return [found for _, found in self._known.values()]

    def cells(self, grids: list[Grid]) -> list[tuple[Variant, Cell]]:
        cells: dict[str, tuple[Variant, Cell]] = {}  # Two grids may have cells in common.
        for grid in grids:
            for scenario in grid:
                variant, cell = self.cell(grid, scenario)
                cells.setdefault(variant.key, (variant, cell))
        return list(cells.values())

    def cell(self, grid: Grid, scenario: Plugin) -> tuple[Variant, Cell]:
        assert isinstance(scenario, Scenario)
        variant, stream = self._describe(grid, scenario, "scenario")
        if grid.options:  # A stored cell keeps its label.
            variant = replace(variant, **grid.options)
        cell = Cell(_own(scenario), variant.key, stream, variant.code)
        if parts := {f"{name}[{e}]": name for name, elements in cell.vectors.items() for e in elements}:
            variant = replace(variant, estimands=[*parts, *variant.estimands], vectors=parts)
        return variant, cell

    def methods(self, grids: list[Grid], wanted: dict[str, list[Variant]]) -> list[tuple[Variant, Method]]:
        """Return the methods, sorted by name and label. `wanted` has the cells of each estimator's scenarios."""
        methods: dict[str, tuple[Variant, Method]] = {}
        labels = set()
        for grid in grids:
            cells = wanted[grid.plugin.name]
            only = _conditions(grid, cells)
            for variant, method in self._methods(grid):
                variant = replace(variant, only=only)
                if not set(variant.estimands) <= set(only.get("estimand", variant.estimands)):
                    # Such a fit lacks the other estimands' rows, so it cannot stand for a whole one.
                    estimands = [name for name in variant.estimands if name in only["estimand"]]
                    variant = replace(variant, estimands=estimands, key=hash_of(variant.key, estimands)[:16])
                    method = replace(method, key=variant.key)
                if not any(map(variant.estimands_on, cells)):
                    if only:
                        raise grid.fault(("only",), f"only leaves {variant.label} no cell and estimand to run on")
                    raise grid.fault((), f"no scenario has a truth for {variant.label}'s {variant.estimands}")
                if variant.key in methods:
                    earlier = methods[variant.key][0].label
                    raise grid.fault((), f"{variant.label} repeats {earlier}, with the same parameters")
                if variant.label in labels:
                    raise grid.fault(("label",), f"another estimator has the label {variant.label!r}")
                labels.add(variant.label)
                methods[variant.key] = (variant, method)
        return sorted(methods.values(), key=lambda entry: (entry[0].name, entry[0].label))

    def _methods(self, grid: Grid) -> Iterator[tuple[Variant, Method]]:
        cpus, gpus = grid.resources()
        label = grid.options.get("label")
        if "label" in grid.options and not (isinstance(label, str) and label.strip() and label.isprintable()):
            raise grid.fault(("label",), f"label must be one line of text, not {label!r}")
        fields = grid.plugin.model_fields
        varied = [name for name, field in fields.items() if len(grid.axes.get(field.alias or name, ())) > 1]
        for estimator in grid:
            assert isinstance(estimator, Estimator)
            variant, stream = self._describe(grid, estimator, "estimator")
            if label is not None:
                variant = replace(variant, label=label_of(label, variant.parameters, varied))
            yield variant, Method(_own(estimator), variant.key, stream, cpus, gpus, variant.code)

    def _describe(self, grid: Grid, plugin: Plugin, kind: str) -> tuple[Variant, int]:
        try:
            parameters, stream = parameters_of(plugin), stream_of(self._seed, plugin, kind)
        except ValueError as error:
            raise grid.fault((), f"a parameter must be something that JSON can hold ({error})") from None
        try:
            estimands = list(plugin.reports() if isinstance(plugin, Estimator) else plugin.estimands)
        except Exception as error:
            raise grid.fault((), f"its method reports raised {describe(error)}") from error
        parts, held = tuple(parts_of(plugin)), list(values_in(plugin))
        if any(is_learner(type(value)) and is_fitted(value) for value in held):
            raise grid.fault((), "a learner counts by its parameters alone, so pass it unfitted: clone(learner)")
        if (identities := tuple(map(id, parts))) not in self._known:
            try:
                self._known[identities] = parts, fingerprint(*parts)
            except InputError as error:
                raise grid.document.fault(grid.place, str(error)) from None
        try:
            code = self._known[identities][1].code
            if any(isinstance(value, Path) for value in held):
                self._find_inputs(grid, plugin)
                code = with_inputs(code, plugin, self.inputs)
        except InputError as error:
            raise grid.fault((), str(error)) from None
        label = label_of(plugin.name, parameters, plugin.model_fields_set)
        key = hash_of(stream, self._level, parameters, code)[:16]
        mappings = (value for value in held if isinstance(value, dict))
        numbers = {str(name): name for mapping in mappings for name in mapping if isinstance(name, int | float)}
        return Variant(plugin.name, parameters, label, estimands, code, key, f"{stream:x}", number_keys=numbers), stream

    def _find_inputs(self, grid: Grid, plugin: Plugin) -> None:
        """A path that a sweep file gives starts at that file's folder, unless nothing is there."""
        folder = grid.folder
        for given in paths_in([getattr(plugin, name) for name in plugin.model_fields_set]) if folder else ():
            if folder and given not in self.inputs and os.path.exists(path := folder / given):  # noqa: PTH110
                if given.exists() and not given.samefile(path):
                    logger.warning("%s is read from the sweep's folder, %s, not from the current one.", given, folder)
                self.inputs[given] = Input.read(given, path)


def _own(plugin: Any) -> Any:
    """A plugin may fit its learner in place, which must leave the user's object as it was."""
    return deepcopy(plugin) if any(map(is_learner, parts_of(plugin))) else plugin


def _conditions(grid: Grid, cells: list[Variant]) -> dict[str, list[Any]]:
    """Read an estimator's `only`, as the values that it allows in each column. Each must be that of some cell."""
    only = grid.options.get("only", {})
    conditions: dict[str, list[Any]] = {}
    if not isinstance(only, Mapping):
        raise grid.fault(
            ("only",), f"only takes columns and values, as in {{scenario: NAME, n: [50, 100]}}, not {only!r}"
        )
    for name, asked in only.items():
        column = name if name in ("scenario", "estimand") else f"scenario.{str(name).removeprefix('scenario.')}"
        found = (
            [c.vectors.get(e, e) for c in cells for e in c.estimands]
            if name == "estimand"
            else [c.column(column) for c in cells]
        )
        present = {in_brief(value): value for value in found if value is not ...}
        if not present:
            known = {"scenario", "estimand", *(key for cell in cells for key in cell.parameters)}
            raise grid.fault(("only", name), f"only: {unknown('column', name, known)}")
        asked = plain(list(asked) if isinstance(asked, range) or getattr(asked, "shape", None) else asked)
        conditions[column] = []
        for value in asked if isinstance(asked, list) and asked not in present.values() else [asked]:
            if not (same := [own for text, own in present.items() if value == own or in_brief(value) == text]):
                choices = ", ".join(list(present)[:20])
                raise grid.fault(("only", name), f"only: none of its cells has {name}={value}; choose from {choices}")
            conditions[column] += same
    return conditions


def with_inputs(code: str, plugin: Plugin, inputs: dict[Path, Input]) -> str:
    """Extend the hash of a plugin's code by the files that its parameters name. `inputs` keeps those already read."""
    hashes = []
    for path in sorted(paths_in(plugin)):
        if path not in inputs:
            inputs[path] = Input.read(path)
        hashes.append(inputs[path].hashes)
    return digest(code, hashes).hex()[:16] if any(hashes) else code


def hash_of(*values: Any) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def stream_of(seed: int, plugin: Plugin, kind: str) -> int:
    """Return the number that seeds a plugin. Defaults are left out, so that a new parameter moves no seed."""
    return int(hash_of(seed, kind, plugin.name, parameters_of(plugin, exclude_defaults=True)), 16)


def label_of(name: str, parameters: dict[str, Any], shown: Iterable[str]) -> str:
    settings = [f"{key}={in_brief(value)}" for key, value in parameters.items() if key in shown]
    return f"{name}({', '.join(settings)})" if settings else name
