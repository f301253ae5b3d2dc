"""What a scenario and an estimator are."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from causalarena.exhibits import Exhibit
from causalarena.plugin.context import Context
from causalarena.plugin.sources import note_imported_sources

Data = TypeVar("Data")


class NotApplicable(Exception):
    """Raise this, with the reason, where a method is undefined. It counts as no failure."""


@dataclass(frozen=True)
class Sample(Generic[Data]):
    """One simulated data set, and the true value of each estimand that is defined for it."""

    data: Data
    truth: Mapping[str, ArrayLike]
    diagnostics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimate:
    """An answer for one estimand.

    With `se` alone the interval is normal at `context.level`. Limits may come without an SE, and may be
    infinite. `value` may hold one effect per unit; the SE and the limits are then those of its mean.
    """

    estimand: str
    value: ArrayLike
    se: float | None = None
    lower: float | None = None
    upper: float | None = None
    diagnostics: Mapping[str, float] = field(default_factory=dict)


class Plugin(BaseModel):
    """Fields are parameters: typed, validated and frozen. Class variables are declarations."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, protected_namespaces=())

    name: ClassVar[str]
    estimands: ClassVar[tuple[str, ...]]
    cpus: ClassVar[float] = 1
    gpus: ClassVar[float] = 0

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        note_imported_sources()
        if cls.__pydantic_complete__:
            # A class defined in a function would otherwise take all of that function's variables to the workers.
            cls.__pydantic_parent_namespace__ = None

    if not TYPE_CHECKING:
        # pydantic would make `Estimator[Draws]` a new class, which exists on the driver and on no worker.
        __class_getitem__ = classmethod(GenericAlias)


class Scenario(Plugin, Generic[Data]):
    """Simulates data and knows the truth."""

    shared_across: ClassVar[tuple[str, ...]] = ()
    """Cells that differ only in these parameters run together, so that they share `context.shared` steps."""

    easy_case: ClassVar[Mapping[str, Any] | None] = None
    """Parameters that make this a cheap and fair test, on which `check` tries every estimator of such data.

    Like `name`, it counts only in the class that sets it.
    """

    @abstractmethod
    def simulate(self, context: Context) -> Sample[Data]:
        """Draw one data set, taking all randomness from `context`."""

    def oracle(self, context: Context) -> Mapping[str, float] | None:
        """The mean of each truth, found by brute force from `context.rng`, if the scenario offers it."""
        return None


class Estimator(Plugin, Generic[Data]):
    """Sees the data only."""

    biased_on: ClassVar[Mapping[str, str]] = {}
    """By scenario name, why the method is biased there by design. `check` then expects no calibration there."""
    uses_covariates: ClassVar[bool] = True
    """If not, `estimate` says that its result is not adjusted for those that the user gave."""

    @abstractmethod
    def estimate(self, data: Data, context: Context) -> Estimate | Sequence[Estimate]:
        """Fit one data set, taking all randomness from `context`."""

    def reports(self) -> Sequence[str]:
        """The declared estimands that these parameters give. Override this where that is not all of them."""
        return self.estimands

    def estimate_many(
        self, datasets: Sequence[Data], contexts: Sequence[Context]
    ) -> Sequence[Estimate | Sequence[Estimate]]:
        """Fit several replicates of one cell. Override this where fitting them together is faster."""
        return [self.estimate(data, context) for data, context in zip(datasets, contexts, strict=True)]

    def explain(self, data: Data, context: Context) -> Sequence[Exhibit]:
        """Charts of a fit's insides for the report of `causalarena estimate`. Sweeps never call this."""
        return ()
