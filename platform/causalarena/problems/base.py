"""What a problem is: a kind of data, and how a user's table becomes such data."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic

import numpy as np
from pydantic import BeforeValidator

from causalarena.base import Data, Plugin
from causalarena.exhibits import Exhibit

if TYPE_CHECKING:
    from causalarena.tables import TableReader


def listed(names: str | Iterable[str]) -> list[str]:
    """Split names at commas, and drop repeats."""
    parts = [part.strip() for text in ([names] if isinstance(names, str) else names) for part in str(text).split(",")]
    return list(dict.fromkeys(filter(None, parts)))


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
"""The type of an option that names columns, in a list or between commas."""


@dataclass(frozen=True)
class AssumptionCheck:
    """What the data say of one assumption.

    Args:
        name: The assumption. If it fails, a report names the estimators that have this in `assumes`.
        holds: Whether the data are consistent with it, or None if there are too few to tell.
        summary: The evidence, in a sentence or two.
        figures: The numbers behind the verdict.

    >>> AssumptionCheck("Relevance", True, "Encouragement raises uptake by 48 points.").holds
    True
    """

    name: str
    holds: bool | None
    summary: str
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Study(Generic[Data]):
    """What `Problem.read` returns if it has more to say than the data.

    Args:
        data: What estimators are given.
        description: A summary to print above the estimates. By default it gives the rows and the covariates.
        rows: The position in the table of each row of `data`, if they are not in the table's order.
        units: How many of the first rows of `data` have an individual effect. By default all do.
        labels: Further columns that identify those rows in the table of individual effects.
        subgroups: A mask of the table's rows for each subgroup, if not those of `TableReader.subgroups`.
        checks: What reading showed of the assumptions, for the report.
        list_as_table: Whether individual effects are listed in the table's order, rather than that of `data`.

    >>> Study(np.array([0.2, 0.7]), "2 people.", rows=np.array([1, 0])).description
    '2 people.'
    """

    data: Data
    description: str = ""
    rows: np.ndarray | None = None
    units: int | None = None
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    subgroups: Mapping[str, np.ndarray] | None = None
    checks: Sequence[AssumptionCheck] = ()
    list_as_table: bool = False


class Problem(Plugin, Generic[Data]):
    """A kind of data that scenarios and estimators share, and that `estimate` can read from a table.

    Annotated fields are its options in `estimate`. The default methods suit a dataclass with one row for each person.

    Attributes:
        name: What `estimate` and `new --problem` call it.
        estimands: Names or `Estimand` records, whose meanings are printed with the estimates.
        roles: The columns that a table must have.
        optional_roles: The columns that it may have. The role id names people in messages and individual effects.
        covariate_roles: The roles whose columns may also be covariates or define subgroups.
        default_estimators: The names of the estimators that `estimate` runs if the user names none.
        layout: How a table must be laid out, for the message about a role that has no column.
        untestable: By name, the assumptions that no data can check, for the report.
        scaffolds: The folder with estimator.py.txt and scenario.py.txt, the templates of `new`.

    >>> class Measured(Problem[np.ndarray]):
    ...     name, estimands, roles = "measured", ("mean",), ("outcome",)
    ...     def read(self, reader):
    ...         return reader.numbers("outcome")
    >>> Measured().subgroup(np.array([5.0, 6.0, 7.0]), np.array([0, 2]))
    array([5., 7.])
    """

    roles: ClassVar[tuple[str, ...]]
    optional_roles: ClassVar[tuple[str, ...]] = ("id",)
    covariate_roles: ClassVar[tuple[str, ...]] = ()
    default_estimators: ClassVar[tuple[str, ...]] = ()
    layout: ClassVar[str] = ""
    untestable: ClassVar[Mapping[str, str]] = {}
    scaffolds: ClassVar[Path | None] = None

    @abstractmethod
    def read(self, reader: "TableReader") -> Data | Study[Data]:
        """Build the data from a user's table. Bare data must have the table's rows, in their order."""

    def subgroup(self, data: Data, rows: np.ndarray) -> Data | None:
        """Return the data of the rows at these positions, or None if a subgroup cannot be analysed alone."""
        return _take(data, rows, set())

    def resample(self, data: Data, size: int, rng: np.random.Generator) -> tuple[Data, np.ndarray]:
        """Draw people with replacement from `size` rows. Return their data, and where each row was in `data`."""
        rows = np.sort(rng.integers(size, size=size))
        drawn = self.subgroup(data, rows)
        return _take(data, rows, set()) if drawn is None else drawn, rows

    def check(self, data: Data, seed: int) -> Sequence[AssumptionCheck]:
        """Test the assumptions that the data can speak to, for the report."""
        return ()

    def explain(self, data: Data) -> Sequence[Exhibit]:
        """Return charts of the data, for the report."""
        return ()


def _take(value: Any, rows: np.ndarray, lengths: set[int]) -> Any:
    """Index every array in `value`, which may be a dataclass or a mapping. Numbers, text and None stay as they are."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: _take(getattr(value, f.name), rows, lengths) for f in fields(value) if f.init})
    if isinstance(value, Mapping):
        return {name: _take(held, rows, lengths) for name, held in value.items()}
    if value is None or np.isscalar(value):
        return value
    lengths.add(len(value) if hasattr(value, "take") else -1)
    if len(lengths) > 1 or -1 in lengths:
        raise TypeError("the data hold more than arrays of one length, so the problem must define its method subgroup")
    return value.take(rows, axis=0)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
