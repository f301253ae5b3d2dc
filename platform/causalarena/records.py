"""The plain records that pass between the layers: the design of a sweep, and the rows of its fits.

Both are stored with the results, and need no plugin code.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

DIAGNOSTIC = "diagnostic."
FAILED = ("error", "timeout", "crashed")
UNFINISHED = (*FAILED, "scenario_error")
"""These statuses mean that a fit failed, or that its data could not be simulated."""
FIRST_SEARCHED = 1_000_000_000
"""A search numbers its replicates from here, past any that a sweep can have, so those that confirm are unseen."""
TEXT = ("cell", "method", "estimand", "status", "message", "warnings", "data_hash", "device", "versions")

RowColumns = dict[str, Any]
"""Rows travel as columns: sequences of text, and arrays of numbers in which NaN means absent."""


@dataclass(frozen=True, slots=True)
class Variant:
    """A plugin with every parameter fixed: a cell if it is a scenario, a method if it is an estimator."""

    name: str
    parameters: dict[str, Any]
    label: str
    estimands: list[str]
    code: str
    key: str
    """A stored row is reused only while the keys of its cell and its method are unchanged."""
    stream: str | None = None
    """The number that seeds the plugin, in hexadecimal. Releases before 0.3.0 did not store it."""
    unrepeatable: bool = False
    """Whether two fits with the same data and seed gave different answers."""
    vectors: dict[str, str] = field(default_factory=dict)
    """For each of a cell's estimands that is an element of a vector, such as "effect[2]", the vector's name."""
    only: dict[str, list[Any]] = field(default_factory=dict)
    """Of a method: it runs only where each of these columns has one of the values listed."""
    number_keys: dict[str, Any] = field(default_factory=dict)
    """The keys of mappings among the parameters that are numbers, by the text with which JSON stores them."""
    violates: dict[str, str] | None = None
    """Of a cell: the assumptions that fail in it, each with the reason. None if that is unknown."""

    def column(self, name: str) -> Any:
        """Return a cell's value of `scenario` or `scenario.<parameter>`, or `...` if it has no such parameter."""
        return self.name if name == "scenario" else self.parameters.get(name.removeprefix("scenario."), ...)

    def estimands_on(self, cell: "Variant") -> list[str]:
        """Return the estimands on which a method is scored, in a cell whose data it takes."""
        for name, values in self.only.items():
            if name != "estimand" and cell.column(name) not in values:
                return []
        return [estimand for estimand in cell.estimands if cell.vectors.get(estimand, estimand) in self.estimands]


@dataclass(frozen=True)
class PluginDescription:
    """What a scenario or an estimator says of itself, for the report."""

    text: list[str]
    """The paragraphs of its docstring."""
    data: str
    """The first paragraph of its data class's docstring."""
    parameters: dict[str, str]
    """The meaning of each that has one."""
    changed: list[str]
    """The parameters to which the sweep gives other values than their defaults."""
    estimands: dict[str, str]
    """The meaning of each that has one."""
    assumes: list[str]
    biased_on: dict[str, str]


@dataclass(frozen=True, slots=True)
class PublishedValue:
    cell: int
    method: int
    estimand: str
    measure: str
    value: float
    mcse: float | None
    replicates: int | None
    last_digit: float


@dataclass(frozen=True)
class KeptInput:
    original: str
    copy: str | None
    """Its place in the results folder, or None if it was too large to keep."""


@dataclass(frozen=True)
class Kept:
    """What a results folder needs, besides its design, to run the study again. Places are relative to the folder."""

    settings: dict[str, Any]
    """The sweep's `replicates` and `timeout`."""
    classes: dict[str, str]
    """Each plugin's "module:name", by "kind name". One from a script or a notebook has none."""
    resources: list[tuple[float, float]]
    """Each method's cores and GPUs."""
    plugins: list[str]
    import_path: list[str]
    inputs: dict[str, KeptInput]
    files: dict[str, str]
    """The SHA-256 of each kept file."""


@dataclass(frozen=True)
class Finding:
    """What a search found for one method and estimand."""

    method: int
    estimand: str
    cell: int
    position: list[float]
    """The number of the cell's entry, and its share of each axis. It is empty if no fit had a value to search on."""
    confirmed: bool = False
    text: str = ""
    """The rest of a sentence that starts with the method's label, and says where the trouble is."""
    entry: str = ""
    """The entry of a sweep file that repeats the cell."""
    map: dict[str, Any] = field(default_factory=dict)
    """The numbers that the report draws."""


@dataclass(frozen=True)
class Search:
    measure: str
    by: str | None
    """In a search for the greatest gap, the measure that the estimators are compared on."""
    findings: list[Finding] = field(default_factory=list)
    """There are none until the search has finished."""
    notes: list[str] = field(default_factory=list)
    fits: int = 0
    """The number of fits before confirmation."""

    @cached_property
    def confirming(self) -> set[tuple[int, int | None, str]]:
        """The cell, method and estimand of each finding. A gap needs every method, for which None stands."""
        return {(f.cell, None if self.measure == "gap" else f.method, f.estimand) for f in self.findings}


@dataclass(frozen=True)
class Design:
    name: str
    seed: int
    replicates: int
    level: float
    cells: list[Variant]
    methods: list[Variant]
    partners: dict[str, list[str]]
    """For each scenario's name, the names of the estimators that take its data."""
    published: list[PublishedValue]
    plugins: list[str] = field(default_factory=list)
    """The sweep's plugin files, for `replay`."""
    stops: list[int] = field(default_factory=list)
    """Under a precision target, each cell's number of replicates; `replicates` is then their upper limit."""
    nulls: dict[str, float] = field(default_factory=dict)
    """The null value of each estimand for which it is not 0."""
    kept: Kept | None = None
    descriptions: dict[str, PluginDescription] = field(default_factory=dict)
    """By "kind name". Tables from other software have none, nor have the folders of early releases."""
    search: Search | None = None
    """If a search chose the cells, what it found. Each method is then scored in its own worst cells alone."""

    @property
    def counts(self) -> list[int]:
        """Each cell's number of replicates."""
        return self.stops or [self.replicates] * len(self.cells)

    @property
    def variants(self) -> list[Variant]:
        return [*self.cells, *self.methods]

    def scored(self, i: int, j: int) -> list[str]:
        """Return the estimands on which method `j` is scored in cell `i`."""
        cell, method = self.cells[i], self.methods[j]
        estimands = method.estimands_on(cell) if method.name in self.partners[cell.name] else []
        if self.search:
            return [name for name in estimands if {(i, j, name), (i, None, name)} & self.search.confirming]
        return estimands

    def pairs(self) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the positions of each cell and each method that runs on it, with the estimands that they share."""
        for i, j in product(range(len(self.cells)), range(len(self.methods))):
            if estimands := self.scored(i, j):
                yield i, j, estimands

    @property
    def fits(self) -> int:
        counts = self.counts
        return sum(counts[i] for i, _, _ in self.pairs())


class Scores(NamedTuple):
    estimate: float | None = None
    se: float | None = None
    lower: float | None = None
    upper: float | None = None
    truth: float | None = None
    mae: float | None = None
    mse: float | None = None
    p_value: float | None = None
    units: float | None = None
    """How many values the truth has: one, or one for each unit or element."""
    unit_coverage: float | None = None
    """With limits for each unit, the share that hold their truth. `lower` and `upper` are then means."""
    unit_miss: float | None = None
    """With limits for each unit, the mean distance by which they miss."""


class Row(NamedTuple):
    cell: str
    method: str
    estimand: str
    replicate: int
    status: str
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None
    truth: float | None
    mae: float | None
    mse: float | None
    p_value: float | None
    units: float | None
    unit_coverage: float | None
    unit_miss: float | None
    seconds: float | None
    shared_seconds: float | None
    message: str | None
    warnings: str | None
    device: str
    data_hash: str | None
    simulation_seconds: float | None
    diagnostics: Mapping[str, float]


def columns_of(rows: Sequence[tuple], versions: Mapping[str, str]) -> RowColumns:
    """Turn rows into columns. Workers do this, so that the driver never handles a single row."""
    fields = dict(zip(Row._fields, zip(*rows, strict=True) if rows else [()] * len(Row._fields), strict=True))
    diagnostics = fields.pop("diagnostics")
    fields["versions"] = (json.dumps(versions, sort_keys=True),) * len(rows)
    for name in dict.fromkeys(name for values in diagnostics for name in values):
        fields[DIAGNOSTIC + name] = tuple(values.get(name) for values in diagnostics)
    return {
        name: values if name in TEXT else np.array(values, np.int32 if name == "replicate" else float)
        for name, values in fields.items()
    }
