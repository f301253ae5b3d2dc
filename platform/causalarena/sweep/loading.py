"""Turning a sweep's keys and values into plugins that are ready to run, or refusing them."""

import inspect
import math
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, field_validator, model_validator

from causalarena.base import Measure, Plugin
from causalarena.errors import InputError, unknown
from causalarena.plugins.discovery import Registry, can_meet, import_file, importing_from, problem_type
from causalarena.plugins.fingerprint import Fingerprint, fingerprint
from causalarena.plugins.shipping import Input, Shipment, shipment_of
from causalarena.records import Design, Variant
from causalarena.scoring.measures import MEASURES
from causalarena.sweep.descriptions import with_descriptions
from causalarena.sweep.document import Document, read_document, validate
from causalarena.sweep.entries import Grid, entries_of, is_table, read_grid
from causalarena.sweep.grid import Cell, Expansion, Method
from causalarena.sweep.spread import examples, spread

USUAL_MINIMUM = 100
LEAST_GROWTH, MOST_GROWTH = 1.05, 4
MAX_CELLS = 100_000
MAX_METHODS = 10_000
MAX_PAIRS = 1_000_000
MAX_FITS = 100_000_000
MAX_TEXT = 100_000_000


class Precision(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    min: Annotated[int, Field(ge=2, strict=True)] | None = None
    max: Annotated[int, Field(ge=2, strict=True)]
    mcse: Annotated[dict[str, Annotated[float, Field(ge=1e-12, strict=True)]], Field(min_length=1)]

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self

    def first_stop(self, level: float) -> int:
        """Return the number of replicates after which every cell's SEs are first checked.

        The SE of a share is smallest after a lucky streak, and stopping there would flatter coverage. So the first
        check is late enough for any estimator within two SEs of the level to stop at it, whatever its luck.
        """
        least = self.min or USUAL_MINIMUM
        for wanted in (
            wanted for name, wanted in self.mcse.items() if name in MEASURES and MEASURES[name].best == "level"
        ):
            share = max(0.5, max(level, 1 - level) - 2 * wanted)
            least = max(least, math.ceil(share * (1 - share) / wanted**2))
        return min(least, self.max)

    def shortfall(self, measure: str, value: np.ndarray, mcse: np.ndarray, n: np.ndarray) -> np.ndarray:
        """Return the SE over the wanted one. A share other than a coverage is taken at its Wilson limit, with z = 2."""
        if measure in MEASURES and MEASURES[measure].share_of and MEASURES[measure].best != "level":
            rare = np.minimum(value, 1 - value)
            limit = np.minimum(0.5, (rare * n + 2 + 2 * np.sqrt(n * rare * (1 - rare) + 1)) / (n + 4))
            mcse = np.sqrt(limit * (1 - limit) / n)
        return mcse / self.mcse[measure]

    def next_stop(self, replicates: int, shortfall: float) -> int:
        """Return how many replicates to run to, given the largest ratio of an SE to the wanted one, or NaN for none."""
        if not shortfall > 1:
            return replicates
        return min(self.max, math.ceil(replicates * min(max(shortfall**2, LEAST_GROWTH), MOST_GROWTH)))


class Settings(BaseModel):
    name: Annotated[str, Field(min_length=1, max_length=100, coerce_numbers_to_str=True)]
    seed: Annotated[int, Field(ge=0)] = 0
    replicates: Annotated[
        Annotated[int, Field(ge=1), Tag("int")] | Annotated[Precision, Tag("Precision")],
        Discriminator(lambda value: "Precision" if isinstance(value, Mapping) else "int"),
    ]
    level: Annotated[float, Field(ge=0.000001, le=0.999999)] = 0.95
    timeout: Annotated[float, Field(ge=0.001, le=1e7)] | None = None
    cells: Annotated[int, Field(ge=1, le=MAX_CELLS)] | None = None
    plugins: list[Any] = []
    scenarios: Annotated[list[Any], Field(min_length=1)]
    estimators: Annotated[list[Any], Field(min_length=1)]
    published: str | Path | None = None

    @field_validator("scenarios", mode="before")
    @classmethod
    def _reads_a_table(cls, scenarios: Any) -> Any:
        return entries_of(scenarios) if is_table(scenarios) else scenarios

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if set(name) & set("/\\") or not name.strip(". ") or not name.isprintable():
            raise ValueError("it names the results folder, so it cannot be a path")
        return name


@dataclass(frozen=True)
class Sweep:
    """A design with the plugins that run it. `cells` and `methods` are in the design's order."""

    design: Design
    cells: list[Cell]
    methods: list[Method]
    timeout: float | None
    fingerprints: list[Fingerprint]
    inputs: list[Input]
    precision: Precision | None = None
    measures: Sequence[Measure] = ()
    copies: Mapping[str, bytes | Path] = field(default_factory=dict)
    """The contents, or else the originals, of the files that the results folder is to keep."""
    once: Mapping[str, bytes] = field(default_factory=dict)
    """The stored results of `context.once`."""
    from_folder: bool = False
    """Whether the plugins are the copies that a results folder kept."""

    @cached_property
    def shipment(self) -> Shipment:
        return shipment_of(self.fingerprints)

    def with_variants(self, changed: Mapping[str, Variant]) -> "Sweep":
        """Return the sweep with other descriptions, and perhaps other keys, in place of those with the given keys."""

        def swapped(variants: list[Variant], plugins: list) -> tuple[list[Variant], list]:
            variants = [changed.get(variant.key, variant) for variant in variants]
            return variants, [
                p if p.key == v.key else replace(p, key=v.key) for v, p in zip(variants, plugins, strict=True)
            ]

        cell_variants, cells = swapped(self.design.cells, self.cells)
        method_variants, methods = swapped(self.design.methods, self.methods)
        design = replace(self.design, cells=cell_variants, methods=method_variants)
        return replace(self, design=design, cells=cells, methods=methods)


@contextmanager
def load_sweep(source: str | Path | Mapping[str, Any] | None, overrides: Mapping[str, Any]) -> Iterator[Sweep]:
    """Load a sweep. Its plugin files can be imported for as long as the context lasts."""
    with load_document(read_document(source, overrides), {}) as sweep:
        yield sweep


@contextmanager
def load_document(document: Document, inputs: Mapping[Path, Input]) -> Iterator[Sweep]:
    settings = validate(Settings, document.content, "key", document.fault)
    with load_plugins(settings.plugins, document) as registry:
        scenarios = _with_cells(document, _scenarios(document, settings, registry), settings.cells)
        yield _build(document, settings, registry, scenarios, Expansion(settings.seed, settings.level, inputs))


@contextmanager
def load_for_search(
    source: str | Path | Mapping[str, Any] | None, overrides: Mapping[str, Any]
) -> Iterator[tuple[Sweep, list[Grid], Expansion]]:
    """Load a sweep with only a few cells of each scenario's entry. The entries and the expansion can make others."""
    document = read_document(source, overrides)
    settings = validate(Settings, document.content, "key", document.fault).model_copy(update={"published": None})
    with load_plugins(settings.plugins, document) as registry:
        scenarios, expansion = _scenarios(document, settings, registry), Expansion(settings.seed, settings.level, {})
        yield _build(document, settings, registry, list(map(examples, scenarios)), expansion), scenarios, expansion


@contextmanager
def load_plugins(plugins: Sequence[Any], document: Document | None = None) -> Iterator[Registry]:
    """Yield a registry of the installed plugins and of those in the given files and classes.

    `document` is the sweep that lists them, if there is one.
    """
    document = document or Document({})
    paths = _files(document, plugins)
    files = list(paths.values())
    registry = Registry()
    with importing_from(files):
        for position, plugin in enumerate(plugins):
            try:
                if position in paths:
                    registry.add_module(import_file(paths[position], files))
                elif inspect.isclass(plugin) and issubclass(plugin, Plugin):
                    registry.add(plugin)
                else:
                    raise InputError(f"plugins holds Python files or plugin classes, not {reprlib.repr(plugin)}")
            except InputError as error:
                raise document.fault(("plugins", position), str(error)) from error.__cause__
        yield registry


def _files(document: Document, plugins: Sequence[Any]) -> dict[int, Path]:
    return {i: document.resolve("plugins", p) for i, p in enumerate(plugins) if isinstance(p, str | Path)}


def _scenarios(document: Document, settings: Settings, registry: Registry) -> list[Grid]:
    return [read_grid(document, "scenario", i, entry, registry) for i, entry in enumerate(settings.scenarios)]


def _with_cells(document: Document, scenarios: list[Grid], cells: int | None) -> list[Grid]:
    """Spread cells over the entries that have ranges. An entry's own number comes before the sweep's."""
    counts = [(grid.cells or cells or 0) if grid.ranges else 0 for grid in scenarios]
    for grid, count in zip(scenarios, counts, strict=True):
        if grid.ranges and not count:
            key = next(iter(grid.ranges))
            raise grid.fault((key,), f"{key} is a range, so add `cells: N` to the sweep, or use the command search")
        if grid.cells and not count:
            raise grid.fault(("cells",), "`cells` needs a range to spread them over, such as {from: 0, to: 1}")
    if cells and not any(counts):
        raise document.fault(("cells",), "`cells` needs a range to spread them over, such as {from: 0, to: 1}")
    if sum(counts) > MAX_CELLS:
        raise document.fault(("scenarios",), f"the sweep has {sum(counts):,} cells, past the limit of {MAX_CELLS:,}")
    return [spread(grid, count) if count else grid for grid, count in zip(scenarios, counts, strict=True)]


def _build(
    document: Document, settings: Settings, registry: Registry, scenarios: list[Grid], expansion: Expansion
) -> Sweep:
    estimators = [read_grid(document, "estimator", i, e, registry) for i, e in enumerate(settings.estimators)]
    partners = _pair_up(document, scenarios, estimators)
    asked = settings.replicates
    precision, most = (asked, asked.max) if isinstance(asked, Precision) else (None, asked)
    measures = own_measures(registry)
    targets = precision_targets(measures)
    for name in precision.mcse if precision else ():
        if name not in targets:
            raise document.fault(("replicates", "mcse", name), unknown("measure", name, targets))
    _check_size(document, scenarios, estimators, partners, most)
    cells = expansion.cells(scenarios)
    wanted = {
        name: [cell for cell, _ in cells if name in partners[cell.name]]
        for name in {grid.plugin.name for grid in estimators}
    }
    methods = expansion.methods(estimators, wanted)
    design = Design(
        settings.name,
        settings.seed,
        most,
        settings.level,
        cells=[variant for variant, _ in cells],
        methods=[variant for variant, _ in methods],
        partners=partners,
        published=[],
        plugins=[str(file) for file in _files(document, settings.plugins).values()],
        stops=[precision.first_stop(settings.level)] * len(cells) if precision else [],
        nulls=_nulls(scenarios, estimators, registry),
    )
    if any(method.only for method in design.methods):
        for i, cell in enumerate(design.cells):
            if not any(design.scored(i, j) for j in range(len(methods))):
                raise document.fault(("estimators",), f"`only` leaves no estimator to run on {cell.label}")
    if settings.published is not None:
        from causalarena.sweep.published import read_published  # It imports pandas, which workers never need.

        try:
            published = read_published(document.resolve("published", settings.published), design)
        except InputError as error:
            raise document.fault(("published",), str(error)) from None
        design = replace(design, published=published)
    design = with_descriptions(design, [c.scenario for _, c in cells], [m.estimator for _, m in methods], registry)
    inputs = [found for found in expansion.inputs.values() if found.hashes]
    plugins = [cell for _, cell in cells], [method for _, method in methods]
    fingerprints = [*expansion.fingerprints, *(fingerprint(type(measure)) for measure in measures)]
    return Sweep(design, *plugins, settings.timeout, fingerprints, inputs, precision, measures)


def own_measures(registry: Registry) -> list[Measure]:
    for measure in (measures := registry.measures()):
        if measure.name in MEASURES:
            raise InputError(f"a built-in measure is named {measure.name!r} already; rename yours")
    return measures


def precision_targets(own: Sequence[Measure]) -> list[str]:
    return [*(name for name, each in MEASURES.items() if each.precision_target), *(each.name for each in own)]


def _nulls(scenarios: list[Grid], estimators: list[Grid], registry: Registry) -> dict[str, float]:
    """Collect the null values that the sweep's plugins declare, or the problems of their data."""
    plugins = {grid.plugin: grid for grid in (*scenarios, *estimators)}
    for problem in registry.sound("problem")[0]:
        if grids := [grid for grid in scenarios if problem_type(grid.plugin) is problem_type(problem)]:
            plugins[problem] = grids[0]
    nulls: dict[str, float] = {}
    for plugin, grid in plugins.items():
        for name, record in plugin.estimand_records.items():
            if record.null and nulls.setdefault(name, record.null) != record.null:
                raise grid.fault((), f"its null for {name} is {record.null}, but another plugin's is {nulls[name]}")
    return nulls


def _pair_up(document: Document, scenarios: list[Grid], estimators: list[Grid]) -> dict[str, list[str]]:
    for grids in (scenarios, estimators):
        named: dict[str, type[Plugin]] = {}
        for grid in grids:
            if named.setdefault(grid.plugin.name, grid.plugin) is not grid.plugin:
                raise grid.fault((), f"the class {named[grid.plugin.name].__qualname__} has this name too; rename one")
    candidates = dict.fromkeys(grid.plugin for grid in estimators)
    partners = {
        s.name: [e.name for e in candidates if can_meet(s, e)] for s in dict.fromkeys(g.plugin for g in scenarios)
    }
    alone = [grid for grid in scenarios if not partners[grid.plugin.name]]
    alone += [grid for grid in estimators if not any(grid.plugin.name in names for names in partners.values())]
    if alone:
        _refuse_redefined_data(scenarios, estimators, alone)
        listed = dict.fromkeys(
            f"{p.name} (data {getattr(problem_type(p), '__name__', None)}, estimands {', '.join(p.estimands)})"
            for p in (grid.plugin for grid in alone)
        )
        raise document.fault(
            alone[0].place,
            f"no partner for {'; '.join(listed)}. A scenario and an estimator meet when they share the class "
            "of their data and an estimand",
        )
    return partners


def _refuse_redefined_data(scenarios: list[Grid], estimators: list[Grid], alone: list[Grid]) -> None:
    """Running a notebook's cell again makes a new class with the old name, and earlier plugins keep the old one."""
    lonely = {grid.plugin: grid for grid in alone}
    for scenario, estimator in product(*(dict.fromkeys(g.plugin for g in grids) for grids in (scenarios, estimators))):
        taken, given = problem_type(estimator), getattr(problem_type(scenario), "__mro__", ())
        grid = lonely.get(estimator) or lonely.get(scenario)
        for twin in given if grid and taken not in given else ():
            if grid and taken and twin.__name__ == taken.__name__:
                fault = f"{scenario.name} and {estimator.name} use two different classes named {twin.__name__}"
                if twin.__module__ != taken.__module__:
                    advice = f"from {twin.__module__} and {taken.__module__}. Define it once, and import it in both"
                else:
                    advice = "as it was redefined after one of them was made. Run the code that defines both again"
                raise grid.document.fault(grid.place, f"{fault}, {advice}")


def _check_size(
    document: Document,
    scenarios: list[Grid],
    estimators: list[Grid],
    partners: dict[str, list[str]],
    replicates: int,
) -> None:
    """Count before expanding, so that a huge grid is refused at once."""
    cells, variants = Counter[str](), Counter[str]()
    for counts, grids in ((cells, scenarios), (variants, estimators)):
        for grid in grids:
            counts[grid.plugin.name] += grid.size
    pairs = sum(cells[scenario] * variants[name] for scenario, names in partners.items() for name in names)
    for key, count, limit, noun in (
        ("scenarios", cells.total(), MAX_CELLS, "cells"),
        ("estimators", variants.total(), MAX_METHODS, "estimator variants"),
        ("estimators", pairs, MAX_PAIRS, "pairs of a cell and an estimator"),
        ("replicates", pairs * replicates, MAX_FITS, "fits"),
        ("scenarios", sum(grid.characters for grid in (*scenarios, *estimators)), MAX_TEXT, "characters of parameters"),
    ):
        if count > limit:
            raise document.fault((key,), f"the sweep has {count:,} {noun}, past the limit of {limit:,}; split it up")
