"""A sweep with every choice made, as plain data. It is stored with the results and needs no plugin code."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Variant:
    """A plugin with every parameter fixed: a cell if it is a scenario, a method if it is an estimator."""

    name: str
    parameters: dict[str, Any]
    label: str
    code: str
    key: str
    """Stored rows are valid for as long as the keys of their cell and their method are."""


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
class Design:
    name: str
    seed: int
    replicates: int
    level: float
    cells: list[Variant]
    methods: list[Variant]
    estimands: dict[str, dict[str, list[str]]]
    """The estimands that are scored, by scenario name and then estimator name."""
    published: list[PublishedValue]

    def pairs(self) -> Iterator[tuple[int, int, list[str]]]:
        """Each cell's index, with that of each method that runs on it and the estimands that they share."""
        for i, cell in enumerate(self.cells):
            partners = self.estimands[cell.name]
            for j, method in enumerate(self.methods):
                if method.name in partners:
                    yield i, j, partners[method.name]
